"""Voxels with their geometry."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from nibabel.affines import from_matvec

from glioflow.errors import InputError
from glioflow.imaging.grid import Grid, reorient_array


@dataclass(frozen=True, eq=False)
class Volume:
    """A 3D array in its file's axis order, with the file's geometry and metadata."""

    voxels: np.ndarray
    grid: Grid
    name: str = "volume"
    """The source file, for error messages."""
    header: Any = None
    """The NIfTI header, if any. Outputs copy their geometry from it bit for bit."""
    synthetic: bool = False
    labels: str | None = None
    """The name of the label scheme that glioflow recorded when it wrote this mask."""
    is_cropped: bool = False
    """True if the file can omit the background around its labels, as 3D Slicer's do."""

    def reorient_to(self, reference: Volume) -> Volume:
        """Reorient to the grid of `reference`, which may differ only in orientation."""
        if self.is_cropped:
            return self._pad_to(reference.grid).reorient_to(reference)
        orientation = reference.grid.orientation
        if not self.grid.to_orientation(orientation).is_aligned_with(reference.grid):
            raise InputError(
                f"{self.name} and {reference.name} are on different grids: {self.grid} and "
                f"{reference.grid}. {self._explain_misalignment(reference)}"
            )
        voxels = reorient_array(self.voxels, self.grid.orientation, orientation)
        return replace(self, voxels=voxels, grid=reference.grid, header=reference.header)

    def with_voxels(self, voxels: np.ndarray) -> Volume:
        """Return a volume of `voxels` with this volume's grid and header."""
        return replace(self, voxels=voxels, labels=None)

    def _pad_to(self, target: Grid) -> Volume:
        """Return this volume padded with background to the extent of `target`, if it fits in it."""
        grid = self.grid.to_orientation(target.orientation)
        before = np.rint(np.linalg.solve(target.affine, grid.affine[:, 3])[:3]).astype(int)
        widths = np.stack([before, np.subtract(target.shape, grid.shape) - before], axis=1)
        if widths.min() < 0:
            return replace(self, is_cropped=False)
        voxels = reorient_array(self.voxels, self.grid.orientation, target.orientation)
        grid = Grid(target.shape, grid.affine @ from_matvec(np.eye(3), -before))
        return replace(self, voxels=np.pad(voxels, widths), grid=grid, is_cropped=False)

    def _explain_misalignment(self, reference: Volume) -> str:
        """Return the cause and the fix. Resampling by a wrong header moves or empties a mask."""
        lost, intact = sorted((self, reference), key=Volume._has_position)
        is_same_size = sorted(self.grid.shape) == sorted(reference.grid.shape)
        if not lost._has_position() and intact._has_position():
            fix = (
                f"Save its array again with the axis order and affine of {intact.name}."
                if is_same_size
                else "Restore its header, or register the images, as --raw does."
            )
            return (
                f"{lost.name} has probably lost its header: it has a default origin and "
                f"orientation. Do not resample it as it is, which would move or empty it. {fix}"
            )
        if is_same_size:
            return (
                "They have as many voxels, so one header is probably wrong or lost. If the arrays "
                "correspond, copy the right affine to the other file, and do not resample it. If "
                "both headers are right, register the images, as --raw does."
            )
        return (
            "If both headers are right, register and resample the images to one grid, a mask with "
            "nearest-neighbour interpolation, as --raw does."
        )

    def _has_position(self) -> bool:
        """Return False if the affine is a default of nibabel, ITK or the NIfTI standard."""
        header, affine = self.header, self.grid.affine
        if header is not None and not (header["qform_code"] or header["sform_code"]):
            return False
        return bool((affine - np.diag(np.diagonal(affine))).any())
