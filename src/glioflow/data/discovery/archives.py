"""Extraction of zip and tar archives, with size limits and path traversal checks."""

import bz2
import gzip
import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import IO, Any

from glioflow.errors import InputError, LimitError
from glioflow.storage.atomic import stage_path
from glioflow.storage.temporary import create_temporary_directory

_TAR_OPENERS: dict[str, Any] = {
    ".tar": open,
    ".tar.gz": gzip.open,
    ".tgz": gzip.open,
    ".tar.bz2": bz2.open,
    ".tar.xz": lzma.open,
}
SUFFIXES = (".zip", *_TAR_OPENERS)
MAX_FILES = 100_000
MAX_DEPTH = 32
MAX_COMPRESSION_RATIO = 100
"""Extracted size over archive size. Uncompressed `.nii` cases, mostly zeros, reach about 10."""
MIN_EXTRACTION_LIMIT_BYTES = 256 << 20
"""The size that any archive may expand to: masks alone compress by a factor of 1,000."""

_MAX_HEADER_BYTES = _CHUNK_BYTES = 1 << 20
_MANUAL_EXTRACTION_HINT = "If you trust it, extract it manually and pass the directory."
_CORRUPTION_ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    ValueError,
)
# Raised for encryption, unknown compression, chained tar headers and multi-gigabyte xz
# dictionaries.
_UNSUPPORTED_ERRORS = (RuntimeError, MemoryError)


@dataclass(frozen=True)
class _ArchiveEntry:
    name: str
    is_regular: bool
    """True for a file or directory, False for a link or device."""
    size: int
    total_size: int
    """The extracted size of the archive, as far as it is known at this entry."""
    content: IO[bytes] | None


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and path.is_file()


def remove_archive_suffix(path: Path) -> Path:
    """Return `path` without its archive suffix. Return any other path unchanged."""
    if not path.name.lower().endswith(SUFFIXES):
        return path
    return path.with_name(path.name[: -len(_get_archive_suffix(path))].strip(".") or "case")


def extract_archive(archive: Path, output_directory: Path) -> None:
    """Extract `archive` to `output_directory`, which is created atomically."""
    with stage_path(output_directory) as staging_directory:
        staging_directory.mkdir()
        try:
            _extract_entries(archive, staging_directory)
        except (*_CORRUPTION_ERRORS, *_UNSUPPORTED_ERRORS, OSError) as error:
            cause = getattr(error, "strerror", None) or str(error).partition("\n")[0].rstrip(":")
            raise InputError(
                f"{archive} cannot be extracted ({cause}). Download it again, or extract it "
                "manually."
            ) from error


@contextmanager
def open_source(path: Path) -> Iterator[Path]:
    """Yield `path` or, if it is an archive, a temporary directory with its contents."""
    if not is_archive(path):
        yield path
        return
    # Unprefixed files such as `flair.nii.gz` take the case ID from this directory's name.
    with create_temporary_path(str(path), remove_archive_suffix(path).name) as directory:
        extract_archive(path, directory)
        yield directory


@contextmanager
def create_temporary_path(display_name: str, name: str = "") -> Iterator[Path]:
    """Yield `name` in a temporary directory. Replace that path by `display_name` in errors."""
    with create_temporary_directory() as directory:
        try:
            yield (path := Path(directory, name))
        except InputError as error:
            error_class = LimitError if isinstance(error, LimitError) else InputError
            raise error_class(str(error).replace(str(path), display_name)) from error


def _get_archive_suffix(archive: Path) -> str:
    return next(suffix for suffix in SUFFIXES if archive.name.lower().endswith(suffix))


