"""Conversion of a Keras network to an ONNX graph.

Converting layer by layer takes milliseconds, works on any Keras backend, and gives the layouts that
ONNX Runtime's fast kernels need. A custom layer implements `to_onnx(graph, x)`.
"""

from functools import singledispatch
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from glioflow.models.backend import keras, ops

_OPSET = 17
_IR_VERSION = 8
INPUT_NAME = "image"


class OnnxGraphBuilder:
    """Accumulates ONNX nodes and weights. Tensors are identified by name."""

    def __init__(self, dense: bool) -> None:
        self.is_dense = dense
        self.dilation = 1
        self.nodes: list[Any] = []
        self.weights: list[Any] = []

    def add_node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node whose `inputs` are tensor names or arrays, and return its output's name."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def add_convolution(self, x: str, kernel: Any, bias: Any = None, **attributes: Any) -> str:
        """Add a Conv node. `kernel` has Keras's axis order: spatial, input, output."""
        weights = np.moveaxis(ops.convert_to_numpy(kernel), (-1, -2), (0, 1))
        return self.add_node("Conv", x, weights, *([] if bias is None else [bias]), **attributes)

    def add_layer(self, layer: Any, *inputs: str) -> str:
        return _convert_layer(layer, self, *inputs)

    def add_reshape(self, x: str, *dimensions: int | str) -> str:
        """Add a Reshape node. Each of `dimensions` is a length or a 1D tensor of lengths."""
        parts = (
            dimension if isinstance(dimension, str) else np.array([dimension])
            for dimension in dimensions
        )
        return self.add_node("Reshape", x, self.add_node("Concat", *parts, axis=0))

    def to_channels_first(self, x: str, rank: int) -> str:
        return self.add_node("Transpose", x, perm=[0, rank - 1, *range(1, rank - 1)])

    def to_channels_last(self, x: str, rank: int) -> str:
        return self.add_node("Transpose", x, perm=[0, *range(2, rank), 1])

    def compute_window_attributes(
        self, size: tuple[int, ...], strides: tuple[int, ...], padding: str
    ) -> Any:
        """Return a Conv or MaxPool node's attributes. If dense, strides become later dilations."""
        if self.is_dense:
            dilations, self.dilation = [self.dilation] * len(size), self.dilation * strides[0]
            return {"kernel_shape": size, "dilations": dilations}
        # Equal to Keras's "same" wherever the input's size is a multiple of the stride.
        total_padding = [(k - s) * (padding == "same") for k, s in zip(size, strides, strict=True)]
        pads = [n // 2 for n in total_padding] + [n - n // 2 for n in total_padding]
        return {"kernel_shape": size, "strides": strides, "pads": pads}

    def _add_constant(self, value: Any) -> str:
        name = f"weight_{len(self.weights)}"
        array = value if isinstance(value, np.ndarray) else ops.convert_to_numpy(value)
        self.weights.append(numpy_helper.from_array(np.ascontiguousarray(array), name))
        return name


def to_onnx(network: keras.Model, dense: bool = False, channels_last: bool = False) -> bytes:
    """Serialize `network` as an ONNX graph with channels-last input and outputs of any size.

    With `dense`, a chain of unpadded layers gives an output at every window position instead of at
    every stride. Intermediate tensors are channels-first, unless `channels_last` is set because
    every layer takes channels-last tensors.
    """
    graph = OnnxGraphBuilder(dense)
    image = INPUT_NAME if channels_last else graph.to_channels_first(INPUT_NAME, network.input.ndim)
    names = {id(network.input): image}
    for layer in network.operations[1:]:
        inputs = [names[id(tensor)] for tensor in keras.tree.flatten(layer.input)]
        names[id(layer.output)] = graph.add_layer(layer, *inputs)
    outputs = [
        _make_value_info(
            names[id(output)]
            if channels_last
            else graph.to_channels_last(names[id(output)], output.ndim),
            output,
        )
        for output in network.outputs
    ]
    model = helper.make_model(
        helper.make_graph(
            graph.nodes,
            network.name,
            [_make_value_info(INPUT_NAME, network.input)],
            outputs,
            graph.weights,
        ),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="glioflow",
    )
    return model.SerializeToString()


def _make_value_info(name: str, tensor: Any) -> Any:
    shape = [None] * (len(tensor.shape) - 1) + [tensor.shape[-1]]
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
    return helper.make_tensor_value_info(name, element_type, shape)


@singledispatch
def _convert_layer(layer: Any, graph: OnnxGraphBuilder, *inputs: str) -> str:
    return layer.to_onnx(graph, *inputs)


def _add_activation(layer: Any, graph: OnnxGraphBuilder, x: str) -> str:
    operator = {"linear": "Identity", "relu": "Relu"}[layer.activation.__name__]
    return graph.add_node(operator, x)


@_convert_layer.register
def _(layer: keras.layers.Conv2D, graph: OnnxGraphBuilder, x: str) -> str:
    window = graph.compute_window_attributes(layer.kernel_size, layer.strides, layer.padding)
    return _add_activation(
        layer, graph, graph.add_convolution(x, layer.kernel, layer.bias, **window)
    )


@_convert_layer.register
def _(layer: keras.layers.Dense, graph: OnnxGraphBuilder, x: str) -> str:
    return _add_activation(layer, graph, graph.add_node("Gemm", x, layer.kernel, layer.bias))


@_convert_layer.register
def _(layer: keras.layers.MaxPooling2D, graph: OnnxGraphBuilder, x: str) -> str:
    return graph.add_node(
        "MaxPool",
        x,
        **graph.compute_window_attributes(layer.pool_size, layer.strides, layer.padding),
    )


@_convert_layer.register
def _(layer: keras.layers.UpSampling2D, graph: OnnxGraphBuilder, x: str) -> str:
    mode = {"bilinear": "linear", "nearest": "nearest"}[layer.interpolation]
    return graph.add_node("Resize", x, "", np.array([1, 1, *layer.size], np.float32), mode=mode)


@_convert_layer.register
def _(layer: keras.layers.BatchNormalization, graph: OnnxGraphBuilder, x: str) -> str:
    weights = (layer.gamma, layer.beta, layer.moving_mean, layer.moving_variance)
    return graph.add_node("BatchNormalization", x, *weights, epsilon=layer.epsilon)


@_convert_layer.register
def _(layer: keras.layers.Flatten, graph: OnnxGraphBuilder, x: str) -> str:
    return graph.add_node("Flatten", graph.to_channels_last(x, layer.input.ndim))


@_convert_layer.register
def _(layer: keras.layers.ReLU | keras.layers.Add, graph: OnnxGraphBuilder, *inputs: str) -> str:
    return graph.add_node("Relu" if isinstance(layer, keras.layers.ReLU) else "Add", *inputs)


@_convert_layer.register
def _(layer: keras.layers.Dropout, graph: OnnxGraphBuilder, x: str) -> str:
    return x
