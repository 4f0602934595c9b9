"""Upper estimates of the memory that decoding and segmenting a case need, and their reservation.

Each factor is a measured peak in bytes per voxel, rounded up.
"""

import math
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from glioflow.concurrency import get_cpu_count
from glioflow.data.quality.measurements import compute_sample_strides
from glioflow.errors import InputError
from glioflow.imaging.case import MODALITIES, Case
from glioflow.imaging.grid import Grid
from glioflow.imaging.normalization import CropTransform
from glioflow.imaging.volume import Volume
from glioflow.inference.segmenter import Segmenter
from glioflow.memory_limit import is_memory_constrained, read_memory_limits
from glioflow.serving.memory_budget import MEMORY_BUDGET

GRID_BYTES_PER_VOXEL = 10
"""The temporary arrays on the case's own grid, from the input checks to an encoded mask."""
JSON_MASK_BYTES_PER_VOXEL = 24
_BYTES_PER_MEASURED_VOXEL = 200
_MODEL_STRIDE = 8
_DICOM_LIBRARY_BYTES, _BYTES_PER_HEADER = 64 << 20, 4 << 10
_DICOM_BYTES_PER_VOXEL = 8
_BRAIN_EXTRACTION_BYTES, _RAW_BYTES_PER_VOXEL = 480 << 20, 4
_SEG_ENCODER_BYTES, _NATIVE_OUTPUT_BYTES_PER_VOXEL = 128 << 20, 4
_SIMPLEITK_LIBRARY_BYTES, _SIMPLEITK_RESIDENT_BYTES = 260 << 20, 90 << 20


def reserve_decoding_memory(headers: Iterable[Any]) -> None:
    """Reserve the memory to decompress the NIfTI files with `headers`."""
    retained_bytes = temporary_bytes = grid_bytes = 0
    for header in headers:
        voxel_count, dtype = math.prod(map(int, header.get_data_shape())), header.get_data_dtype()
        raw_bytes = decoded_bytes = voxel_count * dtype.itemsize
        if header.get_slope_inter() not in ((None, None), (1, 0)):
            decoded_bytes = voxel_count * np.result_type(dtype, np.float32).itemsize
            temporary_bytes += raw_bytes + decoded_bytes + voxel_count
        elif not dtype.isnative:
            temporary_bytes += raw_bytes
        retained_bytes += decoded_bytes
        grid_bytes = max(grid_bytes, voxel_count * GRID_BYTES_PER_VOXEL)
    MEMORY_BUDGET.reserve_memory(
        retained_bytes + max(temporary_bytes, grid_bytes), "Decoding the scans"
    )


def reserve_header_memory(file_count: int, max_file_bytes: int) -> None:
    """Reserve the memory to index DICOM files, of which one at a time is in memory."""
    byte_count = _DICOM_LIBRARY_BYTES + file_count * _BYTES_PER_HEADER + 3 * max_file_bytes
    MEMORY_BUDGET.reserve_memory(byte_count, "Reading the study's headers")


def reserve_series_memory(grid: Grid, file_bytes: int) -> None:
    """Reserve the memory to decode a DICOM series on `grid` from `file_bytes` of files."""
    byte_count = 2 * file_bytes + math.prod(grid.shape) * _DICOM_BYTES_PER_VOXEL
    MEMORY_BUDGET.reserve_memory(byte_count, "Decoding the scans")


def reserve_preprocessing_memory(scans: Iterable[Volume]) -> None:
    """Reserve the memory to register and skull-strip raw `scans`."""
    voxel_count = sum(scan.voxels.size for scan in scans)
    MEMORY_BUDGET.reserve_memory(
        _BRAIN_EXTRACTION_BYTES + voxel_count * _RAW_BYTES_PER_VOXEL,
        "Registering and skull-stripping the scans",
        ("SimpleITK" not in sys.modules) * _SIMPLEITK_LIBRARY_BYTES,
    )


