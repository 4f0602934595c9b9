"""Synthetic DICOM studies as a PACS exports them, with planted identifiers."""

import gzip
import io
import tarfile
import zipfile
from copy import copy
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.valuerep import format_number_as_ds

from glioflow.imaging.dicom.datasets import create_item
from glioflow.imaging.dicom.detection import is_dicom_file
from glioflow.imaging.dicom.index import index_files
from glioflow.imaging.dicom.segmentation import encode_segmentation
from glioflow.imaging.grid import Grid
from glioflow.imaging.volume import Volume

PATIENT_NAME = "Zzplantedfamily^Zzplantedgiven"
PATIENT_ID = "ZZMRN7731905"
BIRTH_DATE = "19310725"
ACCESSION_NUMBER = "ZZACC5518342"
PLANTED_IDENTIFIERS = (
    *PATIENT_NAME.split("^"),
    *(PATIENT_ID, BIRTH_DATE, "1931-07-25", ACCESSION_NUMBER),
)

_MPRAGE = {
    "ScanningSequence": ["GR", "IR"],
    "RepetitionTime": 1900,
    "EchoTime": 3,
    "InversionTime": 900,
}
SERIES_ATTRIBUTES = {
    "t1": {"SeriesNumber": 2, "SeriesDescription": "t1_mprage_tra", **_MPRAGE},
    "t2": {
        "SeriesNumber": 3,
        "SeriesDescription": "t2_tse_tra",
        "ScanningSequence": "SE",
        "RepetitionTime": 5000,
        "EchoTime": 100,
    },
    "flair": {
        "SeriesNumber": 4,
        "SeriesDescription": "t2_tirm_tra_dark-fluid",
        "ScanningSequence": ["SE", "IR"],
        "RepetitionTime": 9000,
        "EchoTime": 90,
        "InversionTime": 2500,
    },
    "t1ce": {
        "SeriesNumber": 7,
        "SeriesDescription": "t1_mprage_tra",
        "ContrastBolusAgent": "Gadobutrol",
        **_MPRAGE,
    },
}
DISTRACTOR_ATTRIBUTES = (
    {"SeriesNumber": 1, "SeriesDescription": "localizer", **_MPRAGE},
    {"SeriesNumber": 5, "SeriesDescription": "ep2d_diff_3scan_trace", "ScanningSequence": "EP"},
    {"SeriesNumber": 6, "SeriesDescription": "ep2d_perf", "ScanningSequence": "EP"},
    SERIES_ATTRIBUTES["t1ce"] | {"SeriesNumber": 8, "ImageType": ["DERIVED", "SECONDARY", "MPR"]},
)


def make_random_volume(shape=(11, 9, 8), affine=None, seed=0):
    voxels = np.random.default_rng(seed).integers(0, 2000, shape, np.int16)
    return Volume(voxels, Grid(shape, np.diag([-1.0, -1.5, 3, 1]) if affine is None else affine))


def write_study(
    directory, scans, *, patient_id=PATIENT_ID, date="20240131", distractors=True, enhanced=False
):
    """Write each of `scans` as a series of one study, and return the paths by modality."""
    study = {"PatientID": patient_id, "StudyDate": date}
    if distractors:
        for attributes in DISTRACTOR_ATTRIBUTES:
            write_series(directory, make_random_volume(), study | attributes)
    return {
        modality: write_series(directory, scan, study | SERIES_ATTRIBUTES[modality], enhanced)
        for modality, scan in scans.items()
    }


def write_series(directory, volume, attributes, enhanced=False):
    """Write the third axis of `volume` as slices, in files without a suffix, in that order."""
    datasets = create_series(volume, attributes)
    if enhanced:
        datasets = [convert_to_enhanced(datasets)]
    series_directory = Path(directory, f"SE{datasets[0].SeriesInstanceUID[-10:]}")
    return save_datasets(datasets, series_directory)


def save_datasets(datasets, directory):
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"IM{index:04}" for index in range(len(datasets))]
    for dataset, path in zip(datasets, paths, strict=True):
        pydicom.dcmwrite(path, dataset, enforce_file_format=True)
    return paths


def create_series(volume, attributes):
    """Return one classic MR image for each slice. Floats are quantised, with a rescale slope."""
    voxels = volume.voxels
    slope = float(np.abs(voxels).max() or 1) / 32000 if voxels.dtype.kind == "f" else 1
    pixels = np.rint(voxels / slope).astype("<i2")
    affine, spacing = np.diag([-1, -1, 1, 1]) @ volume.grid.affine, volume.grid.spacing
    attributes = {"PatientID": PATIENT_ID, "StudyDate": "20240131", "SeriesNumber": 1} | attributes
    study_key = (attributes["PatientID"], attributes["StudyDate"])
    series_uid = _create_uid(*study_key, attributes["SeriesNumber"])
    shared = create_item(
        SOPClassUID=uid.MRImageStorage,
        Modality="MR",
        Manufacturer="SYNTHETIC",
        PatientName=PATIENT_NAME,
        PatientBirthDate=BIRTH_DATE,
        PatientSex="O",
        AccessionNumber=ACCESSION_NUMBER,
        StudyID="1",
        StudyTime="120000",
        StudyInstanceUID=_create_uid(*study_key),
        SeriesInstanceUID=series_uid,
        FrameOfReferenceUID=_create_uid(*study_key, "frame of reference"),
        ImageType=["ORIGINAL", "PRIMARY", "M", "ND"],
        ImageComments="glioflow phantom" if volume.synthetic else "",
        PatientPosition="HFS",
        ImageOrientationPatient=_format_numbers((affine[:3, :2] / spacing[:2]).T.flat),
        PixelSpacing=_format_numbers(spacing[1::-1]),
        SliceThickness=_format_numbers(spacing[2:]),
        Columns=voxels.shape[0],
        Rows=voxels.shape[1],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        PixelRepresentation=1,
        RescaleSlope=format_number_as_ds(float(slope)),
        RescaleIntercept=0,
    )
    shared.update(attributes)
    datasets = []
    for index in range(voxels.shape[2]):
        dataset = Dataset({tag: copy(element) for tag, element in shared.items()})
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        dataset.SOPInstanceUID = _create_uid(series_uid, index, attributes.get("EchoNumbers"))
        dataset.InstanceNumber = index + 1
        dataset.ImagePositionPatient = _format_numbers((affine @ (0, 0, index, 1))[:3])
        dataset.add_new("PixelData", "OW", pixels[..., index].tobytes(order="F"))
        datasets.append(dataset)
    return datasets


