"""Size limits, validation and voxel reading that are shared by all image formats."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from isal import isal_zlib
from nibabel.spatialimages import HeaderDataError

from glioflow.errors import InputError, LimitError
from glioflow.imaging.grid import Grid

MAX_VOXELS = 512 * 512 * 256
"""The limit for one file, summed over its channels."""

CHUNK_BYTES = 1 << 20
_DECODE_ERRORS: Any = (
    OSError,
    EOFError,
    ValueError,
    OverflowError,
    HeaderDataError,
    isal_zlib.error,
)
_NON_IMAGE_SIGNATURES = {
    b"<": "a web page, not a scan: the download failed, perhaps at a login. Download it again",
    b"version https://git-lfs": "a Git LFS pointer, not a scan. Run `git lfs pull`",
}


def parse_description(text: str) -> tuple[bool, str | None]:
    """Return the phantom marker and the label scheme name in a header's description `text`."""
    match = re.fullmatch(r"glioflow( phantom)?(?: labels=(\S+))?", text)
    if not match:
        return False, None
    # Version 0.1.0 truncated a long scheme, which can leave an incomplete last pair.
    return bool(match[1]), match[2] and re.sub(r",\d*(=[a-z]{0,2})?$", "", match[2])


def read_file_signature(file: BinaryIO, name: str) -> bytes:
    """Return the first bytes of `file`. Raise `InputError` if it is empty or a known non-image."""
    signature = file.read(64)
    file.seek(0)
    if not signature:
        raise InputError(f"{name} is empty. Download or copy it again.")
    for magic, description in _NON_IMAGE_SIGNATURES.items():
        if signature.lstrip().startswith(magic):
            raise InputError(f"{name} is {description}.")
    return signature


@contextmanager
def translate_decode_errors(name: str) -> Iterator[None]:
    """Convert a low-level decoding error into an `InputError` that names the file `name`."""
    try:
        yield
    except _DECODE_ERRORS as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise InputError(
            f"{name} is truncated or damaged ({cause}). Download or copy it again."
        ) from error


def read_voxels(stream: Any, voxel_count: int, dtype: np.dtype) -> np.ndarray:
    voxels = np.empty(voxel_count, dtype)
    unread = voxels.view(np.uint8).data
    while unread:
        if not (byte_count := stream.readinto(unread[:CHUNK_BYTES])):
            raise EOFError("the data ends before the last voxel")
        unread = unread[byte_count:]
    # gzip verifies its checksum only when the stream is read to the end.
    if len(stream.read(CHUNK_BYTES)) == CHUNK_BYTES:
        raise ValueError("at least 1 MiB of data follows the last voxel")
    return voxels.astype(dtype.newbyteorder("="), copy=False)


def validate_shape(shape: tuple[int, ...], name: str) -> None:
    size = "×".join(map(str, shape))
    if len(shape) < 3 or min(shape) < 1 or math.prod(shape[3:]) > 16:
        raise InputError(f"{name} is an image of {size}, not a 3D volume.")
    if math.prod(shape) > MAX_VOXELS:
        raise LimitError(
            f"{name} declares {size} voxels, over the limit of {MAX_VOXELS:,}. "
            "If that size is correct, resample it to 1 mm."
        )


def create_validated_grid(shape: tuple[int, ...], affine: np.ndarray, name: str) -> Grid:
    grid = Grid(tuple(map(int, shape)), affine)
    is_plausible = np.isfinite(affine).all() and all(1e-6 < mm < 1e6 for mm in grid.spacing)
    if not is_plausible or abs(np.linalg.det(affine)) <= 500 * grid.voxel_ml:
        raise InputError(f"{name} has no usable spacing and orientation. Repair its header.")
    return grid
