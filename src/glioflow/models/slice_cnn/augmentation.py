"""The paper's six augmentations, for stacks of square slices."""

from collections.abc import Callable

import numpy as np

from glioflow.models.transforms.intensity import draw_noise

MAX_SHIFT_PIXELS = 20
"""In pixels of the paper's 192-pixel crop, so about a tenth of the slice's width."""
_MAX_NOISE_SD = 0.15
_MAX_BLUR_SIGMA = 1.0

SpatialTransform = Callable[[np.ndarray], np.ndarray]


def draw_horizontal_flip(rng: np.random.Generator) -> SpatialTransform:
    return lambda stack: stack[:, :, ::-1]


def draw_vertical_flip(rng: np.random.Generator) -> SpatialTransform:
    return lambda stack: stack[:, ::-1]


def draw_rotation(rng: np.random.Generator) -> SpatialTransform:
    direction = 1 if rng.random() < 0.5 else -1
    return lambda stack: np.rot90(stack, direction, axes=(1, 2))


def draw_translation(rng: np.random.Generator) -> SpatialTransform:
    fractions = rng.random(2)

    def translate_stack(stack: np.ndarray) -> np.ndarray:
        size = stack.shape[-1]
        max_shift = round(MAX_SHIFT_PIXELS * size / 192)
        top, left = (fractions * (2 * max_shift + 1)).astype(int)
        padded = np.pad(
            stack, ((0, 0), (max_shift, max_shift), (max_shift, max_shift)), mode="edge"
        )
        return padded[:, top : top + size, left : left + size]

    return translate_stack


def add_noise(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return image + draw_noise(image.shape, rng, _MAX_NOISE_SD)


def apply_blur(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a five-tap Gaussian filter. Shifted sums take a fifth of the time of SciPy's filter."""
    weights = np.exp(-0.5 * (np.arange(3) / rng.uniform(0.3, _MAX_BLUR_SIGMA)) ** 2)
    middle, near, far = (weights / (2 * weights.sum() - 1)).tolist()
    padded = np.pad(image, ((0, 0), (2, 2), (2, 2)), mode="edge")
    for _ in range(2):
        rows = padded[:, 2:-2] * middle
        rows += (padded[:, 1:-3] + padded[:, 3:-1]) * near
        rows += (padded[:, :-4] + padded[:, 4:]) * far
        padded = rows.swapaxes(1, 2)
    return padded


def augment_slices(
    image: np.ndarray, pseudo_label: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Apply each augmentation with probability 0.5, and the spatial ones to `pseudo_label` too."""
    for draw_transform in (
        draw_translation,
        draw_horizontal_flip,
        draw_vertical_flip,
        draw_rotation,
    ):
        if rng.random() < 0.5:
            apply_transform = draw_transform(rng)
            image, pseudo_label = apply_transform(image), apply_transform(pseudo_label)
    for apply_degradation in (add_noise, apply_blur):
        if rng.random() < 0.5:
            image = apply_degradation(image, rng)
    return image, pseudo_label
