from dataclasses import replace

import numpy as np
import pytest
from nibabel.affines import from_matvec

from glioflow.data.discovery.search import load_case
from glioflow.data.quality.rules import validate_scans
from glioflow.errors import InputError
from glioflow.imaging.case import MODALITIES
from glioflow.imaging.grid import Grid
from glioflow.imaging.mask import compute_dice
from glioflow.imaging.phantoms import make_phantom
from glioflow.imaging.volume import Volume
from glioflow.preprocessing.errors import PreprocessingError
from glioflow.preprocessing.raw_case import preprocess_raw_scans
from glioflow.preprocessing.registration import RigidRegistration
from glioflow.preprocessing.resampling import crop_grid, resample_volume, transform_volume
from tests.support.raw_scans import simulate_raw_study

# The tests share module-scoped studies.

PHANTOM = make_phantom(0)


@pytest.fixture(scope="module")
def study():
    return simulate_raw_study(PHANTOM, seed=0)


@pytest.fixture(scope="module")
def aligned(study):
    return preprocess_scans(study.scans, study.get_truth("flair"))


def preprocess_scans(scans, truth=None, truth_modality=None):
    return preprocess_raw_scans("case-1", scans, PHANTOM.scheme, truth, truth_modality)


def translate_volume(volume, offset_mm):
    return transform_volume(volume, from_matvec(np.eye(3), offset_mm))


def shift_voxels(volume, shift):
    """Return `volume` on its own grid, with its content moved along the second axis."""
    return volume.with_voxels(np.roll(volume.voxels, shift, axis=1))


def test_a_raw_study_becomes_a_valid_registered_case(study, aligned):
    errors = study.compute_registration_errors_mm(aligned.transforms, aligned.reference_modality)
    header_errors = study.compute_registration_errors_mm(
        dict.fromkeys(MODALITIES, np.eye(4)), "t1ce"
    )

    assert list(errors) == ["t1", "t2", "flair"]
    for modality, distances in errors.items():
        assert distances.max() < 0.4 < 2 < header_errors[modality].mean()
        assert aligned.summary.motions[modality].displacement_mm == pytest.approx(
            header_errors[modality].mean(), abs=0.3
        )
    validate_scans(aligned.case)
    assert all(scan.synthetic for scan in aligned.case.scans.values())


def test_the_skull_is_removed(study, aligned):
    to_case = aligned.transforms["t1ce"] @ study.motions["t1ce"]
    source = resample_volume(transform_volume(PHANTOM.scans["t1"], to_case), aligned.case.grid)

    assert not aligned.summary.was_stripped
    for scan in aligned.case.scans.values():
        assert compute_dice(scan.voxels != 0, source.voxels > 100) > 0.9


@pytest.mark.parametrize("modality", MODALITIES)
def test_outputs_return_to_each_native_grid(study, aligned, modality):
    expected = study.get_truth(modality).get_region_mask("wt")
    tumour = aligned.case.truth.get_region_mask("wt").astype(np.float32)

    mask = aligned.to_native_mask(aligned.case.truth, modality)
    heatmap = aligned.to_native_volume(aligned.case.reference.with_voxels(tumour), modality)

    assert mask.grid is heatmap.grid is study.scans[modality].grid
    assert mask.volume.synthetic
    assert compute_dice(mask.get_region_mask("wt"), expected) > 0.93
    assert compute_dice(heatmap.voxels > 0.5, expected) > 0.93


def test_the_result_is_repeatable_and_independent_of_the_mask(study, aligned):
    repeated = preprocess_scans({name: study.scans[name] for name in ("t1ce", "flair")})

    assert repeated.case.missing_modalities == ("t1", "t2")
    for modality, scan in repeated.case.scans.items():
        assert np.array_equal(scan.voxels, aligned.case.scans[modality].voxels)


def test_the_qc_image_hides_whatever_is_far_from_the_brain(aligned):
    def render_with_changed_voxels(min_depth, max_depth):
        scan = aligned.native_scans["t2"]
        depth = replace(aligned.brain.depth, voxels=aligned.brain.depth.voxels + 100)
        depths = aligned.to_native_volume(depth, "t2").voxels - 100
        voxels = np.where((min_depth < depths) & (depths < max_depth), 9999, scan.voxels)
        scans = {**aligned.native_scans, "t2": replace(scan, voxels=voxels, name="Jane Doe")}
        return replace(aligned, native_scans=scans).render_qc_image()

    image = aligned.render_qc_image()
    assert render_with_changed_voxels(-np.inf, -6) == image
    assert render_with_changed_voxels(-4, -2) != image


