from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from scipy import ndimage

from glioflow.data.discovery.search import discover_cases
from glioflow.data.quality.measurements import compute_measurements
from glioflow.data.quality.rules import find_rule_violations, validate_scans
from glioflow.errors import InputError
from glioflow.imaging.case import MODALITIES, MODALITY_NAMES
from glioflow.imaging.grid import reorient_array
from glioflow.imaging.phantoms import make_phantom

PHANTOM = make_phantom(0)
BRAIN_MASK = PHANTOM.reference.voxels != 0


def replace_voxels(case, **voxels):
    scans = {name: case.scans[name].with_voxels(array) for name, array in voxels.items()}
    return replace(case, scans={**case.scans, **scans}, truth=None)


def make_patient(seed):
    """Return four contrasts of one random folded anatomy. Every patient has the same outline."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.standard_normal(BRAIN_MASK.shape), 2.5)
    tissue = np.digitize(field, np.quantile(field, (0.1, 0.55)))
    contrasts = ((30, 75, 100), (30, 80, 100), (260, 135, 100), (35, 120, 100))
    scans = (np.take(values, tissue) + rng.normal(0, 5, tissue.shape) for values in contrasts)
    return replace_voxels(
        PHANTOM, **{name: scan * BRAIN_MASK for name, scan in zip(MODALITIES, scans, strict=True)}
    )


CASE, OTHER_CASE = make_patient(0), make_patient(1)


@pytest.mark.parametrize("names", [*zip(MODALITIES), ("t1", "t1ce")], ids="+".join)
def test_scans_of_another_patient_are_named(names):
    case = replace_voxels(CASE, **{name: OTHER_CASE.scans[name].voxels for name in names})
    [message] = find_rule_violations(compute_measurements(case))
    assert f"in {' and '.join(map(MODALITY_NAMES.get, names))} does not match" in message


@pytest.mark.parametrize(("axis", "cause"), [(0, "is mirrored"), (1, "does not match")])
def test_flipped_scan_is_named(axis, cause):
    with pytest.raises(InputError, match=f"in T2 {cause}"):
        validate_scans(replace_voxels(CASE, t2=np.flip(CASE.scans["t2"].voxels, axis)))


@pytest.mark.parametrize(
    "transform",
    [
        lambda scan: scan[:, :, ::2].repeat(2, axis=2),
        lambda scan: scan + np.random.default_rng(0).normal(0, 20, scan.shape) * BRAIN_MASK,
        lambda scan: scan * ndimage.binary_erosion(BRAIN_MASK, iterations=2),
        lambda scan: np.roll(scan, 1, axis=0),
    ],
    ids=["thick slices", "noise", "smaller brain mask", "shifted by one voxel"],
)
def test_degraded_scan_is_accepted(transform):
    case = replace_voxels(CASE, flair=transform(CASE.scans["flair"].voxels))
    assert find_rule_violations(compute_measurements(case)) == []


def test_real_cases_pass_and_their_mixtures_fail(shared_directory):
    cases = [
        discover_cases(shared_directory / "data/originals" / name)[0].load_case()
        for name in ("brats2015", "brats2018", "brats2023", "africa")
    ]
    for case in cases:
        assert find_rule_violations(compute_measurements(case)) == []
        with pytest.raises(InputError, match="in FLAIR is mirrored"):
            validate_scans(replace_voxels(case, flair=case.reference.voxels[::-1]))
        mask = replace(case.truth, volume=case.truth.volume.with_voxels(case.truth.label_map[::-1]))
        assert compute_measurements(replace(case, truth=mask)).mask_mirror_margin > 0.15
    for index, (host, donor) in enumerate(permutations(cases, 2)):
        name = MODALITIES[index % len(MODALITIES)]
        voxels = reorient_array(
            donor.scans[name].voxels, donor.grid.orientation, host.grid.orientation
        )
        with pytest.raises(InputError, match=f"the anatomy in {MODALITY_NAMES[name]} "):
            validate_scans(replace_voxels(host, **{name: voxels}))
