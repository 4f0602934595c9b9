"""Preprocessing of raw scans into a `Case`: brain extraction, registration and pose alignment."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from glioflow.errors import InputError
from glioflow.imaging.case import MODALITIES, MODALITY_NAMES, Case
from glioflow.imaging.labels import LabelScheme
from glioflow.imaging.mask import Mask
from glioflow.imaging.volume import Volume
from glioflow.preprocessing.aligned_case import AlignedCase, PreprocessingSummary, ScanMotion
from glioflow.preprocessing.brain import Brain
from glioflow.preprocessing.brain_mask import MIN_BRAIN_ML, find_brain, strip_scan
from glioflow.preprocessing.coregistration import (
    coregister_scans,
    find_truth_modality,
    select_reference_modality,
)
from glioflow.preprocessing.pose import compute_rotation_degrees, estimate_pose
from glioflow.preprocessing.resampling import (
    make_enclosing_grid,
    resample_labels,
    resample_mask,
    resample_volume,
    shrink_volume,
    transform_volume,
)
from glioflow.preprocessing.scan_validation import validate_raw_scan

__all__ = ["AlignedCase", "preprocess_raw_scans"]

MAX_UNCORRECTED_POSE_DEGREES = 20
"""Registered scans on one grid are not resampled for a smaller rotation."""

_SPACING_MM, _MARGIN_MM = 1.0, 4.0


def preprocess_raw_scans(
    case_id: str,
    scans: Mapping[str, Volume],
    scheme: LabelScheme,
    truth: Mask | None = None,
    truth_modality: str | None = None,
) -> AlignedCase:
    """Strip, register and pose `scans`, which may be any modalities on any grids.

    `truth` was drawn on the scan `truth_modality`, by default the one whose grid it has. It does
    not affect the scans. Raise `PreprocessingError` if the brain mask or a registration is wrong.
    """
    if not scans:
        raise InputError(f"{case_id}: no scan. Provide T1, T1ce, T2 and FLAIR.")
    if truth_modality and truth_modality not in scans:
        raise InputError(
            f"{case_id}: the mask was drawn on {truth_modality}, which is missing. Provide it."
        )
    scans = {
        name: validate_raw_scan(scans[name], f"{case_id}: {MODALITY_NAMES[name]}")
        for name in MODALITIES
        if name in scans
    }
    images = {name: shrink_volume(scan, _SPACING_MM) for name, scan in scans.items()}
    reference = select_reference_modality(scans)
    brain, was_stripped = find_brain(case_id, images[reference], reference)
    estimated_motions = coregister_scans(case_id, images, reference, brain, was_stripped)
    motions = estimated_motions or dict.fromkeys(scans, np.eye(4))
    # The standard pose is that of human brains. Phantoms are trained on as they are generated.
    is_human = not images[reference].synthetic and brain.volume_ml >= MIN_BRAIN_ML
    pose = estimate_pose(images[reference], brain) if is_human else np.eye(4)
    keeps_grid = not estimated_motions and _has_standard_axes(scans, pose)
    pose = np.eye(4) if keeps_grid else pose
    transforms = {name: pose @ motion for name, motion in motions.items()}
    posed_brain = brain.transform(pose)
    case = Case.from_scans(
        case_id,
        {name: strip_scan(scan, brain) for name, scan in scans.items()}
        if keeps_grid
        else _resample_scans(images, transforms, posed_brain),
        scheme,
        allow_missing=True,
    )
    if truth is not None:
        modality = truth_modality or find_truth_modality(case_id, truth, scans, motions, brain)
        labels = resample_labels(transform_volume(truth.volume, transforms[modality]), case.grid)
        labels = replace(labels, header=case.reference.header)
        case = replace(case, truth=replace(truth, volume=labels))
    summary = PreprocessingSummary(
        reference=reference,
        was_stripped=was_stripped,
        brain_ml=brain.volume_ml,
        pose_rotation_degrees=compute_rotation_degrees(pose),
        motions={
            name: _measure_motion(motions[name], brain) for name in scans if name != reference
        },
    )
    return AlignedCase(case, scans, transforms, posed_brain, summary)


def _has_standard_axes(scans: Mapping[str, Volume], pose: np.ndarray) -> bool:
    """Return True if the common grid's voxel axes, which a network sees, are close to `pose`."""
    grid = next(iter(scans.values())).grid.to_orientation("RAS")
    axes = grid.affine[:3, :3] / grid.spacing
    return compute_rotation_degrees(pose[:3, :3] @ axes) <= MAX_UNCORRECTED_POSE_DEGREES


def _resample_scans(
    scans: Mapping[str, Volume], transforms: Mapping[str, np.ndarray], brain: Brain
) -> dict[str, Volume]:
    """Return `scans` on one grid around `brain`, with 0 outside it. Each is interpolated once."""
    grid = make_enclosing_grid(brain.points, _SPACING_MM, _MARGIN_MM)
    mask = resample_mask(brain.mask, grid).voxels
    resampled = {
        name: resample_volume(transform_volume(scan, transforms[name]), grid)
        for name, scan in scans.items()
    }
    return {name: scan.with_voxels(scan.voxels * mask) for name, scan in resampled.items()}


def _measure_motion(transform: np.ndarray, brain: Brain) -> ScanMotion:
    return ScanMotion(
        displacement_mm=brain.compute_displacement_mm(np.linalg.inv(transform), np.eye(4)),
        rotation_degrees=compute_rotation_degrees(transform),
    )
