"""The rotation of a brain into the pose of the BraTS scans, from its symmetry and shape alone."""

from dataclasses import replace

import numpy as np
from nibabel.affines import from_matvec

from glioflow.imaging.volume import Volume
from glioflow.preprocessing.brain import Brain
from glioflow.preprocessing.registration import RigidRegistration
from glioflow.preprocessing.resampling import resample_volume, shrink_volume, transform_volume

LONG_AXIS_PITCH_DEGREES = 20.0
"""The elevation of the front of the brain's long axis: the mean of 48 BraTS training patients."""


def estimate_pose(reference: Volume, brain: Brain) -> np.ndarray:
    """Return the rigid 4×4 matrix from the coordinates of `reference` to the standard pose.

    In that pose the centroid is the origin, the plane of symmetry is sagittal, and the long axis
    has the pitch `LONG_AXIS_PITCH_DEGREES`.
    """
    centroid = brain.points.mean(axis=0)
    right = _estimate_symmetry_normal(reference, brain, centroid)
    projected = (brain.points - centroid) @ (np.eye(3) - np.outer(right, right))
    long_axis = np.linalg.eigh(projected.T @ projected).eigenvectors[:, -1]
    long_axis *= np.copysign(1, long_axis[1])
    pitch = np.radians(LONG_AXIS_PITCH_DEGREES)
    anterior = np.cos(pitch) * long_axis - np.sin(pitch) * np.cross(right, long_axis)
    rotation = np.array([right, anterior, np.cross(right, anterior)])
    return from_matvec(rotation, -rotation @ centroid)


def compute_rotation_degrees(transform: np.ndarray) -> float:
    """Return the angle by which the rigid `transform` rotates about its axis."""
    return float(np.degrees(np.arccos(np.clip((np.trace(transform[:3, :3]) - 1) / 2, -1, 1))))


def _estimate_symmetry_normal(reference: Volume, brain: Brain, centroid: np.ndarray) -> np.ndarray:
    """Register the brain to its mirror image, and return the normal of the resulting reflection."""
    image = resample_volume(shrink_volume(reference, brain.spacing_mm), brain.depth.grid)
    image = replace(image, voxels=image.voxels * brain.get_region(min_depth=0).voxels)
    mirror = from_matvec(np.diag([-1.0, 1, 1]), [2 * centroid[0], 0, 0])
    registration = RigidRegistration(image, brain)
    transform = registration.estimate_transform(transform_volume(image, mirror), is_coarse=True)
    reflection = (mirror @ transform)[:3, :3]
    normal = np.linalg.eigh(reflection + reflection.T).eigenvectors[:, 0]
    return normal * np.copysign(1, normal[0])
