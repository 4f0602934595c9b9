import gzip
import io

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from glioflow.errors import InputError, LimitError
from glioflow.imaging.io.nifti import decode_nifti, encode_nifti, write_volume
from glioflow.imaging.io.reader import read_volume
from tests.imaging.io.samples import (
    NIFTI,
    OBLIQUE,
    VOXELS,
    invert_byte,
    write_file,
)


@pytest.mark.parametrize("image_class", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("dtype", ["u1", "<i2", ">i2", ">f4", "f8"])
@pytest.mark.parametrize("name", ["scan.nii", "scan.nii.gz"])
def test_nifti_round_trips_with_nibabel(tmp_path, image_class, dtype, name):
    header = image_class.header_class(endianness=">" if ">" in dtype else "<")
    header.set_data_dtype(dtype)
    header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"a note"))
    nibabel.save(image_class(VOXELS.astype(dtype), OBLIQUE, header), tmp_path / name)
    volume = read_volume(tmp_path / name)
    assert np.array_equal(volume.voxels, VOXELS)
    assert np.allclose(volume.grid.affine, OBLIQUE)
    write_volume(volume, tmp_path / f"rewritten.{name}")
    rewritten = nibabel.load(tmp_path / f"rewritten.{name}")
    assert np.array_equal(rewritten.dataobj, VOXELS)
    assert np.array_equal(rewritten.affine, nibabel.load(tmp_path / name).affine)


def test_decode_nifti_applies_scale_factor_and_keeps_background_zero():
    voxels = (VOXELS - 7) * 3.37
    image = nibabel.Nifti1Image(voxels, OBLIQUE, dtype=np.int16)
    nibabel_voxels = nibabel.Nifti1Image.from_bytes(image.to_bytes()).get_fdata()
    assert nibabel_voxels.all()
    [volume] = decode_nifti(io.BytesIO(image.to_bytes()), "scaled")
    assert np.allclose(volume.voxels, voxels, atol=0.01)
    assert np.array_equal(volume.voxels == 0, voxels == 0)


def test_non_orthonormal_affine_round_trips(tmp_path):
    sheared = np.eye(4)
    sheared[0, 1] = 0.01
    nibabel.save(nibabel.Nifti1Image(VOXELS, sheared), tmp_path / "scan.nii")
    with pytest.raises(RuntimeError, match="orthonormal"):
        sitk.ReadImage(tmp_path / "scan.nii")
    written = encode_nifti(read_volume(tmp_path / "scan.nii"), gzipped=False)
    assert np.allclose(nibabel.Nifti1Image.from_bytes(written).affine, sheared)


def test_decode_nifti_converts_metres_to_millimetres():
    image = nibabel.Nifti1Image(VOXELS, np.diag([0.001, 0.001, 0.002, 1]))
    image.header.set_xyzt_units("meter")
    [volume] = decode_nifti(io.BytesIO(image.to_bytes()), "scan")
    assert volume.grid.spacing == pytest.approx((1, 1, 2))


def test_encode_nifti_drops_header_text():
    image = nibabel.Nifti1Image(VOXELS, OBLIQUE)
    image.header["descrip"] = image.header["db_name"] = "patient name"
    [volume] = decode_nifti(io.BytesIO(image.to_bytes()), "scan")
    assert b"patient name" not in encode_nifti(volume, gzipped=False)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\n<!DOCTYPE html><title>Log in</title>", "a web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"text " * 200, "not a NIfTI file"),
        (NIFTI[:-1], "truncated"),
        (gzip.compress(NIFTI, mtime=0)[:-200], "truncated"),
        (gzip.compress(NIFTI, mtime=0)[:-2], "truncated"),
        (invert_byte(gzip.compress(NIFTI, mtime=0), -6), "damaged"),
        (gzip.compress(NIFTI + bytes(8 << 20), mtime=0), "follows the last voxel"),
        (nibabel.Nifti1Image(VOXELS[0], OBLIQUE).to_bytes(), "not a 3D volume"),
        (nibabel.Nifti1Image(VOXELS.astype(np.complex64), OBLIQUE).to_bytes(), "complex64 voxels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_nifti_error_names_file_and_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"scan.nii.gz.*{cause}"):
        read_volume(write_file(content, tmp_path / "scan.nii.gz"))


@pytest.mark.parametrize(("field", "value"), [("dim", [3, *[30000] * 7]), ("vox_offset", 2**31)])
def test_decode_nifti_rejects_oversized_header_values(field, value):
    header = nibabel.Nifti1Header(NIFTI[:348])
    header[field] = value
    with pytest.raises(LimitError, match="declares"):
        decode_nifti(io.BytesIO(header.binaryblock + NIFTI[348:]), "scan")
