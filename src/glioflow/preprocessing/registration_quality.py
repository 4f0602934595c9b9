"""Whether a registered scan shows the reference scan's anatomy at the same position."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import SimpleITK as sitk

from glioflow.imaging.volume import Volume
from glioflow.preprocessing.brain import Brain
from glioflow.preprocessing.resampling import resample_volume, shrink_volume, to_itk_image

MIN_COVERAGE = 0.75
MIN_PEAK_PROMINENCE = 0.55
"""On training patients, failed registrations reached at most 0.5."""

_SHIFT_VOXELS = 3
_LOCAL_MEAN_RADIUS = 2
_HISTOGRAM_BINS = 16
_MIN_SAMPLE_COUNT = 200


@dataclass(frozen=True)
class RegistrationQuality:
    coverage: float
    """The fraction of the brain's interior in which the scan has signal."""
    peak_prominence: float
    """The mean fraction of the mutual information that a 6 mm shift along an axis removes."""

    @property
    def problem(self) -> str | None:
        """The cause and the fix, to follow the scan's name, or None if the scan is registered."""
        if self.coverage < MIN_COVERAGE:
            return (
                f"covers {self.coverage:.0%} of the brain, below the minimum of "
                f"{MIN_COVERAGE:.0%}. Provide a scan of the whole brain"
            )
        if self.peak_prominence < MIN_PEAK_PROMINENCE:
            return (
                f"does not match its anatomy (peak prominence {self.peak_prominence:.2f}, below "
                f"the minimum of {MIN_PEAK_PROMINENCE}). Check that both scans are of one "
                "patient, and that the orientation and spacing in their headers are right"
            )
        return None


def find_registration_problems(
    scans: Mapping[str, Volume], reference: str, brain: Brain
) -> dict[str, str]:
    """Return the problem of each scan that matches neither `reference` nor a scan that does.

    T1ce and FLAIR can share little detail, while both match T2.
    """
    problems: dict[str, str] = {}
    pending, confirmed = [name for name in scans if name != reference], [reference]
    for anchor in confirmed:  # The list grows in the loop.
        for name in pending.copy():
            if problem := measure_registration(scans[anchor], scans[name], brain).problem:
                problems.setdefault(name, problem)
            else:
                pending.remove(name)
                confirmed.append(name)
    return {name: problems[name] for name in pending}


def measure_registration(reference: Volume, scan: Volume, brain: Brain) -> RegistrationQuality:
    """Compare two scans in common coordinates, away from the surface, which any two heads share."""
    interior = brain.get_region(min_depth=_SHIFT_VOXELS + 1)
    fixed, moving = (
        resample_volume(shrink_volume(volume, brain.spacing_mm), interior.grid)
        for volume in (reference, scan)
    )
    covered = interior.voxels & (moving.voxels != 0)
    coverage = int(covered.sum()) / max(int(interior.voxels.sum()), 1)
    if np.count_nonzero(covered) < _MIN_SAMPLE_COUNT:
        return RegistrationQuality(coverage, 0)
    fixed_bins, moving_bins = (_quantize_detail(volume, covered) for volume in (fixed, moving))
    peak = _compute_mutual_information(fixed_bins[covered], moving_bins[covered])
    shifted = fmean(
        _compute_mutual_information(np.roll(fixed_bins, shift, axis)[covered], moving_bins[covered])
        for axis in range(3)
        for shift in (-_SHIFT_VOXELS, _SHIFT_VOXELS)
    )
    return RegistrationQuality(coverage, 1 - shifted / peak if peak > 0 else 0)


def _quantize_detail(scan: Volume, mask: np.ndarray) -> np.ndarray:
    """Bin `scan` minus its local mean. A tumour or a bias field also matches when shifted."""
    local_mean = sitk.BoxMean(to_itk_image(scan), [_LOCAL_MEAN_RADIUS] * 3)
    voxels = scan.voxels - sitk.GetArrayViewFromImage(local_mean).T
    low, high = np.percentile(voxels[mask], [0.5, 99.5]).tolist()
    bins = (voxels - low) * (_HISTOGRAM_BINS / (high - low or 1))
    return bins.clip(0, _HISTOGRAM_BINS - 1).astype(np.uint8)


def _compute_mutual_information(first_bins: np.ndarray, second_bins: np.ndarray) -> float:
    pairs = first_bins * _HISTOGRAM_BINS + second_bins
    joint = np.bincount(pairs, minlength=_HISTOGRAM_BINS**2).reshape(_HISTOGRAM_BINS, -1) / len(
        pairs
    )
    independent = np.outer(joint.sum(axis=1), joint.sum(axis=0))
    is_observed = joint > 0
    return float(joint[is_observed] @ np.log(joint[is_observed] / independent[is_observed]))
