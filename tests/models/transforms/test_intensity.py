import numpy as np
import pytest
from hypothesis import given

from glioflow.imaging.normalization import QUANTIZED_MEAN, dequantize_z_scores
from glioflow.models.transforms import intensity
from tests.support.small_models import preprocess_phantom, random_generators


def compute_centroid(weights):
    return np.tensordot(np.indices(weights.shape), weights, weights.ndim) / weights.sum()


@given(random_generators)
def test_contrast_curve_is_increasing_and_preserves_background(rng):
    curve = intensity.draw_contrast_curve(rng, 2)
    assert curve[0] == 0
    assert (np.diff(curve[1:]) > 0).all()
    assert not np.allclose(curve, dequantize_z_scores(np.arange(256, dtype=np.uint8)))


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("thickness_mm", range(2, 8))
def test_thick_slices_blur_one_axis_and_preserve_centroid(axis, thickness_mm):
    impulse = np.zeros((31, 33, 35), np.float32)
    impulse[15, 16, 17] = 1
    blurred = np.mean(
        [
            intensity.simulate_thick_slices(impulse, axis, thickness_mm, offset)
            for offset in range(thickness_mm)
        ],
        0,
    )
    np.testing.assert_allclose(compute_centroid(blurred), (15, 16, 17), atol=1e-3)
    assert blurred.sum() == pytest.approx(1, abs=1e-5)
    assert [span > 0 for span in np.ptp(np.argwhere(blurred), axis=0)] == [
        index == axis for index in range(3)
    ]
    np.testing.assert_allclose(
        intensity.simulate_thick_slices(np.ones_like(impulse), axis, thickness_mm, 1), 1, atol=1e-5
    )


@given(random_generators)
def test_bias_field_is_linear_and_noise_is_white(rng):
    field, noise = (
        intensity.draw_bias_field((9, 11, 13), rng, 1),
        intensity.draw_noise((20, 20, 20), rng),
    )
    assert field[4, 5, 6] == 0
    assert 0 < np.abs(field).max() < 0.5
    assert all(np.allclose(np.diff(field, 2, axis), 0, atol=1e-6) for axis in range(3))
    assert 0 < noise.std() < 0.32
    assert abs(np.corrcoef(noise[1:].ravel(), noise[:-1].ravel())[0, 1]) < 0.06


@given(random_generators)
def test_blend_contralateral_reduces_asymmetry_except_in_t1ce(rng):
    healthy = np.full((4, 4, 4, 4), QUANTIZED_MEAN, np.uint8)
    healthy[0], quantized = 0, healthy.copy()
    quantized[:2], quantized[3] = 160, 0
    blended = intensity.blend_contralateral(quantized, healthy, rng)
    assert (blended[1] > QUANTIZED_MEAN).all()
    assert ((blended[1] < 160) == [True, False, True, True]).all()
    assert np.array_equal(blended[[0, 2, 3]], quantized[[0, 2, 3]])


@given(random_generators)
def test_augment_intensity_preserves_brain_mask_and_structure(rng):
    quantized = preprocess_phantom(0).quantized
    image, unaugmented = (
        np.stack([*intensity.augment_intensity(quantized, generator, 1)], -1)
        for generator in (rng, None)
    )
    assert np.array_equal(unaugmented, dequantize_z_scores(quantized))
    assert np.array_equal(image != 0, quantized != 0)
    assert not np.allclose(image, unaugmented)
    assert np.corrcoef(image.ravel(), unaugmented.ravel())[0, 1] > 0.4
