"""Sample voxels and files that the format tests share."""

import nibabel
import numpy as np
import SimpleITK as sitk

VOXELS = np.random.default_rng(0).integers(0, 120, (9, 8, 7)).astype(np.int16)
OBLIQUE = np.array([[0, -1.2, 0, 30], [0.72, 0, -1.2, -4], [0.54, 0, 1.6, 9], [0, 0, 0, 1]])
NIFTI = nibabel.Nifti1Image(VOXELS, OBLIQUE).to_bytes()


def write_file(content, path):
    path.write_bytes(content)
    return path


def write_metaimage(directory, compressed=True, voxels=VOXELS):
    nibabel.save(nibabel.Nifti1Image(voxels, OBLIQUE, dtype=voxels.dtype), directory / "source.nii")
    image = sitk.ReadImage(directory / "source.nii")
    for key in image.GetMetaDataKeys():
        image.EraseMetaData(key)
    sitk.WriteImage(image, directory / "scan.mha", compressed)
    return directory / "scan.mha"


def invert_byte(content, offset):
    return content[:offset] + bytes([content[offset] ^ 0xFF]) + content[offset:][1:]
