"""Measures the main process's CPU time per step, which bounds the throughput on any GPU."""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from deep_q_rl.backend.frame_store import FrameStore, MirroredFrameStore
from deep_q_rl.backend.linker import Backend, Executable, StorageCell
from deep_q_rl.config import Settings
from deep_q_rl.diagnostics.benchmark.recorded_env import RecordedEnv
from deep_q_rl.diagnostics.benchmark.timing import measure_throughputs
from deep_q_rl.diagnostics.benchmark.workloads import DQNWorkload, Trajectory
from deep_q_rl.envs.vector_env import SubprocVectorEnv
from deep_q_rl.networks.spec import NetworkSpec
from deep_q_rl.training import factory

NUM_ENVS = 64
_RECORDED_STEPS = 1000


def _memoize_by_shapes(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that calls `function` once for each set of argument shapes."""
    results: dict[tuple[Any, ...], Any] = {}

    def get_result(*arguments: np.ndarray) -> Any:
        if (shapes := tuple(argument.shape for argument in arguments)) not in results:
            results[shapes] = [np.asarray(output) for output in function(*arguments)]
        return results[shapes]

    return get_result


class _DiscardingFrameStore(MirroredFrameStore):
    """Prepares each upload, and discards it. Functions read one blank frame instead."""

    def get_gather_arguments(self, *frame_indices: np.ndarray) -> tuple[Any, ...]:
        self.frames[self.pop_dirty_indices()]
        return np.zeros((1, *self.frames.shape[1:]), np.uint8), *(
            indices * 0 for indices in frame_indices
        )


class ZeroCostBackend(Backend):
    """Simulates a GPU with zero latency: a function returns its memoized `backend` result."""

    description, is_gpu = "simulated zero-cost GPU", True

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def link(self, graph: Any, input_cells: list[StorageCell]) -> Executable:
        return self._backend.link(graph, input_cells)

    def compile_function(self, *arguments: Any, **keywords: Any) -> Any:
        return _memoize_by_shapes(self._backend.compile_function(*arguments, **keywords))

    def scan_function(self, function: Any, non_sequence: Any, *sequences: np.ndarray) -> list[Any]:
        outputs = function(non_sequence, *(sequence[0] for sequence in sequences))
        return [output[None].repeat(len(sequences[0]), 0) for output in outputs]

    def create_frame_store(self, frames: Any) -> FrameStore:
        return _DiscardingFrameStore(frames)


def measure_host_microseconds(
    settings: Settings,
    spec: NetworkSpec,
    backend: Backend,
    trajectory: Trajectory,
    num_workers: int,
    seconds: float,
) -> float:
    """Return the CPU time of this process's threads per training step, with `NUM_ENVS` envs.

    The workers replay `trajectory`, so the time is spent on the process that is measured.
    """
    settings = replace(settings, num_envs=NUM_ENVS)
    agent = factory.build_agent(settings, spec, None, ZeroCostBackend(backend))
    steps = [step for _, step in itertools.islice(trajectory, _RECORDED_STEPS)]
    env_fn: Any = functools.partial(RecordedEnv, steps)
    with contextlib.closing(SubprocVectorEnv(env_fn, NUM_ENVS, min(NUM_ENVS, num_workers))) as envs:
        workload = DQNWorkload(agent, envs, trajectory)
        while agent.step_count <= settings.learning_starts + 2 * NUM_ENVS:
            workload.train()
        backend.park_threads()
        throughputs = measure_throughputs({"train": workload.train}, seconds, time.process_time)
    return 1e6 / throughputs["train"]
