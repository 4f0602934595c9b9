"""The expected result of each input that `../shared/inputs/make_inputs.py` builds."""

import json
import subprocess
import sys
from functools import partial

import nibabel
import numpy as np
import pytest
from typer.testing import CliRunner

from glioflow.cli import app
from glioflow.errors import InputError

CASE_ID = "BraTS2021_00002"
STRIDE = 2
CHECK = "data check ."
SCORE = "score predictions truth"

# The command, and whether its single case has the mask of the source case.
VALID_CASES = {
    "tcga_names": (f"{CHECK} --edition 2017", True),
    "separate_mask_directory": (CHECK, True),
    "slicer_mask": (CHECK, True),
    "ucsf_pdgm_names": (f"{CHECK} --edition 2021", True),
    "bids_names": (CHECK, False),
    "brats_toolkit_names": (CHECK, False),
    "duplicate_download_suffix": (CHECK, False),
    "meningioma_names": (CHECK, True),
    "nrrd_case": (CHECK, True),
    "z_scored_scans": (CHECK, True),
    "nan_background": (CHECK, True),
    "near_integer_mask": (CHECK, True),
    "nifti_pair_case": (CHECK, True),
}
# The command, and the patient of each case.
PATIENTS = {
    "mixed_name_cohort": (CHECK, ["patient01"] * 2),  # The second case is a copy of the first.
    "follow_up_names": (CHECK, ["Patient-001"] * 2),
    "unicode_patient_csv": ("data check cases.csv", ["Cas\u00e9-1"] * 2),
    "visit_directories": (CHECK, ["Patient-1", "Patient-2", "Patient-1"]),
}
# The command, and the Dice score of every region.
SCORES = {
    "nnunet_prediction": (SCORE, 1),
    "prediction_beside_truth": ("score results truth", 0),
    "suffixed_prediction": (f"{SCORE} --predicted-labels brats2021", 1),
}
# The command, and a fragment of its error message.
ERRORS = {
    "binary_mask": (CHECK, "only the label 1"),
    "interpolated_mask": (CHECK, "interpolation"),
    "lost_slice_spacing": (CHECK, "spacing"),
    "flipped_mask": (CHECK, "mirrored"),
    "identity_affine_prediction": (SCORE, "lost its header"),
    "region_channel_prediction": (SCORE, "merge the region channels"),
    "stale_label_record": (f"{SCORE} --predicted-labels brats2021", "brats2024"),
}


@pytest.fixture(scope="module")
def inputs_directory(shared_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference")
    run_script = partial(subprocess.run, check=True, cwd=directory)
    packed_case = shared_directory / f"data/cohort/train/{CASE_ID}.npz"
    run_script([sys.executable, shared_directory / "data/unpack.py", ".", packed_case])
    script = shared_directory / "inputs/make_inputs.py"
    run_script([sys.executable, script, f"train/{CASE_ID}", "inputs", f"--stride={STRIDE}"])
    return directory / "inputs"


@pytest.fixture(scope="module")
def expected_volumes(inputs_directory):
    image = nibabel.load(inputs_directory.parent / f"train/{CASE_ID}/{CASE_ID}_seg.nii.gz")
    mask = np.asarray(image.dataobj)[::STRIDE, ::STRIDE, ::STRIDE]
    regions = {"wt": (1, 2, 4), "tc": (1, 4), "et": (4,)}
    return {
        name: np.isin(mask, labels).sum() * STRIDE**3 / 1000 for name, labels in regions.items()
    }


@pytest.fixture
def run_command(inputs_directory, monkeypatch):
    def invoke_in_directory(name, command):
        monkeypatch.chdir(inputs_directory / name)
        return CliRunner().invoke(app, [*command.split(), "--json"])

    return invoke_in_directory


def test_every_input_has_expected_result(inputs_directory):
    names = sorted(path.name for path in inputs_directory.iterdir())
    assert names == sorted([*VALID_CASES, *PATIENTS, *SCORES, *ERRORS])


@pytest.mark.parametrize("name", VALID_CASES)
def test_input_is_one_valid_case(run_command, expected_volumes, name):
    command, is_labelled = VALID_CASES[name]
    (case,) = json.loads(run_command(name, command).stdout)["cases"]
    assert case["problems"] == []
    assert case["volumes_ml"] == (pytest.approx(expected_volumes) if is_labelled else None)


@pytest.mark.parametrize("name", PATIENTS)
def test_input_has_expected_patients(run_command, name):
    command, expected_patients = PATIENTS[name]
    report = json.loads(run_command(name, command).stdout)
    assert [case["patient"] for case in report["cases"]] == expected_patients
    assert report["unused_files"] == []


@pytest.mark.parametrize("name", SCORES)
def test_input_has_expected_dice(run_command, name):
    command, expected_dice = SCORES[name]
    (case,) = json.loads(run_command(name, command).stdout)["cases"]
    assert [case["dice"][region] for region in ("wt", "tc", "et")] == [expected_dice] * 3


@pytest.mark.parametrize("name", ERRORS)
def test_input_is_rejected_with_cause(run_command, name):
    command, cause = ERRORS[name]
    result = run_command(name, command)
    assert result.exit_code == 1
    if isinstance(result.exception, InputError):
        assert cause in str(result.exception)
    else:
        assert cause in " ".join(json.loads(result.stdout)["cases"][0]["problems"])
