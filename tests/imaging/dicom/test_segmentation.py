import io
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
from nibabel.affines import apply_affine, from_matvec
from nibabel.eulerangles import euler2mat
from skimage.measure import grid_points_in_poly

from glioflow.errors import InputError
from glioflow.imaging.dicom.detection import has_valid_checksum
from glioflow.imaging.dicom.reader import read_series
from glioflow.imaging.dicom.segmentation import encode_segmentation, read_segmentation
from glioflow.imaging.dicom.structure_set import encode_structure_set
from glioflow.imaging.io.nifti import write_volume
from glioflow.imaging.io.reader import read_volume
from glioflow.imaging.labels import SCHEMES
from glioflow.imaging.mask import Mask
from tests.support.dicom import (
    SERIES_ATTRIBUTES,
    convert_to_enhanced,
    create_series,
    extract_real_series,
    make_random_volume,
    save_datasets,
)
from tests.support.programs import find_program

AXES = {
    "oblique": euler2mat(0.3, -0.2, 0.15) @ np.diag([-0.9, -1.2, 4]),
    "sagittal": np.array([[0, 0, 2.5], [-1, 0, 0], [0, -0.8, 0]]),
    "reversed": np.diag([-1, -1, -5.0]),
}
SEGMENT_TISSUES = (1, 2, 4)


def make_random_mask(scan):
    """Return a mask of random tissues, with holes and islands, whose first slice is empty."""
    label_map = np.random.default_rng(0).choice(np.uint8([0, 0, 1, 2, 2, 2, 4]), scan.grid.shape)
    label_map[..., 0] = 0
    return Mask(scan.with_voxels(label_map), SCHEMES["brats2021"])


def write_source(directory, geometry="oblique", file_count=None, birth_date="19"):
    """Write a series, classic or as `file_count` enhanced files, and return a mask on it."""
    volume = make_random_volume((13, 11, 6), from_matvec(AXES[geometry], [40.5, 61.25, -17]))
    # Exports record a nominal thickness, and anonymisers leave invalid dates.
    attributes = {"SliceThickness": 1, "PatientBirthDate": birth_date} | SERIES_ATTRIBUTES["t1ce"]
    datasets = create_series(volume, attributes)
    if file_count:
        datasets = [convert_to_enhanced(datasets[k::file_count]) for k in range(file_count)]
    return save_datasets(datasets, directory / "series"), make_random_mask(volume)


def list_validation_errors(path):
    result = subprocess.run([find_program("dciodvfy"), path], capture_output=True, text=True)
    assert {"Segmentation", "RTStructureSet"} & set(result.stderr.splitlines())
    return [line for line in result.stderr.splitlines() if "Error" in line]


def run_dcmqi(name, *arguments):
    program = find_program(name, Path(sys.executable).parent)
    subprocess.run([program, *arguments], check=True, capture_output=True)


def assert_seg_is_valid_and_exact(directory, mask, paths):
    (path := directory / "seg.dcm").write_bytes(encode_segmentation(mask, paths, "unet/3"))
    assert list_validation_errors(path) == []
    options = ["--outputDirectory", directory, "--outputType", "nifti"]
    run_dcmqi("segimage2itkimage", "--inputDICOM", path, *options)
    for number, tissue in enumerate(SEGMENT_TISSUES, 1):
        segment = read_volume(directory / f"{number}.nii.gz").reorient_to(mask.volume)
        assert np.array_equal(segment.voxels != 0, mask.label_map == tissue)
    _, decoded = read_segmentation(path, "SEG", {"t1ce": mask.volume})
    assert np.array_equal(decoded.label_map, mask.label_map)


@pytest.mark.parametrize(
    ("geometry", "file_count"),
    [("oblique", None), ("sagittal", None), ("reversed", None), ("reversed", 1), ("oblique", 2)],
)
def test_dciodvfy_accepts_the_seg_and_dcmqi_reads_it_exactly(tmp_path, geometry, file_count):
    paths, mask = write_source(tmp_path, geometry, file_count)
    assert_seg_is_valid_and_exact(tmp_path, mask, paths)


@pytest.mark.parametrize("name", ["uih-classic-sagittal", "siemens-enhanced-phantom"])
def test_the_seg_of_a_real_series_is_valid_and_exact(shared_directory, tmp_path, name):
    study = extract_real_series(shared_directory / "data/dicom" / name, tmp_path / "dicom")
    paths = study.series[0].paths
    assert_seg_is_valid_and_exact(tmp_path, make_random_mask(read_series(paths, name)), paths)


def test_the_seg_is_in_the_source_study_with_coded_segments_and_the_model_version(tmp_path):
    paths, mask = write_source(tmp_path)
    content = encode_segmentation(mask, paths, "unet/3")
    dataset, source = pydicom.dcmread(io.BytesIO(content)), pydicom.dcmread(paths[0])
    for keyword in ("StudyInstanceUID", "FrameOfReferenceUID", "PatientID", "PatientName"):
        assert dataset.get(keyword) == source.get(keyword)
    assert dataset.ReferencedSeriesSequence[0].SeriesInstanceUID == source.SeriesInstanceUID
    segments = dataset.SegmentSequence
    codes = [item.SegmentedPropertyTypeCodeSequence[0].CodeValue for item in segments]
    assert codes == ["6574001", "79654002", "C113842"]
    assert segments[0].SegmentationAlgorithmIdentificationSequence[0].AlgorithmVersion == "unet/3"
    assert has_valid_checksum(content)
    assert not has_valid_checksum(content.replace(b"Oedema", b"Edited"))

    def get_instance_uid(mask, model):
        return pydicom.dcmread(io.BytesIO(encode_segmentation(mask, paths, model))).SOPInstanceUID

    empty_mask = replace(mask, volume=mask.volume.with_voxels(mask.label_map * 0))
    assert get_instance_uid(mask, "unet/3") == dataset.SOPInstanceUID
    assert get_instance_uid(mask, "unet/4") != dataset.SOPInstanceUID
    assert get_instance_uid(empty_mask, "unet/3") != dataset.SOPInstanceUID


