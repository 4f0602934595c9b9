"""The paper's slice preprocessing, gradient map and post-processing."""

import numpy as np

from glioflow.imaging.normalization import resize_array

CROP_SHAPE = (192, 152)
INPUT_SIZE = 128
THRESHOLDS = tuple(np.linspace(0.33, 0.85, 14).round(2).tolist())

_CORNER_FRACTION = 0.25
_MIN_CORNER_AREA_PIXELS = 200


def preprocess_slices(flair: np.ndarray) -> np.ndarray:
    """Centre-crop, resize and z-score each axial slice of `flair`."""
    images = resize_array(
        _crop_or_pad_centre(flair, CROP_SHAPE), (len(flair), INPUT_SIZE, INPUT_SIZE), is_linear=True
    )
    images = images - images.mean((1, 2), keepdims=True)
    return (images / (images.std((1, 2), keepdims=True) + 1e-6))[..., None]


def restore_slice_shape(heatmaps: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resample `heatmaps` of preprocessed slices, at any resolution, to slices of `shape`."""
    return _crop_or_pad_centre(
        resize_array(heatmaps, (len(heatmaps), *CROP_SHAPE), is_linear=True), shape
    )


def compute_gradient_map(features: np.ndarray) -> np.ndarray:
    """Average the feature maps, each weighted by its spatial gradient's mean plus maximum."""
    gradient_x = np.diff(features, axis=2, append=features[:, :, -1:])
    gradient_y = np.diff(features, axis=1, append=features[:, -1:])
    gradient = np.hypot(gradient_x, gradient_y)
    weights = gradient.mean((1, 2), keepdims=True) + gradient.max((1, 2), keepdims=True)
    return _normalize_by_maximum((features * weights).mean(-1))


def overlay_heatmap(heatmap: np.ndarray, flair: np.ndarray) -> np.ndarray:
    """Add the red channel of the thresholded `heatmap` in jet to `flair`, scaled to [0, 1]."""
    red = np.interp(heatmap * (heatmap >= THRESHOLDS[0]), (0.35, 0.66, 0.89, 1), (0, 1, 1, 0.5))
    return _normalize_by_maximum(red.astype(np.float32) + _normalize_by_maximum(flair.clip(0)))


def postprocess_masks(masks: np.ndarray) -> np.ndarray:
    """Open each slice with a 3×3 square, and remove the small regions near its corners."""
    from scipy.ndimage import binary_opening
    from skimage.measure import label, regionprops

    opened = binary_opening(masks, np.ones((1, 3, 3), bool))
    for mask in opened:
        for region in regionprops(label(mask)):
            from_centre = np.abs(np.divide(region.centroid, mask.shape) - 0.5)
            if (
                region.area < _MIN_CORNER_AREA_PIXELS
                and (from_centre > 0.5 - _CORNER_FRACTION).all()
            ):
                mask[tuple(region.coords.T)] = False
    return opened


def _normalize_by_maximum(images: np.ndarray) -> np.ndarray:
    return images / (images.max((1, 2), keepdims=True) + 1e-12)


def _crop_or_pad_centre(images: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Centre-crop or pad `images` to `shape`. The inverse call restores every position."""
    pad_widths = [(0, 0)] + [
        (max(target_size - source_size, 0) // 2, (max(target_size - source_size, 0) + 1) // 2)
        for source_size, target_size in zip(images.shape[1:], shape, strict=True)
    ]
    images = np.pad(images, pad_widths)
    top, left = np.subtract(images.shape[1:], shape) // 2
    return images[:, top : top + shape[0], left : left + shape[1]].copy()
