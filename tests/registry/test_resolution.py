import subprocess
import sys

import pytest

from glioflow.errors import GlioflowError
from glioflow.inference.bundle import ONNX_FILENAME
from glioflow.registry.catalog import ModelNotFoundError
from glioflow.registry.registration import register_bundle
from glioflow.registry.resolution import compute_bundle_digest, resolve_model
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.tracking.client import TrackingClient
from tests.support.bundles import make_bundle


def test_bundle_cache_distinguishes_reused_version_numbers(any_registry, tmp_path):
    any_registry.add_version(1.0)
    first = resolve_model("unet/1", any_registry.tracking, any_registry.store).bundle_path
    with any_registry.tracking.open_client() as client:
        client.delete_registered_model("unet")
    second = make_bundle(tmp_path / "second", 0.5)
    register_bundle(second, any_registry.tracking, ArtifactStore(tmp_path / "another machine"))
    fetched = resolve_model("unet/1", any_registry.tracking, any_registry.store).bundle_path
    assert (
        compute_bundle_digest(fetched)
        == compute_bundle_digest(second)
        != compute_bundle_digest(first)
    )
    assert any_registry.read_entries() == []


def test_fetch_bundle_replaces_corrupt_cache_and_rejects_corrupt_artifact(registry, tmp_path):
    registry.add_version()
    cached = resolve_model("unet/1", registry.tracking, registry.store).bundle_path / ONNX_FILENAME
    weights = cached.read_bytes()
    cached.write_bytes(b"")
    resolve_model("unet/1", registry.tracking, registry.store)
    assert cached.read_bytes() == weights
    next((tmp_path / "workspace" / "mlartifacts").rglob(ONNX_FILENAME)).write_bytes(b"")
    with pytest.raises(GlioflowError, match="Digest mismatch"):
        resolve_model("unet/1", registry.tracking, ArtifactStore(tmp_path / "empty"))


def test_resolve_cached_champion_does_not_import_mlflow(any_registry):
    any_registry.force_version(any_registry.add_version())
    script = (
        "import sys; from glioflow.registry.resolution import *;"
        "resolved = resolve_model('unet', TrackingClient(sys.argv[1]), ArtifactStore(sys.argv[2]));"
        "print(resolved.version, 'mlflow' in sys.modules)"
    )
    command = [sys.executable, "-c", script, any_registry.tracking.uri, any_registry.store.uri]
    assert subprocess.check_output(command, text=True).split() == ["1", "False"]


@pytest.mark.parametrize(
    ("reference", "fragment"),
    [
        ("unet", "has no champion"),
        ("unet/0", "has no version 0"),
        ("unte", "available: unet"),
        ("x' OR name != '", "not a model bundle"),
    ],
)
def test_resolve_model_reports_invalid_reference(registry, reference, fragment):
    registry.add_version()
    with pytest.raises(GlioflowError, match=fragment):
        resolve_model(reference, registry.tracking, registry.store)


def test_resolve_model_creates_no_database(tmp_path):
    with pytest.raises(ModelNotFoundError, match="glioflow run"):
        resolve_model(
            "unet", TrackingClient(f"sqlite:///{tmp_path}/mlflow.db"), ArtifactStore(tmp_path)
        )
    assert not list(tmp_path.iterdir())
