"""Recognition of DICOM files, and of unedited outputs, by content. Imports no DICOM library."""

import re
import zlib
from pathlib import Path
from typing import IO

_PREAMBLE_BYTES = 128
# A file without a preamble starts with an element of group 2 or 8, in explicit or implicit VR.
_FIRST_ELEMENT = re.compile(rb"[\x02\x08]\x00[\x00-\x18]\x00(?:UL|UI|OB|CS|DA|.\x00\x00\x00)", re.S)


def is_dicom_file(path: Path) -> bool:
    """Return True if `path` is a readable file that starts like DICOM, whatever its name."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return is_dicom_stream(file)
    except OSError:
        return False


def is_dicom_stream(file: IO[bytes]) -> bool:
    signature = file.read(_PREAMBLE_BYTES + 4)
    return signature[_PREAMBLE_BYTES:] == b"DICM" or bool(_FIRST_ELEMENT.match(signature))


def add_checksum(content: bytes) -> bytes:
    """Return the DICOM file `content` with a checksum of its data set as the preamble."""
    body = content[_PREAMBLE_BYTES:]
    return (b"glioflow crc32=%08x" % zlib.crc32(body)).ljust(_PREAMBLE_BYTES, b"\0") + body


def has_valid_checksum(content: bytes) -> bool:
    """Return True if `content` is a result of `add_checksum`, and is unchanged."""
    return content == add_checksum(content)
