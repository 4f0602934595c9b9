import json
import re
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

from glioflow.cli import app
from glioflow.data.discovery.options import DiscoveryOptions
from glioflow.data.discovery.search import discover_dataset, open_datasets
from glioflow.errors import InputError
from tests.support.cohorts import write_patient
from tests.support.dicom import PATIENT_ID, assert_no_identifiers, write_series
from tests.support.labelled_studies import EXPORT_NAME, make_small_phantom, write_export

PHANTOM = make_small_phantom(0)


def discover(path, **options):
    return discover_dataset(path, options=DiscoveryOptions(**options))


def test_patient_and_date_come_from_the_headers(tmp_path):
    write_export(tmp_path / "a", 0, labelled=False)
    write_export(tmp_path / "b", 1, labelled=False, patient_id=f"{PATIENT_ID}0", date="20240601")
    write_export(tmp_path / "b", 2, labelled=False)

    cases = discover(tmp_path).cases

    dates_by_patient = {}
    for case in cases:
        patient, date = re.fullmatch(r"(sub-[0-9a-f]{12})_(\d{8})-[0-9a-f]{6}", case.id).groups()
        assert set(case.patient_names) == {patient}
        dates_by_patient.setdefault(patient, []).append(date)
    assert sorted(dates_by_patient.values()) == [["20240131"], ["20240131", "20240601"]]


def test_zip_of_a_study_loads_with_its_segmentation(tmp_path):
    directory = write_export(tmp_path, 0, distractors=True, enhanced=False)
    archive = tmp_path / shutil.make_archive(directory, "zip", directory)

    with open_datasets([archive, directory]) as dataset:
        case = dataset.cases[0].load_case()

    np.testing.assert_array_equal(case.scans["t2"].voxels, PHANTOM.scans["t2"].voxels)
    assert case.truth.volumes_ml() == pytest.approx(PHANTOM.truth.volumes_ml())
    assert any("skipped" in line and "localizer" in line for line in dataset.notes)
    assert_no_identifiers(repr([dataset.notes, [files.id for files in dataset.cases]]))


@pytest.mark.parametrize(
    "name",
    [
        f"{EXPORT_NAME}_0/{EXPORT_NAME}_seg.nii.gz",
        f"labels/{EXPORT_NAME}_0.nii.gz",
        f"{PATIENT_ID}0_seg.nii.gz",
    ],
)
def test_mask_file_is_matched_to_its_study(tmp_path, name):
    for index in (0, 1):
        write_export(tmp_path, index, labelled=False)
    PHANTOM.truth.save(tmp_path / name)

    dataset = discover(tmp_path, labelled_only=True)

    (files,), (unlabelled,) = dataset.cases, dataset.unused_files
    case = files.load_case()
    np.testing.assert_array_equal(case.scans["t1"].voxels, PHANTOM.scans["t1"].voxels)
    np.testing.assert_array_equal(case.truth.label_map, PHANTOM.truth.label_map)
    assert "without a ground truth" in unlabelled.reason


def test_mask_that_fits_several_studies_is_not_used(tmp_path):
    for index in (0, 1):
        write_export(tmp_path, index, labelled=False)
    PHANTOM.truth.save(tmp_path / "other_seg.nii.gz")

    dataset = discover(tmp_path)

    assert [case.mask for case in dataset.cases] == [None, None]
    assert "matches no single DICOM study" in dataset.unused_files[0].reason
    with pytest.raises(InputError, match="has no labelled study"):
        discover(tmp_path, labelled_only=True)


def test_second_ground_truth_fails_the_case(tmp_path):
    PHANTOM.truth.save(write_export(tmp_path, 0) / "other_seg.nii.gz")

    with pytest.raises(InputError, match="2 SEG or mask files"):
        discover(tmp_path).cases[0].load_case()


def test_unrecognised_series_is_not_a_missing_modality(tmp_path):
    scans = dict(PHANTOM.scans)
    t2 = scans.pop("t2")
    directory = write_export(tmp_path, 0, scans=scans)
    with pytest.raises(InputError, match=r"(?s)no T2 scan.*--allow-missing"):
        discover(tmp_path).cases[0].read_scans()
    assert discover(tmp_path, allow_missing=True).cases[0].problems == ()

    attributes = {"PatientID": f"{PATIENT_ID}0", "SeriesNumber": 9, "SeriesDescription": "ax"}
    write_series(directory, t2, attributes)

    assert 'series 9 "ax" may be one' in discover(tmp_path, allow_missing=True).cases[0].problems[0]
    assert not discover(tmp_path, allow_missing=True, series={"t2": ("none",)}).cases[0].problems
    assert discover(tmp_path, series={"t2": ("9",)}).cases[0].missing_modalities == ()


def test_unlabelled_dicom_does_not_change_a_nifti_dataset(tmp_path):
    directory = write_patient(tmp_path, 1)
    expected = discover(tmp_path).cases
    write_export(directory, 1, labelled=False)

    assert discover(tmp_path, labelled_only=True).cases == expected


def test_data_check_shows_pseudonyms_that_the_workspace_resolves(tmp_path):
    directory, workspace = write_export(tmp_path / "export", 0), tmp_path / "workspace"
    stray_path = directory / f"{EXPORT_NAME}_t1.nii.gz"
    stray_path.touch()

    def run_command(*arguments):
        result = CliRunner().invoke(app, ["data", *arguments, "--workspace", str(workspace)])
        assert result.exit_code == 0, result.output
        return result.stdout

    text = run_command("check", str(directory.parent))
    report = json.loads(run_command("check", str(directory.parent), "--json"))
    entries = json.loads(run_command("pseudonyms", "--json"))

    (case,), (unused_file,) = report["cases"], report["unused_files"]
    assert_no_identifiers(text + json.dumps(report))
    assert case["id"] in text
    assert case["series"][0] in text
    assert entries[case["id"]]["patient_id"] == f"{PATIENT_ID}0"
    assert entries[unused_file["path"]] == {"path": str(stray_path)}
