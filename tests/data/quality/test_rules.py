from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from glioflow.data.quality.measurements import Measurements, compute_measurements
from glioflow.data.quality.rules import RULES, find_rule_violations, validate_scans
from glioflow.errors import InputError
from glioflow.imaging.case import MODALITIES, MODALITY_NAMES
from glioflow.imaging.grid import Grid
from glioflow.imaging.phantoms import make_phantom
from tests.support.downloads import get_phantom

CASE = get_phantom()
T1, T2 = CASE.scans["t1"].voxels, CASE.scans["t2"].voxels
BRAIN_MASK = T1 != 0
NOISE = np.random.default_rng(0).uniform(1, 9, T1.shape)


def make_modified_case(mask=None, spacing_mm=1, **voxels):
    """Return the phantom as a non-synthetic case with another `mask`, spacing or `voxels`."""
    grid = Grid(
        CASE.grid.shape, CASE.grid.affine @ np.diag([spacing_mm, spacing_mm, spacing_mm, 1])
    )
    scans = {
        name: replace(scan, voxels=voxels.get(name, scan.voxels), grid=grid, synthetic=False)
        for name, scan in CASE.scans.items()
    }
    volume = CASE.truth.volume.with_voxels(
        CASE.truth.label_map if mask is None else mask.astype("u1")
    )
    return replace(CASE, scans=scans, truth=replace(CASE.truth, volume=replace(volume, grid=grid)))


def make_t2_with_voxel(value):
    voxels = T2.astype(float)
    voxels[1, 1, 1] = value
    return voxels


@settings(max_examples=25)
@given(
    st.integers(0, 10**6), st.tuples(st.integers(32, 70), st.integers(36, 70), st.integers(28, 70))
)
def test_rules_accept_phantoms_of_any_shape(index, shape):
    assert find_rule_violations(compute_measurements(make_phantom(index, shape=shape))) == []


def test_measured_volumes_match_voxel_counts():
    case = make_phantom(0, shape=(240, 240, 155))
    measurements = compute_measurements(case)
    assert find_rule_violations(measurements) == []
    counts = np.bincount(case.truth.label_map.ravel()) / 1000
    expected = {"wt": counts[1:].sum(), "tc": counts[1] + counts[4], "et": counts[4]}
    assert measurements.volumes_ml == pytest.approx(expected)


@pytest.mark.parametrize(
    "case",
    [
        make_modified_case(t1=(T1 - T1[BRAIN_MASK].mean()) / T1[BRAIN_MASK].std() * BRAIN_MASK),
        make_modified_case(t2=T2 * 1e-6),
        make_modified_case(t2=T2 * (np.arange(28) > 10)),
        make_modified_case(mask=np.zeros_like(T1)),
        make_modified_case(spacing_mm=5),
    ],
    ids=["z-scores", "tiny values", "partial coverage", "no tumour", "a real brain's volume"],
)
def test_rules_accept_unusual_valid_cases(case):
    assert find_rule_violations(compute_measurements(case)) == []


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
@pytest.mark.parametrize(
    ("case", "expected_error"),
    [
        (
            make_modified_case(t2=make_t2_with_voxel(np.nan)),
            "the T2 scan has 1 voxels that are NaN",
        ),
        (make_modified_case(t2=make_t2_with_voxel(-np.inf)), "NaN or infinite"),
        (make_modified_case(t2=make_t2_with_voxel(1e300)), "NaN or infinite"),
        (make_modified_case(flair=np.zeros_like(T1)), "the FLAIR scan is blank"),
        (make_modified_case(t1ce=BRAIN_MASK * 7), "the T1ce scan is blank or constant"),
        (make_modified_case(t2=T2 + NOISE), "not skull-stripped: 100% of the voxels"),
        (
            make_modified_case(
                t1=T1
                + 3 * T1.max() * (ndimage.binary_dilation(BRAIN_MASK, iterations=2) & ~BRAIN_MASK)
            ),
            "scalp",
        ),
        (
            make_modified_case(t2=np.pad((T2 - 100.0)[1:-1], ((1, 1), (0, 0), (0, 0)))),
            "the T2 scan has a constant non-zero background",
        ),
        (make_modified_case(spacing_mm=8), "far more than a brain"),
        (make_modified_case(t1ce=T1), "the T1 and T1ce scans are the same image"),
        (make_modified_case(flair=T2 * 0.37), "the T2 and FLAIR scans are the same image"),
        (
            make_modified_case(mask=np.roll(CASE.truth.label_map, (16, 18, 14), (0, 1, 2))),
            "outside the brain",
        ),
        (make_modified_case(mask=BRAIN_MASK), "as a brain mask does"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_defect_gives_one_violation(case, expected_error):
    measurements = compute_measurements(case)
    [message] = find_rule_violations(measurements)
    assert message.startswith(f"{case.id}: ")
    assert expected_error in message
    assert Measurements.from_json(measurements.model_dump_json(), "row") == measurements


def make_case_with_spacing(spacing, shape=(32, 36, 28)):
    grid = Grid(shape, np.diag([*spacing, 1.0]))
    phantom = make_phantom(0, shape=shape)
    scans = {
        name: replace(scan, grid=grid, synthetic=False) for name, scan in phantom.scans.items()
    }
    return replace(phantom, scans=scans, truth=None)


def test_rules_reject_lost_slice_spacing():
    validate_scans(make_case_with_spacing((2, 2, 5), (80, 96, 32)))
    with pytest.raises(InputError, match="Correct the slice spacing"):
        validate_scans(make_case_with_spacing((2, 2, 1), (80, 96, 32)))


def test_rules_reject_spacing_in_centimetres():
    with pytest.raises(InputError, match=r"the brain is only 1\d mm long"):
        validate_scans(make_case_with_spacing((0.2, 0.2, 0.2), (72, 84, 60)))


@pytest.mark.parametrize("axis", [0, 1])
def test_rules_reject_mirrored_mask(axis):
    case = make_modified_case(mask=np.flip(CASE.truth.label_map, axis))
    [message] = find_rule_violations(compute_measurements(case))
    assert "the mask is mirrored" in message


def test_rules_reject_mask_on_healthy_tissue():
    mask = 2 * (BRAIN_MASK & (np.quantile(T2[BRAIN_MASK], 0.2) > T2))
    [message] = find_rule_violations(compute_measurements(make_modified_case(mask, spacing_mm=5)))
    assert "neither enhances nor is bright" in message


def test_rules_reject_wrong_spacing():
    assert (
        "mm across"
        in find_rule_violations(compute_measurements(make_modified_case(spacing_mm=1000)))[-1]
    )


def test_blank_scans_give_finite_measurements():
    measurements = compute_measurements(
        make_modified_case(**dict.fromkeys(MODALITIES, np.zeros_like(T1)))
    )
    assert sum("blank" in message for message in find_rule_violations(measurements)) == 4
    assert np.isfinite([getattr(measurements, rule.field) for rule in RULES]).all()


@pytest.mark.parametrize(("first", "second"), list(combinations(MODALITIES, 2)))
def test_validate_scans_names_swapped_modalities(first, second):
    case = make_modified_case(
        **{first: CASE.scans[second].voxels, second: CASE.scans[first].voxels}
    )
    names = f"{MODALITY_NAMES[first]} and {MODALITY_NAMES[second]}"
    with pytest.raises(InputError, match=f"the {names} scans look swapped"):
        validate_scans(case)


def test_validate_scans_ignores_invalid_mask():
    case = make_modified_case(mask=BRAIN_MASK)
    assert find_rule_violations(compute_measurements(case))
    validate_scans(case)
