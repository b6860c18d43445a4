"""Generates the source of fused elementwise loops, and fuses loops into kernels as epilogues."""

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np

from deep_q_rl.backend.cpu.array_ops import emit_contiguous_copy, get_element_strides
from deep_q_rl.backend.cpu.execution_plan import (
    ExecutionPlan,
    get_base_buffer_id,
    is_same_view,
    partition_calls,
)
from deep_q_rl.backend.cpu.jit import load_generated_kernel
from deep_q_rl.backend.cpu.kernels.simd import LANES
from deep_q_rl.backend.cpu.kernels.vector_math import SCALAR_OP_TEMPLATES

Instruction = tuple[str, list[int]]
"""A scalar Op's name and its operands' value numbers: inputs first, then instruction results."""

_KERNEL_TEMPLATE = """\
from deep_q_rl.backend.cpu.jit import Float32Ptr, Int64Ptr
from deep_q_rl.backend.cpu.kernels.simd import *
from deep_q_rl.backend.cpu.kernels.vector_math import *

def kernel(
    task_index: int, scratch: Float32Ptr, operand_table: Int64Ptr, row_count: int,
    column_count: int, tile_rows: int, tile_columns: int, prefetch_distance: int,
):
    row_start, column_start = (
        (0, task_index * tile_columns) if tile_rows == row_count else (task_index * tile_rows, 0)
    )
    column_stop = min(column_start + tile_columns, column_count)
    for row in range(row_start, min(row_start + tile_rows, row_count)):
        {row_statements}
        for column in range(column_start, column_stop, LANES):
            lane_count = column_stop - column
            {vector_statements}
"""


