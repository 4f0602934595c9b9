"""A 3D U-Net optimized for speed.

Its first convolution has stride 2, so almost no computation is at full resolution. Each 3D
convolution is factorized into an in-plane and a through-plane one. That takes under half the
operations, and both are 2D, which TensorFlow trains many times faster than 3D on most CPUs.
"""

from typing import Any

import numpy as np
from onnx import TensorProto

from glioflow.imaging.case import MODALITIES
from glioflow.imaging.labels import REGIONS
from glioflow.imaging.normalization import QUANTIZED_STEPS_PER_SD
from glioflow.models.backend import keras, ops
from glioflow.models.gradcam import FEATURE_LAYER_NAME
from glioflow.models.layers import Norm, compute_dice_ce_loss
from glioflow.models.onnx_export import OnnxGraphBuilder
from glioflow.models.optimizers import OUTPUT_LAYER_NAME, create_muon_optimizer
from glioflow.models.unet.cascade import BACKGROUND_LOGIT
from glioflow.models.unet.settings import UNASSESSED_ET_OFFSET, UNetSettings

# Tumour voxels are rare, so a negative initial bias saves the steps spent learning that prior.
_INITIAL_LOGIT = -3.0
# The input is not normalized on this path; with this gain, a weight of 1 adds 2 logits per SD.
_SHARPEN_GAIN = 2 / QUANTIZED_STEPS_PER_SD
_INTERLEAVE_AXES = (0, 3, 1, 4, 2, 5)
_REGION_MEMBERSHIP = np.array(
    [
        [label % UNASSESSED_ET_OFFSET in tissues for tissues in REGIONS.values()]
        for label in range(2 * UNASSESSED_ET_OFFSET)
    ],
    np.float32,
)
_IS_ET = np.array([region == "et" for region in REGIONS])


