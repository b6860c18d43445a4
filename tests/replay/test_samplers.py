"""The sampling distributions of uniform and prioritized replay."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deep_q_rl.config import Settings
from deep_q_rl.replay.buffer import ReplayBuffer
from deep_q_rl.replay.samplers import PrioritizedSampler, sample_uniformly

from helpers.reference_replay import ReferenceReplay


def make_prioritized_replay(capacity, alpha=1, sequence_length=1, num_envs=1, n_step=1):
    """Return an empty buffer, and its sampler with an importance sampling exponent of 1."""
    sampler = PrioritizedSampler(
        Settings(
            max_history=capacity, num_envs=num_envs, priority_exponent=alpha, importance_start=1
        )
    )
    buffer = ReplayBuffer(
        capacity, 1, sequence_length, num_envs, frame_size=1, n_step=n_step,
        on_validity_change=sampler.on_validity_change,
    )  # fmt: skip
    return buffer, sampler


def add_episode(buffer, rewards):
    buffer.begin_episode(0, 0)
    for step, reward in enumerate(rewards, 1):
        buffer.add(0, 0, reward, step == len(rewards), step)


def sample_batch(sampler, buffer, batch_size):
    sampler.settings = replace(sampler.settings, batch_size=batch_size)
    return sampler.sample(buffer, np.random.default_rng(0), step=0)


def test_sampling_is_uniform_over_unequally_filled_envs():
    reference = ReferenceReplay(50, 2, 1, 2)
    for step in range(24):
        reference.step(int(step % 4 == 0), "terminated" if step % 7 == 6 else "running")
    batch = sample_uniformly(reference.buffer, 40_000, np.random.default_rng(0))
    counts = Counter(reference.decode_sequences(batch))
    assert counts.keys() == set(reference.list_expected_sequences())
    assert np.allclose(list(counts.values()), 40_000 / len(counts), rtol=0.1)


@given(
    sequence_length=st.integers(2, 10),
    n_step=st.integers(1, 4),
    is_prioritized=st.booleans(),
    episode_lengths=st.lists(
        st.lists(st.integers(1, 30), min_size=1, max_size=3), min_size=1, max_size=3
    ),
)
def test_terminal_transitions_are_replayed_as_often_as_interior_ones(
    sequence_length, n_step, is_prioritized, episode_lengths
):
    """`episode_lengths` has one list per environment. Each action identifies its transition."""
    num_envs = len(episode_lengths)
    buffer, sampler = make_prioritized_replay(
        100 * num_envs, 0.6, sequence_length, num_envs, n_step
    )
    expected_counts = Counter()
    for env_index, lengths in enumerate(episode_lengths):
        for length in lengths:
            buffer.begin_episode(env_index, 0)
            for index in range(length):
                is_terminal = index == length - 1
                action = 2 * index + is_terminal
                buffer.add(env_index, action, 0, is_terminal, 0)
                expected_counts[action] += min(index + 1, sequence_length)

    if is_prioritized:  # Stratified sampling of equal priorities draws each sequence once.
        batch = sample_batch(sampler, buffer, buffer.count_valid_indices())
    else:
        batch = buffer.get_batch(buffer.get_valid_indices())
    assert Counter(batch.actions[batch.weights > 0].tolist()) == expected_counts


def test_priorities_determine_frequencies_and_importance_weights():
    buffer, sampler = make_prioritized_replay(capacity=10)
    add_episode(buffer, rewards=[1, 2, 4])
    first_batch = sample_batch(sampler, buffer, 3)
    assert first_batch.weights.tolist() == [1, 1, 1]
    sampler.update_priorities(-first_batch.rewards)
    batch = sample_batch(sampler, buffer, 700)
    counts = Counter(batch.rewards.tolist())
    assert [counts[reward] for reward in (1, 2, 4)] == pytest.approx([100, 200, 400], abs=1)
    np.testing.assert_allclose(batch.weights, 1 / batch.rewards, rtol=1e-5)


def test_new_samples_get_max_priority_and_overwritten_ones_zero():
    buffer, sampler = make_prioritized_replay(capacity=4)
    add_episode(buffer, rewards=[1, 2, 4])
    sampler.update_priorities(sample_batch(sampler, buffer, 3).rewards)
    buffer.begin_episode(0, 0)
    buffer.add(0, 0, 9, False, 0)  # Its next frame overwrites the first transition.
    counts = Counter(sample_batch(sampler, buffer, 100).rewards.tolist())
    assert counts == pytest.approx({2: 20, 4: 40, 9: 40}, abs=1)
