"""The registration of a case's scans to one of them."""

from collections.abc import Mapping

import numpy as np

from glioflow.concurrency import map_in_threads
from glioflow.errors import InputError
from glioflow.imaging.case import MODALITY_NAMES
from glioflow.imaging.grid import Grid
from glioflow.imaging.mask import Mask, compute_dice
from glioflow.imaging.volume import Volume
from glioflow.preprocessing.brain import Brain
from glioflow.preprocessing.brain_extraction import extract_brain
from glioflow.preprocessing.errors import PreprocessingError
from glioflow.preprocessing.qc_image import render_qc_image
from glioflow.preprocessing.registration import RigidRegistration
from glioflow.preprocessing.registration_quality import find_registration_problems
from glioflow.preprocessing.resampling import get_mask_points, transform_volume

_MIN_SHARED_OUTLINE_DICE = 0.98
_MAX_NEGLIGIBLE_DISPLACEMENT_MM = 1.0

type Transforms = dict[str, np.ndarray]
"""By modality, the 4×4 matrix from a scan's RAS coordinates to those of the reference scan."""


def select_reference_modality(scans: Mapping[str, Volume]) -> str:
    """Return T1ce or T1, which deepbet is best on, whichever is finer; else FLAIR or T2."""
    candidates = [name for name in ("t1ce", "t1") if name in scans] or [
        name for name in ("flair", "t2") if name in scans
    ]
    return min(candidates, key=lambda name: round(max(scans[name].grid.spacing)))


def coregister_scans(
    case_id: str, scans: Mapping[str, Volume], reference: str, brain: Brain, is_stripped: bool
) -> Transforms | None:
    """Return the transforms of `scans`, or None if they are already registered on one grid."""
    fixed = scans[reference]
    others = [scan for name, scan in scans.items() if name != reference]
    has_one_grid = all(_has_same_grid(scan.grid, fixed.grid) for scan in others)
    # Scans with one outline were registered by another tool before it applied one mask to them.
    if (
        has_one_grid
        and is_stripped
        and all(_has_same_outline(scan, fixed) for scan in others)
        and not find_registration_problems(scans, reference, brain)
    ):
        return None
    transforms = _register_scans(case_id, scans, reference, brain)
    displacement_mm = _compute_spread_mm([transforms[reference], *transforms.values()], brain)
    return (
        None if has_one_grid and displacement_mm <= _MAX_NEGLIGIBLE_DISPLACEMENT_MM else transforms
    )


def find_truth_modality(
    case_id: str, truth: Mask, scans: Mapping[str, Volume], transforms: Transforms, brain: Brain
) -> str:
    """Return a modality whose coordinates `truth` is in, unless the choice would move it."""
    matches = [name for name, scan in scans.items() if _has_same_grid(truth.grid, scan.grid)]
    candidates = matches or list(scans)
    displacement_mm = _compute_spread_mm([transforms[name] for name in candidates], brain)
    if displacement_mm > _MAX_NEGLIGIBLE_DISPLACEMENT_MM:
        names = " and ".join(MODALITY_NAMES[name] for name in candidates)
        raise InputError(
            f"{case_id}: cannot tell which scan the mask was drawn on. It has the grid of "
            f"{names if matches else 'no scan'}, and the head moved by {displacement_mm:.1f} mm "
            "between the scans. Name that scan with --mask-modality."
        )
    return candidates[0]


def _has_same_outline(scan: Volume, reference: Volume) -> bool:
    dice = compute_dice(scan.reorient_to(reference).voxels != 0, reference.voxels != 0)
    return dice >= _MIN_SHARED_OUTLINE_DICE


def _register_scans(
    case_id: str, images: Mapping[str, Volume], reference: str, brain: Brain
) -> Transforms:
    registration = RigidRegistration(images[reference], brain)
    estimates = map_in_threads(
        lambda name: (
            np.eye(4) if name == reference else registration.estimate_transform(images[name])
        ),
        images,
        workers=len(images),
    )
    transforms = dict(zip(images, map(np.linalg.inv, estimates), strict=True))
    scans = {name: transform_volume(image, transforms[name]) for name, image in images.items()}
    if not (problems := find_registration_problems(scans, reference, brain)):
        return transforms
    for name in problems:
        # A head's centroid depends on the field of view, and a brain's much less.
        if len(points := get_mask_points(extract_brain(images[name]))):
            estimate = registration.search_transform(images[name], points.mean(axis=0))
            transforms[name] = np.linalg.inv(estimate)
            scans[name] = transform_volume(images[name], transforms[name])
    if not (problems := find_registration_problems(scans, reference, brain)):
        return transforms
    messages = (
        f"{case_id}: registration to {MODALITY_NAMES[reference]} failed: "
        f"{MODALITY_NAMES[name]} {problem}."
        for name, problem in problems.items()
    )
    captions = {name: "FAILED" if name in problems else "registered" for name in images}
    raise PreprocessingError(
        "\n".join(messages),
        render_qc_image(scans, reference, brain, captions | {reference: "reference"}, True),
    )


def _compute_spread_mm(transforms: list[np.ndarray], brain: Brain) -> float:
    """Return the largest displacement between the first of `transforms` and another."""
    first, *others = map(np.linalg.inv, transforms)
    return max((brain.compute_displacement_mm(first, other) for other in others), default=0)


def _has_same_grid(first: Grid, second: Grid) -> bool:
    return first.to_orientation(second.orientation).is_aligned_with(second)
