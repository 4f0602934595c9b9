"""Selection of a mask's label scheme, and its verification against the voxels."""

from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from glioflow.errors import InputError
from glioflow.imaging.grid import Box, find_bounding_box
from glioflow.imaging.io.nifti import has_valid_checksum
from glioflow.imaging.labels import SCHEMES, LabelScheme, Tissue, round_label_values
from glioflow.imaging.mask import Mask
from glioflow.imaging.volume import Volume

# In 57 BraTS masks, the background adjoins at least 49% of the oedema's boundary, and necrosis
# forms at most 40% of the tumour's surface.
_MIN_EXPOSED_OEDEMA_FRACTION = 0.4
_MAX_CORE_SURFACE_FRACTION = 0.5
# The 3 of those masks that have no enhancing label reach 15%.
_MAX_BRIGHT_CORE_FRACTION = 0.3
_MIN_CORE_TO_OEDEMA_RATIO = 0.05
_CORE_TISSUES = [Tissue.NECROSIS, Tissue.NON_ENHANCING]
_CLEAR_RECORD = "If the header was copied from another mask, clear its descrip field"


class Provenance(Enum):
    """The basis of a `SchemeClaim`. The weaker it is, the more the voxels must agree."""

    NAME = auto()
    """A file name that other tools also use."""
    CONVENTION = auto()
    """An official ground-truth name, an edition, or metadata that may describe another file."""
    DECLARATION = auto()
    """A statement of what the values mean."""


@dataclass(frozen=True)
class SchemeClaim:
    """The label scheme of a mask according to anything but its header."""

    scheme: str | None
    provenance: Provenance
    source: str
    """Where `scheme` comes from, for error messages."""
    option: str
    """The option of the running command that sets the scheme."""
    is_binding: bool = False
    """True if a header that records other labels is an error. Otherwise the header applies."""


def decode_mask(channels: list[Volume], claim: SchemeClaim) -> Mask:
    """Decode a mask file in the scheme that its header records, or else that of `claim`."""
    if len(channels) > 1:
        raise InputError(
            f"{channels[0].name} has {len(channels)} channels, but a mask is one label map. If "
            "they are regions or classes, merge the region channels into a 3D file: write 2 in the "
            "whole tumour, then 1 in the tumour core, then 4 in the enhancing tumour, and pass "
            f"{claim.option} brats2021."
        )
    volume = channels[0]
    if volume.labels:
        return replace(_decode_recorded_mask(volume, volume.labels, claim), is_scheme_recorded=True)
    if claim.scheme is None:
        raise InputError(
            f"{volume.name}: the label scheme cannot be inferred from {claim.source}. Pass "
            f"{claim.option}: one of {', '.join(SCHEMES)}, or explicit labels such as "
            "1=necrosis,2=oedema,4=enhancing."
        )
    fix = f"The scheme is from {claim.source}. Correct the mask, or pass {claim.option}."
    mask = _decode_volume(volume, LabelScheme.from_text(claim.scheme), fix)
    if cause := _find_contradiction(mask, claim.provenance):
        raise InputError(format_contradiction(mask, cause, claim))
    return mask


def format_contradiction(mask: Mask, cause: str, claim: SchemeClaim) -> str:
    return (
        f"{mask.volume.name} does not fit {mask.scheme}, from {claim.source}: {cause}. Correct the "
        f"mask, or state what each value means, as in {claim.option} 1=oedema,2=enhancing. If the "
        f"scheme is right, pass {claim.option} {mask.scheme.format_labels()}."
    )


def validate_truth(mask: Mask, t1ce: Volume | None, claim: SchemeClaim) -> None:
    """Raise `InputError` if a case's `mask` is empty, or does not fit its scan `t1ce`."""
    if claim.provenance is Provenance.DECLARATION:
        return
    box = find_bounding_box(mask.label_map)
    # After treatment, a case can have no tumour.
    if box is None and mask.scheme.name != "brats2024":
        raise InputError(
            f"{mask.volume.name} is empty. Resampling a mask that has lost its header empties it: "
            "restore the original mask, and copy the header of the case's scans to it. If the case "
            f"has no tumour, pass {claim.option} {mask.scheme.format_labels()}."
        )
    is_assumed = claim.provenance is Provenance.NAME and not mask.is_scheme_recorded
    if box and t1ce and is_assumed and _has_unlabelled_enhancement(mask, t1ce, box):
        cause = "it has no enhancing label, but its core enhances in T1ce, as with two-label output"
        raise InputError(format_contradiction(mask, cause, claim))


