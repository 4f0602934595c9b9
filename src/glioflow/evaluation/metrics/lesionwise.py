"""The lesion-wise metrics of BraTS 2023, which weight every lesion equally regardless of size."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import cc3d
import numpy as np

from glioflow.evaluation.metrics.surface_distance import compute_hd95
from glioflow.imaging.grid import Box, find_bounding_box
from glioflow.imaging.mask import compute_dice

DILATIONS = 3
MAX_IGNORED_VOLUME_MM3 = 50
PENALTY_MM = 374.0
# Up to this many components, finding each bounding box separately is faster than one pass.
_MAX_SEPARATE_BOXES = 8


class _Components:
    """The 26-connected components of a mask, labelled from 1."""

    def __init__(self, mask: np.ndarray) -> None:
        self.labels, self.count = cc3d.connected_components(mask, connectivity=26, return_N=True)

    def get_box(self, label: int) -> Box:
        if self.count > _MAX_SEPARATE_BOXES:
            return self._boxes[label]
        return find_bounding_box(self.labels == label) or ()

    @cached_property
    def _boxes(self) -> Sequence[Box]:
        return cc3d.statistics(self.labels)["bounding_boxes"]


def compute_lesionwise_metrics(
    predicted: np.ndarray,
    truth: np.ndarray,
    spacing: Sequence[float],
    whole_mask_metrics: tuple[float, float],
) -> tuple[float, float]:
    """Return the mean Dice and HD95 over ground-truth and false-positive lesions.

    `whole_mask_metrics` is the Dice and HD95 of the full masks, reused if there is only one lesion.
    """
    predicted_components, dilated_lesions = _Components(predicted), _Components(_dilate_mask(truth))
    matched_labels: set[int] = set()
    scores = []
    for lesion_label in range(1, dilated_lesions.count + 1):
        box = dilated_lesions.get_box(lesion_label)
        lesion_mask = dilated_lesions.labels[box] == lesion_label
        overlapping_labels = np.unique(
            predicted_components.labels[box][lesion_mask & predicted[box]]
        ).tolist()
        matched_labels.update(overlapping_labels)
        if np.count_nonzero(truth[box] & lesion_mask) * np.prod(spacing) <= MAX_IGNORED_VOLUME_MM3:
            continue
        if not overlapping_labels:
            scores.append((0.0, PENALTY_MM))
        elif dilated_lesions.count == 1 and len(overlapping_labels) == predicted_components.count:
            scores.append(whole_mask_metrics)
        else:
            box = _merge_boxes([box, *map(predicted_components.get_box, overlapping_labels)])
            pair = (
                np.isin(predicted_components.labels[box], overlapping_labels),
                truth[box] & (dilated_lesions.labels[box] == lesion_label),
            )
            scores.append((compute_dice(*pair), compute_hd95(*pair, spacing)))
    scores += [(0.0, PENALTY_MM)] * (predicted_components.count - len(matched_labels))
    mean_dice, mean_hd95 = np.mean(scores or [(1.0, 0.0)], axis=0).tolist()
    return mean_dice, mean_hd95


def _dilate_mask(mask: np.ndarray) -> np.ndarray:
    """Dilate `mask` with 18-connectivity. SciPy's `binary_dilation` is several times slower."""
    for _ in range(DILATIONS):
        # A voxel's 18 neighbours are three 3×3 squares, one in each plane.
        dilated_x = _dilate_along_axis(mask, 0)
        mask = _dilate_along_axis(dilated_x, 1) | _dilate_along_axis(
            dilated_x | _dilate_along_axis(mask, 1), 2
        )
    return mask


def _dilate_along_axis(mask: np.ndarray, axis: int) -> np.ndarray:
    dilated = mask.copy(order="K")
    source, target = mask.swapaxes(0, axis), dilated.swapaxes(0, axis)
    target[1:] |= source[:-1]
    target[:-1] |= source[1:]
    return dilated


def _merge_boxes(boxes: Iterable[Box]) -> Box:
    return tuple(
        slice(min(extent.start for extent in extents), max(extent.stop for extent in extents))
        for extents in zip(*boxes, strict=True)
    )
