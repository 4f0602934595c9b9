"""The FLAIR threshold baseline, which any useful model must exceed."""

import cc3d
import numpy as np

from glioflow.concurrency import map_in_threads
from glioflow.data.splitting.cohort import Cohort, CohortCase
from glioflow.data.splitting.split import Split
from glioflow.errors import InputError
from glioflow.imaging.case import Case
from glioflow.imaging.labels import Tissue, compute_region_mask
from glioflow.imaging.mask import Mask, compute_dice
from glioflow.imaging.normalization import CropTransform, PreprocessedCase
from glioflow.progress import track_progress
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.code_version import CodeScope, get_code_version
from glioflow.storage.documents import (
    VersionedDocument,
    compute_content_hash,
    read_document,
    write_document,
)
from glioflow.storage.keys import SCORES_CACHE

BASELINE_NAME = "FLAIR threshold"
BASELINE_REGIONS = ("wt",)
BASELINE_MODALITIES = ("flair",)
SMOOTHING_WIDTH_VOXELS = 5
LEVELS = tuple(tenths / 10 for tenths in range(3, 31))
MAX_FIT_PATIENTS = 48
"""Only one parameter is fitted, and more patients barely change it."""


class FlairThreshold(VersionedDocument):
    """The largest component of the smoothed FLAIR scan above `level` standard deviations."""

    level: float

    def segment_case(
        self, case: Case, preprocessed: PreprocessedCase, transform: CropTransform
    ) -> Mask:
        tumour = _keep_largest_component(_smooth_flair(preprocessed) > self.level) * np.uint8(
            Tissue.OEDEMA
        )
        return Mask(
            case.reference.with_voxels(transform.to_case_grid(tumour, is_linear=False)), case.scheme
        )


def fit_threshold(cohort: Cohort, split: Split, state: ArtifactStore) -> FlairThreshold:
    """Return the threshold with the highest mean Dice on the training subset of `split`."""
    training_cases = cohort.select_cases(split.train)
    entries = sample_patients(
        [entry for entry in training_cases if entry.has_modalities(BASELINE_MODALITIES)],
        MAX_FIT_PATIENTS,
    )
    if not entries:
        raise InputError(
            f"No training case has a FLAIR scan, so the {BASELINE_NAME}, which every model is "
            "compared with, cannot be fitted. Add cases with FLAIR."
        )
    input_hash = compute_content_hash(
        [entry.key for entry in entries], get_code_version(CodeScope.EVALUATION)
    )
    key = f"{SCORES_CACHE}/threshold-{input_hash}.json"
    if cached := read_document(state, key, FlairThreshold):
        return cached
    curves = map_in_threads(
        lambda entry: _compute_dice_by_level(cohort.load_preprocessed(entry)), entries
    )
    mean_dice = np.mean(
        list(track_progress(curves, f"Fitting the {BASELINE_NAME}", len(entries))), axis=0
    )
    threshold = FlairThreshold(level=LEVELS[int(mean_dice.argmax())])
    write_document(state, key, threshold)
    return threshold


def sample_patients(entries: list[CohortCase], max_count: int) -> list[CohortCase]:
    """Return one case each from up to `max_count` patients, sampled by content key order."""
    first_by_patient: dict[str, CohortCase] = {}
    for entry in sorted(entries, key=lambda entry: entry.key):
        first_by_patient.setdefault(entry.patient, entry)
    return list(first_by_patient.values())[:max_count]


def _compute_dice_by_level(preprocessed: PreprocessedCase) -> list[float]:
    assert preprocessed.label_map is not None
    # After smoothing, subsampling by 2 loses almost no information.
    image = np.ascontiguousarray(_smooth_flair(preprocessed)[::2, ::2, ::2])
    truth = compute_region_mask(preprocessed.label_map[::2, ::2, ::2], "wt")
    return [compute_dice(_keep_largest_component(image > level), truth) for level in LEVELS]


def _smooth_flair(preprocessed: PreprocessedCase) -> np.ndarray:
    from scipy.ndimage import uniform_filter

    return (
        uniform_filter(preprocessed.get_z_scores("flair"), SMOOTHING_WIDTH_VOXELS, mode="constant")
        * preprocessed.brain_mask
    )


def _keep_largest_component(mask: np.ndarray) -> np.ndarray:
    components, component_count = cc3d.connected_components(mask, connectivity=26, return_N=True)
    return components == np.bincount(components[mask]).argmax() if component_count else mask
