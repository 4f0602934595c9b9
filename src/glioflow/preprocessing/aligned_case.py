"""A preprocessed case, with the transforms back to the grids of its raw scans."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image
from pydantic import BaseModel

from glioflow.imaging.case import Case
from glioflow.imaging.mask import Mask
from glioflow.imaging.volume import Volume
from glioflow.preprocessing.brain import Brain
from glioflow.preprocessing.qc_image import render_qc_image
from glioflow.preprocessing.resampling import (
    resample_labels,
    resample_volume,
    transform_grid,
    transform_volume,
)


class ScanMotion(BaseModel, frozen=True):
    """The correction of one scan's header position against the reference scan."""

    displacement_mm: float
    """The mean over the brain."""
    rotation_degrees: float

    def __str__(self) -> str:
        return f"moved by {self.displacement_mm:.1f} mm, rotated by {self.rotation_degrees:.1f}°"


class PreprocessingSummary(BaseModel, frozen=True):
    """What preprocessing did to a case. It holds no identifier."""

    reference: str
    was_stripped: bool
    """True if the input was already skull-stripped."""
    brain_ml: float
    pose_rotation_degrees: float
    motions: dict[str, ScanMotion]
    """By modality, without the reference."""

    @property
    def captions(self) -> dict[str, str]:
        source = "already skull-stripped" if self.was_stripped else "brain extracted"
        captions = {modality: str(motion) for modality, motion in self.motions.items()}
        return captions | {self.reference: f"reference, {source}"}


@dataclass(frozen=True, eq=False)
class AlignedCase:
    case: Case
    """Registered, skull-stripped and in the standard pose."""
    native_scans: Mapping[str, Volume]
    transforms: Mapping[str, np.ndarray]
    """By modality, the 4×4 matrix from the native scan's RAS coordinates to those of `case`."""
    brain: Brain
    """In the coordinates of `case`."""
    summary: PreprocessingSummary

    @property
    def reference_modality(self) -> str:
        """The modality that the others were registered to."""
        return self.summary.reference

    def to_native_mask(self, mask: Mask, modality: str) -> Mask:
        """Return `mask`, which is on the grid of `case`, on the grid of a native scan."""
        native = self.native_scans[modality]
        grid = transform_grid(native.grid, self.transforms[modality])
        voxels = resample_labels(mask.volume, grid).voxels
        return replace(mask, volume=self._with_native_geometry(voxels, modality))

    def to_native_volume(self, volume: Volume, modality: str) -> Volume:
        """Return a heatmap on the grid of a native scan, by linear interpolation."""
        grid = transform_grid(self.native_scans[modality].grid, self.transforms[modality])
        return self._with_native_geometry(resample_volume(volume, grid).voxels, modality)

    def render_qc_image(self) -> Image.Image:
        """Render the registered scans with the brain mask. It shows no face and no identifier."""
        scans = {
            modality: transform_volume(scan, self.transforms[modality])
            for modality, scan in self.native_scans.items()
        }
        return render_qc_image(scans, self.reference_modality, self.brain, self.summary.captions)

    def _with_native_geometry(self, voxels: np.ndarray, modality: str) -> Volume:
        volume = self.native_scans[modality].with_voxels(voxels)
        return replace(volume, synthetic=self.case.synthetic)
