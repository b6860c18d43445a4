"""A work-stealing thread pool that runs a table of kernel calls without returning to Python.

The table is a sequence of stages, and the tasks of a stage are independent. Each thread has its own
queue, for cache locality, and steals from the other queues when it is empty. A task's result does
not depend on the thread that runs it, so runs are reproducible.
"""

import atexit
import ctypes
import functools
import platform
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from deep_q_rl.backend.cpu.jit import Int64Ptr, Kernel, compile_kernel
from deep_q_rl.backend.cpu.kernels.simd import (
    as_int64_ptr,
    call_llvm,
    int64_intrinsic,
    jit_inline,
    void_intrinsic,
)

# A task is a record of TASK_FIELD_COUNT int64 fields. A stage is a record of its task count and
# then each queue's (address, task count). A stage with no tasks terminates the table.
MAX_ARGUMENTS = 18
FUNCTION_FIELD, TASK_INDEX_FIELD, NEXT_STAGE_FIELD, FIRST_ARGUMENT_FIELD = range(4)
TASK_FIELD_COUNT = FIRST_ARGUMENT_FIELD + MAX_ARGUMENTS

# Indices into the int64 control block. Counters that different threads write are two cache lines
# apart, to prevent false sharing.
_COUNTER_STRIDE = 16
_PENDING_TASKS = 0
_RUNNING, _PARKED, _SCRATCH_ADDRESS, _SCRATCH_BYTES, _NUM_THREADS = range(
    _COUNTER_STRIDE, _COUNTER_STRIDE + 5
)
_FIRST_QUEUE = 2 * _COUNTER_STRIDE
# Indices within a queue. Its counters increase monotonically, across tables, so a delayed thread
# cannot claim a task twice.
_CLAIMED_COUNT, _PUBLISHED_COUNT, _END_ADDRESS = range(3)
_MAX_IDLE_SPINS, _MAX_IDLE_YIELDS = 2000, 4000
_I32, _I64 = ir.IntType(32), ir.IntType(64)


@int64_intrinsic
def _load_acquire(builder: Any, pointer: Any) -> Any:
    return builder.load_atomic(pointer, "acquire", 8)


@void_intrinsic
def _store_release(builder: Any, pointer: Any, value: Any) -> None:
    builder.store_atomic(value, pointer, "release", 8)


@int64_intrinsic
def _atomic_decrement(builder: Any, pointer: Any) -> Any:
    """Decrement atomically, and return the new value."""
    return builder.sub(builder.atomic_rmw("sub", pointer, _I64(1), "acq_rel"), _I64(1))


@int64_intrinsic
def _compare_and_increment(builder: Any, pointer: Any, expected: Any) -> Any:
    """Increment atomically if the value equals `expected`. Return 1 on success, otherwise 0."""
    incremented = builder.add(expected, _I64(1))
    result = builder.cmpxchg(pointer, expected, incremented, "acq_rel", "acquire")
    return builder.zext(builder.extract_value(result, 1), _I64)


