"""The quality checks of a case that lacks modalities."""

from dataclasses import replace

import numpy as np
import pytest

from glioflow.data.quality import deduplication
from glioflow.data.quality.drift import DriftReference, extract_drift_features
from glioflow.data.quality.measurements import compute_measurements
from glioflow.data.quality.rules import find_rule_violations
from glioflow.imaging.case import Case
from glioflow.imaging.normalization import preprocess_case
from glioflow.imaging.phantoms import make_phantom

CASES = [make_phantom(index, shape=(40, 48, 36)) for index in range(6)]


def select_scans(case, *modalities, **replacements):
    scans = {name: case.scans[name] for name in modalities} | replacements
    return Case.from_scans(case.id, scans, case.scheme, case.truth, allow_missing=True)


def find_violations(case):
    return " ".join(find_rule_violations(compute_measurements(case)))


@pytest.mark.parametrize(
    "modalities", [("flair",), ("t1ce", "t2"), ("t1", "t2", "flair"), ("t1", "t1ce", "t2")]
)
def test_rules_accept_incomplete_case(modalities):
    case = select_scans(CASES[0], *modalities)
    scans = {name: replace(scan, synthetic=False) for name, scan in case.scans.items()}

    assert find_violations(replace(case, scans=scans)) == ""


def test_rules_check_the_remaining_scans():
    scans = CASES[0].scans

    assert "neither T2 nor FLAIR" in find_violations(select_scans(CASES[0], "t1", "t1ce"))
    assert "T2 and FLAIR scans look swapped" in find_violations(
        select_scans(CASES[0], "t1ce", t2=scans["flair"], flair=scans["t2"])
    )
    assert "T2 and FLAIR scans are the same image" in find_violations(
        select_scans(CASES[0], "t2", flair=scans["t2"])
    )


def test_incomplete_copy_is_a_duplicate_and_another_patient_is_not():
    cases = {
        "complete": CASES[0],
        "copy": select_scans(CASES[0], "t2"),
        "other": select_scans(CASES[1], "t2"),
        "disjoint": select_scans(CASES[2], "t1"),
    }
    signatures = {name: deduplication.compute_signature(case) for name, case in cases.items()}

    assert deduplication.compute_similarities(signatures, deduplication.SAME_PATIENT_THRESHOLD) == {
        ("complete", "copy"): pytest.approx(1, abs=0.01)
    }


def test_missing_modality_is_not_drift():
    def extract_features(cases):
        return [extract_drift_features(preprocess_case(case)[0]) for case in cases]

    complete = extract_features(CASES)
    incomplete = extract_features(select_scans(case, "t1", "t1ce", "flair") for case in CASES)
    reference = DriftReference.from_features(complete)

    assert reference.compute_drift(incomplete).score < 0.1
    assert DriftReference.from_features(incomplete).compute_drift(complete).score < 0.1
    mixed_reference = DriftReference.from_features(complete + incomplete)
    np.testing.assert_allclose(mixed_reference.mean, reference.mean, atol=1e-5)
