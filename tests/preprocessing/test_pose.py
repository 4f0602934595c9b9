from dataclasses import replace

import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

from glioflow.imaging.grid import Grid
from glioflow.imaging.labels import SCHEMES
from glioflow.imaging.volume import Volume
from glioflow.preprocessing.pose import LONG_AXIS_PITCH_DEGREES, compute_rotation_degrees
from glioflow.preprocessing.raw_case import preprocess_raw_scans

GRID = Grid((60, 70, 60), from_matvec(np.eye(3) * 3, [-90, -105, -90]))


def make_tilted_brain(rotation):
    """Return a left-right symmetric brain, rotated out of the standard pose by `rotation`."""
    points = np.moveaxis(np.indices(GRID.shape), 0, -1).reshape(-1, 3)
    pitch = Rotation.from_euler("x", LONG_AXIS_PITCH_DEGREES, degrees=True)
    x, y, z = (rotation * pitch).inv().apply(apply_affine(GRID.affine, points)).T
    texture = 3 + np.cos(x / 9) * np.sin(y / 13 + 1) + np.sin(z / 11 + y / 30)
    voxels = texture * ((x / 55) ** 2 + (y / 72) ** 2 + (z / 50) ** 2 < 1)
    return Volume(voxels.reshape(GRID.shape), GRID)


def preprocess_scan(scan):
    return preprocess_raw_scans("case", {"t1": scan}, SCHEMES["brats2021"])


@pytest.mark.parametrize("degrees", [(30, 5, 0), (-15, 18, -20)])
def test_a_tilted_brain_is_rotated_to_the_standard_pose(degrees):
    rotation = Rotation.from_euler("xyz", degrees, degrees=True)

    aligned = preprocess_scan(make_tilted_brain(rotation))

    assert compute_rotation_degrees(aligned.transforms["t1"][:3, :3] @ rotation.as_matrix()) < 2
    assert (aligned.case.grid.orientation, aligned.case.grid.spacing) == ("LPS", (1, 1, 1))


def test_a_slight_tilt_is_not_worth_an_interpolation():
    scan = make_tilted_brain(Rotation.from_euler("z", 8, degrees=True))

    assert np.array_equal(preprocess_scan(scan).case.scans["t1"].voxels, scan.voxels)


def test_a_phantom_keeps_its_pose():
    scan = replace(make_tilted_brain(Rotation.from_euler("x", 30, degrees=True)), synthetic=True)

    assert preprocess_scan(scan).summary.pose_rotation_degrees == 0
