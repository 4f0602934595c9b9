import numpy as np


def test_fused_norm_matches_batch_normalization():
    from glioflow.models.backend import keras
    from glioflow.models.layers import Norm

    x = np.random.default_rng(0).normal(3, 2, (2, 8, 8, 8, 4)).astype(np.float32)
    fused, plain = Norm(momentum=0.5), keras.layers.BatchNormalization(momentum=0.5)
    np.testing.assert_allclose(fused(x, training=True), plain(x, training=True), atol=1e-4)
    np.testing.assert_allclose(fused(x), plain(x), atol=0.01)
