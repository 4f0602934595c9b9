import base64
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from glioflow.data.quality import deduplication
from glioflow.data.quality.deduplication import (
    DUPLICATE_THRESHOLD,
    SAME_PATIENT_THRESHOLD,
    compute_signature,
    compute_similarities,
    group_patients,
)
from glioflow.imaging.grid import Grid, reorient_array
from glioflow.imaging.phantoms import make_phantom
from tests.support.downloads import LPS_AFFINE, get_phantom

CASE = make_phantom(0)


def find_duplicate_pairs(signatures):
    return list(compute_similarities(signatures, DUPLICATE_THRESHOLD))


def find_same_patient_pairs(signatures):
    return list(compute_similarities(signatures, SAME_PATIENT_THRESHOLD))


def compute_signature_pair(transform, affine=LPS_AFFINE):
    voxels = {name: transform(scan.voxels) for name, scan in CASE.scans.items()}
    grid = Grid(voxels["t1"].shape, affine)
    scans = {name: replace(CASE.scans[name], voxels=voxels[name], grid=grid) for name in voxels}
    return {
        "original": compute_signature(CASE),
        "copy": compute_signature(replace(CASE, scans=scans)),
    }


@pytest.mark.parametrize(
    ("transform", "affine"),
    [
        (lambda volume: volume * 0.013, LPS_AFFINE),
        (lambda volume: (volume - volume[volume != 0].mean()) * (volume != 0), LPS_AFFINE),
        (lambda volume: np.ceil(volume / volume.max() * 60).astype(np.uint8), LPS_AFFINE),
        (
            lambda volume: reorient_array(volume, "LPS", "SAR"),
            CASE.grid.to_orientation("SAR").affine,
        ),
        (lambda volume: volume, np.eye(4)),
        (lambda volume: volume[::-1], LPS_AFFINE),
        (lambda volume: np.pad(volume, ((9, 0), (0, 4), (30, 2))), LPS_AFFINE),
        (lambda volume: volume.repeat(2, axis=2), LPS_AFFINE @ np.diag([1, 1, 0.5, 1])),
    ],
    ids=[
        "scaled",
        "z-scores",
        "lossy",
        "reoriented",
        "header lost",
        "mirrored",
        "padded",
        "resampled",
    ],
)
def test_transformed_copy_is_duplicate(transform, affine):
    assert find_duplicate_pairs(compute_signature_pair(transform, affine)) == [("original", "copy")]


def test_reregistered_case_is_same_patient_but_not_duplicate():
    signatures = compute_signature_pair(
        lambda volume: ndimage.rotate(volume, 5, reshape=False, order=0)
    )
    assert (find_same_patient_pairs(signatures), find_duplicate_pairs(signatures)) == (
        [("original", "copy")],
        [],
    )


def test_similarities_match_only_duplicates_across_batches(monkeypatch):
    monkeypatch.setattr(deduplication, "_BATCH_SIZE", 16)
    signatures = {str(index): compute_signature(get_phantom(index)) for index in range(40)}
    signatures |= {"a": signatures["3"], "b": signatures["39"]}
    assert sorted(find_same_patient_pairs(signatures)) == [("3", "a"), ("39", "b")]
    assert find_duplicate_pairs({}) == []


def test_blank_cases_have_no_duplicates():
    blank = compute_signature_pair(np.zeros_like)["copy"]
    assert find_duplicate_pairs({"a": blank, "b": blank}) == []


def test_group_patients_is_transitive_over_names_and_pairs():
    names = {"a": ["one"], "b": ["two"], "c": ["three", "TWO"], "d": ["four"], "e": ["three"]}
    assert group_patients(names, [("a", "e")]) == dict.fromkeys("abce", "one") | {"d": "four"}


def test_signature_changes_only_with_its_version():
    """If this fails, increment `SIGNATURE_VERSION`, so that recorded signatures are recomputed."""
    values = np.frombuffer(base64.b64decode(compute_signature(CASE)), np.int8)
    sums = values.reshape(16, -1).sum(axis=1)[:8]
    assert deduplication.SIGNATURE_VERSION == 2
    assert sums == pytest.approx([1946, -2699, 416, 5072, 479, -219, -277, 1611], abs=20)
