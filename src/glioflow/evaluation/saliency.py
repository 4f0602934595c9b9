"""Saliency checks: whether a Grad-CAM heatmap localizes the tumour and depends on the weights.

All metrics are computed inside the brain, so that avoiding the background does not raise them.
"""

from functools import reduce
from statistics import fmean

import numpy as np
from pydantic import BaseModel, Field

from glioflow.imaging.case import Case
from glioflow.imaging.mask import Mask, compute_dice
from glioflow.imaging.volume import Volume


class LocalizationMetrics(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """How well the heatmap and mask from one set of weights localize the whole tumour."""

    pointing: float
    """The pointing game: the fraction of the heatmap's maximum voxels that are in the tumour."""
    tumour_fraction: float = Field(alias="share")
    """The fraction of the heatmap's sum that is in the tumour."""
    dice: float


class SaliencyResult(BaseModel, frozen=True):
    id: str
    chance: float
    """The tumour's fraction of the brain: a uniform heatmap's `pointing` and `tumour_fraction`."""
    trained: LocalizationMetrics
    randomised: LocalizationMetrics
    correlation: float
    """Pearson's r between the trained and randomised heatmaps; 0 if either is constant."""

    @classmethod
    def from_outputs(
        cls, case: Case, trained: tuple[Volume, Mask], randomised: tuple[Volume, Mask]
    ) -> SaliencyResult:
        """Score the (heatmap, mask) outputs of both networks on the labelled `case`."""
        assert case.truth is not None
        whole_tumour = case.truth.get_region_mask("wt")
        brain_mask = reduce(np.logical_or, (scan.voxels for scan in case.scans.values()))
        # Volumes are in Fortran order, like their files, so `.T` makes the access contiguous.
        is_tumour = whole_tumour.T[brain_mask.T]
        heatmaps = [
            heatmap.voxels.T[brain_mask.T].astype(float) for heatmap, _ in (trained, randomised)
        ]

        def compute_localization(heatmap: np.ndarray, mask: Mask) -> LocalizationMetrics:
            return LocalizationMetrics(
                pointing=is_tumour[heatmap == heatmap.max()].mean(),
                tumour_fraction=np.average(is_tumour, weights=heatmap if heatmap.any() else None),
                dice=compute_dice(mask.get_region_mask("wt"), whole_tumour),
            )

        return cls(
            id=case.id,
            chance=is_tumour.mean(),
            trained=compute_localization(heatmaps[0], trained[1]),
            randomised=compute_localization(heatmaps[1], randomised[1]),
            correlation=np.corrcoef(*heatmaps)[0, 1] if all(map(np.ptp, heatmaps)) else 0,
        )


class SaliencySummary(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """Saliency results for one case each of some test patients with a tumour, and their means."""

    results: list[SaliencyResult] = Field(alias="checks")
    heatmap_uri: str = Field(alias="maps")
    """The directory or s3:// prefix that contains `<case>.nii.gz` for each heatmap."""

    @property
    def chance(self) -> float:
        return fmean(result.chance for result in self.results)

    @property
    def correlation(self) -> float:
        return fmean(result.correlation for result in self.results)

    @property
    def trained(self) -> LocalizationMetrics:
        return _average_localization([result.trained for result in self.results])

    @property
    def randomised(self) -> LocalizationMetrics:
        return _average_localization([result.randomised for result in self.results])

    @property
    def p_value(self) -> float:
        """The probability that one random brain voxel per case hits at least as many tumours."""
        hit_count_probabilities = reduce(
            np.convolve, (np.array([1 - result.chance, result.chance]) for result in self.results)
        )
        hit_count = int(sum(result.trained.pointing for result in self.results))
        return float(hit_count_probabilities[hit_count:].sum())


def _average_localization(localizations: list[LocalizationMetrics]) -> LocalizationMetrics:
    return LocalizationMetrics(
        **{
            name: fmean(getattr(localization, name) for localization in localizations)
            for name in LocalizationMetrics.model_fields
        }
    )
