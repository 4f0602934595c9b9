"""The metrics of one case, as defined by the BraTS challenges."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from glioflow.evaluation.metrics.lesionwise import DILATIONS, compute_lesionwise_metrics
from glioflow.evaluation.metrics.overlap import ConfusionCounts
from glioflow.evaluation.metrics.surface_distance import compute_hd95
from glioflow.imaging.grid import Grid, find_bounding_box
from glioflow.imaging.labels import REGIONS, compute_region_mask
from glioflow.imaging.mask import Mask


class RegionMetrics(BaseModel, frozen=True, defer_build=True):
    """Each metric by region. Distances are in millimetres."""

    dice: dict[str, float]
    hd95: dict[str, float]
    sensitivity: dict[str, float] = {}
    specificity: dict[str, float] = {}
    precision: dict[str, float] = {}
    lesion_dice: dict[str, float] = {}
    lesion_hd95: dict[str, float] = {}


METRIC_NAMES = tuple(RegionMetrics.model_fields)


class CaseScore(RegionMetrics, frozen=True):
    """The metrics of a case, or of a patient after averaging over time points."""

    id: str
    patient: str
    grade: str | None = None
    site: str | None = None
    true_ml: dict[str, float] = {}
    predicted_ml: dict[str, float] = {}


def compute_case_metrics(
    predicted: Mask, truth: Mask, case_id: str = "case", regions: Sequence[str] = tuple(REGIONS)
) -> CaseScore:
    """Score `predicted` against `truth`. Their label schemes and axis orders may differ.

    A region that `predicted` does not assess has no score.
    """
    regions = [region for region in regions if region not in predicted.unassessed_regions]
    predicted_labels, true_labels = _crop_pair(
        predicted.reorient_to(truth.volume).label_map, truth.label_map
    )
    by_region = {
        region: _score_region(
            *_crop_pair(
                compute_region_mask(predicted_labels, region),
                compute_region_mask(true_labels, region),
            ),
            truth.grid,
        )
        for region in regions
    }
    metrics = {
        name: {region: by_region[region][name] for region in regions}
        for name in by_region[regions[0]]
    }
    return CaseScore.model_validate({"id": case_id, "patient": case_id, **metrics})


def _crop_pair(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Crop both arrays to their joint bounding box, with a margin for lesion dilation."""
    box = find_bounding_box(np.logical_or(first, second)) or (slice(0, 1),) * 3
    box = tuple(slice(max(extent.start - DILATIONS, 0), extent.stop + DILATIONS) for extent in box)
    return np.ascontiguousarray(first[box]), np.ascontiguousarray(second[box])


def _score_region(predicted: np.ndarray, truth: np.ndarray, grid: Grid) -> dict[str, float]:
    counts = ConfusionCounts.from_masks(predicted, truth, math.prod(grid.shape))
    if counts.predicted and counts.true:
        distance = compute_hd95(predicted, truth, grid.spacing)
    elif counts.predicted or counts.true:
        distance = math.hypot(*np.multiply(grid.shape, grid.spacing))
    else:
        distance = 0.0
    lesion_dice, lesion_hd95 = compute_lesionwise_metrics(
        predicted, truth, grid.spacing, (counts.dice, distance)
    )
    return {
        "dice": counts.dice,
        "hd95": distance,
        "sensitivity": counts.sensitivity,
        "specificity": counts.specificity,
        "precision": counts.precision,
        "lesion_dice": lesion_dice,
        "lesion_hd95": lesion_hd95,
        "true_ml": counts.true * grid.voxel_ml,
        "predicted_ml": counts.predicted * grid.voxel_ml,
    }
