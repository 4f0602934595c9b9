import numpy as np
import pytest
from hypothesis import given

from glioflow.models.slice_cnn import augmentation
from tests.support.small_models import (
    random_generators,
)

MARKER = np.zeros((1, 48, 48), np.float32)
MARKER[0, 10:12, 20:23] = 1


@pytest.mark.parametrize(
    ("draw_transform", "expected_centres"),
    [
        (augmentation.draw_horizontal_flip, {(10.5, 26)}),
        (augmentation.draw_vertical_flip, {(36.5, 21)}),
        (augmentation.draw_rotation, {(26, 10.5), (21, 36.5)}),
        (
            augmentation.draw_translation,
            {(10.5 + y, 21 + x) for y in range(-5, 6) for x in range(-5, 6)},
        ),
    ],
)
def test_spatial_transform_moves_marker_to_expected_positions(draw_transform, expected_centres):
    rng = np.random.default_rng(0)
    assert {
        tuple(np.argwhere(draw_transform(rng)(MARKER)[0]).mean(0)) for _ in range(1500)
    } == expected_centres


def test_noise_and_blur_preserve_geometry():
    rng = np.random.default_rng(0)
    noisy, blurred = augmentation.add_noise(MARKER, rng), augmentation.apply_blur(MARKER, rng)
    assert 0 < (noisy - MARKER).std() < 0.16
    assert np.array_equal(noisy > 0.5, MARKER > 0.5)
    assert np.count_nonzero(blurred) > np.count_nonzero(MARKER)
    weighted = np.tensordot(np.indices(MARKER.shape), blurred, 3) / blurred.sum()
    np.testing.assert_allclose(weighted, (0, 10.5, 21), atol=1e-3)
    assert blurred.sum() == pytest.approx(MARKER.sum())


@given(random_generators)
def test_augment_slices_keeps_pseudo_label_aligned(rng):
    image, pseudo_label = augmentation.augment_slices(MARKER * 10, MARKER, rng)
    assert pseudo_label.sum() == MARKER.sum()
    assert image[pseudo_label > 0].min() > image[pseudo_label == 0].max()
