"""The training loop: select actions, step the environments, observe, learn. It does no file I/O."""

import importlib.metadata
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from deep_q_rl.agents.base import InteractiveAgent
from deep_q_rl.envs.atari_env import GameStats, ResetResult, ResetSnapshot, StepResult
from deep_q_rl.envs.vector_env import EnvIndex, ProgressFn, SyncVectorEnv, ignore_progress
from deep_q_rl.utils.seeding import SeedStream, derive_seed


class EpisodeEnd(NamedTuple):
    """An episode that ended at the run's step `step`. `game_stats` is set if its game did too."""

    env_index: int
    step: int
    epsilon: float
    game_stats: GameStats | None


class IterationResult(NamedTuple):
    """The outcome of one step in each environment. Reading a loss may wait for the GPU."""

    losses: list[Any]
    episode_ends: list[EpisodeEnd]


class TrainingLoop:
    """Its state can be saved after every iteration, and also after an env subprocess has died."""

    def __init__(self, agent: InteractiveAgent, envs: SyncVectorEnv) -> None:
        self._agent, self._envs, self._settings = agent, envs, agent.settings
        self._env_indices = range(self._settings.num_envs)
        self._last_started_epoch = 0
        self._pending_actions: list[int] = []
        self._action_histories: dict[int, tuple[ResetSnapshot, list[int]]] = {}
        self._action_sender = ThreadPoolExecutor(max_workers=1)

    def iterate_epoch(
        self, epoch: int, on_reset_progress: ProgressFn = ignore_progress
    ) -> Iterator[IterationResult]:
        """Train from the agent's current step to the end of `epoch`, which counts from 1.

        If `on_reset_progress` raises, the state is still that from before the epoch.
        """
        agent, end_step = self._agent, epoch * self._settings.steps_per_epoch
        if self._last_started_epoch < epoch and agent.step_count < end_step:
            self._reset_envs(epoch, on_reset_progress)
        is_overlapped = agent.overlaps_update_with_env_step and len(self._env_indices) > 1
        while agent.step_count < end_step:
            env_indices = self._env_indices[: end_step - agent.step_count]
            actions = self._pending_actions or agent.select_actions(env_indices)
            if is_overlapped:
                yield IterationResult(self._send_actions_and_learn(actions), [])
            else:
                self._send_actions(actions)
            episode_ends = self._observe_steps(self._envs.step_wait())
            is_epoch_done = agent.step_count == end_step
            losses = agent.learn() if not is_overlapped or is_epoch_done else []
            if is_epoch_done:  # The end of an epoch truncates every episode.
                episode_ends += [
                    EpisodeEnd(index, end_step, agent.epsilon, None) for index in self._env_indices
                ]
            yield IterationResult(losses, episode_ends)

    def close(self) -> None:
        self._action_sender.shutdown()
        self._envs.close()

    def _send_actions(self, actions: Iterable[int]) -> None:
        self._pending_actions = list(actions)
        self._envs.step_async(self._pending_actions)

    def _send_actions_and_learn(self, actions: Iterable[int]) -> list[Any]:
        """Learn from the previous iteration while the workers step. Return the losses."""
        if not self._agent.policy.backend.is_gpu:
            self._send_actions(actions)
            return self._agent.learn()
        # The GPU is still computing `actions`. A thread waits for them, so that this one can queue
        # the updates after them, and a slow launch of the updates does not delay the workers.
        future = self._action_sender.submit(self._send_actions, actions)
        try:
            return self._agent.learn()
        finally:
            future.result()

    def _observe_steps(self, steps: Iterable[tuple[EnvIndex, StepResult]]) -> list[EpisodeEnd]:
        agent, actions, episode_ends = self._agent, self._pending_actions, []
        for (_, history), action in zip(self._action_histories.values(), actions, strict=False):
            history.append(action)
        for env_index, step in steps:
            agent.observe(env_index, actions[env_index], step)
            if step.reset_result:
                assert isinstance(env_index, int)
                self._record_reset(env_index, step.reset_result)
                episode_ends.append(
                    EpisodeEnd(env_index, agent.step_count, agent.epsilon, step.game_stats)
                )
        self._pending_actions = []
        return episode_ends

    def _record_reset(self, env_index: int, reset_result: ResetResult) -> None:
        if reset_result.snapshot:
            self._action_histories[env_index] = reset_result.snapshot, []

    def _reset_envs(self, epoch: int, on_progress: ProgressFn) -> None:
        agent, run_seed = self._agent, self._settings.seed
        seeds = {
            index: derive_seed(run_seed, SeedStream.TRAINING_GAME, agent.step_count, index)
            for index in self._env_indices
        }
        requests = {index: ("reset", seed) for index, seed in seeds.items()}
        for env_index, reset_result in self._envs.call_in_chunks(requests, on_progress).items():
            agent.actor.seed(env_index, seeds[env_index])
            agent.begin_episode(env_index, reset_result.frame)
            self._record_reset(env_index, reset_result)
        self._last_started_epoch, self._pending_actions = epoch, []

    def get_state(self) -> dict[str, Any]:
        """Return each game as its reset snapshot and the actions since, which ALE can replay."""
        return {
            "epoch_begun": self._last_started_epoch,
            "chosen": self._pending_actions,
            "ale_py": importlib.metadata.version("ale-py"),
            "games": [
                [seed, np.frombuffer(ale_state, np.uint8), np.array(actions, np.uint8)]
                for (seed, ale_state), actions in self._action_histories.values()
            ],
        }

    def set_state(self, state: dict[str, Any], on_progress: ProgressFn = ignore_progress) -> bool:
        """Restore the games, after the agent's state. Return False if new games had to start."""
        self._last_started_epoch, self._pending_actions = state["epoch_begun"], state["chosen"]
        self._action_histories = {
            env_index: (ResetSnapshot(seed, ale_state.tobytes()), actions.tolist())
            for env_index, (seed, ale_state, actions) in enumerate(state["games"])
        }
        if not self._action_histories:
            return True
        if state["ale_py"] == importlib.metadata.version("ale-py"):
            requests = {
                env_index: ("restore_from_actions", *history)
                for env_index, history in self._action_histories.items()
            }
            frames = list(self._envs.call_in_chunks(requests, on_progress).values())
            if np.array_equal(frames, self._agent.actor.frame_stacks[:, -1]):
                return True
        self._reset_envs(self._last_started_epoch, on_progress)
        return False
