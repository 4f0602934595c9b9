"""Grouping of DICOM files into studies and series, from their headers alone."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pydicom import Dataset, uid

from glioflow.errors import InputError
from glioflow.imaging.dicom.classification import Acquisition
from glioflow.imaging.dicom.datasets import (
    get_number,
    get_text,
    read_dataset,
    translate_dicom_errors,
)
from glioflow.imaging.dicom.geometry import Frame, GeometryError, list_frames, stack_frames
from glioflow.imaging.dicom.identifiers import list_identifiers, redact_identifiers
from glioflow.imaging.grid import Grid


@dataclass(frozen=True, eq=False)
class Series:
    """A DICOM series, or one echo or image type of a series that has several."""

    uid: str
    number: int | None
    label: str
    """The number and description, without the patient's identifiers."""
    dicom_modality: str
    """The Modality attribute, such as MR or SEG."""
    paths: tuple[Path, ...] = field(repr=False)
    acquisition: Acquisition = field(repr=False)
    grid: Grid | None
    """None if the series is not MR, or has a `geometry_problem`."""
    geometry_problem: str | None
    slice_thickness: float | None
    referenced_series_uids: tuple[str, ...]
    """The series that a SEG was drawn on."""
    is_automatic: bool
    """True for a SEG whose segments are all a model's unedited output."""


@dataclass(frozen=True, eq=False)
class Study:
    uid: str
    patient_id: str = field(repr=False)
    """Identifies the patient across studies. It must be pseudonymised before any output."""
    date: str | None
    """As YYYYMMDD."""
    series: tuple[Series, ...]


@dataclass(frozen=True)
class DicomIndex:
    studies: list[Study]
    skipped_files: dict[Path, str] = field(repr=False)
    """The reason for each file that is in no series. Pass a path to `redact` before output."""
    identifiers: frozenset[str] = field(repr=False)

    def redact(self, text: str) -> str:
        """Remove the indexed patients' names, IDs, birth dates and accession numbers."""
        return redact_identifiers(text, self.identifiers)


@dataclass
class _SeriesBuilder:
    """The attributes of a series' first file, and the frames of all its files."""

    uid: str
    number: int | None
    dicom_modality: str
    acquisition: Acquisition
    study_date: str
    slice_thickness: float | None
    referenced_series_uids: tuple[str, ...]
    is_automatic: bool
    identifiers: frozenset[str]
    paths: list[Path] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> _SeriesBuilder:
        number = get_number(dataset, "SeriesNumber")
        references = dataset.get("ReferencedSeriesSequence", ())
        # Segment 0 is the background of a label map.
        segments = (item for item in dataset.get("SegmentSequence", ()) if item.SegmentNumber)
        return cls(
            get_text(dataset, "SeriesInstanceUID"),
            None if number is None else int(number),
            re.sub(r"[^A-Z]", "", get_text(dataset, "Modality"))[:16],
            Acquisition.from_dataset(dataset),
            get_text(dataset, "StudyDate").replace(".", ""),
            get_number(dataset, "SliceThickness"),
            tuple(get_text(item, "SeriesInstanceUID") for item in references),
            {get_text(item, "SegmentAlgorithmType") for item in segments} == {"AUTOMATIC"},
            list_identifiers(dataset),
        )

    def build_series(self, is_split: bool, absent_count: int) -> Series:
        grid, problem = None, None
        if absent_count:
            problem = f"it is missing {absent_count} of the files that its DICOMDIR lists"
        elif self.dicom_modality == "MR":
            try:
                grid = stack_frames(self.frames).grid
            except GeometryError as error:
                problem = str(error)
        label = "unnumbered series" if self.number is None else f"series {self.number}"
        if description := redact_identifiers(self.acquisition.description, self.identifiers):
            label += f' "{description[:64]}"'
        if is_split and self.acquisition.echo_time:
            label += f" at TE {self.acquisition.echo_time:.4g}"
        return Series(
            self.uid,
            self.number,
            label,
            self.dicom_modality,
            tuple(self.paths),
            self.acquisition,
            grid,
            problem,
            self.slice_thickness,
            self.referenced_series_uids,
            self.is_automatic,
        )


