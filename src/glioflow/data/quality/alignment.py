"""Whether the scans of a case show the same anatomy at the same position.

Modalities differ in the sign and strength of their contrasts, but their edges have the same
orientation. So scans are compared by the correlation of their normalised structure tensors.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from glioflow.imaging.case import MODALITY_NAMES, Case
from glioflow.imaging.grid import Box

MIN_EDGE_AGREEMENT = 0.27
MAX_MIRROR_MARGIN = 0.12

_SAMPLES_ACROSS_BRAIN = 56
"""Gives 3 mm for an adult at any resolution. The bounds hold only at this scale."""
_MIN_POINTS, _MAX_POINTS = 500, 12_000
_MIN_OUTLINE_DICE = 0.95
"""Brain masks of one patient, extracted from each modality separately, overlap more than this."""
_MAX_OUTLINE_PENALTY = 0.08
_MISSING_SCAN_ALLOWANCE = 0.05
"""Added to the agreement for each missing scan, since it is the best of fewer pairs."""
_GROUPS_BY_SCAN_COUNT = {
    2: ((0,),),
    3: ((0,), (1,), (2,)),
    4: ((0,), (1,), (2,), (3,), (0, 1), (0, 2), (0, 3)),
}
"""One group of each bipartition of a case's scans."""


@dataclass(frozen=True)
class Alignment:
    edge_agreement: float = 1
    """The correlation between two groups of scans, plus the part of it that mirroring removes.

    It is that of the division of the scans for which it is lowest.
    """
    mirror_margin: float = 0
    """How much the correlation rises if one group is mirrored from left to right."""
    misaligned_scans: str = ""
    """The names of the smaller group."""

    @property
    def is_aligned(self) -> bool:
        return self.edge_agreement >= MIN_EDGE_AGREEMENT and self.mirror_margin <= MAX_MIRROR_MARGIN


