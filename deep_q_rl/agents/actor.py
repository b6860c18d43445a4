"""Selects actions in several environments: epsilon-greedy, or sampled from a policy."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from deep_q_rl.agents.action_selection import sample_actions, select_greedy_actions
from deep_q_rl.envs.atari_env import StepResult
from deep_q_rl.envs.vector_env import EnvIndex
from deep_q_rl.networks.inference import InferenceFunction, WaitFn
from deep_q_rl.utils.seeding import RngStream, create_rng

_NO_ACTION = -1


class Actor:
    """Keeps a frame stack, an LSTM state and a random generator for each environment.

    `frame_stacks` is uint8, of shape (num_envs, phi_length, 84, 84), oldest frame first.
    """

    def __init__(self, policy: InferenceFunction, num_envs: int) -> None:
        self._policy, self._spec = policy, policy.spec
        self._is_recurrent = self._spec.is_recurrent
        self._is_actor_critic = self._spec.is_actor_critic
        self.frame_stacks = np.zeros((num_envs, *self._spec.state_shape), np.uint8)
        self.lstm_state = np.zeros((num_envs, *policy.lstm_state_shape), np.float32)
        self._episode_steps = np.zeros(num_envs, np.int64)
        self._rngs = [np.random.default_rng(env_index) for env_index in range(num_envs)]

    def seed(self, env_index: int, seed: int) -> None:
        """Reseed the exploration of one environment."""
        self._rngs[env_index] = create_rng(seed, RngStream.EXPLORATION)

    def begin_episode(self, env_index: EnvIndex, frame: np.ndarray) -> None:
        """Fill one env's frame stack with `frame`, and reset the LSTM state."""
        self.frame_stacks[env_index], self.lstm_state[env_index] = frame, 0
        self._episode_steps[env_index] = 0

    def push_frame(self, env_index: EnvIndex, frame: np.ndarray) -> None:
        """Append `frame` to the frame stack, dropping its oldest frame."""
        frame_stacks, pixel_count = self.frame_stacks[env_index], self._spec.frame_side**2
        # NumPy shifts a 1-D array in place, but copies overlapping N-D arrays to a temporary.
        pixels = frame_stacks.ravel()
        pixels[:-pixel_count] = pixels[pixel_count:]
        frame_stacks[..., -1, :, :] = frame
        self._episode_steps[env_index] += 1

    def observe_step(self, env_index: EnvIndex, step: StepResult) -> None:
        """Push the step's frame, or begin the episode that follows it."""
        if step.reset_result:
            self.begin_episode(env_index, step.reset_result.frame)
        else:
            self.push_frame(env_index, step.frame)

    def select_actions(self, env_indices: Sequence[int], epsilon: float) -> list[int]:
        """Return an action for each of the sorted `env_indices`.

        It is random with probability `epsilon`, and in an episode's first `phi_length` steps.
        """
        return list(self.select_actions_async(env_indices, epsilon))

    def select_actions_async(self, env_indices: Sequence[int], epsilon: float) -> Iterable[int]:
        """Launch `select_actions`. Iterate over the result once, before any other call."""
        actions = self._sample_exploration_actions(env_indices, epsilon)
        # Even for a random action, an LSTM must read the frame, and a stochastic policy must
        # sample so that an environment's random stream does not depend on the others.
        if _NO_ACTION not in actions and not (self._is_recurrent or self._is_actor_critic):
            return actions
        rows = self._get_batch_rows(env_indices)
        wait_fn = self._policy.call_async(self.frame_stacks[rows], self.lstm_state[rows])
        return self._wait_for_actions(env_indices, actions, rows, wait_fn)

    def _wait_for_actions(
        self, env_indices: Sequence[int], actions: list[int], rows: Any, wait_fn: WaitFn
    ) -> Iterator[int]:
        """Wait for the network's outputs, advance the LSTM state, and replace each _NO_ACTION."""
        outputs, self.lstm_state[rows] = wait_fn()
        policy_actions = self.select_from_outputs(env_indices, outputs)
        for action, policy_action in zip(actions, policy_actions, strict=True):
            yield policy_action if action == _NO_ACTION else action

    def select_from_outputs(self, env_indices: Sequence[int], outputs: np.ndarray) -> list[int]:
        """Return each row's greedy action for Q-values, or a sample for log-probabilities."""
        outputs = outputs[: len(env_indices)]  # Later rows are padding.
        if self._is_actor_critic:
            return sample_actions(outputs, (self._rngs[index] for index in env_indices))
        return select_greedy_actions(outputs)

    def _sample_exploration_actions(self, env_indices: Sequence[int], epsilon: float) -> list[int]:
        """Return a random action or _NO_ACTION for each env, from that env's own generator."""
        spec, rngs, episode_steps = self._spec, self._rngs, self._episode_steps.tolist()
        return [
            int(rngs[index].integers(spec.num_actions))
            if episode_steps[index] < spec.phi_length or rngs[index].random() < epsilon
            else _NO_ACTION
            for index in env_indices
        ]

    def _get_batch_rows(self, env_indices: Sequence[int]) -> slice | list[int]:
        """Return the index of the network's input rows: `env_indices`, and any padding."""
        num_envs = len(self.frame_stacks)
        if len(env_indices) == num_envs:
            return slice(None)
        batch_size = self._policy.backend.get_padded_batch_size(len(env_indices), num_envs)
        return [*env_indices, *[env_indices[-1]] * (batch_size - len(env_indices))]

    def get_state(self) -> dict[str, Any]:
        return {
            "states": self.frame_stacks,
            "memory": self.lstm_state,
            "episode_steps": self._episode_steps.tolist(),
            "rngs": [rng.bit_generator.state for rng in self._rngs],
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.frame_stacks[:], self.lstm_state[:] = state["states"], state["memory"]
        self._episode_steps[:] = state["episode_steps"]
        for rng, rng_state in zip(self._rngs, state["rngs"], strict=True):
            rng.bit_generator.state = rng_state
