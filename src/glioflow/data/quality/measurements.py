"""The per-case measurements that the quality rules check: one row of the case table."""

from dataclasses import asdict
from itertools import combinations

import numpy as np
from pydantic import Field

from glioflow.data.quality.alignment import compute_alignment, erode_mask
from glioflow.imaging.case import MODALITIES, MODALITY_NAMES, Case
from glioflow.imaging.grid import Grid, find_bounding_box
from glioflow.imaging.labels import Tissue
from glioflow.storage.documents import VersionedDocument

SAME_IMAGE_THRESHOLD = 0.998
"""The correlation above which two scans are the same image. Real T1 and T1ce reached 0.95."""

_TARGET_SAMPLE_COUNT = 350_000
"""The voxels to sample from each scan: every third voxel along each axis of a BraTS case."""
MAX_CONSTANT_FRACTION = 0.4

_MIN_VOXELS = 100
_MIN_SCAN_VOXELS = 300_000
"""A smaller grid is a test image, whose brain may have any size."""
_MIN_TUMOUR_CONTRAST = 0.5
_MIN_BRIGHT_TUMOUR_ML = 10
_FLOAT32_MAX = np.finfo(np.float32).max


class Measurements(VersionedDocument):
    """Every value is finite. A value that cannot be computed has a default that passes its rule."""

    id: str
    labelled: bool
    t2_weighted_count: int = 2
    """The number of scans among T2 and FLAIR."""
    t1_not_finite: int
    t1ce_not_finite: int
    t2_not_finite: int
    flair_not_finite: int
    t1_varies: int
    t1ce_varies: int
    t2_varies: int
    flair_varies: int
    nonzero_fraction: float = Field(alias="filled_share")
    """The fraction of voxels that are non-zero in any scan."""
    constant_fraction: float = 0
    """The highest fraction of a scan's non-zero voxels that equal its outermost one."""
    constant_scan: str = ""
    brain_mm: float = 0
    brain_aspect_ratio: float = 1
    """The brain's shortest extent over its longest."""
    scan_brain_mm: float = 180
    """`brain_mm`, unless the case is a phantom or a test image."""
    brain_ml: float = 0
    """0 for a phantom, whose brain volume scales with its grid."""
    surface_brightness: float = Field(0, alias="rim_brightness")
    """Median T1 intensity at the brain surface minus that inside, in interquartile ranges."""
    t1_t1ce_correlation: float = Field(0, alias="t1_like_t1ce")
    """Each `*_correlation` is the Pearson correlation of two scans inside the brain."""
    t1_t2_correlation: float = Field(0, alias="t1_like_t2")
    t1_flair_correlation: float = Field(0, alias="t1_like_flair")
    t1ce_t2_correlation: float = Field(0, alias="t1ce_like_t2")
    t1ce_flair_correlation: float = Field(0, alias="t1ce_like_flair")
    t2_flair_correlation: float = Field(0, alias="t2_like_flair")
    t1_t2_swap_margin: float = Field(0, alias="t1_against_t2")
    """Each `*_swap_margin` is the modality score as named minus the score with the two swapped."""
    t1ce_t2_swap_margin: float = Field(0, alias="t1ce_against_t2")
    t1_flair_swap_margin: float = Field(0, alias="t1_against_flair")
    t1ce_flair_swap_margin: float = Field(0, alias="t1ce_against_flair")
    t2_flair_swap_margin: float = Field(0, alias="t2_against_flair")
    t1_t1ce_swap_margin: float = Field(0, alias="t1_against_t1ce")
    edge_agreement: float = 1
    """This and the next two are the fields of `Alignment`."""
    mirror_margin: float = 0
    misaligned_scans: str = ""
    tumour_contrast: float = 1
    """The tumour's highest mean z-score in T1ce minus T1, in T2 or in FLAIR."""
    mask_mirror_margin: float = 0
    """How much the tumour's mean z-score rises if the mask is flipped along one axis."""
    tumour_outside_fraction: float = Field(0, alias="tumour_outside_share")
    tumour_fraction: float = Field(0, alias="tumour_share")
    wt_ml: float = 0
    tc_ml: float = 0
    et_ml: float = 0

    @property
    def volumes_ml(self) -> dict[str, float]:
        return {"wt": self.wt_ml, "tc": self.tc_ml, "et": self.et_ml}


def compute_sample_strides(grid: Grid) -> np.ndarray:
    """Return the stride along each axis at which `compute_measurements` samples `grid`."""
    spacing = np.array(grid.spacing)
    target_spacing = (np.prod(grid.shape) * spacing.prod() / _TARGET_SAMPLE_COUNT) ** (1 / 3)
    return np.rint(target_spacing / spacing).clip(1, 8).astype(int)


