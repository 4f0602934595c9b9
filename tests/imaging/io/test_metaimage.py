import zlib

import numpy as np
import pytest
import SimpleITK as sitk

from glioflow.errors import InputError
from glioflow.imaging.io.reader import read_volume
from tests.imaging.io.samples import (
    OBLIQUE,
    VOXELS,
    invert_byte,
    write_file,
    write_metaimage,
)


@pytest.mark.parametrize("compressed", [True, False])
@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_read_volume_reads_itk_metaimage(tmp_path, compressed, dtype):
    volume = read_volume(write_metaimage(tmp_path, compressed, VOXELS.astype(dtype)))
    assert volume.voxels.dtype == dtype
    assert np.array_equal(volume.voxels, VOXELS)
    assert np.allclose(volume.grid.affine, OBLIQUE, atol=1e-5)


def test_big_endian_metaimage_with_legacy_fields_matches_itk(tmp_path):
    header = (
        "NDims = 3\r\nDimSize = 9 8 7\r\nPosition = 1 2 3\r\nElementSize = 1 2 3\r\n"
        "ElementByteOrderMSB = True\r\nElementType = MET_SHORT\r\nElementDataFile = LOCAL\r\n"
    )
    path = write_file(header.encode() + VOXELS.astype(">i2").tobytes("F"), tmp_path / "old.mha")
    volume, image = read_volume(path), sitk.ReadImage(path)
    assert np.array_equal(volume.voxels, sitk.GetArrayFromImage(image).T)
    assert volume.grid.spacing == image.GetSpacing()
    assert tuple(volume.grid.affine[:3, 3] * (-1, -1, 1)) == image.GetOrigin()


@pytest.mark.parametrize("compressed", [True, False])
@pytest.mark.parametrize(
    ("corrupt_content", "cause"),
    [
        (lambda content: content[:-3], "truncated"),
        (lambda content: content[:-300], "truncated"),
        (lambda content: content[:60], "not a MetaImage"),
        (lambda content: content.replace(b"= 9 8 7", b"= 9 8 8"), "truncated"),
        (lambda content: content.replace(b"= 9 8 7", b"= 9000 8000 7000"), "over the limit"),
        (lambda content: content.replace(b"MET_SHORT", b"MET_STRING"), "not a binary scalar"),
        (lambda content: content.replace(b"= LOCAL", b"= source.nii"), "ElementDataFile = LOCAL"),
    ],
)
def test_invalid_metaimage_error_names_cause_without_stderr_output(
    tmp_path, capfd, compressed, corrupt_content, cause
):
    path = write_metaimage(tmp_path, compressed)
    with pytest.raises(InputError, match=f"scan.mha.*{cause}"):
        read_volume(write_file(corrupt_content(path.read_bytes()), path))
    assert capfd.readouterr().err == ""


def test_metaimage_checksum_and_size_are_verified(tmp_path):
    path = write_metaimage(tmp_path)
    header, delimiter, compressed_voxels = path.read_bytes().partition(b"LOCAL\n")
    for payload in (invert_byte(compressed_voxels, -2), zlib.compress(bytes(8 << 20))):
        with pytest.raises(InputError, match="damaged"):
            read_volume(write_file(header + delimiter + payload, path))
