"""Measure how often drift is flagged, on subsamples of TRAIN and on each OTHER directory.

    python benchmarks/drift.py TRAIN [OTHER ...]

Each draw holds out ten training cases, unchanged or perturbed to simulate another scanner.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from glioflow.data.discovery.search import discover_cases
from glioflow.data.quality.drift import DriftReference, extract_drift_features
from glioflow.imaging.normalization import (
    QUANTIZED_MEAN,
    QUANTIZED_STEPS_PER_SD,
    PreprocessedCase,
    dequantize_z_scores,
    preprocess_case,
)

DRAW_COUNT, HELD_OUT_COUNT = 1000, 10
RNG = np.random.default_rng(0)


def simulate_thick_slices(image: np.ndarray) -> np.ndarray:
    """Average `image` into 5 mm slices, then interpolate to 1 mm."""
    slabs = image[: len(image) // 5 * 5].reshape(-1, 5, *image.shape[1:]).mean(axis=1)
    position = ((np.arange(len(image)) - 2) / 5).clip(0, len(slabs) - 1.001)
    lower_index, fraction = position.astype(int), (position % 1).astype(np.float32)[:, None, None]
    return slabs[lower_index] * (1 - fraction) + slabs[lower_index + 1] * fraction


PERTURBATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "5 mm slices": simulate_thick_slices,
    "noise of 0.15 SD": lambda z: z + 0.15 * RNG.standard_normal(z.shape, np.float32),
    "a squared contrast curve": lambda z: (z + 5) ** 2,
}


def perturb_case(
    case: PreprocessedCase, perturb: Callable[[np.ndarray], np.ndarray]
) -> PreprocessedCase:
    quantized = np.empty_like(case.quantized)
    for channel in range(quantized.shape[-1]):
        original = np.ascontiguousarray(case.quantized[..., channel])
        image = perturb(dequantize_z_scores(original))
        values = image[original != 0]
        image = (
            (image - values.mean()) * (QUANTIZED_STEPS_PER_SD / values.std()) + QUANTIZED_MEAN + 0.5
        )
        quantized[..., channel] = image.clip(1, 255).astype(np.uint8) * (original != 0)
    return PreprocessedCase(quantized)


def extract_features(
    directory: str, perturbations: dict[str, Callable[[np.ndarray], np.ndarray]]
) -> np.ndarray:
    """Return drift features indexed [case, perturbation, feature], with the original at index 0."""
    cases = (
        preprocess_case(files.load_case(labelled=False))[0]
        for files in discover_cases(Path(directory))
    )
    return np.array(
        [
            [
                extract_drift_features(case),
                *(
                    extract_drift_features(perturb_case(case, perturb))
                    for perturb in perturbations.values()
                ),
            ]
            for case in cases
        ]
    )


def main(train: str, *others: str) -> None:
    rows = extract_features(train, PERTURBATIONS)
    flags = []
    for _ in range(DRAW_COUNT):
        held_out, remaining = np.split(RNG.permutation(rows), [HELD_OUT_COUNT])
        reference = DriftReference.from_features(list(remaining[:, 0]))
        flags.append(
            [reference.compute_drift(list(cases)).flagged for cases in held_out.swapaxes(0, 1)]
        )
    for name, fraction in zip(["no change", *PERTURBATIONS], np.mean(flags, axis=0), strict=True):
        print(
            f"{HELD_OUT_COUNT} of {len(rows)} training cases, with {name}: {fraction:.1%} flagged"
        )
    reference = DriftReference.from_features(list(rows[:, 0]))
    for directory in others:
        print(
            f"{directory}: {reference.compute_drift(list(extract_features(directory, {})[:, 0]))}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
