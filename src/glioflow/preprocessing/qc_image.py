"""The image on which a person checks a case's registration and brain mask."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import SimpleITK as sitk
from PIL import Image, ImageDraw, ImageFont

from glioflow.imaging.case import MODALITY_NAMES
from glioflow.imaging.grid import Grid
from glioflow.imaging.rendering import PLANES, REGION_COLOURS, Plane
from glioflow.imaging.volume import Volume
from glioflow.preprocessing.brain import Brain
from glioflow.preprocessing.resampling import (
    crop_grid,
    make_enclosing_grid,
    resample_image,
    to_itk_image,
)

_AXIAL, _CORONAL, _SAGITTAL = PLANES
# Each position is a fraction of the brain's extent along the plane's LPS axis.
_VIEWS = ((_AXIAL, 0.25), (_AXIAL, 0.55), (_AXIAL, 0.8), (_CORONAL, 0.6), (_SAGITTAL, 0.44))
_AXIAL_VIEWS = tuple((_AXIAL, position) for position in (0.45, 0.55, 0.65, 0.75, 0.85))
_TILE_PIXELS, _CAPTION_PIXELS = 256, 22
_MIN_VISIBLE_DEPTH = -4
"""8 mm around the mask shows any brain that it omits, and stops short of the face."""
_MASK_COLOUR, _EDGE_COLOUR = REGION_COLOURS["tc"], REGION_COLOURS["wt"]
_EDGE_FRACTION = 0.07


def render_qc_image(
    scans: Mapping[str, Volume],
    reference_modality: str,
    brain: Brain,
    captions: Mapping[str, str],
    is_failed: bool = False,
) -> Image.Image:
    """Render a row for each of `scans`, which are in the coordinates of `brain`.

    If `is_failed`, the face may be anywhere, so only axial slices are drawn: they show no profile.
    """
    views = _AXIAL_VIEWS if is_failed else _VIEWS
    row_height = _TILE_PIXELS + _CAPTION_PIXELS
    image = Image.new("RGB", (_TILE_PIXELS * len(views), row_height * len(scans) + _CAPTION_PIXELS))
    canvas, font = ImageDraw.Draw(image), ImageFont.load_default(14)
    bounds = brain.points.min(axis=0), brain.points.max(axis=0)
    grids = [_make_slice_grid(*bounds, plane, position) for plane, position in views]

    def sample_tiles(volume: Volume) -> np.ndarray:
        source, tiles = to_itk_image(volume), zip(views, grids, strict=True)
        return np.hstack(
            [
                plane.extract_slice(Volume(resample_image(source, grid), grid), 0)
                for (plane, _), grid in tiles
            ]
        )

    # The offset makes the 0 outside the grid invisible.
    depth = sample_tiles(replace(brain.depth, voxels=brain.depth.voxels - _MIN_VISIBLE_DEPTH))
    is_visible, is_interior = depth > 0, depth > 2 - _MIN_VISIBLE_DEPTH
    mask = sample_tiles(brain.mask) >= 0.5
    outline = sitk.GetArrayFromImage(sitk.BinaryContour(sitk.GetImageFromArray(mask.view("u1"))))
    rows = {name: _apply_window(sample_tiles(scan), mask) for name, scan in scans.items()}
    edges = _find_edges(rows[reference_modality], is_interior)
    for index, (modality, grey) in enumerate(rows.items()):
        pixels = np.repeat((grey * is_visible).astype(np.uint8)[..., None], 3, axis=2)
        if modality != reference_modality:
            pixels[edges] = _EDGE_COLOUR
        pixels[outline > 0] = _MASK_COLOUR
        image.paste(Image.fromarray(pixels), (0, index * row_height + _CAPTION_PIXELS))
        caption = f"{MODALITY_NAMES[modality]}: {captions[modality]}"
        canvas.text((6, index * row_height + 4), caption, "white", font)
    legend = (
        f"Orange: brain mask, {brain.volume_ml:,.0f} ml. Blue: edges of "
        f"{MODALITY_NAMES[reference_modality]}. The patient's right is on the left."
    )
    if any(scan.synthetic for scan in scans.values()):
        legend += " Synthetic."
    canvas.text((6, image.height - _CAPTION_PIXELS + 2), legend, "#ddd", font)
    return image


def _make_slice_grid(low: np.ndarray, high: np.ndarray, plane: Plane, position: float) -> Grid:
    """Return an LPS grid of one square slice through the RAS box from `low` to `high`."""
    spacing_mm = 1.12 * max(*(high - low), 1) / _TILE_PIXELS
    centre = (low + high) / 2
    centre[plane.axis] += (position - 0.5) * (high - low)[plane.axis] * (-1, -1, 1)[plane.axis]
    half = _TILE_PIXELS // 2
    box = [slice(-half, half)] * 3
    box[plane.axis] = slice(0, 1)
    return crop_grid(make_enclosing_grid(centre[None], spacing_mm, 0), tuple(box))


def _apply_window(pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    low, high = np.percentile(pixels[mask], [0.5, 99.5]) if mask.any() else (0, 1)
    return np.interp(pixels, (min(low, 0), max(high, 1e-30)), (0, 255)).astype(np.float32)


def _find_edges(pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the strongest Canny edges in `mask`, such as the walls of the ventricles."""
    if not mask.any():
        return mask
    image = sitk.GetImageFromArray(pixels)
    gradients = sitk.GetArrayFromImage(sitk.GradientMagnitudeRecursiveGaussian(image, 2))
    threshold = float(np.quantile(gradients[mask], 1 - _EDGE_FRACTION))
    edges = sitk.CannyEdgeDetection(image, 0.7 * threshold, threshold, variance=[4, 4])
    return (sitk.GetArrayFromImage(edges) > 0) & mask
