"""A model's sample locations, which together with a seed determine every batch."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from glioflow.errors import InputError
from glioflow.imaging.normalization import PreprocessedCase
from glioflow.models.base import Model, SampleLocation

Batch = tuple[np.ndarray, np.ndarray]


def collect_sample_locations(
    model: Model[Any], cases: Iterable[PreprocessedCase], seed: int
) -> np.ndarray:
    """Return one row per sample: the index in `cases`, then the `SampleLocation` fields."""
    rng = np.random.default_rng(seed)
    case_locations = (model.find_sample_locations(case, rng) for case in cases)
    rows = np.vstack(
        [
            np.insert(rows.astype(np.int32), 0, case_index, 1)
            for case_index, rows in enumerate(case_locations)
        ]
    )
    if model.options.samples is None or not len(rows):
        return rows
    rows_by_class = [rows[rows[:, 1] == sample_class] for sample_class in np.unique(rows[:, 1])]
    count_per_class = max(1, model.options.samples // len(rows_by_class))
    return np.vstack(
        [rng.permutation(class_rows)[:count_per_class] for class_rows in rows_by_class]
    )


def count_locations_by_class(model: Model[Any], locations: np.ndarray) -> dict[str, int]:
    counts = np.bincount(locations[:, 1], minlength=len(model.class_weights))
    return dict(zip(model.class_weights, counts.tolist(), strict=True))


class Sampler:
    """Draws a sample class by its weight, then a case with that class, then a location."""

    def __init__(
        self,
        model: Model[Any],
        cases: Sequence[PreprocessedCase] | Mapping[int, PreprocessedCase],
        locations: np.ndarray,
        seed: int,
    ) -> None:
        if not len(locations):
            raise InputError(f"{model.name}: found no sample locations. Check the cases' masks.")
        self.model, self.cases, self.seed = model, cases, seed
        sample_classes = np.unique(locations[:, 1])
        weights = np.array(list(model.class_weights.values()), float)[sample_classes]
        self._class_probabilities = weights / weights.sum()
        self._locations_by_class = [
            _group_by_case(locations[locations[:, 1] == sample_class])
            for sample_class in sample_classes
        ]

    def draw_location(self, rng: np.random.Generator) -> tuple[PreprocessedCase, SampleLocation]:
        rows_by_case = self._locations_by_class[
            rng.choice(len(self._locations_by_class), p=self._class_probabilities)
        ]
        rows = rows_by_case[rng.integers(len(rows_by_case))]
        case_index, *location = rows[rng.integers(len(rows))].tolist()
        return self.cases[case_index], SampleLocation(*location)

    def create_batch(self, step: int, augmented: bool = True) -> Batch:
        """Return the batch of `step`, which is independent of the batches created before it."""
        rng = np.random.default_rng([self.seed, step])
        samples = [
            self.model.extract_sample(*self.draw_location(rng), rng if augmented else None)
            for _ in range(self.model.options.batch_size)
        ]
        images, targets = zip(*samples, strict=True)
        return np.stack(images), np.stack(targets)


@contextmanager
def memory_map_cases(
    cases: Iterable[PreprocessedCase], directory: Path
) -> Iterator[list[PreprocessedCase]]:
    """Yield the labelled `cases` memory-mapped from an anonymous file in `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=directory) as file:
        layout = []
        for case in cases:
            assert case.label_map is not None
            layout.append((file.tell(), case.shape))
            file.write(case.quantized.tobytes())
            file.write(case.label_map.tobytes())
            file.write(bytes(-file.tell() % 64))
        file.flush()
        mapped = np.memmap(file, np.uint8, "r")
        yield [
            PreprocessedCase(
                quantized := np.ndarray((*shape, 4), np.uint8, mapped, offset),
                np.ndarray(shape, np.uint8, mapped, offset + quantized.nbytes),
            )
            for offset, shape in layout
        ]


def _group_by_case(rows: np.ndarray) -> list[np.ndarray]:
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(rows[:, 0])) + 1)