def _has_unlabelled_enhancement(mask: Mask, t1ce: Volume, box: Box) -> bool:
    label_map, intensities = mask.label_map[box], t1ce.voxels[box]
    if (label_map == Tissue.ENHANCING).any():
        return False
    oedema = intensities[label_map == Tissue.OEDEMA]
    core = intensities[np.isin(label_map, _CORE_TISSUES)]
    # A small necrotic core is often as bright as its surroundings, through partial volume.
    if not oedema.size or core.size < _MIN_CORE_TO_OEDEMA_RATIO * oedema.size:
        return False
    return bool(np.mean(core > np.percentile(oedema, 95)) > _MAX_BRIGHT_CORE_FRACTION)


def _decode_recorded_mask(volume: Volume, record: str, claim: SchemeClaim) -> Mask:
    recorded = LabelScheme.from_text(record)
    claimed = LabelScheme.from_text(claim.scheme) if claim.scheme else None
    # Version 0.1.0 truncated a long record, so a prefix of the claimed scheme agrees with it.
    if claimed and set(recorded.label_pairs) <= set(claimed.label_pairs) and claim.is_binding:
        return Mask.from_volume(volume, claimed)
    stale_fix = f"The scheme is recorded in the header. {_CLEAR_RECORD}, and pass {claim.option}."
    mask = _decode_volume(volume, recorded, stale_fix)
    if has_valid_checksum(volume) and not claim.is_binding:
        return mask
    values = _list_values(volume)
    is_disputed = claimed is not None and recorded.has_conflict(claimed, values)
    is_readable = claimed is not None and values <= dict(claimed.label_pairs).keys()
    if claim.is_binding and (is_disputed or not is_readable):
        raise InputError(
            f"{volume.name}: conflict between its header, which records {recorded}, and "
            f"{claim.source}, which gives {claimed}. {_CLEAR_RECORD}. If the header is right, "
            f"pass {claim.option} {recorded.name}, or do not pass {claim.option}."
        )
    if is_readable and not is_disputed and claim.provenance is Provenance.DECLARATION:
        return mask
    provenance = Provenance.NAME if is_disputed and is_readable else Provenance.CONVENTION
    cause = _find_contradiction(mask, provenance)
    tissues = {tissue for value, tissue in recorded.label_pairs if value in values}
    if claimed != recorded and Tissue.CAVITY in tissues and Tissue.ENHANCING not in tissues:
        cause = "it would have a resection cavity and no enhancing tumour"
    if cause:
        raise InputError(
            f"{volume.name}: conflict between its header, which records {recorded}, and its "
            f"voxels: {cause}. {_CLEAR_RECORD}. If the header is right, pass {claim.option} "
            f"{recorded.format_labels()}."
        )
    return mask


def _decode_volume(volume: Volume, scheme: LabelScheme, fix: str) -> Mask:
    return Mask(volume.with_voxels(scheme.decode_labels(volume.voxels, volume.name, fix)), scheme)


def _list_values(volume: Volume) -> set[int]:
    values = round_label_values(volume.voxels[volume.voxels != 0], volume.name)
    return set(map(int, np.unique(values))) - {0}


def _find_contradiction(mask: Mask, provenance: Provenance) -> str | None:
    """Return why `mask` is unlike a tumour under its scheme, or None if it is plausible."""
    if provenance is Provenance.DECLARATION or not (box := find_bounding_box(mask.label_map)):
        return None
    face_counts = _count_boundary_faces(mask.label_map[box])
    tissues = set(np.flatnonzero(face_counts.sum(axis=1))) - {Tissue.NORMAL}
    first_tissue = dict(mask.scheme.label_pairs).get(1)
    if tissues == {first_tissue} and (
        provenance is Provenance.NAME or first_tissue in _CORE_TISSUES
    ):
        return "it contains only the label 1, as a binary whole-tumour mask does"
    surface_counts, oedema_counts = face_counts[Tissue.NORMAL], face_counts[Tissue.OEDEMA]
    is_core_outermost = (
        surface_counts[_CORE_TISSUES].sum() > _MAX_CORE_SURFACE_FRACTION * surface_counts.sum()
    )
    is_oedema_enclosed = (
        oedema_counts[Tissue.NORMAL] < _MIN_EXPOSED_OEDEMA_FRACTION * oedema_counts.sum()
    )
    if is_oedema_enclosed and (is_core_outermost or provenance is Provenance.NAME):
        return "its oedema would lie inside its core, as with another tool's labels"
    if is_core_outermost and provenance is Provenance.NAME:
        return "its surface would be mostly core, not oedema, as with another tool's labels"
    return None


def _count_boundary_faces(label_map: np.ndarray) -> np.ndarray:
    """Return the symmetric matrix of the number of voxel faces between each two tissues."""
    padded, size = np.pad(label_map, 1), len(Tissue)
    counts = np.zeros(size * size, np.int64)
    for axis in range(3):
        view = np.moveaxis(padded, axis, 0)
        is_boundary = view[1:] != view[:-1]
        pairs = view[1:][is_boundary] * size + view[:-1][is_boundary]
        counts += np.bincount(pairs, minlength=counts.size)
    return counts.reshape(size, size) + counts.reshape(size, size).T
