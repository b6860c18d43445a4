"""Forward and backward kernels of a convolution with ReLU, computed on unique patches only.

A layer's activations have one row of channels per unique patch. `keys`, (unique_count[0],
tap_count), holds the input rows that each patch covers. Duplicates of a patch have the same ReLU
mask, so their gradients can be summed into that one row.

Unique patches still overlap in most of their input rows. The kernels therefore iterate over the
taps of the filter, and multiply each distinct input row at a tap once.
"""

import math

from deep_q_rl.backend.cpu.jit import Float32Ptr, Int32Ptr, Kernel, specialize
from deep_q_rl.backend.cpu.kernels import grouping
from deep_q_rl.backend.cpu.kernels.arrays import fill_zero, partition_range
from deep_q_rl.backend.cpu.kernels.grouping import (
    create_groups,
    gather_add,
    group_by_row,
    scatter_add,
)
from deep_q_rl.backend.cpu.kernels.simd import (
    count_trailing_zeros,
    fma,
    get_nonzero_lanes,
    jit_inline,
    load,
    splat,
    store,
    zeros,
)
from deep_q_rl.backend.cpu.kernels.sparse_gemm import MASK_BITS, sparse_axpy
from deep_q_rl.backend.cpu.kernels.vector_math import add, maximum, switch

_CHUNK_ROWS = 512  # A chunk's inputs and outputs fit in the L2 cache.


def get_scratch_size(max_input_count: int, filter_count: int) -> int:
    """Return the number of scratch floats that the forward and backward kernels require."""
    return 2 * _CHUNK_ROWS * filter_count + grouping.get_scratch_size(_CHUNK_ROWS, max_input_count)


def get_panel_width(channel_count: int) -> int:
    """Return the number of channels whose inputs and gradients the backward kernel holds."""
    return math.gcd(channel_count, 32)


@jit_inline
def _get_chunk_size(row_count: int) -> int:
    """Return the size that splits `row_count` rows evenly into chunks of at most _CHUNK_ROWS."""
    return row_count // (row_count // _CHUNK_ROWS + 1) + 1


@specialize
def make_forward_kernel(channel_count: int, filter_count: int) -> Kernel:
    """Return the kernel that computes its task's rows of outputs = relu(convolution + bias).

    `weights` is (tap_count, channel_count, filter_count), and `outputs` is (unique_count[0],
    filter_count).
    """
    mask_width = math.gcd(channel_count, MASK_BITS) if channel_count > MASK_BITS else channel_count

    def forward(
        task_index: int, scratch: Float32Ptr, num_tasks: int, inputs: Float32Ptr,
        input_count: Int32Ptr, keys: Int32Ptr, tap_count: int, unique_count: Int32Ptr,
        weights: Float32Ptr, bias: Float32Ptr, outputs: Float32Ptr,
    ) -> None:  # fmt: skip
        sums = scratch
        groups = create_groups(sums + _CHUNK_ROWS * filter_count, _CHUNK_ROWS, input_count[0])
        start, stop = partition_range(task_index, num_tasks, unique_count[0], 1)
        chunk_size = _get_chunk_size(stop - start)
        for chunk_start in range(start, stop, chunk_size):
            patch_count = min(chunk_size, stop - chunk_start)
            for patch in range(patch_count):
                store(sums + patch * filter_count, load(bias, filter_count))
            for tap in range(tap_count):
                tap_keys = keys + (chunk_start * tap_count + tap)
                group_count = group_by_row(groups, tap_keys, tap_count, patch_count)
                for channel in range(0, channel_count, mask_width):
                    panel = weights + (tap * channel_count + channel) * filter_count
                    for group in range(group_count):
                        input_row = inputs + (groups.rows[group] * channel_count + channel)
                        groups.masks[group] = get_nonzero_lanes(load(input_row, mask_width))
                    for group in range(group_count):
                        input_row = inputs + (groups.rows[group] * channel_count + channel)
                        product = sparse_axpy(
                            zeros(filter_count), groups.masks[group], input_row, panel, filter_count
                        )
                        scatter_add(groups, group, product, sums, filter_count)
            for patch in range(patch_count):
                output = maximum(
                    load(sums + patch * filter_count, filter_count), zeros(filter_count)
                )
                store(outputs + (chunk_start + patch) * filter_count, output)

    return forward


