"""Groups the items that read the same input row, so that the row is multiplied once.

An item is a patch of a convolution or an image of a dense layer. Group g is a linked list of item
indices, which starts at `first_items[g]` and continues through `next_items` until END_OF_LIST.
"""

from typing import Any, NamedTuple

from numba.extending import register_jitable

from deep_q_rl.backend.cpu.jit import Float32Ptr, Int32Ptr, Int64Ptr
from deep_q_rl.backend.cpu.kernels.simd import (
    LANES,
    as_int32_ptr,
    as_int64_ptr,
    get_width,
    jit_inline,
    load,
    store,
)
from deep_q_rl.backend.cpu.kernels.vector_math import add

END_OF_LIST = -1


class Groups(NamedTuple):
    """Scratch arrays. By group: its input row, its first item, and a mask for the caller's use."""

    rows: Int32Ptr
    first_items: Int32Ptr
    masks: Int64Ptr
    next_items: Int32Ptr
    first_item_by_row: Int32Ptr


@register_jitable
def get_scratch_size(max_item_count: int, row_count: int) -> int:
    """Return the number of scratch floats that `create_groups` requires."""
    return ((5 * max_item_count + row_count) // LANES + 1) * LANES


@jit_inline
def create_groups(scratch: Float32Ptr, max_item_count: int, row_count: int) -> Groups:
    """Return empty groups, for input rows below `row_count`."""
    rows = as_int32_ptr(scratch) + 2 * max_item_count
    first_item_by_row = rows + 3 * max_item_count
    for row in range(row_count):
        first_item_by_row[row] = END_OF_LIST
    return Groups(
        rows, rows + max_item_count, as_int64_ptr(scratch), rows + 2 * max_item_count,
        first_item_by_row,
    )  # fmt: skip


@jit_inline
def group_by_row(groups: Groups, item_rows: Int32Ptr, stride: int, item_count: int) -> int:
    """Fill `groups` for items whose rows are `item_rows[::stride]`. Return the group count."""
    group_count = 0
    for item in range(item_count):
        row = groups.rows[group_count] = item_rows[item * stride]
        next_item = groups.next_items[item] = groups.first_item_by_row[row]
        groups.first_item_by_row[row] = item
        group_count += next_item == END_OF_LIST
    for group in range(group_count):
        groups.first_items[group] = groups.first_item_by_row[groups.rows[group]]
        groups.first_item_by_row[groups.rows[group]] = END_OF_LIST
    return group_count


@jit_inline
def scatter_add(groups: Groups, group: int, vector: Any, matrix: Float32Ptr, stride: int) -> None:
    """Add `vector` to the row of `matrix` of each item in `group`."""
    item = groups.first_items[group]
    while item != END_OF_LIST:
        store(matrix + item * stride, add(load(matrix + item * stride, get_width(vector)), vector))
        item = groups.next_items[item]


@jit_inline
def gather_add(groups: Groups, group: int, vector: Any, matrix: Float32Ptr, stride: int) -> Any:
    """Return `vector` plus the row of `matrix` of each item in `group`."""
    item = groups.first_items[group]
    while item != END_OF_LIST:
        vector = add(vector, load(matrix + item * stride, get_width(vector)))
        item = groups.next_items[item]
    return vector
