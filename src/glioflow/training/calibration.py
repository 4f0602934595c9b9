"""Calibration of a model's post-processing parameters on validation cases."""

from collections.abc import Iterable
from statistics import fmean
from typing import Any

import numpy as np

from glioflow.concurrency import map_in_threads
from glioflow.imaging.labels import compute_region_mask
from glioflow.imaging.mask import compute_dice
from glioflow.imaging.normalization import PreprocessedCase
from glioflow.models.base import InferenceFunction, Model

# On a few cases a smaller gain is noise, and the default generalizes better.
_MIN_DICE_GAIN = 0.005


def calibrate_postprocessing(
    model: Model[Any], infer: InferenceFunction, cases: Iterable[PreprocessedCase]
) -> dict[str, float]:
    """Return the value of each parameter with the highest mean Dice, the others at their defaults.

    One case's scores are in memory at a time, so the number of `cases` is unlimited.
    """
    defaults = {name: float(values[0]) for name, values in model.search_space.items()}
    changes = [
        {name: float(value)}
        for name, (_, *values) in model.search_space.items()
        for value in values
    ]

    def compute_gains(case: PreprocessedCase) -> np.ndarray:
        assert case.label_map is not None
        scores = model.predict_scores(infer, case.without_labels())
        truths = {
            region: compute_region_mask(case.label_map, region)
            for region in model.regions
            if region != "et" or "t1ce" not in case.missing_modalities
        }

        def compute_mean_dice(change: dict[str, float]) -> float:
            label_map = model.postprocess_scores(scores, case.without_labels(), defaults | change)
            return fmean(
                compute_dice(compute_region_mask(label_map, region), truth)
                for region, truth in truths.items()
            )

        default_dice, *dice = map_in_threads(compute_mean_dice, [{}, *changes])
        return np.subtract(dice, default_dice)

    gains = np.mean([compute_gains(case) for case in cases], axis=0)
    parameters = dict(defaults)
    for index in np.argsort(gains):
        if gains[index] > _MIN_DICE_GAIN:
            parameters |= changes[index]
    return parameters