def test_a_wrong_header_position_is_corrected():
    offset_mm = (25, -80, 200)
    scans = {"t1": PHANTOM.scans["t1"], "t2": translate_volume(PHANTOM.scans["t2"], offset_mm)}

    summary = preprocess_scans(scans).summary

    assert summary.was_stripped
    assert summary.motions["t2"].displacement_mm == pytest.approx(
        np.linalg.norm(offset_mm), abs=0.3
    )
    assert summary.motions["t2"].rotation_degrees < 1


def test_a_failed_registration_is_retried_from_the_brains_centroid(study, monkeypatch):
    wrong_transform = from_matvec(np.eye(3), [0, 8, 0])
    monkeypatch.setattr(RigidRegistration, "estimate_transform", lambda *_: wrong_transform)

    result = preprocess_scans({name: study.scans[name] for name in ("t1ce", "t2")})

    assert study.compute_registration_errors_mm(result.transforms, "t1ce")["t2"].max() < 0.4


def assert_unchanged(case):
    result = preprocess_scans(case.scans, case.truth).case

    assert result.grid.is_aligned_with(case.grid)
    assert np.array_equal(result.truth.label_map, case.truth.label_map)
    for modality, scan in case.scans.items():
        assert np.array_equal(result.scans[modality].voxels, scan.voxels)


def test_stripped_and_aligned_input_is_unchanged():
    assert_unchanged(make_phantom(1, shape=(40, 48, 36)))


def test_a_real_brats_case_is_unchanged(shared_directory):
    assert_unchanged(load_case(shared_directory / "data/originals/brats2018"))


def test_aligned_scans_with_different_outlines_are_unchanged():
    voxels = PHANTOM.scans["t2"].voxels.copy()
    voxels[:, :, :12] = 0
    scans = {"t1": PHANTOM.scans["t1"], "t2": PHANTOM.scans["t2"].with_voxels(voxels)}

    assert_unchanged(replace(PHANTOM, scans=scans))


def test_motion_on_a_shared_grid_is_corrected_and_needs_the_masks_modality():
    scans = {"t1": PHANTOM.scans["t1"], "t2": shift_voxels(PHANTOM.scans["t2"], 3)}
    truth = replace(PHANTOM.truth, volume=shift_voxels(PHANTOM.truth.volume, 3))

    with pytest.raises(InputError, match=r"grid of T1 and T2.*--mask-modality"):
        preprocess_scans(scans, truth)
    result = preprocess_scans(scans, truth, "t2")

    restored = result.to_native_mask(result.case.truth, "t1")
    assert compute_dice(restored.label_map > 0, PHANTOM.truth.label_map > 0) > 0.98


def test_a_scan_of_another_patient_fails_the_case():
    scans = {"t1": PHANTOM.scans["t1"], "flair": make_phantom(1).scans["flair"]}

    with pytest.raises(PreprocessingError, match=r"to T1 failed: FLAIR does not match") as raised:
        preprocess_scans(scans)
    assert np.asarray(raised.value.qc_image).any()


def test_a_scan_of_half_the_brain_fails_the_case():
    scan, box = PHANTOM.scans["t2"], (slice(0, 64), slice(0, 76), slice(26, 56))
    scans = {"t1": PHANTOM.scans["t1"], "t2": Volume(scan.voxels[box], crop_grid(scan.grid, box))}

    with pytest.raises(PreprocessingError, match=r"T2 covers \d\d% of the brain"):
        preprocess_scans(scans)


@pytest.mark.parametrize(
    ("voxels", "spacing_mm", "message"),
    [
        (PHANTOM.scans["t2"].voxels[:, :, 20:23], 1, "T2 has 3 slices"),
        (PHANTOM.scans["t2"].voxels, 0.001, "T2 has a field of view of 0.064×"),
        (PHANTOM.scans["t2"].voxels, 1000, "T2 has a field of view"),
        (np.zeros((30, 30, 30)), 1, "T2 is constant or not finite"),
        (np.where(PHANTOM.truth.label_map, np.inf, 1), 1, "T2 is constant or not finite"),
    ],
)
def test_an_unusable_scan_is_refused(voxels, spacing_mm, message):
    scan = Volume(voxels, Grid(voxels.shape, from_matvec(np.eye(3) * spacing_mm)))

    with pytest.raises(InputError, match=f"case-1: {message}"):
        preprocess_scans({"t1": PHANTOM.scans["t1"], "t2": scan})
