"""The position of DICOM frames, and their arrangement as one 3D grid."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydicom import Dataset

from glioflow.errors import InputError
from glioflow.imaging.dicom.datasets import (
    get_frame_count,
    get_functional_group,
    get_values,
    is_enhanced,
)
from glioflow.imaging.grid import Grid

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""Converts DICOM's patient coordinates to NIfTI's, and back."""

_SAME_POSITION_MM = 0.02
_POSITION_TOLERANCE_SLICES = 0.1
_DIRECTION_TOLERANCE = 2e-3
_MAX_SHEAR_DEGREES = 1.0


class GeometryError(InputError):
    """Frames that are not one regular 3D volume. The message is a clause about the series."""


@dataclass(frozen=True, slots=True)
class Frame:
    """One 2D image. Coordinates are LPS millimetres, and are empty if the header has none."""

    file_index: int
    frame_index: int
    shape: tuple[int, int]
    """The number of columns and of rows."""
    position: tuple[float, ...]
    orientation: tuple[float, ...]
    pixel_spacing: tuple[float, ...]

    @property
    def has_geometry(self) -> bool:
        vectors = (self.position, self.orientation, self.pixel_spacing)
        return tuple(map(len, vectors)) == (3, 6, 2) and all(
            abs(value) < 1e6 for vector in vectors for value in vector
        )

    @property
    def pixel_steps(self) -> np.ndarray:
        """The offsets to the next column and to the next row, as a 3×2 matrix."""
        # PixelSpacing lists the distance between rows first.
        return np.reshape(self.orientation, (2, 3)).T * self.pixel_spacing[::-1]


@dataclass(frozen=True)
class SliceStack:
    frames: tuple[Frame, ...]
    """In the order of the grid's third axis."""
    grid: Grid
    """Its axes are column, row and slice."""


def list_frames(dataset: Dataset, file_index: int) -> list[Frame]:
    """Return the frames of an image. One with several frames but no positions counts as one."""

    def get_vector(group: str, keyword: str, frame_index: int) -> tuple[float, ...]:
        item = get_functional_group(dataset, group, frame_index)
        return tuple(map(float, get_values(item, keyword)))

    shape = (int(dataset.get("Columns") or 0), int(dataset.get("Rows") or 0))
    if get_frame_count(dataset) > 1 and not is_enhanced(dataset):
        return [Frame(file_index, 0, shape, (), (), ())]
    return [
        Frame(
            file_index,
            index,
            shape,
            get_vector("PlanePositionSequence", "ImagePositionPatient", index),
            get_vector("PlaneOrientationSequence", "ImageOrientationPatient", index),
            get_vector("PixelMeasuresSequence", "PixelSpacing", index),
        )
        for index in range(get_frame_count(dataset))
    ]


def stack_frames(frames: Sequence[Frame]) -> SliceStack:
    """Sort `frames` by position. Raise `GeometryError` unless they are evenly spaced slices."""
    _validate_planes(frames)
    steps = frames[0].pixel_steps
    normal = np.cross(*steps.T)
    normal /= np.linalg.norm(normal)
    positions = np.array([frame.position for frame in frames])
    order = np.argsort(positions @ normal, kind="stable")
    positions = positions[order]
    _validate_spacing(positions @ normal)
    slice_step = (positions[-1] - positions[0]) / (len(frames) - 1)
    slice_mm = np.linalg.norm(slice_step)
    offsets = positions - positions[0] - np.outer(range(len(frames)), slice_step)
    if np.linalg.norm(offsets, axis=1).max() > _POSITION_TOLERANCE_SLICES * slice_mm:
        raise GeometryError("its slices are not evenly spaced along one line")
    if slice_step @ normal < slice_mm * np.cos(np.radians(_MAX_SHEAR_DEGREES)):
        raise GeometryError("its slices are sheared: they are not stacked along their normal")
    affine = np.eye(4)
    affine[:3] = np.column_stack([steps, slice_step, positions[0]])
    grid = Grid((*frames[0].shape, len(frames)), LPS_TO_RAS @ affine)
    return SliceStack(tuple(frames[index] for index in order), grid)


def _validate_planes(frames: Sequence[Frame]) -> None:
    if not frames or not all(frame.has_geometry and min(frame.shape) > 0 for frame in frames):
        raise GeometryError("it has an image without a position, an orientation or a pixel size")
    if len(frames) == 1:
        raise GeometryError("it is a single slice, not a volume")
    orientations = np.array([frame.orientation for frame in frames])
    if np.ptp(orientations, axis=0).max() > _DIRECTION_TOLERANCE:
        raise GeometryError("its slices have different orientations")
    spacings = np.array([frame.pixel_spacing for frame in frames])
    if len({frame.shape for frame in frames}) > 1 or np.ptp(spacings, axis=0).max() > 1e-3:
        raise GeometryError("its slices have different sizes")
    directions = orientations[0].reshape(2, 3)
    if spacings.min() < 1e-3 or not np.allclose(directions @ directions.T, np.eye(2), atol=0.01):
        raise GeometryError("its ImageOrientationPatient or PixelSpacing is invalid")


def _validate_spacing(distances: np.ndarray) -> None:
    """Check the sorted `distances` of the slices along their normal."""
    gaps = np.diff(distances)
    position_count = 1 + np.count_nonzero(gaps > _SAME_POSITION_MM)
    if position_count < len(distances):
        volume_count, remainder = divmod(len(distances), position_count)
        raise GeometryError(
            f"it has {len(distances)} images at {position_count} positions: it is 4D, or has "
            "repeated slices"
            if remainder
            else f"it is 4D: {position_count} slices × {volume_count} volumes"
        )
    slice_mm = gaps.min()
    multiples = np.rint(gaps / slice_mm).astype(int)
    if multiples.max() > 1 and np.allclose(gaps / multiples, slice_mm, rtol=0.05):
        missing_count = int(multiples.sum()) - len(gaps)
        first_gap = int(np.argmax(multiples > 1))
        raise GeometryError(
            f"{missing_count} of its {len(distances) + missing_count} slices "
            f"{'is missing,' if missing_count == 1 else 'are missing, the first'} after slice "
            f"{first_gap + 1} (a gap of {gaps[first_gap]:.3g} mm, expected {slice_mm:.3g} mm)"
        )
