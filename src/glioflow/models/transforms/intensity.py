"""Intensity augmentation that simulates other scanners. The geometry is unchanged."""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np

from glioflow.imaging.case import MODALITIES
from glioflow.imaging.normalization import dequantize_z_scores

_Z_SCORE_TABLE = dequantize_z_scores(np.arange(256, dtype=np.uint8))
_KNOTS = np.array([-5.0, -1, 0, 1, 11])
# The curve's last segment, above one SD, holds the tumour's contrast. Its slope varies most, and
# is more often reduced than increased.
_SLOPE_MEANS, _SLOPE_SDS = np.array([0, 0, 0, -0.3]), np.array([0.2, 0.2, 0.2, 0.4])
_GAIN_SD = _SHIFT_SD = 0.2
_BIAS_SD_PER_MM = 0.005
_MAX_NOISE_SD = 0.3
_MAX_THICKNESS_MM = 7
# In the order of MODALITIES. The network depends most on FLAIR, so it is dropped most often.
_DROPOUT_WEIGHTS, _SECOND_DROPOUT_PROBABILITY = (0.25, 0.15, 0.25, 0.35), 0.15
_OEDEMA_CHANNELS = (MODALITIES.index("t2"), MODALITIES.index("flair"))
_BLEND_WEIGHT_RANGE = (0.2, 0.6)
_NOISE_PROBABILITY, _LOW_RESOLUTION_PROBABILITY, _THICK_SLICE_PROBABILITY = 0.3, 0.35, 0.75


def augment_intensity(
    quantized: np.ndarray, rng: np.random.Generator | None, strength: float, spacing_mm: int = 1
) -> Iterator[np.ndarray]:
    """Yield each channel of the `quantized` patch as z-scores, augmented unless `rng` is None.

    One channel at a time stays in the CPU cache. A channel of zeros stays zero.
    """
    channels = np.moveaxis(quantized, -1, 0)
    if rng is None or not strength:
        yield from map(dequantize_z_scores, channels)
        return
    curves = [draw_contrast_curve(rng, strength) for _ in channels]
    geometries = _draw_slice_geometries(quantized.shape, rng, strength, spacing_mm)
    for index, channel in enumerate(channels):
        source, slice_geometry = channel.copy(), geometries[index]
        image = curves[index].take(source, mode="wrap")
        if rng.random() < _NOISE_PROBABILITY * strength:
            image += draw_noise(image.shape, rng)
        if slice_geometry:
            image = simulate_thick_slices(image, *slice_geometry)
        image += draw_bias_field(image.shape, rng, strength)
        if not source.all():
            image *= source != 0
        yield image


def drop_modalities(quantized: np.ndarray, rng: np.random.Generator, probability: float) -> None:
    """With `probability`, zero one channel of `quantized` in place, and sometimes a second.

    T2 and FLAIR, which show oedema, are never both left empty.
    """
    if rng.random() >= probability:
        return
    count = 1 + (rng.random() < _SECOND_DROPOUT_PROBABILITY)
    for channel in rng.choice(len(MODALITIES), count, replace=False, p=_DROPOUT_WEIGHTS):
        remaining = [index for index in _OEDEMA_CHANNELS if index != channel]
        if any(quantized[..., index].any() for index in remaining):
            quantized[..., channel] = 0


