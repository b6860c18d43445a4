"""The execution plan of a graph for one set of input shapes: kernel calls on fixed buffers."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from deep_q_rl.backend.cpu import thread_pool
from deep_q_rl.backend.cpu.jit import compile_kernel
from deep_q_rl.backend.cpu.thread_pool import WorkStealingPool

CACHE_LINE_BYTES = 64
_MIN_CYCLES_PER_TASK = 8192  # Approximate CPU cycles.


def allocate_aligned(shape: Sequence[int], dtype: Any = np.float32) -> np.ndarray:
    """Return zeros aligned to a cache line. Pages use physical memory only once accessed."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    allocation = np.zeros(byte_count + CACHE_LINE_BYTES, np.uint8)
    start = -allocation.ctypes.data % CACHE_LINE_BYTES
    return allocation[start : start + byte_count].view(dtype).reshape(shape)


def get_base_buffer_id(array: np.ndarray) -> int:
    """Return an id that is equal for all views of one buffer."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return id(array)


def is_same_view(a: np.ndarray, b: np.ndarray) -> bool:
    """Return whether `a` and `b` have the same address, shape and memory layout."""
    same_layout = a.strides == b.strides or (a.flags.c_contiguous and b.flags.c_contiguous)
    return a.ctypes.data == b.ctypes.data and a.shape == b.shape and same_layout


@dataclass(eq=False)
class KernelCall:
    """A kernel call that runs as `num_tasks` tasks. `reads` and `writes` hold base buffer ids."""

    kernel: Callable[..., None]
    arguments: Sequence[np.ndarray | int]
    num_tasks: int
    reads: set[int]
    writes: set[int]

    def encode_task(self) -> np.ndarray:
        """Compile the kernel and return the pool's task record, int64 (TASK_FIELD_COUNT,)."""
        task = np.zeros(thread_pool.TASK_FIELD_COUNT, np.int64)
        task[thread_pool.FUNCTION_FIELD] = compile_kernel(self.kernel).address
        for index, argument in enumerate(self.arguments, thread_pool.FIRST_ARGUMENT_FIELD):
            task[index] = argument.ctypes.data if isinstance(argument, np.ndarray) else argument
        return task

    def conflicts_with(self, other: "KernelCall") -> bool:
        """Return whether either call writes a buffer that the other reads or writes."""
        return bool(self.writes & (other.reads | other.writes) or self.reads & other.writes)


def partition_calls(
    calls: Iterable[KernelCall], is_deferred: Callable[[KernelCall], bool]
) -> tuple[list[KernelCall], list[KernelCall]]:
    """Return the calls that can run before every deferred call, and the others, both in order."""
    early_calls: list[KernelCall] = []
    late_calls: list[KernelCall] = []
    for call in calls:
        is_late = is_deferred(call) or any(map(call.conflicts_with, late_calls))
        (late_calls if is_late else early_calls).append(call)
    return early_calls, late_calls


@dataclass
class EpilogueSite:
    """A `producer` that can pass its `result` to `epilogue_task`, `tile_size` elements at a time.

    The epilogue may write the same elements of `overwritable_input`, which the producer has
    finished reading. The next tile usually starts `prefetch_distance` elements later.
    """

    producer: KernelCall
    result: np.ndarray
    epilogue_task: np.ndarray
    overwritable_input: np.ndarray
    tile_size: int
    prefetch_distance: int


