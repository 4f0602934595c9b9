import os
import shutil
import stat
from pathlib import Path

import pytest

import glioflow
from glioflow.orchestration.execution.single_step import run_step
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.permissions import is_world_readable
from glioflow.tracking.client import TrackingClient
from glioflow.workspace import Workspace
from tests.support.bundles import make_bundle
from tests.support.cohorts import write_patient, write_patients
from tests.support.programs import run_glioflow


@pytest.fixture(autouse=True)
def _default_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_workspace_external_state_step_output_and_remote_are_private(tmp_path, monkeypatch):
    monkeypatch.setenv("GLIOFLOW_STATE_URI", str(state := tmp_path / "external"))
    workspace = Workspace.from_directory(tmp_path / "workspace")
    source = write_patients(tmp_path / "data", range(2))
    run_step(
        "ingest", workspace.load_raw_settings(None, {"data.source": source}), {}, tmp_path / "out"
    )
    assert {get_mode(path) for path in state.glob("dvc/files/md5/*/*")} == {0o400}
    options = ("--remote", tmp_path / "remote", "--workspace", workspace.directory)
    assert run_glioflow("data", "push", *options).returncode == 0
    for name in ("workspace", "external", "out", "remote"):
        assert get_mode(tmp_path / name) == 0o700, name


def test_external_registry_is_private(empty_registry, tmp_path):
    database = shutil.copyfile(empty_registry, tmp_path / "mlflow.db")
    with TrackingClient(f"sqlite:///{database}").open_client():
        assert (get_mode(database), get_mode(tmp_path / "mlartifacts")) == (0o600, 0o700)


def test_existing_workspace_is_restricted_once_but_user_files_keep_their_mode(tmp_path, capsys):
    root = tmp_path / "workspace"
    for name in (
        "state/dvc/files/md5/00/scan",
        "state/notes",
        "data-version/P1/flair.nii.gz",
        "mine",
    ):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    for _ in range(2):
        Workspace.from_directory(root)
    assert capsys.readouterr().err.count("its mode is now 0700") == 1
    assert [get_mode(root / name) for name in (".", "state", "data-version")] == [0o700] * 3
    assert get_mode(root / "state/dvc/files/md5/00/scan") == 0o600
    assert get_mode(root / "mine") == get_mode(root / "state/notes") == 0o644


@pytest.mark.parametrize(
    ("mode", "expected_mode"), [(0o2775, 0o2770), (0o2770, 0o2770), (0o770, 0o770), (0o750, 0o750)]
)
def test_shared_workspace_stays_readable_by_its_group(tmp_path, mode, expected_mode):
    (root := tmp_path / "workspace").mkdir()
    root.chmod(mode)
    state = Workspace.from_directory(root).state
    (source := tmp_path / "source").mkdir(0o700)
    (source / "file").touch(0o600)
    state.upload_artifact("trained/model", source)
    assert get_mode(root) == expected_mode
    for name in ("state", "state/trained/model", "state/trained/model/file"):
        assert get_mode(root / name) & stat.S_IRGRP, name


def test_home_directory_and_symlink_targets_keep_their_mode(tmp_path, monkeypatch):
    for name in ("home", "logs"):
        (tmp_path / name).mkdir()
    (tmp_path / "home/runs").symlink_to(tmp_path / "logs")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    Workspace.from_directory(tmp_path / "home").state.write_bytes("scan", b"")
    modes = [get_mode(tmp_path / name) for name in ("home", "logs", "home/state")]
    assert modes == [0o755, 0o755, 0o700]


def test_mode_from_umask_does_not_count_as_sharing(tmp_path):
    os.umask(0o027)
    (tmp_path / "project").mkdir()
    assert get_mode(Workspace.from_directory(tmp_path / "project/workspace").directory) == 0o700


def test_state_on_setgid_volume_is_open_to_the_group_only(tmp_path):
    (volume := tmp_path / "volume").mkdir()
    volume.chmod(0o2777)
    ArtifactStore(volume / "state").write_bytes("scan", b"")
    assert (get_mode(volume / "state"), get_mode(volume / "state/scan")) == (0o2750, 0o640)


def test_sticky_directory_keeps_its_mode_and_gets_private_files(tmp_path):
    (root := tmp_path / "sticky").mkdir()
    root.chmod(0o1777)
    ArtifactStore(root).write_bytes("scan", b"")
    assert (get_mode(root), get_mode(root / "scan")) == (0o1777, 0o600)


def test_mask_of_private_scans_is_private(tmp_path):
    directory = write_patient(tmp_path, 0)
    for path in directory.iterdir():
        # A phantom has no source file, so it has the default mode.
        assert get_mode(path) == 0o644
        path.chmod(0o600)
    segmenter = glioflow.Segmenter.load(make_bundle(tmp_path / "bundle"))
    segmenter.segment(glioflow.load_case(directory)).save(tmp_path / "mask.nii.gz")
    assert get_mode(tmp_path / "mask.nii.gz") == 0o600


def test_is_world_readable_considers_parent_directories(tmp_path):
    (tmp_path / "private").mkdir(0o700)
    (tmp_path / "private/file").touch(0o644)
    assert not is_world_readable(tmp_path / "private/file")
    assert is_world_readable(Path("/bin/sh"))
