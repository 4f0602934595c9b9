"""Rendering of 2D slices in radiological convention: the patient's right is on the image's left.

Slice indices refer to the LPS orientation, whatever the file's axis order.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from glioflow.imaging.grid import Box, find_bounding_box, reorient_array
from glioflow.imaging.labels import compute_region_mask
from glioflow.imaging.mask import Mask
from glioflow.imaging.volume import Volume

# Okabe-Ito colours, which are distinguishable under all common colour vision deficiencies.
REGION_COLOURS = {"wt": (86, 180, 233), "tc": (213, 94, 0), "et": (240, 228, 66)}
HEATMAP_COLOURS = ((40, 10, 90), (150, 40, 110), (235, 105, 40), (252, 240, 130))
_DEFAULT_OPACITY = 0.7
_OVERLAY_BRIGHTNESS = 0.7
_load_font = cache(ImageFont.load_default)


@dataclass(frozen=True)
class Plane:
    name: str
    axis: int
    """The axis of an LPS volume that is normal to the plane."""
    left: str
    right: str

    def extract_slice(self, volume: Volume, index: int) -> np.ndarray:
        """Return slice `index` of `volume` as image rows, with anterior or superior at the top."""
        rows = np.moveaxis(_get_lps_voxels(volume), self.axis, 0)[index].T
        return rows if self.axis == 2 else rows[::-1]

    def find_largest_tumour_slice(self, mask: Mask) -> int | None:
        """Return the index of the slice with the largest tumour area, or None if there is none."""
        tumour = compute_region_mask(_get_lps_voxels(mask.volume), "wt")
        areas = tumour.sum(axis=tuple({0, 1, 2} - {self.axis}), dtype=np.int32)
        return int(areas.argmax()) if areas.any() else None


PLANES = (
    Plane("axial", 2, "R", "L"),
    Plane("coronal", 1, "R", "L"),
    Plane("sagittal", 0, "A", "P"),
)


@dataclass(frozen=True, eq=False)
class SliceRenderer:
    """A renderer of one scan, with the same intensity window and scale for every slice."""

    scan: Volume
    box: Box
    window: tuple[float, float]

    @classmethod
    def from_scan(cls, scan: Volume) -> SliceRenderer:
        voxels = _get_lps_voxels(scan)
        box = find_bounding_box(voxels) or tuple(slice(0, n) for n in voxels.shape)
        sample = voxels[box][::2, ::2, ::2]
        low, high = np.percentile(sample[sample != 0], [0.5, 99.8]) if sample.any() else (0, 1)
        return cls(scan, box, (min(low, 0), high if high > min(low, 0) else low + 1))

    def render_slice(
        self,
        plane: Plane,
        index: int,
        size: int = 256,
        mask: Mask | None = None,
        heatmap: Volume | None = None,
        outline: Mask | None = None,
        opacity: float = _DEFAULT_OPACITY,
    ) -> Image.Image:
        """Render a square image with optional overlays.

        `mask` is coloured by region, `heatmap` (0 to 1) is colour-mapped, and the whole tumour of
        `outline` is contoured in white.
        """

        def resample_slice(rows: np.ndarray, is_linear: bool = True) -> np.ndarray:
            resampling = Image.Resampling.BILINEAR if is_linear else Image.Resampling.NEAREST
            return np.asarray(
                Image.fromarray(rows.astype(np.float32)).transform(
                    (size, size), Image.Transform.EXTENT, self.compute_viewport(plane), resampling
                )
            )

        def resample_region(source: Mask, name: str) -> np.ndarray:
            rows = compute_region_mask(plane.extract_slice(source.volume, index), name)
            return resample_slice(rows, is_linear=False) > 0

        rows = plane.extract_slice(self.scan, index)
        grey = resample_slice(np.interp(rows, self.window, (0, 255)) * (rows != 0))
        # Tumours are nearly white on FLAIR, which would leave the overlays without contrast.
        grey = grey * (_OVERLAY_BRIGHTNESS if mask or heatmap or outline else 1)
        image = np.repeat(grey[..., None], 3, axis=2)
        if mask is not None:
            for name, colour in REGION_COLOURS.items():
                region_mask = resample_region(mask, name)
                image[region_mask] = (1 - opacity) * grey[region_mask, None] + np.multiply(
                    colour, opacity
                )
        if heatmap is not None:
            intensity = resample_slice(plane.extract_slice(heatmap, index)).clip(0, 1)
            stops = np.linspace(0, 1, len(HEATMAP_COLOURS))
            heatmap_rgb = np.dstack(
                [np.interp(intensity, stops, channel) for channel in np.transpose(HEATMAP_COLOURS)]
            )
            image += (heatmap_rgb - image) * (opacity * (4 * intensity).clip(max=1))[..., None]
        if outline is not None:
            image[_find_contour(resample_region(outline, "wt"))] = 255
        return self._draw_annotations(Image.fromarray(image.clip(0, 255).astype(np.uint8)), plane)

    def compute_viewport(self, plane: Plane) -> tuple[float, float, float, float]:
        """Return the (left, top, right, bottom) slice coordinates of a square around the brain."""
        grid = self.scan.grid.to_orientation("LPS")
        extents = [
            (extent.stop - extent.start) * mm
            for extent, mm in zip(self.box, grid.spacing, strict=True)
        ]
        half_width_mm = 0.55 * max(extents)
        horizontal_axis, vertical_axis = (axis for axis in range(3) if axis != plane.axis)
        x, y = (
            (self.box[axis].start + self.box[axis].stop) / 2
            for axis in (horizontal_axis, vertical_axis)
        )
        y = y if plane.axis == 2 else grid.shape[2] - y
        dx, dy = (half_width_mm / grid.spacing[axis] for axis in (horizontal_axis, vertical_axis))
        return x - dx, y - dy, x + dx, y + dy

    def _draw_annotations(self, image: Image.Image, plane: Plane) -> Image.Image:
        canvas, size = ImageDraw.Draw(image), image.width
        annotations = [((4, size / 2), plane.left, "lm"), ((size - 4, size / 2), plane.right, "rm")]
        if self.scan.synthetic:
            annotations.append(((4, size - 4), "synthetic", "ld"))
        font = _load_font(max(13, size // 24))
        for position, text, anchor in annotations:
            canvas.text(position, text, "#ddd", font, anchor, stroke_width=1, stroke_fill="black")
        return image


def _get_lps_voxels(volume: Volume) -> np.ndarray:
    return reorient_array(volume.voxels, volume.grid.orientation, "LPS")


def _find_contour(mask_2d: np.ndarray) -> np.ndarray:
    padded = np.pad(mask_2d, 1)
    return mask_2d & ~(padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:])