def compute_measurements(case: Case) -> Measurements:
    """Measure `case` on a strided subsample of about `_TARGET_SAMPLE_COUNT` voxels."""
    spacing = np.array(case.grid.spacing)
    strides = compute_sample_strides(case.grid)
    slices = tuple(slice(None, None, stride) for stride in strides)
    modalities = tuple(case.scans)
    scans = np.array([scan.voxels[slices] for scan in case.scans.values()], dtype=float)
    if not -_FLOAT32_MAX <= scans.min() <= scans.max() <= _FLOAT32_MAX:
        scans[~(np.abs(scans) <= _FLOAT32_MAX)] = 0
    brain_mask, sample_spacing = np.asarray(scans.any(axis=0)), spacing * strides

    measurements: dict[str, float | str] = {"nonzero_fraction": brain_mask.mean()}
    measurements["t2_weighted_count"] = len({"t2", "flair"}.intersection(modalities))
    for name in case.missing_modalities:
        measurements |= {f"{name}_not_finite": 0, f"{name}_varies": 1}
    volumes_ml = case.truth.volumes_ml() if case.truth else {}
    measurements |= {f"{region}_ml": volume_ml for region, volume_ml in volumes_ml.items()}
    constant_fractions = {}
    for name, scan in zip(modalities, scans, strict=True):
        voxels, values = case.scans[name].voxels, scan[scan != 0]
        measurements[f"{name}_not_finite"] = _count_non_finite(voxels)
        measurements[f"{name}_varies"] = int(values.size > 0 and values.min() < values.max())
        if measurements[f"{name}_varies"] and not case.synthetic:
            constant_fractions[MODALITY_NAMES[name]] = (values == values[0]).mean()
    if constant_fractions:
        measurements["constant_fraction"] = max(constant_fractions.values())
        measurements["constant_scan"] = max(constant_fractions, key=constant_fractions.__getitem__)
    has_brain_outline = max(constant_fractions.values(), default=0) <= MAX_CONSTANT_FRACTION
    if not has_brain_outline:
        measurements["nonzero_fraction"] = 0
    elif box := find_bounding_box(brain_mask):
        extents_mm = sample_spacing * [axis_slice.stop - axis_slice.start for axis_slice in box]
        measurements["brain_mm"] = extents_mm.max()
        if not case.synthetic:
            measurements["brain_ml"] = brain_mask.sum() * sample_spacing.prod() / 1000
            measurements["brain_aspect_ratio"] = extents_mm.min() / extents_mm.max()
            if np.prod(case.grid.shape) >= _MIN_SCAN_VOXELS:
                measurements["scan_brain_mm"] = extents_mm.max()
        is_valid = (
            measurements[f"{name}_varies"] and not measurements[f"{name}_not_finite"]
            for name in modalities
        )
        if all(is_valid):
            full_box = tuple(
                slice(axis_slice.start * stride, (axis_slice.stop - 1) * stride + 1)
                for axis_slice, stride in zip(box, strides, strict=True)
            )
            alignment = compute_alignment(case, full_box)
            measurements |= asdict(alignment) | _compute_contrast_measurements(
                scans[:, *box], modalities, brain_mask[box], alignment.is_aligned
            )
            if case.truth is not None and alignment.is_aligned and not case.synthetic:
                measurements |= _compute_mask_measurements(
                    case.truth.label_map, volumes_ml["wt"], slices, scans, modalities
                )
    if case.truth is not None:
        tumour = case.truth.label_map[slices] != 0
        # Editions differ in their brain extraction, so a mask may extend slightly past the brain.
        dilated_brain = ~erode_mask(~brain_mask, 2, border_value=True)
        measurements["tumour_outside_fraction"] = (tumour & ~dilated_brain).sum() / max(
            tumour.sum(), 1
        )
        measurements["tumour_fraction"] = (tumour & brain_mask).sum() / max(brain_mask.sum(), 1)
    return Measurements.model_validate(
        {
            "id": case.id,
            "labelled": case.truth is not None,
            **measurements,
        }
    )


def _count_non_finite(voxels: np.ndarray) -> int:
    """Count the voxels that are NaN, or infinite when cast to the models' float32."""
    if voxels.dtype.kind != "f" or (voxels.min() >= -_FLOAT32_MAX and voxels.max() <= _FLOAT32_MAX):
        return 0
    return voxels.size - int(np.count_nonzero(np.abs(voxels) <= _FLOAT32_MAX))