def convert_to_enhanced(datasets):
    """Merge classic images into one enhanced multi-frame image, reusing the first data set."""
    merged = datasets[0]

    def move_attributes(dataset, **keywords):
        item = create_item(**{new: dataset.get(old) for new, old in keywords.items()})
        for old in keywords.values():
            dataset.pop(old, None)
        return [item]

    def move_group(dataset, *keywords):
        return move_attributes(dataset, **{keyword: keyword for keyword in keywords})

    merged.PixelData = b"".join(dataset.PixelData for dataset in datasets)
    merged.SOPClassUID, merged.NumberOfFrames = uid.EnhancedMRImageStorage, len(datasets)
    merged.EchoPulseSequence = "GRADIENT" if "GR" in merged.get("ScanningSequence", ()) else "SPIN"
    merged.pop("ScanningSequence", None)
    if merged.pop("ContrastBolusAgent", None):
        merged.ContrastBolusAgentSequence = [create_item(ContrastBolusAgentNumber=1)]
    merged.PerFrameFunctionalGroupsSequence = [
        create_item(PlanePositionSequence=move_group(dataset, "ImagePositionPatient"))
        for dataset in datasets
    ]
    merged.SharedFunctionalGroupsSequence = [
        create_item(
            PlaneOrientationSequence=move_group(merged, "ImageOrientationPatient"),
            PixelMeasuresSequence=move_group(merged, "PixelSpacing", "SliceThickness"),
            PixelValueTransformationSequence=move_group(merged, "RescaleSlope", "RescaleIntercept"),
            MRTimingAndRelatedParametersSequence=move_group(merged, "RepetitionTime"),
            MREchoSequence=move_attributes(merged, EffectiveEchoTime="EchoTime"),
            MRModifierSequence=move_attributes(merged, InversionTimes="InversionTime"),
        )
    ]
    return merged


def write_manual_segmentation(path, mask, source_paths, series_number=300):
    """Write `mask` as a SEG that an editor saved, on the series `source_paths`."""
    dataset = pydicom.dcmread(io.BytesIO(encode_segmentation(mask, source_paths, "editor")))
    dataset.preamble, dataset.Manufacturer = bytes(128), "SYNTHETIC"
    dataset.SeriesNumber, dataset.SeriesDescription = series_number, "Tumour"
    dataset.SeriesInstanceUID = _create_uid(dataset.SeriesInstanceUID, series_number)
    dataset.SOPInstanceUID = _create_uid(dataset.SOPInstanceUID, series_number)
    for segment in dataset.SegmentSequence:
        segment.SegmentAlgorithmType = "MANUAL"
        del segment.SegmentAlgorithmName, segment.SegmentationAlgorithmIdentificationSequence
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def extract_real_series(source, directory):
    directory.mkdir()
    for path in source.iterdir():
        if path.name.endswith(".tar.gz"):
            with tarfile.open(path) as archive:
                archive.extractall(directory, filter="data")
        else:
            content = path.read_bytes()
            is_gzipped = path.suffix == ".gz"
            (directory / path.stem).write_bytes(gzip.decompress(content) if is_gzipped else content)
    (study,) = index_files(filter(is_dicom_file, directory.rglob("*"))).studies
    return study


def encode_zip(directory):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(directory.rglob("*")):
            archive.write(path, path.relative_to(directory))
    return file.getvalue()


def find_identifiers(content):
    """Return the planted identifiers in the text or bytes `content`, which may be gzipped."""
    content = content.encode() if isinstance(content, str) else content
    if content.startswith(b"\x1f\x8b"):
        content = gzip.decompress(content)
    content = content.lower()
    return [text for text in PLANTED_IDENTIFIERS if text.lower().encode() in content]


def assert_no_identifiers(target, is_exempt=lambda path: False):
    """Check text or bytes, or the name and content of every file under the directory `target`."""
    if not isinstance(target, Path):
        assert not find_identifiers(target)
        return
    paths = list(target.rglob("*"))
    assert paths, f"{target} is empty"
    for path in paths:
        assert not find_identifiers(str(path.relative_to(target))), path
        if path.is_file() and not is_exempt(path):
            assert not find_identifiers(path.read_bytes()), path


def _create_uid(*parts):
    return uid.generate_uid(entropy_srcs=[repr(parts)])


def _format_numbers(values):
    return [f"{value:.6f}" for value in values]