@keras.saving.register_keras_serializable("glioflow")
class SplitConv(keras.layers.Layer):
    """A 3D convolution factorized into two 2D ones, then batch normalization and ReLU.

    With stride 2 the kernel size is 4, which keeps the output centred.
    """

    def __init__(self, width: int, stride: int = 1, **options: Any) -> None:
        super().__init__(**options)
        self.width, self.stride, self.norm = width, stride, Norm.create_default()

    def build(self, shape: tuple[int, ...]) -> None:
        size = self.stride + 2
        self.in_plane_kernel = self.add_weight((size, size, shape[-1], self.width), "he_normal")
        self.through_plane_kernel = self.add_weight(
            (size, 1, self.width, self.width), "lecun_normal"
        )
        self.norm.build(self.compute_output_shape(shape))

    def call(self, x: Any, training: bool | None = None) -> Any:
        is_single_image, (_, depth, height, width, channels) = x.shape[0] == 1, ops.shape(x)
        x = ops.reshape(ops.cast(x, self.compute_dtype), (-1, height, width, channels))
        x = ops.conv(x, self.in_plane_kernel, self.stride, "same")
        height, width = height // self.stride, width // self.stride
        if is_single_image:
            # Without AVX-512, TensorFlow convolves a batch of one 300 times as slowly as two.
            x = ops.conv(ops.swapaxes(x, 0, 1), self.through_plane_kernel, (self.stride, 1), "same")
            x = ops.swapaxes(x, 0, 1)
        else:
            x = ops.reshape(x, (-1, depth, height * width, self.width))
            x = ops.conv(x, self.through_plane_kernel, (self.stride, 1), "same")
        x = ops.reshape(x, (-1, depth // self.stride, height, width, self.width))
        return ops.relu(self.norm(x, training=training))

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int | None, ...]:
        return (shape[0], *(n and n // self.stride for n in shape[1:4]), self.width)

    def to_onnx(self, graph: OnnxGraphBuilder, x: str) -> str:
        """Add the same two convolutions to `graph`: ONNX Runtime's fastest kernels are 2D too."""
        stride, spatial_shape = self.stride, graph.add_node("Shape", x, start=1, end=4)
        x = graph.to_channels_first(
            graph.add_reshape(x, -1, graph.add_node("Shape", x, start=2)), 4
        )
        x = graph.add_node("Cast", x, to=TensorProto.FLOAT)
        x = graph.to_channels_last(
            graph.add_convolution(x, self.in_plane_kernel, strides=[stride] * 2, pads=[1] * 4), 4
        )
        x = graph.add_reshape(
            x, 1, graph.add_node("Gather", spatial_shape, np.array([0])), -1, self.width
        )
        x = graph.to_channels_first(x, 4)
        x = graph.add_convolution(
            x, self.through_plane_kernel, strides=[stride, 1], pads=[1, 0] * 2
        )
        x = graph.to_channels_last(graph.add_node("Relu", graph.add_layer(self.norm, x)), 4)
        return graph.add_reshape(
            x, 1, graph.add_node("Div", spatial_shape, np.array(stride)), self.width
        )


@keras.saving.register_keras_serializable("glioflow")
class Unfold(keras.layers.Layer):
    """A transposed convolution of size and stride 2, as a 1×1 convolution and a voxel shuffle."""

    def __init__(self, width: int, initial_bias: float = 0.0, **options: Any) -> None:
        super().__init__(**options)
        self.width, self.initial_bias = width, initial_bias

    def build(self, shape: tuple[int, ...]) -> None:
        self.kernel = self.add_weight((1, 1, shape[-1], 8 * self.width), "lecun_normal")
        self.bias = self.add_weight((self.width,), keras.initializers.Constant(self.initial_bias))

    def call(self, x: Any) -> Any:
        _, depth, height, width, channels = ops.shape(x)
        x = ops.conv(ops.reshape(x, (-1, height, width, channels)), self.kernel)
        x = ops.reshape(x + ops.tile(self.bias, [8]), (-1, height, width, 2, 2, 2 * self.width))
        x = ops.transpose(x, _INTERLEAVE_AXES)
        return ops.reshape(x, (-1, 2 * depth, 2 * height, 2 * width, self.width))

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int | None, ...]:
        return (shape[0], *(n and 2 * n for n in shape[1:4]), self.width)

    def to_onnx(self, graph: OnnxGraphBuilder, x: str) -> str:
        kernel, spatial_shape = (
            self.kernel.numpy()[0, 0],
            graph.add_node("Shape", x, start=1, end=4),
        )
        x = graph.add_reshape(x, -1, len(kernel))
        x = graph.add_node("Gemm", x, kernel, np.tile(self.bias.numpy(), 8))
        x = graph.add_node(
            "Transpose", graph.add_reshape(x, spatial_shape, 2, 2, -1), perm=_INTERLEAVE_AXES
        )
        return graph.add_reshape(
            x, 1, graph.add_node("Mul", spatial_shape, np.array(2)), self.width
        )


@keras.saving.register_keras_serializable("glioflow")
class Sharpen(keras.layers.Layer):
    """Adds a linear projection of the input image to the logits, voxel by voxel.

    The rest of the network runs at 2 mm or coarser; this skip connection restores 1 mm edges.
    """

    def build(self, shapes: list[tuple[int, ...]]) -> None:
        image, logits = shapes
        self.kernel = self.add_weight((image[-1], logits[-1]), "zeros")

    def call(self, inputs: list[Any]) -> Any:
        image, logits = inputs
        kernel = self._build_block_kernel()
        rows = ops.reshape(ops.cast(image, self.compute_dtype), (-1, kernel.shape[0]))
        return logits + ops.reshape(rows @ kernel, ops.shape(logits))

    def compute_output_shape(self, shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
        return shapes[1]

    def to_onnx(self, graph: OnnxGraphBuilder, image: str, logits: str) -> str:
        kernel = self._build_block_kernel()
        rows = graph.add_node(
            "Cast", graph.add_reshape(image, -1, kernel.shape[0]), to=TensorProto.FLOAT
        )
        sums = graph.add_node("Gemm", rows, kernel, graph.add_reshape(logits, -1, kernel.shape[1]))
        return graph.add_reshape(sums, graph.add_node("Shape", logits))

    def _build_block_kernel(self) -> Any:
        """Return the block-diagonal kernel for 8 voxels: a 5×3 one underuses SIMD registers."""
        blocks = ops.einsum("ab,ij->aibj", ops.eye(8, dtype=self.compute_dtype), self.kernel)
        return ops.reshape(blocks * _SHARPEN_GAIN, (8 * self.kernel.shape[0], -1))


def build_network(widths: tuple[int, ...]) -> keras.Model:
    """Return a U-Net from z-scores to region logits, for any shape that its stride divides.

    The input channels are the scale marker, then the four modalities. They are int8 in units of
    1/16 SD, which is fast to produce and to transfer to a GPU.
    """
    image = x = keras.Input((None, None, None, 1 + len(MODALITIES)), dtype="int8")
    skips = []
    for width in widths:
        x = SplitConv(width)(SplitConv(width, stride=2)(x))
        skips.append(x)
    for level in reversed(range(len(widths) - 1)):
        x = keras.layers.Add()([Unfold(widths[level])(x), skips[level]])
        x = SplitConv(widths[level], name=None if level else FEATURE_LAYER_NAME)(x)
    logits = Unfold(len(REGIONS), _INITIAL_LOGIT, name=OUTPUT_LAYER_NAME)(x)
    return keras.Model(
        image, Sharpen(name=f"{OUTPUT_LAYER_NAME}_sharpened")([image, logits]), name="unet"
    )


def compile_network(network: keras.Model, options: UNetSettings) -> None:
    optimizer = create_muon_optimizer(options.learning_rate, options.steps)

    def compute_loss(label_map: Any, logits: Any) -> Any:
        label_map = ops.reshape(label_map, (*ops.shape(logits)[:-1], 1))
        # XLA needs a constant slice offset: TensorFlow would recompile at every step, and JAX
        # would freeze the step. XLA's fusion makes the loss over all voxels cheap instead.
        if keras.backend.backend() == "tensorflow" and not network.jit_compile:
            step = ops.cast(optimizer.iterations, "int32")
            label_map, logits = _subsample_voxels(label_map, step), _subsample_voxels(logits, step)
        truth = ops.take(_REGION_MEMBERSHIP, ops.cast(label_map[..., 0], "int32"), axis=0)
        # As a certain true negative, a voxel adds nothing to the loss and gets no gradient.
        is_ignored = ops.logical_and(label_map >= UNASSESSED_ET_OFFSET, _IS_ET)
        return compute_dice_ce_loss(
            ops.where(is_ignored, 0.0, truth), ops.where(is_ignored, BACKGROUND_LOGIT, logits)
        )

    network.compile(optimizer, compute_loss)


def _subsample_voxels(voxels: Any, step: Any) -> Any:
    """Return every second row of every second slice: the full loss takes a quarter of a step.

    The offsets cycle with `step`, so that every voxel position is trained.
    """
    batch, depth, height, width, regions = ops.shape(voxels)
    slices, rows, length = batch * depth // 2, height // 2, width * regions
    pairs = ops.reshape(voxels, (slices, 2, rows, 2, length))
    selected = ops.slice(pairs, (0, step % 2, 0, step // 2 % 2, 0), (slices, 1, rows, 1, length))
    return ops.reshape(selected, (-1, regions))
