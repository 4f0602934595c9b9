"""Input drift: the distance of new cases from a model's training cases in a small feature space."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from pydantic import Field

from glioflow.imaging.case import MODALITIES
from glioflow.imaging.normalization import QUANTIZED_STEPS_PER_SD, PreprocessedCase
from glioflow.storage.documents import VersionedDocument

_STATISTICS = ("detail", "anisotropy", "noise", "contrast", "skew")
FEATURE_NAMES = tuple(f"{modality} {name}" for name in _STATISTICS for modality in MODALITIES)

DRIFT_THRESHOLD = 1.6
"""The lowest score that held-out training patients exceeded in only 1% of random samples."""
MIN_DRIFT_CASES = 5
MIN_REFERENCE_CASES = 10

# Cap the sample size in the score, or enough cases would flag a negligible shift.
_MAX_EFFECTIVE_CASES = 20
_SHRINKAGE = 0.3
_SAMPLED_VOXELS = 30_000
_EPSILON = 0.1 / QUANTIZED_STEPS_PER_SD


class DriftResult(VersionedDocument):
    """The drift of a set of cases from a model's training cases."""

    cases: int
    score: float
    """The shift of the mean relative to that expected by chance: about 1 without drift."""
    flagged: bool | None
    """None if there are too few new or training cases to decide."""
    shifts: dict[str, float]
    """The largest feature shifts, in standard deviations of the training cases."""

    def __str__(self) -> str:
        summary = f"score {self.score:.1f} over {self.cases} cases, threshold {DRIFT_THRESHOLD}"
        if self.flagged is None:
            return f"Too few cases to judge drift ({summary})."
        if not self.flagged:
            return f"No drift from the training scans ({summary})."
        shifts = ", ".join(f"{name} {shift:+.1f} SD" for name, shift in self.shifts.items())
        return f"The scans have drifted from the training scans ({summary}): {shifts}."


class DriftReference(VersionedDocument):
    """The feature distribution of a model's training cases. It contains no per-case data."""

    case_count: int = Field(alias="cases")
    mean: list[float]
    covariance: list[list[float]]
    mean_squared_distance: float = Field(alias="spread")
    """The mean leave-one-out squared Mahalanobis distance of the training cases."""

    @classmethod
    def from_cases(cls, cases: Iterable[PreprocessedCase]) -> Self:
        return cls.from_features([extract_drift_features(case) for case in cases])

    @classmethod
    def from_features(cls, features: Sequence[np.ndarray]) -> Self:
        matrix = np.array(features)
        matrix = _impute_missing(matrix, np.ma.masked_invalid(matrix).mean(axis=0).filled(0))
        mean, covariance = _estimate_moments(matrix)
        distances = [
            _compute_squared_mahalanobis(
                vector, *_estimate_moments(np.delete(matrix, index, axis=0))
            )
            for index, vector in enumerate(matrix if len(matrix) > 1 else [])
        ]
        mean_distance = max(float(np.mean(distances or 0)), 1.0)
        return cls(
            case_count=len(matrix),
            mean=mean,
            covariance=covariance,
            mean_squared_distance=mean_distance,
        )

    def compute_drift(self, features: Sequence[np.ndarray]) -> DriftResult:
        """Return the drift of one or more cases, given as `extract_drift_features` vectors."""
        mean, covariance = np.array(self.mean), np.array(self.covariance)
        # A modality that no training case had has the mean 0, and nothing to drift from.
        matrix = np.where(mean == 0, 0, _impute_missing(np.array(features), mean))
        case_count, sample_mean = len(features), matrix.mean(axis=0)
        expected_distance = self.mean_squared_distance * (
            1 / min(case_count, _MAX_EFFECTIVE_CASES) + 1 / self.case_count
        )
        score = (
            _compute_squared_mahalanobis(sample_mean, mean, covariance) / expected_distance
        ) ** 0.5
        has_enough_cases = case_count >= MIN_DRIFT_CASES and self.case_count >= MIN_REFERENCE_CASES
        shifts = (sample_mean - mean) / np.sqrt(covariance.diagonal())
        return DriftResult(
            cases=case_count,
            score=score,
            flagged=score > DRIFT_THRESHOLD if has_enough_cases else None,
            shifts={
                FEATURE_NAMES[index]: shifts[index] for index in np.argsort(-np.abs(shifts))[:3]
            },
        )


def extract_drift_features(case: PreprocessedCase) -> np.ndarray:
    """Return the `FEATURE_NAMES` vector of `case`, which reflects acquisition, not anatomy.

    The features of a missing modality are NaN.
    """
    packed = np.ascontiguousarray(case.quantized).view(np.uint32).ravel()
    step = max(1, packed.size // _SAMPLED_VOXELS)
    centres = np.arange(0, packed.size, step)
    centres += np.random.default_rng(0).integers(step, size=len(centres))
    centres = centres[packed.take(centres, mode="clip") != 0]
    strides = np.array([case.shape[1] * case.shape[2], case.shape[2], 1])
    offsets = np.stack([-strides, 0 * strides, strides])
    # Shape: [previous, centre or next voxel; axis; sample; modality].
    quantized = packed.take(centres + offsets[..., None], mode="clip")[..., None].view(np.uint8)
    inside = quantized.all(axis=(0, 1))
    statistics = [
        _compute_statistics(quantized[..., channel][..., inside[:, channel]])
        for channel in range(len(MODALITIES))
    ]
    is_missing = inside.any() & ~inside.any(axis=0)
    return np.where(is_missing, np.nan, np.array(statistics).T).ravel()


def _impute_missing(features: np.ndarray, mean: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(features), mean, features)


def _compute_statistics(quantized: np.ndarray) -> list[float]:
    if quantized.size == 0:
        return [0.0] * len(_STATISTICS)
    before, centre, after = quantized.astype(np.float32) / QUANTIZED_STEPS_PER_SD
    gradient = np.abs(after - before).mean(axis=1) + _EPSILON
    curvature = np.abs(after + before - 2 * centre).mean(axis=1) + _EPSILON
    values = centre[0] - centre[0].mean()
    return [
        np.log(gradient.mean()),
        np.log(curvature.max() / curvature.min()),
        np.log(curvature.mean() / gradient.mean()),
        np.log(np.abs(values).mean() + _EPSILON),
        np.tanh(values).mean(),
    ]


def _estimate_moments(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and a shrunk covariance: a few dozen cases cannot estimate all its terms."""
    covariance = np.cov(features.T, bias=True)
    variances = np.diag(covariance.diagonal() * _SHRINKAGE + _EPSILON**2)
    return features.mean(axis=0), covariance * (1 - _SHRINKAGE) + variances


def _compute_squared_mahalanobis(
    vector: np.ndarray, mean: np.ndarray, covariance: np.ndarray
) -> float:
    return float((vector - mean) @ np.linalg.solve(covariance, vector - mean))
