"""Matrix multiplication that skips the zeros that ReLU leaves in activations and gradients."""

from typing import Any

from deep_q_rl.backend.cpu.jit import Float32Ptr
from deep_q_rl.backend.cpu.kernels.simd import (
    FORWARD_VECTOR_WIDTH,
    LANES,
    count_trailing_zeros,
    fma,
    get_nonzero_lanes,
    get_width,
    jit_inline,
    load,
    splat,
    zeros,
)
from deep_q_rl.backend.cpu.kernels.vector_math import add

MASK_BITS = 64
"""Number of elements that one int64 sparsity mask covers."""


@jit_inline
def get_nonzero_mask(values: Float32Ptr, count: int) -> int:
    """Return a bitmask of the nonzero values. `count` is a multiple of LANES, up to MASK_BITS."""
    mask = 0
    for start in range(0, count, LANES):
        mask |= get_nonzero_lanes(load(values + start, LANES)) << start
    return mask


@jit_inline
def _add_next_row(
    accumulator: Any, mask: int, a: Float32Ptr, b: Float32Ptr, b_row_stride: int
) -> tuple[Any, int]:
    """Add a[k] * b[k] for the lowest bit k of `mask`. Return the sum, and `mask` without it."""
    k, width = count_trailing_zeros(mask), get_width(accumulator)
    return fma(splat(a[k], width), load(b + k * b_row_stride, width), accumulator), mask & mask - 1


@jit_inline
def sparse_axpy(
    accumulator: Any, mask: int, a: Float32Ptr, b: Float32Ptr, b_row_stride: int
) -> Any:
    """Return accumulator + sum of a[k] * b[k] over the bits k of `mask`, at its width."""
    if 2 * get_width(accumulator) > FORWARD_VECTOR_WIDTH:
        while mask:
            accumulator, mask = _add_next_row(accumulator, mask, a, b, b_row_stride)
        return accumulator
    # A narrow accumulator would be bound by the latency of the FMAs, so two alternate.
    other_accumulator = zeros(get_width(accumulator))
    while mask:
        accumulator, mask = _add_next_row(accumulator, mask, a, b, b_row_stride)
        if not mask:
            break
        other_accumulator, mask = _add_next_row(other_accumulator, mask, a, b, b_row_stride)
    return add(accumulator, other_accumulator)
