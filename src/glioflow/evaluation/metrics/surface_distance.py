"""HD95 as defined by the BraTS challenges: between surface elements, weighted by their area.

There is a surface element at each voxel corner that is shared by foreground and background voxels.
Its area is that of the marching-cubes triangles through the eight voxels around it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from glioflow.imaging.grid import find_bounding_box

PERCENTILE = 0.95
# The search radius, in voxels of the finest axis. Twice its square fits in a uint8.
_SEARCH_RADIUS = 11
_BLOCK_VOXELS = (8, 3)


@dataclass(frozen=True, eq=False)
class Surface:
    corners: np.ndarray
    """Each element's voxel indices, as three rows."""
    areas: np.ndarray

    @classmethod
    def from_mask(cls, mask: np.ndarray, spacing: Sequence[float]) -> Surface:
        """Extract the surface of the non-empty boolean array `mask`."""
        box = find_bounding_box(mask)
        assert box is not None
        codes = np.pad(mask[box], 1).view(np.uint8)
        # Bit 4i + 2j + k of a corner's code is set if the voxel at offset (i, j, k) is foreground.
        codes = codes[:, :, :-1] + codes[:, :, 1:] * np.uint8(2)
        codes = codes[:, :-1] + codes[:, 1:] * np.uint8(4)
        codes = codes[:-1] + codes[1:] * np.uint8(16)
        flat_codes = codes.ravel()
        # Adding 1 maps 255 (all foreground) to 0, and 0 (all background) to 1.
        surface_indices = np.flatnonzero(flat_codes + np.uint8(1) > 1)
        corners = np.array(np.unravel_index(surface_indices, codes.shape)) + [
            [extent.start] for extent in box
        ]
        return cls(corners, _compute_element_areas(spacing)[flat_codes[surface_indices]])


def compute_hd95(predicted: np.ndarray, truth: np.ndarray, spacing: Sequence[float]) -> float:
    """Return the larger of the two directed 95th percentiles, in mm. Neither mask may be empty."""
    predicted_surface, true_surface = (
        Surface.from_mask(predicted, spacing),
        Surface.from_mask(truth, spacing),
    )
    spacing_mm = np.array(spacing, float)
    return max(
        _compute_directed_percentile(predicted_surface, true_surface, spacing_mm),
        _compute_directed_percentile(true_surface, predicted_surface, spacing_mm),
    )


def _compute_directed_percentile(source: Surface, target: Surface, spacing_mm: np.ndarray) -> float:
    """Return the exact area-weighted percentile of the distances from `source` to `target`."""
    target_area = PERCENTILE * source.areas.sum()
    min_spacing = float(spacing_mm.min())
    squared_distances = _compute_near_squared_distances(
        source.corners, target.corners, spacing_mm / min_spacing
    )
    is_far = squared_distances > _SEARCH_RADIUS**2
    remaining_area = target_area - source.areas[~is_far].sum()
    if remaining_area <= 0:
        return (
            math.sqrt(
                _compute_weighted_percentile(
                    squared_distances[~is_far], source.areas[~is_far], target_area
                )
            )
            * min_spacing
        )
    return _compute_far_percentile(
        source.corners[:, is_far], source.areas[is_far], target, spacing_mm, remaining_area
    )


def _compute_near_squared_distances(
    source: np.ndarray, target: np.ndarray, relative_spacing: np.ndarray
) -> np.ndarray:
    """Return the squared distance from each `source` corner to `target`.

    Distances up to `_SEARCH_RADIUS` are exact; any other result only exceeds that radius. A
    distance transform truncated at this radius takes a few dozen passes over a small uint8 array.
    """
    has_integer_costs = np.abs(relative_spacing**2 - np.round(relative_spacing**2)).max() < 1e-6
    dtype, costs = (
        (np.uint8, np.round(relative_spacing**2))
        if has_integer_costs
        else (np.float32, relative_spacing**2)
    )
    squared_distances = np.full(source.shape[1], _SEARCH_RADIUS**2 + 1, dtype)
    is_near = _is_near_bounding_box(source, target)
    source, target = (
        source.compress(is_near, 1),
        target.compress(_is_near_bounding_box(target, source), 1),
    )
    if not (source.size and target.size):
        return squared_distances
    start = np.minimum(source.min(axis=1), target.min(axis=1))
    # The margin stops a shift of the flat array from wrapping into the next row or plane.
    shape = (
        np.maximum(source.max(axis=1), target.max(axis=1))
        - start
        + 1
        + (0, _SEARCH_RADIUS, _SEARCH_RADIUS)
    )
    strides = np.array([shape[1] * shape[2], shape[2], 1])
    field = np.full(shape.prod(), _SEARCH_RADIUS**2 + 1, dtype)
    field[strides @ target - strides @ start] = 0
    for stride, cost in zip(strides, costs, strict=True):
        previous, incremented = field.copy(), np.empty_like(field)
        for voxels in range(1, int(_SEARCH_RADIUS / math.sqrt(cost)) + 1):
            shift = voxels * stride
            np.add(previous, dtype(voxels**2 * cost), out=incremented)
            np.minimum(field[shift:], incremented[:-shift], out=field[shift:])
            np.minimum(field[:-shift], incremented[shift:], out=field[:-shift])
    squared_distances[is_near] = field[strides @ source - strides @ start]
    return squared_distances