@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        ("ISO_IR 100", "Zzéü^Zz"),
        (["", "ISO 2022 IR 87"], "Zz^Zz=試験^試験"),
        ("ISO_IR 6", "Zz^Zz"),
        ("", "Zz^Zz"),
    ],
)
def test_outputs_keep_the_name_in_any_character_set_despite_rounded_orientations(
    tmp_path, character_set, name
):
    volume = make_random_volume()
    datasets = create_series(volume, {"SpecificCharacterSet": character_set, "PatientName": name})
    datasets[1].ImageOrientationPatient = [1, 1e-6, 0, -1e-6, 1, 0]
    for dataset in datasets:
        del dataset.SliceThickness, dataset.FrameOfReferenceUID, dataset.AccessionNumber
    paths = save_datasets(datasets, tmp_path)
    for encode in (encode_segmentation, encode_structure_set):
        content = encode(make_random_mask(volume), paths, "unet/3")
        assert pydicom.dcmread(io.BytesIO(content)).PatientName == name


@pytest.mark.parametrize(
    ("regions", "labels"), [(["wt"], ["Whole tumour"]), (["wt", "tc"], ["Tumour core", "Oedema"])]
)
def test_an_unassessed_region_has_no_segment_and_cannot_be_ground_truth(tmp_path, regions, labels):
    paths, mask = write_source(tmp_path)
    file = io.BytesIO(encode_segmentation(mask, paths, "unet/3", regions))
    dataset = pydicom.dcmread(file)
    assert [item.SegmentLabel for item in dataset.SegmentSequence] == labels
    assert dataset.pixel_array.sum() == np.count_nonzero(mask.label_map)
    with pytest.raises(InputError, match="but not the other regions"):
        read_segmentation(file, "SEG", {"t1ce": mask.volume})


def test_nested_regions_that_dcmqi_wrote_are_read_as_tissues(tmp_path):
    paths, mask = write_source(tmp_path, birth_date="")
    scan = read_series(paths, "T1ce")
    code = {"CodeValue": "85756007", "CodingSchemeDesignator": "SCT", "CodeMeaning": "Tissue"}
    attributes = {
        "labelID": 1,
        "SegmentAlgorithmType": "MANUAL",
        "SegmentedPropertyCategoryCodeSequence": code,
        "SegmentedPropertyTypeCodeSequence": code,
    }
    labels = {"et": "Enhancing", "wt": "Whole Tumor", "tc": "tumour_core"}
    for region in labels:
        voxels = mask.get_region_mask(region).astype(np.int16)
        write_volume(scan.with_voxels(voxels), tmp_path / f"{region}.nii")
    segments = [[attributes | {"SegmentLabel": label}] for label in labels.values()]
    (tmp_path / "seg.json").write_text(json.dumps({"segmentAttributes": segments}))
    run_dcmqi(
        "itkimage2segimage",
        *("--inputImageList", ",".join(str(tmp_path / f"{region}.nii") for region in labels)),
        *("--inputDICOMDirectory", paths[0].parent, "--inputMetadata", tmp_path / "seg.json"),
        *("--outputDICOM", tmp_path / "seg.dcm"),
    )
    scans = {"t2": make_random_volume(), "t1ce": scan}
    modality, decoded = read_segmentation(tmp_path / "seg.dcm", "SEG", scans)
    assert modality == "t1ce"
    assert np.array_equal(decoded.label_map, mask.label_map)


def test_unknown_overlapping_and_misplaced_segments_are_rejected(tmp_path):
    paths, mask = write_source(tmp_path)
    content = encode_segmentation(mask, paths, "unet/3")
    scans = {"t1ce": mask.volume}
    unknown = content.replace(b"Oedema", b"Seg_02").replace(b"79654002", b"85756007")
    with pytest.raises(InputError, match="neither the label nor the code of segment 2"):
        read_segmentation(io.BytesIO(unknown), "SEG", scans)
    with pytest.raises(InputError, match="overlaps another tissue"):
        read_segmentation(io.BytesIO(content[:-280] + b"\xff" * 280), "SEG", scans)
    with pytest.raises(InputError, match="not on the voxel grid"):
        read_segmentation(io.BytesIO(content), "SEG", {"t1ce": make_random_volume()})


@pytest.mark.parametrize(("geometry", "file_count"), [("oblique", None), ("reversed", 1)])
def test_rtstruct_is_valid_and_its_contours_enclose_exactly_the_mask(
    tmp_path, geometry, file_count
):
    paths, mask = write_source(tmp_path, geometry, file_count)
    (path := tmp_path / "rtstruct.dcm").write_bytes(encode_structure_set(mask, paths, "unet/3"))
    assert list_validation_errors(path) == []
    to_index = np.linalg.inv(np.diag([-1, -1, 1, 1]) @ mask.grid.affine)
    for item, tissue in zip(pydicom.dcmread(path).ROIContourSequence, SEGMENT_TISSUES, strict=True):
        enclosed = np.zeros(mask.grid.shape, bool)
        for contour in item.ContourSequence:
            points = apply_affine(to_index, np.reshape(contour.ContourData, (-1, 3)))
            enclosed[..., round(points[0, 2])] ^= grid_points_in_poly(
                enclosed.shape[:2], points[:, :2]
            )
        assert np.array_equal(enclosed, mask.label_map == tissue)
