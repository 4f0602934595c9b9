"""Parsing of DICOM files, and attribute access that is uniform for classic and enhanced images."""

import math
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import pydicom
from pydicom import Dataset, filereader, uid
from pydicom.multival import MultiValue

from glioflow.errors import GlioflowError, InputError, LimitError
from glioflow.imaging.io.decoding import CHUNK_BYTES

type DicomSource = Path | BinaryIO

MAX_INFLATED_BYTES = 64 << 20
"""The limit for a file in the deflated transfer syntax, which pydicom inflates in one piece."""

# These libraries' warnings quote header values, such as a malformed name or birth date.
pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE
warnings.filterwarnings("ignore", module=r"(pydicom|highdicom)\b")


@contextmanager
def translate_dicom_errors(name: str) -> Iterator[None]:
    """Convert a library's error into an `InputError`, without its text, which can quote a header.

    pydicom parses a value on first access, so the block must contain every access.
    """
    try:
        yield
    except GlioflowError, MemoryError:
        raise
    except Exception as error:
        is_system_error = isinstance(error, OSError) and error.strerror
        cause = error.strerror if is_system_error else type(error).__name__  # type: ignore[attr-defined]
        raise InputError(
            f"{name} is unreadable, truncated or damaged ({cause}). Export it again."
        ) from None


def read_dataset(source: DicomSource, name: str, has_pixels: bool = False) -> Dataset:
    """Parse a file or a seekable stream. Call this inside `translate_dicom_errors`."""
    with source.open("rb") if isinstance(source, Path) else nullcontext(source) as file:
        file.seek(0)
        _validate_inflated_size(file, name)
        file.seek(0)
        dataset = pydicom.dcmread(file, stop_before_pixels=not has_pixels, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit, _ = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        )
    return dataset


def create_item(**attributes: Any) -> Dataset:
    """Return a data set with `attributes`, which are named by their DICOM keywords."""
    item = Dataset()
    for keyword, value in attributes.items():
        setattr(item, keyword, value)
    return item


def get_frame_count(dataset: Dataset) -> int:
    return int(dataset.get("NumberOfFrames") or 1)


def is_enhanced(dataset: Dataset) -> bool:
    return "PerFrameFunctionalGroupsSequence" in dataset


def get_functional_group(dataset: Dataset, keyword: str, frame_index: int = 0) -> Dataset:
    """Return a frame's item of the sequence `keyword`, or `dataset` itself for a classic image."""
    if is_enhanced(dataset):
        frame_groups = dataset.PerFrameFunctionalGroupsSequence[frame_index]
        for groups in (frame_groups, *dataset.get("SharedFunctionalGroupsSequence", ())):
            if items := groups.get(keyword):
                return items[0]
    return dataset


def get_values(dataset: Dataset, keyword: str) -> list[Any]:
    """Return the values of an attribute of any multiplicity. An absent or empty one has none."""
    value = dataset.get(keyword)
    if isinstance(value, MultiValue | list):
        return list(value)
    return [] if value is None or value == "" else [value]


def get_text(dataset: Dataset, keyword: str) -> str:
    return "\\".join(map(str, get_values(dataset, keyword))).strip()


def get_number(dataset: Dataset, keyword: str) -> float | None:
    """Return the first value of a numeric attribute, or None if it is absent or malformed."""
    try:
        number = float(get_values(dataset, keyword)[0])
    except IndexError, TypeError, ValueError:
        return None
    return number if math.isfinite(number) else None


def _validate_inflated_size(file: BinaryIO, name: str) -> None:
    filereader.read_preamble(file, force=True)
    file_meta = filereader.read_dataset(
        file, is_implicit_VR=False, is_little_endian=True, stop_when=lambda tag, *_: tag.group != 2
    )
    if file_meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
        return
    inflater, byte_count = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while not inflater.eof and (chunk := inflater.unconsumed_tail or file.read(CHUNK_BYTES)):
        byte_count += len(inflater.decompress(chunk, CHUNK_BYTES))
        if byte_count > MAX_INFLATED_BYTES:
            raise LimitError(
                f"{name} inflates to over {MAX_INFLATED_BYTES >> 20} MiB, the limit for the "
                "deflated transfer syntax. Export it in another one."
            )
