"""An uploaded zip of one DICOM study. It is read in memory, and its file names are ignored."""

import io
import zipfile
from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from glioflow.data.discovery.archives import (
    MAX_COMPRESSION_RATIO,
    MIN_EXTRACTION_LIMIT_BYTES,
)
from glioflow.errors import InputError, LimitError
from glioflow.imaging.case import MODALITIES, MODALITY_NAMES
from glioflow.imaging.dicom.datasets import translate_dicom_errors
from glioflow.imaging.dicom.detection import is_dicom_stream
from glioflow.imaging.dicom.index import index_files
from glioflow.imaging.dicom.reader import read_series
from glioflow.imaging.dicom.selection import (
    SeriesChoices,
    SeriesSelection,
    parse_series_choices,
    select_series,
)
from glioflow.imaging.io.decoding import CHUNK_BYTES, validate_shape
from glioflow.imaging.volume import Volume
from glioflow.serving.memory_estimates import reserve_header_memory, reserve_series_memory

MAX_STUDY_FILES = 20_000
MAX_SEQUENCE_ITEMS = 50_000
_ITEM_TAG = b"\xfe\xff\x00\xe0"
_NAME = "The study's zip"
_ENTRY_SIGNATURE = b"PK\x01\x02"


class _ArchiveMember(Path):
    """The path of a zip entry, which opens as a stream in memory."""

    archive: zipfile.ZipFile
    entry: zipfile.ZipInfo

    def open(self, *_: Any, **__: Any) -> Any:
        content = self.archive.read(self.entry)
        # An item takes 8 bytes in the file, and about 100 times that once parsed.
        if content.count(_ITEM_TAG) > MAX_SEQUENCE_ITEMS:
            raise LimitError(f"It has over {MAX_SEQUENCE_ITEMS:,} sequence items.")
        return io.BytesIO(content)


def select_study_series(
    file: BinaryIO, series_options: Iterable[str], allow_missing: bool
) -> tuple[SeriesSelection, tuple[str, ...]]:
    """Select the scans of the only MR study in the zip `file`. Warn about skipped files."""
    choices = parse_series_choices(series_options)
    with translate_dicom_errors(_NAME):
        members = _list_dicom_members(file)
    index = index_files(members)
    studies = [
        study
        for study in index.studies
        if any(series.dicom_modality == "MR" for series in study.series)
    ]
    warnings = tuple(
        f"Skipped {count} of the zip's DICOM files. The cause for each: {cause}"
        for cause, count in Counter(index.skipped_files.values()).items()
    )
    if len(studies) != 1:
        problem = (
            f"{_NAME} contains {len(studies)} MR studies. Send the DICOM files of one study, in no "
            "further archive."
        )
        raise InputError("\n".join([problem, *warnings]))
    selection = select_series(studies[0], choices)
    if problems := selection.problems or _find_missing_series(selection, choices, allow_missing):
        message = "\n".join([*problems, *warnings, *selection.format_lines()])
        raise InputError(message.replace("--series ", "series="))
    return selection, warnings


def decode_study_scans(selection: SeriesSelection) -> dict[str, Volume]:
    scans = {}
    for modality, series in selection.scans.items():
        assert series.grid is not None
        validate_shape(series.grid.shape, series.label)
        members = (path for path in series.paths if isinstance(path, _ArchiveMember))
        reserve_series_memory(series.grid, sum(member.entry.file_size for member in members))
        scans[modality] = read_series(series.paths, series.label)
    return scans


def _find_missing_series(
    selection: SeriesSelection, choices: SeriesChoices, allow_missing: bool
) -> list[str]:
    missing = [name for name in MODALITIES if name not in selection.scans]
    if allow_missing and selection.scans:
        # A series of unknown weighting may be the missing one, unless the request says otherwise.
        missing = [
            name for name in missing if name not in choices and selection.unclassified_labels
        ]
    if not missing:
        return []
    alternative = f"series={missing[0]}=none" if allow_missing else "allow_missing=true"
    return [
        f"The study has no {' or '.join(MODALITY_NAMES[name] for name in missing)} series. Choose "
        f"one with series={missing[0]}=NUMBER, or send {alternative}."
    ]


def _list_dicom_members(file: BinaryIO) -> list[Path]:
    # zipfile loads the whole central directory, so its entries are counted first.
    chunks = iter(partial(file.read, CHUNK_BYTES), b"")
    if sum(chunk.count(_ENTRY_SIGNATURE) for chunk in chunks) > MAX_STUDY_FILES:
        raise LimitError(f"{_NAME} has over {MAX_STUDY_FILES:,} entries. Omit the unused series.")
    max_bytes = max(MIN_EXTRACTION_LIMIT_BYTES, MAX_COMPRESSION_RATIO * file.tell())
    if not zipfile.is_zipfile(file):
        raise InputError("The field study is not a complete zip file. Send a zip of one study.")
    archive = zipfile.ZipFile(file)
    if sum(info.file_size for info in archive.infolist()) > max_bytes:
        raise LimitError(
            f"{_NAME} expands to over {max_bytes >> 20:,} MiB, the limit for a zip of its size."
        )
    members: list[Path] = []
    for info in archive.infolist():
        is_encrypted = info.flag_bits & 1
        if is_encrypted or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(f"{_NAME} is encrypted, or not deflated. Create it with `zip -r`.")
        with archive.open(info) as entry:
            if is_dicom_stream(entry):
                member = _ArchiveMember(f"entry {len(members):05}")
                member.archive, member.entry = archive, info
                members.append(member)
    sizes = [info.file_size for info in archive.infolist()]
    reserve_header_memory(len(members), max(sizes, default=0))
    return members
