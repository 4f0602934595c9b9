"""The paper's denoising, patch selection and patch normalization."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from glioflow.concurrency import map_in_threads
from glioflow.imaging.grid import find_bounding_box
from glioflow.imaging.labels import Tissue
from glioflow.imaging.normalization import (
    QUANTIZED_STEPS_PER_SD,
    PreprocessedCase,
    dequantize_z_scores,
)
from glioflow.models.patch_cnn.settings import PATCH_SIZE

MARGIN = PATCH_SIZE // 2
CLASSES = {
    4: (Tissue.NORMAL, Tissue.NECROSIS, Tissue.OEDEMA, Tissue.ENHANCING),
    5: (Tissue.NORMAL, Tissue.NECROSIS, Tissue.OEDEMA, Tissue.NON_ENHANCING, Tissue.ENHANCING),
}
_NOISE_SD = 0.15


def to_class_indices(label_map: np.ndarray, classes: tuple[Tissue, ...]) -> np.ndarray:
    """Return each voxel's index in `classes`. Core tissue not in `classes` maps to necrosis."""
    fallbacks = dict.fromkeys(Tissue, Tissue.NECROSIS) | {Tissue.CAVITY: Tissue.NORMAL}
    table = [classes.index(tissue if tissue in classes else fallbacks[tissue]) for tissue in Tissue]
    return np.array(table, np.uint8)[label_map]


def find_pure_centres(class_mask: np.ndarray) -> np.ndarray:
    """Return the voxels of `class_mask` whose patch is at least half in that class."""
    from scipy.ndimage import uniform_filter

    centres = np.zeros_like(class_mask)
    if box := find_bounding_box(class_mask):
        class_fraction = uniform_filter(
            class_mask[box].astype(np.float32), (1, PATCH_SIZE, PATCH_SIZE), mode="constant"
        )
        centres[box] = class_mask[box] & (class_fraction >= 0.5)
    return centres


def pad_patch_margin(quantized: np.ndarray) -> np.ndarray:
    """Zero-pad each axial slice, so that a patch fits around every voxel."""
    return np.pad(quantized, ((0, 0), (MARGIN, MARGIN), (MARGIN, MARGIN), (0, 0)))


def extract_patches(
    case: PreprocessedCase, z: np.ndarray, y: np.ndarray, x: np.ndarray
) -> np.ndarray:
    """Return the quantized patches of `case` centred on the voxels (`z`, `y`, `x`)."""
    windows = sliding_window_view(
        pad_patch_margin(case.quantized), (PATCH_SIZE, PATCH_SIZE), axis=(1, 2)
    )
    return np.moveaxis(windows[z, y, x], 1, -1)


def standardize_patches(quantized: np.ndarray) -> np.ndarray:
    """Normalize each patch and modality to zero mean and unit standard deviation."""
    image = dequantize_z_scores(quantized)
    image -= image.mean((-3, -2), keepdims=True)
    return image / (image.std((-3, -2), keepdims=True) + 1e-3)


def denoise_case(case: PreprocessedCase) -> PreprocessedCase:
    """Apply non-local means to each axial slice, in a small window, over all modalities jointly."""
    from skimage.restoration import denoise_nl_means

    def denoise_slice(quantized: np.ndarray) -> np.ndarray:
        denoised_slice = denoise_nl_means(
            quantized.astype(np.float32), 3, 3, _NOISE_SD * QUANTIZED_STEPS_PER_SD, channel_axis=-1
        )
        return np.rint(denoised_slice.reshape(quantized.shape)).clip(1, 255).astype(np.uint8) * (
            quantized != 0
        )

    return replace(case, quantized=np.stack(list(map_in_threads(denoise_slice, case.quantized))))
