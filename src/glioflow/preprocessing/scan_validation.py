"""The checks that a raw scan must pass before any work is spent on it."""

from dataclasses import replace

import numpy as np

from glioflow.errors import InputError, LimitError
from glioflow.imaging.background import clear_background
from glioflow.imaging.volume import Volume

MIN_SLICE_COUNT = 12
MIN_FIELD_OF_VIEW_MM, MAX_FIELD_OF_VIEW_MM = 20, 600

_MAX_INTENSITY = 1e15
"""Sums of squares of larger values overflow float32."""


def validate_raw_scan(scan: Volume, label: str) -> Volume:
    """Return `scan` with a background of 0 and finite voxels in native byte order."""
    extents_mm = np.multiply(scan.grid.shape, scan.grid.spacing)
    if min(scan.grid.shape) < MIN_SLICE_COUNT:
        raise InputError(
            f"{label} has {min(scan.grid.shape)} slices, below the minimum of {MIN_SLICE_COUNT}. "
            "Provide a scan of the whole brain."
        )
    if not MIN_FIELD_OF_VIEW_MM <= extents_mm.min() <= extents_mm.max() <= MAX_FIELD_OF_VIEW_MM:
        raise LimitError(
            f"{label} has a field of view of {'×'.join(f'{mm:.4g}' for mm in extents_mm)} mm, "
            f"outside {MIN_FIELD_OF_VIEW_MM} to {MAX_FIELD_OF_VIEW_MM} mm. Correct the spacing in "
            "its header, to mm."
        )
    scan = clear_background(scan)
    low, high = float(scan.voxels.min()), float(scan.voxels.max())
    if not -_MAX_INTENSITY < low < high < _MAX_INTENSITY:
        raise InputError(f"{label} is constant or not finite. Export or convert it again.")
    return replace(scan, voxels=scan.voxels.astype(scan.voxels.dtype.newbyteorder("="), copy=False))
