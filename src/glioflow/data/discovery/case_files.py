"""The file paths and metadata of one case, and loading a case from them."""

import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import not_
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from pydantic import BaseModel, ConfigDict, Field

from glioflow.concurrency import map_in_threads
from glioflow.data.discovery.editions import get_edition_provenance
from glioflow.data.discovery.filenames import normalize_text
from glioflow.data.discovery.patients import correct_stored_patient
from glioflow.errors import InputError
from glioflow.imaging.case import MODALITIES, MODALITY_NAMES, Case
from glioflow.imaging.io.reader import (
    SUFFIXES,
    decode_channels,
    read_channels,
    require_single_volume,
)
from glioflow.imaging.label_evidence import (
    SchemeClaim,
    decode_mask,
    validate_truth,
)
from glioflow.imaging.labels import LabelScheme
from glioflow.imaging.mask import Mask
from glioflow.imaging.volume import Volume

if TYPE_CHECKING:
    from glioflow.imaging.dicom.selection import SeriesSelection
    from glioflow.preprocessing.raw_case import AlignedCase
else:
    SeriesSelection = Any  # Importing pydicom would slow every command.

_SKIP_INVALID_HINT = ", or leave the case out with --skip-invalid"
_ALLOW_MISSING_HINT = ", or pass the source with --allow-missing"


@dataclass(frozen=True)
class FileReader:
    """Reads the paths of a `CaseFiles`: by default, from the file system."""

    read_channels: Callable[[Path], list[Volume]] = read_channels
    read_bytes: Callable[[Path], bytes] = Path.read_bytes


