"""The slice classifier: the paper's network, and a variant whose activation map is the mask."""

from typing import Any

from glioflow.models.backend import keras, layers, ops
from glioflow.models.gradcam import FEATURE_LAYER_NAME
from glioflow.models.layers import apply_norm_relu, compute_dice_ce_loss
from glioflow.models.optimizers import OUTPUT_LAYER_NAME, create_muon_optimizer
from glioflow.models.slice_cnn.paper_method import INPUT_SIZE
from glioflow.models.slice_cnn.settings import SLICE_OFFSETS_MM, SliceCNNSettings


def build_network(options: SliceCNNSettings) -> keras.Model:
    return (_build_paper_network if options.printed else _build_activation_map_network)(
        options.widths
    )


def compile_network(network: keras.Model, options: SliceCNNSettings) -> None:
    rate, steps = options.learning_rate, options.steps
    if options.printed:
        schedule = keras.optimizers.schedules.PolynomialDecay(rate, steps, 0.0, power=0.9)
        loss = keras.losses.BinaryCrossentropy(from_logits=True)
        network.compile(keras.optimizers.Adam(schedule), loss)
    else:
        network.compile(create_muon_optimizer(rate, steps), _compute_weak_supervision_loss)


def add_feature_output(network: keras.Model) -> keras.Model:
    """Return `network` with its last convolution's feature maps as a second output."""
    return keras.Model(
        network.input, [network.output, network.get_layer(FEATURE_LAYER_NAME).output]
    )


def compute_tumour_logit(outputs: Any) -> Any:
    """Return the log odds that each slice contains tumour, from either network's `outputs`."""
    if len(outputs.shape) == 2:
        return outputs[:, 1] - outputs[:, 0]
    return ops.max(outputs, axis=(1, 2, 3))


def _build_paper_network(widths: tuple[int, ...]) -> keras.Model:
    image = x = keras.Input((INPUT_SIZE, INPUT_SIZE, 1))
    for index, width in enumerate(widths):
        name = FEATURE_LAYER_NAME if index == len(widths) - 1 else None
        x = layers.Conv2D(width, 3, padding="same", activation="relu", name=name)(x)
        if index % 2 == 0:
            x = layers.MaxPooling2D()(x)
    x = layers.Dense(32, activation="relu")(layers.Flatten()(x))
    return keras.Model(image, layers.Dense(2)(x), name="slice_cnn")


def _build_activation_map_network(widths: tuple[int, ...]) -> keras.Model:
    """Return a network that merges all levels into one 2 mm map, whose maximum is the logit."""

    def apply_convolution(
        x: Any, width: int, size: int = 3, stride: int = 1, name: str | None = None
    ) -> Any:
        return apply_norm_relu(layers.Conv2D(width, size, stride, "same", use_bias=False)(x), name)

    image = x = keras.Input((None, None, len(SLICE_OFFSETS_MM)))
    levels = []
    for width in widths[:-1]:
        x = apply_convolution(apply_convolution(x, width, size=4, stride=2), width)
        levels.append(x)
    x = apply_convolution(x, widths[-1])
    for index, level in reversed(list(enumerate(levels[:-1]))):
        x = layers.Add()([layers.UpSampling2D()(layers.Conv2D(widths[index], 1)(x)), level])
        x = apply_convolution(x, widths[index], name=None if index else FEATURE_LAYER_NAME)
    activation_maps = layers.Conv2D(
        1, 1, bias_initializer=keras.initializers.Constant(-3), name=OUTPUT_LAYER_NAME
    )(x)
    return keras.Model(image, activation_maps, name="slice_cnn")


def _compute_weak_supervision_loss(targets: Any, activation_maps: Any) -> Any:
    pseudo_label, label = targets[..., :1], targets[:, 0, 0, 1]
    # A tumour slice with an empty pseudo-label is excluded from the segmentation loss.
    is_supervised = ops.cast(
        ops.max(pseudo_label, axis=(1, 2, 3)) >= label / 2, activation_maps.dtype
    )[:, None, None, None]
    segmentation_loss = compute_dice_ce_loss(
        pseudo_label * is_supervised, activation_maps * is_supervised - 20 * (1 - is_supervised)
    )
    logit = compute_tumour_logit(activation_maps)
    return segmentation_loss + 0.2 * ops.mean(ops.softplus(logit) - logit * label)
