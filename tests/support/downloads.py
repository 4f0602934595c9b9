"""Phantoms in the BraTS file layouts, written by nibabel and ITK, not by the code under test."""

from functools import cache

import nibabel
import numpy as np
import SimpleITK as sitk

from glioflow.imaging.case import MODALITIES
from glioflow.imaging.labels import Tissue
from glioflow.imaging.phantoms import make_phantom

LPS_AFFINE = np.diag([-1.0, -1.0, 1.0, 1.0])
SUFFIXES_2021 = ("_t1", "_t1ce", "_t2", "_flair", "_seg")
SUFFIXES_2023 = ("-t1n", "-t1c", "-t2w", "-t2f", "-seg")
UNPREFIXED_SUFFIXES = ("t1", "t1ce", "t2", "flair", "seg")


@cache
def get_phantom(index=0):
    return make_phantom(index, shape=(32, 36, 28))


def make_arrays(index=0, labels=(1, 2, 4)):
    """Return four scans and a mask with `labels` for necrosis, oedema and enhancing tumour."""
    case, label_by_tissue = get_phantom(index), np.zeros(len(Tissue), np.uint8)
    label_by_tissue[[Tissue.NECROSIS, Tissue.OEDEMA, Tissue.ENHANCING]] = labels
    return [
        *(case.scans[name].voxels.copy() for name in MODALITIES),
        label_by_tissue[case.truth.label_map],
    ]


def save_image(voxels, path, affine=LPS_AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".mha":
        lowercase_path = path.with_suffix(".mha")
        sitk.WriteImage(sitk.GetImageFromArray(voxels.T), lowercase_path, useCompression=True)
    else:
        lowercase_path = path.with_name(path.name.lower())
        nibabel.save(nibabel.Nifti1Image(voxels, affine), lowercase_path)
    return lowercase_path.rename(path)


def write_case_files(
    directory,
    volumes=None,
    suffixes=SUFFIXES_2021,
    prefix=None,
    extension=".nii.gz",
    affine=LPS_AFFINE,
):
    """Write a file for each of `volumes`. `prefix` defaults to the directory name."""
    prefix = directory.name if prefix is None else prefix
    pairs = zip(volumes or make_arrays(), suffixes, strict=False)
    return [
        save_image(voxels, directory / f"{prefix}{suffix}{extension}", affine)
        for voxels, suffix in pairs
    ]


def write_brats2015_case(directory, volumes=None, nested=True):
    stems = [
        *(f"Brain.XX.O.MR_{modality}" for modality in ("T1", "T1c", "T2", "Flair")),
        "Brain_3more.XX.O.OT",
    ]
    for image_id, (voxels, stem) in enumerate(
        zip(volumes or make_arrays(), stems, strict=True), 54512
    ):
        name = f"VSD.{stem}.{image_id}"
        save_image(voxels, directory / (name if nested else "") / f"{name}.mha")


def is_equal_to_phantom(case, index=0):
    """Return True if every modality and region of `case` equals that of phantom `index`."""
    expected = get_phantom(index)
    scan_matches = [
        np.array_equal(case.scans[modality].voxels, expected.scans[modality].voxels)
        for modality in MODALITIES
    ]
    region_matches = [
        np.array_equal(case.truth.get_region_mask(region), expected.truth.get_region_mask(region))
        for region in ("wt", "tc", "et")
    ]
    return all(scan_matches + region_matches)
