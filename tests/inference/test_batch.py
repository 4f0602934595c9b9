import json
import shutil

import nibabel
import numpy as np
import pytest
from typer.testing import CliRunner

from glioflow.cli.segment import app
from glioflow.data.discovery.search import discover_cases
from glioflow.errors import InputError
from glioflow.inference.segmenter import Segmenter
from tests.support.bundles import make_bundle


@pytest.fixture
def case_directory(phantoms, tmp_path):
    return shutil.copytree(phantoms / "Phantom_0000", tmp_path / "in/Phantom_0000")


@pytest.fixture
def run_segment(case_directory, tmp_path, monkeypatch):
    """Return a function that runs the command. The test bundle has no Keras model to explain."""
    monkeypatch.setattr(Segmenter, "explain", lambda _, case: case.reference)
    bundle = make_bundle(tmp_path / "bundle")

    def invoke_command(*options, source=tmp_path / "in", output_directory=tmp_path / "out"):
        arguments = [source, "-o", output_directory, "--model", bundle, *options]
        return CliRunner().invoke(app, list(map(str, arguments)))

    return invoke_command


def edit_voxel(path):
    image = nibabel.load(path)
    voxels = np.asarray(image.dataobj).copy()
    voxels[0, 0, 0] = 2
    nibabel.save(nibabel.Nifti1Image(voxels, image.affine, image.header), path)


@pytest.mark.parametrize("name", ["Phantom_0000.nii.gz", "Phantom_0000_gradcam.nii.gz"])
@pytest.mark.parametrize("edit_file", [edit_voxel, lambda path: path.write_text("notes")])
def test_edited_or_foreign_file_is_replaced_only_with_overwrite(
    run_segment, tmp_path, name, edit_file
):
    assert [run_segment("--explain").exit_code for _ in range(2)] == [0, 0]
    original_content = (path := tmp_path / "out" / name).read_bytes()
    edit_file(path)
    edited_content = path.read_bytes()
    result = run_segment("--explain")
    assert (result.exit_code, path.read_bytes()) == (1, edited_content)
    assert "--overwrite" in result.stderr
    assert run_segment("--explain", "--overwrite").exit_code == 0
    assert path.read_bytes() == original_content


@pytest.mark.parametrize("is_edited", [False, True])
def test_failed_case_keeps_only_edited_outputs(run_segment, case_directory, tmp_path, is_edited):
    assert run_segment("--explain").exit_code == 0
    if is_edited:
        edit_voxel(tmp_path / "out/Phantom_0000.nii.gz")
    (case_directory / "Phantom_0000_t2.nii.gz").unlink()
    assert run_segment("--overwrite").exit_code == 1
    names = [path.name for path in (tmp_path / "out").iterdir()]
    assert names == ["Phantom_0000.nii.gz"] * is_edited


def test_unsuitable_labels_option_keeps_earlier_mask(run_segment, tmp_path):
    assert run_segment().exit_code == 0
    content = (path := tmp_path / "out/Phantom_0000.nii.gz").read_bytes()
    assert run_segment("--labels", "1=enhancing").exit_code == 1
    assert path.read_bytes() == content


def test_heatmap_is_deleted_when_its_mask_changes(run_segment, tmp_path):
    heatmap_path = tmp_path / "out/Phantom_0000_gradcam.nii.gz"
    assert run_segment("--explain").exit_code == run_segment().exit_code == 0
    assert heatmap_path.exists()
    assert run_segment("--model", make_bundle(tmp_path / "other", quality=0)).exit_code == 0
    assert not heatmap_path.exists()


@pytest.mark.parametrize("name", ["imagesTs", "labelsTs"])
def test_output_in_nnunet_directory_is_rejected(run_segment, case_directory, tmp_path, name):
    root, modalities = tmp_path / "raw", ("t1", "t1ce", "t2", "flair")
    (root / "imagesTs").mkdir(parents=True)
    for index, modality in enumerate(modalities):
        scan_path = case_directory / f"Phantom_0000_{modality}.nii.gz"
        shutil.copy(scan_path, root / f"imagesTs/a_{index:04}.nii.gz")
    (root / "dataset.json").write_text(json.dumps({"channel_names": dict(enumerate(modalities))}))
    cases = discover_cases(root)
    result = run_segment("--overwrite", source=root / "imagesTs", output_directory=root / name)
    assert isinstance(result.exception, InputError)
    assert "Change --out" in str(result.exception)
    assert discover_cases(root) == cases


def test_output_that_would_become_ground_truth_is_rejected(run_segment, tmp_path):
    result = run_segment(output_directory=tmp_path / "in/labels")
    assert "would be read as a scan or a ground-truth mask" in str(result.exception)


def test_output_beside_scans_leaves_the_dataset_unchanged(run_segment, case_directory):
    cases = discover_cases(case_directory)
    assert run_segment("--explain", output_directory=case_directory).exit_code == 0
    assert discover_cases(case_directory) == cases
