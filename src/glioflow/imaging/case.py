"""The scans of one patient at one time point."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from glioflow.errors import InputError
from glioflow.imaging.background import clear_background
from glioflow.imaging.grid import Grid
from glioflow.imaging.labels import LabelScheme
from glioflow.imaging.mask import Mask
from glioflow.imaging.volume import Volume

MODALITIES = ("t1", "t1ce", "t2", "flair")
MODALITY_NAMES = {"t1": "T1", "t1ce": "T1ce", "t2": "T2", "flair": "FLAIR"}
_REFERENCE_ORDER = ("flair", "t1ce", "t1", "t2")


@dataclass(frozen=True, eq=False)
class Case:
    """Scans on one grid, their dataset's label scheme, and an optional ground-truth mask."""

    id: str
    scans: Mapping[str, Volume]
    """By modality, in the order of `MODALITIES`. A missing modality has no key."""
    scheme: LabelScheme
    truth: Mask | None = None

    @classmethod
    def from_scans(
        cls,
        id: str,
        scans: Mapping[str, Volume],
        scheme: LabelScheme,
        truth: Mask | None = None,
        allow_missing: bool = False,
    ) -> Case:
        """Reorient `scans` and `truth` to the reference scan, and set each background to 0.

        Raise `InputError` if grids differ, or a modality is missing and `allow_missing` is False.
        """
        missing_names = [MODALITY_NAMES[name] for name in MODALITIES if name not in scans]
        if len(missing_names) == len(MODALITIES):
            raise InputError(f"{id}: no scan. Provide T1, T1ce, T2 and FLAIR.")
        if missing_names and not allow_missing:
            raise InputError(
                f"{id}: no {' or '.join(missing_names)} scan. Provide all four modalities, or "
                "pass --allow-missing (allow_missing=True)."
            )
        reference = scans[get_reference_modality(scans)]
        aligned_scans = {
            name: clear_background(scans[name].reorient_to(reference))
            for name in MODALITIES
            if name in scans
        }
        return cls(id, aligned_scans, scheme, truth.reorient_to(reference) if truth else None)

    @property
    def missing_modalities(self) -> tuple[str, ...]:
        return tuple(name for name in MODALITIES if name not in self.scans)

    @property
    def reference(self) -> Volume:
        """The scan whose grid and header are used for every output."""
        return self.scans[get_reference_modality(self.scans)]

    @property
    def grid(self) -> Grid:
        return self.reference.grid

    @property
    def synthetic(self) -> bool:
        """True for a phantom. One marked scan suffices, because editors can drop the marker."""
        return any(scan.synthetic for scan in self.scans.values())

    def without_labels(self) -> Case:
        return replace(self, truth=None)


def get_reference_modality(modalities: Collection[str]) -> str:
    """Return the one of `modalities` whose grid outputs use: FLAIR, else T1ce, T1 or T2."""
    return next(name for name in _REFERENCE_ORDER if name in modalities)