class _IndexBuilder:
    def __init__(self) -> None:
        self.studies: dict[tuple[str, str], dict[tuple[str, ...], _SeriesBuilder]]
        self.studies = defaultdict(dict)
        self.instance_uids: dict[str, set[str]] = defaultdict(set)
        self.listed_instance_uids: dict[str, set[str]] = defaultdict(set)

    def add_dataset(self, dataset: Dataset, path: Path) -> None:
        """Add one file. Raise `InputError` if it belongs to no series."""
        if dataset.file_meta.get("MediaStorageSOPClassUID") == uid.MediaStorageDirectoryStorage:
            self._add_directory_records(dataset)
            return
        study_uid, series_uid, instance_uid = (
            get_text(dataset, f"{level}InstanceUID") for level in ("Study", "Series", "SOP")
        )
        if not (study_uid and series_uid and instance_uid):
            raise InputError("It has no study, series or instance UID. Export it again.")
        if instance_uid in self.instance_uids[series_uid]:
            raise InputError("It is a copy of another file: both have the same SOPInstanceUID.")
        is_image = dataset.get("Modality") == "MR"
        # A dual-echo series contains a proton density and a T2 volume. Each SEG file is complete.
        subseries = (get_text(dataset, "EchoNumbers"), get_text(dataset, "ImageType"))
        key = (series_uid, *((instance_uid,) if dataset.get("Modality") == "SEG" else subseries))
        study_key = (_get_patient_id(dataset) or study_uid, study_uid)
        series = self.studies.get(study_key, {}).get(key) or _SeriesBuilder.from_dataset(dataset)
        series.frames += list_frames(dataset, len(series.paths)) if is_image else []
        series.paths.append(path)
        self.studies[study_key][key] = series
        self.instance_uids[series_uid].add(instance_uid)

    def build_study(self, patient_id: str, study_uid: str) -> Study:
        builders = list(self.studies[patient_id, study_uid].values())
        series = (
            builder.build_series(
                sum(other.uid == builder.uid for other in builders) > 1,
                len(self.listed_instance_uids[builder.uid] - self.instance_uids[builder.uid]),
            )
            for builder in builders
        )
        dates = (builder.study_date for builder in builders)
        return Study(
            study_uid,
            patient_id,
            min((date for date in dates if re.fullmatch(r"[0-9]{8}", date)), default=None),
            tuple(sorted(series, key=lambda item: (item.number or 0, item.uid, item.label))),
        )

    def _add_directory_records(self, dataset: Dataset) -> None:
        records = {item.seq_item_tell: item for item in dataset.get("DirectoryRecordSequence", ())}
        for record in list(records.values()):
            if record.get("DirectoryRecordType") != "SERIES":
                continue
            offset = record.get("OffsetOfReferencedLowerLevelDirectoryEntity")
            # Removing each visited record ends a cyclic chain of offsets.
            while (image := records.pop(offset, None)) is not None:
                if instance_uid := get_text(image, "ReferencedSOPInstanceUIDInFile"):
                    series_uid = get_text(record, "SeriesInstanceUID")
                    self.listed_instance_uids[series_uid].add(instance_uid)
                offset = image.get("OffsetOfTheNextDirectoryRecord")


def index_files(paths: Iterable[Path]) -> DicomIndex:
    """Read the headers of the DICOM files `paths`. Studies are sorted by patient and date."""
    builder, skipped_files = _IndexBuilder(), {}
    for path in sorted(paths):
        try:
            with translate_dicom_errors("It"):
                builder.add_dataset(read_dataset(path, "It"), path)
        except InputError as error:
            skipped_files[path] = str(error)
    studies = [builder.build_study(*key) for key in builder.studies]
    studies.sort(key=lambda study: (study.patient_id, study.date or "", study.uid))
    identifiers = frozenset().union(
        *(series.identifiers for study in builder.studies.values() for series in study.values())
    )
    return DicomIndex(studies, skipped_files, identifiers)


def _get_patient_id(dataset: Dataset) -> str:
    if patient_id := get_text(dataset, "PatientID"):
        issuer = get_text(dataset, "IssuerOfPatientID")
        return f"{patient_id}@{issuer}" if issuer else patient_id
    name = get_text(dataset, "PatientName")
    return f"{name} {get_text(dataset, 'PatientBirthDate')}".strip() if name else ""
