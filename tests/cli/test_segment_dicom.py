"""`glioflow segment` and the Python API on DICOM studies, raw scans and incomplete cases."""

import io
import shutil
import stat
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from PIL import Image
from typer.testing import CliRunner

import glioflow
from glioflow.cli import app
from glioflow.errors import InputError
from glioflow.imaging.dicom.reader import read_series
from glioflow.imaging.dicom.segmentation import read_segmentation
from glioflow.imaging.io.nifti import write_volume
from glioflow.imaging.io.reader import read_volume
from glioflow.imaging.mask import compute_dice
from glioflow.imaging.phantoms import make_phantom
from glioflow.registry.registration import register_bundle
from glioflow.workspace import Workspace
from tests.support.bundles import make_bundle
from tests.support.dicom import (
    PATIENT_ID,
    PATIENT_NAME,
    SERIES_ATTRIBUTES,
    assert_no_identifiers,
    encode_zip,
    write_series,
    write_study,
)
from tests.support.orthanc import run_orthanc
from tests.support.raw_scans import simulate_raw_study

CASE = make_phantom(1, shape=(40, 48, 36))


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return make_bundle(tmp_path_factory.mktemp("bundle"))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A stripped, aligned phantom as enhanced DICOM, in a directory named after its patient."""
    directory = tmp_path_factory.mktemp("export")
    write_study(directory / PATIENT_NAME, CASE.scans, enhanced=True, distractors=False)
    return directory


def run_segment(source, output_directory, model, *options):
    arguments = ["segment", source, "-o", output_directory, "--model", model, *options]
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def get_only_file(directory, pattern):
    (path,) = directory.glob(pattern)
    return path


def test_a_moving_study_gives_native_outputs_and_leaks_no_identifier(empty_registry, tmp_path):
    workspace = Workspace.from_directory(tmp_path / "workspace")
    shutil.copy(empty_registry, workspace.directory / "mlflow.db")
    register_bundle(make_bundle(tmp_path / "bundle"), workspace.tracking, workspace.state)
    raw_study = simulate_raw_study(make_phantom(1), has_skull=False)
    paths = write_study(tmp_path / "export" / PATIENT_NAME, raw_study.scans)
    (tmp_path / "export" / PATIENT_NAME / "damaged").write_bytes(bytes(128) + b"DICM")

    out = tmp_path / "out"
    options = ("--rtstruct", "--workspace", workspace.directory)
    result = run_segment(tmp_path / "export", out, "unet/1", *options)
    assert result.exit_code == 0, result.output
    assert 'T1ce    series 7 "t1_mprage_tra"' in result.stderr
    assert 'skipped series 5 "ep2d_diff_3scan_trace": diffusion' in result.stderr
    case_id = get_only_file(out, "*.seg.dcm").name.removesuffix(".seg.dcm")
    suffixes = sorted(path.name.removeprefix(case_id) for path in out.iterdir())
    assert suffixes == [".nii.gz", ".rtstruct.dcm", ".seg.dcm", "_qc.png"]
    assert not any(path.stat().st_mode & stat.S_IROTH for path in out.iterdir())

    scan, mask = read_series(paths["t1ce"], "T1ce"), read_volume(out / f"{case_id}.nii.gz")
    assert mask.grid.is_aligned_with(scan.grid)
    truth = raw_study.get_truth("t1ce").reorient_to(scan)
    assert compute_dice(mask.voxels > 0, truth.get_region_mask("wt")) > 0.85
    _, segmentation = read_segmentation(out / f"{case_id}.seg.dcm", "SEG", {"t1ce": scan})
    assert np.array_equal(segmentation.label_map, mask.voxels)
    dataset = pydicom.dcmread(out / f"{case_id}.seg.dcm")
    assert (dataset.ManufacturerModelName, dataset.PatientName) == ("unet/1", PATIENT_NAME)

    assert_no_identifiers(result.output)
    assert_no_identifiers(out, is_exempt=lambda path: path.suffix == ".dcm")
    assert_no_identifiers(workspace.directory, is_exempt=lambda path: "pseudonyms" in str(path))
    assert workspace.pseudonyms.read_entries()[case_id].patient_id == PATIENT_ID


def test_a_rerun_replaces_its_own_outputs_but_no_edited_one(bundle, study, tmp_path):
    assert run_segment(study, tmp_path, bundle, "--rtstruct").exit_code == 0
    weaker_bundle = make_bundle(tmp_path / "weaker", quality=0.5)
    assert "Deleted" in run_segment(study, tmp_path, weaker_bundle).stderr
    assert not list(tmp_path.glob("*.rtstruct.dcm"))

    path = get_only_file(tmp_path, "*.seg.dcm")
    path.write_bytes(edited := path.read_bytes().replace(b"Oedema", b"Edited"))
    result = run_segment(study, tmp_path, bundle)
    assert (result.exit_code, path.read_bytes()) == (1, edited)
    assert "pass --overwrite" in result.stderr


def test_an_ambiguous_study_fails_until_a_series_is_chosen(bundle, study, tmp_path):
    shutil.copytree(study, tmp_path / "in")
    attributes = SERIES_ATTRIBUTES["flair"] | {"SeriesNumber": 12}
    write_series(tmp_path / "in", CASE.scans["flair"], attributes, enhanced=True)
    result = run_segment(tmp_path / "in", tmp_path / "out", bundle)
    assert (result.exit_code, list((tmp_path / "out").iterdir())) == (1, [])
    assert "2 series could be the FLAIR" in result.stderr
    result = run_segment(tmp_path / "in", tmp_path / "out", bundle, "--series", "flair=12")
    assert (result.exit_code, "FLAIR   series 12" in result.stderr) == (0, True)


def test_a_study_is_fetched_from_orthanc_segmented_and_stored_back(bundle, study, tmp_path):
    with run_orthanc(tmp_path) as pacs:
        pacs.store_directory(study)
        address = f"{pacs.url}/studies?PatientID={PATIENT_ID}"
        for _ in range(2):
            result = run_segment(address, tmp_path / "out", bundle, "--store", pacs.url)
            assert result.exit_code == 0, result.output
        assert_no_identifiers(result.output)
        (content,) = pacs.find_instances(Modality="SEG", PatientID=PATIENT_ID)
        _, mask = read_segmentation(io.BytesIO(content), "SEG", CASE.scans)
        assert glioflow.score(mask, CASE.truth).mean.dice["wt"] > 0.95

        with pytest.raises(InputError, match="No MR study matches"):
            glioflow.load_case(f"{pacs.url}/studies/1.2.3")
        result = run_segment(study, tmp_path / "kept", bundle, "--store", f"{pacs.rest_url}/web")
    assert (result.exit_code, "is written, but not stored" in result.stderr) == (1, True)
    assert get_only_file(tmp_path / "kept", "*.seg.dcm")


def test_python_loads_a_zip_and_encodes_the_seg_that_segment_writes(bundle, study, tmp_path):
    (tmp_path / "study.zip").write_bytes(encode_zip(study))
    case = glioflow.load_case(tmp_path / "study.zip")
    mask = case.to_native_mask(glioflow.Segmenter.load(bundle).segment(case))
    (saved,) = glioflow.segment(tmp_path / "study.zip", tmp_path / "out", bundle)
    assert (saved.case_id, saved.volumes_ml) == (case.id, mask.volumes_ml())
    written = pydicom.dcmread(saved.other_paths[0])
    encoded = pydicom.dcmread(io.BytesIO(case.encode_segmentation(mask, "unet/1")))
    assert encoded.PixelData == written.PixelData
    assert_no_identifiers(repr(case))


def test_a_failed_registration_writes_its_image_and_no_mask(bundle, tmp_path):
    flair = CASE.scans["flair"]
    noise = np.random.default_rng(0).integers(1, 900, flair.grid.shape, np.int16)
    scans = {"t1ce": CASE.scans["t1ce"], "flair": replace(flair, voxels=noise)}
    for modality, scan in scans.items():
        write_volume(scan, tmp_path / "in" / f"case_{modality}.nii.gz")
    result = run_segment(tmp_path / "in", tmp_path / "out", bundle, "--raw", "--allow-missing")
    assert result.exit_code == 1
    assert "registration to T1ce failed" in result.stderr
    path = get_only_file(tmp_path / "out", "*")
    assert (f"See {path}" in result.stderr, Image.open(path).format) == (True, "PNG")


def test_without_t1ce_the_enhancing_tumour_is_not_assessed(bundle, study, tmp_path):
    result = run_segment(study, tmp_path, bundle, "--series", "t1ce=none")
    assert (result.exit_code, "--allow-missing" in result.stderr) == (1, True)
    result = run_segment(study, tmp_path, bundle, "--series", "t1ce=none", "--allow-missing")
    assert result.stdout.endswith("mL, ET not assessed\n"), result.output
    segments = pydicom.dcmread(get_only_file(tmp_path, "*.seg.dcm")).SegmentSequence
    assert [item.SegmentLabel for item in segments] == ["Tumour core", "Oedema"]


def test_dicom_options_are_rejected_for_nifti(bundle, phantoms, tmp_path):
    with pytest.raises(InputError, match="--rtstruct applies to DICOM studies"):
        glioflow.segment(phantoms / "Phantom_0000", tmp_path, bundle, rtstruct=True)


def test_raw_nifti_keeps_its_grid_and_warnings_are_printed(bundle, phantoms, tmp_path, monkeypatch):
    segment = glioflow.Segmenter.segment
    monkeypatch.setattr(
        glioflow.Segmenter,
        "segment",
        lambda self, case: replace(segment(self, case), warnings=("Uncertain core.",)),
    )
    result = run_segment(phantoms / "Phantom_0001", tmp_path, bundle, "--raw")
    assert "Phantom_0001: warning: Uncertain core." in result.stderr
    assert {path.name for path in tmp_path.iterdir()} == {
        "Phantom_0001.nii.gz",
        "Phantom_0001_qc.png",
    }
    assert read_volume(tmp_path / "Phantom_0001.nii.gz").grid.is_aligned_with(CASE.grid)