@void_intrinsic
def _yield_cpu(builder: Any) -> None:
    call_llvm(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", _I32)


@int64_intrinsic
def _update_mxcsr(builder: Any, set_mask: Any, keep_mask: Any) -> Any:
    """Set MXCSR = MXCSR & keep_mask | set_mask, and return its old value. A no-op outside x86."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return set_mask
    stack_slot = cgutils.alloca_once(builder, _I32)
    address = builder.bitcast(stack_slot, cgutils.voidptr_t)
    call_llvm(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), address)
    old_value = builder.zext(builder.load(stack_slot), _I64)
    new_value = builder.or_(builder.and_(old_value, keep_mask), set_mask)
    builder.store(builder.trunc(new_value, _I32), stack_slot)
    call_llvm(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), address)
    return old_value


# Flush-to-zero and denormals-are-zero. Denormal arithmetic is many times slower on x86.
_MXCSR_FTZ_DAZ = 0x8040


@void_intrinsic
def run_task(builder: Any, task: Any, task_index: Any, scratch: Any) -> None:
    """Call the kernel of a task record. C calling conventions ignore the unused arguments."""
    fields = [builder.load(builder.gep(task, [_I64(index)])) for index in range(TASK_FIELD_COUNT)]
    arguments = [task_index, scratch, *fields[FIRST_ARGUMENT_FIELD:]]
    signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(builder.inttoptr(fields[FUNCTION_FIELD], signature.as_pointer()), arguments)


@jit_inline
def _publish_stage(control: Int64Ptr, stage: Int64Ptr) -> None:
    if not stage[0]:
        _store_release(control + _RUNNING, 0)
        return
    unpublished_count = control[_PENDING_TASKS] = stage[0]
    thread_index = 0
    while unpublished_count:  # The table may be freed as soon as its last task is published.
        queue = control + (_FIRST_QUEUE + thread_index * _COUNTER_STRIDE)
        task_count = stage[2 + 2 * thread_index]
        if task_count:
            queue[_END_ADDRESS] = stage[1 + 2 * thread_index] + task_count * TASK_FIELD_COUNT * 8
            _store_release(queue + _PUBLISHED_COUNT, queue[_PUBLISHED_COUNT] + task_count)
        thread_index, unpublished_count = thread_index + 1, unpublished_count - task_count


@jit_inline
def _try_run_task(control: Int64Ptr, thread_index: int) -> bool:
    """Run one task, from this thread's queue if possible. Return whether one was claimed."""
    for queue_offset in range(control[_NUM_THREADS]):
        queue_index = (thread_index + queue_offset) % control[_NUM_THREADS]
        queue = control + (_FIRST_QUEUE + queue_index * _COUNTER_STRIDE)
        ticket = _load_acquire(queue + _CLAIMED_COUNT)
        unclaimed_count = _load_acquire(queue + _PUBLISHED_COUNT) - ticket
        if unclaimed_count > 0 and _compare_and_increment(queue + _CLAIMED_COUNT, ticket):
            task = as_int64_ptr(queue[_END_ADDRESS]) + -unclaimed_count * TASK_FIELD_COUNT
            scratch_address = control[_SCRATCH_ADDRESS] + thread_index * control[_SCRATCH_BYTES]
            run_task(task, task[TASK_INDEX_FIELD], scratch_address)
            if not _atomic_decrement(control + _PENDING_TASKS):
                _publish_stage(control, as_int64_ptr(task[NEXT_STAGE_FIELD]))
            return True
    return False


def _start_table(
    control: Int64Ptr, table_address: int, scratch_address: int, scratch_bytes: int
) -> None:
    """Publish the first stage of a table, with `scratch_bytes` of scratch per thread."""
    control[_SCRATCH_ADDRESS], control[_SCRATCH_BYTES] = scratch_address, scratch_bytes
    control[_RUNNING] = 1
    _publish_stage(control, as_int64_ptr(table_address))


def _run_scheduler(control: Int64Ptr, thread_index: int) -> None:
    """Run tasks until the table completes. Threads other than 0 spin briefly afterwards."""
    saved_mxcsr = _update_mxcsr(_MXCSR_FTZ_DAZ, -1)
    idle_count = 0
    while True:
        idle_count = 0 if _try_run_task(control, thread_index) else idle_count + 1
        should_park = idle_count > _MAX_IDLE_SPINS + _MAX_IDLE_YIELDS or _load_acquire(
            control + _PARKED
        )
        if (thread_index == 0 or should_park) and not _load_acquire(control + _RUNNING):
            break
        if idle_count > _MAX_IDLE_SPINS:
            _yield_cpu()
    _update_mxcsr(saved_mxcsr, 0)


class TaskTable(NamedTuple):
    """A table of stages and its scratch memory. `buffers` keeps alive the memory that it uses."""

    address: int
    scratch_address: int
    scratch_bytes: int
    buffers: list[Any]


class _Queues:
    """The task queues of `num_threads` threads, which hold one table at a time."""

    def __init__(self, num_threads: int) -> None:
        self.control = np.zeros(_FIRST_QUEUE + num_threads * _COUNTER_STRIDE, np.int64)
        self.control[_NUM_THREADS] = num_threads
        self._start_table = self._bind_kernel(_start_table, 3)
        self.run_scheduler = self._bind_kernel(_run_scheduler, 1)

    def _bind_kernel(self, kernel: Kernel, argument_count: int) -> Callable[..., None]:
        function_type = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * (1 + argument_count))
        function = function_type(compile_kernel(kernel).address)
        return functools.partial(function, self.control.ctypes.data)

    def start(self, table: TaskTable) -> None:
        """Publish `table`. The previous one must have completed."""
        self._start_table(table.address, table.scratch_address, table.scratch_bytes)


class WorkStealingPool:
    """The calling thread and `num_threads - 1` worker threads, which park when idle."""

    def __init__(self, num_threads: int) -> None:
        self.num_threads = num_threads
        self._queues, self._caller_queues = _Queues(num_threads), _Queues(num_threads)
        self._lock = threading.Lock()
        self._closed = False
        self._wake_events = [threading.Event() for _ in range(1, num_threads)]
        self._workers = [
            threading.Thread(target=self._run_worker, args=(thread_index, wake_event), daemon=True)
            for thread_index, wake_event in enumerate(self._wake_events, 1)
        ]
        for worker in self._workers:
            worker.start()
        atexit.register(self._close)

    def run(self, table: TaskTable) -> None:
        """Run `table` to completion. While the workers have another, the caller runs all of it."""
        with self._lock:
            queues = self._caller_queues if self._queues.control[_RUNNING] else self._queues
            self._wake_workers()
            queues.start(table)
            queues.run_scheduler(0)

    def run_async(self, table: TaskTable, inputs: Any) -> None:
        """Start `table` on the workers. It is complete when `wait` returns.

        The pool keeps `table` and `inputs` alive, in case their owner is freed first.
        """
        with self._lock:
            self._queues.run_scheduler(0)
            self._async_references = table, inputs
            self._wake_workers()
            self._queues.start(table)

    def wait(self) -> None:
        """Run the remaining tasks of `run_async`, together with the workers."""
        with self._lock:
            self._queues.run_scheduler(0)

    def park_threads(self) -> None:
        """Park the workers until the next table, so that other processes can use the CPUs."""
        if self._queues.control[_RUNNING]:
            self.wait()
        self._queues.control[_PARKED] = 1
        for wake_event in self._wake_events:
            wake_event.clear()

    def _wake_workers(self) -> None:
        self._queues.control[_PARKED] = 0
        for wake_event in self._wake_events:
            if not wake_event.is_set():
                wake_event.set()

    def _run_worker(self, thread_index: int, wake_event: threading.Event) -> None:
        while not self._closed:
            wake_event.wait()
            wake_event.clear()
            self._queues.run_scheduler(thread_index)

    def _close(self) -> None:
        """Join the workers, so that none is in compiled code when the interpreter frees it."""
        self._closed = True
        self.park_threads()
        for wake_event, worker in zip(self._wake_events, self._workers, strict=True):
            wake_event.set()
            worker.join()


get_shared_pool = functools.cache(WorkStealingPool)
"""Return the process-wide pool for a number of threads."""
