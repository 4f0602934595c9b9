"""Rigid registration by Mattes mutual information, from coarse to fine."""

from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk
from nibabel.affines import apply_affine, from_matvec

from glioflow.imaging.volume import Volume
from glioflow.preprocessing.brain import Brain
from glioflow.preprocessing.resampling import (
    resample_volume,
    shrink_volume,
    to_itk_image,
    transform_volume,
)

_METRIC_MIN_DEPTH = -4
"""The metric covers the brain and skull. The neck, jaw and eyes do not move rigidly with them."""
_CAPTURE_RANGE = 0.15
"""Initial translations that differ by less, in brain radii, converge to the same result."""
_SEARCH_DEGREES = 25
_HISTOGRAM_BINS = 32
_MAX_ITERATIONS = 100


@dataclass(frozen=True)
class _Level:
    """Lengths are in units of the brain's radius, about 70 mm."""

    spacing: float
    sigma: float
    sample_count: int
    initial_step: float
    final_step: float
    is_masked: bool = True

    def make_image(self, volume: Volume) -> sitk.Image:
        image = to_itk_image(shrink_volume(volume, self.spacing))
        return sitk.SmoothingRecursiveGaussian(image, self.sigma) if self.sigma else image


# Blurred this much, a T2 scan has no contrast but the outline of the head.
_HEAD_LEVEL = _Level(0.1, 0.07, 3_000, initial_step=0.12, final_step=0.01, is_masked=False)
_COARSE_LEVEL = _Level(0.06, 0.03, 4_000, initial_step=0.05, final_step=0.004)
_FINE_LEVEL = _Level(0.03, 0, 15_000, initial_step=0.01, final_step=0.0008)


class RigidRegistration:
    """The registration of other scans to `reference`. It is deterministic and thread-safe."""

    def __init__(self, reference: Volume, brain: Brain) -> None:
        self._brain = brain
        # In these coordinates, a step of 1 in any parameter moves the surface by about 1.
        scale = 1 / brain.radius_mm
        self._normalization = from_matvec(np.eye(3) * scale, -brain.points.mean(axis=0) * scale)
        self._metric_mask = transform_volume(
            brain.get_region(_METRIC_MIN_DEPTH), self._normalization
        )
        shrunk = shrink_volume(reference, brain.spacing_mm)
        self._reference_centroid = _compute_centroid(shrunk)
        self._head = self._normalize(shrunk)
        self._cropped_head = self._normalize(resample_volume(shrunk, brain.depth.grid))

    def estimate_transform(self, scan: Volume, is_coarse: bool = False) -> np.ndarray:
        """Return the 4×4 matrix from the coordinates of the reference to those of `scan`."""
        shrunk = shrink_volume(scan, self._brain.spacing_mm)
        # Centroids correct a wrong header, and headers correct for a different field of view.
        offset = (_compute_centroid(shrunk) - self._reference_centroid) / self._brain.radius_mm
        candidates = [sitk.Euler3DTransform((0, 0, 0), 0, 0, 0, offset.tolist())]
        if np.linalg.norm(offset) > _CAPTURE_RANGE:
            candidates.append(sitk.Euler3DTransform())
        moving = self._normalize(shrunk)
        candidates = self._optimize(moving, candidates, _HEAD_LEVEL)
        return self._refine(moving, candidates, is_coarse)

    def search_transform(self, scan: Volume, brain_centroid: np.ndarray) -> np.ndarray:
        """Like `estimate_transform`, from seven rotations about the `brain_centroid` of `scan`."""
        offset = apply_affine(self._normalization, brain_centroid).tolist()
        angles = np.radians(_SEARCH_DEGREES) * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
        candidates = [sitk.Euler3DTransform((0, 0, 0), *row, offset) for row in angles.tolist()]
        moving = self._normalize(shrink_volume(scan, self._brain.spacing_mm))
        return self._refine(moving, candidates, is_coarse=False)

    def _refine(
        self, moving: Volume, candidates: list[sitk.Euler3DTransform], is_coarse: bool
    ) -> np.ndarray:
        for level in (_COARSE_LEVEL,) if is_coarse else (_COARSE_LEVEL, _FINE_LEVEL):
            candidates = self._optimize(moving, candidates, level)[:1]
        rotation, translation = candidates[0].GetMatrix(), candidates[0].GetTranslation()
        matrix = from_matvec(np.reshape(rotation, (3, 3)), translation)
        return np.linalg.solve(self._normalization, matrix @ self._normalization)

    def _normalize(self, scan: Volume) -> Volume:
        """Clip vessels and fat, which would leave the brain few of the histogram's bins."""
        sample = scan.voxels[::2, ::2, ::2]
        sample = sample[sample > sample.mean()]
        voxels = scan.voxels.clip(max=np.percentile(sample, 99)) if sample.size else scan.voxels
        return transform_volume(replace(scan, voxels=voxels), self._normalization)

    def _optimize(
        self, moving: Volume, transforms: list[sitk.Euler3DTransform], level: _Level
    ) -> list[sitk.Euler3DTransform]:
        """Optimise each of `transforms` in place, and return them with the best metric first."""
        fixed_image = level.make_image(self._cropped_head if level.is_masked else self._head)
        moving_image = level.make_image(moving)
        method = sitk.ImageRegistrationMethod()
        # With several work units, the order of summation and so the result vary between runs.
        method.SetNumberOfThreads(1)
        method.SetNumberOfWorkUnits(1)
        method.SetMetricAsMattesMutualInformation(_HISTOGRAM_BINS)
        method.SetMetricSamplingStrategy(method.RANDOM)
        fraction = level.sample_count / fixed_image.GetNumberOfPixels()
        if level.is_masked:
            method.SetMetricFixedMask(to_itk_image(self._metric_mask))
            fraction /= self._metric_mask.voxels.mean()
        method.SetMetricSamplingPercentage(min(float(fraction), 1), seed=1)
        method.MetricUseFixedImageGradientFilterOff()
        method.MetricUseMovingImageGradientFilterOff()
        method.SetInterpolator(sitk.sitkLinear)
        method.SetOptimizerAsRegularStepGradientDescent(
            level.initial_step,
            level.final_step,
            _MAX_ITERATIONS,
            relaxationFactor=0.6,
            gradientMagnitudeTolerance=1e-8,
        )

        def optimize_transform(transform: sitk.Euler3DTransform) -> float:
            method.SetInitialTransform(transform, inPlace=True)
            try:
                method.Execute(fixed_image, moving_image)
            except RuntimeError:  # The images do not overlap, which the caller's check reports.
                return np.inf
            return float(method.GetMetricValue())

        return sorted(transforms, key=optimize_transform)


def _compute_centroid(scan: Volume) -> np.ndarray:
    """Return the centroid of the voxels that are brighter than the mean, which are the head."""
    sample = scan.voxels[::2, ::2, ::2]
    foreground = np.argwhere(sample >= sample.mean(dtype=float))
    return apply_affine(scan.grid.affine, 2 * foreground.mean(axis=0))