def compute_alignment(case: Case, box: Box) -> Alignment:
    """Compare the scans in the brain's `box`. One scan or a tiny brain gives passing defaults."""
    if not (groups := _GROUPS_BY_SCAN_COUNT.get(len(case.scans))):
        return Alignment()
    scans = _sample_scans(case, box)
    outlines = scans != 0
    shared = outlines.all(axis=0)
    # The surface is an edge in every scan, and one brain mask may have been applied to them all.
    interior = erode_mask(shared, 2)
    if interior.sum() < _MIN_POINTS:
        return Alignment()
    smoothed = _sum_neighbours(scans * shared) / _sum_neighbours(shared.astype(np.float32)).clip(1)
    points = np.flatnonzero(interior)
    points = points[:: -(-len(points) // _MAX_POINTS)]
    tensors = _compute_structure_tensors(smoothed, points)
    correlations = tensors @ tensors.T

    # Mirror about the brain's centre, which need not be the centre of the box.
    axis = 1 + int(np.abs(case.grid.affine[0, :3] / case.grid.spacing).argmax())
    centre = np.unravel_index(points, shared.shape)[axis - 1].mean()
    mirrored = np.roll(np.flip(smoothed, axis), round(2 * centre) + 1 - scans.shape[axis], axis)
    mirrored_correlations = tensors @ _compute_structure_tensors(mirrored, points).T

    flat_outlines = outlines.reshape(len(scans), -1).astype(np.float32)
    overlaps = flat_outlines @ flat_outlines.T
    dice = 2 * overlaps / np.add.outer(overlaps.diagonal(), overlaps.diagonal())
    # Differing outlines only support weak edges: alone, they may be a scan's smaller field of view.
    penalties = (2 * (_MIN_OUTLINE_DICE - dice)).clip(0, _MAX_OUTLINE_PENALTY)
    # Two patients share only symmetric anatomy, so agreement in asymmetric anatomy counts twice.
    asymmetries = correlations - (mirrored_correlations + mirrored_correlations.T) / 2
    agreements = _pool_by_group(correlations + asymmetries.clip(0) - penalties, groups)
    agreements += _MISSING_SCAN_ALLOWANCE * len(case.missing_modalities)
    margins = _pool_by_group(-asymmetries, groups)
    is_mirrored = margins.max() > MAX_MIRROR_MARGIN
    group = groups[margins.argmax() if is_mirrored else agreements.argmin()]
    names = " and ".join(MODALITY_NAMES[list(case.scans)[index]] for index in group)
    return Alignment(float(agreements.min()), float(margins.max()), names)


def erode_mask(mask: np.ndarray, iterations: int, border_value: bool = False) -> np.ndarray:
    """Erode `mask` with 6-connectivity. Importing SciPy for this would slow `segment`'s startup."""
    for _ in range(iterations):
        padded, mask = np.pad(mask, 1, constant_values=border_value), mask.copy()
        for axis in range(3):
            neighbours = np.moveaxis(padded, axis, 0)[:, 1:-1, 1:-1]
            mask &= np.moveaxis(neighbours[2:] & neighbours[:-2], 0, axis)
    return mask


def _sample_scans(case: Case, box: Box) -> np.ndarray:
    """Return the scans on a near-isotropic lattice in `box`, each scaled to at most 1."""
    spacing = np.array(case.grid.spacing)
    longest_mm = max(spacing * [extent.stop - extent.start for extent in box])
    steps = max(longest_mm / _SAMPLES_ACROSS_BRAIN, spacing.min()) / spacing
    indices = [
        (np.arange(np.ceil((extent.stop - extent.start) / step - 1e-6)) * step).astype(int)
        for extent, step in zip(box, steps, strict=True)
    ]

    def sample_scan(voxels: np.ndarray) -> np.ndarray:
        # One axis at a time, in memory order, is several times faster than `np.ix_`.
        for axis in np.argsort(-np.abs(voxels.strides)):
            voxels = voxels[*[slice(None)] * axis, indices[axis]]
        return voxels

    samples = [sample_scan(scan.voxels[box]) for scan in case.scans.values()]
    scans = np.array(samples, np.float32)
    return scans / np.abs(scans).max(axis=(1, 2, 3), keepdims=True).clip(1e-30)


def _sum_neighbours(volumes: np.ndarray) -> np.ndarray:
    """Sum over 3×3×3 samples, which evens out noise, thick slices and motion between slices."""
    for axis in (-3, -2, -1):
        source, volumes = np.moveaxis(volumes, axis, 0), volumes.copy()
        target = np.moveaxis(volumes, axis, 0)
        target[1:] += source[:-1]
        target[:-1] += source[1:]
    return volumes


def _compute_structure_tensors(scans: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return each scan's edge orientations at the flat indices `points`, as one unit vector."""
    flat, (_, height, width) = scans.reshape(len(scans), -1), scans.shape[1:]
    gradients = np.stack(
        [
            flat.take(points + step, 1) - flat.take(points - step, 1)
            for step in (height * width, width, 1)
        ]
    )
    # A strong edge counts as much as a median one, and a flat region hardly at all.
    energies = (gradients**2).sum(axis=0)
    gradients /= np.sqrt(energies + np.median(energies[:, ::10], axis=1, keepdims=True) + 1e-20)
    squares = gradients**2
    products = [2**0.5 * first * second for first, second in combinations(gradients, 2)]
    tensors = np.stack([*(squares - squares.mean(axis=0)), *products], axis=1)
    # Remove the mean orientation, which thick slices give to any scan.
    tensors = (tensors - tensors.mean(axis=2, keepdims=True)).reshape(len(scans), -1)
    return tensors / np.linalg.norm(tensors, axis=1, keepdims=True).clip(1e-12)


def _pool_by_group(pair_values: np.ndarray, groups: tuple[tuple[int, ...], ...]) -> np.ndarray:
    """Return the mean of the two highest values between each of `groups` and the other scans."""
    blocks = (np.delete(pair_values[list(group)], group, axis=1) for group in groups)
    return np.array([np.sort(block, axis=None)[-2:].mean() for block in blocks])
