"""The geometry of the sliding windows of Theano's convolution and pooling Ops.

Every pair is (along the height, along the width). Images are (batch_size, channels, height, width).
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from deep_q_rl.backend.linker import UnsupportedGraphError
from deep_q_rl.backend.theano_compat import T

Pair = tuple[int, ...]


@dataclass(frozen=True)
class WindowGeometry:
    """Windows of `size` on images of `image_size`. `padding` has (before, after) for each axis."""

    image_size: Pair
    size: Pair
    strides: Pair
    padding: tuple[Pair, ...]
    dilation: Pair

    @property
    def padded_size(self) -> Pair:
        return tuple(
            length + sum(pad) for length, pad in zip(self.image_size, self.padding, strict=True)
        )

    @property
    def output_size(self) -> Pair:
        axes = zip(self.padded_size, self.size, self.strides, self.dilation, strict=True)
        return tuple(
            (length - (size - 1) * dilation - 1) // stride + 1
            for length, size, stride, dilation in axes
        )


class ConvGeometry(WindowGeometry):
    """The windows of an AbstractConv2d or of either of its gradients."""

    @classmethod
    def from_node(cls, node: Any, image_shape: Pair, filter_shape: Pair) -> Self:
        """Return the geometry of `node`. Raises UnsupportedGraphError for mismatched shapes."""
        op, size = node.op, filter_shape[-2:]
        extent = [
            (length - 1) * dilation + 1
            for length, dilation in zip(size, op.filter_dilation, strict=True)
        ]
        padding = T.nnet.abstract_conv.border_mode_to_pad(op.border_mode, 2, extent)
        geometry = cls(image_shape[2:], size, op.subsample, padding, op.filter_dilation)
        if image_shape[1] != filter_shape[1] or min(geometry.output_size) < 1:
            raise UnsupportedGraphError(
                f"a convolution's filter shape {filter_shape} must have the channel count of its "
                f"input shape {image_shape}, and not exceed the padded size {geometry.padded_size}",
                node.outputs[0],
            )
        return geometry


@dataclass(frozen=True)
class PoolGeometry(WindowGeometry):
    """The windows of a Pool or of its gradient. Partial windows are padded to `size`.

    `divisors`, float32 of shape `output_size`, divide the windows' sums to give the Op's outputs.
    """

    divisors: np.ndarray

    @classmethod
    def from_node(cls, node: Any, image_shape: Pair, *options: np.ndarray) -> Self:
        """Return the geometry of `node`. `options` are its window size, strides and padding."""
        op, image_size = node.op, image_shape[2:]
        size, strides, pads = (tuple(option.tolist()) for option in options)
        padding, counts = [], []
        for length, window, stride, pad in zip(image_size, size, strides, pads, strict=True):
            if op.ignore_border:
                starts = np.arange(-pad, length + pad - window + 1, stride)
            else:  # Partial windows are added until one reaches the end.
                starts = np.arange(0, min(length, max(length - window, 0) + stride), stride)
            if not starts.size:
                raise UnsupportedGraphError(
                    f"pool_size={size} exceeds the input of shape {image_shape}", node.outputs[0]
                )
            padding.append((pad, max(0, int(starts[-1]) + window - length)))
            margin = pad if op.mode == "average_inc_pad" else 0
            counts.append(np.minimum(starts + window, length + margin) - starts.clip(-margin))
        divisors = np.outer(*counts).astype(np.float32)
        if op.mode == "sum":
            divisors[...] = 1
        return cls(image_size, size, strides, tuple(padding), (1, 1), divisors)