class ExecutionPlan:
    """Collects the kernel calls of a graph, in program order.

    `invariant_buffers` holds the ids of the buffers that the plan never writes, and of copies of
    them. `prologue_calls` makes those copies, and must run only after a source has changed.
    `fusable_loops` maps each 1-D elementwise loop to its input views and its source generator.
    """

    def __init__(self, num_threads: int, invariant_buffers: Iterable[np.ndarray] = ()) -> None:
        self.num_threads = num_threads
        self.invariant_buffers = set(map(get_base_buffer_id, invariant_buffers))
        self.prologue_calls: list[KernelCall] = []
        self.calls: list[KernelCall] = []
        self.epilogue_sites: list[EpilogueSite] = []
        self.fusable_loops: dict[KernelCall, Any] = {}
        self.scratch_size = 0
        self._buffers: list[Any] = []

    def add_call(
        self,
        kernel: Callable[..., None],
        *arguments: np.ndarray | int,
        writes: Iterable[np.ndarray],
        reads: Iterable[np.ndarray] = (),
        num_tasks: int = 1,
        scratch_size: int = 0,
    ) -> KernelCall:
        """Append a call that reads its array `arguments` and `reads`.

        `scratch_size` is the number of scratch floats that each task requires.
        """
        arrays = [value for value in (*arguments, *reads) if isinstance(value, np.ndarray)]
        read_ids = set(map(get_base_buffer_id, arrays))
        write_ids = set(map(get_base_buffer_id, writes))
        call = KernelCall(kernel, arguments, num_tasks, read_ids, write_ids)
        self._buffers += arrays
        self.scratch_size = max(self.scratch_size, scratch_size)
        self.calls.append(call)
        return call

    def choose_task_count(self, cycle_count: float) -> int:
        """Return the number of tasks, 1 to `num_threads`, for about `cycle_count` CPU cycles."""
        return int(min(self.num_threads, max(1, cycle_count // _MIN_CYCLES_PER_TASK)))

    def schedule_stages(self, calls: Sequence[KernelCall]) -> list[list[KernelCall]]:
        """Assign each call to the first stage after all earlier calls that it conflicts with."""
        stages: list[list[KernelCall]] = []
        for call in calls:
            stage_index = len(stages)
            while stage_index and not any(map(call.conflicts_with, stages[stage_index - 1])):
                stage_index -= 1
            if stage_index == len(stages):
                stages.append([])
            stages[stage_index].append(call)
        return stages

    def build_schedule(self, calls: Sequence[KernelCall], pool: WorkStealingPool) -> "Schedule":
        """Compile `calls` and return a callable that runs them on `pool`."""
        return Schedule(self.schedule_stages(calls), pool, self.scratch_size, self._buffers)


class Schedule:
    """Stages of calls, encoded as the pool's table. It keeps the referenced buffers alive."""

    def __init__(
        self,
        stages: list[list[KernelCall]],
        pool: WorkStealingPool,
        scratch_size: int,
        buffers: list[Any],
    ) -> None:
        table = np.zeros((len(stages) + 1, 1 + 2 * pool.num_threads), np.int64)
        padded_scratch_size = (scratch_size // CACHE_LINE_BYTES + 1) * CACHE_LINE_BYTES
        scratch = allocate_aligned((pool.num_threads, padded_scratch_size))
        self._pool, self._is_empty = pool, not stages
        self._table = thread_pool.TaskTable(
            table.ctypes.data, scratch.ctypes.data, scratch.strides[0], [buffers, table, scratch]
        )
        for stage, row, next_row in zip(stages, table, table[1:], strict=False):
            for thread_index, tasks in enumerate(_assign_tasks(stage, pool.num_threads)):
                tasks[:, thread_pool.NEXT_STAGE_FIELD] = next_row.ctypes.data
                row[1 + 2 * thread_index : 3 + 2 * thread_index] = tasks.ctypes.data, len(tasks)
                row[0] += len(tasks)
                self._table.buffers.append(tasks)

    def __call__(self) -> None:
        if not self._is_empty:
            self._pool.run(self._table)

    def run_async(self, inputs: Any) -> None:
        """Start the calls, which read `inputs`, on the workers. `pool.wait` completes them."""
        self._pool.run_async(self._table, inputs)


def _assign_tasks(stage: list[KernelCall], num_threads: int) -> list[np.ndarray]:
    """Return each thread's queue of task records. Task n of a call goes to thread n.

    Single-task calls come first, and are assigned round-robin per kernel.
    """
    queues: list[list[np.ndarray]] = [[] for _ in range(num_threads)]
    assigned_counts: Counter[Any] = Counter()
    for call in sorted(stage, key=lambda call: call.num_tasks > 1):
        for task_index in range(call.num_tasks):
            task = call.encode_task()
            task[thread_pool.TASK_INDEX_FIELD] = task_index
            queue_index = assigned_counts[call.kernel] if call.num_tasks == 1 else task_index
            queues[queue_index % num_threads].append(task)
        assigned_counts[call.kernel] += 1
    return [np.array(tasks, np.int64).reshape(-1, thread_pool.TASK_FIELD_COUNT) for tasks in queues]
