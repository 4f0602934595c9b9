"""Confusion counts of two boolean arrays, and the overlap metrics derived from them."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class ConfusionCounts:
    """Binary confusion counts. A ratio whose denominator is 0 is 1 if the arrays agree, else 0."""

    hits: int
    """The number of true positives."""
    predicted: int
    true: int
    total: int

    @classmethod
    def from_masks(
        cls, predicted: np.ndarray, truth: np.ndarray, total: int | None = None
    ) -> ConfusionCounts:
        """Count the elements. `total` is the size of the arrays before cropping, if any."""
        hits, predicted_count, true_count = (
            int(np.count_nonzero(mask)) for mask in (predicted & truth, predicted, truth)
        )
        return cls(hits, predicted_count, true_count, total or truth.size)

    @property
    def dice(self) -> float:
        return self._compute_ratio(2 * self.hits, self.predicted + self.true)

    @property
    def sensitivity(self) -> float:
        return self._compute_ratio(self.hits, self.true)

    @property
    def precision(self) -> float:
        return self._compute_ratio(self.hits, self.predicted)

    @property
    def specificity(self) -> float:
        return self._compute_ratio(self._true_negatives, self.total - self.true)

    @property
    def negative_predictive_value(self) -> float:
        return self._compute_ratio(self._true_negatives, self.total - self.predicted)

    @property
    def _true_negatives(self) -> int:
        return self.total - self.predicted - self.true + self.hits

    def _compute_ratio(self, numerator: int, denominator: int) -> float:
        return (
            numerator / denominator
            if denominator
            else float(self.hits == self.predicted == self.true)
        )
