import shutil

import pytest
from typer.testing import CliRunner

from glioflow.cli import app
from glioflow.data.versioning.dvc_project import get_current_version
from glioflow.data.versioning.snapshot import snapshot_dataset
from glioflow.errors import InputError
from glioflow.imaging.io.nifti import write_volume
from glioflow.imaging.io.reader import read_volume
from tests.support.cohorts import make_settings, write_patients


def run_data_command(workspace, *arguments):
    arguments = ["data", *map(str, arguments), "--workspace", str(workspace)]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0


@pytest.fixture
def ingest_source(tmp_path):
    """Return a function that makes a source the current version, as a run does."""

    def ingest(source):
        settings = make_settings(tmp_path, source)
        version = snapshot_dataset(settings.data, settings.state)
        version.set_current(str(source))
        return version

    return ingest


def list_ids(version):
    return [case.id for case in version.cases]


def erase_mask_slices(case_directory, slice_count):
    mask = read_volume(path := next(case_directory.glob("*_seg.nii.gz")))
    voxels = mask.voxels.copy()
    voxels[..., voxels.any(axis=(0, 1)).nonzero()[0][:slice_count]] = 0
    write_volume(mask.with_voxels(voxels), path)


def test_run_from_original_source_keeps_added_cases(tmp_path, ingest_source, capsys):
    source = write_patients(tmp_path / "source", range(2))
    original = ingest_source(source)
    run_data_command(tmp_path / "workspace", "add", write_patients(tmp_path / "added", [5]))
    extended_hash = get_current_version(original.store.state)
    assert ingest_source(source).hash == extended_hash != original.hash

    shutil.rmtree(source / "P000")
    assert list_ids(ingest_source(write_patients(source, [2]))) == ["P001", "P002", "P005"]
    capsys.readouterr()
    assert list_ids(ingest_source(write_patients(tmp_path / "other", [9]))) == ["P009"]
    assert "lacks 3 of the current cases" in capsys.readouterr().err

    run_data_command(tmp_path / "workspace", "use", original.hash)
    assert list_ids(ingest_source(source)) == ["P001", "P002"]


def test_added_correction_is_kept_until_source_is_edited(tmp_path, ingest_source):
    source = write_patients(tmp_path / "source", range(2))
    original = ingest_source(source)
    erase_mask_slices(write_patients(tmp_path / "corrected", [0]) / "P000", 1)
    run_data_command(tmp_path / "workspace", "add", tmp_path / "corrected")
    corrected_hash = get_current_version(original.store.state)
    assert ingest_source(source).hash == corrected_hash != original.hash
    erase_mask_slices(source / "P000", 2)
    assert ingest_source(source).hash not in (corrected_hash, original.hash)


@pytest.mark.parametrize("adding_workspace", ["workspace", "other"])
def test_dvc_stage_does_not_undo_later_data_add(tmp_path, monkeypatch, adding_workspace):
    monkeypatch.setenv("GLIOFLOW_STATE_URI", str(tmp_path / "state"))
    state = make_settings(tmp_path).state
    run_data_command(tmp_path / "workspace", "add", write_patients(tmp_path / "source", [0]))
    stage_argument = f"{get_current_version(state)}.dir"
    run_data_command(tmp_path / adding_workspace, "add", write_patients(tmp_path / "added", [5]))
    extended_hash = get_current_version(state)
    monkeypatch.setenv("DVC_STAGE", "ingest")
    with pytest.raises(InputError, match="changed since DVC read"):
        run_data_command(tmp_path / "workspace", "use", stage_argument)
    assert get_current_version(state) == extended_hash
    run_data_command(tmp_path / "workspace", "versions")
    run_data_command(tmp_path / "workspace", "use", f"{extended_hash}.dir")
