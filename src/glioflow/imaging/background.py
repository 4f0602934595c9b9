"""Conversion of a NaN or constant background to the 0 that checks and preprocessing expect."""

from dataclasses import replace

import numpy as np

from glioflow.imaging.grid import find_bounding_box
from glioflow.imaging.volume import Volume

_MIN_BACKGROUND_FRACTION = 0.15
_MAX_HOLE_FRACTION = 0.01
"""A tool that writes NaN for 0 does so inside the brain too, where dark voxels were clipped."""
_MAX_OFFSET = 1e5
"""A larger constant is a fill value, and subtracting it would round the intensities away."""


def clear_background(scan: Volume) -> Volume:
    """Return `scan` with a background of 0. NaN inside the brain remains, and fails a rule."""
    voxels = scan.voxels
    if voxels.dtype.kind == "f" and np.isnan(voxels.min()):
        voxels = _clear_nan_background(voxels)
    corners = voxels[np.ix_(*([0, -1],) * 3)]
    value = corners[0, 0, 0]
    if (
        0 < abs(float(value)) < np.inf
        and (corners == value).mean() > 0.5
        and (voxels[::3, ::3, ::3] == value).mean() >= _MIN_BACKGROUND_FRACTION
    ):
        # Preprocessing z-scores the brain, so subtracting the offset does not change its result.
        voxels = (
            np.subtract(voxels, value, dtype=np.float32)
            if abs(float(value)) <= _MAX_OFFSET
            else np.where(voxels == value, 0, voxels)
        )
    return scan if voxels is scan.voxels else replace(scan, voxels=voxels)


def _clear_nan_background(voxels: np.ndarray) -> np.ndarray:
    is_nan = np.isnan(voxels)
    cleared = voxels.copy(order="K")
    cleared[is_nan] = 0
    if box := find_bounding_box(cleared):
        # A hole has tissue on both sides along every axis.
        tissue, holes = cleared[box] != 0, is_nan[box].copy()
        for axis, size in enumerate(tissue.shape):
            index = np.arange(size).reshape(-1, *[1] * (2 - axis))
            holes &= tissue.any(axis, keepdims=True)
            holes &= index > tissue.argmax(axis, keepdims=True)
            holes &= index < size - np.flip(tissue, axis).argmax(axis, keepdims=True)
        hole_count = np.count_nonzero(holes)
        has_nan_background = np.count_nonzero(is_nan) > 2 * hole_count
        if not has_nan_background or hole_count > _MAX_HOLE_FRACTION * np.count_nonzero(tissue):
            cleared[box][holes] = np.nan
    return cleared
