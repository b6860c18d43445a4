"""Vectorized environments, in this process or in subprocesses.

ALE holds the GIL, so threads would not run in parallel.
"""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from deep_q_rl.envs.atari_env import AtariEnv, StepResult
from deep_q_rl.networks.spec import FRAME_SIZE
from deep_q_rl.utils.shared_memory import SharedMemoryHandle, create_shared_memory
from deep_q_rl.utils.subprocess_worker import SubprocessWorker

EnvIndex = int | slice
"""One env, or consecutive envs as `slice(start, stop)`.

As in NumPy indexing, the values that go with a slice have a leading axis of envs. In a StepResult
these are `frame` and `reward`; no episode ends in a slice, so the other fields are False or None.
"""

Requests = Mapping[int, tuple[Any, ...]]
"""Maps an env index to (name of an AtariEnv method, *arguments)."""

ProgressFn = Callable[[int], None]
"""Receives the number of envs that are ready so far. It may raise, to cancel the rest."""


def count_envs(env_index: EnvIndex) -> int:
    """Return the number of envs that `env_index` selects."""
    return env_index.stop - env_index.start if isinstance(env_index, slice) else 1


def ignore_progress(ready_count: int) -> None:
    """The default ProgressFn."""


class SyncVectorEnv:
    """Runs envs serially in `call_wait`. `env_fn` creates each env on its first request.

    Several batches of requests may be pending. They complete in FIFO order.
    """

    num_workers = 1

    def __init__(self, env_fn: Callable[[], AtariEnv]) -> None:
        self._env_fn = env_fn
        self._envs: dict[int, AtariEnv] = {}
        self._pending_requests: deque[Requests] = deque()
        self._actions: Sequence[int] = ()

    def call_async(self, requests: Requests) -> None:
        """Queue a batch of method calls."""
        self._pending_requests.append(requests)

    def call_wait(self) -> dict[int, Any]:
        """Return {env_index: result} for the oldest pending batch, in the order of its requests."""
        results = {}
        for env_index, (method_name, *arguments) in self._pending_requests.popleft().items():
            if env_index not in self._envs:
                self._envs[env_index] = self._env_fn()
            results[env_index] = getattr(self._envs[env_index], method_name)(*arguments)
        return results

    def call(self, requests: Requests) -> dict[int, Any]:
        """Run a batch and return its results. No other batch may be pending."""
        self.call_async(requests)
        return self.call_wait()

    def call_in_chunks(self, requests: Requests, on_progress: ProgressFn) -> dict[int, Any]:
        """Like `call`, for slow requests: call `on_progress` after one request per worker."""
        results: dict[int, Any] = {}
        items = list(requests.items())
        for start in range(0, len(items), self.num_workers):
            if start:
                on_progress(start)
            results |= self.call(dict(items[start : start + self.num_workers]))
        return results

    def step_async(self, actions: Sequence[int]) -> None:
        """Start a step of the first `len(actions)` envs. No batch may be pending."""
        self._actions = actions

    def step_wait(self) -> Iterable[tuple[EnvIndex, StepResult]]:
        """Return the steps in env order. Their arrays are valid until the next `step_async`."""
        return [
            (index, self._envs[index].step(action)) for index, action in enumerate(self._actions)
        ]

    def close(self) -> None:
        """Release the envs."""
        self._envs.clear()


def _map_step_arrays(handle: SharedMemoryHandle, dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """Return each env's latest frame and reward, as arrays in shared memory."""
    records = np.frombuffer(handle.map_memory(), dtype)
    return records["frame"], records["reward"]


class _WorkerEnvs(SyncVectorEnv):
    """The envs of one subprocess."""

    def __init__(
        self, env_fn: Callable[[], AtariEnv], handle: SharedMemoryHandle, dtype: np.dtype[Any]
    ) -> None:
        super().__init__(env_fn)
        self._frames, self._rewards = _map_step_arrays(handle, dtype)

    def step(self, start: int, stride: int, actions: Sequence[int]) -> dict[int, StepResult]:
        """Step envs `start`, `start + stride` and so on. Return the steps that end an episode.

        The other steps are written to shared memory.
        """
        final_steps = {}
        for position, action in enumerate(actions):
            env_index = start + position * stride
            step = self._envs[env_index].step(action)
            if step.reset_result:
                final_steps[env_index] = step
            else:
                self._frames[env_index], self._rewards[env_index] = step.frame, step.reward
        return final_steps


class SubprocVectorEnv(SyncVectorEnv):
    """Runs env i of `num_envs` in subprocess i % num_workers. `env_fn` must be picklable."""

    def __init__(
        self,
        env_fn: Callable[[], AtariEnv],
        num_envs: int,
        num_workers: int,
        frame_size: int = FRAME_SIZE,
    ) -> None:
        super().__init__(env_fn)
        self.num_workers = num_workers
        dtype = np.dtype([("frame", np.uint8, (frame_size, frame_size)), ("reward", np.float64)])
        with create_shared_memory(num_envs * dtype.itemsize) as handle:
            self._frames, self._rewards = _map_step_arrays(handle, dtype)
            factory = partial(_WorkerEnvs, env_fn, handle, dtype)
            self._workers = [
                SubprocessWorker("emulator", factory, handle.pass_fds) for _ in range(num_workers)
            ]

    def _partition_by_worker(self, requests: Requests) -> dict[SubprocessWorker, dict[int, Any]]:
        partitions: dict[SubprocessWorker, dict[int, Any]] = {}
        for env_index, request in requests.items():
            worker = self._workers[env_index % self.num_workers]
            partitions.setdefault(worker, {})[env_index] = request
        return partitions

    def call_async(self, requests: Requests) -> None:
        super().call_async(requests)
        for worker, partition in self._partition_by_worker(requests).items():
            worker.call_async("call", partition)

    def call_wait(self) -> dict[int, Any]:
        requests = self._pending_requests.popleft()
        results: dict[int, Any] = {}
        for worker in self._partition_by_worker(requests):
            results |= worker.call_wait()
        return {env_index: results[env_index] for env_index in requests}

    def step_async(self, actions: Sequence[int]) -> None:
        super().step_async(actions)
        for start, worker in enumerate(self._workers):
            worker.call_async("step", start, self.num_workers, actions[start :: self.num_workers])

    def step_wait(self) -> Iterable[tuple[EnvIndex, StepResult]]:
        """Return each step that ends an episode by its env index, and the others in slices."""
        final_steps: dict[int, StepResult] = {}
        for worker in self._workers:
            final_steps |= worker.call_wait()
        steps: list[tuple[EnvIndex, StepResult]] = []
        start = 0
        for stop in [*sorted(final_steps), len(self._actions)]:
            if start < stop:
                frames, rewards = self._frames[start:stop], self._rewards[start:stop]
                steps.append((slice(start, stop), StepResult(frames, rewards, False, None, None)))
            if stop in final_steps:
                steps.append((stop, final_steps[stop]))
            start = stop + 1
        return steps

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
