"""Preprocessing of a case into network input, and the inverse transform to the case's grid."""

import io
from compression import zstd
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from glioflow.concurrency import map_in_threads
from glioflow.errors import InputError, LimitError
from glioflow.imaging.case import MODALITIES, Case
from glioflow.imaging.grid import Box, Grid, find_bounding_box, reorient_array
from glioflow.imaging.volume import Volume

PREPROCESSING_VERSION = 1
"""The format version of the output of `preprocess_case`. Every bundle records it."""
ORIENTATION = "LPS"
MAX_BRAIN_MM = 320

# A z-score is quantized to one byte, from -4.9 to 10.9 in steps of 1/16; 0 is background.
QUANTIZED_MEAN = 80
QUANTIZED_STEPS_PER_SD = 16


@dataclass(frozen=True, eq=False)
class PreprocessedCase:
    """The brain's bounding box at 1 mm spacing, with axes (superior, posterior, left)."""

    quantized: np.ndarray
    """Quantized z-scores as uint8, with the modalities on the last axis."""
    label_map: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.quantized.shape[:3]

    @property
    def packed(self) -> np.ndarray:
        """Each voxel's four bytes as one uint32, which is much faster to copy and compare."""
        return np.ascontiguousarray(self.quantized).view(np.uint32)[..., 0]

    @property
    def brain_mask(self) -> np.ndarray:
        return self.packed != 0

    @property
    def missing_modalities(self) -> tuple[str, ...]:
        """The modalities whose channel is all 0."""
        channel_bits = np.bitwise_or.reduce(self.packed, axis=None).tobytes()
        return tuple(name for name, bits in zip(MODALITIES, channel_bits, strict=True) if not bits)

    def get_z_scores(self, modality: str) -> np.ndarray:
        """Return the z-scores of `modality`."""
        return dequantize_z_scores(self.quantized[..., MODALITIES.index(modality)])

    def without_labels(self) -> PreprocessedCase:
        return replace(self, label_map=None)

    def to_bytes(self) -> bytes:
        file = io.BytesIO()
        np.save(file, self.quantized)
        if self.label_map is not None:
            np.save(file, self.label_map)
        return zstd.compress(file.getbuffer(), level=1)

    @classmethod
    def from_bytes(cls, compressed: bytes) -> PreprocessedCase:
        content = zstd.decompress(compressed)
        file = io.BytesIO(content)
        quantized = np.load(file)
        return cls(quantized, np.load(file) if file.tell() < len(content) else None)


@dataclass(frozen=True, eq=False)
class CropTransform:
    """The mapping between a case's grid and the grid of its `PreprocessedCase`."""

    grid: Grid
    box: Box
    """The brain's bounding box, after the case is reoriented to `ORIENTATION`."""
    shape: tuple[int, ...]
    """The shape of `box` at 1 mm spacing."""

    @classmethod
    def from_case(cls, case: Case) -> CropTransform:
        foreground = reduce(np.logical_or, (scan.voxels != 0 for scan in case.scans.values()))
        foreground = reorient_array(foreground, case.grid.orientation, ORIENTATION)
        if not (box := find_bounding_box(foreground)):
            raise InputError(f"{case.id}: all scans are zero. Download or convert the case again.")
        spacing = case.grid.to_orientation(ORIENTATION).spacing
        shape = tuple(
            max(1, round((extent.stop - extent.start) * (1 if abs(mm - 1) < 0.02 else mm)))
            for extent, mm in zip(box, spacing, strict=True)
        )
        if max(shape) > MAX_BRAIN_MM:
            raise LimitError(
                f"{case.id}: the brain is {max(shape)} mm across, over the limit of "
                f"{MAX_BRAIN_MM}. Check the spacing ({case.grid}) and that the skull is stripped."
            )
        return cls(case.grid, box, shape)

    def crop_volume(self, voxels: np.ndarray) -> np.ndarray:
        """Return a view of `voxels` in `box`, in the model's axis order, without resampling."""
        return reorient_array(voxels, self.grid.orientation, ORIENTATION)[self.box].T

    def to_model_grid(self, voxels: np.ndarray, is_linear: bool) -> np.ndarray:
        """Crop `voxels` and resample them from the case's grid to the model's grid."""
        return resize_array(self.crop_volume(voxels), self.shape[::-1], is_linear)

    def to_case_grid(self, voxels: np.ndarray, is_linear: bool) -> np.ndarray:
        """Resample the model output `voxels` to the case's grid, with zeros outside `box`."""
        full_volume = np.zeros(self.grid.shape, voxels.dtype, order="F")
        cropped_view = self.crop_volume(full_volume)
        cropped_view[...] = resize_array(voxels, cropped_view.shape, is_linear)
        return full_volume


