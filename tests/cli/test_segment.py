import shutil
import subprocess
import sys
from dataclasses import replace

import nibabel
import numpy as np
import pytest

import glioflow
from glioflow.imaging.phantoms import make_phantom, write_case
from tests.support.bundles import make_bundle
from tests.support.programs import run_glioflow as command


@pytest.fixture
def bundle(tmp_path):
    return make_bundle(tmp_path / "bundle")


def read_voxels(path):
    return np.asarray(nibabel.load(path).dataobj)


def assert_same_geometry(written, source):
    a, b = nibabel.load(written).header, nibabel.load(source).header
    assert a.get_data_shape() == b.get_data_shape()
    for form in ("get_qform", "get_sform"):
        np.testing.assert_equal(getattr(a, form)(coded=True), getattr(b, form)(coded=True))


def test_the_command_and_python_give_one_mask_without_tensorflow(bundle, phantoms, tmp_path):
    directory = phantoms / "Phantom_0000"
    arguments = ["segment", directory, "-o", tmp_path / "out", "--model", bundle]
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "glioflow", *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "onnxruntime" in imported
    assert not imported & {"tensorflow", "keras", "mlflow", "dvc"}

    case, written = glioflow.load_case(directory), tmp_path / "out/Phantom_0000.nii.gz"
    mask = glioflow.Segmenter.load(bundle).segment(case)
    assert np.array_equal(read_voxels(written), mask.to_volume().voxels)
    assert glioflow.score(mask, case.truth).mean.dice["wt"] > 0.95
    assert_same_geometry(written, directory / "Phantom_0000_flair.nii.gz")


def test_an_oblique_flipped_scan_gets_its_mask_on_its_own_grid(bundle, phantoms, tmp_path):
    rotation = nibabel.eulerangles.euler2mat(0.2, 0.1, 0)
    affine = nibabel.affines.from_matvec(rotation, [3.3, -7.1, 12])
    (tmp_path / "case").mkdir()
    for modality, name in {"t1": "t1n", "t1ce": "t1c", "t2": "t2w", "flair": "t2f"}.items():
        scan = nibabel.load(phantoms / f"Phantom_0000/Phantom_0000_{modality}.nii.gz")
        flipped = nibabel.Nifti1Image(
            read_voxels(scan.get_filename())[::-1, ::-1], affine, scan.header
        )
        nibabel.save(flipped, tmp_path / f"case/BraTS-GLI-00001-000-{name}.nii.gz")

    for labels, enhancing in ([], 3), (["--labels", "2021"], 4):
        result = command("segment", tmp_path / "case", "-o", tmp_path, "--model", bundle, *labels)
        assert result.returncode == 0, result.stderr
        written = tmp_path / "BraTS-GLI-00001-000.nii.gz"
        truth = read_voxels(phantoms / "Phantom_0000/Phantom_0000_seg.nii.gz")[::-1, ::-1]
        assert (read_voxels(written)[truth == 4] == enhancing).mean() > 0.9
        assert_same_geometry(written, tmp_path / "case/BraTS-GLI-00001-000-t2f.nii.gz")


def test_invalid_case_is_reported_and_others_are_segmented(bundle, phantoms, tmp_path):
    for name in ("Phantom_0000", "Phantom_0001"):
        shutil.copytree(phantoms / name, tmp_path / "in" / name)
    (tmp_path / "in/Phantom_0000/Phantom_0000_flair.nii.gz").unlink()
    result = command("segment", tmp_path / "in", "-o", tmp_path / "out", "--model", bundle)
    assert result.returncode == 1
    assert "Phantom_0000: no FLAIR scan" in result.stderr
    assert "Traceback" not in result.stderr
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["Phantom_0001.nii.gz"]


def test_a_phantom_model_refuses_a_real_scan(bundle, tmp_path):
    case = make_phantom(0)
    scans = {name: replace(scan, synthetic=False) for name, scan in case.scans.items()}
    directory = write_case(replace(case, id="patient", scans=scans, truth=None), tmp_path)
    result = command("segment", directory, "-o", tmp_path / "out", "--model", bundle)
    assert result.returncode == 1
    assert "trained on synthetic phantoms" in result.stderr


def test_a_mask_never_overwrites_an_input(bundle, phantoms, tmp_path):
    directory = shutil.copytree(phantoms / "Phantom_0000", tmp_path / "scans")
    truth = shutil.move(directory / "Phantom_0000_seg.nii.gz", tmp_path / "one.nii.gz")
    before = truth.read_bytes()
    scans = ",".join(f"scans/Phantom_0000_{name}.nii.gz" for name in ("t1", "t1ce", "t2", "flair"))
    table = tmp_path / "cases.csv"
    table.write_text(f"id,t1,t1ce,t2,flair,seg,labels\none,{scans},one.nii.gz,brats2021\n")
    result = command("segment", table, "-o", tmp_path, "--model", bundle)
    assert "would overwrite the input" in result.stderr
    assert truth.read_bytes() == before


def test_a_bundle_needs_no_workspace(bundle, tmp_path):
    glioflow.Segmenter.load(bundle, tmp_path / "workspace")
    assert not (tmp_path / "workspace").exists()


def test_empty_workspace_error_suggests_training(phantoms, tmp_path):
    result = command("segment", phantoms, "-o", tmp_path / "out", "--workspace", tmp_path / "new")
    assert result.returncode == 1
    assert "glioflow run" in result.stderr


def test_real_case_mask_has_input_grid(shared_directory, tmp_path):
    source = shared_directory / "data/originals/brats2023"
    bundle = make_bundle(tmp_path / "bundle", synthetic=False)
    assert command("segment", source, "-o", tmp_path, "--model", bundle).returncode == 0
    assert_same_geometry(tmp_path / "BraTS-GLI-00000-000.nii.gz", next(source.rglob("*t2f.nii.gz")))


def test_segment_names_unused_files_and_accepts_ambiguous_patients(bundle, phantoms, tmp_path):
    for site in ("north", "south"):
        shutil.copytree(phantoms / "Phantom_0000", tmp_path / "in" / site)
    (unused_path := tmp_path / "in/series7.nii.gz").touch()
    result = command("segment", tmp_path / "in", "-o", tmp_path / "out", "--model", bundle)
    assert str(unused_path) in result.stderr
    assert len(list((tmp_path / "out").glob("*th_Phantom_0000.nii.gz"))) == 2
