"""The size, change token and content of a source's files, each of which becomes one object."""

import re
import stat
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from glioflow.data.versioning.series_archive import pack_series
from glioflow.imaging.io.nifti_pair import get_pair_paths, join_pair
from glioflow.storage.documents import (
    compute_content_hash,
)

# File timestamps have a resolution of up to 2 s, so a second write within that interval can leave
# them unchanged.
_TIMESTAMP_RESOLUTION_NS = 2_000_000_000
_MAX_DICOM_HEADER_BYTES = 1 << 16


@dataclass(frozen=True)
class SourceFile:
    size: int
    change_token: str | None
    """A value that changes whenever the content does. None if that cannot be guaranteed."""
    read_content: Callable[[], bytes]


def stat_local_file(path: Path) -> SourceFile:
    # ctime changes with every write and, unlike mtime, cannot be reset by a program.
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        # Do not reword: this text is hashed into data versions and case keys.
        raise OSError(0, "It is not a file")
    is_stable = time.time_ns() - status.st_ctime_ns > _TIMESTAMP_RESOLUTION_NS
    change_token = (
        f"{path!r} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    )
    return SourceFile(status.st_size, change_token if is_stable else None, path.read_bytes)


def stat_image(path: Path, stat_file: Callable[[Path], SourceFile]) -> SourceFile:
    """Return the file at `path`. A `.hdr`/`.img` pair is presented as one NIfTI file."""
    if not (pair_paths := get_pair_paths(path)):
        return stat_file(path)
    header, image = map(stat_file, pair_paths)
    return SourceFile(
        header.size + image.size,
        header.change_token and image.change_token and header.change_token + image.change_token,
        lambda: join_pair(header.read_content(), image.read_content(), pair_paths[1].name),
    )


def stat_series(paths: Sequence[Path], stat_file: Callable[[Path], SourceFile]) -> SourceFile:
    """Return the files of a DICOM series, presented as one archive."""
    files = list(map(stat_file, paths))
    change_tokens = [file.change_token for file in files]
    return SourceFile(
        sum(file.size for file in files),
        compute_content_hash(change_tokens) if all(change_tokens) else None,
        lambda: pack_series(file.read_content() for file in files),
    )


def parse_phantom_flag(content: bytes) -> bool | None:
    """Return whether the image header marks a phantom, or None if `content` has no header."""
    if content.startswith(b"PK"):  # The result of `pack_series`.
        return b"glioflow phantom" in content[:_MAX_DICOM_HEADER_BYTES]
    header = content[:4096]
    with suppress(zlib.error):
        header = zlib.decompressobj(wbits=31).decompress(header, 1024)
    if not re.search(rb"n\+[12]\0|ElementDataFile|^NRRD", header):
        return None
    return b"glioflow phantom" in header
