"""Resampling between grids. A rigid motion is applied to a grid's affine, never to its voxels."""

from dataclasses import replace
from itertools import product

import numpy as np
import SimpleITK as sitk
from nibabel.affines import apply_affine, from_matvec

from glioflow.imaging.grid import Box, Grid, find_bounding_box
from glioflow.imaging.volume import Volume


def transform_grid(grid: Grid, transform: np.ndarray) -> Grid:
    """Return `grid` in the coordinates that the 4×4 matrix `transform` maps to."""
    return Grid(grid.shape, transform @ grid.affine)


def transform_volume(volume: Volume, transform: np.ndarray) -> Volume:
    return replace(volume, grid=transform_grid(volume.grid, transform), header=None)


def crop_grid(grid: Grid, box: Box) -> Grid:
    offset = from_matvec(np.eye(3), [extent.start for extent in box])
    return Grid(tuple(extent.stop - extent.start for extent in box), grid.affine @ offset)


def resize_grid(grid: Grid, shape: tuple[int, ...]) -> Grid:
    """Return a grid of `shape` with the field of view of `grid`."""
    factors = np.divide(grid.shape, shape)
    return Grid(shape, grid.affine @ from_matvec(np.diag(factors), (factors - 1) / 2))


def make_enclosing_grid(points: np.ndarray, spacing_mm: float, margin_mm: float) -> Grid:
    """Return an isotropic LPS grid that contains `points`, which has one RAS row a point."""
    signs = np.array([-1, -1, 1])
    first = np.floor(((points * signs).min(axis=0) - margin_mm) / spacing_mm)
    last = np.ceil(((points * signs).max(axis=0) + margin_mm) / spacing_mm)
    shape = tuple((last - first + 1).astype(int).tolist())
    return Grid(shape, from_matvec(np.diag(signs * spacing_mm), first * signs * spacing_mm))


def get_corner_points(grid: Grid) -> np.ndarray:
    """Return the RAS coordinates of the eight corners of the field of view of `grid`."""
    return apply_affine(grid.affine, list(product(*((-0.5, size - 0.5) for size in grid.shape))))


def get_mask_points(mask: Volume) -> np.ndarray:
    """Return the RAS coordinates of the non-zero voxels of `mask`."""
    return apply_affine(mask.grid.affine, np.argwhere(mask.voxels))


def resample_volume(volume: Volume, target: Grid) -> Volume:
    """Return `volume` on `target` as float32, with 0 outside its field of view."""
    voxels = resample_image(to_itk_image(volume), target)
    return replace(volume, voxels=voxels, grid=target, header=None)


def resample_mask(mask: Volume, target: Grid) -> Volume:
    """Return the boolean `mask` on `target`, with a linearly interpolated surface."""
    resampled = resample_volume(mask, target)
    return replace(resampled, voxels=resampled.voxels >= 0.5)


def resample_labels(labels: Volume, target: Grid) -> Volume:
    """Give each voxel of `target` the label whose linearly interpolated indicator is highest."""
    voxels = np.zeros(target.shape, np.uint8, order="F")
    # Interpolating labels is slow, and a tumour fills a small part of the grid.
    if source_box := find_bounding_box(labels.voxels):
        corners = get_corner_points(crop_grid(labels.grid, source_box))
        indices = apply_affine(np.linalg.inv(target.affine), corners)
        starts = np.floor(indices.min(axis=0)).clip(0, target.shape).astype(int).tolist()
        stops = np.ceil(indices.max(axis=0) + 1).clip(0, target.shape).astype(int).tolist()
        box = tuple(map(slice, starts, stops, strict=True))
        if voxels[box].size:
            voxels[box] = resample_image(
                to_itk_image(labels), crop_grid(target, box), sitk.sitkLabelLinear, sitk.sitkUInt8
            )
    return replace(labels, voxels=voxels, grid=target, header=None, is_cropped=False)


def shrink_volume(volume: Volume, max_spacing_mm: float) -> Volume:
    """Return float32 means of the largest voxel blocks that are within about `max_spacing_mm`."""
    factors = (max_spacing_mm / np.array(volume.grid.spacing) + 0.2).astype(int)
    factors = factors.clip(1, volume.grid.shape)
    shape = tuple((volume.grid.shape // factors).tolist())
    grid = crop_grid(volume.grid, tuple(slice(0, size) for size in shape * factors))
    if factors.max() == 1:
        return replace(volume, voxels=np.asfortranarray(volume.voxels, np.float32), header=None)
    total = np.zeros(shape, np.float32, order="F")
    for offsets in np.ndindex(*factors):
        total += volume.voxels[tuple(map(slice, offsets, grid.shape, factors, strict=True))]
    total /= np.float32(factors.prod())
    return replace(volume, voxels=total, grid=resize_grid(grid, shape), header=None)


def to_itk_image(volume: Volume) -> sitk.Image:
    """Return `volume` as an image whose physical coordinates are those of its affine."""
    voxels = volume.voxels.view(np.uint8) if volume.voxels.dtype == bool else volume.voxels
    image = sitk.GetImageFromArray(voxels.T)
    origin, spacing, direction = _get_itk_geometry(volume.grid)
    image.SetOrigin(origin)
    image.SetSpacing(spacing)
    image.SetDirection(direction)
    return image


def resample_image(
    image: sitk.Image,
    target: Grid,
    interpolator: int = sitk.sitkLinear,
    pixel_type: int = sitk.sitkFloat32,
) -> np.ndarray:
    """Return the voxels of `image`, a result of `to_itk_image`, on `target`."""
    size, geometry = [int(extent) for extent in target.shape], _get_itk_geometry(target)
    resampled = sitk.Resample(image, size, sitk.Transform(), interpolator, *geometry, 0, pixel_type)
    return sitk.GetArrayFromImage(resampled).T


def _get_itk_geometry(grid: Grid) -> tuple[list[float], list[float], list[float]]:
    direction = grid.affine[:3, :3] / grid.spacing
    return grid.affine[:3, 3].tolist(), list(grid.spacing), direction.ravel().tolist()
