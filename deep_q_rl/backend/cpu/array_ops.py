"""Emits the kernel calls for copies, reductions and matmuls of float32 buffers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from deep_q_rl.backend.cpu.execution_plan import ExecutionPlan, allocate_aligned, get_base_buffer_id
from deep_q_rl.backend.cpu.jit import Float32Ptr, Int32Ptr
from deep_q_rl.backend.cpu.kernels.arrays import partition_range
from deep_q_rl.backend.cpu.kernels.gemm import GEMM_SCRATCH_SIZE, TILE_ROWS, gemm_kernel
from deep_q_rl.backend.cpu.kernels.simd import LANES, load_masked, store_masked, zeros
from deep_q_rl.backend.cpu.kernels.vector_math import add, maximum

_SUM_BLOCK_SIZE = 2048  # Blocked summation limits the float32 rounding error of long sums.


def _gather_kernel(
    task_index: int, scratch: Float32Ptr, num_tasks: int, source: Float32Ptr, offsets: Int32Ptr,
    destination: Float32Ptr, size: int,
) -> None:  # fmt: skip
    start, stop = partition_range(task_index, num_tasks, size, LANES)
    for index in range(start, stop):
        destination[index] = source[offsets[index]]


def _reduce_kernel(
    task_index: int, scratch: Float32Ptr, num_tasks: int, source: Float32Ptr,
    destination: Float32Ptr, outer_size: int, reduced_size: int, inner_size: int, is_maximum: int,
) -> None:  # fmt: skip
    """Reduce `source`, (outer_size, reduced_size, inner_size), along its middle axis."""
    start, stop = partition_range(task_index, num_tasks, inner_size, LANES)
    for row in range(outer_size):
        for column in range(start, stop, LANES):
            pointer, lane_count = source + (row * reduced_size * inner_size + column), stop - column
            result = load_masked(pointer, lane_count)
            for index in range(1, reduced_size):
                value = load_masked(pointer + index * inner_size, lane_count)
                result = maximum(result, value) if is_maximum else add(result, value)
            store_masked(destination + (row * inner_size + column), result, lane_count)


def _partial_sum_kernel(
    task_index: int, scratch: Float32Ptr, num_tasks: int, source: Float32Ptr,
    partial_sums: Float32Ptr, size: int,
) -> None:  # fmt: skip
    """Sum this task's partition of `source` into its row of `partial_sums`, (num_tasks, LANES)."""
    start, stop = partition_range(task_index, num_tasks, size, _SUM_BLOCK_SIZE)
    task_sum = zeros(LANES)
    for block_start in range(start, stop, _SUM_BLOCK_SIZE):
        block_sum = zeros(LANES)
        for index in range(block_start, min(block_start + _SUM_BLOCK_SIZE, stop), LANES):
            block_sum = add(block_sum, load_masked(source + index, stop - index))
        task_sum = add(task_sum, block_sum)
    store_masked(partial_sums + task_index * LANES, task_sum, LANES)


def get_element_strides(array: np.ndarray) -> list[int]:
    """Return the strides of `array` in elements rather than bytes."""
    return [stride // array.itemsize for stride in array.strides]


def emit_gather(plan: ExecutionPlan, source: np.ndarray, offsets: Any) -> np.ndarray:
    """Emit a copy of the elements at `offsets` from the first of `source`. Return its buffer."""
    offsets = np.ascontiguousarray(offsets, np.int32)
    result, num_tasks = allocate_aligned(offsets.shape), plan.choose_task_count(offsets.size)
    plan.add_call(
        _gather_kernel, num_tasks, source, offsets, result, offsets.size,
        writes=[result], num_tasks=num_tasks,
    )  # fmt: skip
    return result


def emit_contiguous_copy(plan: ExecutionPlan, view: np.ndarray) -> np.ndarray:
    """Return `view` if it is C-contiguous. Otherwise emit a copy and return its buffer.

    The copy of an invariant buffer is hoisted into the plan's prologue.
    """
    if view.flags.c_contiguous:
        return view
    index_grid = np.indices(view.shape, np.int32, sparse=True)
    result = emit_gather(plan, view, sum(map(np.multiply, index_grid, get_element_strides(view))))
    if get_base_buffer_id(view) in plan.invariant_buffers:
        plan.invariant_buffers.add(get_base_buffer_id(result))
        plan.prologue_calls.append(plan.calls.pop())
    return result


def emit_reduction(
    plan: ExecutionPlan, array: np.ndarray, axes: Sequence[int], is_maximum: bool
) -> np.ndarray:
    """Emit the sum or the maximum of `array` over `axes`, and return the result buffer."""
    axes = sorted(axis % array.ndim for axis in axes)
    output_axes = [axis for axis in range(array.ndim) if axis not in axes]
    outer_axes = [axis for axis in output_axes if axes and axis < axes[0]]
    inner_axes = output_axes[len(outer_axes) :]
    outer_size, reduced_size, inner_size = (
        math.prod(array.shape[axis] for axis in axis_group)
        for axis_group in (outer_axes, axes, inner_axes)
    )
    source = emit_contiguous_copy(plan, array.transpose([*outer_axes, *axes, *inner_axes]))
    if not output_axes and reduced_size > _SUM_BLOCK_SIZE and not is_maximum:
        num_tasks = plan.choose_task_count(reduced_size / 4)
        partial_sums = allocate_aligned([num_tasks * LANES])
        plan.add_call(
            _partial_sum_kernel, num_tasks, source, partial_sums, reduced_size,
            writes=[partial_sums], num_tasks=num_tasks,
        )  # fmt: skip
        source, reduced_size = partial_sums, partial_sums.size
    result = allocate_aligned([array.shape[axis] for axis in output_axes])
    num_tasks = plan.choose_task_count(array.size / 4) if inner_size > LANES else 1
    arguments = num_tasks, source, result, outer_size, reduced_size, inner_size, is_maximum
    plan.add_call(_reduce_kernel, *arguments, writes=[result], num_tasks=num_tasks)
    return result


def emit_matmul(plan: ExecutionPlan, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Emit a @ b for two matrices of any strides, and return the result buffer."""
    (row_count, depth), column_count = a.shape, b.shape[1]
    if column_count > 1 and get_element_strides(b)[1] != 1:
        # The kernel requires contiguous rows in b. Computing (b.T @ a.T).T may copy less.
        if get_element_strides(b)[0] == 1 and a.size + row_count * column_count < b.size:
            return emit_matmul(plan, b.T, emit_contiguous_copy(plan, a.T)).T
        b = emit_contiguous_copy(plan, b)
    result = allocate_aligned((row_count, column_count))
    num_tasks = plan.choose_task_count(
        max(row_count, TILE_ROWS) * max(column_count, LANES) * depth / LANES
    )
    plan.add_call(
        gemm_kernel, num_tasks, a, *get_element_strides(a), b, get_element_strides(b)[0], result,
        row_count, column_count, depth,
        writes=[result], num_tasks=num_tasks, scratch_size=GEMM_SCRATCH_SIZE,
    )  # fmt: skip
    return result
