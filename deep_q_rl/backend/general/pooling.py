"""Theano's Pool and its gradients, as NumPy operations on one array per window offset.

Arguments and results are (batch_size, channels, height, width). `options` are the Op's window size,
strides and padding.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from deep_q_rl.backend.general import layout
from deep_q_rl.backend.general.parallel import ChunkExecutor
from deep_q_rl.backend.windows import PoolGeometry


def _gather_taps(images: np.ndarray, geometry: PoolGeometry, mode: str) -> np.ndarray:
    """Return (window_area, batch_size, *output_size, channels), in row-major window order."""
    fill_value = -np.inf if mode == "max" else 0
    padded = layout.pad_images(layout.to_channels_last(images), geometry, fill_value)
    windows = layout.view_windows(padded, geometry).transpose(3, 4, 0, 1, 2, 5)
    return layout.copy_contiguous_runs(windows).reshape(-1, *windows.shape[2:])


def pool(executor: ChunkExecutor, node: Any, images: np.ndarray, *options: Any) -> np.ndarray:
    """Return the maximum, sum or mean of each window."""
    geometry, mode = PoolGeometry.from_node(node, images.shape, *options), node.op.mode
    outputs = np.empty((len(images), *geometry.output_size, images.shape[1]), images.dtype)

    def pool_chunk(chunk: slice) -> None:
        taps = _gather_taps(images[chunk], geometry, mode)
        if mode == "max":
            taps.max(axis=0, out=outputs[chunk])
        else:
            outputs[chunk] = taps.sum(axis=0) / geometry.divisors[..., None]

    executor.map_chunks(pool_chunk, len(images), layout.CHUNK_ELEMENTS // images[0].size)
    return layout.to_channels_first(outputs)


def _accumulate_input_grad(
    executor: ChunkExecutor,
    images: np.ndarray,
    geometry: PoolGeometry,
    accumulate_fn: Callable[[slice, list[np.ndarray]], None],
) -> np.ndarray:
    """Call `accumulate_fn(chunk, taps)` on each chunk of a zero gradient, and return it."""
    padded_grad = np.zeros((len(images), *geometry.padded_size, images.shape[1]), images.dtype)
    executor.map_chunks(
        lambda chunk: accumulate_fn(chunk, layout.view_taps(padded_grad[chunk], geometry)),
        len(images),
        layout.CHUNK_ELEMENTS // images[0].size,
    )
    return layout.to_channels_first(layout.crop_padding(padded_grad, geometry))


def compute_max_pool_grad(
    executor: ChunkExecutor,
    node: Any,
    images: np.ndarray,
    outputs: np.ndarray,
    output_grad: np.ndarray,
    *options: Any,
) -> np.ndarray:
    """Send each window's gradient to its first maximum.

    Theano's own implementation sends it to every tied maximum, which multiplies the gradient of
    a uniform background by the window's area.
    """
    geometry = PoolGeometry.from_node(node, images.shape, *options)

    def accumulate_chunk(chunk: slice, grad_taps: list[np.ndarray]) -> None:
        maxima = layout.to_channels_last(outputs[chunk])
        unassigned_grad = layout.to_channels_last(output_grad[chunk]).copy()
        input_taps = _gather_taps(images[chunk], geometry, "max")
        for input_tap, grad_tap in zip(input_taps, grad_taps, strict=True):
            assigned_grad = unassigned_grad * (input_tap == maxima)
            unassigned_grad -= assigned_grad
            grad_tap += assigned_grad

    return _accumulate_input_grad(executor, images, geometry, accumulate_chunk)


def compute_average_pool_grad(
    executor: ChunkExecutor, node: Any, images: np.ndarray, output_grad: np.ndarray, *options: Any
) -> np.ndarray:
    """Return the input gradient of a pool whose mode is a sum or a mean."""
    geometry = PoolGeometry.from_node(node, images.shape, *options)

    def accumulate_chunk(chunk: slice, grad_taps: list[np.ndarray]) -> None:
        window_grad = layout.to_channels_last(output_grad[chunk]) / geometry.divisors[..., None]
        for grad_tap in grad_taps:
            grad_tap += window_grad

    return _accumulate_input_grad(executor, images, geometry, accumulate_chunk)
