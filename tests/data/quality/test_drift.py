from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import uniform_filter1d

from glioflow.data.quality.drift import FEATURE_NAMES, DriftReference, extract_drift_features
from glioflow.imaging.normalization import PreprocessedCase, preprocess_case
from glioflow.imaging.phantoms import make_phantom


def preprocess_phantoms(indices, transform=lambda voxels: voxels):
    """Yield preprocessed phantoms with `transform` applied to the FLAIR scan."""
    for index in indices:
        case = make_phantom(index, shape=(40, 48, 36))
        voxels = case.reference.voxels.astype(np.float32)
        flair = case.reference.with_voxels(transform(voxels) * (voxels != 0))
        yield preprocess_case(replace(case, scans={**case.scans, "flair": flair}))[0]


def extract_phantom_features(*arguments):
    return list(map(extract_drift_features, preprocess_phantoms(*arguments)))


@pytest.fixture(scope="module")
def reference():
    return DriftReference.from_json(
        DriftReference.from_cases(preprocess_phantoms(range(20))).model_dump_json(), "the reference"
    )


def test_drift_not_flagged_for_rescaled_training_distribution(reference):
    drift = reference.compute_drift(
        extract_phantom_features(range(20, 28), lambda voxels: voxels * 7)
    )
    assert drift.flagged is False
    assert 0.5 < drift.score < 1.5


@pytest.mark.parametrize(
    "transform",
    [
        lambda voxels: uniform_filter1d(voxels, 5, axis=2),
        lambda voxels: voxels + np.random.default_rng(0).normal(0, voxels.max() / 10, voxels.shape),
        lambda voxels: voxels**3,
    ],
    ids=["thick slices", "noise", "contrast"],
)
def test_drift_flags_acquisition_change_and_names_modality(reference, transform):
    drift = reference.compute_drift(extract_phantom_features(range(20, 28), transform))
    assert drift.flagged
    assert "drifted" in str(drift)
    assert next(iter(drift.shifts)).startswith("flair")


def test_drift_flag_is_none_for_too_few_cases(reference):
    shifted = extract_phantom_features(range(20, 25), lambda voxels: voxels**3)
    assert reference.compute_drift(shifted[:4]).flagged is None
    assert (
        DriftReference.from_cases(preprocess_phantoms([0])).compute_drift(shifted).flagged is None
    )


def test_drift_score_stops_growing_with_case_count(reference):
    small_shift = np.array(reference.mean) + 0.1 * np.sqrt(np.diag(reference.covariance))
    assert reference.compute_drift([small_shift] * 20).score == pytest.approx(
        reference.compute_drift([small_shift] * 5000).score
    )


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 9, 9), (3, 3, 3)])
@pytest.mark.parametrize("value", [0, 80])
def test_drift_features_are_finite_for_degenerate_cases(shape, value):
    features = extract_drift_features(PreprocessedCase(np.full((*shape, 4), value, np.uint8)))
    assert np.isfinite(features).sum() == len(FEATURE_NAMES)
