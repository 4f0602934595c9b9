import gc
import sys

import pytest

from glioflow.errors import GlioflowError
from glioflow.storage.artifact_store import ArtifactStore


@pytest.fixture(params=["directory", "s3"])
def uri(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("bucket") + "/state"
    return tmp_path / "state"


def test_read_returns_content_written_by_another_instance(uri):
    reader = ArtifactStore(uri)
    assert reader.read_bytes("runs/last.json") is None
    for content in (b"first", b"second"):
        ArtifactStore(uri).write_bytes("runs/last.json", content)
        assert reader.read_bytes("runs/last.json") == content
    assert reader.list_names("runs") == ["last.json"]
    assert reader.list_names("nothing") == []


def test_directory_round_trip_and_removal(uri, tmp_path):
    (tmp_path / "model/inner").mkdir(parents=True)
    (tmp_path / "model/a").write_text("a")
    (tmp_path / "model/inner/b").write_text("b")
    ArtifactStore(uri).upload_artifact("bundles/key", tmp_path / "model")

    state = ArtifactStore(uri)
    fetched = state.download_artifact("bundles/key")
    files = {str(f.relative_to(fetched)): f.read_text() for f in fetched.rglob("*") if f.is_file()}
    assert files == {"a": "a", "inner/b": "b"}

    state.delete_artifact("bundles/key")
    assert not ArtifactStore(uri).has_key("bundles/key")
    assert state.list_names("bundles") == []
    with pytest.raises(GlioflowError, match="has no bundles/key"):
        state.download_artifact("bundles/key")


def test_fetch_returns_single_file(uri, tmp_path):
    (tmp_path / "one").write_text("1")
    ArtifactStore(uri).upload_artifact("files/one", tmp_path / "one")
    state = ArtifactStore(uri)
    assert state.download_artifact("files/one").read_text() == "1"


def test_downloaded_path_outlives_its_store(uri):
    ArtifactStore(uri).write_bytes("files/one", b"1")
    path = ArtifactStore(uri).download_artifact("files/one")
    gc.collect()
    assert path.read_bytes() == b"1"


def test_directory_without_completion_marker_does_not_exist(bucket):
    ArtifactStore(bucket).write_bytes("bundles/key/a", b"a")
    assert not ArtifactStore(bucket).has_key("bundles/key")


def test_default_bucket_requires_endpoint_url(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    monkeypatch.setitem(sys.modules, "boto3", None)  # Prevents a connection if the check regresses.
    with pytest.raises(GlioflowError, match="AWS_ENDPOINT_URL"):
        ArtifactStore("s3://glioflow/state").write_bytes("scan", b"")
