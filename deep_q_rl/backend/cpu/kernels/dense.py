"""Forward and backward kernels of the matmul that follows the last convolution.

The kernels iterate over spatial positions. Images with the same patch at a position form a group,
which is computed once, and channels that ReLU set to zero are skipped. `inputs` has one row of
channels per unique patch, and `ids`, (batch_size, position_count), indexes those rows. `weights`
is (channel_count * position_count, num_units), and its row c * position_count + p belongs to
channel c at position p.
"""

from deep_q_rl.backend.cpu.jit import Float32Ptr, Int32Ptr, Int64Ptr
from deep_q_rl.backend.cpu.kernels import grouping
from deep_q_rl.backend.cpu.kernels.arrays import copy_floats, fill_zero
from deep_q_rl.backend.cpu.kernels.grouping import (
    Groups,
    create_groups,
    gather_add,
    group_by_row,
    scatter_add,
)
from deep_q_rl.backend.cpu.kernels.simd import (
    FORWARD_VECTOR_WIDTH,
    GRAD_VECTOR_WIDTH,
    LANES,
    as_int32_ptr,
    count_trailing_zeros,
    fma,
    fma_reduce,
    jit_inline,
    jit_noinline,
    load,
    popcount,
    prefetch,
    reduce_add,
    splat,
    store,
    zeros,
)
from deep_q_rl.backend.cpu.kernels.sparse_gemm import MASK_BITS, get_nonzero_mask, sparse_axpy
from deep_q_rl.backend.cpu.thread_pool import FUNCTION_FIELD, run_task

_MIN_READS_TO_BLOCK = 8  # Reads of an operand that repay copying it or blocking it for the cache.
_POSITIONS_PER_CHUNK = 5
_ENTRIES_PER_BLOCK = 128  # Their partial dot products fill a quarter of the L1 cache.


def get_scratch_size(batch_size: int, position_count: int, block_width: int) -> int:
    """Return the number of scratch floats that `forward` and `backward` require."""
    forward_size = MASK_BITS * FORWARD_VECTOR_WIDTH + batch_size * block_width
    backward_size = (
        (MASK_BITS + 2 * batch_size) * (block_width + LANES)
        + (_ENTRIES_PER_BLOCK + batch_size) * LANES
        + MASK_BITS * (3 * batch_size + 1)
    )
    groups_size = grouping.get_scratch_size(batch_size, batch_size * position_count)
    return max(forward_size, backward_size) + 2 * groups_size


@jit_inline
def _prefetch_range(pointer: Float32Ptr, count: int) -> None:
    for offset in range(0, count, LANES):
        prefetch(pointer + offset)


@jit_inline
def _get_position(task_index: int, num_tasks: int, iteration: int) -> int:
    """Return a task's position for `iteration`, in a block-cyclic distribution.

    The distribution is the same in every pass, so a task's weight rows stay in its thread's cache.
    Chunks of consecutive positions keep the hardware prefetcher from loading another task's rows.
    """
    chunk_index = iteration // _POSITIONS_PER_CHUNK * num_tasks + task_index
    return chunk_index * _POSITIONS_PER_CHUNK + iteration % _POSITIONS_PER_CHUNK


@jit_noinline
def _group_images(
    groups: Groups, inputs: Float32Ptr, channel_count: int, ids: Int32Ptr, batch_size: int,
    position_count: int, position: int,
) -> tuple[int, int, int]:  # fmt: skip
    """Fill `groups` for `position`, with the masks of their nonzero channels.

    Returns the number of groups, the union of their masks, and their number of nonzero inputs.
    """
    if position >= position_count:
        return 0, 0, 0
    group_count = group_by_row(groups, ids + position, position_count, batch_size)
    channel_mask = nonzero_count = 0
    for group in range(group_count):
        mask = get_nonzero_mask(inputs + groups.rows[group] * channel_count, channel_count)
        groups.masks[group] = mask
        channel_mask, nonzero_count = channel_mask | mask, nonzero_count + popcount(mask)
    return group_count, channel_mask, nonzero_count