@specialize
def make_backward_kernel(channel_count: int, filter_count: int, has_input_grad: bool) -> Kernel:
    """Return the kernel that computes its task's partial sums of the gradients.

    The consumer of a gradient reduces its partial sums: `output_grad_partials` holds
    `partial_count` of them, `output_grad_stride` apart. `weight_panels` is the weights as
    (tap_count, channel_count / width, filter_count, width), for the width of `get_panel_width`.
    Each partial sum in `parameter_grad_partials` is the weight gradient, in that layout, followed
    by the bias gradient.
    """
    width = get_panel_width(channel_count)

    def backward(
        task_index: int, scratch: Float32Ptr, num_tasks: int, inputs: Float32Ptr,
        input_count: Int32Ptr, keys: Int32Ptr, tap_count: int, unique_count: Int32Ptr,
        weight_panels: Float32Ptr, outputs: Float32Ptr, output_grad_partials: Float32Ptr,
        partial_count: int, output_grad_stride: int, parameter_grad_partials: Float32Ptr,
        input_grad_partials: Float32Ptr, input_grad_stride: int,
    ) -> None:  # fmt: skip
        patch_grads, group_grads = scratch, scratch + _CHUNK_ROWS * filter_count
        groups = create_groups(
            group_grads + _CHUNK_ROWS * filter_count, _CHUNK_ROWS, input_count[0]
        )
        weight_count = tap_count * channel_count * filter_count
        weight_grad = parameter_grad_partials + task_index * (weight_count + filter_count)
        bias_grad = weight_grad + weight_count
        input_grad = input_grad_partials + task_index * input_grad_stride
        fill_zero(weight_grad, weight_count + filter_count)
        if has_input_grad:
            fill_zero(input_grad, input_count[0] * channel_count)
        start, stop = partition_range(task_index, num_tasks, unique_count[0], 1)
        chunk_size = _get_chunk_size(stop - start)
        for chunk_start in range(start, stop, chunk_size):
            patch_count = min(chunk_size, stop - chunk_start)
            for patch in range(patch_count):
                offset, grad = (chunk_start + patch) * filter_count, zeros(filter_count)
                for index in range(partial_count):
                    partial_sum = output_grad_partials + (index * output_grad_stride + offset)
                    grad = add(grad, load(partial_sum, filter_count))
                grad = switch(load(outputs + offset, filter_count), grad, zeros(filter_count))
                store(patch_grads + patch * filter_count, grad)
                store(bias_grad, add(load(bias_grad, filter_count), grad))
            for tap in range(tap_count):
                tap_keys = keys + (chunk_start * tap_count + tap)
                group_count = group_by_row(groups, tap_keys, tap_count, patch_count)
                for group in range(group_count):
                    grad = gather_add(groups, group, zeros(filter_count), patch_grads, filter_count)
                    store(group_grads + group * filter_count, grad)
                    groups.masks[group] = get_nonzero_lanes(grad)
                for channel in range(0, channel_count, width):
                    panel_offset = (tap * channel_count + channel) * filter_count
                    panel, grad_panel = weight_panels + panel_offset, weight_grad + panel_offset
                    for group in range(group_count):
                        offset = groups.rows[group] * channel_count + channel
                        mask = groups.masks[group]
                        input_row, input_row_grad = load(inputs + offset, width), zeros(width)
                        while mask:
                            column = count_trailing_zeros(mask)
                            mask &= mask - 1
                            scale = splat(group_grads[group * filter_count + column], width)
                            grad_row = grad_panel + column * width
                            store(grad_row, fma(scale, input_row, load(grad_row, width)))
                            if has_input_grad:
                                weight_row = load(panel + column * width, width)
                                input_row_grad = fma(scale, weight_row, input_row_grad)
                        if has_input_grad:
                            destination = input_grad + offset
                            store(destination, add(load(destination, width), input_row_grad))

    return backward
