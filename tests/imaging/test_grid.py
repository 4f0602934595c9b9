import nibabel
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from glioflow.imaging.grid import Grid, find_bounding_box, reorient_array
from tests.imaging.strategies import orientations


@given(orientations, st.tuples(*(st.integers(0, n - 1) for n in (3, 4, 5))))
def test_reorientation_preserves_patient_coordinates(orientation, index):
    grid = Grid((3, 4, 5), nibabel.affines.from_matvec(np.diag([-1, -2, 3]), [7, 8, 9]))
    voxels = np.zeros(grid.shape)
    voxels[index] = 1
    reoriented_grid = grid.to_orientation(orientation)
    (reoriented_index,) = np.argwhere(reorient_array(voxels, "LPS", orientation))
    assert reoriented_grid.orientation == orientation
    np.testing.assert_allclose(
        reoriented_grid.affine @ [*reoriented_index, 1], grid.affine @ [*index, 1]
    )


@given(st.integers(0, 10**6), st.sampled_from("CF"))
def test_bounding_box_is_minimal(seed, order):
    voxels = np.asarray(np.random.default_rng(seed).random((5, 6, 7)) < 0.01, order=order)
    indices = np.argwhere(voxels)
    expected = (
        tuple(map(slice, indices.min(0), indices.max(0) + 1, strict=True)) if len(indices) else None
    )
    assert find_bounding_box(voxels) == expected