def forward(
    task_index: int, scratch: Float32Ptr, num_tasks: int, inputs: Float32Ptr, input_count: Int32Ptr,
    channel_count: int, ids: Int32Ptr, batch_size: int, position_count: int, weights: Float32Ptr,
    num_units: int, block_width: int, partial_sums: Float32Ptr,
) -> None:  # fmt: skip
    """Sum the matmul over this task's positions, `block_width` columns at a time.

    `partial_sums` is (num_tasks, batch_size, num_units).
    """
    packed_panel, accumulators = scratch, scratch + MASK_BITS * FORWARD_VECTOR_WIDTH
    groups_scratch = accumulators + batch_size * block_width
    groups = create_groups(groups_scratch, batch_size, input_count[0])
    next_groups = create_groups(
        groups_scratch + grouping.get_scratch_size(batch_size, input_count[0]), batch_size,
        input_count[0],
    )  # fmt: skip
    image_arguments = inputs, channel_count, ids, batch_size, position_count
    channel_stride = position_count * num_units
    for block_start in range(0, num_units, block_width):
        fill_zero(accumulators, batch_size * block_width)
        next_position = _get_position(task_index, num_tasks, 0)
        next_counts = _group_images(next_groups, *image_arguments, next_position)
        for iteration in range(1, position_count + 1):
            if next_position >= position_count:
                break
            position, next_position = next_position, _get_position(task_index, num_tasks, iteration)
            groups, next_groups = next_groups, groups
            group_count, channel_mask, nonzero_count = next_counts
            next_counts = _group_images(next_groups, *image_arguments, next_position)
            # The next position's weight rows are prefetched in order, at an even rate.
            next_rows = weights + (next_position * num_units + block_start)
            prefetch_mask, prefetch_column, prefetch_credit = next_counts[1], 0, 0
            prefetch_rate = popcount(prefetch_mask)
            for column in range(0, block_width, FORWARD_VECTOR_WIDTH):
                panel = weights + (position * num_units + block_start + column)
                panel_stride = channel_stride
                # Pack the panel, because a large row stride causes cache set conflicts.
                if nonzero_count >= _MIN_READS_TO_BLOCK * popcount(channel_mask):
                    mask = channel_mask
                    while mask:
                        channel = count_trailing_zeros(mask)
                        mask &= mask - 1
                        store(
                            packed_panel + channel * FORWARD_VECTOR_WIDTH,
                            load(panel + channel * panel_stride, FORWARD_VECTOR_WIDTH),
                        )
                    panel, panel_stride = packed_panel, FORWARD_VECTOR_WIDTH
                for group in range(group_count):
                    prefetch_credit += prefetch_rate
                    while prefetch_credit >= group_count:
                        prefetch_credit -= group_count
                        row = next_rows + count_trailing_zeros(prefetch_mask) * channel_stride
                        _prefetch_range(row + prefetch_column, FORWARD_VECTOR_WIDTH)
                        prefetch_column += FORWARD_VECTOR_WIDTH
                        if prefetch_column == block_width:
                            prefetch_mask, prefetch_column = prefetch_mask & prefetch_mask - 1, 0
                    input_row = inputs + groups.rows[group] * channel_count
                    product = sparse_axpy(
                        zeros(FORWARD_VECTOR_WIDTH), groups.masks[group], input_row, panel,
                        panel_stride,
                    )  # fmt: skip
                    scatter_add(
                        groups, group, product, accumulators + column * batch_size,
                        FORWARD_VECTOR_WIDTH,
                    )  # fmt: skip
        for image in range(batch_size):
            for column in range(0, block_width, FORWARD_VECTOR_WIDTH):
                offset = (task_index * batch_size + image) * num_units + block_start + column
                accumulator = accumulators + (column * batch_size + image * FORWARD_VECTOR_WIDTH)
                store(partial_sums + offset, load(accumulator, FORWARD_VECTOR_WIDTH))


@jit_noinline
def _compute_channel_grads(
    grads: Float32Ptr, grad_offsets: Int32Ptr, values: Float32Ptr, entry_counts: Int32Ptr,
    entry_stride: int, channel_count: int, weights: Float32Ptr, channel_stride: int,
    block_width: int, grad_tiles: Float32Ptr, dot_products: Float32Ptr,
) -> None:  # fmt: skip
    """Compute the gradients of a block of channels at one position, in one pass over the weights.

    An entry is a nonzero input: `values` and `grad_offsets`, (channel_count, entry_stride), hold
    its value and the offset of its group's output gradient in `grads`. `grad_tiles` receives the
    weight gradient, and `dot_products` accumulates LANES partial sums of each entry's gradient.
    """
    for column in range(0, block_width, GRAD_VECTOR_WIDTH):
        dot_product = dot_products
        for channel in range(channel_count):
            weight_row = weights + (channel * channel_stride + column)
            weight_vector = load(weight_row, GRAD_VECTOR_WIDTH)
            _prefetch_range(weight_row + channel_count * channel_stride, GRAD_VECTOR_WIDTH)
            accumulator, start = zeros(GRAD_VECTOR_WIDTH), channel * entry_stride
            for entry in range(start, start + entry_counts[channel]):
                grad_vector = load(grads + column + grad_offsets[entry], GRAD_VECTOR_WIDTH)
                accumulator = fma(splat(values[entry], GRAD_VECTOR_WIDTH), grad_vector, accumulator)
                store(dot_product, fma_reduce(grad_vector, weight_vector, load(dot_product, LANES)))
                dot_product += LANES
            store(grad_tiles + (channel * (block_width + LANES) + column), accumulator)