def _extract_entries(archive: Path, directory: Path) -> None:
    max_bytes = max(MIN_EXTRACTION_LIMIT_BYTES, MAX_COMPRESSION_RATIO * archive.stat().st_size)
    read_entries = (
        _read_zip_entries if _get_archive_suffix(archive) == ".zip" else _read_tar_entries
    )
    for entry_count, entry in enumerate(read_entries(archive), 1):
        if entry_count > MAX_FILES:
            raise LimitError(
                f"{archive} contains over {MAX_FILES:,} entries. {_MANUAL_EXTRACTION_HINT}"
            )
        if entry.total_size > max_bytes:
            raise LimitError(
                f"{archive} expands to over {max_bytes >> 20:,} MiB, the limit for an archive of "
                f"its size. {_MANUAL_EXTRACTION_HINT}"
            )
        if entry.size > shutil.disk_usage(directory).free:
            raise LimitError(
                f"{archive} exceeds the free space in {directory.parent}. Free disk space."
            )
        target = directory.joinpath(*_validate_entry_path(archive, entry))
        if entry.content:
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                shutil.copyfileobj(entry.content, file, _CHUNK_BYTES)


def _validate_entry_path(archive: Path, entry: _ArchiveEntry) -> tuple[str, ...]:
    """Return the components of `entry.name`. Raise `InputError` if it is unsafe to extract."""
    # PureWindowsPath splits at both `/` and `\`, and recognises drive letters.
    path, message_prefix = PureWindowsPath(entry.name), f"{archive} contains {entry.name[:200]!r}"
    if path.anchor or ".." in path.parts:
        raise InputError(
            f"{message_prefix}, a path outside the output directory. Download the data again."
        )
    if not entry.is_regular:
        raise InputError(
            f"{message_prefix}, a link or device that could point outside the archive. "
            f"{_MANUAL_EXTRACTION_HINT}"
        )
    if len(path.parts) > MAX_DEPTH:
        raise LimitError(
            f"{archive} nests directories over {MAX_DEPTH} levels deep. {_MANUAL_EXTRACTION_HINT}"
        )
    return path.parts


def _read_zip_entries(archive: Path) -> Iterator[_ArchiveEntry]:
    with zipfile.ZipFile(archive) as archive_file:
        # zipfile never returns more bytes than an entry's declared `file_size`.
        total_size = sum(info.file_size for info in archive_file.infolist())
        for info in archive_file.infolist():
            # For other methods, zipfile decompresses a whole block with no output size limit.
            if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise NotImplementedError("its compression is not deflate")
            is_regular = not stat.S_ISLNK(info.external_attr >> 16)
            with archive_file.open(info) as file:
                content = None if info.filename.endswith(("/", "\\")) else file
                yield _ArchiveEntry(info.filename, is_regular, info.file_size, total_size, content)


class _LimitedReader:
    """A stream that refuses reads over `remaining_bytes`: tarfile buffers a header of any size."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream, self.seek, self.tell = stream, stream.seek, stream.tell
        self.remaining_bytes = _MAX_HEADER_BYTES

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self.remaining_bytes:
            raise ValueError("a tar header exceeds the size limit")
        self.remaining_bytes -= size
        return self.stream.read(size)

    def seekable(self) -> bool:
        return True


def _read_tar_entries(archive: Path) -> Iterator[_ArchiveEntry]:
    with _TAR_OPENERS[_get_archive_suffix(archive)](archive, "rb") as stream:
        reader: Any = _LimitedReader(stream)
        archive_file: Any = tarfile.TarFile(fileobj=reader)
        total_size = 0
        while info := archive_file.next():
            if info.size < 0 or archive_file.offset < info.offset_data:
                raise ValueError("a tar entry declares a negative size")
            total_size += max(info.size, archive_file.offset - info.offset)
            reader.remaining_bytes = info.size + _MAX_HEADER_BYTES
            content = archive_file.extractfile(info) if info.isreg() else None
            yield _ArchiveEntry(
                info.name, info.isreg() or info.isdir(), info.size, total_size, content
            )
            reader.remaining_bytes = _MAX_HEADER_BYTES
            archive_file.members.clear()
        # tarfile treats truncation between entries, or a corrupt header, as the end of the archive.
        trailer = stream.read(_CHUNK_BYTES)
        if len(trailer) < tarfile.BLOCKSIZE or trailer.strip(b"\0"):
            raise EOFError("it is truncated or corrupt")