def _is_near_bounding_box(corners: np.ndarray, target: np.ndarray) -> np.ndarray:
    low, high = target.min(axis=1, keepdims=True), target.max(axis=1, keepdims=True)
    return ((corners >= low - _SEARCH_RADIUS) & (corners <= high + _SEARCH_RADIUS)).all(axis=0)


def _compute_far_percentile(
    corners: np.ndarray,
    areas: np.ndarray,
    target: Surface,
    spacing_mm: np.ndarray,
    target_area: float,
) -> float:
    """Return the distance within which `target_area` of the surface lies, by branch and bound.

    An element's distance differs from that of its block's centre by at most its offset from the
    centre. These bounds bracket the result, and only elements that may lie in the bracket are
    refined with smaller blocks and finally queried individually.
    """
    from scipy.spatial import KDTree

    tree: Any = KDTree(target.corners.T * spacing_mm, 64, compact_nodes=False, balanced_tree=False)
    for size in _BLOCK_VOXELS:
        blocks = corners // size
        block_ids = np.ravel_multi_index(tuple(blocks), tuple(blocks.max(axis=1) + 1))
        _, first_indices, block_indices = np.unique(
            block_ids, return_index=True, return_inverse=True
        )
        centre_offset = (size - 1) / 2
        centre_distances = tree.query(
            (blocks[:, first_indices].T * size + centre_offset) * spacing_mm
        )[0][block_indices]
        max_errors = np.sqrt(spacing_mm**2 @ (corners - blocks * size - centre_offset) ** 2) + 1e-9
        lower_bounds, upper_bounds = centre_distances - max_errors, centre_distances + max_errors
        is_nearer = upper_bounds < _compute_weighted_percentile(lower_bounds, areas, target_area)
        is_undecided = ~is_nearer & (
            lower_bounds <= _compute_weighted_percentile(upper_bounds, areas, target_area)
        )
        target_area -= areas[is_nearer].sum()
        corners, areas = corners[:, is_undecided], areas[is_undecided]
    return _compute_weighted_percentile(tree.query(corners.T * spacing_mm)[0], areas, target_area)


def _compute_weighted_percentile(
    values: np.ndarray, weights: np.ndarray, target_area: float
) -> float:
    """Return the smallest of `values` at which the cumulative weight reaches `target_area`."""
    order = np.argsort(values, kind="stable")
    rank = np.searchsorted(np.cumsum(weights[order]), target_area)
    return float(values[order[min(int(rank), len(order) - 1)]])


def _compute_element_areas(spacing: Sequence[float]) -> np.ndarray:
    """Return the area in mm² of the surface element for each of the 256 corner codes."""
    codes, normals = _build_triangle_table()
    scaled_normals = normals * np.prod(spacing) / np.array(spacing)
    return np.bincount(codes, np.linalg.norm(scaled_normals, axis=1), minlength=256)


@cache
def _build_triangle_table() -> tuple[np.ndarray, np.ndarray]:
    """Return each marching-cubes triangle's corner code, and its normal scaled to its area."""
    from skimage.measure import marching_cubes

    codes, triangles = [], []
    for code in range(1, 255):
        cube = (code >> np.arange(8) & 1).reshape(2, 2, 2)
        # An ambiguous cube is triangulated around its minority corners.
        cube = 1 - cube if cube.sum() > 4 else cube
        vertices, faces, _, _ = marching_cubes(cube, 0.5, method="lorensen")
        codes += [code] * len(faces)
        triangles.append(vertices[faces])
    a, b, c = np.concatenate(triangles, dtype=float).transpose(1, 0, 2)
    return np.array(codes), np.cross(b - a, c - a) / 2
