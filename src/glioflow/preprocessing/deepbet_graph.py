"""deepbet's 3D LinkNet as an ONNX graph, so that running it needs no PyTorch."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

INPUT_NAME = "image"

_ENCODER_CHANNELS = (16, 32, 64, 128)


def build_graph(tensors: Iterable[np.ndarray]) -> bytes:
    """Return the network with the weights `tensors`, from an image to the logits of the brain.

    Both have the shape (1, 1, z, y, x), in RAS. Each extent must be a multiple of 32.
    """
    graph = _GraphBuilder(tensors)
    features = graph.add_convolution(INPUT_NAME, 1, 16, kernel_size=7, stride=2)
    # ReLU commutes with max pooling, after which it has an eighth of the voxels.
    features = graph.add_node(
        "MaxPool", features, kernel_shape=[3] * 3, strides=[2] * 3, pads=[1] * 6
    )
    features, channels = graph.add_node("Relu", features), 16
    skip_connections = []
    for output_channels in _ENCODER_CHANNELS:
        skip_connections.append((features, channels))
        features = graph.add_residual_block(features, channels, output_channels)
        features = graph.add_residual_block(features, output_channels, output_channels)
        channels = output_channels
    for skip_connection, output_channels in reversed(skip_connections):
        features = graph.add_decoder_block(features, channels, output_channels)
        features, channels = graph.add_node("Add", features, skip_connection), output_channels
    features = graph.add_convolution(features, 16, 8, stride=2, is_transposed=True)
    graph.take_tensor(8)  # Instance normalisation cancels a bias.
    features = graph.add_convolution(graph.add_node("Relu", features), 8, 8)
    graph.take_tensor(8)
    # The softmax of two classes is the sigmoid of their difference.
    weights, biases = graph.take_tensor(8, 2, 2, 2, 2), graph.take_tensor(2)
    logits = graph.add_node(
        "ConvTranspose",
        graph.add_node("Relu", features),
        np.diff(weights, axis=1),
        np.diff(biases),
        strides=[2] * 3,
    )
    return graph.serialize(logits)


class _GraphBuilder:
    def __init__(self, tensors: Iterable[np.ndarray]) -> None:
        self._tensors = iter(tensors)
        self._nodes: list[NodeProto] = []
        self._initializers: list[TensorProto] = []

    def take_tensor(self, *shape: int) -> np.ndarray:
        """Return the next tensor. A kernel's axes are reversed, from (x, y, z) to (z, y, x)."""
        tensor = next(self._tensors).reshape(shape)
        return tensor.swapaxes(2, 4) if tensor.ndim == 5 else tensor

    def add_node(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = [item if isinstance(item, str) else self._add_constant(item) for item in inputs]
        output = f"{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def add_convolution(
        self,
        features: str,
        input_channels: int,
        output_channels: int,
        kernel_size: int = 3,
        stride: int = 1,
        is_transposed: bool = False,
    ) -> str:
        """Add a convolution with the next tensor, and instance normalisation."""
        kernel_shape, padding = [kernel_size] * 3, (kernel_size // 2, kernel_size // 2)
        slices = self._add_axis_swap(self.add_node("Squeeze", features, np.array([0])))
        if not is_transposed:
            weights = self.take_tensor(output_channels, input_channels, *kernel_shape)
            slices = self._add_slice_convolution(slices, weights, stride, padding)
        else:
            weights = self.take_tensor(input_channels, output_channels, *kernel_shape)
            if stride == 1:
                weights = np.flip(weights, (2, 3, 4)).swapaxes(0, 1)
                slices = self._add_slice_convolution(slices, weights, 1, padding)
            else:
                slices = self._add_subpixel_convolution(slices, weights)
        features = self.add_node("Unsqueeze", self._add_axis_swap(slices), np.array([0]))
        scales = np.ones(output_channels, np.float32)
        return self.add_node("InstanceNormalization", features, scales, np.zeros_like(scales))

    def add_residual_block(self, features: str, input_channels: int, output_channels: int) -> str:
        stride = output_channels // input_channels
        residual = self.add_convolution(features, input_channels, output_channels, stride=stride)
        residual = self.add_node("Relu", residual)
        residual = self.add_convolution(residual, output_channels, output_channels)
        if stride > 1:
            features = self.add_convolution(features, input_channels, output_channels, 1, stride)
        return self.add_node("Relu", self.add_node("Add", residual, features))

    def add_decoder_block(self, features: str, input_channels: int, output_channels: int) -> str:
        channels, stride = input_channels // 4, input_channels // output_channels
        for arguments in (
            (input_channels, channels, 1),
            (channels, channels, 3, stride, True),
            (channels, output_channels, 1),
        ):
            features = self.add_node("Relu", self.add_convolution(features, *arguments))
        return features

    def serialize(self, output: str) -> bytes:
        inputs, outputs = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 1, None, None, None])]
            for name in (INPUT_NAME, output)
        )
        graph = helper.make_graph(self._nodes, "deepbet", inputs, outputs, self._initializers)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return bytes(model.SerializeToString())

    def _add_axis_swap(self, features: str) -> str:
        """Convert between the layouts (channel, z, y, x) and (z, channel, y, x)."""
        return self.add_node("Transpose", features, perm=[1, 0, 2, 3])

    def _add_slice_convolution(
        self, slices: str, weights: np.ndarray, stride: int, padding: tuple[int, int]
    ) -> str:
        """Add a 3D convolution as a 2D one, with each slice's neighbours as further channels.

        ONNX Runtime's 2D kernels are several times faster than its 3D ones.
        """
        (before, after), size = padding, weights.shape[-1]
        if size > 1:
            slices = self.add_node("Pad", slices, np.array([before, 0, 0, 0, after, 0, 0, 0]))
        neighbours = [
            self.add_node("Slice", slices, *np.array([[start], [stop or 2**31], [0], [stride]]))
            for start, stop in enumerate(range(1 - size, 1))
        ]
        return self.add_node(
            "Conv",
            self.add_node("Concat", *neighbours, axis=1),
            weights.swapaxes(1, 2).reshape(len(weights), -1, size, size),
            strides=[stride] * 2,
            pads=[before, before, after, after],
        )

    def _add_subpixel_convolution(self, slices: str, weights: np.ndarray) -> str:
        """Add a transposed convolution of size 3 and stride 2, as 8 convolutions of size 2."""
        input_channels, output_channels = weights.shape[:2]
        # On each axis, output[2i + phase] = w[1 + phase] * input[i] + w[phase - 1] * input[i + 1].
        padded = np.pad(weights, [(0, 0)] * 2 + [(1, 0)] * 3)
        taps = np.flip(padded.reshape(input_channels, output_channels, *[2] * 6), (2, 4, 6))
        kernels = taps.transpose(3, 1, 5, 7, 0, 2, 4, 6).reshape(-1, input_channels, 2, 2, 2)
        phases = self._add_slice_convolution(slices, kernels, 1, (0, 1))
        phases = self.add_node("DepthToSpace", phases, blocksize=2, mode="CRD")
        return self.add_node("Reshape", phases, np.array([-1, output_channels, 0, 0]))

    def _add_constant(self, array: np.ndarray) -> str:
        name = f"constant_{len(self._initializers)}"
        self._initializers.append(numpy_helper.from_array(array, name))
        return name
