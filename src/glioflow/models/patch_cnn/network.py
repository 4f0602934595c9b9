"""The patch classifier: the paper's network, and a fully convolutional variant."""

from typing import Any

from glioflow.imaging.case import MODALITIES
from glioflow.models.backend import keras, layers, ops
from glioflow.models.gradcam import FEATURE_LAYER_NAME
from glioflow.models.layers import apply_norm_relu
from glioflow.models.optimizers import OUTPUT_LAYER_NAME, create_muon_optimizer
from glioflow.models.patch_cnn.settings import PATCH_SIZE, PatchCNNSettings


def build_network(options: PatchCNNSettings, class_count: int) -> keras.Model:
    """Return the network for `options`, with Xavier initialization as in the paper."""
    return (_build_paper_network if options.printed else _build_fully_convolutional_network)(
        options, class_count
    )


def compile_network(network: keras.Model, options: PatchCNNSettings) -> None:
    rate, steps = options.learning_rate, options.steps
    if options.printed:
        schedule = keras.optimizers.schedules.PolynomialDecay(rate, steps, rate / 100)
        optimizer = keras.optimizers.SGD(schedule, momentum=0.9, nesterov=True)
    else:
        optimizer = create_muon_optimizer(rate, steps)
    network.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))


def compute_tumour_logit(logits: Any) -> Any:
    """Return the log odds of any tumour class against normal tissue."""
    return ops.logsumexp(logits[..., 1:], axis=-1) - logits[..., 0]


def _build_paper_network(options: PatchCNNSettings, class_count: int) -> keras.Model:
    *blocks, dense_width = options.widths
    patch = x = keras.Input((PATCH_SIZE, PATCH_SIZE, len(MODALITIES)))
    for block, width in enumerate(blocks):
        for depth in range(3):
            name = FEATURE_LAYER_NAME if (block, depth) == (1, 2) else None
            x = layers.Conv2D(width, 3, padding="same", activation="relu", name=name)(x)
        x = layers.Dropout(options.dropout)(layers.MaxPooling2D(3, 2)(x))
    x = layers.Flatten()(x)
    for _ in range(2):
        x = layers.Dropout(options.dropout)(layers.Dense(dense_width, activation="relu")(x))
    return keras.Model(patch, layers.Dense(class_count)(x), name="patch_cnn")


def _build_fully_convolutional_network(options: PatchCNNSettings, class_count: int) -> keras.Model:
    """Return a network that reduces a patch as 31, 27, 13, 7, 3, 1.

    A larger input gives one output for every fourth patch along each axis.
    """
    first_width, second_width, dense_width = options.widths
    tile = x = keras.Input((None, None, len(MODALITIES)))
    for width, depth in ((first_width, 2), (second_width, 3)):
        for _ in range(depth):
            x = apply_norm_relu(layers.Conv2D(width, 3, use_bias=False)(x))
        x = layers.Dropout(options.dropout)(layers.MaxPooling2D(3, 2)(x))
    # The dense layers, written as convolutions.
    for size, name in ((3, None), (1, FEATURE_LAYER_NAME)):
        x = apply_norm_relu(layers.Conv2D(dense_width, size, use_bias=False)(x), name)
        x = layers.Dropout(options.dropout)(x)
    return keras.Model(
        tile, layers.Conv2D(class_count, 1, name=OUTPUT_LAYER_NAME)(x), name="patch_cnn"
    )