def preprocess_case(case: Case) -> tuple[PreprocessedCase, CropTransform]:
    """Reorient, crop, resample and z-score `case`, identically for training and inference.

    The channel of a missing modality is all 0, the value of the background.
    """
    transform = CropTransform.from_case(case)
    quantized = np.zeros((*transform.shape[::-1], len(MODALITIES)), np.uint8)
    quantized_scans = map_in_threads(
        lambda scan: _quantize_scan(scan, transform), case.scans.values()
    )
    for modality, quantized_scan in zip(case.scans, quantized_scans, strict=True):
        quantized[..., MODALITIES.index(modality)] = quantized_scan
    label_map = (
        np.ascontiguousarray(transform.to_model_grid(case.truth.label_map, is_linear=False))
        if case.truth
        else None
    )
    return PreprocessedCase(quantized, label_map), transform


def unpack_voxels(packed: np.ndarray) -> np.ndarray:
    """Invert `PreprocessedCase.packed`: return each uint32 as four bytes on a new last axis."""
    return np.ascontiguousarray(packed)[..., None].view(np.uint8)


def dequantize_z_scores(quantized: np.ndarray) -> np.ndarray:
    """Return standard deviations from the brain's mean intensity, and 0 for background."""
    scores = np.subtract(quantized, QUANTIZED_MEAN, dtype=np.float32)
    scores *= quantized != 0
    scores *= 1 / QUANTIZED_STEPS_PER_SD
    return scores


def _quantize_scan(scan: Volume, transform: CropTransform) -> np.ndarray:
    image = np.array(transform.crop_volume(scan.voxels), np.float32, order="C")
    brain_mask = image != 0
    values = image[brain_mask]
    with np.errstate(all="ignore"):
        mean, std = (values.mean(), values.std()) if values.size else (0, 0)
    if not 0 < std < np.inf:
        raise InputError(f"{scan.name} is constant or not finite. Download or convert it again.")
    shape = transform.shape[::-1]
    if image.shape != shape:
        # Dividing by each voxel's brain fraction stops the background from darkening the edge.
        brain_fraction = resize_array(brain_mask.astype(np.float32), shape, is_linear=True)
        image = resize_array(image, shape, is_linear=True) / brain_fraction.clip(0.5)
        brain_mask = brain_fraction >= 0.5
    image -= mean
    image *= QUANTIZED_STEPS_PER_SD / std
    image += QUANTIZED_MEAN + 0.5
    return image.clip(1, 255, out=image).astype(np.uint8) * brain_mask


def resize_array(voxels: np.ndarray, shape: tuple[int, ...], is_linear: bool) -> np.ndarray:
    """Resample `voxels` to `shape` over the same extent, by linear or nearest interpolation."""
    if voxels.shape == shape:
        return voxels
    import SimpleITK as sitk

    scale_factors = [
        input_size / output_size
        for input_size, output_size in zip(voxels.shape[::-1], shape[::-1], strict=True)
    ]
    resampler = sitk.ResampleImageFilter()
    resampler.SetSize(shape[::-1])
    resampler.SetOutputSpacing(scale_factors)
    resampler.SetOutputOrigin([(factor - 1) / 2 for factor in scale_factors])
    resampler.SetInterpolator(sitk.sitkLinear if is_linear else sitk.sitkNearestNeighbor)
    return sitk.GetArrayFromImage(resampler.Execute(sitk.GetImageFromArray(voxels)))
