import json

import pytest

from glioflow.errors import GlioflowError
from glioflow.inference.bundle import MANIFEST_FILENAME, ONNX_FILENAME
from glioflow.inference.segmenter import Segmenter
from tests.support.bundles import make_bundle


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"format": 2}, "upgrade glioflow"),
        ({"preparation": 0}, "preprocessing"),
        ({"model": "transformer"}, "does not support"),
        ({"settings": {"depth": 3}}, "does not support"),
        ({"fitted": {}}, "does not support"),
    ],
)
def test_segmenter_rejects_incompatible_manifest(overrides, message, tmp_path):
    manifest = make_bundle(tmp_path) / MANIFEST_FILENAME
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | overrides))
    with pytest.raises(GlioflowError, match=message):
        Segmenter.from_directory(tmp_path)


def test_segmenter_reports_damaged_or_missing_onnx_file(tmp_path):
    network = make_bundle(tmp_path) / ONNX_FILENAME
    network.write_bytes(network.read_bytes()[:100])
    with pytest.raises(GlioflowError, match=r"model\.onnx is damaged"):
        Segmenter.from_directory(tmp_path)
    network.unlink()
    with pytest.raises(GlioflowError, match=r"has no model\.onnx"):
        Segmenter.from_directory(tmp_path)


def test_manifest_serializes_renamed_fields_under_their_stored_keys(tmp_path):
    manifest = json.loads((make_bundle(tmp_path) / MANIFEST_FILENAME).read_text())
    assert {"fitted", "preparation"} <= manifest.keys()
    assert "members" in manifest["lineage"]
