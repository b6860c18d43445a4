"""Theano's AbstractConv2d and its gradients, as im2col and BLAS on chunks of images.

Arguments and results have Theano's axis order. Filters are (filter_count, channels, *window_size).
"""

import math
from typing import Any

import numpy as np

from deep_q_rl.backend.general import layout
from deep_q_rl.backend.general.parallel import ChunkExecutor
from deep_q_rl.backend.windows import ConvGeometry


def _get_chunk_size(geometry: ConvGeometry, channel_count: int) -> int:
    patch_elements = math.prod((*geometry.output_size, *geometry.size, channel_count))
    return layout.CHUNK_ELEMENTS // patch_elements


def _im2col(images: np.ndarray, geometry: ConvGeometry) -> np.ndarray:
    """Return one row per window, ordered by window row, window column and channel."""
    padded = layout.pad_images(layout.to_channels_last(images), geometry, 0)
    windows = layout.view_windows(padded, geometry)
    if geometry.dilation[1] == 1:
        windows = windows.reshape(*windows.shape[:4], -1)
    return layout.copy_contiguous_runs(windows).reshape(-1, math.prod(windows.shape[3:]))


def _reshape_to_rows(feature_maps: np.ndarray) -> np.ndarray:
    """Return one row of channels per image and position."""
    rows = np.ascontiguousarray(layout.to_channels_last(feature_maps))
    return rows.reshape(-1, feature_maps.shape[1])


def _flip_if_required(node: Any, filters: np.ndarray) -> np.ndarray:
    return filters[:, :, ::-1, ::-1] if node.op.filter_flip else filters


def convolve(
    executor: ChunkExecutor, node: Any, images: np.ndarray, filters: np.ndarray
) -> np.ndarray:
    """Return the feature maps, (batch_size, filter_count, *output_size)."""
    geometry = ConvGeometry.from_node(node, images.shape, filters.shape)
    weights = np.ascontiguousarray(_flip_if_required(node, filters).transpose(2, 3, 1, 0))
    weights = weights.reshape(-1, len(filters))
    outputs = np.empty((len(images), *geometry.output_size, len(filters)), node.outputs[0].dtype)

    def convolve_chunk(chunk: slice) -> None:
        output_rows = outputs[chunk].reshape(-1, len(filters))
        np.matmul(_im2col(images[chunk], geometry), weights, out=output_rows)

    executor.map_chunks(convolve_chunk, len(images), _get_chunk_size(geometry, images.shape[1]))
    return layout.to_channels_first(outputs)


def compute_filter_grad(
    executor: ChunkExecutor, node: Any, images: np.ndarray, output_grad: np.ndarray, size: Any
) -> np.ndarray:
    """Return the gradient of filters whose height and width are `size`."""
    filter_count, channel_count = output_grad.shape[1], images.shape[1]
    filter_shape = filter_count, channel_count, *size.tolist()
    geometry = ConvGeometry.from_node(node, images.shape, filter_shape)
    partial_sums = executor.map_chunks(
        lambda chunk: _reshape_to_rows(output_grad[chunk]).T @ _im2col(images[chunk], geometry),
        len(images),
        _get_chunk_size(geometry, channel_count),
    )
    filter_grad = sum(partial_sums[1:], partial_sums[0])
    filter_grad = filter_grad.reshape(filter_count, *geometry.size, channel_count)
    return _flip_if_required(node, layout.to_channels_first(filter_grad))


def compute_input_grad(
    executor: ChunkExecutor, node: Any, filters: np.ndarray, output_grad: np.ndarray, size: Any
) -> np.ndarray:
    """Return the gradient of images whose height and width are `size`."""
    batch_size, (filter_count, channel_count) = len(output_grad), filters.shape[:2]
    image_shape = batch_size, channel_count, *size.tolist()
    geometry = ConvGeometry.from_node(node, image_shape, filters.shape)
    tap_weights = np.ascontiguousarray(_flip_if_required(node, filters).transpose(2, 3, 0, 1))
    tap_weights = tap_weights.reshape(-1, filter_count, channel_count)
    padded_grad = np.zeros((batch_size, *geometry.padded_size, channel_count), output_grad.dtype)

    def accumulate_chunk(chunk: slice) -> None:
        grad_rows = _reshape_to_rows(output_grad[chunk])
        taps = layout.view_taps(padded_grad[chunk], geometry)
        for tap, weights in zip(taps, tap_weights, strict=True):
            tap += (grad_rows @ weights).reshape(tap.shape)

    executor.map_chunks(accumulate_chunk, batch_size, layout.CHUNK_ELEMENTS // padded_grad[0].size)
    return layout.to_channels_first(layout.crop_padding(padded_grad, geometry))
