import gzip

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk

from glioflow.errors import InputError, LimitError
from glioflow.imaging.io.reader import read_channels, read_volume

VOXELS = np.arange(4 * 5 * 6, dtype=np.int16).reshape(4, 5, 6)
AFFINE = np.array([[0, -2, 0, 10], [1.5, 0, 0, -20], [0, 0, 3, 30], [0, 0, 0, 1]])
GEOMETRY = {"space": "RAS", "space directions": AFFINE[:3, :3].T, "space origin": AFFINE[:3, 3]}
HEADER = (
    "NRRD0004\ntype: uchar\ndimension: 3\nspace: LPS\nspace directions: (1,0,0) (0,1,0) (0,0,1)\n"
)


@pytest.mark.parametrize("is_compressed", [False, True])
def test_read_volume_matches_nifti_converted_by_itk(tmp_path, is_compressed):
    nibabel.save(nibabel.Nifti1Image(VOXELS, AFFINE), tmp_path / "a.nii")
    sitk.WriteImage(sitk.ReadImage(tmp_path / "a.nii"), tmp_path / "a.nrrd", is_compressed)
    volume = read_volume(tmp_path / "a.nrrd")
    np.testing.assert_array_equal(volume.voxels, VOXELS)
    np.testing.assert_allclose(volume.grid.affine, AFFINE, atol=1e-5)


@pytest.mark.parametrize("encoding", ["raw", "gzip", "bzip2", "ascii"])
def test_read_volume_applies_space_units_and_byte_order(tmp_path, encoding):
    header = GEOMETRY | {"encoding": encoding, "space units": ["cm"] * 3}
    nrrd.write(str(tmp_path / "a.nrrd"), VOXELS.astype(">i2"), header)
    volume = read_volume(tmp_path / "a.nrrd")
    np.testing.assert_array_equal(volume.voxels, VOXELS)
    np.testing.assert_allclose(volume.grid.affine[:3], 10 * AFFINE[:3])


def test_read_channels_splits_leading_list_axis(tmp_path):
    header = GEOMETRY | {"space directions": np.vstack([[np.nan] * 3, AFFINE[:3, :3].T])}
    nrrd.write(str(tmp_path / "a.seg.nrrd"), np.stack([VOXELS, -VOXELS]), header)
    channels = read_channels(tmp_path / "a.seg.nrrd")
    np.testing.assert_array_equal([channel.voxels for channel in channels], [VOXELS, -VOXELS])


@pytest.mark.parametrize(
    ("header", "content", "error_class", "message"),
    [
        (HEADER + "sizes: 999 999 999\nencoding: gzip", b"", LimitError, "over the limit"),
        (HEADER + "sizes: 2 2 2\nencoding: raw\ndata file: b.raw", b"", InputError, "detached"),
        (HEADER + "sizes: 2 2 2\nencoding: raw", b"1234", InputError, "truncated"),
        (
            HEADER + "sizes: 2 2 2\nencoding: gzip",
            gzip.compress(bytes(8))[:-6],
            InputError,
            "trunc",
        ),
        (HEADER + "sizes: 2 2\nencoding: raw", b"1234", InputError, "damaged"),
        (HEADER, b"", InputError, "damaged"),
        ("NRRD0004\ndimension: 3\nsizes: 2 2 2", b"", InputError, "orientation is unknown"),
    ],
)
def test_read_volume_rejects_invalid_file(tmp_path, header, content, error_class, message):
    (tmp_path / "a.nrrd").write_bytes(header.encode() + b"\n\n" + content)
    with pytest.raises(error_class, match=rf"a\.nrrd .*{message}"):
        read_volume(tmp_path / "a.nrrd")
