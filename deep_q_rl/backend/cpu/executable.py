"""Runs a graph as Numba kernels, with one cached execution plan per set of input shapes."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from deep_q_rl.backend.cpu import codegen, fusion
from deep_q_rl.backend.cpu.dispatch import IndexBuffer, Lowering
from deep_q_rl.backend.cpu.execution_plan import (
    CACHE_LINE_BYTES,
    ExecutionPlan,
    allocate_aligned,
    get_base_buffer_id,
    partition_calls,
)
from deep_q_rl.backend.cpu.fused_conv import FrameView
from deep_q_rl.backend.cpu.thread_pool import WorkStealingPool
from deep_q_rl.backend.linker import Executable, GraphInterpreter, StorageCell

BindFn = Callable[[Any], np.ndarray]
"""Passes an argument to a plan, and returns the array that the kernels will read."""

_buffer_versions: Counter[int] = Counter()
"""The number of updates of each shared variable, by base buffer id."""


class CpuExecutable(Executable):
    """A graph that is compiled on its first call with each set of argument shapes.

    It must be one that `is_supported_by_kernels` accepts.
    """

    def __init__(self, graph: Any, input_cells: list[StorageCell], pool: WorkStealingPool) -> None:
        super().__init__(graph, input_cells)
        self._pool = pool
        self._lowering = Lowering(graph)
        self._interpreter = GraphInterpreter(graph, self._lowering.lowerings, "CPU")
        self._plan_cache: dict[tuple[Any, ...], _CompiledPlan] = {}
        self._shared_bindings: list[tuple[StorageCell, np.ndarray]] = []

    def run(self) -> list[Any]:
        arguments = [cell[0] for cell in self.argument_cells]
        return self._get_plan(arguments).run(arguments)

    def speculate(self, arguments: Sequence[Any]) -> None:
        self._get_plan(arguments).speculate(arguments)

    def _get_plan(self, arguments: Sequence[Any]) -> "_CompiledPlan":
        for cell, buffer in self._shared_bindings:
            if cell[0] is not buffer:  # set_value replaced the buffer that the plans point to.
                self._plan_cache.clear()
        shapes = tuple([argument.shape for argument in arguments])
        if shapes not in self._plan_cache:
            self._plan_cache[shapes] = self._compile_plan(iter(shapes))
        return self._plan_cache[shapes]

    def _compile_plan(self, argument_shapes: Iterator[tuple[int, ...]]) -> "_CompiledPlan":
        inputs, bind_fns, self._shared_bindings = [], [], []
        for variable, cell, is_shared in zip(
            self._interpreter.graph.inputs, self.input_cells, self.shared_mask, strict=True
        ):
            if is_shared:
                inputs.append(ensure_aligned_buffer(cell))
                self._shared_bindings.append((cell, cell[0]))
            else:
                value, bind = _bind_argument(variable.dtype, next(argument_shapes))
                inputs.append(value)
                bind_fns.append(bind)

        updated_ids = [get_base_buffer_id(inputs[index]) for index in self.update_mapping.values()]
        invariant_buffers = [
            buffer
            for _, buffer in self._shared_bindings
            if get_base_buffer_id(buffer) not in updated_ids
        ]
        plan = self._lowering.plan = ExecutionPlan(self._pool.num_threads, invariant_buffers)
        results = self._interpreter(inputs)
        outputs = [
            self._lowering.materialize(result)
            for index, result in enumerate(results)
            if index not in self.update_mapping
        ]
        updates = [
            (inputs[input_index], results[output_index])
            for output_index, input_index in self.update_mapping.items()
        ]
        fusion.emit_inplace_updates(plan, updates)
        codegen.fuse_epilogues(plan, outputs)
        shared_ids = [get_base_buffer_id(buffer) for _, buffer in self._shared_bindings]
        return _CompiledPlan(plan, self._pool, bind_fns, outputs, shared_ids, updated_ids)


class _CompiledPlan:
    """The schedules of a plan: its prologue, the calls without side effects, and the rest.

    `shared_ids` and `updated_ids` are the base buffer ids of its shared variables.
    """

    def __init__(
        self,
        plan: ExecutionPlan,
        pool: WorkStealingPool,
        bind_fns: Sequence[BindFn],
        outputs: Sequence[np.ndarray],
        shared_ids: Sequence[int],
        updated_ids: Sequence[int],
    ) -> None:
        self._pool, self._bind_fns, self._outputs = pool, bind_fns, outputs
        self._shared_ids, self._updated_ids = shared_ids, updated_ids
        pure_calls, updating_calls = partition_calls(
            plan.calls, lambda call: not call.writes.isdisjoint(updated_ids)
        )
        self._prologue, self._pure_schedule, self._updating_schedule = (
            plan.build_schedule(calls, pool)
            for calls in (plan.prologue_calls, pure_calls, updating_calls)
        )
        self._prologue_input_ids = [
            buffer_id
            for buffer_id in shared_ids
            if any(buffer_id in call.reads for call in plan.prologue_calls)
        ]
        self._prologue_versions: list[int] | None = None
        # The arguments of a speculative run, and the versions of the shared variables that it read.
        self._speculation: tuple[Sequence[Any], list[int]] | None = None

    def run(self, arguments: Sequence[Any]) -> list[np.ndarray]:
        """Execute the plan, continuing a speculative run if that had the same inputs."""
        if not self._finish_speculation(arguments):
            self._bind_inputs(arguments)
            self._pure_schedule()
        self._updating_schedule()
        _buffer_versions.update(self._updated_ids)
        return [output.copy() for output in self._outputs]

    def speculate(self, arguments: Sequence[Any]) -> None:
        """Start the calls without side effects on the pool's workers."""
        self._finish_speculation(arguments)
        self._bind_inputs(arguments)
        self._speculation = arguments, _get_versions(self._shared_ids)
        self._pure_schedule.run_async(self._bound_arrays)

    def _finish_speculation(self, arguments: Sequence[Any]) -> bool:
        """Wait for any speculative run. Return whether its results are valid for `arguments`."""
        if not self._speculation:
            return False
        self._pool.wait()
        (speculated_arguments, versions), self._speculation = self._speculation, None
        has_same_arguments = all(map(operator.is_, arguments, speculated_arguments))
        return has_same_arguments and versions == _get_versions(self._shared_ids)

    def _bind_inputs(self, arguments: Sequence[Any]) -> None:
        # The kernels read some of these arrays in place, so they must stay alive.
        self._bound_arrays = [
            bind(argument) for bind, argument in zip(self._bind_fns, arguments, strict=True)
        ]
        if self._prologue_versions != (versions := _get_versions(self._prologue_input_ids)):
            self._prologue_versions = versions
            self._prologue()


