"""Wraps this package's training loop, and its components, as benchmark workloads."""

import itertools
from collections.abc import Iterator

import numpy as np

from deep_q_rl.agents.dqn import DQNAgent
from deep_q_rl.agents.ppo import PPOAgent
from deep_q_rl.diagnostics.benchmark.timing import Workload
from deep_q_rl.envs.atari_env import AtariEnv, StepResult
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.envs.vector_env import SyncVectorEnv
from deep_q_rl.replay.samplers import sample_uniformly
from deep_q_rl.training.loop import TrainingLoop
from deep_q_rl.training.loss_tracker import LossTracker

Trajectory = list[tuple[int, StepResult]]
"""Consecutive (action, step result) pairs of one environment."""


def get_steps_per_call(num_envs: int) -> int:
    """Return the steps that a training workload runs between synchronizations with the device.

    They span several iterations, because `train` prepares one while the device runs the last.
    """
    return max(64, 8 * num_envs)


def generate_random_steps(env_config: EnvConfig) -> Iterator[tuple[int, StepResult]]:
    """Yield (action, step result) pairs of a seeded uniform random policy, indefinitely."""
    env, rng = AtariEnv(env_config), np.random.default_rng(0)
    env.reset(0)
    while True:
        action = int(rng.integers(len(env.action_set)))
        yield action, env.step(action)


def make_ppo_workload(agent: PPOAgent, vector_env: SyncVectorEnv) -> Workload:
    """Return a workload that runs one rollout and its updates, and returns the step count."""
    iterations = TrainingLoop(agent, vector_env).iterate_epoch(1)

    def train() -> int:
        start_step = agent.step_count
        # Converting the losses synchronizes with the device.
        np.asarray(next(iteration.losses for iteration in iterations if iteration.losses))
        return agent.step_count - start_step

    return train


class DQNWorkload:
    """The workloads of a DQN agent: `train`, `update` and `act`.

    `trajectory` prefills the replay buffer, so that the agent learns from its first step.
    """

    def __init__(self, agent: DQNAgent, vector_env: SyncVectorEnv, trajectory: Trajectory) -> None:
        self._agent, self._rng = agent, np.random.default_rng(0)
        num_envs = agent.settings.num_envs
        for env_index, step_indices in enumerate(np.array_split(range(len(trajectory)), num_envs)):
            agent.begin_episode(env_index, trajectory[step_indices[0]][1].frame)
            for step_index in step_indices:
                agent.observe(env_index, *trajectory[step_index])
        self._iterations = TrainingLoop(agent, vector_env).iterate_epoch(1)
        self._loss_tracker = LossTracker(num_envs)
        self._frames = itertools.cycle(step.frame for _, step in trajectory)

    def train(self) -> int:
        """Run the training loop for `get_steps_per_call` steps or more. Return their count."""
        start_step = self._agent.step_count
        end_step = start_step + get_steps_per_call(self._agent.settings.num_envs)
        while self._agent.step_count < end_step:
            self._loss_tracker.add(next(self._iterations))
        self._loss_tracker.flush()
        return self._agent.step_count - start_step

    def update(self) -> int:
        """Sample one minibatch and run one gradient update. Return the update count, 1."""
        agent = self._agent
        if minibatch := sample_uniformly(agent.replay, agent.settings.batch_size, self._rng):
            np.asarray(agent.learner.update(agent.replay.frame_store, [minibatch])[0])
        return 1

    def act(self) -> int:
        """Select a greedy action for each environment, and return the action count."""
        actor, env_indices = self._agent.actor, range(self._agent.settings.num_envs)
        for env_index in env_indices:
            actor.push_frame(env_index, next(self._frames))
        return len(actor.select_actions(env_indices, epsilon=0))

    def replace_frames_with_noise(self) -> None:
        """Fill the replay buffer with noise, the worst case for the CPU's patch deduplication."""
        for frame_slice in self._agent.replay.get_filled_slices():
            frames = self._agent.replay.frames[frame_slice]
            frames[:] = self._rng.integers(256, size=frames.shape, dtype=np.uint8)
            self._agent.replay.frame_store.mark_range_dirty(frame_slice)
