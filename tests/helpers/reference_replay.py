"""A list-based model of the replay buffer. Each 1x1 frame holds its own id."""

import numpy as np

from deep_q_rl.replay.buffer import ReplayBuffer


class ReferenceReplay:
    """Fills `buffer`, and keeps each environment's episodes as [frame ids, terminated].

    A transition is (state, next state), where a state is a tuple of frame ids and the next state
    of a terminal transition is None. A sequence is a tuple of transitions.
    """

    def __init__(self, capacity_per_env, frame_stack_size, sequence_length, num_envs):
        self.buffer = ReplayBuffer(
            capacity_per_env * num_envs, frame_stack_size, sequence_length, num_envs, frame_size=1
        )
        self._capacity_per_env, self._frame_stack_size = capacity_per_env, frame_stack_size
        self._sequence_length, self._frame_count = sequence_length, 0
        self._episodes_by_env = [[] for _ in range(num_envs)]
        for env_index in range(num_envs):
            self._begin_episode(env_index)

    def step(self, env_index, outcome):
        """Add a transition whose `outcome` is "running", "terminated" or "truncated"."""
        episode = self._episodes_by_env[env_index][-1]
        frame_id = episode[0][-1]
        terminated = episode[1] = outcome == "terminated"
        next_frame = None if terminated else self._append_frame(env_index)
        self.buffer.add(env_index, frame_id, -frame_id, terminated, next_frame)
        if outcome != "running":
            self._begin_episode(env_index)

    def list_expected_sequences(self):
        """Return every sequence that the buffer should hold, without padding."""
        sequences, length = [], self._sequence_length
        for episodes in self._episodes_by_env:
            all_frame_ids = [frame_id for frame_ids, _ in episodes for frame_id in frame_ids]
            oldest_frame_id = min(all_frame_ids[-self._capacity_per_env :])
            for episode in episodes:
                frame_ids, terminated = episode
                states = [
                    tuple(frame_ids[end - self._frame_stack_size : end])
                    for end in range(self._frame_stack_size, len(frame_ids) + 1)
                ]
                transitions = list(zip(states, states[1:] + [None] * terminated, strict=False))
                # Only an episode that has ended has padded sequences.
                min_length = length if episode is episodes[-1] else 1
                sequences += [
                    tuple(transitions[start : start + length])
                    for start in range(len(transitions) - min_length + 1)
                    if states[start][0] >= oldest_frame_id
                ]
        return sequences

    def decode_sequences(self, batch):
        """Return the sequences in `batch`, without padding. Checks its actions and rewards."""
        states, next_states = (
            self.buffer.frames[indices][..., 0, 0].tolist() for indices in batch[:2]
        )
        last_frame_ids = [state[-1] for state in states]
        assert batch.actions.tolist() == (-batch.rewards).tolist() == last_frame_ids
        rows = zip(states, next_states, batch.discounts, batch.weights, strict=True)
        transitions = [
            (tuple(state), tuple(next_state) if discount else None) if weight else None
            for state, next_state, discount, weight in rows
        ]
        return [
            tuple(filter(None, transitions[start : start + self._sequence_length]))
            for start in range(0, len(transitions), self._sequence_length)
        ]

    def _append_frame(self, env_index):
        self._frame_count += 1
        self._episodes_by_env[env_index][-1][0].append(self._frame_count)
        return np.uint8(self._frame_count)

    def _begin_episode(self, env_index):
        self._episodes_by_env[env_index].append([[], False])
        self.buffer.begin_episode(env_index, self._append_frame(env_index))
