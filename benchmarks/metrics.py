"""Time Dice and HD95 against the `surface-distance` package, and compare their results.

    python benchmarks/metrics.py [DIRECTORY] [--cases N]

Each true mask is paired with a perturbed copy of itself, on the full grid. Without DIRECTORY, the
masks are those of 240×240×155 phantoms. Times are CPU seconds; both libraries use one thread.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import surface_distance
from scipy import ndimage

from glioflow.data.discovery.masks import find_masks
from glioflow.evaluation.metrics.case_metrics import compute_case_metrics
from glioflow.evaluation.metrics.surface_distance import compute_hd95
from glioflow.imaging.labels import REGIONS
from glioflow.imaging.mask import Mask, compute_dice
from glioflow.imaging.phantoms import make_phantom


def load_true_masks(directory: Path | None, count: int) -> Iterator[Mask]:
    if directory:
        yield from (file.load_mask() for file in list(find_masks(directory).values())[:count])
    else:
        phantoms = (make_phantom(index, shape=(240, 240, 155)) for index in range(count))
        yield from (phantom.truth for phantom in phantoms if phantom.truth)


def perturb_mask(truth: Mask, seed: int) -> Mask:
    """Return `truth` with each 8-voxel cube shifted by up to 3 voxels, then smoothed."""
    rng = np.random.default_rng(seed)
    coordinates = np.array(np.nonzero(truth.label_map))
    offsets = rng.integers(-3, 4, (3, 64, 64, 64))[:, *coordinates // 8]
    moved = np.zeros_like(truth.label_map)
    targets = (coordinates + offsets).clip(0, np.array(moved.shape)[:, None] - 1)
    moved[*targets] = truth.label_map[*coordinates]
    box = ndimage.find_objects(moved.clip(0, 1))[0]
    moved[box] = ndimage.median_filter(ndimage.grey_closing(moved[box], 3), 3)
    return Mask(truth.volume.with_voxels(moved), truth.scheme)


def score_with_glioflow(
    predicted: np.ndarray, truth: np.ndarray, spacing: Any
) -> tuple[float, float]:
    return compute_dice(predicted, truth), compute_hd95(predicted, truth, spacing)


def score_with_surface_distance(
    predicted: np.ndarray, truth: np.ndarray, spacing: Any
) -> tuple[float, float]:
    distances = surface_distance.compute_surface_distances(truth, predicted, spacing)
    return (
        surface_distance.compute_dice_coefficient(truth, predicted),
        surface_distance.compute_robust_hausdorff(distances, 95),
    )


def time_call(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    started = time.thread_time()
    return function(*arguments), time.thread_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", nargs="?", type=Path)
    parser.add_argument("--cases", type=int, default=6)
    options = parser.parse_args()
    warnings.simplefilter("ignore", DeprecationWarning)
    # Imports and lookup tables cost time once per process, so exclude them from the timing.
    for function in (score_with_glioflow, score_with_surface_distance):
        function(*np.eye(30, dtype=bool)[[0, -1], None, None], (1, 1, 1))
    seconds, differences, all_metrics_seconds = [], [], []
    for index, truth in enumerate(load_true_masks(options.directory, options.cases)):
        predicted = perturb_mask(truth, index)
        all_metrics_seconds.append(time_call(compute_case_metrics, predicted, truth)[1])
        for region in REGIONS:
            pair = predicted.get_region_mask(region), truth.get_region_mask(region)
            if all(mask.any() for mask in pair):
                (fast, slow), times = zip(
                    *(
                        time_call(function, *pair, truth.grid.spacing)
                        for function in (score_with_glioflow, score_with_surface_distance)
                    ),
                    strict=True,
                )
                seconds.append(times)
                differences.append(np.abs(np.subtract(fast, slow)))
    fast, slow = np.sum(seconds, axis=0) / len(all_metrics_seconds)
    total = np.mean(all_metrics_seconds)
    ratios = [slow / fast for fast, slow in seconds]
    print(
        f"{len(seconds)} region pairs of {len(all_metrics_seconds)} "
        f"{'' if options.directory else 'synthetic '}cases"
    )
    print(f"Dice and HD95, surface-distance  {slow:.3f} s per case")
    print(
        f"Dice and HD95, glioflow          {fast:.3f} s per case, {slow / fast:.1f} times as fast"
    )
    print(f"  by pair                        {min(ratios):.1f} to {max(ratios):.1f} times")
    print(
        f"all seven metrics, glioflow      {total:.3f} s per case, {slow / total:.1f} times as fast"
    )
    print(
        "largest difference               Dice {:.1e}, HD95 {:.1e} mm".format(
            *np.max(differences, 0)
        )
    )


if __name__ == "__main__":
    main()
