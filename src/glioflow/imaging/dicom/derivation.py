"""What SEG and RTSTRUCT outputs share: their source series, UIDs and integrity checksum."""

import hashlib
import io
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from pydicom import Dataset, uid

from glioflow.imaging.dicom.datasets import (
    DicomSource,
    create_item,
    get_text,
    is_enhanced,
    read_dataset,
    translate_dicom_errors,
)
from glioflow.imaging.dicom.detection import add_checksum
from glioflow.imaging.dicom.geometry import SliceStack
from glioflow.imaging.dicom.reader import stack_datasets
from glioflow.imaging.dicom.segments import Segment, list_segments
from glioflow.imaging.labels import Tissue
from glioflow.imaging.mask import Mask
from glioflow.imaging.volume import Volume

type SourceSeries = Sequence[DicomSource | Dataset]
"""The files of a series, or the result of `read_headers` for them."""

MANUFACTURER = "glioflow"
SOURCE_NAME = "The source series"
INITIAL_CHARACTER_SET = "ISO_IR 192"
"""Used until `encode_dataset`, because highdicom rejects some that scanners write."""
# Anonymisers leave values such as "***" in these, which would make the output invalid.
_VALUE_PATTERNS = {
    "PatientBirthDate": r"[0-9]{8}",
    "StudyDate": r"[0-9]{8}",
    "StudyTime": r"[0-9]{2,6}(\.[0-9]{1,6})?",
    "PatientSex": r"[MFO]",
    "PatientAge": r"[0-9]{3}[DWMY]",
    "PatientWeight": r"[0-9.]*[1-9][0-9.]*",
    "PatientSize": r"[0-9.]*[1-9][0-9.]*",
}


@dataclass(frozen=True)
class Derivation:
    """A mask as numbered segments on the slices of its source series."""

    headers: list[Dataset]
    stack: SliceStack
    segments: list[Segment]
    segment_numbers: np.ndarray
    """0 or a 1-based index into `segments`, with the axes slice, row and column."""
    model: str
    """The model and its version, as a valid DICOM long string."""

    @classmethod
    def from_mask(
        cls, mask: Mask, sources: SourceSeries, model: str, regions: Collection[str]
    ) -> Derivation:
        """Call this inside `translate_dicom_errors`."""
        headers = read_headers(sources)
        stack = stack_datasets(headers, SOURCE_NAME)
        for header in headers:
            _repair_header(header)
            _set_geometry(header, stack)
        volume = mask.volume.reorient_to(Volume(np.empty(0), stack.grid, SOURCE_NAME))
        # The scheme merges the tissues that it does not distinguish, as in the NIfTI output.
        label_map = mask.scheme.decode_labels(mask.scheme.encode_labels(volume.voxels), "The mask")
        segments = list_segments(mask.scheme, set(regions) - set(mask.unassessed_regions))
        numbers = np.zeros(len(Tissue), np.uint8)
        for number, segment in enumerate(segments, 1):
            numbers[list(segment.tissues)] = number
        model = re.sub(r"[^ -\[\]-~]", "_", model)[:48]
        return cls(headers, stack, segments, np.ascontiguousarray(numbers[label_map.T]), model)

    def create_uid(self, purpose: str) -> uid.UID:
        """Return a UID that is equal for equal results, so that a PACS stores a rerun only once."""
        inputs = (purpose, self.headers[0].SeriesInstanceUID, self.model, self.segments)
        digest = hashlib.sha256(repr(inputs).encode())
        digest.update(self.segment_numbers.data)
        return uid.UID(f"2.25.{int.from_bytes(digest.digest()[:16])}")

    def encode_dataset(self, dataset: Dataset) -> bytes:
        """Encode an output in its source's character set, with a checksum as its preamble."""
        del dataset.SpecificCharacterSet
        if get_text(self.headers[0], "SpecificCharacterSet") not in ("", "ISO_IR 6"):
            dataset.SpecificCharacterSet = self.headers[0].SpecificCharacterSet
        file = io.BytesIO()
        dataset.save_as(file, enforce_file_format=True)
        return add_checksum(file.getvalue())


def read_headers(sources: SourceSeries) -> list[Dataset]:
    """Return what an output needs of its source series, so that the files can be deleted."""
    with translate_dicom_errors(SOURCE_NAME):
        return [
            source if isinstance(source, Dataset) else read_dataset(source, SOURCE_NAME)
            for source in sources
        ]


def _repair_header(header: Dataset) -> None:
    for keyword, pattern in _VALUE_PATTERNS.items():
        if keyword in header and not re.fullmatch(pattern, get_text(header, keyword)):
            delattr(header, keyword)
    if not header.get("FrameOfReferenceUID"):
        header.FrameOfReferenceUID = uid.generate_uid(entropy_srcs=[header.SeriesInstanceUID])


def _set_geometry(header: Dataset, stack: SliceStack) -> None:
    """Set one orientation and the measured slice spacing, which highdicom copies to its output.

    Scanners round the orientation differently in each slice, and record a nominal spacing.
    """
    frame, slice_mm = stack.frames[0], f"{stack.grid.spacing[2]:.8g}"
    orientation = create_item(
        ImageOrientationPatient=[f"{value:.9g}" for value in frame.orientation]
    )
    measures = create_item(
        PixelSpacing=[f"{value:.9g}" for value in frame.pixel_spacing],
        SliceThickness=slice_mm,
        SpacingBetweenSlices=slice_mm,
    )
    if not is_enhanced(header):
        header.update(orientation)
        header.update(measures)
        return
    if not header.get("SharedFunctionalGroupsSequence"):
        header.SharedFunctionalGroupsSequence = [Dataset()]
    header.SharedFunctionalGroupsSequence[0].PlaneOrientationSequence = [orientation]
    header.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence = [measures]
