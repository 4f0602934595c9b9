"""Parsing of a multipart form upload into a case."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from starlette.datastructures import FormData, Headers, UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser

from glioflow.concurrency import map_in_threads
from glioflow.data.discovery.brats_layout import find_brats_cases
from glioflow.data.discovery.editions import get_default_scheme
from glioflow.data.discovery.filenames import ParsedFilename
from glioflow.errors import InputError
from glioflow.imaging.case import MODALITIES, MODALITY_NAMES, Case
from glioflow.imaging.io.nifti import decode_nifti, read_nifti_header
from glioflow.imaging.io.reader import require_single_volume
from glioflow.imaging.labels import LabelScheme
from glioflow.imaging.volume import Volume
from glioflow.inference.raw_case import RawCase
from glioflow.serving.memory_estimates import (
    reserve_background_memory,
    reserve_decoding_memory,
    reserve_preprocessing_memory,
)

if TYPE_CHECKING:
    from glioflow.imaging.dicom.selection import SeriesSelection

STUDY_FIELD = "study"
OPTION_FIELDS = ("model", "version", "labels", "raw", "allow_missing", "series", "format")
_CASE_ID = "The request"


class _InMemoryParser(MultiPartParser):
    spool_max_size = 0  # Disables spooling to disk.


@dataclass(frozen=True)
class Upload:
    files: dict[str, UploadFile]
    options: dict[str, str]

    @property
    def is_study(self) -> bool:
        return STUDY_FIELD in self.files

    def to_case(self) -> Case:
        """Decode the scans, with the `labels` option's scheme or else the inferred one."""
        is_raw, allow_missing = self.get_flag("raw"), self.get_flag("allow_missing")
        if self.is_study:
            return self._decode_study(allow_missing)
        if self.options.get("series"):
            raise InputError(f"The field series applies only to a DICOM {STUDY_FIELD}. Omit it.")
        inferred_scheme = self._infer_label_scheme()
        scheme = LabelScheme.from_text(self.options.get("labels") or inferred_scheme)
        missing = [MODALITY_NAMES[name] for name in MODALITIES if name not in self.files]
        if missing and not (allow_missing and self.files):
            raise InputError(
                f"{_CASE_ID}: no {' or '.join(missing)} scan. Send all four modalities, or "
                f"{'allow_missing=true' if self.files else f'a zip of DICOM as {STUDY_FIELD}'}."
            )
        reserve_decoding_memory(map(self._read_header, self.files))
        scans = dict(zip(self.files, map_in_threads(self._decode_scan, self.files), strict=True))
        if is_raw:
            return _preprocess_scans(scans, scheme)
        reserve_background_memory(scans.values())
        return Case.from_scans(_CASE_ID, scans, scheme, allow_missing=allow_missing)

    def get_flag(self, field: str) -> bool:
        text = self.options.get(field, "").lower()
        if text not in ("", "false", "0", "true", "1"):
            raise InputError(f"The field {field} is {text[:20]!r}. Expected true or false.")
        return text in ("true", "1")

    def _decode_study(self, allow_missing: bool) -> RawCase:
        # Deferred: it imports pydicom.
        from glioflow.serving.study_archive import decode_study_scans, select_study_series

        if len(self.files) > 1:
            raise InputError(f"The form has both {STUDY_FIELD} and NIfTI scans. Send one case.")
        scheme = LabelScheme.from_text(self.options.get("labels") or get_default_scheme(()))
        options = filter(str.strip, self.options.get("series", "").split(";"))
        file = self.files[STUDY_FIELD].file
        selection, warnings = select_study_series(file, options, allow_missing)
        case = _preprocess_scans(decode_study_scans(selection), scheme, selection)
        return replace(case, warnings=warnings)

    def _infer_label_scheme(self) -> str:
        """Infer the scheme from the file names. Reject a file named for another modality."""
        paths = {field: Path(file.filename or "") for field, file in self.files.items()}
        for field, path in paths.items():
            if (parsed_name := ParsedFilename.from_path(path)) and parsed_name.role != field:
                raise InputError(
                    f"Field {field} contains {path.name}, "
                    f"which is named as a {parsed_name.role} file. "
                    "Put each scan in its own field, or rename the file."
                )
        cases = find_brats_cases((Path(path.name) for path in paths.values()), None)
        return cases[0].scheme if len(cases) == 1 else get_default_scheme(())

    def _read_header(self, field: str) -> Any:
        file = self.files[field]
        return read_nifti_header(file.file, f"{field} ({file.filename})")

    def _decode_scan(self, field: str) -> Volume:
        file = self.files[field]
        return require_single_volume(decode_nifti(file.file, f"{field} ({file.filename})"))


def _preprocess_scans(
    scans: dict[str, Volume], scheme: LabelScheme, selection: SeriesSelection | None = None
) -> RawCase:
    reserve_preprocessing_memory(scans.values())
    # Deferred, and after the reservation: it loads SimpleITK.
    from glioflow.preprocessing.raw_case import preprocess_raw_scans

    return RawCase.from_alignment(preprocess_raw_scans(_CASE_ID, scans, scheme), selection)


@asynccontextmanager
async def receive_upload(headers: Headers, body: AsyncGenerator[bytes]) -> AsyncIterator[Upload]:
    """Parse the form into memory, and close its files when the block exits."""
    expected = (
        f"the files {', '.join(MODALITIES)}, or {STUDY_FIELD}, and optionally "
        f"{', '.join(OPTION_FIELDS)}"
    )
    if not headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise HTTPException(415, f"Send multipart/form-data with {expected}.")
    try:
        form = await _InMemoryParser(headers, body, max_files=8, max_fields=16).parse()
    except MultiPartException as error:
        raise InputError(f"Cannot parse the form: {error.message} Send {expected}.") from error
    try:
        yield _parse_form_fields(form, expected)
    finally:
        await form.close()


def _parse_form_fields(form: FormData, expected: str) -> Upload:
    upload = Upload({}, {})
    for field, value in form.multi_items():
        if len(form.getlist(field)) > 1 and field != "series":
            raise InputError(f"The form has {field!r} twice. Send one case per request.")
        if field in (*MODALITIES, STUDY_FIELD) and isinstance(value, UploadFile):
            if value.filename or value.size:  # A browser also sends its empty file inputs.
                upload.files[field] = value
        elif field in OPTION_FIELDS and isinstance(value, str):
            upload.options[field] = ";".join(map(str, form.getlist(field)))
        else:
            field_type = "text" if isinstance(value, str) else "file"
            raise InputError(f"Unexpected {field_type} field {field!r}. Send {expected}.")
    return upload
