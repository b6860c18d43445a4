"""The rollout buffer of A3C and PPO, and generalized advantage estimation."""

from typing import Any, NamedTuple

import numpy as np

from deep_q_rl.networks.spec import NetworkSpec


class RolloutBatch(NamedTuple):
    """One row per step.

    `frame_indices` is int32, of shape (row_count, phi_length), and indexes the buffer's `frames`.
    The other fields are float32, of shape (row_count,).
    """

    frame_indices: np.ndarray
    actions: np.ndarray
    log_probs: np.ndarray
    advantages: np.ndarray
    returns: np.ndarray


class RolloutBuffer:
    """Arrays of shape (rollout_length, num_envs, ...), filled by the current policy.

    The steps before `position` are complete. The step at `position` may have its action already.
    """

    def __init__(self, rollout_length: int, num_envs: int, spec: NetworkSpec) -> None:
        self.states = np.zeros((rollout_length, num_envs, *spec.state_shape), np.uint8)
        self.frames = self.states.reshape(-1, spec.frame_side, spec.frame_side)
        self._storage = np.zeros((6, rollout_length, num_envs), np.float32)
        self.actions, self.log_probs, self.values, self.rewards = self._storage[:4]
        self._dones, self._bootstrap_values = self._storage[4:]
        self.position = 0

    @property
    def is_full(self) -> bool:
        return self.position == len(self.states)

    def end_episode(self, step: int, env_index: int, bootstrap_value: float) -> None:
        """End an episode at `step`. `bootstrap_value` is 0 on termination, V(s') on truncation."""
        if not self._dones[step, env_index]:
            self._dones[step, env_index] = 1
            self._bootstrap_values[step, env_index] = bootstrap_value

    def compute_returns_and_advantages(
        self, last_values: np.ndarray, discount: float, gae_lambda: float
    ) -> RolloutBatch:
        """Compute GAE (Schulman et al., 2016), and reset the buffer.

        `last_values`, shape (num_envs,), bootstraps the final step. `gae_lambda=1` gives n-step
        returns.
        """
        advantages = np.zeros_like(self.values[: self.position])
        last_gae, next_values = 0.0, last_values
        for step in reversed(range(self.position)):
            non_terminal = 1 - self._dones[step]
            next_values = np.where(non_terminal, next_values, self._bootstrap_values[step])
            td_error = self.rewards[step] + discount * next_values - self.values[step]
            last_gae = advantages[step] = td_error + discount * gae_lambda * non_terminal * last_gae
            next_values = self.values[step]
        actions, log_probs, values = self._storage[:3, : self.position].reshape(3, -1).copy()
        phi_length, advantages = self.states.shape[2], advantages.ravel()
        frame_indices = np.arange(len(actions) * phi_length, dtype=np.int32).reshape(-1, phi_length)
        self.position, self._dones[:] = 0, 0
        return RolloutBatch(frame_indices, actions, log_probs, advantages, advantages + values)

    def get_state(self) -> dict[str, Any]:
        filled_states = self.states[: self.position + 1]
        return {"length": self.position, "states": filled_states, "numbers": self._storage}

    def set_state(self, state: dict[str, Any]) -> None:
        self.position, self._storage[:] = state["length"], state["numbers"]
        self.states[: self.position + 1] = state["states"]