def blend_contralateral(
    quantized: np.ndarray, contralateral: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Blend `quantized` with the `contralateral` patch, which lowers a tumour's contrast.

    The entire patch is blended, so that no edge reveals the mask. T1ce is unchanged: faint
    enhancement that kept its label would train the network to predict false enhancement.
    """
    channel_weights = rng.uniform(*_BLEND_WEIGHT_RANGE) * rng.uniform(
        0.5, 1.3, quantized.shape[-1:]
    )
    channel_weights[MODALITIES.index("t1ce")] = 0
    # Fixed point in 1/128, over rows of voxels: NumPy is slow along an axis of length four.
    fixed_point_weights = np.tile((128 * channel_weights).astype(np.int16), quantized.shape[-2])
    source, target = (x.reshape(-1, len(fixed_point_weights)) for x in (quantized, contralateral))
    delta = ((target.astype(np.int16) - source) * fixed_point_weights + 64) >> 7
    return (
        (source + delta * ((source > 0) & (target > 0))).astype(np.uint8).reshape(quantized.shape)
    )


def draw_contrast_curve(rng: np.random.Generator, strength: float) -> np.ndarray:
    """Return a random increasing lookup table from quantized intensity to z-score."""
    gain, shift, *slope_offsets = rng.standard_normal(6) * strength
    slopes = np.exp(gain * _GAIN_SD + _SLOPE_MEANS * strength + _SLOPE_SDS * slope_offsets)
    heights = np.concatenate([[0], np.cumsum(slopes * np.diff(_KNOTS))])
    curve = np.interp(_Z_SCORE_TABLE, _KNOTS, heights - heights[2] + shift * _SHIFT_SD)
    curve[0] = 0
    return curve.astype(np.float32)


def draw_noise(
    shape: tuple[int, ...], rng: np.random.Generator, max_sd: float = _MAX_NOISE_SD
) -> np.ndarray:
    """Return white noise with a random SD of up to `max_sd`.

    It is sliced from a cached buffer, which is much faster than generating it.
    """
    buffer = _create_noise_buffer(size := math.prod(shape))
    return buffer[rng.integers(size) :][:size].reshape(shape) * rng.uniform(0, max_sd)


def draw_bias_field(
    shape: tuple[int, ...], rng: np.random.Generator, strength: float
) -> np.ndarray:
    """Return a random linear intensity gradient, as distance from a receiver coil causes."""
    slopes = rng.normal(0, _BIAS_SD_PER_MM * strength, 3).tolist()
    z, y, x = (s * (np.arange(n, dtype="f4") - n // 2) for s, n in zip(slopes, shape, strict=True))
    return np.add.outer(z, np.add.outer(y, x).ravel()).reshape(shape)


def simulate_thick_slices(
    image: np.ndarray, axis: int, thickness_mm: int, offset: int
) -> np.ndarray:
    """Average `image` into slices of `thickness_mm` along `axis`, then interpolate to 1 mm."""
    matrix = _compute_resampling_matrix(image.shape[axis], thickness_mm, offset)
    # Batched small products run on this thread; one large product would start BLAS's thread pool.
    if axis == 2:
        return image @ matrix.T
    resampled = np.empty_like(image)
    np.matmul(matrix, image.swapaxes(axis, 1), out=resampled.swapaxes(axis, 1))
    return resampled


def _draw_slice_geometries(
    shape: tuple[int, ...], rng: np.random.Generator, strength: float, spacing_mm: int
) -> list[tuple[int, int, int] | None]:
    """Return each modality's thick-slice axis, thickness and offset, in voxels, or None."""
    axes = [axis for axis in range(3) if shape[axis] > _MAX_THICKNESS_MM]
    if not axes or rng.random() >= _LOW_RESOLUTION_PROBABILITY * strength:
        return [None] * shape[-1]
    # A low-resolution study has thick slices in most modalities, usually along the same axis.
    dominant_axis = rng.choice(axes)

    def draw_geometry() -> tuple[int, int, int]:
        axis, thickness_index = (
            dominant_axis if rng.random() < 0.7 else rng.choice(axes),
            rng.integers(_MAX_THICKNESS_MM // spacing_mm - 1),
        )
        return int(axis), int(thickness_index + 2), int(rng.integers(thickness_index + 2))

    return [
        draw_geometry() if rng.random() < _THICK_SLICE_PROBABILITY else None
        for _ in range(shape[-1])
    ]


@cache
def _compute_resampling_matrix(length: int, thickness_mm: int, offset: int) -> np.ndarray:
    voxels, centres = (
        np.arange(length),
        np.arange(offset - thickness_mm, length + thickness_mm, thickness_mm),
    )
    downsampling = (
        (thickness_mm + 1) / 2 - abs(centres.clip(0, length - 1)[:, None] - voxels)
    ).clip(0, 1)
    upsampling = (1 - abs(voxels[:, None] - centres) / thickness_mm).clip(0)
    return (upsampling @ (downsampling / downsampling.sum(1, keepdims=True))).astype(np.float32)


@cache
def _create_noise_buffer(size: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(2 * size, np.float32)
