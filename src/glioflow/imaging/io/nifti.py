"""Reading and writing NIfTI-1 and NIfTI-2 files."""

import io
import logging
import math
import re
from pathlib import Path
from typing import Any, BinaryIO

import nibabel
import numpy as np
from isal import igzip, isal_zlib

from glioflow.errors import InputError, LimitError
from glioflow.imaging.io.decoding import (
    create_validated_grid,
    parse_description,
    read_file_signature,
    read_voxels,
    translate_decode_errors,
    validate_shape,
)
from glioflow.imaging.volume import Volume
from glioflow.storage.atomic import write_bytes
from glioflow.storage.permissions import get_forbidden_mode, is_world_readable

_MAX_HEADER_BYTES = 16 << 20
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}
_GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)
_DESCRIPTION_BYTES = 80
_RECORD_PATTERN = re.compile(r"glioflow labels=((?:\d+=[a-z]{3},)*\d+=[a-z]{3})\0")
_SILENT_LOGGER = logging.Logger("nibabel", logging.CRITICAL + 1)


@np.errstate(all="ignore")
def read_nifti_header(file: BinaryIO, name: str) -> Any:
    """Return the header of a seekable NIfTI stream, with a valid size, and rewind the stream."""
    with translate_decode_errors(name):
        header = _read_header(_open_stream(file, name), name)
        validate_shape(header.get_data_shape(), name)
        _validate_dtype(header.get_data_dtype(), name)
        header.get_slope_inter()  # Raises for an invalid scale factor.
    file.seek(0)
    return header


def _open_stream(file: BinaryIO, name: str) -> Any:
    is_gzipped = read_file_signature(file, name).startswith(b"\x1f\x8b")
    return igzip.IGzipFile(fileobj=file, mode="rb") if is_gzipped else file


def _validate_dtype(dtype: np.dtype, name: str) -> None:
    if dtype.kind not in "iuf" or dtype.itemsize > 8:
        raise InputError(f"{name} has {dtype} voxels. Save it as integers or floats.")


@np.errstate(all="ignore")
def decode_nifti(file: BinaryIO, name: str) -> list[Volume]:
    """Decode every 3D volume of a seekable NIfTI stream, gzipped or not.

    The size in the header is checked against the limit first, and bounds the decompressed data.
    """
    with translate_decode_errors(name):
        stream = _open_stream(file, name)
        header = _read_header(stream, name)
        shape, dtype = header.get_data_shape(), header.get_data_dtype()
        validate_shape(shape, name)
        _validate_dtype(dtype, name)
        extension_bytes = max(header.get_data_offset() - header.sizeof_hdr, 4)
        if extension_bytes > _MAX_HEADER_BYTES:
            raise LimitError(f"{name} declares a header of over {_MAX_HEADER_BYTES >> 20} MiB.")
        extensions = stream.read(extension_bytes)
        voxels = read_voxels(stream, math.prod(shape), dtype)
        slope, intercept = header.get_slope_inter()
        affine = header.get_best_affine()
    if slope is not None and (slope, intercept) != (1, 0):
        voxels = _apply_scale_factor(voxels, slope, intercept)
    affine[:3] *= _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    grid = create_validated_grid(shape[:3], affine, name)
    channels = voxels.reshape((*shape[:3], -1), order="F")
    synthetic, labels = parse_description(header["descrip"].item().decode("latin-1"))
    # The record is the first extension: it follows the extension flag, its size and its code.
    if not labels and (record := _RECORD_PATTERN.match(extensions[12:4096].decode("latin-1"))):
        labels = record[1]
    return [
        Volume(channels[..., channel], grid, name, header, synthetic, labels)
        for channel in range(channels.shape[3])
    ]


def encode_nifti(volume: Volume, gzipped: bool = True, checksum: bool = False) -> bytes:
    """Encode `volume` and its geometry as a NIfTI file. Equal volumes give equal bytes.

    If `checksum` is True, `has_valid_checksum` recognises the file until it is edited.
    """
    header = nibabel.Nifti1Header() if volume.header is None else type(volume.header)()
    header.set_data_shape(volume.voxels.shape)
    header.set_data_dtype(volume.voxels.dtype)
    if volume.header is None:
        header.set_qform(volume.grid.affine, code=1)
        header.set_sform(volume.grid.affine, code=1)
        header.set_xyzt_units("mm")
    else:
        # Copy only the geometry: other header fields can identify the patient.
        for field in _GEOMETRY_FIELDS:
            header[field] = volume.header[field]
    description = "glioflow" + " phantom" * volume.synthetic
    record = f" labels={volume.labels}" if volume.labels else ""
    if len(description + record) < _DESCRIPTION_BYTES:
        description += record
    else:
        header.extensions.append(nibabel.nifti1.Nifti1Extension(6, f"glioflow{record}\0".encode()))
    header["descrip"] = description
    voxel_bytes = volume.voxels.tobytes(order="F")
    if checksum:
        header["aux_file"] = _compute_checksum(header, volume.labels, voxel_bytes)
    file = io.BytesIO()
    header.write_to(file)
    file.write(voxel_bytes)
    return igzip.compress(file.getbuffer(), mtime=0) if gzipped else file.getvalue()


def write_volume(volume: Volume, path: Path, checksum: bool = False) -> None:
    """Write `volume`, readable by all accounts only if the file that it derives from is."""
    if not path.name.lower().endswith((".nii", ".nii.gz")):
        raise InputError(f"{path}: volumes are written as NIfTI. Use the suffix .nii.gz or .nii.")
    source = Path(volume.name)
    # An absolute path that no longer exists was extracted from an archive.
    is_private = not is_world_readable(source) if source.is_file() else source.is_absolute()
    content = encode_nifti(volume, gzipped=path.suffix.lower() == ".gz", checksum=checksum)
    write_bytes(path, content, get_forbidden_mode(path) if is_private else 0)


def has_valid_checksum(volume: Volume) -> bool:
    """Return True if `volume` was written with a checksum, and its content is unchanged."""
    checksum = b"" if volume.header is None else volume.header["aux_file"].item()
    return checksum.startswith(b"glioflow") and checksum == _compute_checksum(
        volume.header, volume.labels, volume.voxels.tobytes(order="F")
    )


def _compute_checksum(header: Any, labels: str | None, voxel_bytes: bytes) -> bytes:
    fields = (header[field].tobytes() for field in ("dim", "descrip", *_GEOMETRY_FIELDS))
    metadata_checksum = isal_zlib.crc32(b"".join(fields) + (labels or "").encode())
    return b"glioflow crc32=%08x" % isal_zlib.crc32(voxel_bytes, metadata_checksum)


def _read_header(stream: BinaryIO, name: str) -> Any:
    block = b""
    for header_class in (nibabel.Nifti1Header, nibabel.Nifti2Header):
        block += stream.read(header_class.sizeof_hdr - len(block))
        if len(block) == header_class.sizeof_hdr and header_class.may_contain_header(block):
            header = header_class(block, check=False)
            header.check_fix(logger=_SILENT_LOGGER)
            return header
    raise InputError(f"{name} is not a NIfTI file. Download it again, or convert it to NIfTI.")


def _apply_scale_factor(raw_voxels: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    voxels = raw_voxels * np.float32(slope) + np.float32(intercept)
    if raw_voxels.dtype.kind != "f":
        # Quantization to integers offsets the background from 0 by up to half a step.
        voxels[np.abs(voxels) < abs(slope) / 2] = 0
    return voxels
