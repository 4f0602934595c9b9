"""Decoding of one DICOM series into a `Volume`."""

from collections.abc import Sequence

import numpy as np
from pydicom import Dataset

from glioflow.errors import InputError
from glioflow.imaging.dicom.datasets import (
    DicomSource,
    get_functional_group,
    get_number,
    get_text,
    read_dataset,
    translate_dicom_errors,
)
from glioflow.imaging.dicom.geometry import GeometryError, SliceStack, list_frames, stack_frames
from glioflow.imaging.dicom.pixels import decode_pixels
from glioflow.imaging.io.decoding import parse_description, validate_shape
from glioflow.imaging.volume import Volume


def read_series(sources: Sequence[DicomSource], name: str) -> Volume:
    """Decode the files of one series, in any order. Errors identify the series by `name`."""
    with translate_dicom_errors(name):
        datasets = [read_dataset(source, name, has_pixels=True) for source in sources]
        stack = stack_datasets(datasets, name)
        validate_shape(stack.grid.shape, name)
        synthetic, _ = parse_description(get_text(datasets[0], "ImageComments"))
        return Volume(_decode_slices(datasets, stack, name).T, stack.grid, name, None, synthetic)


def stack_datasets(datasets: Sequence[Dataset], name: str) -> SliceStack:
    """Return the slice order and the grid of a series. Raise `InputError` if it has none."""
    frames = [frame for index, item in enumerate(datasets) for frame in list_frames(item, index)]
    try:
        return stack_frames(frames)
    except GeometryError as error:
        raise InputError(f"{name} is unusable: {error}. Export it again.") from None


def _decode_slices(datasets: Sequence[Dataset], stack: SliceStack, name: str) -> np.ndarray:
    """Return the rescaled values, with the axes slice, row and column."""
    rescalings = [_get_rescaling(datasets[f.file_index], f.frame_index) for f in stack.frames]
    pixels = []
    for dataset in datasets:
        pixels.append(decode_pixels(dataset, name))
        del dataset.PixelData
    slices = [pixels[frame.file_index][frame.frame_index] for frame in stack.frames]
    if set(rescalings) == {(1, 0)}:
        return np.stack(slices)
    voxels = np.stack(slices, dtype=np.float32)
    slopes, intercepts = np.array(rescalings, np.float32).T[..., None, None]
    voxels *= slopes
    voxels += intercepts
    return voxels


def _get_rescaling(dataset: Dataset, frame_index: int) -> tuple[float, float]:
    item = get_functional_group(dataset, "PixelValueTransformationSequence", frame_index)
    return get_number(item, "RescaleSlope") or 1, get_number(item, "RescaleIntercept") or 0
