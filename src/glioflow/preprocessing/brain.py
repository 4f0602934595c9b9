"""The brain of the reference scan, at the resolution that registration works at."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from glioflow.imaging.grid import find_bounding_box
from glioflow.imaging.volume import Volume
from glioflow.preprocessing.resampling import (
    crop_grid,
    get_corner_points,
    get_mask_points,
    make_enclosing_grid,
    resample_mask,
    to_itk_image,
    transform_volume,
)

_SAMPLES_PER_RADIUS = 35
"""Gives 2 mm for an adult, so that a phantom of any size is treated like one."""
_MARGIN_SAMPLES = 6


@dataclass(frozen=True, eq=False)
class Brain:
    mask: Volume
    """The boolean brain mask at full resolution."""
    depth: Volume
    """The distance below the brain's surface in voxels, which is negative outside it."""
    volume_ml: float

    @classmethod
    def from_mask(cls, mask: Volume) -> Brain:
        """Measure `mask`, which must not be empty."""
        box, volume_ml = find_bounding_box(mask.voxels), compute_volume_ml(mask)
        assert box is not None
        spacing_mm = max(_compute_radius_mm(volume_ml) / _SAMPLES_PER_RADIUS, 1)
        corners = get_corner_points(crop_grid(mask.grid, box))
        grid = make_enclosing_grid(corners, spacing_mm, _MARGIN_SAMPLES * spacing_mm)
        coarse_mask = resample_mask(mask, grid)
        if coarse_box := find_bounding_box(coarse_mask.voxels):  # An oblique box encloses more.
            corners = get_corner_points(crop_grid(grid, coarse_box))
            grid = make_enclosing_grid(corners, spacing_mm, _MARGIN_SAMPLES * spacing_mm)
            coarse_mask = resample_mask(coarse_mask, grid)
        distances = sitk.SignedMaurerDistanceMap(
            to_itk_image(coarse_mask),
            insideIsPositive=True,
            squaredDistance=False,
            useImageSpacing=False,
        )
        depth = replace(coarse_mask, voxels=sitk.GetArrayFromImage(distances).T)
        return cls(mask, depth, volume_ml)

    @property
    def radius_mm(self) -> float:
        """The radius of a sphere of the same volume."""
        return _compute_radius_mm(self.volume_ml)

    @property
    def spacing_mm(self) -> float:
        """The spacing of `depth`."""
        return self.depth.grid.spacing[0]

    @cached_property
    def points(self) -> np.ndarray:
        """The RAS coordinates of the voxels of `depth` that are in the brain."""
        return get_mask_points(self.get_region(min_depth=0))

    def transform(self, matrix: np.ndarray) -> Brain:
        """Return this brain in the coordinates that the rigid 4×4 `matrix` maps to."""
        mask, depth = (transform_volume(volume, matrix) for volume in (self.mask, self.depth))
        return Brain(mask, depth, self.volume_ml)

    def get_region(self, min_depth: float) -> Volume:
        """Return the mask eroded by `min_depth` voxels of `depth`, or dilated if it is negative."""
        return replace(self.depth, voxels=self.depth.voxels >= min_depth)

    def compute_displacement_mm(self, first: np.ndarray, second: np.ndarray) -> float:
        """Return the mean distance between the brain's points under two 4×4 transforms."""
        difference = first - second
        offsets = self.points[::16] @ difference[:3, :3].T + difference[:3, 3]
        return float(np.linalg.norm(offsets, axis=1).mean())


def compute_volume_ml(mask: Volume) -> float:
    return np.count_nonzero(mask.voxels) * mask.grid.voxel_ml


def _compute_radius_mm(volume_ml: float) -> float:
    return float(np.cbrt(volume_ml * 1000 * 3 / (4 * np.pi)))
