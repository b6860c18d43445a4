"""Custom Theano Ops. They are symbolic only: each backend supplies their implementation."""

from collections.abc import Sequence
from typing import Any

from deep_q_rl.backend.theano_compat import T, theano

Variable = Any  # Theano has no type annotations.
Shape = tuple[int, ...]


class _BackendOp(theano.graph.op.Op):
    __props__: tuple[str, ...] = ()

    def perform(self, *_: Any) -> None:
        raise TypeError(f"{self} runs only in functions compiled by a deep_q_rl backend")

    def _make_apply(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Any:
        return theano.graph.basic.Apply(self, list(inputs), list(outputs))


class GatherFrames(_BackendOp):
    """Computes `frames[frame_indices]`, uint8 (batch_size, channels, height, width).

    `frames` is uint8 (frame_count, height, width), and `frame_indices` is int32
    (batch_size, channels).
    """

    def make_node(self, frames: Variable, frame_indices: Variable) -> Any:
        return self._make_apply([frames, frame_indices], [T.tensor4(dtype="uint8")])


class Relu(_BackendOp):
    """Computes max(x, 0). Its derivative at 0 is 0, as in FusedConvDense."""

    def make_node(self, x: Variable) -> Any:
        return self._make_apply([x], [x.type()])

    def L_op(self, inputs: list[Any], outputs: list[Any], output_grads: list[Any]) -> list[Any]:
        return [output_grads[0] * (outputs[0] > 0)]


class RandomSample(_BackendOp):
    """Draws float32 samples of `shape`, "uniform" in [0, 1) or standard "normal".

    They are a pure function of `state`, a float32 vector of integers, on each backend. An axis
    whose length is the constant 1 is broadcastable, as in Theano's own random Ops.
    """

    __props__ = ("distribution",)

    def __init__(self, distribution: str) -> None:
        self.distribution = distribution

    def make_node(self, state: Variable, shape: Variable) -> Any:
        lengths = [T.extract_constant(shape[axis]) for axis in range(T.get_vector_length(shape))]
        samples = T.TensorType("float32", [bool(length == 1) for length in lengths])()
        return self._make_apply([state, shape], [samples])

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[False], [False]]


def conv2d(images: Variable, filters: Variable, **options: Any) -> Variable:
    """Cross-correlate. As Conv2DLayer's `convolution` argument, it disables filter flipping."""
    return T.nnet.conv2d(images, filters, filter_flip=False, **options)


class _FusedConvOp(_BackendOp):
    __props__ = ("strides", "divisor")

    def __init__(self, strides: tuple[int, ...], divisor: int) -> None:
        self.strides = strides
        self.divisor = divisor

    def split_parameters(self, parameters: Sequence[Any]) -> tuple[Sequence[Any], ...]:
        """Split (filters, bias, filters, bias, ..., weights, ...) into those three sequences."""
        dense_start = 2 * len(self.strides)
        return parameters[0:dense_start:2], parameters[1:dense_start:2], parameters[dense_start:]


class FusedConvDense(_FusedConvOp):
    """Computes `images / divisor`, convolutions with ReLU, then one matmul per dense layer.

    `images` is uint8 (batch_size, channels, height, width). The first output is the
    backend-specific residuals for the backward pass. Each other output is the flattened features
    times one dense weight matrix, float32 (batch_size, num_units).
    """

    def make_node(self, images: Variable, *parameters: Variable) -> Any:
        dense_outputs = [T.fmatrix() for _ in self.split_parameters(parameters)[2]]
        residuals = theano.graph.type.Generic()()
        return self._make_apply([images, *parameters], [residuals, *dense_outputs])

    def supports_shapes(self, image_shape: Shape, parameter_shapes: Sequence[Shape]) -> bool:
        """Return whether the shapes are consistent, and within the limits of every backend.

        `image_shape` is (channels, height, width). docs/speed.md lists the limits.
        """
        filter_shapes, bias_shapes, dense_shapes = self.split_parameters(parameter_shapes)
        channel_count, height, width = image_shape
        if any(size % 4 for size in (height, width, self.strides[0], filter_shapes[0][-1])):
            return False
        for shape, bias_shape, stride in zip(filter_shapes, bias_shapes, self.strides, strict=True):
            filter_count, size = shape[0], shape[-1]
            if (
                shape != (filter_count, channel_count, size, size)
                or bias_shape != (filter_count,)
                or size > min(height, width)
                or filter_count not in (16, 32, 48, 64)
                or channel_count * size * size % 64
            ):
                return False
            channel_count = filter_count
            height, width = (height - size) // stride + 1, (width - size) // stride + 1
        return all(
            row_count == channel_count * height * width and num_units % 128 == 0
            for row_count, num_units in dense_shapes
        )

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        dense_count = len(node.outputs) - 1
        return [[False] + [index > 0] * dense_count for index in range(len(node.inputs))]

    def L_op(self, inputs: list[Any], outputs: list[Any], output_grads: list[Any]) -> list[Any]:
        disconnected = theano.gradient.DisconnectedType()
        dense_grads = [
            T.zeros_like(output) if grad.type == disconnected else grad
            for output, grad in zip(outputs[1:], output_grads[1:], strict=True)
        ]
        grad_op = FusedConvDenseGrad(self.strides, self.divisor)
        return [disconnected(), *grad_op(outputs[0], *dense_grads)]


class FusedConvDenseGrad(_FusedConvOp):
    """Maps the gradients of a FusedConvDense's dense outputs to those of its parameters."""

    def make_node(self, residuals: Variable, *output_grads: Variable) -> Any:
        parameter_grads = [parameter.type() for parameter in residuals.owner.inputs[1:]]
        return self._make_apply([residuals, *output_grads], parameter_grads)
