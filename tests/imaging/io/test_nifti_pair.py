import nibabel
import numpy as np
import pytest

from glioflow.errors import InputError, LimitError
from glioflow.imaging.io.reader import read_volume

VOXELS = np.arange(4 * 5 * 6, dtype=np.int16).reshape(4, 5, 6)
AFFINE = np.array([[0, -2, 0, 10], [1.5, 0, 0, -20], [0, 0, 3, 30], [0, 0, 0, 1]])


@pytest.mark.parametrize("image_class", [nibabel.Nifti1Pair, nibabel.Nifti2Pair])
@pytest.mark.parametrize("name", ["a.img", "a.hdr", "a.img.gz", "A.IMG"])
def test_read_volume_reads_pair_by_either_name(tmp_path, image_class, name):
    nibabel.save(image_class(VOXELS, AFFINE), tmp_path / name)
    volume = read_volume(tmp_path / name)
    np.testing.assert_array_equal(volume.voxels, VOXELS)
    np.testing.assert_allclose(volume.grid.affine, AFFINE, atol=1e-5)


def test_read_volume_rejects_analyze_and_missing_header(tmp_path):
    nibabel.save(nibabel.AnalyzeImage(VOXELS, np.eye(4)), tmp_path / "a.img")
    with pytest.raises(InputError, match=r"Analyze 7\.5"):
        read_volume(tmp_path / "a.img")
    (tmp_path / "a.hdr").unlink()
    with pytest.raises(InputError, match=r"a\.hdr cannot be opened"):
        read_volume(tmp_path / "a.img")


def test_read_volume_applies_voxel_limit(tmp_path):
    header = nibabel.Nifti1Pair(VOXELS, AFFINE).header
    header.set_data_shape((999, 999, 999))
    (tmp_path / "a.hdr").write_bytes(header.binaryblock)
    (tmp_path / "a.img").touch()
    with pytest.raises(LimitError, match="over the limit"):
        read_volume(tmp_path / "a.img")