def _compute_mask_measurements(
    label_map: np.ndarray,
    tumour_ml: float,
    slices: tuple[slice, ...],
    scans: np.ndarray,
    modalities: tuple[str, ...],
) -> dict[str, float]:
    """Measure how bright the tumour is in `scans`, which are sampled at `slices`."""
    # Without FLAIR, neither a dark tumour nor a brighter mirror image shows a mask to be wrong.
    if "flair" not in modalities:
        return {}
    brain_mask = scans.all(axis=0)
    values = scans[:, brain_mask]
    if values.shape[1] < _MIN_VOXELS or not values.std(axis=1).all():
        return {}
    z_scores = (values - np.median(values, axis=1)[:, None]) / values.std(axis=1)[:, None]
    # T1ce minus T1 is the enhancement. T1ce alone is bright in healthy white matter too.
    has_enhancement = modalities[:2] == ("t1", "t1ce")
    enhancement = z_scores[1] - z_scores[0] if has_enhancement else z_scores[-1]
    z_scores = np.stack([enhancement, z_scores[-2 if "t2" in modalities else -1], z_scores[-1]])

    def compute_contrasts(flip_axes: tuple[int, ...]) -> np.ndarray | None:
        labels = np.flip(label_map, flip_axes)[slices][brain_mask]
        tumour = (labels != 0) & (labels != Tissue.CAVITY)
        return z_scores[:, tumour].clip(-3, 3).mean(axis=1) if tumour.sum() >= _MIN_VOXELS else None

    if (contrasts := compute_contrasts(())) is None:
        return {}
    # FLAIR alone must also gain: a mirrored mask can overlap fluid, which is bright in T2.
    margins = [
        min((flipped - contrasts)[1:].mean(), (flipped - contrasts)[2])
        for flipped in (compute_contrasts((axis,)) for axis in range(3))
        if flipped is not None and flipped[1:].mean() >= _MIN_TUMOUR_CONTRAST
    ]
    measurements = {"mask_mirror_margin": max([0, *margins])}
    if modalities == MODALITIES and tumour_ml >= _MIN_BRIGHT_TUMOUR_ML:
        measurements["tumour_contrast"] = contrasts.max()
    return measurements


def _compute_contrast_measurements(
    scans: np.ndarray, modalities: tuple[str, ...], brain_mask: np.ndarray, is_aligned: bool
) -> dict[str, float]:
    # Exclude the surface: it is dark in every modality and would inflate the correlations.
    eroded_brain = erode_mask(brain_mask, 2)
    interior = eroded_brain & scans.all(axis=0)
    if interior.sum() < _MIN_VOXELS:
        return {}
    values = scans[:, interior]
    p02, p25, median, p75, p98 = np.quantile(values, (0.02, 0.25, 0.5, 0.75, 0.98), axis=1)
    scale = np.maximum(p75 - p25, (p98 - p02) / 10)
    if not scale.all():
        return {}
    z_scores = (values - median[:, None]) / scale[:, None]
    correlations = np.corrcoef(z_scores)
    measurements = {
        f"{modalities[first]}_{modalities[second]}_correlation": correlations[first, second]
        for first, second in combinations(range(len(modalities)), 2)
    }
    if is_aligned and max(measurements.values(), default=1) <= SAME_IMAGE_THRESHOLD:
        measurements |= _compute_swap_margins(z_scores, modalities)
    if "t1" not in modalities:
        return measurements
    surface_median = np.median(scans[0][brain_mask & ~eroded_brain])
    return measurements | {"surface_brightness": (surface_median - median[0]) / scale[0]}


def _compute_swap_margins(z_scores: np.ndarray, modalities: tuple[str, ...]) -> dict[str, float]:
    # Clip, so that a large bright tumour does not dominate the contrast of healthy tissue.
    correlations = np.corrcoef(z_scores.clip(-1.5, 1.5))
    channels = {name: channel for channel, name in enumerate(modalities)}
    unswapped_score = _score_modality_order(z_scores, correlations, channels)
    margins = {}
    for first, second in combinations(modalities, 2):
        swapped = channels | {first: channels[second], second: channels[first]}
        margin = unswapped_score - _score_modality_order(z_scores, correlations, swapped)
        margins[f"{first}_{second}_swap_margin"] = margin
    return margins


def _score_modality_order(
    z_scores: np.ndarray, correlations: np.ndarray, channels: dict[str, int]
) -> float:
    """Score how plausibly each of `channels` is its modality. A term without its scans is 0."""
    t1_channels = [channels[name] for name in ("t1", "t1ce") if name in channels]
    t2_channels = [channels[name] for name in ("t2", "flair") if name in channels]
    score = 0.0
    if len(t1_channels) == 2:
        t1, t1ce = t1_channels
        # Contrast agent only increases intensity, so T1ce - T1 has a long upper tail.
        lower_tail, upper_tail = np.quantile(z_scores[t1ce] - z_scores[t1], (0.005, 0.995))
        enhancement = (upper_tail + lower_tail) / max(upper_tail - lower_tail, 1e-6)
        # T1 correlates with T1ce and, less reliably, T2 with FLAIR.
        score += 2 * correlations[t1, t1ce] + enhancement / 2
    if len(t2_channels) == 2 and t1_channels:
        t2, flair = t2_channels
        # The darkest voxels in T1 and T1ce are CSF, which is bright in T2 and dark in FLAIR.
        fluid_count = max(z_scores.shape[1] // 50, _MIN_VOXELS // 2)
        brightness = z_scores[t1_channels].sum(axis=0)
        fluid_indices = np.argpartition(brightness, fluid_count)[:fluid_count]
        fluid_contrast = np.tanh(
            (z_scores[t2, fluid_indices] - z_scores[flair, fluid_indices]).mean() / 5
        )
        score += correlations[t2, flair] + fluid_contrast / 2
    return float(score)
