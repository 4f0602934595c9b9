import numpy as np


def test_grad_cam_weights_feature_maps_by_mean_gradient():
    from glioflow.models.backend import keras, ops
    from glioflow.models.gradcam import FEATURE_LAYER_NAME, compute_grad_cam

    image = keras.Input((4, 4, 2))
    pooled = keras.layers.GlobalAveragePooling2D()(
        keras.layers.ReLU(name=FEATURE_LAYER_NAME)(image)
    )
    network = keras.Model(image, keras.layers.Dense(1, use_bias=False)(pooled))
    network.set_weights([np.array([[2.0], [-1.0]])])
    images = np.random.default_rng(0).random((3, 4, 4, 2), np.float32)
    expected = np.maximum(2 * images[..., 0] - images[..., 1], 0) / 16
    np.testing.assert_allclose(compute_grad_cam(network, images, ops.sum, 2), expected, atol=1e-6)
