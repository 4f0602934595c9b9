"""Selection of the voxels on which training samples are centred."""

from collections.abc import Iterable

import numpy as np

from glioflow.imaging.normalization import PreprocessedCase


def sample_voxels(
    regions: Iterable[np.ndarray], count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `SampleLocation` rows for up to `count` distinct voxels of each of `regions`.

    The index of a region is its sample class.
    """
    rows = []
    for sample_class, region in enumerate(regions):
        voxels = np.flatnonzero(region)
        selected = rng.choice(voxels, min(count, len(voxels)), replace=False)
        rows.append(
            [np.full(len(selected), sample_class), *np.unravel_index(selected, region.shape)]
        )
    return np.hstack(rows).T


def find_hard_negatives(case: PreprocessedCase, tumour: np.ndarray) -> np.ndarray:
    """Return a mask of the brightest normal tissue in FLAIR, at least 1 cm from `tumour`.

    Most false positives lie there, at the brain's boundary and in the cerebellum, which uniform
    sampling rarely reaches.
    """
    from scipy.ndimage import maximum_filter, uniform_filter

    subsample = (slice(None, None, 2),) * 3
    normal = case.brain_mask[subsample] & ~maximum_filter(tumour[subsample], 11)
    modality = "t2" if "flair" in case.missing_modalities else "flair"
    flair = uniform_filter(PreprocessedCase(case.quantized[subsample]).get_z_scores(modality), 3)
    hard_negatives = np.zeros(case.shape, bool)
    if normal.any():
        hard_negatives[subsample] = normal & (flair >= np.percentile(flair[normal], 97))
    return hard_negatives
