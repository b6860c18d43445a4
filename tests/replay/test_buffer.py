"""The replay buffer's sequences and n-step returns, against naive implementations."""

from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from deep_q_rl.replay.buffer import ReplayBuffer
from deep_q_rl.replay.samplers import sample_uniformly

from helpers.reference_replay import ReferenceReplay

STEP_OUTCOMES = st.sampled_from(["running"] * 6 + ["terminated", "truncated"])


@given(
    stack_size_and_sequence_length=st.sampled_from([(1, 1), (2, 1), (4, 1), (1, 3), (1, 4)]),
    capacity_per_env=st.integers(10, 14),
    num_envs=st.integers(1, 3),
    outcomes=st.lists(STEP_OUTCOMES, min_size=35, max_size=100),
)
def test_sequences_match_reference_after_every_step(
    stack_size_and_sequence_length, capacity_per_env, num_envs, outcomes
):
    reference = ReferenceReplay(capacity_per_env, *stack_size_and_sequence_length, num_envs)
    buffer, rng = reference.buffer, np.random.default_rng(0)
    for step, outcome in enumerate(outcomes):
        reference.step(step % num_envs, outcome)
        expected, sampled_batch = (
            reference.list_expected_sequences(),
            sample_uniformly(buffer, 4, rng),
        )
        if expected:
            full_batch = buffer.get_batch(buffer.get_valid_indices())
            assert Counter(reference.decode_sequences(full_batch)) == Counter(expected)
            assert set(reference.decode_sequences(sampled_batch)) <= set(expected)
        else:
            assert sampled_batch is None


def test_n_step_returns_stop_at_termination():
    buffer = ReplayBuffer(10, 1, frame_size=1, n_step=3, discount=0.5)
    buffer.begin_episode(0, 0)
    for step, reward in enumerate([1, 2, 4], 1):
        buffer.add(0, 0, reward, step == 3, step)
    batch = buffer.get_batch(buffer.get_valid_indices())
    assert batch.rewards.tolist() == [3, 4, 4]
    assert not batch.discounts.any()


@settings(max_examples=30)
@given(
    n_step=st.integers(2, 5),
    sequence_length=st.sampled_from([1, 3]),
    outcomes=st.lists(STEP_OUTCOMES, min_size=30, max_size=80),
)
def test_n_step_transitions_match_naive_sums(n_step, sequence_length, outcomes):
    """Each frame holds its own id, which is also the reward of the action taken there."""
    buffer = ReplayBuffer(13, 1, sequence_length, frame_size=1, n_step=n_step, discount=0.5)
    frame, outcome_by_frame = 0, {}
    buffer.begin_episode(0, frame)
    for outcome in outcomes:
        buffer.add(0, 0, frame, outcome == "terminated", frame + 1)
        outcome_by_frame[frame], frame = outcome, frame + 1
        if outcome != "running":
            buffer.begin_episode(0, frame := frame + 1)

        for start_index in buffer.get_valid_indices():
            batch = buffer.get_batch(np.array([start_index]))
            unpadded_length = int(batch.weights.sum())
            states, next_states = (
                buffer.frames[indices[:unpadded_length]].ravel().tolist() for indices in batch[:2]
            )
            end = states[-1]  # The episode's first frame without an action.
            while end in outcome_by_frame:
                end += 1
            terminated = outcome_by_frame[end - 1] == "terminated"
            horizon = n_step if terminated else min(n_step, end - states[-1])
            for row, state in enumerate(states):
                rewards = range(state, min(state + horizon, end))
                expected_return = sum(reward * 0.5**delay for delay, reward in enumerate(rewards))
                assert batch.rewards[row] == expected_return
                if terminated and state + horizon >= end:
                    assert batch.discounts[row] == 0
                else:
                    assert batch.discounts[row] == 0.5**horizon
                    assert next_states[row] == state + horizon


def test_step_takes_7_bytes_besides_its_frame():
    """A uint8 action, a float32 reward, a uint8 step type and a validity flag."""
    attributes = vars(ReplayBuffer(1000, 4)).values()
    total_bytes = sum(value.nbytes for value in attributes if isinstance(value, np.ndarray))
    assert total_bytes // 1000 == 7
