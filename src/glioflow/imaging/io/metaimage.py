"""Reading MetaImage (`.mha`) files."""

import io
import math
from typing import BinaryIO

import nibabel
import numpy as np
from isal import isal_zlib

from glioflow.errors import InputError
from glioflow.imaging.io.decoding import (
    CHUNK_BYTES,
    create_validated_grid,
    parse_description,
    read_file_signature,
    read_voxels,
    translate_decode_errors,
    validate_shape,
)
from glioflow.imaging.volume import Volume

_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MHA_SYNONYMS = {
    **dict.fromkeys(("Position", "Origin"), "Offset"),
    **dict.fromkeys(("Rotation", "Orientation"), "TransformMatrix"),
    "ElementByteOrderMSB": "BinaryDataByteOrderMSB",
}
_MHA_TYPES = {
    **{"CHAR": "i1", "SHORT": "i2", "INT": "i4", "LONG": "i4", "LONG_LONG": "i8", "FLOAT": "f4"},
    **{"UCHAR": "u1", "USHORT": "u2", "UINT": "u4", "ULONG": "u4", "ULONG_LONG": "u8"},
    "DOUBLE": "f8",
}


@np.errstate(all="ignore")
def decode_metaimage(file: BinaryIO, name: str) -> Volume:
    """Decode a `.mha` stream. ITK's reader is not used: a corrupt header can abort the process."""
    read_file_signature(file, name)
    fields: dict[str, str] = {}
    while "ElementDataFile" not in fields and file.tell() < CHUNK_BYTES:
        if not (line := file.readline(CHUNK_BYTES).decode("latin-1")):
            break
        key, _, value = line.partition("=")
        fields[_MHA_SYNONYMS.get(key.strip(), key.strip())] = value.strip()
    # Any other value would let the header reference an arbitrary file on the machine.
    if fields.get("ElementDataFile", "").upper() != "LOCAL":
        raise InputError(f"{name} is not a MetaImage with ElementDataFile = LOCAL. Save it again.")

    def parse_numbers(key: str, default: str) -> np.ndarray:
        return np.array(fields.get(key, default).split(), float)

    def parse_boolean(key: str, default: str = "False") -> bool:
        return fields.get(key, default)[:1] in ("T", "t", "1")

    with translate_decode_errors(name):
        shape = tuple(map(int, fields.get("DimSize", "0").split()))
        validate_shape(shape, name)
        type_code = _MHA_TYPES.get(fields.get("ElementType", "").removeprefix("MET_"))
        is_binary_scalar = fields.get("ElementNumberOfChannels", "1") == "1" and parse_boolean(
            "BinaryData", "True"
        )
        if type_code is None or len(shape) != 3 or not is_binary_scalar:
            raise InputError(f"{name} is not a binary scalar 3D volume. Convert it to NIfTI.")
        dtype = np.dtype(type_code).newbyteorder(
            ">" if parse_boolean("BinaryDataByteOrderMSB") else "<"
        )
        voxel_count = math.prod(shape)
        stream = (
            _decompress_voxels(file, voxel_count * dtype.itemsize)
            if parse_boolean("CompressedData")
            else file
        )
        voxels = read_voxels(stream, voxel_count, dtype).reshape(shape, order="F")
        directions = parse_numbers("TransformMatrix", "1 0 0 0 1 0 0 0 1").reshape(3, 3).T
        spacing = parse_numbers("ElementSpacing", fields.get("ElementSize", "1 1 1")).reshape(3)
        affine = nibabel.affines.from_matvec(directions * spacing, parse_numbers("Offset", "0 0 0"))
    grid = create_validated_grid(shape, _LPS_TO_RAS @ affine, name)
    return Volume(voxels, grid, name, None, *parse_description(fields.get("ITK_FileNotes", "")))


def _decompress_voxels(file: BinaryIO, byte_count: int) -> BinaryIO:
    decompressor = isal_zlib.decompressobj()
    content = decompressor.decompress(file.read(2 * byte_count + CHUNK_BYTES), byte_count + 1)
    if not decompressor.eof or len(content) != byte_count:
        raise ValueError("the voxel count differs from DimSize")
    return io.BytesIO(content)
