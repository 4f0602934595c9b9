import shutil
import tarfile
import tomllib
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

from glioflow.errors import GlioflowError, InputError
from glioflow.imaging.dicom.reader import read_series
from glioflow.imaging.labels import SCHEMES
from glioflow.preprocessing.brain_extraction import fill_holes, predict_logits
from glioflow.preprocessing.deepbet_weights import (
    WEIGHTS_DIRECTORY_VARIABLE,
    WEIGHTS_FILENAME,
    read_tensors,
)
from glioflow.preprocessing.raw_case import preprocess_raw_scans


def test_the_graph_gives_pytorchs_output():
    """The expected values are those of `torch.jit.load` in PyTorch 2.13 on the same input."""
    voxels = np.random.default_rng(0).random((64, 96, 32), np.float32)

    probabilities = expit(predict_logits(voxels))

    assert probabilities.mean() == pytest.approx(0.138643, abs=1e-4)
    assert probabilities[::21, 40, 16] == pytest.approx(
        [3.7077e-04, 2.54255e-02, 4.3798e-06, 1.26796e-05], rel=0.01
    )


def test_weights_come_from_a_directory_and_are_verified(tmp_path, monkeypatch):
    expected = read_tensors()
    monkeypatch.setenv(WEIGHTS_DIRECTORY_VARIABLE, str(tmp_path))
    with pytest.raises(GlioflowError, match=f"Cannot read.*{WEIGHTS_DIRECTORY_VARIABLE}"):
        read_tensors()

    installed_path = metadata.distribution("deepbet").locate_file(f"data/models/{WEIGHTS_FILENAME}")
    shutil.copyfile(installed_path, tmp_path / WEIGHTS_FILENAME)
    assert np.array_equal(np.concatenate(read_tensors()), np.concatenate(expected))

    with (tmp_path / WEIGHTS_FILENAME).open("ab") as file:
        file.write(b"\0")
    with pytest.raises(GlioflowError, match="SHA-256"):
        read_tensors()


def test_missing_weights_are_not_the_fault_of_a_case(monkeypatch):
    find_distribution = metadata.distribution
    monkeypatch.setattr(metadata, "distribution", lambda name: find_distribution(f"no-{name}"))

    with pytest.raises(GlioflowError, match="pip install --no-deps deepbet") as raised:
        read_tensors()
    assert not isinstance(raised.value, InputError)


def test_only_enclosed_holes_are_filled():
    expected = np.ones((7, 7, 7), bool)
    expected[:3, 1, 1] = False
    mask = expected.copy()
    mask[4, 4, 4] = False

    assert np.array_equal(fill_holes(mask), expected)


def test_a_real_head_gives_deepbets_brain_volume(shared_directory, tmp_path):
    with tarfile.open(shared_directory / "data/dicom/siemens-classic-t1ce/dicom.tar.gz") as archive:
        archive.extractall(tmp_path)
    scan = read_series([path for path in tmp_path.rglob("*") if path.is_file()], "t1ce")

    aligned = preprocess_raw_scans("head", {"t1ce": scan}, SCHEMES["brats2021"])

    assert not aligned.summary.was_stripped
    # deepbet 1.0.2 with both stages, in PyTorch, gives 1,590 ml.
    voxel_count = np.count_nonzero(aligned.case.scans["t1ce"].voxels)
    assert voxel_count * aligned.case.grid.voxel_ml == pytest.approx(1590, rel=0.03)


def test_the_lock_file_has_the_weights_without_pytorch():
    lock = tomllib.loads((Path(__file__).parents[2] / "uv.lock").read_text())

    assert {package["name"] for package in lock["package"]} & {"deepbet", "torch"} == {"deepbet"}
