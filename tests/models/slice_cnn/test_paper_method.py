import numpy as np
import pytest

from glioflow.models.slice_cnn import paper_method


@pytest.mark.parametrize("shape", [(150, 130), (201, 161), (191, 153)])
def test_restore_slice_shape_inverts_preprocessing(shape):
    flair = np.zeros((1, *shape), np.float32)
    flair[0, 60:71, 40:51] = 1
    restored = paper_method.restore_slice_shape(
        paper_method.preprocess_slices(flair)[..., 0], shape
    )
    np.testing.assert_allclose(
        np.argwhere(restored > restored.max() / 2).mean(0), (0, 65, 45), atol=0.5
    )


def test_postprocess_masks_removes_single_pixels_and_small_corner_regions():
    masks = np.zeros((1, 100, 100), bool)
    masks[0, 45:55, 45:55] = True
    expected = masks.copy()
    masks[0, 5:12, 5:12] = masks[0, 30, 50] = True
    assert np.array_equal(paper_method.postprocess_masks(masks), expected)


def test_gradient_map_ignores_constant_feature_maps():
    features = np.zeros((1, 8, 8, 2), np.float32)
    features[..., 0] = 5
    features[0, 2:4, 2:4, 1] = 1
    np.testing.assert_allclose(
        paper_method.compute_gradient_map(features), features[..., 1], atol=1e-6
    )
