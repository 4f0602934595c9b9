"""Writing DICOM RT Structure Set (RTSTRUCT) objects."""

from collections.abc import Collection, Iterator
from datetime import datetime

import numpy as np
from highdicom import SOPClass
from pydicom import Dataset, uid
from skimage.measure import find_contours

from glioflow import __version__
from glioflow.imaging.dicom.datasets import create_item, is_enhanced, translate_dicom_errors
from glioflow.imaging.dicom.derivation import (
    INITIAL_CHARACTER_SET,
    MANUFACTURER,
    SOURCE_NAME,
    Derivation,
    SourceSeries,
)
from glioflow.imaging.dicom.geometry import Frame
from glioflow.imaging.labels import REGIONS
from glioflow.imaging.mask import Mask

_SERIES_NUMBER = 9002
_STUDY_SOP_CLASS_UID = "1.2.840.10008.3.1.2.3.1"


def encode_structure_set(
    mask: Mask, sources: SourceSeries, model: str, regions: Collection[str] = REGIONS
) -> bytes:
    """Return an RTSTRUCT file with one ROI for each segment that `encode_segmentation` writes.

    A contour inside another one of the same ROI bounds a hole.
    """
    with translate_dicom_errors(SOURCE_NAME):
        derivation = Derivation.from_mask(mask, sources, model, regions)
        dataset = _create_instance(derivation)
        _add_frame_of_reference(dataset, derivation)
        _add_regions_of_interest(dataset, derivation)
        return derivation.encode_dataset(dataset)


def _create_instance(derivation: Derivation) -> Dataset:
    source, now = derivation.headers[0], datetime.now()
    dataset = SOPClass(
        study_instance_uid=source.StudyInstanceUID,
        series_instance_uid=derivation.create_uid("RTSTRUCT series"),
        series_number=_SERIES_NUMBER,
        sop_instance_uid=derivation.create_uid("RTSTRUCT instance"),
        sop_class_uid=uid.RTStructureSetStorage,
        instance_number=1,
        modality="RTSTRUCT",
        manufacturer=MANUFACTURER,
        # Explicit VR limits a contour to 64 KiB.
        transfer_syntax_uid=uid.ImplicitVRLittleEndian,
        series_description=f"{MANUFACTURER} {derivation.model}",
        manufacturer_model_name=derivation.model,
        software_versions=__version__,
        specific_character_set=INITIAL_CHARACTER_SET,
    )
    dataset.copy_patient_and_study_information(source)
    dataset.OperatorsName = None
    dataset.StructureSetLabel = MANUFACTURER
    dataset.StructureSetDescription = "For research, not for diagnosis"
    dataset.StructureSetDate, dataset.StructureSetTime = f"{now:%Y%m%d}", f"{now:%H%M%S}"
    dataset.ApprovalStatus = "UNAPPROVED"
    return dataset


def _add_frame_of_reference(dataset: Dataset, derivation: Derivation) -> None:
    source = derivation.headers[0]
    series = create_item(
        SeriesInstanceUID=source.SeriesInstanceUID,
        ContourImageSequence=list(map(_create_image_reference, derivation.headers)),
    )
    study = create_item(
        ReferencedSOPClassUID=_STUDY_SOP_CLASS_UID,
        ReferencedSOPInstanceUID=source.StudyInstanceUID,
        RTReferencedSeriesSequence=[series],
    )
    dataset.FrameOfReferenceUID = source.FrameOfReferenceUID
    dataset.PositionReferenceIndicator = None
    dataset.ReferencedFrameOfReferenceSequence = [
        create_item(
            FrameOfReferenceUID=source.FrameOfReferenceUID, RTReferencedStudySequence=[study]
        )
    ]


def _add_regions_of_interest(dataset: Dataset, derivation: Derivation) -> None:
    definitions, contours, observations = [], [], []
    for number, segment in enumerate(derivation.segments, 1):
        definitions.append(
            create_item(
                ROINumber=number,
                ReferencedFrameOfReferenceUID=dataset.FrameOfReferenceUID,
                ROIName=segment.label,
                ROIGenerationAlgorithm="AUTOMATIC",
                ROIGenerationDescription=derivation.model,
            )
        )
        contours.append(
            create_item(ReferencedROINumber=number, ROIDisplayColor=list(segment.colour))
        )
        if items := list(_create_contours(derivation, number)):
            contours[-1].ContourSequence = items
        observations.append(
            create_item(
                ObservationNumber=number,
                ReferencedROINumber=number,
                RTROIInterpretedType=None,
                ROIInterpreter=None,
            )
        )
    dataset.StructureSetROISequence = definitions
    dataset.ROIContourSequence = contours
    dataset.RTROIObservationsSequence = observations


def _create_contours(derivation: Derivation, segment_number: int) -> Iterator[Dataset]:
    for frame, numbers in zip(derivation.stack.frames, derivation.segment_numbers, strict=True):
        header = derivation.headers[frame.file_index]
        for points in _trace_outlines(numbers == segment_number, frame):
            reference = _create_image_reference(header)
            if is_enhanced(header):
                reference.ReferencedFrameNumber = frame.frame_index + 1
            yield create_item(
                ContourImageSequence=[reference],
                ContourGeometricType="CLOSED_PLANAR",
                NumberOfContourPoints=len(points),
                ContourData=[f"{value:.3f}" for value in points.flat],
            )


def _trace_outlines(pixels: np.ndarray, frame: Frame) -> Iterator[np.ndarray]:
    """Yield the vertices, in LPS millimetres, of each closed boundary of the boolean `pixels`."""
    if not pixels.any():
        return
    for outline in find_contours(np.pad(pixels, 1), 0.5):
        vertices = outline[:-1, ::-1] - 1
        is_corner = (np.roll(vertices, 1, 0) + np.roll(vertices, -1, 0) != 2 * vertices).any(axis=1)
        yield vertices[is_corner] @ frame.pixel_steps.T + frame.position


def _create_image_reference(header: Dataset) -> Dataset:
    return create_item(
        ReferencedSOPClassUID=header.SOPClassUID, ReferencedSOPInstanceUID=header.SOPInstanceUID
    )
