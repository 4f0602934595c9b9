"""Two-pass inference: find candidate lesions at 2 mm, then segment their boxes at 1 mm.

One network does both. Its first input channel marks the scale.
"""

from collections.abc import Sequence

import cc3d
import numpy as np

from glioflow.imaging.grid import Box
from glioflow.imaging.labels import REGIONS
from glioflow.imaging.normalization import (
    QUANTIZED_MEAN,
    QUANTIZED_STEPS_PER_SD,
    PreprocessedCase,
    unpack_voxels,
)
from glioflow.models.base import InferenceFunction
from glioflow.models.transforms.spatial import crop_to_shape

COARSE_SPACING_MM = 2
COARSE_MARKER = QUANTIZED_STEPS_PER_SD
"""The first channel's value at `COARSE_SPACING_MM`. It is 0 at 1 mm."""
BACKGROUND_LOGIT = -20.0
"""The score of every region outside the boxes."""
_CANDIDATE_LOGIT = -1.0
_MIN_CANDIDATE_MM3 = 40
_MARGIN_MM = 6
_MAX_CANDIDATE_COUNT = 32


def predict_cascade(infer: InferenceFunction, case: PreprocessedCase, stride: int) -> np.ndarray:
    """Return the logits of `case`, with the regions on the first axis.

    In a box, half of a logit is from the coarse pass, whose wider context rejects false positives.
    The rest is from two fine passes, one of them flipped along every axis.
    """
    coarse_case = PreprocessedCase(unpack_voxels(case.packed[::2, ::2, ::2]))
    coarse_logits = predict_logits(infer, coarse_case.quantized, stride, COARSE_MARKER)
    candidates = (coarse_logits[0] > _CANDIDATE_LOGIT) & coarse_case.brain_mask
    logits = np.full((len(REGIONS), *case.shape), BACKGROUND_LOGIT, np.float32)
    for box in find_candidate_boxes(candidates, case.shape, stride):
        voxels = case.packed[box]
        flipped_logits = predict_logits(infer, unpack_voxels(np.flip(voxels)), stride)
        total = predict_logits(infer, unpack_voxels(voxels), stride)
        total = total + np.flip(flipped_logits, (1, 2, 3))
        total /= 4
        np.add(total, _upsample_box(coarse_logits / 2, box), out=logits[:, *box])
    return logits


def _upsample_box(coarse_logits: np.ndarray, box: Box) -> np.ndarray:
    """Interpolate `coarse_logits`, which lie on the even voxels, linearly to those of `box`."""
    logits = coarse_logits[:, *(slice(extent.start // 2, extent.stop // 2 + 1) for extent in box)]
    for axis, extent in reversed(list(enumerate(box, 1))):
        indices = np.arange(extent.start, extent.stop) - extent.start // 2 * 2
        upper_logits = logits.take((indices + 1) // 2, axis, mode="clip")
        logits = logits.take(indices // 2, axis)
        logits += upper_logits
    return logits / 8


def predict_logits(
    infer: InferenceFunction, quantized: np.ndarray, stride: int, marker: np.ndarray | int = 0
) -> np.ndarray:
    """Run one pass over `quantized`, and return its logits with the regions on the first axis."""
    logits = infer(create_input(quantized, stride, marker))[0][0]
    return np.moveaxis(crop_to_shape(logits, quantized.shape[:3]), -1, 0)


def create_input(quantized: np.ndarray, stride: int, marker: np.ndarray | int = 0) -> np.ndarray:
    """Return a batch of one, padded to a multiple of `stride`, with `marker` as first channel."""
    # Filling a structured array is several times as fast as concatenating on a short axis.
    shape = [length + -length % stride for length in quantized.shape[:3]]
    image = np.zeros(shape, [("marker", np.uint8), ("modalities", np.uint32)])
    image["marker"] = 0 if isinstance(marker, np.ndarray) else marker
    voxels = crop_to_shape(image, quantized.shape[:3])
    voxels["marker"], voxels["modalities"] = marker, PreprocessedCase(to_signed(quantized)).packed
    return image[None, ..., None].view(np.int8)


def to_signed(quantized: np.ndarray) -> np.ndarray:
    """Return the bytes of int8 z-scores in units of 1/16 SD, with 0 for background."""
    clipped = np.minimum(quantized, QUANTIZED_MEAN + 127)
    return (clipped - QUANTIZED_MEAN) * (clipped != 0).view(np.uint8)


def find_candidate_boxes(candidates: np.ndarray, shape: Sequence[int], stride: int) -> list[Box]:
    """Return disjoint boxes, in a volume of `shape`, around the coarse mask's components."""
    statistics = cc3d.statistics(cc3d.connected_components(candidates))
    counts = statistics["voxel_counts"][1:]
    indices = np.flatnonzero(counts * COARSE_SPACING_MM**3 >= _MIN_CANDIDATE_MM3)
    if len(indices) > _MAX_CANDIDATE_COUNT:
        return [tuple(slice(0, length) for length in shape)]
    boxes: list[Box] = []
    for index in indices:
        extents = statistics["bounding_boxes"][index + 1]
        box = tuple(
            _fit_extent(
                int(extent.start) * COARSE_SPACING_MM - _MARGIN_MM,
                int(extent.stop) * COARSE_SPACING_MM + _MARGIN_MM,
                length,
                stride,
            )
            for extent, length in zip(extents, shape, strict=True)
        )
        while other := next((other for other in boxes if _do_boxes_overlap(box, other)), None):
            boxes.remove(other)
            box = tuple(
                _fit_extent(min(a.start, b.start), max(a.stop, b.stop), length, stride)
                for a, b, length in zip(box, other, shape, strict=True)
            )
        boxes.append(box)
    return boxes


def _fit_extent(start: int, stop: int, length: int, stride: int) -> slice:
    """Widen a range to a multiple of `stride` within `length`, since padding costs as much."""
    start, stop = max(0, start), min(length, stop)
    size = min(length, stop - start + (start - stop) % stride)
    start = min(max(0, (start + stop - size) // 2), length - size)
    return slice(start, start + size)


def _do_boxes_overlap(first: Box, second: Box) -> bool:
    return all(a.start < b.stop and b.start < a.stop for a, b in zip(first, second, strict=True))
