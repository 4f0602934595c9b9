"""The brain mask of a scan with or without a skull, and the check of its plausibility."""

from dataclasses import replace

import numpy as np

from glioflow.imaging.case import MODALITY_NAMES
from glioflow.imaging.volume import Volume
from glioflow.preprocessing.brain import Brain, compute_volume_ml
from glioflow.preprocessing.brain_extraction import extract_brain, fill_holes
from glioflow.preprocessing.errors import PreprocessingError
from glioflow.preprocessing.qc_image import render_qc_image
from glioflow.preprocessing.resampling import resample_mask

MIN_BRAIN_ML, MAX_BRAIN_ML = 600, 2300
MAX_TRUNCATED_FRACTION = 0.3
MIN_SPHERICITY = 0.6

_MIN_MASK_ML = 5
_MAX_STRIPPED_NONZERO_FRACTION = 0.85
_MAX_STRIPPED_ML = 2600
_MIN_HEAD_ML = 900
_MIN_STRIPPED_BRAIN_FRACTION = 0.75
"""The brain fills about half of a head whose background a scanner has set to 0."""


def find_brain(case_id: str, image: Volume, modality: str) -> tuple[Brain, bool]:
    """Return the brain in `image`, and True if `image` was already skull-stripped."""
    mask, was_stripped = _find_mask(image)
    name = MODALITY_NAMES[modality]
    fix = (
        f"Check that {name} shows the whole head, and that the orientation and spacing in its "
        "header are right; or strip its skull with another tool."
    )
    if compute_volume_ml(mask) < _MIN_MASK_ML or not len((brain := Brain.from_mask(mask)).points):
        raise PreprocessingError(f"{case_id}: found no brain in {name}. {fix}")
    if not was_stripped and (problem := _find_mask_problem(brain)):
        raise PreprocessingError(
            f"{case_id}: the brain mask of {name} is implausible: {problem}. {fix}",
            render_qc_image({modality: image}, modality, brain, {modality: problem}, True),
        )
    return brain, was_stripped


def strip_scan(scan: Volume, brain: Brain) -> Volume:
    """Return `scan` on its own grid with 0 outside `brain`, unless it is already stripped."""
    if brain.volume_ml >= _MIN_STRIPPED_BRAIN_FRACTION * compute_volume_ml(scan):
        return scan
    return scan.with_voxels(scan.voxels * resample_mask(brain.mask, scan.grid).voxels)


def _find_mask(scan: Volume) -> tuple[Volume, bool]:
    """Return the brain mask of `scan`, and True if `scan` was already skull-stripped."""
    foreground = replace(scan, voxels=scan.voxels != 0)
    foreground_ml = compute_volume_ml(foreground)
    has_no_background = foreground.voxels.mean() > _MAX_STRIPPED_NONZERO_FRACTION
    if has_no_background or foreground_ml > _MAX_STRIPPED_ML:
        return extract_brain(scan), False
    if foreground_ml >= _MIN_HEAD_ML and not scan.synthetic:
        mask = extract_brain(scan)
        if compute_volume_ml(mask) < _MIN_STRIPPED_BRAIN_FRACTION * foreground_ml:
            return mask, False
    return replace(foreground, voxels=fill_holes(foreground.voxels)), True


def _find_mask_problem(brain: Brain) -> str | None:
    """Return why the extracted `brain` is not a whole human brain, or None if it may be one."""
    if not brain.mask.synthetic and not MIN_BRAIN_ML <= brain.volume_ml <= MAX_BRAIN_ML:
        return f"it has {brain.volume_ml:,.0f} ml, outside {MIN_BRAIN_ML} to {MAX_BRAIN_ML:,} ml"
    if (fraction := _compute_truncated_fraction(brain)) > MAX_TRUNCATED_FRACTION:
        return f"the field of view cuts through {fraction:.0%} of its largest cross-section"
    if (sphericity := _compute_sphericity(brain)) < MIN_SPHERICITY:
        return f"its sphericity is {sphericity:.2f}, below the minimum of {MIN_SPHERICITY}"
    return None


def _compute_sphericity(brain: Brain) -> float:
    """Return the mean depth of the brain's voxels over that in a sphere of the same volume."""
    depths = brain.depth.voxels[brain.depth.voxels >= 0]
    return float((depths.mean() + 0.5) * brain.spacing_mm / (brain.radius_mm / 4))


def _compute_truncated_fraction(brain: Brain) -> float:
    """Return the mask's largest area on a face of its grid, over its largest parallel section."""
    profiles = (np.count_nonzero(brain.mask.voxels, axes) for axes in ((1, 2), (0, 2), (0, 1)))
    return max(float(areas[[0, -1]].max() / areas.max()) for areas in profiles)