def reserve_native_output_memory(grid: Grid) -> None:
    """Reserve the memory to resample a mask to the native `grid`, and to encode its outputs."""
    byte_count = math.prod(grid.shape) * _NATIVE_OUTPUT_BYTES_PER_VOXEL
    MEMORY_BUDGET.reserve_memory(_SEG_ENCODER_BYTES + byte_count, "Encoding the outputs")


def reserve_background_memory(scans: Iterable[Volume]) -> None:
    """Reserve the copies that `Case.from_scans` makes of scans whose background is not 0."""
    copied = [
        voxels
        for voxels in (scan.voxels for scan in scans)
        if voxels[0, 0, 0] != 0 or (voxels.dtype.kind == "f" and np.isnan(voxels.min()))
    ]
    if copied:
        copy_bytes = sum(voxels.size * max(voxels.itemsize, 4) for voxels in copied)
        temporary_bytes = max(voxels.size for voxels in copied) * GRID_BYTES_PER_VOXEL
        MEMORY_BUDGET.reserve_memory(copy_bytes + temporary_bytes, "Clearing the background")


def reserve_segmentation_memory(
    segmenter: Segmenter, case: Case, grid_bytes_per_voxel: int = GRID_BYTES_PER_VOXEL
) -> None:
    """Reserve the memory to check and segment `case`, and to encode its mask."""
    shape = case.grid.shape
    purpose = f"Segmenting a case of {'×'.join(map(str, shape))} voxels"
    sample_count = math.prod(np.ceil(shape / compute_sample_strides(case.grid)))
    grid_bytes = max(
        math.prod(shape) * grid_bytes_per_voxel, int(sample_count) * _BYTES_PER_MEASURED_VOXEL
    )
    # Finding the brain takes time, so skip it if a brain that fills the grid would fit twice.
    extent_mm = tuple(math.ceil(n * mm) for n, mm in zip(shape, case.grid.spacing, strict=True))
    worst_bytes = max(grid_bytes, _estimate_model_bytes(segmenter, shape, extent_mm, True))
    free_bytes = min((limit.free_bytes for limit in read_memory_limits()), default=math.inf)
    if free_bytes > 2 * worst_bytes and not is_memory_constrained():
        MEMORY_BUDGET.reserve_memory(worst_bytes, purpose)
        return
    MEMORY_BUDGET.reserve_memory(grid_bytes, purpose)
    try:
        transform = CropTransform.from_case(case)
    except InputError:
        return  # The input checks reject this case, with a more specific message.
    box_shape = transform.crop_volume(case.reference.voxels).shape[::-1]
    is_resampled = box_shape != transform.shape
    model_bytes = _estimate_model_bytes(segmenter, box_shape, transform.shape, is_resampled)
    loads_library = is_resampled and "SimpleITK" not in sys.modules
    MEMORY_BUDGET.reserve_memory(
        max(grid_bytes, model_bytes) + loads_library * _SIMPLEITK_RESIDENT_BYTES,
        purpose,
        loads_library * (_SIMPLEITK_LIBRARY_BYTES - _SIMPLEITK_RESIDENT_BYTES),
    )


def _estimate_model_bytes(
    segmenter: Segmenter,
    box_shape: tuple[int, ...],
    model_shape: tuple[int, ...],
    is_resampled: bool,
) -> int:
    """Return the peak for a brain of `box_shape` voxels, which is `model_shape` at 1 mm."""
    box_voxels = math.prod(box_shape)
    model_voxels = math.prod(length + -length % _MODEL_STRIDE for length in model_shape)
    bytes_per_scan = 14 * box_voxels + 16 * model_voxels if is_resampled else 11 * box_voxels
    preprocessing_bytes = min(get_cpu_count(), len(MODALITIES)) * bytes_per_scan
    # ONNX Runtime's arena, which is disabled if memory is constrained, grows by doubling.
    arena_factor = 1 if is_memory_constrained() else 2
    inference_bytes = arena_factor * segmenter.inference_bytes_per_voxel * model_voxels
    return max(preprocessing_bytes, inference_bytes) + len(MODALITIES) * model_voxels
