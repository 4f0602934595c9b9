"""Simulated raw studies: a stripped, aligned case given a skull, motion and four grids.

It shares no resampling code with the product, so that an error in geometry cannot cancel out.
"""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import SimpleITK as sitk
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from glioflow.imaging.case import MODALITIES, Case
from glioflow.imaging.grid import Grid, find_bounding_box
from glioflow.imaging.mask import Mask
from glioflow.imaging.volume import Volume
from glioflow.preprocessing.brain_extraction import fill_holes

MAX_MOTION_MM, MAX_MOTION_DEGREES = 10, 10
MAX_POSE_DEGREES = 20

_ADULT_BRAIN_MM, _MIN_ADULT_BRAIN_MM = 170, 130
# Orientation, in-plane spacing and the range of the slice thickness, in mm.
_PROTOCOLS = {
    "t1": ("PIL", 1.0, (1.2, 1.2)),
    "t1ce": ("LPS", 0.94, (1.0, 1.0)),
    "t2": ("LPS", 0.6, (3.0, 5.0)),
    "flair": ("LPI", 0.86, (3.0, 5.0)),
}
# The outer surface of each layer in mm from the brain, and its intensity in T1, T1ce, T2 and
# FLAIR relative to the brain's median.
_LAYERS = (
    (1.5, (0.35, 0.5, 1.9, 0.3)),  # cerebrospinal fluid and dura
    (4.0, (0.12, 0.12, 0.12, 0.1)),  # inner table
    (6.5, (0.9, 0.9, 0.7, 0.6)),  # marrow
    (8.5, (0.12, 0.12, 0.12, 0.1)),  # outer table
    (13.0, (1.9, 1.8, 1.4, 1.3)),  # fat
    (15.0, (0.8, 0.9, 0.6, 0.7)),  # skin
)
_MUSCLE = (0.7, 0.8, 0.45, 0.6)
_NOISE_FRACTION = 0.02


@dataclass(frozen=True, eq=False)
class RawStudy:
    source: Case
    scans: dict[str, Volume]
    motions: dict[str, np.ndarray]
    """By modality, the 4×4 matrix from the coordinates of `source` to those of the scan."""

    def get_truth(self, modality) -> Mask:
        """Return the mask of `source` on the grid of one scan."""
        scan, truth = self.scans[modality], self.source.truth
        affine = self.motions[modality] @ truth.grid.affine
        labels = _resample(truth.label_map, affine, scan.grid, sitk.sitkNearestNeighbor)
        return replace(truth, volume=scan.with_voxels(labels))

    def get_aligned_case(self) -> Case:
        """Return the same slices on the grid of `source`, by the true motion and brain mask."""
        brain_mask, scans = _get_brain_mask(self.source), {}
        for modality, scan in self.scans.items():
            affine = np.linalg.solve(self.motions[modality], scan.grid.affine)
            voxels = _resample(scan.voxels.astype(np.float32), affine, self.source.grid)
            scans[modality] = self.source.scans[modality].with_voxels(voxels * brain_mask)
        return replace(self.source, scans=scans)

    def compute_registration_errors_mm(self, transforms, reference) -> dict[str, np.ndarray]:
        """Return each scan's distance from `reference` at brain voxels, after `transforms`."""
        indices = np.argwhere(_get_brain_mask(self.source)[::4, ::4, ::4]) * 4
        points = apply_affine(self.source.grid.affine, indices)
        positions = {
            modality: apply_affine(transform @ self.motions[modality], points)
            for modality, transform in transforms.items()
        }
        return {
            modality: np.linalg.norm(position - positions[reference], axis=1)
            for modality, position in positions.items()
            if modality != reference
        }


