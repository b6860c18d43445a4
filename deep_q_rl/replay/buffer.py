"""The replay buffer: stores each frame once, and gathers transitions and sequences by index."""

from collections.abc import Callable
from typing import Any

import numpy as np

from deep_q_rl.backend.frame_store import FrameStore
from deep_q_rl.envs.vector_env import EnvIndex
from deep_q_rl.networks.spec import FRAME_SIZE
from deep_q_rl.replay.batch import TransitionBatch
from deep_q_rl.replay.compressed_frames import CompressedFrameArray, CompressedFrameView

# The step type of an entry. The last frame of a truncated or unfinished episode has no action.
_NO_ACTION, _NON_TERMINAL, _TERMINAL = range(3)


class ReplayBuffer:
    """One ring buffer per environment. An entry is a frame, and the action and reward after it.

    A sample is `sequence_length` consecutive transitions, whose states are `frame_stack_size`
    frames each. Its start index is the entry of its first action. It may start at any transition,
    and is padded past the episode's end, so a terminal transition is in as many sequences as an
    interior one. A transition sums up to `n_step` discounted rewards, and its next state is the
    one after those.

    `frames` is compressed, and `create_frame_store` exposes it to compiled functions.
    `on_validity_change` is called with an index and whether a sample can now start there, or with
    arrays of those.
    """

    def __init__(
        self,
        capacity: int,
        frame_stack_size: int,
        sequence_length: int = 1,
        num_envs: int = 1,
        frame_size: int = FRAME_SIZE,
        n_step: int = 1,
        discount: float = 1.0,
        create_frame_store: Callable[[Any], FrameStore] = FrameStore,
        on_validity_change: Callable[[Any, Any], None] = lambda index, is_valid: None,
    ) -> None:
        self._frame_stack_size, self._sequence_length = frame_stack_size, sequence_length
        self.num_envs, self.capacity_per_env = num_envs, capacity // num_envs
        entry_count = self.capacity_per_env * num_envs
        self.frames = CompressedFrameArray(num_envs, self.capacity_per_env, frame_size)
        self.frame_store = create_frame_store(self.frames)
        self._actions = np.zeros(entry_count, np.uint8)
        self._rewards = np.zeros(entry_count, np.float32)
        self._step_types = np.zeros(entry_count, np.uint8)
        self.is_valid_start = np.zeros(entry_count, bool)
        self._ring_offsets = np.arange(num_envs) * self.capacity_per_env
        self._write_counts = np.zeros(num_envs, np.int64)
        self._episode_steps = np.zeros(num_envs, np.int64)
        self._stack_offsets = np.arange(1 - frame_stack_size, 1, dtype=np.int32)
        self._sequence_offsets = np.arange(sequence_length, dtype=np.int32)
        self._n_step_offsets = np.arange(n_step, dtype=np.int32)
        self._discount_powers = (discount ** np.arange(n_step + 1.0)).astype(np.float32)
        self._on_validity_change = on_validity_change

    def begin_episode(self, env_index: EnvIndex, frame: np.ndarray) -> None:
        """Store the first frame of one env's episode. An unfinished one is thereby truncated."""
        self._end_episode(env_index)
        self._append_frame(env_index, frame)

    def add(
        self,
        env_index: EnvIndex,
        action: Any,
        reward: Any,
        terminated: bool,
        next_frame: np.ndarray,
    ) -> None:
        """Store the action taken at the environment's last frame, and its outcome.

        For a slice of envs, `terminated` is False, and the other values have one item per env.
        """
        position = self._write_counts[env_index] - 1
        index = self._to_buffer_index(env_index, position)
        self._actions[index], self._rewards[index] = action, reward
        self._step_types[index] = _TERMINAL if terminated else _NON_TERMINAL
        self._episode_steps[env_index] += 1
        # The sample that ends here starts `lag` entries back, if the episode is long enough.
        lag = self._sequence_length - 1
        is_complete = self._episode_steps[env_index] >= self._frame_stack_size + lag
        self._set_valid(env_index, position - lag * is_complete if lag else position, is_complete)
        if terminated:
            self._end_episode(env_index)
        else:
            self._append_frame(env_index, next_frame)

    @property
    def max_filled_count(self) -> int:
        """The number of entries in use in the fullest environment's ring."""
        return min(max(self._write_counts.tolist()), self.capacity_per_env)

    def get_write_counts(self) -> np.ndarray:
        """Return the number of frames that each environment has stored so far."""
        return self._write_counts.copy()

    def is_overwritten(self, indices: np.ndarray, write_counts: np.ndarray) -> bool:
        """Return whether a frame at `indices` was written since `get_write_counts` gave those."""
        env_indices, positions = np.divmod(indices, self.capacity_per_env)
        distances = (positions - write_counts[env_indices]) % self.capacity_per_env
        return bool((distances < (self._write_counts - write_counts)[env_indices]).any())

    def count_valid_indices(self) -> int:
        """Return the number of indices at which a sample can start."""
        return int(np.count_nonzero(self.is_valid_start))

    def get_valid_indices(self) -> np.ndarray:
        """Return the indices at which a sample can start, in increasing order."""
        return np.flatnonzero(self.is_valid_start)

    def get_batch(self, start_indices: np.ndarray) -> TransitionBatch:
        """Gather the samples at valid `start_indices`, `sequence_length` rows for each."""
        ring_size, start_indices = self.capacity_per_env, start_indices.astype(np.int32)[:, None]
        positions = start_indices % ring_size
        ring_offsets = start_indices - positions
        mask = np.ones((len(start_indices), self._sequence_length), np.float32)
        if self._sequence_length > 1:
            types = self._step_types[
                ring_offsets + (positions + self._sequence_offsets) % ring_size
            ]
            mask[:, 1:] = np.cumprod(
                (types[:, :-1] == _NON_TERMINAL) & (types[:, 1:] != _NO_ACTION), 1
            )
            # Padding repeats the last real transition, so it reads nothing from other episodes.
            positions = (positions + mask.cumsum(1, np.int32) - 1).reshape(-1, 1)
            ring_offsets = ring_offsets.repeat(self._sequence_length, 0)
        frame_positions = positions + self._stack_offsets
        frame_indices = ring_offsets + frame_positions % ring_size
        indices = frame_indices[:, -1]
        rewards, horizons, is_terminal = self._sum_n_step_rewards(indices)
        return TransitionBatch(
            frame_indices,
            ring_offsets + (frame_positions + (horizons - is_terminal)[:, None]) % ring_size,
            self._actions[indices].astype(np.float32),
            rewards,
            self._discount_powers[horizons] * ~is_terminal,
            mask.ravel(),
        )

    def _sum_n_step_rewards(self, indices: np.ndarray) -> tuple[np.ndarray, Any, np.ndarray]:
        """Return each transition's discounted reward sum, reward count, and termination flag."""
        row_count, n_step = len(indices), len(self._n_step_offsets)
        if n_step == 1:
            return self._rewards[indices], np.int32(1), self._step_types[indices] == _TERMINAL
        env_indices, positions = np.divmod(indices[:, None], self.capacity_per_env)
        future_indices = self._to_buffer_index(env_indices, positions + self._n_step_offsets)
        types = self._step_types[future_indices]
        non_terminal_counts = np.logical_and.accumulate(types == _NON_TERMINAL, 1).sum(1, np.int32)
        last_types = types[range(row_count), np.minimum(non_terminal_counts, n_step - 1)]
        is_terminal = last_types == _TERMINAL
        # Where the future is not stored, all rows of a sequence share the shortest horizon, so
        # that their next states are still consecutive.
        limits = np.where(is_terminal, n_step, non_terminal_counts)
        limits = limits.reshape(-1, self._sequence_length).min(1).repeat(self._sequence_length)
        horizons = np.minimum(non_terminal_counts + is_terminal, limits)
        is_within_horizon = self._n_step_offsets < horizons[:, None]
        rewards = self._rewards[future_indices] * self._discount_powers[:-1] * is_within_horizon
        return rewards.sum(1), horizons, is_terminal & (non_terminal_counts < limits)

    def get_frame_views(self) -> list[CompressedFrameView]:
        """Return views of the frames in use, which a checkpoint reads or fills in chunks."""
        return [self.frames[filled_slice] for filled_slice in self.get_filled_slices()]

    def get_filled_slices(self) -> list[slice]:
        """Return the range of entries in use for each environment."""
        ring_size = self.capacity_per_env
        return [
            slice(env_index * ring_size, env_index * ring_size + min(write_count, ring_size))
            for env_index, write_count in enumerate(self._write_counts.tolist())
        ]

    def get_state(self) -> dict[str, Any]:
        """Return everything but the frames, under the checkpoint's keys."""
        return {
            "actions": self._actions,
            "rewards": self._rewards,
            "kinds": self._step_types,
            "starts_window": self.is_valid_start,
            "written": self._write_counts.tolist(),
            "episode_steps": self._episode_steps.tolist(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        for name, values in self.get_state().items():
            values[:] = state[name]
        self._write_counts[:], self._episode_steps[:] = state["written"], state["episode_steps"]

    def _to_buffer_index(self, env_index: Any, position: Any) -> Any:
        return self._ring_offsets[env_index] + position % self.capacity_per_env

    def _set_valid(self, env_index: EnvIndex, position: Any, is_valid: Any) -> None:
        index = self._to_buffer_index(env_index, position)
        self.is_valid_start[index] = is_valid
        self._on_validity_change(index, is_valid)

    def _append_frame(self, env_index: EnvIndex, frame: np.ndarray) -> None:
        position = self._write_counts[env_index]
        index = self._to_buffer_index(env_index, position)
        # Invalidate the sample that reads the overwritten frame, if there is one.
        self._set_valid(env_index, position + (self._frame_stack_size - 1), False)
        if isinstance(env_index, slice):
            self.frames.write_frames(index, frame)
        else:
            self.frames.write_frame(index, frame)
        self._step_types[index] = _NO_ACTION
        self._write_counts[env_index] += 1
        self.frame_store.mark_dirty(index)

    def _end_episode(self, env_index: Any) -> None:
        """Make the episode's last `sequence_length - 1` transitions starts of padded sequences."""
        transition_count = self._episode_steps[env_index] - (self._frame_stack_size - 1)
        end = self._write_counts[env_index]
        end -= int(self._step_types[self._to_buffer_index(env_index, end - 1)] == _NO_ACTION)
        for position in range(end - min(transition_count, self._sequence_length - 1), end):
            self._set_valid(env_index, position, True)
        self._episode_steps[env_index] = 0
