import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from glioflow.imaging.normalization import PreprocessedCase
from glioflow.models.transforms.spatial import PatchExtractor, draw_affine_matrix
from tests.support.small_models import (
    preprocess_phantom,
    random_generators,
)


@given(random_generators)
def test_patch_extractor_keeps_image_and_labels_aligned(rng):
    label_map = preprocess_phantom(0).label_map
    labelled = PreprocessedCase(np.repeat(label_map[..., None], 4, -1), label_map)
    centre = np.argwhere(label_map).mean(0)
    patch = PatchExtractor(labelled, centre, (24, 24, 24), draw_affine_matrix(rng, 180, 1.3))
    quantized, patch_labels = patch.extract_image(), patch.extract_label_map()
    assert patch_labels.any()
    assert all(np.array_equal(quantized[..., channel], patch_labels) for channel in range(4))


@given(st.tuples(*[st.integers(-10, 20)] * 3))
def test_patch_extractor_without_affine_crops_and_zero_pads(centre):
    quantized = np.random.default_rng(0).integers(1, 256, (9, 10, 11, 4), np.uint8)
    padded = np.pad(quantized, [(20, 20)] * 3 + [(0, 0)])
    expected = padded[tuple(slice(index + 16, index + 24) for index in centre)]
    assert np.array_equal(
        PatchExtractor(PreprocessedCase(quantized), centre, (8, 8, 8)).extract_image(), expected
    )