def simulate_raw_study(case, seed=0, has_skull=True) -> RawStudy:
    """Return `case` as a scanner would give it.

    The head is tilted by up to `MAX_POSE_DEGREES`. Each other scan has moved against T1ce by half
    to all of `MAX_MOTION_MM` and `MAX_MOTION_DEGREES`, which its header does not record. For a
    small phantom, the skull, translations and thick slices shrink with the brain.
    """
    rng = np.random.default_rng(seed)
    brain_mask = _get_brain_mask(case)
    box = find_bounding_box(brain_mask)
    brain_mm = np.array([extent.stop - extent.start for extent in box]) * case.grid.spacing
    scale = 1 if brain_mm.max() >= _MIN_ADULT_BRAIN_MM else brain_mm.max() / _ADULT_BRAIN_MM
    centre = apply_affine(case.grid.affine, [(extent.start + extent.stop) / 2 for extent in box])
    margin = round(30 * scale)
    padded_affine = case.grid.affine @ from_matvec(np.eye(3), [e.start - margin for e in box])
    brain_mask = np.pad(brain_mask[box], margin)
    tissue_map = _make_tissue_map(brain_mask, padded_affine, centre, scale, rng) * has_skull
    pose = _sample_motion(rng, centre, 20 * scale, MAX_POSE_DEGREES)
    head_centre = apply_affine(pose, centre)
    scans, motions = {}, {}
    for modality, scan in case.scans.items():
        motion = _sample_motion(rng, head_centre, MAX_MOTION_MM * scale, MAX_MOTION_DEGREES)
        motions[modality] = pose if modality == "t1ce" else motion @ pose
        brain = np.pad(scan.voxels[box], margin).astype(np.float32)
        median = np.median(brain[brain_mask])
        channel = MODALITIES.index(modality)
        intensities = [0, *(layer[channel] for _, layer in _LAYERS), _MUSCLE[channel]]
        tissues = (median * np.array(intensities)).astype(np.float32)[tissue_map]
        grid = _sample_grid(rng, modality, head_centre, brain_mm.max() + 60 * scale, scale)
        voxels = (
            _acquire_slices(
                np.asfortranarray(brain + tissues), motions[modality] @ padded_affine, grid
            )
            / median
        )
        noise = [
            rng.standard_normal(grid.shape[::-1], np.float32).T * _NOISE_FRACTION for _ in range(2)
        ]
        magnitude = np.hypot(voxels + noise[0], noise[1]) * (has_skull or voxels > 0.1)
        voxels = np.asfortranarray((magnitude * 400).round().clip(0, 32767).astype(np.int16))
        scans[modality] = Volume(voxels, grid, f"raw {modality}", synthetic=scan.synthetic)
    return RawStudy(case, scans, motions)


def _get_brain_mask(case):
    return fill_holes(reduce(np.logical_or, (scan.voxels != 0 for scan in case.scans.values())))


def _make_tissue_map(brain_mask, affine, centre, scale, rng):
    """Return 1 plus the index into `_LAYERS`, one more for muscle, and 0 for brain and air."""
    distances = ndimage.distance_transform_edt(~brain_mask).astype(np.float32) / scale
    # Layers of constant thickness would reveal the brain's outline exactly.
    variation = ndimage.zoom(
        rng.uniform(0.75, 1.3, (6, 6, 6)), np.divide(distances.shape, 6), order=1
    )
    tissue_map = np.digitize(distances * variation, [0, *(mm for mm, _ in _LAYERS)], right=True)
    is_outside = tissue_map > len(_LAYERS)
    indices = np.indices(brain_mask.shape, sparse=True)
    x, y, z = (
        (sum(affine[axis, i] * indices[i] for i in range(3)) + affine[axis, 3] - centre[axis])
        / scale
        for axis in range(3)
    )
    is_neck = (z < -20) & ((x / 60) ** 2 + ((y - 10) / 80) ** 2 < 1)
    return np.where(is_outside & ~is_neck, 0, tissue_map).astype(np.uint8)


def _sample_motion(rng, centre, max_mm, max_degrees):
    """Return a rigid motion about `centre`, of half to all of `max_mm` and `max_degrees`."""
    directions = rng.standard_normal((2, 3))
    axis, direction = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    degrees, mm = rng.uniform(0.5, 1, 2) * (max_degrees, max_mm)
    rotation = Rotation.from_rotvec(axis * degrees, degrees=True).as_matrix()
    return from_matvec(rotation, centre - rotation @ centre + direction * mm)


def _sample_grid(rng, modality, centre, field_of_view_mm, scale):
    """Return an oblique grid of the protocol of `modality`, whose last axis crosses the slices."""
    orientation, pixel_mm, thickness_range = _PROTOCOLS[modality]
    thickness_mm = max(round(rng.uniform(*thickness_range) * scale, 1), 1)
    spacing = np.array([pixel_mm, pixel_mm, thickness_mm])
    shape = np.ceil(np.array([1, 1, 0.85]) * field_of_view_mm / spacing).astype(int)
    axes = Grid((1, 1, 1), np.eye(4)).to_orientation(orientation).affine[:3, :3]
    matrix = _sample_motion(rng, centre, 0, 8)[:3, :3] @ axes * spacing
    return Grid(tuple(shape.tolist()), from_matvec(matrix, centre - matrix @ (shape - 1) / 2))


def _acquire_slices(voxels, affine, grid):
    """Return the mean of `voxels` across the thickness of each slice of `grid`."""
    sample_count = max(round(grid.spacing[2] / 1.4), 1)
    offsets = (np.arange(sample_count) + 0.5) / sample_count - 0.5
    grids = (Grid(grid.shape, grid.affine @ from_matvec(np.eye(3), [0, 0, z])) for z in offsets)
    return sum(_resample(voxels, affine, shifted) for shifted in grids) / sample_count


def _resample(voxels, affine, target, interpolator=sitk.sitkLinear):
    matrix = np.linalg.solve(affine, target.affine)
    transform = sitk.AffineTransform(matrix[:3, :3].ravel().tolist(), matrix[:3, 3].tolist())
    image = sitk.Resample(sitk.GetImageFromArray(voxels.T), target.shape, transform, interpolator)
    return sitk.GetArrayFromImage(image).T
