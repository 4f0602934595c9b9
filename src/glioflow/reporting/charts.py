"""Axis scales and line styles for the charts that the templates render as SVG."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

# The Okabe-Ito palette, darkest first. Lines also differ in dash pattern.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
DASHES = ("none", "7 3", "2 2", "9 3 2 3", "4 4", "1 4")


@dataclass(frozen=True)
class Axis:
    """A linear scale from values in [0, `maximum`] to pixels in [`start`, `end`]."""

    maximum: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        return round(self.start + (self.end - self.start) * value / self.maximum, 1)

    @classmethod
    def from_values(cls, values: Iterable[float], start: float, end: float) -> Axis:
        maximum = max(values, default=0) or 1
        return cls(
            math.ceil(maximum / _compute_tick_step(maximum)) * _compute_tick_step(maximum),
            start,
            end,
        )

    @property
    def ticks(self) -> list[float]:
        step = _compute_tick_step(self.maximum)
        return [round(step * index, 10) for index in range(int(self.maximum / step + 1e-6) + 1)]


def is_finite(value: object) -> bool:
    """Return True if the template value `value`, which may be undefined, is a finite float."""
    return isinstance(value, float) and math.isfinite(value)


def _compute_tick_step(maximum: float) -> float:
    """Return a round tick spacing that gives at most five ticks in (0, `maximum`]."""
    power = 10.0 ** math.floor(math.log10(maximum / 5))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor * 5.000001 >= maximum)
