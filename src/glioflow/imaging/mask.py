"""Ground-truth and predicted tumour masks."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from glioflow.imaging.grid import Grid
from glioflow.imaging.io.nifti import write_volume
from glioflow.imaging.labels import REGIONS, LabelScheme, compute_region_mask
from glioflow.imaging.volume import Volume


@dataclass(frozen=True, eq=False)
class Mask:
    """A volume of `Tissue` values, and the label scheme used to read and write it."""

    volume: Volume
    scheme: LabelScheme
    is_scheme_recorded: bool = False
    """True if `scheme` is from the header of the mask's file."""
    unassessed_regions: tuple[str, ...] = ()
    """The regions that a missing modality hides: `et` without T1ce."""
    warnings: tuple[str, ...] = ()
    """The findings that the model is uncertain of."""

    @classmethod
    def from_volume(cls, volume: Volume, scheme: LabelScheme) -> Mask:
        """Decode the file values of `volume` under `scheme`."""
        return cls(volume.with_voxels(scheme.decode_labels(volume.voxels, volume.name)), scheme)

    @property
    def label_map(self) -> np.ndarray:
        return self.volume.voxels

    @property
    def grid(self) -> Grid:
        return self.volume.grid

    def get_region_mask(self, name: str) -> np.ndarray:
        """Return a boolean array that is True in the region `name` (wt, tc or et)."""
        return compute_region_mask(self.label_map, name)

    def volumes_ml(self) -> dict[str, float]:
        """Return the volume of each region, which is NaN if the region is not assessed."""
        return {
            name: int(np.count_nonzero(self.get_region_mask(name))) * self.grid.voxel_ml
            for name in REGIONS
        } | dict.fromkeys(self.unassessed_regions, np.nan)

    def reorient_to(self, reference: Volume) -> Mask:
        return replace(self, volume=self.volume.reorient_to(reference))

    def to_volume(self, labels: str | None = None) -> Volume:
        """Return the file values in the scheme `labels`, by default this mask's scheme."""
        scheme = LabelScheme.from_text(labels) if labels else self.scheme
        return replace(self.volume, voxels=scheme.encode_labels(self.label_map), labels=scheme.name)

    def save(self, path: str | PathLike[str], labels: str | None = None) -> None:
        """Write a NIfTI file in the scheme `labels`, and record the scheme in its header."""
        write_volume(self.to_volume(labels), Path(path))


def compute_dice(first: np.ndarray, second: np.ndarray) -> float:
    """Return the Dice coefficient of two boolean arrays, which is 1 if both are empty."""
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return float(2 * np.count_nonzero(first & second) / total) if total else 1.0
