"""Weak supervision: training uses only which axial slices of a mask contain tumour."""

from dataclasses import replace

import numpy as np

from glioflow.imaging.labels import Tissue, compute_region_mask
from glioflow.imaging.normalization import PreprocessedCase, resize_array
from glioflow.models.postprocessing import remove_small_components
from glioflow.models.transforms.spatial import crop_to_shape, pad_to_multiples

# Values of a weak label map. Both are tumour classes, so its slice labels equal the true ones.
TUMOUR_SLICE = Tissue.NECROSIS
PSEUDO_LABEL = Tissue.OEDEMA

_SEED_SD = 1.2


def compute_slice_labels(case: PreprocessedCase) -> np.ndarray:
    """Return whether each axial slice of `case` contains tumour."""
    assert case.label_map is not None
    return np.asarray(compute_region_mask(case.label_map, "wt").any((1, 2)))


def make_weak_labels(case: PreprocessedCase) -> PreprocessedCase:
    """Return `case` with its mask replaced by slice labels and a pseudo-label from FLAIR."""
    is_tumour = compute_slice_labels(case)
    label_map = np.zeros(case.shape, np.uint8)
    label_map[is_tumour] = TUMOUR_SLICE
    label_map[_compute_pseudo_label(case.without_labels(), is_tumour)] = PSEUDO_LABEL
    return replace(case, label_map=label_map)


def fill_holes(tumour: np.ndarray) -> np.ndarray:
    """Fill each axial slice's holes: in FLAIR, necrosis is dark and enclosed by bright tissue."""
    from scipy.ndimage import binary_fill_holes

    filled = tumour.copy()
    for z in np.flatnonzero(tumour.any((1, 2))):
        filled[z] = binary_fill_holes(tumour[z])
    return filled


def _compute_pseudo_label(case: PreprocessedCase, is_tumour: np.ndarray) -> np.ndarray:
    """Return an approximate mask: the main bright FLAIR region in the `is_tumour` slices."""
    from scipy.ndimage import binary_opening, gaussian_filter

    flair = pad_to_multiples(case.get_z_scores("flair"), (2, 2, 2))
    coarse = gaussian_filter(
        resize_array(flair, tuple(n // 2 for n in flair.shape), is_linear=True), 0.6
    )
    is_tumour_slice = pad_to_multiples(is_tumour, (2,)).reshape(-1, 2, 1, 1).any(1)

    def segment_above(threshold: float) -> np.ndarray:
        return remove_small_components(
            binary_opening((coarse > threshold) & is_tumour_slice), 0.2, coarse - threshold
        )

    seed = segment_above(_SEED_SD)
    normal_intensity = np.median(coarse[np.abs(coarse) > 1e-3])
    # A bright tumour has a bright halo, so its threshold is higher.
    threshold = (
        normal_intensity
        + 0.5
        + 0.2 * ((np.median(coarse[seed]) if seed.any() else _SEED_SD) - normal_intensity)
    )
    region = fill_holes(segment_above(float(threshold))).astype(np.float32)
    fine = crop_to_shape(resize_array(region, flair.shape, is_linear=True), case.shape)
    return (fine > 0.5) & is_tumour[:, None, None]
