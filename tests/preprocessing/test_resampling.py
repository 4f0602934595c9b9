import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

from glioflow.imaging.grid import Grid, reorient_array
from glioflow.imaging.volume import Volume
from glioflow.preprocessing.resampling import (
    get_corner_points,
    make_enclosing_grid,
    resample_labels,
    resample_volume,
    resize_grid,
    shrink_volume,
)
from tests.imaging.strategies import orientations


@st.composite
def draw_grid(draw):
    """An oblique, sheared and anisotropic grid of either handedness, centred near the origin."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = tuple(rng.integers(10, 20, 3).tolist())
    matrix = Rotation.random(rng=rng).as_matrix() * rng.uniform(0.5, 3, 3) * rng.choice([-1, 1], 3)
    matrix[:, 2] += 0.1 * matrix[:, 0]
    return Grid(shape, from_matvec(matrix, rng.uniform(-1, 1, 3) - matrix @ shape / 2))


def get_points(grid):
    return apply_affine(grid.affine, np.moveaxis(np.indices(grid.shape), 0, -1))


def make_ramp(grid):
    """Return a linear function of position, which linear interpolation reproduces exactly."""
    return Volume((get_points(grid) @ [1, -2, 3] + 500).astype(np.float32), grid)


@given(draw_grid(), draw_grid())
def test_resampling_keeps_values_at_their_positions(source, target):
    resampled = resample_volume(make_ramp(source), target).voxels

    indices = apply_affine(np.linalg.inv(source.affine), get_points(target))
    is_inside = ((indices >= 0) & (indices <= np.subtract(source.shape, 1))).all(axis=-1)
    is_outside = ((indices < -0.51) | (indices > np.subtract(source.shape, 0.49))).any(axis=-1)
    assert is_inside.any()
    assert resampled[is_inside] == pytest.approx(make_ramp(target).voxels[is_inside], abs=1e-2)
    assert not resampled[is_outside].any()


@given(draw_grid(), st.floats(0.5, 6))
def test_shrinking_keeps_values_at_their_positions(grid, spacing_mm):
    shrunk = shrink_volume(make_ramp(grid), spacing_mm)

    assert np.allclose(shrunk.voxels, make_ramp(shrunk.grid).voxels, atol=1e-2)
    assert min(shrunk.grid.spacing) > spacing_mm / 2.5


@given(draw_grid(), draw_grid())
def test_resizing_keeps_the_field_of_view(grid, other):
    assert np.allclose(get_corner_points(resize_grid(grid, other.shape)), get_corner_points(grid))


@given(draw_grid())
def test_an_enclosing_grid_is_lps_and_contains_the_points(grid):
    points = get_corner_points(grid)
    enclosing = make_enclosing_grid(points, spacing_mm=2, margin_mm=4)

    indices = apply_affine(np.linalg.inv(enclosing.affine), points)
    assert enclosing.orientation == "LPS"
    assert (indices >= 2).all()
    assert (indices <= np.subtract(enclosing.shape, 3)).all()


@given(draw_grid(), orientations)
def test_labels_are_unchanged_by_a_reorientation(grid, orientation):
    labels = np.zeros(grid.shape, np.uint8)
    labels[:7, 2:9, 3:] = np.random.default_rng(0).choice([0, 1, 4], labels[:7, 2:9, 3:].shape)
    target = grid.to_orientation(orientation)

    resampled = resample_labels(Volume(labels, grid), target)

    assert np.array_equal(resampled.voxels, reorient_array(labels, grid.orientation, orientation))


def test_interpolating_labels_invents_none_between_them():
    grid = Grid((4, 4, 4), np.diag([3.0, 3, 3, 1]))
    labels = np.ones(grid.shape, np.uint8)
    labels[2:] = 4

    resampled = resample_labels(Volume(labels, grid), resize_grid(grid, (12, 12, 12))).voxels

    assert (resampled[:6] == 1).all()
    assert (resampled[6:] == 4).all()