class CaseFiles(BaseModel):
    """The paths and metadata of a discovered case. No voxel data has been read."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    id: str
    patient: str
    aliases: tuple[str, ...] = ()
    """The patient's other names, from the BraTS name mapping tables."""
    edition: str | None
    """None if the label scheme of the mask is unknown."""
    scheme: str
    scans: dict[str, Path]
    channels: dict[str, int] = {}
    """The channel index of each modality, if all are in one 4D file."""
    mask: Path | None = None
    grade: str | None = None
    site: str | None = None
    problems: tuple[str, ...] = ()
    mask_problem: str | None = None
    """Why the mask is unusable. The case can still be segmented."""
    # A default value of the next fields is not serialised, so data versions keep their hashes.
    allow_missing: bool = Field(False, exclude_if=not_)
    """True if the case lacks a modality, and was accepted without it."""
    raw: bool = Field(False, exclude_if=not_)
    """True if the scans need registration and brain extraction."""
    mask_modality: str | None = Field(None, exclude_if=not_)
    """The scan that a raw case's mask was drawn on, if that is known."""
    pseudonym_key_id: str | None = Field(None, exclude_if=not_)
    """For a DICOM study, the fingerprint of the key that gave `id` and `patient`."""
    study: SeriesSelection | None = Field(None, exclude=True, repr=False)
    """The series of a DICOM study in its source. `scans` has the first file of each."""

    @property
    def is_dicom(self) -> bool:
        return self.pseudonym_key_id is not None

    @property
    def has_dicom_mask(self) -> bool:
        return bool(self.is_dicom and self.mask and not self.mask.name.lower().endswith(SUFFIXES))

    @property
    def missing_modalities(self) -> tuple[str, ...]:
        return tuple(name for name in MODALITIES if name not in self.scans)

    @property
    def known_scheme(self) -> str | None:
        """The mask's label scheme, or None if `scheme` is only the default for output."""
        return self.scheme if self.edition else None

    @property
    def patient_names(self) -> tuple[str, ...]:
        """The patient's primary name, then the aliases.

        Version 0.1.0 stored a time point's name as its patient, and did not normalise Unicode. Both
        are corrected here and not in `patient`, so that stored data versions keep their hashes.
        """
        patient = normalize_text(self.patient)
        # A CSV's patient that looks like a time point is its own alias, and needs no correction.
        is_explicit = patient in self.aliases
        names = (patient,) if is_explicit else correct_stored_patient(self.id, patient)
        return (*names, *self.aliases)

    @property
    def cache_key_parts(self) -> tuple[object, ...]:
        """Every input of `load_case` other than the file contents."""
        errors = (self.problems, self.mask_problem)
        parts = (self.scheme, self.edition is None, sorted(self.channels.items()), errors)
        return (*parts, "raw", self.mask_modality) if self.raw else parts

    def with_missing_allowed(self) -> CaseFiles:
        """Return this case without the problem of `find_missing_scans`, if it has any scan."""
        if not (self.scans and self.missing_modalities):
            return self
        problems = tuple(text for text in self.problems if _SKIP_INVALID_HINT not in text)
        return self.model_copy(update={"problems": problems, "allow_missing": True})

    def list_paths(self) -> list[Path]:
        """Return the distinct file paths: the scans in `MODALITIES` order, then the mask."""
        scans = [self.scans[name] for name in MODALITIES if name in self.scans]
        return list(dict.fromkeys([*scans, self.mask] if self.mask else scans))

    def load_case(self, labelled: bool = True, reader: FileReader | None = None) -> Case:
        """Read the scans and, if `labelled` is True and the case has one, the mask.

        A raw case is registered and skull-stripped.
        """
        if self.raw:
            return self.load_aligned_case(labelled, reader).case
        self._raise_problems(labelled)
        reader = reader or FileReader()
        truth = self._read_mask_file(reader) if labelled else None
        scheme = truth.scheme if truth else LabelScheme.from_text(self.scheme)
        case = Case.from_scans(self.id, self.read_scans(reader), scheme, truth, self.allow_missing)
        self._validate_truth(case)
        return case

    def load_aligned_case(
        self, labelled: bool = True, reader: FileReader | None = None
    ) -> AlignedCase:
        """Read a raw case like `load_case`, and keep the transforms to its native grids."""
        from glioflow.preprocessing.raw_case import preprocess_raw_scans

        self._raise_problems(labelled)
        reader = reader or FileReader()
        scans, mask_modality = self.read_scans(reader), self.mask_modality
        truth: Mask | None
        if labelled and self.has_dicom_mask:
            mask_modality, truth = self._read_segmentation(reader, scans)
        else:
            truth = self._read_mask_file(reader) if labelled else None
        scheme = truth.scheme if truth else LabelScheme.from_text(self.scheme)
        aligned = preprocess_raw_scans(self.id, scans, scheme, truth, mask_modality)
        if not self.has_dicom_mask:
            self._validate_truth(aligned.case)
        return aligned

    def format_series_choice(self) -> list[str]:
        """Return the case ID and a line for each series of its DICOM study, if it has one."""
        lines = self.study.format_lines() if self.study else []
        return [f"{self.id}:", *(f"  {line}" for line in lines)] if lines else []

    def _raise_problems(self, labelled: bool) -> None:
        mask_problems = [self.mask_problem] if labelled and self.mask_problem else []
        if problems := [*self.problems, *mask_problems]:
            # Only some commands have --skip-invalid, and they name it themselves.
            hint = _ALLOW_MISSING_HINT if self.scans else ""
            raise InputError("\n".join(problems).replace(_SKIP_INVALID_HINT, hint))

    @property
    def _scheme_claim(self) -> SchemeClaim:
        provenance = get_edition_provenance(self.id, self.edition)
        source = "the case's edition" if self.edition else "the file name"
        return SchemeClaim(self.known_scheme, provenance, source, "--edition")

    def _validate_truth(self, case: Case) -> None:
        if case.truth:
            validate_truth(case.truth, case.scans.get("t1ce"), self._scheme_claim)

    def _read_mask_file(self, reader: FileReader) -> Mask | None:
        if not self.mask:
            return None
        if not self.is_dicom:
            return decode_mask(reader.read_channels(self.mask), self._scheme_claim)
        # The file's path can contain the patient's name.
        name = f"{self.id}/seg{get_stored_suffix(self.mask)}"
        channels = decode_channels(self._open_private_mask(reader), name)
        return decode_mask(channels, self._scheme_claim)

    def _read_segmentation(self, reader: FileReader, scans: dict[str, Volume]) -> tuple[str, Mask]:
        from glioflow.imaging.dicom.segmentation import read_segmentation

        if self.mask_modality:
            scans = {self.mask_modality: scans[self.mask_modality]}
        return read_segmentation(self._open_private_mask(reader), f"{self.id}: the SEG", scans)

    def _open_private_mask(self, reader: FileReader) -> BinaryIO:
        assert self.mask is not None
        try:
            return io.BytesIO(reader.read_bytes(self.mask))
        except OSError as error:
            raise InputError(f"{self.id}: the mask cannot be opened: {error.strerror}.") from None

    def read_scans(self, reader: FileReader | None = None) -> dict[str, Volume]:
        """Return each scan on its own grid. Raise `InputError` if the case has `problems`."""
        self._raise_problems(labelled=False)
        reader = reader or FileReader()
        if self.study:
            from glioflow.imaging.dicom.reader import read_series

            return {
                name: read_series(series.paths, f"{self.id}: {series.label}")
                for name, series in self.study.scans.items()
            }
        if not self.channels:
            scans = map_in_threads(
                lambda path: require_single_volume(reader.read_channels(path)), self.scans.values()
            )
            return dict(zip(self.scans, scans, strict=True))
        volumes = reader.read_channels(self.list_paths()[0])
        if len(volumes) <= max(self.channels.values()):
            raise InputError(
                f"{volumes[0].name} contains {len(volumes)} of the "
                f"{max(self.channels.values()) + 1} volumes expected. Pass the 4D scan, or name "
                "each modality's file <case>_0000.nii.gz and so on."
            )
        return {name: volumes[channel] for name, channel in self.channels.items()}


def get_stored_suffix(path: Path) -> str:
    """Return the suffix of the single-file format in which the image at `path` is stored."""
    default_suffix = ".nii" if path.suffix.lower() in (".hdr", ".img") else ".nii.gz"
    return next(filter(path.name.lower().endswith, SUFFIXES), default_suffix)


def find_missing_scans(
    case_id: str, present: Iterable[str], found_text: str, fix_text: str
) -> list[str]:
    """Return one message naming the modalities not in `present`, or none if all are present."""
    # Do not reword: this text and `MODALITY_NAMES` are hashed into data versions and case keys.
    missing = [MODALITY_NAMES[name] for name in MODALITIES if name not in present]
    if not missing:
        return []
    return [
        f"{case_id}: no {format_list(missing, 'or')} scan. Found {found_text}.\n"
        f"{fix_text}{_SKIP_INVALID_HINT}."
    ]


def format_list(items: Iterable[str], conjunction: str = "and") -> str:
    """Format `items` as "a, b and c"."""
    # Do not change the format: the output is hashed into data versions and case keys.
    *leading, last = list(items) or ["nothing"]
    return f"{', '.join(leading)} {conjunction} {last}" if leading else last


def format_truncated_list(names: Sequence[str]) -> str:
    """Format the first four `names` and the number of remaining ones."""
    # Do not change the format: the output is hashed into data versions and case keys.
    return format_list([*names[:4], f"{len(names) - 4} more"] if len(names) > 4 else names)
