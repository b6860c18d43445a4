"""Dense matrix multiplication (GEMM).

Unlike BLAS, it sums each element in the same order for any number of rows. A state's Q-values are
therefore independent of its batch, which resuming an evaluation exactly requires.
"""

from typing import Any

from deep_q_rl.backend.cpu.jit import Float32Ptr
from deep_q_rl.backend.cpu.kernels.arrays import partition_range
from deep_q_rl.backend.cpu.kernels.simd import (
    FORWARD_VECTOR_WIDTH,
    LANES,
    TILE_COLUMNS,
    fma,
    jit_inline,
    jit_noinline,
    load,
    load_masked,
    splat,
    store,
    store_masked,
    zeros,
)

TILE_ROWS = 6
K_BLOCK = 128  # A (K_BLOCK, TILE_COLUMNS) panel of b fits in the L1 cache.
_HALF_TILE_COLUMNS = max(LANES, TILE_COLUMNS // 2)
_NARROW_COLUMNS = LANES // 2
_MAX_THIN_ROWS, _THIN_K_BLOCK = 8, 16
GEMM_SCRATCH_SIZE = max(K_BLOCK * TILE_COLUMNS, _THIN_K_BLOCK * FORWARD_VECTOR_WIDTH)


def _make_microkernel(width: int, masked: bool) -> Any:
    """Return a function for c (+)= a @ b on `width` columns, up to `column_count` if masked."""
    if masked:
        load_row, store_row = load_masked, store_masked
    else:
        load_row = jit_inline(lambda pointer, _: load(pointer, width))
        store_row = jit_inline(lambda pointer, vector, _: store(pointer, vector))

    @jit_noinline
    def microkernel(
        a: Float32Ptr, a_row_stride: int, a_col_stride: int, b: Float32Ptr, b_row_stride: int,
        c: Float32Ptr, c_row_stride: int, row_count: int, column_count: int, depth: int,
        accumulate: bool,
    ) -> None:  # fmt: skip
        for row0 in range(0, row_count, TILE_ROWS):
            # Row indices are clamped, so a partial tile recomputes the last row.
            row1 = min(row0 + 1, row_count - 1)
            row2 = min(row0 + 2, row_count - 1)
            row3 = min(row0 + 3, row_count - 1)
            row4 = min(row0 + 4, row_count - 1)
            row5 = min(row0 + 5, row_count - 1)
            sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = zeros(width)
            if accumulate:
                sum0 = load_row(c + row0 * c_row_stride, column_count)
                sum1 = load_row(c + row1 * c_row_stride, column_count)
                sum2 = load_row(c + row2 * c_row_stride, column_count)
                sum3 = load_row(c + row3 * c_row_stride, column_count)
                sum4 = load_row(c + row4 * c_row_stride, column_count)
                sum5 = load_row(c + row5 * c_row_stride, column_count)
            for k in range(depth):
                b_row, a_column = load_row(b + k * b_row_stride, column_count), a + k * a_col_stride
                sum0 = fma(splat(a_column[row0 * a_row_stride], width), b_row, sum0)
                sum1 = fma(splat(a_column[row1 * a_row_stride], width), b_row, sum1)
                sum2 = fma(splat(a_column[row2 * a_row_stride], width), b_row, sum2)
                sum3 = fma(splat(a_column[row3 * a_row_stride], width), b_row, sum3)
                sum4 = fma(splat(a_column[row4 * a_row_stride], width), b_row, sum4)
                sum5 = fma(splat(a_column[row5 * a_row_stride], width), b_row, sum5)
            store_row(c + row0 * c_row_stride, sum0, column_count)
            store_row(c + row1 * c_row_stride, sum1, column_count)
            store_row(c + row2 * c_row_stride, sum2, column_count)
            store_row(c + row3 * c_row_stride, sum3, column_count)
            store_row(c + row4 * c_row_stride, sum4, column_count)
            store_row(c + row5 * c_row_stride, sum5, column_count)

    return microkernel


_full_microkernel = _make_microkernel(TILE_COLUMNS, masked=False)
_half_microkernel = _make_microkernel(_HALF_TILE_COLUMNS, masked=False)
_narrow_microkernel = _make_microkernel(_NARROW_COLUMNS, masked=False)
_masked_microkernel = _make_microkernel(LANES, masked=True)


@jit_noinline
def _tiled_gemm(
    scratch: Float32Ptr, a: Float32Ptr, a_row_stride: int, a_col_stride: int, b: Float32Ptr,
    b_row_stride: int, c: Float32Ptr, c_row_stride: int, row_count: int, column_count: int,
    depth: int,
) -> None:  # fmt: skip
    """Compute c = a @ b, with GEMM_SCRATCH_SIZE of `scratch`.

    `a` is (row_count, depth) and `b` is (depth, column_count). `b` and `c` have column stride 1.
    """
    # With few columns, reading `a` dominates, and is fastest along whole rows.
    k_block = max(depth, 1) if column_count <= _NARROW_COLUMNS else K_BLOCK
    for k in range(0, depth, k_block):
        a_panel, panel_depth = a + k * a_col_stride, min(k_block, depth - k)
        accumulate_panel = k > 0
        column = 0
        while column < column_count:
            b_panel, c_panel = b + (k * b_row_stride + column), c + column
            remaining_columns = column_count - column
            if remaining_columns >= TILE_COLUMNS:
                panel_stride = b_row_stride
                # Pack the panel, because a large row stride causes cache set conflicts.
                if b_row_stride > 2 * TILE_COLUMNS and row_count > 2 * TILE_ROWS:
                    for panel_row in range(panel_depth):
                        store(
                            scratch + panel_row * TILE_COLUMNS,
                            load(b_panel + panel_row * b_row_stride, TILE_COLUMNS),
                        )
                    b_panel, panel_stride = scratch, TILE_COLUMNS
                _full_microkernel(
                    a_panel, a_row_stride, a_col_stride, b_panel, panel_stride, c_panel,
                    c_row_stride, row_count, remaining_columns, panel_depth, accumulate_panel,
                )  # fmt: skip
                column += TILE_COLUMNS
            elif remaining_columns >= _HALF_TILE_COLUMNS:
                _half_microkernel(
                    a_panel, a_row_stride, a_col_stride, b_panel, b_row_stride, c_panel,
                    c_row_stride, row_count, remaining_columns, panel_depth, accumulate_panel,
                )  # fmt: skip
                column += _HALF_TILE_COLUMNS
            elif remaining_columns == _NARROW_COLUMNS:
                _narrow_microkernel(
                    a_panel, a_row_stride, a_col_stride, b_panel, b_row_stride, c_panel,
                    c_row_stride, row_count, remaining_columns, panel_depth, accumulate_panel,
                )  # fmt: skip
                column += _NARROW_COLUMNS
            else:
                _masked_microkernel(
                    a_panel, a_row_stride, a_col_stride, b_panel, b_row_stride, c_panel,
                    c_row_stride, row_count, remaining_columns, panel_depth, accumulate_panel,
                )  # fmt: skip
                column += LANES


@jit_noinline
def _thin_gemm(
    scratch: Float32Ptr, a: Float32Ptr, a_row_stride: int, a_col_stride: int, b: Float32Ptr,
    b_row_stride: int, c: Float32Ptr, c_row_stride: int, row_count: int, column_count: int,
    depth: int,
) -> None:  # fmt: skip
    """Compute c = a @ b for so few rows that reading `b` dominates, so it is read along its rows.

    `column_count` is a multiple of FORWARD_VECTOR_WIDTH.
    """
    width = FORWARD_VECTOR_WIDTH
    for k_start in range(0, depth, _THIN_K_BLOCK):
        panel_depth = min(_THIN_K_BLOCK, depth - k_start)
        for column in range(0, column_count, width):
            panel, panel_stride = b + (k_start * b_row_stride + column), b_row_stride
            if row_count > 1:
                for k in range(panel_depth):
                    store(scratch + k * width, load(panel + k * b_row_stride, width))
                panel, panel_stride = scratch, width
            for row in range(row_count):
                a_row = a + (row * a_row_stride + k_start * a_col_stride)
                c_row = c + (row * c_row_stride + column)
                total = load(c_row, width) if k_start else zeros(width)
                for k in range(panel_depth):
                    b_row = load(panel + k * panel_stride, width)
                    total = fma(splat(a_row[k * a_col_stride], width), b_row, total)
                store(c_row, total)


def gemm_kernel(
    task_index: int, scratch: Float32Ptr, num_tasks: int, a: Float32Ptr, a_row_stride: int,
    a_col_stride: int, b: Float32Ptr, b_row_stride: int, c: Float32Ptr, row_count: int,
    column_count: int, depth: int,
) -> None:  # fmt: skip
    """Compute this task's columns of c = a @ b or, if `c` is too narrow to split, its rows."""
    row_start, row_stop, column_start, column_stop = 0, row_count, 0, column_count
    if column_count >= num_tasks * TILE_COLUMNS:
        column_start, column_stop = partition_range(
            task_index, num_tasks, column_count, TILE_COLUMNS
        )
    else:
        row_start, row_stop = partition_range(task_index, num_tasks, row_count, TILE_ROWS)
    a, b = a + row_start * a_row_stride, b + column_start
    c = c + (row_start * column_count + column_start)
    task_rows, task_columns = row_stop - row_start, column_stop - column_start
    arguments = (
        scratch, a, a_row_stride, a_col_stride, b, b_row_stride, c, column_count, task_rows,
        task_columns, depth,
    )  # fmt: skip
    if task_rows <= _MAX_THIN_ROWS and task_columns % FORWARD_VECTOR_WIDTH == 0:
        _thin_gemm(*arguments)
    else:
        _tiled_gemm(*arguments)
