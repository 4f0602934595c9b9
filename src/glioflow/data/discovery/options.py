"""The options of case discovery, shared by every command that reads cases."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from glioflow.storage.pseudonyms import PseudonymTable


@dataclass(frozen=True)
class DiscoveryOptions:
    raw: bool = False
    """Whether image files need registration and brain extraction. DICOM always does."""
    allow_missing: bool = False
    series: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The result of `parse_series_choices`."""
    mask_modality: str | None = None
    """The scan that a raw case's mask file was drawn on. None: the one whose grid it has."""
    labelled_only: bool = False
    """Whether to omit each DICOM study that has no mask, as most in a PACS do not."""
    pseudonyms: PseudonymTable = field(default_factory=PseudonymTable)

    @property
    def cache_key_parts(self) -> tuple[object, ...]:
        return (
            self.raw,
            self.allow_missing,
            dict(self.series),
            self.mask_modality,
            self.labelled_only,
        )