def _get_versions(buffer_ids: Sequence[int]) -> list[int]:
    return [_buffer_versions[buffer_id] for buffer_id in buffer_ids]


def ensure_aligned_buffer(cell: StorageCell) -> np.ndarray:
    """Return a shared variable's buffer, reallocated unless aligned, contiguous and writable."""
    value = cell[0]
    if not isinstance(value, np.ndarray) or not _is_aligned_buffer(value):
        cell[0] = allocate_aligned(value.shape)
        cell[0][...] = value
    buffer: np.ndarray = cell[0]
    return buffer


def _is_aligned_buffer(array: np.ndarray) -> bool:
    flags = array.flags
    return flags.c_contiguous and flags.writeable and array.ctypes.data % CACHE_LINE_BYTES == 0


def _bind_argument(dtype: str, shape: tuple[int, ...]) -> tuple[Any, BindFn]:
    """Return an argument's placeholder for lowering, and the function that gives it a value."""
    if dtype == "uint8":
        descriptor = np.array([0, math.prod(shape[:-2])], np.int64)

        def bind_address(value: Any) -> np.ndarray:
            frames = np.ascontiguousarray(value, np.uint8)
            descriptor[0] = frames.ctypes.data
            return frames

        return FrameView(descriptor, shape), bind_address

    buffer = allocate_aligned(shape, dtype)

    def copy_value(value: Any) -> np.ndarray:
        buffer[...] = value
        return buffer

    return IndexBuffer(buffer) if dtype == "int32" else buffer, copy_value