def emit_elemwise_loop(
    plan: ExecutionPlan,
    inputs: Sequence[np.ndarray],
    instructions: Sequence[Instruction],
    stores: Sequence[tuple[int, np.ndarray]],
) -> None:
    """Emit a loop that runs `instructions` on `inputs`, broadcast to the destinations' shape.

    `stores` holds (value number, destination buffer) pairs.
    """
    destinations = [destination for _, destination in stores]
    shape = destinations[0].shape
    if not math.prod(shape):
        return
    views = [np.broadcast_to(buffer, shape) for buffer in inputs]
    # The loop is 2-D. Split the axes into rows and columns so that the fewest views need a copy.
    candidate_axes = [
        axis
        for axis in range(len(shape) + 1)
        if all(_get_2d_strides(destination, axis) for destination in destinations)
    ]
    split_axis = min(
        candidate_axes, key=lambda axis: sum(_get_2d_strides(view, axis) is None for view in views)
    )
    views = [
        view if _get_2d_strides(view, split_axis) else emit_contiguous_copy(plan, view)
        for view in views
    ]
    operands = [*views, *destinations]
    strides = [_get_2d_strides(operand, split_axis) or (0, 0) for operand in operands]
    operand_table = np.array(
        [
            (operand.ctypes.data, row_stride)
            for operand, (row_stride, _) in zip(operands, strides, strict=True)
        ]
    )
    row_count, column_count = math.prod(shape[:split_axis]), math.prod(shape[split_axis:])
    is_broadcast = [column_stride == 0 for _, column_stride in strides]
    stored_values = [value_number for value_number, _ in stores]

    num_tasks = plan.choose_task_count(
        row_count * column_count * (len(instructions) + len(operands)) / LANES
    )
    tile_rows, tile_columns = -(-row_count // num_tasks), column_count
    if row_count < num_tasks:
        tile_rows, tile_columns = row_count, -(-column_count // (num_tasks * LANES)) * LANES
    num_tasks = -(-row_count // tile_rows) * -(-column_count // tile_columns)
    generate_source = functools.partial(_generate_source, is_broadcast, instructions, stored_values)
    arguments = operand_table, row_count, column_count, tile_rows, tile_columns, 0
    kernel = load_generated_kernel(generate_source(None))
    call = plan.add_call(
        kernel, *arguments, reads=operands, writes=destinations, num_tasks=num_tasks
    )
    if row_count == 1:
        plan.fusable_loops[call] = views, generate_source


def fuse_epilogues(plan: ExecutionPlan, outputs: Sequence[np.ndarray]) -> None:
    """Fuse each loop that is the only reader of an EpilogueSite's result into its producer.

    The result is then consumed tile by tile and never written to main memory, so it must not be
    one of the graph's `outputs`.
    """
    for site in plan.epilogue_sites:
        producer, result_id = site.producer, get_base_buffer_id(site.result)
        later_calls = plan.calls[plan.calls.index(producer) + 1 :]
        readers = [call for call in later_calls if result_id in call.reads]
        if (
            len(readers) != 1
            or readers[0] not in plan.fusable_loops
            or result_id in map(get_base_buffer_id, outputs)
        ):
            continue
        loop = readers[0]
        views, generate_source = plan.fusable_loops[loop]
        input_index, *other_indices = [
            index for index, view in enumerate(views) if get_base_buffer_id(view) == result_id
        ]
        # The calls between the two must move either before the producer, or after the loop.
        start, stop = plan.calls.index(producer), plan.calls.index(loop)
        independent_calls, dependent_calls = partition_calls(
            plan.calls[start:stop], functools.partial(operator.is_, producer)
        )
        if (
            other_indices
            or not is_same_view(views[input_index], site.result)
            or loop.reads & producer.writes != {result_id}
            or not loop.writes & producer.reads <= {get_base_buffer_id(site.overwritable_input)}
            or any(map(loop.conflicts_with, dependent_calls[1:]))
        ):
            continue
        loop.kernel = load_generated_kernel(generate_source(input_index))
        loop.arguments = *loop.arguments[:4], site.tile_size, site.prefetch_distance
        site.epilogue_task[:] = loop.encode_task()
        producer.reads |= loop.reads
        producer.writes |= loop.writes
        plan.calls[start : stop + 1] = [*independent_calls, *dependent_calls]


def _get_2d_strides(view: np.ndarray, split_axis: int) -> tuple[int, int] | None:
    """Return the (row, column) strides of `view` reshaped to 2-D at `split_axis`.

    Returns None if the reshape requires a copy, or if the column stride is neither 0 nor 1.
    """
    try:
        matrix = view.reshape(math.prod(view.shape[:split_axis]), -1, copy=False)
    except ValueError:
        return None
    row_stride, column_stride = get_element_strides(matrix)
    if matrix.shape[1] == 1:
        return row_stride, 1
    return (row_stride, column_stride) if column_stride in (0, 1) else None


def _generate_source(
    is_broadcast: Sequence[bool],
    instructions: Sequence[Instruction],
    stored_values: Sequence[int],
    fused_input_index: int | None,
) -> str:
    """Return a loop's source. An epilogue reads the input `fused_input_index` from `scratch`."""
    input_count = len(is_broadcast) - len(stored_values)
    row_statements = [
        f"p{index} = as_float32_ptr(operand_table[{2 * index}])"
        f" + row * operand_table[{2 * index + 1}]"
        for index in range(len(is_broadcast))
    ]
    vector_statements = []
    for index in range(input_count):
        if index == fused_input_index:
            vector_statements.append(f"v{index} = load(scratch + (column - column_start), LANES)")
        elif is_broadcast[index]:
            row_statements.append(f"v{index} = splat(p{index}[0], LANES)")
        else:
            vector_statements.append(f"v{index} = load_masked(p{index} + column, lane_count)")
            if fused_input_index is not None:
                vector_statements.append(f"prefetch(p{index} + (column + prefetch_distance))")
    for index, (op_name, operands) in enumerate(instructions, input_count):
        vector_statements.append(
            f"v{index} = " + SCALAR_OP_TEMPLATES[op_name].format(*map("v{}".format, operands))
        )
    for index, value_number in enumerate(stored_values, input_count):
        vector_statements.append(f"store_masked(p{index} + column, v{value_number}, lane_count)")
    return _KERNEL_TEMPLATE.format(
        row_statements=("\n" + 8 * " ").join(row_statements),
        vector_statements=("\n" + 12 * " ").join(vector_statements),
    )
