"""Reading NRRD files, including the `.seg.nrrd` label maps of 3D Slicer."""

import bz2
import io
import math
import re
from typing import Any, BinaryIO

import nibabel
import numpy as np
from isal import igzip

from glioflow.errors import InputError
from glioflow.imaging.io.decoding import (
    CHUNK_BYTES,
    create_validated_grid,
    parse_description,
    read_file_signature,
    translate_decode_errors,
    validate_shape,
)
from glioflow.imaging.labels import parse_tissue_name
from glioflow.imaging.volume import Volume

_SIGNS_TO_RAS = {
    **dict.fromkeys(("right-anterior-superior", "ras"), (1, 1, 1)),
    **dict.fromkeys(("left-anterior-superior", "las"), (-1, 1, 1)),
    **dict.fromkeys(("left-posterior-superior", "lps"), (-1, -1, 1)),
}
_MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "um": 0.001}
_DECOMPRESSORS: dict[str, Any] = {
    **dict.fromkeys(("gzip", "gz"), igzip.open),
    **dict.fromkeys(("bzip2", "bz2"), bz2.open),
}


@np.errstate(all="ignore")
def decode_nrrd(file: BinaryIO, name: str) -> list[Volume]:
    """Decode every 3D volume of a seekable NRRD stream."""
    import nrrd

    read_file_signature(file, name)
    with translate_decode_errors(name):
        try:
            header_stream = io.BytesIO(file.read(CHUNK_BYTES))
            header = nrrd.read_header(header_stream)
            # A data file could be any file on the machine.
            if {"datafile", "lineskip", "byteskip"} & {key.replace(" ", "") for key in header}:
                raise InputError(f"{name} has a detached or offset data block. Save it again.")
            affine, spatial_axes = _parse_geometry(header, name)
            sizes = [int(size) for size in header["sizes"]]
            shape = tuple(sizes[axis] for axis in spatial_axes)
            channel_sizes = (size for axis, size in enumerate(sizes) if axis not in spatial_axes)
            validate_shape((*shape, *channel_sizes), name)
            file.seek(header_stream.tell())
            # pynrrd decompresses without a size limit, so it is given the decompressed bytes.
            if decompress := _DECOMPRESSORS.get(header["encoding"]):
                file, header["encoding"] = decompress(file), "raw"
            content = io.BytesIO(file.read(8 * math.prod(sizes) + CHUNK_BYTES))
            voxels = nrrd.read_data(header, content)
        except (nrrd.NRRDError, KeyError, IndexError) as error:
            raise ValueError(f"invalid NRRD header or data: {error}") from error
    voxels = voxels.astype(voxels.dtype.newbyteorder("="), copy=False)
    channels = np.moveaxis(voxels, spatial_axes, (0, 1, 2)).reshape((*shape, -1))
    grid = create_validated_grid(shape, affine, name)
    synthetic, labels = parse_description(header.get("ITK_FileNotes", ""))
    labels, is_cropped = _parse_segment_labels(header) or labels, "Segment0_ID" in header
    return [
        Volume(channels[..., index], grid, name, None, synthetic, labels, is_cropped)
        for index in range(channels.shape[3])
    ]


def _parse_segment_labels(header: dict[str, Any]) -> str | None:
    """Return the label scheme that Slicer's segment names give, if each one names a tissue."""
    pairs = []
    for key, value in header.items():
        if match := re.fullmatch(r"(Segment\d+)_LabelValue", key):
            if not (tissue := parse_tissue_name(header.get(f"{match[1]}_Name", ""))):
                return None
            pairs.append(f"{value}={tissue.label}")
    return ",".join(pairs) or None


def _parse_geometry(header: dict[str, Any], name: str) -> tuple[np.ndarray, list[int]]:
    """Return the affine to RAS millimetres, and the indices of the three spatial axes."""
    directions = {
        axis: direction
        for axis, direction in enumerate(header.get("space directions", ()))
        if direction is not None and not np.isnan(direction).all()
    }
    signs = _SIGNS_TO_RAS.get(header.get("space", "").lower())
    if signs is None or len(directions) != 3:
        raise InputError(
            f"{name} is an NRRD file without an anatomical `space` and three `space directions`, "
            "so its orientation is unknown. Save it again from 3D Slicer or ITK."
        )
    scales = [_MM_PER_UNIT[unit] for unit in header.get("space units", ["mm"] * 3)]
    affine = nibabel.affines.from_matvec(
        np.array(list(directions.values())).T, header.get("space origin", np.zeros(3))
    )
    return np.diag([*np.multiply(signs, scales), 1]) @ affine, list(directions)