def backward(
    task_index: int, scratch: Float32Ptr, num_tasks: int, inputs: Float32Ptr, input_count: Int32Ptr,
    channel_count: int, ids: Int32Ptr, batch_size: int, position_count: int, weights: Float32Ptr,
    num_units: int, block_width: int, output_grad: Float32Ptr, input_grad_partials: Float32Ptr,
    input_grad_stride: int, weight_grad: Float32Ptr, epilogue_task: Int64Ptr,
) -> None:  # fmt: skip
    """Compute this task's rows of `weight_grad` and its partial sum of the input gradient.

    `output_grad` is (batch_size, num_units), and is processed `block_width` columns at a time.
    If `epilogue_task` is set, it receives each tile of the weight gradient instead of
    `weight_grad`, and may overwrite the same tile of `weights`.
    """
    row_stride = block_width + LANES  # Padded: a power-of-two stride causes cache set conflicts.
    channel_stride = position_count * num_units
    # `grads` has each image's output gradient, and then the sums of groups of several images.
    grad_tiles, grads = scratch, scratch + MASK_BITS * row_stride
    dot_products = grads + 2 * batch_size * row_stride
    values = dot_products + (_ENTRIES_PER_BLOCK + batch_size) * LANES
    grad_offsets = as_int32_ptr(values + MASK_BITS * batch_size)
    input_offsets = grad_offsets + MASK_BITS * batch_size
    entry_counts = input_offsets + MASK_BITS * batch_size
    groups = create_groups(values + MASK_BITS * (3 * batch_size + 1), batch_size, input_count[0])
    input_grad = input_grad_partials + task_index * input_grad_stride
    fill_zero(input_grad, input_count[0] * channel_count)
    fill_zero(dot_products, (_ENTRIES_PER_BLOCK + batch_size) * LANES)
    for block_start in range(0, num_units, block_width):
        for image in range(batch_size):
            image_grad = output_grad + (image * num_units + block_start)
            copy_floats(grads + image * row_stride, image_grad, block_width)
        for iteration in range(position_count):
            position = _get_position(task_index, num_tasks, iteration)
            if position >= position_count:
                break
            group_count, _, nonzero_count = _group_images(
                groups, inputs, channel_count, ids, batch_size, position_count, position
            )
            for channel in range(channel_count):
                entry_counts[channel] = 0
            sum_offset = batch_size * row_stride
            for group in range(group_count):
                image, mask = groups.first_items[group], groups.masks[group]
                grad_offset = image * row_stride
                if mask and groups.next_items[image] != grouping.END_OF_LIST:
                    grad_offset, sum_offset = sum_offset, sum_offset + row_stride
                    for column in range(0, block_width, FORWARD_VECTOR_WIDTH):
                        group_grad = gather_add(
                            groups, group, zeros(FORWARD_VECTOR_WIDTH), grads + column, row_stride
                        )
                        store(grads + (grad_offset + column), group_grad)
                while mask:
                    channel = count_trailing_zeros(mask)
                    mask &= mask - 1
                    entry = channel * batch_size + entry_counts[channel]
                    input_offsets[entry] = groups.rows[group] * channel_count + channel
                    values[entry], grad_offsets[entry] = inputs[input_offsets[entry]], grad_offset
                    entry_counts[channel] += 1
            start = 0
            while start < channel_count:
                stop, entry_count = start + 1, entry_counts[start]
                # Channels with many entries form blocks, which reuse columns of `grads` in L1.
                while (
                    nonzero_count > _MIN_READS_TO_BLOCK * channel_count
                    and stop < channel_count
                    and entry_count < _ENTRIES_PER_BLOCK
                ):
                    stop, entry_count = stop + 1, entry_count + entry_counts[stop]
                offset = start * channel_stride + position * num_units + block_start
                _compute_channel_grads(
                    grads, grad_offsets + start * batch_size, values + start * batch_size,
                    entry_counts + start, batch_size, stop - start, weights + offset,
                    channel_stride, block_width, grad_tiles, dot_products,
                )  # fmt: skip
                dot_product = dot_products
                for channel in range(start, stop):
                    for index in range(entry_counts[channel]):
                        input_offset = input_offsets[channel * batch_size + index]
                        input_grad[input_offset] += reduce_add(load(dot_product, LANES))
                        store(dot_product, zeros(LANES))
                        dot_product += LANES
                    grad_tile = grad_tiles + (channel - start) * row_stride
                    if epilogue_task[FUNCTION_FIELD]:
                        run_task(epilogue_task, offset // block_width, grad_tile)
                    else:
                        copy_floats(weight_grad + offset, grad_tile, block_width)
                    offset += channel_stride
                start = stop
