"""A3C's training loop: worker processes update shared weights without locks (Hogwild)."""

import functools
import itertools
import mmap
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from deep_q_rl.agents.a3c import A3CAgent, A3CWorkerAgent
from deep_q_rl.backend import create_backend
from deep_q_rl.config import Settings
from deep_q_rl.envs.atari_env import AtariEnv
from deep_q_rl.envs.vector_env import ProgressFn, SyncVectorEnv, ignore_progress
from deep_q_rl.networks.network import Network
from deep_q_rl.networks.spec import NetworkSpec
from deep_q_rl.training.loop import IterationResult, TrainingLoop
from deep_q_rl.utils.seeding import SeedStream, derive_seed
from deep_q_rl.utils.subprocess_worker import SubprocessWorker

_REPORT_INTERVAL_SECONDS = 0.5
_UNBOUNDED_STEPS = 10**12


def _map_shared_arrays(descriptor: int, templates: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return float32 arrays shaped like `templates`, backed by the file `descriptor`."""
    shared_memory = mmap.mmap(descriptor, 0)
    return [
        np.frombuffer(shared_memory, np.float32, template.size, offset).reshape(template.shape)
        for template, offset in zip(templates, _compute_page_offsets(templates), strict=False)
    ]


def _compute_page_offsets(arrays: Sequence[np.ndarray]) -> list[int]:
    """Return byte offsets and the total size. Alignment lets the CPU backend update in place."""
    page_counts = (-(-array.nbytes // mmap.PAGESIZE) for array in arrays)
    return [mmap.PAGESIZE * page for page in itertools.accumulate(page_counts, initial=0)]


class A3CTrainingLoop:
    """The workers pause only to report, twice a second. The state can be saved at each report.

    There is at most one process per core. Games continue across epochs.
    """

    def __init__(self, agent: A3CAgent, env_fn: Callable[[], AtariEnv], process_count: int) -> None:
        self._agent, settings = agent, agent.settings
        self._env_states: list[Any] = [None] * settings.num_envs  # As last reported.
        self._last_started_epoch = 0
        self._workers: list[SubprocessWorker] = []
        learner_state = agent.learner.get_state()
        with tempfile.TemporaryFile() as file:
            file.truncate(_compute_page_offsets(learner_state)[-1])
            descriptor = file.fileno()
            agent.learner.attach_shared_memory(_map_shared_arrays(descriptor, learner_state))
            agent.set_state({"learner": learner_state, "steps": agent.step_count})
            for worker_index in range(min(process_count, settings.num_envs)):
                env_indices = range(worker_index, settings.num_envs, process_count)
                factory = functools.partial(
                    A3CWorker, settings, agent.network.spec, env_fn, descriptor, env_indices
                )
                self._workers.append(SubprocessWorker("actor-learner", factory, [descriptor]))
        self._are_workers_attached = False

    def iterate_epoch(
        self, epoch: int, on_reset_progress: ProgressFn = ignore_progress
    ) -> Iterator[IterationResult]:
        """Train to the end of `epoch`, yielding after each report of the workers.

        A worker resets each env on its first rollout, so `on_reset_progress` is never called.
        """
        agent, end_step = self._agent, epoch * self._agent.settings.steps_per_epoch
        self._last_started_epoch = epoch
        if not self._are_workers_attached:
            self._attach_workers()
        while agent.step_count < end_step:
            remaining_steps = end_step - agent.step_count
            for worker_index, worker in enumerate(self._workers):
                max_steps = (remaining_steps + worker_index) // len(self._workers)
                worker.call_async("run_steps", max_steps, agent.step_count)
            reports = [worker.call_wait() for worker in self._workers]
            losses, episode_ends = [], []
            for result, step_count, env_states in reports:
                losses += result.losses
                episode_ends += [
                    end._replace(step=agent.step_count + end.step) for end in result.episode_ends
                ]
                agent.step_count += step_count
                for env_index, env_state in env_states.items():
                    self._env_states[env_index] = env_state
            yield IterationResult(losses, episode_ends)
        agent.learner.sync_local_parameters()

    def _attach_workers(self) -> None:
        for worker in self._workers:
            worker.call_async("attach_shared_weights")
        for worker in self._workers:
            worker.call_wait()
        self._are_workers_attached = True

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def get_state(self) -> dict[str, Any]:
        return {"epoch_begun": self._last_started_epoch, "lanes": self._env_states}

    def set_state(self, state: dict[str, Any], on_progress: ProgressFn = ignore_progress) -> bool:
        """Restore the games, after the agent's state. Return False if new games had to start."""
        self._last_started_epoch, self._env_states = state["epoch_begun"], state["lanes"]
        self._attach_workers()
        is_exact, env_indices = True, range(len(self._env_states))
        for start in env_indices[:: len(self._workers)]:
            if start:
                on_progress(start)
            chunk = list(zip(self._workers, env_indices[start:], strict=False))
            for worker, env_index in chunk:
                worker.call_async("restore_env", env_index, self._env_states[env_index])
            for worker, _ in chunk:
                is_exact &= worker.call_wait()
        return is_exact


class A3CWorker:
    """One process's actor-learners. They share a local network, round-robin, one rollout each."""

    def __init__(
        self,
        settings: Settings,
        spec: NetworkSpec,
        env_fn: Callable[[], AtariEnv],
        descriptor: int,
        env_indices: Sequence[int],
    ) -> None:
        local_agent = A3CAgent(Network(spec, initializer=None), settings, create_backend("cpu", 1))
        self._learner, self._descriptor = local_agent.learner, descriptor
        self._actor_learners: dict[int, tuple[A3CWorkerAgent, TrainingLoop]] = {}
        for env_index in env_indices:
            seed = derive_seed(settings.seed, SeedStream.A3C_ENV, env_index) % 2**32
            env_settings = replace(
                settings, seed=seed, num_envs=1, steps_per_epoch=_UNBOUNDED_STEPS
            )
            agent = A3CWorkerAgent(
                local_agent.network, env_settings, local_agent.policy, local_agent.learner
            )
            self._actor_learners[env_index] = agent, TrainingLoop(agent, SyncVectorEnv(env_fn))
        self._round_robin = itertools.cycle(
            [
                (env_index, agent, loop.iterate_epoch(1))
                for env_index, (agent, loop) in self._actor_learners.items()
            ]
        )
        self._current = next(self._round_robin)

    def attach_shared_weights(self) -> None:
        """Map the shared weights and optimizer state, and copy the weights to the local network."""
        learner = self._learner
        learner.attach_shared_memory(_map_shared_arrays(self._descriptor, learner.get_state()))

    def restore_env(self, env_index: int, env_state: dict[str, Any] | None) -> bool:
        """Restore `env_state`, if there is one. Return False if a new game had to start."""
        if not env_state:
            return True
        agent, loop = self._actor_learners[env_index]
        agent.set_state(env_state["agent"])
        return loop.set_state(env_state["training"])

    def run_steps(
        self, max_steps: int, global_step: int
    ) -> tuple[IterationResult, int, dict[int, Any]]:
        """Train until the next report. Return the result, the step count and each env's state.

        The steps of the episode ends count from this call.
        """
        deadline, step_count = time.monotonic() + _REPORT_INTERVAL_SECONDS, 0
        losses: list[float] = []
        episode_ends = []
        while step_count < max_steps:
            env_index, agent, iterations = self._current
            agent.global_step, step_count = global_step, step_count + 1
            result = next(iterations)
            losses += map(float, result.losses)
            episode_ends += [
                end._replace(env_index=env_index, step=step_count) for end in result.episode_ends
            ]
            if result.losses:
                self._current = next(self._round_robin)
                if time.monotonic() >= deadline:
                    break
        env_states = {
            env_index: {"agent": agent.get_state(), "training": loop.get_state()}
            for env_index, (agent, loop) in self._actor_learners.items()
        }
        return IterationResult([losses], episode_ends), step_count, env_states
