"""Grad-CAM (Selvaraju et al. 2017): feature maps weighted by the mean gradient of a score."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from glioflow.models.backend import keras, ops

FEATURE_LAYER_NAME = "features"
"""The name of each network's last hidden convolution, which Grad-CAM reads."""


def compute_grad_cam(
    network: keras.Model,
    images: np.ndarray,
    compute_score: Callable[[Any], Any],
    batch_size: int = 16,
) -> np.ndarray:
    """Return a heatmap for each of `images`, at the resolution of the feature layer.

    `compute_score` reduces the outputs of a batch to one sum.
    """
    features = network.get_layer(FEATURE_LAYER_NAME).output
    backbone = keras.Model(network.input, features)
    # The head may have a skip connection from the input.
    head = keras.Function([features, network.input], [network.outputs[0], network.input])

    def compute_batch_heatmaps(batch: Any) -> np.ndarray:
        feature_maps = backbone(batch)
        gradient = _compute_gradient(
            lambda feature_maps: compute_score(head([feature_maps, batch])[0]), feature_maps
        )
        weights = ops.mean(gradient, tuple(range(1, len(feature_maps.shape) - 1)), keepdims=True)
        return ops.convert_to_numpy(ops.relu(ops.sum(weights * feature_maps, -1)))

    # Equal batch sizes: a final batch of one image would use TensorFlow's slowest kernel.
    batches = np.array_split(images, math.ceil(len(images) / batch_size))
    return np.concatenate(
        [compute_batch_heatmaps(ops.convert_to_tensor(batch)) for batch in batches]
    )


def compute_tumour_score(logits: Any) -> Any:
    """Sum the tumour `logits`, each weighted by its predicted probability."""
    return ops.sum(logits * ops.stop_gradient(ops.sigmoid(logits)))


def _compute_gradient(function: Callable[[Any], Any], point: Any) -> Any:
    if keras.backend.backend() == "jax":
        import jax

        return jax.grad(function)(point)
    import tensorflow as tf

    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(point)
        value = function(point)
    return tape.gradient(value, point)
