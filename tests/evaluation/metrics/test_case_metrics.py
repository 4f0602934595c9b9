import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import ndimage

from glioflow.errors import InputError
from glioflow.evaluation.metrics.case_metrics import compute_case_metrics
from glioflow.evaluation.metrics.surface_distance import compute_hd95
from glioflow.imaging.grid import Grid, reorient_array
from glioflow.imaging.io.reader import read_volume
from glioflow.imaging.labels import REGIONS, SCHEMES, Tissue
from glioflow.imaging.mask import Mask
from glioflow.imaging.volume import Volume
from tests.evaluation.metrics import oracle

spacings = st.sampled_from([(1, 1, 1), (0.5, 0.5, 0.5), (1, 2, 5)]) | st.tuples(
    *[st.floats(0.4, 5)] * 3
)


@st.composite
def draw_mask_pair(draw, edge_length=28):
    """Draw two masks, from noise to smooth blobs, and from independent to nearly equal."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = rng.integers(1, edge_length, 3, endpoint=True)
    blur, similarity = draw(st.sampled_from([0, 1, 2, 4])), draw(st.sampled_from([0, 1, 5]))
    first, second = (ndimage.gaussian_filter(rng.normal(size=shape), blur) for _ in range(2))
    fractions = draw(st.tuples(*[st.sampled_from([0.002, 0.02, 0.1, 0.5, 1])] * 2))
    fields = (first, second + similarity * first)
    return [
        field >= np.quantile(field, 1 - fraction)
        for field, fraction in zip(fields, fractions, strict=True)
    ]


def make_mask(foreground, spacing=(1, 1, 1), tissue=Tissue.ENHANCING):
    grid = Grid(foreground.shape, np.diag([*spacing, 1.0]))
    return Mask(Volume(foreground * np.uint8(tissue), grid), SCHEMES["brats2021"])


def make_cubes(*corners, edge_length=5, shape=(40, 40, 40)):
    foreground = np.zeros(shape, bool)
    for corner in corners:
        foreground[tuple(slice(start, start + edge_length) for start in corner)] = True
    return foreground


@given(draw_mask_pair(), spacings, st.sampled_from([0, 0, 9, 30]))
@settings(max_examples=150)
def test_dice_and_hd95_match_surface_distance(pair, spacing, offset):
    pair = (
        np.pad(pair[0], [(0, 0), (offset, 0), (0, 0)]),
        np.pad(pair[1], [(0, 0), (0, offset), (0, 0)]),
    )
    case_score = compute_case_metrics(
        *(make_mask(foreground, spacing) for foreground in pair), regions=["et"]
    )
    assert case_score.dice["et"] == pytest.approx(oracle.compute_dice(*pair), abs=1e-9)
    # If the cumulative area is exactly 95% between two elements, rounding selects either.
    accepted_values = [
        oracle.compute_hd95(*pair, spacing, percent) for percent in (95 - 1e-9, 95 + 1e-9)
    ]
    assert min(abs(case_score.hd95["et"] - expected) for expected in accepted_values) < 1e-4


@pytest.mark.parametrize("spacing", [(1, 1, 1), (0.7, 1.3, 4.1)])
def test_hd95_matches_surface_distance_for_every_corner_code(spacing):
    other = make_cubes((3, 1, 4), edge_length=1, shape=(6, 6, 6))
    for code in range(1, 256):
        foreground = np.pad((code >> np.arange(8) & 1).reshape(2, 2, 2).astype(bool), (0, 4))
        assert compute_hd95(foreground, other, spacing) == pytest.approx(
            oracle.compute_hd95(foreground, other, spacing)
        )


@given(draw_mask_pair(edge_length=36), spacings)
def test_lesionwise_metrics_match_reference_implementation(pair, spacing):
    assume(pair[1].mean() < 0.2)
    case_score = compute_case_metrics(
        *(make_mask(foreground, spacing) for foreground in pair), regions=["et"]
    )
    expected = oracle.compute_lesionwise_metrics(*pair, spacing)
    assert (case_score.lesion_dice["et"], case_score.lesion_hd95["et"]) == pytest.approx(expected)


def test_real_mask_metrics_match_surface_distance(shared_directory):
    directories = (shared_directory / "data/originals" / name for name in ("brats2023", "africa"))
    truth, other = (
        Mask.from_volume(read_volume(next(directory.rglob("*seg.nii*"))), SCHEMES["brats2023"])
        for directory in directories
    )
    shifted = np.roll(truth.label_map, (2, -1, 1), (0, 1, 2))
    for label_map in (shifted, other.label_map):
        predicted = Mask(truth.volume.with_voxels(label_map), truth.scheme)
        case_score = compute_case_metrics(predicted, truth)
        for region in REGIONS:
            pair = predicted.get_region_mask(region), truth.get_region_mask(region)
            assert case_score.dice[region] == pytest.approx(oracle.compute_dice(*pair), abs=1e-6)
            assert case_score.hd95[region] == pytest.approx(
                oracle.compute_hd95(*pair, (1, 1, 1)), abs=1e-6
            )


def test_confusion_counts_cover_the_uncropped_grid():
    case_score = compute_case_metrics(
        make_mask(make_cubes((10, 10, 10), edge_length=10)),
        make_mask(make_cubes((10, 10, 15), edge_length=8)),
    )
    assert case_score.sensitivity["wt"] == 320 / 512
    assert case_score.precision["wt"] == 320 / 1000
    assert case_score.specificity["wt"] == (64000 - 512 - 680) / (64000 - 512)
    assert (case_score.true_ml["wt"], case_score.predicted_ml["wt"]) == pytest.approx((0.512, 1))


def test_region_absent_from_both_masks_scores_perfectly():
    oedema = make_mask(make_cubes((5, 5, 5)), tissue=Tissue.OEDEMA)
    for mask in (oedema, make_mask(make_cubes())):
        case_score = compute_case_metrics(mask, mask)
        assert (
            case_score.dice["et"],
            case_score.sensitivity["et"],
            case_score.precision["et"],
        ) == (1, 1, 1)
        assert (
            case_score.hd95["et"],
            case_score.lesion_dice["et"],
            case_score.lesion_hd95["et"],
        ) == (0, 1, 0)


def test_region_absent_from_one_mask_scores_grid_diagonal():
    shape = (240, 240, 155)
    nonempty, empty = (
        make_mask(make_cubes((5, 5, 5), shape=shape)),
        make_mask(make_cubes(shape=shape)),
    )
    for case_score in (
        compute_case_metrics(nonempty, empty),
        compute_case_metrics(empty, nonempty),
    ):
        assert case_score.hd95["wt"] == pytest.approx(373.13, abs=0.005)
        assert (
            case_score.dice["wt"],
            case_score.sensitivity["wt"],
            case_score.precision["wt"],
        ) == (0, 0, 0)
        assert (case_score.lesion_dice["wt"], case_score.lesion_hd95["wt"]) == (0, 374)


def test_lesionwise_dice_penalizes_false_voxel_and_ignores_tiny_lesion():
    lesion = make_cubes((5, 5, 5), edge_length=10)
    false_positive_score = compute_case_metrics(
        make_mask(lesion | make_cubes((30, 30, 30), edge_length=1)), make_mask(lesion)
    )
    assert (false_positive_score.lesion_dice["wt"], false_positive_score.lesion_hd95["wt"]) == (
        0.5,
        187,
    )
    assert (
        compute_case_metrics(
            make_mask(lesion), make_mask(lesion | make_cubes((30, 30, 30), edge_length=3))
        ).lesion_dice["wt"]
        == 1
    )
    assert (
        compute_case_metrics(
            make_mask(lesion), make_mask(lesion | make_cubes((30, 30, 30), edge_length=4))
        ).lesion_dice["wt"]
        == 0.5
    )


def test_case_metrics_reorient_axes_and_reject_mismatched_grid():
    truth = make_mask(make_cubes((3, 9, 20), shape=(20, 30, 40)), (1, 2, 3))
    reoriented = Volume(
        reorient_array(truth.label_map, "RAS", "SLA"), truth.grid.to_orientation("SLA")
    )
    assert compute_case_metrics(Mask(reoriented, truth.scheme), truth).dice["wt"] == 1
    with pytest.raises(InputError, match="different grids"):
        compute_case_metrics(make_mask(truth.get_region_mask("wt"), (1, 2, 2)), truth)
