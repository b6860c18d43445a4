"""Convolution as im2col and matmul, which is faster than cuDNN's deterministic float32 kernels."""

import itertools
import math
from typing import Any

import jax.numpy as jnp


def conv2d_nhwc(images: Any, filters: Any, stride: int) -> Any:
    """Return the unpadded cross-correlation, (batch_size, out_height, out_width, filter_count).

    `images` is (batch_size, height, width, channels). `filters` has Lasagne's layout,
    (filter_count, channels, filter_size, filter_size).
    """
    filter_count, channel_count, filter_size, _ = filters.shape
    # Space-to-depth on blocks that no patch boundary crosses leaves fewer slices to concatenate.
    block_size = math.gcd(filter_size, stride)
    batch_size = len(images)
    grid_height, grid_width = images.shape[1] // block_size, images.shape[2] // block_size
    blocks = images[:, : grid_height * block_size, : grid_width * block_size]
    blocks = blocks.reshape(batch_size, grid_height, block_size, grid_width, -1).swapaxes(2, 3)
    blocks = blocks.reshape(batch_size, grid_height, grid_width, -1)
    window_size, grid_stride = filter_size // block_size, stride // block_size
    tap_offsets = itertools.product(range(window_size), repeat=2)
    patches = jnp.concatenate(
        [
            blocks[
                :,
                top : top + grid_height - window_size + 1 : grid_stride,
                left : left + grid_width - window_size + 1 : grid_stride,
            ]
            for top, left in tap_offsets
        ],
        axis=-1,
    )
    weights = filters.reshape(
        filter_count, channel_count, window_size, block_size, window_size, block_size
    )
    weights = weights.transpose(2, 4, 3, 5, 1, 0).reshape(-1, filter_count)
    outputs = jnp.dot(patches.reshape(-1, len(weights)), weights)
    return outputs.reshape(*patches.shape[:3], filter_count)
