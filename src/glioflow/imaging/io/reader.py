"""Reading 3D volumes from a file, in the format that its suffix selects."""

import io
from pathlib import Path
from typing import BinaryIO

from glioflow.errors import InputError, LimitError
from glioflow.imaging.io.decoding import MAX_VOXELS
from glioflow.imaging.io.metaimage import decode_metaimage
from glioflow.imaging.io.nifti import decode_nifti
from glioflow.imaging.io.nifti_pair import get_pair_paths, join_pair
from glioflow.imaging.io.nrrd import decode_nrrd
from glioflow.imaging.volume import Volume

SUFFIXES = (".nii.gz", ".nii", ".mha", ".nrrd")
"""The suffixes of the single-file formats."""
MAX_FILE_BYTES = 8 * MAX_VOXELS + (32 << 20)


def read_volume(path: Path) -> Volume:
    """Read the single 3D volume of the image file at `path`."""
    return require_single_volume(read_channels(path))


def read_channels(path: Path) -> list[Volume]:
    """Read every 3D volume of the file at `path`. A 4D file has several."""
    try:
        if pair_paths := get_pair_paths(path):
            header_content, image_content = map(_read_limited_bytes, pair_paths)
            content = join_pair(header_content, image_content, str(pair_paths[1]))
            return decode_nifti(io.BytesIO(content), str(path))
        with path.open("rb") as file:
            return decode_channels(file, str(path))
    except OSError as error:
        raise InputError(f"{error.filename or path} cannot be opened: {error.strerror}.") from error


def decode_channels(file: BinaryIO, name: str) -> list[Volume]:
    """Decode each 3D volume in a seekable stream. The suffix of `name` selects the format."""
    if name.lower().endswith(".nrrd"):
        return decode_nrrd(file, name)
    is_metaimage = name.lower().endswith(".mha")
    return [decode_metaimage(file, name)] if is_metaimage else decode_nifti(file, name)


def require_single_volume(channels: list[Volume]) -> Volume:
    if len(channels) > 1:
        raise InputError(
            f"{channels[0].name} contains {len(channels)} volumes, expected 1. "
            "Save each modality as a separate 3D file."
        )
    return channels[0]


def _read_limited_bytes(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise LimitError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB.")
    return path.read_bytes()
