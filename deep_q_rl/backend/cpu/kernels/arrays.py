"""The operations on arrays and index ranges that several kernels share."""

from deep_q_rl.backend.cpu.jit import Float32Ptr
from deep_q_rl.backend.cpu.kernels.simd import LANES, jit_inline, load, store, zeros


@jit_inline
def fill_zero(destination: Float32Ptr, count: int) -> None:
    """Set destination[:count] = 0. `count` is a multiple of LANES."""
    for index in range(0, count, LANES):
        store(destination + index, zeros(LANES))


@jit_inline
def copy_floats(destination: Float32Ptr, source: Float32Ptr, count: int) -> None:
    """Set destination[:count] = source[:count]. `count` is a multiple of LANES."""
    for index in range(0, count, LANES):
        store(destination + index, load(source + index, LANES))


@jit_inline
def partition_range(task_index: int, num_tasks: int, size: int, chunk_size: int) -> tuple[int, int]:
    """Return this task's (start, stop) within range(size), split at multiples of `chunk_size`."""
    chunk_count = (size + chunk_size - 1) // chunk_size
    return (
        chunk_count * task_index // num_tasks * chunk_size,
        min(size, chunk_count * (task_index + 1) // num_tasks * chunk_size),
    )
