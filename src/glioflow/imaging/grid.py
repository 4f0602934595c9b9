"""Voxel grids: the mapping from voxel indices to patient coordinates."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from nibabel import orientations

Box = tuple[slice, ...]

# Headers of one case differ by rounding; a true misalignment is a large fraction of a voxel.
_TOLERANCE_VOXELS = 0.1


@dataclass(frozen=True, eq=False)
class Grid:
    """A shape, and the affine from voxel indices to RAS millimetres."""

    shape: tuple[int, ...]
    affine: np.ndarray

    @property
    def spacing(self) -> tuple[float, ...]:
        return tuple(np.linalg.norm(self.affine[:3, :3], axis=0).tolist())

    @property
    def voxel_ml(self) -> float:
        return float(np.prod(self.spacing)) / 1000

    @property
    def orientation(self) -> str:
        """The anatomical direction of each axis, such as `LPS`."""
        return "".join(orientations.aff2axcodes(self.affine))

    def is_aligned_with(self, other: Grid) -> bool:
        """Return True if every voxel has the same position on both grids, within tolerance."""
        if self.shape != other.shape:
            return False
        corners = np.array([(*corner, 1) for corner in product(*((0, n) for n in self.shape))])
        max_offset_mm = np.abs(corners @ (self.affine - other.affine).T).max()
        return bool(max_offset_mm <= _TOLERANCE_VOXELS * min(self.spacing))

    def to_orientation(self, orientation: str) -> Grid:
        """Return this grid with its axes permuted and flipped to `orientation`."""
        transform = _get_orientation_transform(self.orientation, orientation)
        shape = tuple(self.shape[axis] for axis in np.argsort(transform[:, 0]))
        return Grid(shape, self.affine @ orientations.inv_ornt_aff(transform, self.shape))

    def __str__(self) -> str:
        shape = "×".join(map(str, self.shape))
        spacing = "×".join(f"{mm:.3g}" for mm in self.spacing)
        origin = ", ".join(f"{mm + 0:.1f}" for mm in self.affine[:3, 3])
        return f"{shape} voxels of {spacing} mm, {self.orientation}, origin ({origin})"


def reorient_array(voxels: np.ndarray, source: str, target: str) -> np.ndarray:
    """Return a view of `voxels`, reoriented from orientation `source` to `target`."""
    return orientations.apply_orientation(voxels, _get_orientation_transform(source, target))


def find_bounding_box(voxels: np.ndarray) -> Box | None:
    """Return the smallest box that contains the non-zero `voxels`, or None if all are zero."""
    slowest_axis = int(np.argmax(np.abs(voxels.strides)))
    other_axes = tuple(axis for axis in range(3) if axis != slowest_axis)
    foreground = voxels if voxels.dtype == bool else voxels != 0
    projection = np.asarray(foreground.any(axis=slowest_axis))
    if not projection.any():
        return None
    profiles = {
        slowest_axis: foreground.any(axis=other_axes),
        other_axes[0]: projection.any(1),
        other_axes[1]: projection.any(0),
    }
    bounds = (np.flatnonzero(profiles[axis])[[0, -1]] for axis in range(3))
    return tuple(slice(int(first), int(last) + 1) for first, last in bounds)


def _get_orientation_transform(source: str, target: str) -> np.ndarray:
    return orientations.ornt_transform(
        orientations.axcodes2ornt(source), orientations.axcodes2ornt(target)
    )
