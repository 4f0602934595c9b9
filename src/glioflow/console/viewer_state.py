"""The viewer's state: one case, and the models' predictions on it."""

import io
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from glioflow.errors import InputError
from glioflow.imaging.case import Case, get_reference_modality
from glioflow.imaging.mask import Mask, compute_dice
from glioflow.imaging.normalization import CropTransform, PreprocessedCase
from glioflow.imaging.rendering import PLANES, Plane, SliceRenderer
from glioflow.imaging.volume import Volume
from glioflow.inference.segmenter import Segmenter
from glioflow.inference.volumetry import RegionVolumes, measure_regions
from glioflow.serving.downloads import Download

SLICE_SIZE_PIXELS = 480
TRUTH, HEATMAP = "truth", "gradcam"

_keras_lock = threading.Lock()


@dataclass(frozen=True)
class MaskOverlay:
    """A ground-truth or predicted mask, with its volume and Dice by region."""

    mask: Mask
    volumes_ml: RegionVolumes
    dice: dict[str, float]

    @classmethod
    def from_mask(cls, mask: Mask, regions: tuple[str, ...], truth: Mask | None) -> MaskOverlay:
        volumes_ml = measure_regions(mask, regions)
        assessed = [region for region, ml in volumes_ml.items() if ml is not None]
        dice_by_region = (
            {r: compute_dice(mask.get_region_mask(r), truth.get_region_mask(r)) for r in assessed}
            if truth
            else {}
        )
        return cls(mask, volumes_ml, dice_by_region)


@dataclass(frozen=True, eq=False)
class ViewerState:
    case: Case
    renderers: dict[str, SliceRenderer]
    layers: dict[str, MaskOverlay]
    """`truth` first if the case has it, and then each model's under a name such as `unet/3`."""
    segmenters: Mapping[str, Segmenter]
    _heatmaps: list[Volume] = field(default_factory=list)

    @classmethod
    def from_case(
        cls,
        case: Case,
        preprocessed: tuple[PreprocessedCase, CropTransform],
        segmenters: Mapping[str, Segmenter],
    ) -> ViewerState:
        layers = (
            {TRUTH: MaskOverlay.from_mask(case.truth, ("wt", "tc", "et"), None)}
            if case.truth
            else {}
        )
        for name, segmenter in segmenters.items():
            layers[name] = MaskOverlay.from_mask(
                segmenter.segment_preprocessed(case, *preprocessed), segmenter.regions, case.truth
            )
        renderers = {name: SliceRenderer.from_scan(scan) for name, scan in case.scans.items()}
        # All modalities share one crop, so that the image does not shift between them.
        box = renderers[get_reference_modality(renderers)].box
        renderers = {
            name: SliceRenderer(renderer.scan, box, renderer.window)
            for name, renderer in renderers.items()
        }
        return cls(case, renderers, layers, segmenters)

    @property
    def reference_modality(self) -> str:
        return get_reference_modality(self.renderers)

    @property
    def model(self) -> str | None:
        """The first model, whose Grad-CAM map and mask are offered."""
        return next(iter(self.segmenters), None)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self.case.grid.to_orientation("LPS").shape

    @cached_property
    def initial_indices(self) -> dict[str, int]:
        """For each plane, the slice with the most tumour, or else the middle one."""

        def select_slice(plane: Plane) -> int:
            indices = (
                plane.find_largest_tumour_slice(layer.mask) for layer in self.layers.values()
            )
            return next(
                (index for index in indices if index is not None), self.shape[plane.axis] // 2
            )

        return {plane.name: select_slice(plane) for plane in PLANES}

    def render_slice(
        self, plane: Plane, index: int, modality: str, overlay: str, opacity: float, outline: bool
    ) -> bytes:
        """Render one slice as a JPEG."""
        if modality not in self.renderers or not 0 <= index < self.shape[plane.axis]:
            raise InputError(f"This case has no {plane.name} slice {index} of {modality}.")
        layer = self.layers.get(overlay)
        image = self.renderers[modality].render_slice(
            plane,
            index,
            SLICE_SIZE_PIXELS,
            mask=layer.mask if layer else None,
            heatmap=self._get_heatmap() if overlay == HEATMAP else None,
            outline=self.case.truth if outline else None,
            opacity=opacity,
        )
        image.save(file := io.BytesIO(), "JPEG", quality=92, subsampling=0)
        return file.getvalue()

    def _get_heatmap(self) -> Volume:
        if self.model is None:
            raise InputError("Grad-CAM explains a model's mask. Choose a model first.")
        with _keras_lock:
            if not self._heatmaps:
                self._heatmaps.append(self.segmenters[self.model].explain(self.case))
        return self._heatmaps[0]


@dataclass(frozen=True)
class SegmentedUpload:
    """An upload's view and results. It retains no unstripped scan."""

    scene: ViewerState
    downloads: dict[str, Download]
    """By format."""
    grid_modality: str
    """The uploaded scan whose grid the downloads have."""
    series_lines: list[str]
