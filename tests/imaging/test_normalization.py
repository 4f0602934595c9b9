from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glioflow.errors import LimitError
from glioflow.imaging.case import Case
from glioflow.imaging.grid import Grid, reorient_array
from glioflow.imaging.mask import compute_dice
from glioflow.imaging.normalization import PreprocessedCase, preprocess_case
from glioflow.imaging.phantoms import make_phantom
from tests.imaging.strategies import orientations

PHANTOM = make_phantom(0, shape=(32, 36, 28))


def transform_case(case, transform_volume):
    scans = {name: transform_volume(scan) for name, scan in case.scans.items()}
    return Case(
        case.id, scans, case.scheme, replace(case.truth, volume=transform_volume(case.truth.volume))
    )


def reorient_volume(volume, orientation):
    voxels = reorient_array(volume.voxels, volume.grid.orientation, orientation)
    return replace(volume, voxels=voxels, grid=volume.grid.to_orientation(orientation))


def scale_spacing(volume, spacing):
    affine = volume.grid.affine @ np.diag([*spacing, 1])
    return replace(volume, grid=Grid(volume.grid.shape, affine))


@given(orientations)
def test_preprocessing_is_orientation_invariant_and_invertible(orientation):
    case = transform_case(PHANTOM, lambda volume: reorient_volume(volume, orientation))
    preprocessed, transform = preprocess_case(case)
    assert np.array_equal(preprocessed.quantized, preprocess_case(PHANTOM)[0].quantized)
    assert np.array_equal(
        transform.to_case_grid(preprocessed.label_map, is_linear=False), case.truth.label_map
    )


@given(orientations, st.tuples(*[st.floats(1, 3)] * 3))
def test_coarse_spacing_preserves_volume_and_round_trips(orientation, spacing):
    case = transform_case(
        PHANTOM, lambda volume: reorient_volume(scale_spacing(volume, spacing), orientation)
    )
    preprocessed, transform = preprocess_case(case)
    volume_ml = np.count_nonzero(preprocessed.label_map) / 1000
    # The tumour is about 10 voxels wide, and nearest interpolation can add a layer on each axis.
    assert volume_ml == pytest.approx(case.truth.volumes_ml()["wt"], rel=0.25)
    assert np.array_equal(
        transform.to_case_grid(preprocessed.label_map, is_linear=False), case.truth.label_map
    )


def test_fine_spacing_round_trips_approximately():
    fine = make_phantom(0, shape=(64, 72, 56))
    case = transform_case(fine, lambda volume: scale_spacing(volume, (0.5, 0.5, 0.5)))
    preprocessed, transform = preprocess_case(case)
    assert (
        compute_dice(
            transform.to_case_grid(preprocessed.label_map, is_linear=False) > 0,
            case.truth.get_region_mask("wt"),
        )
        > 0.9
    )


def test_z_scores_are_invariant_to_intensity_scale():
    preprocessed, _ = preprocess_case(PHANTOM)
    flair = preprocessed.get_z_scores("flair")[preprocessed.brain_mask]
    assert (flair.mean(), flair.std()) == pytest.approx((0, 1), abs=0.01)
    scans = {name: scan.with_voxels(scan.voxels / 1024) for name, scan in PHANTOM.scans.items()}
    assert np.array_equal(
        preprocess_case(replace(PHANTOM, scans=scans))[0].quantized, preprocessed.quantized
    )


def test_preprocessing_rejects_implausible_spacing():
    with pytest.raises(LimitError, match="mm across"):
        preprocess_case(
            transform_case(PHANTOM, lambda volume: scale_spacing(volume, (1000, 1000, 1000)))
        )


def test_preprocessed_case_round_trips_through_bytes():
    preprocessed, _ = preprocess_case(PHANTOM)
    restored = PreprocessedCase.from_bytes(preprocessed.to_bytes())
    assert np.array_equal(restored.quantized, preprocessed.quantized)
    assert np.array_equal(restored.label_map, preprocessed.label_map)
    assert PreprocessedCase.from_bytes(preprocessed.without_labels().to_bytes()).label_map is None
