"""Steps in slices of envs, through shared memory, against the same steps one env at a time."""

import contextlib
import functools

import numpy as np
import pytest

from deep_q_rl.agents.dqn import DQNAgent
from deep_q_rl.config import resolve_settings
from deep_q_rl.diagnostics.benchmark.recorded_env import RecordedEnv
from deep_q_rl.envs.atari_env import GameStats, ResetResult, ResetSnapshot, StepResult
from deep_q_rl.envs.vector_env import SubprocVectorEnv, SyncVectorEnv
from deep_q_rl.networks.network import Network
from deep_q_rl.networks.spec import NetworkSpec
from deep_q_rl.replay.buffer import ReplayBuffer
from deep_q_rl.replay.samplers import UniformSampler
from deep_q_rl.training.loop import TrainingLoop

NUM_ENVS, FRAME_SIZE = 7, 4


def generate_steps(rng):
    """Yield random steps, of which a tenth terminate an episode and a tenth truncate one."""
    for outcome in rng.integers(10, size=97):
        frame, first_frame = rng.integers(256, size=(2, FRAME_SIZE, FRAME_SIZE), dtype=np.uint8)
        step = StepResult(frame, int(rng.integers(-3, 4)), False, None, None)
        if outcome < 2:
            reset_result = ResetResult(first_frame, ResetSnapshot(0, b""))
            step = StepResult(
                frame, step.reward, outcome == 0, reset_result, GameStats(0, 1, False)
            )
        yield step


def train_two_epochs(vector_env, backend, has_sender_thread):
    settings = resolve_settings(
        trunk="linear", phi_length=2, num_envs=NUM_ENVS, steps_per_epoch=150, max_history=140,
        replay_start_size=30, batch_size=4, update_frequency=2, freeze_interval=20,
        epsilon_start=0.5, prioritized=True, n_step=2,
    )  # fmt: skip
    agent = DQNAgent(Network(NetworkSpec("dqn", "linear", 3, 2, FRAME_SIZE)), settings, backend)
    backend.is_gpu = has_sender_thread
    with contextlib.closing(TrainingLoop(agent, vector_env)) as loop:
        results = [result for epoch in (1, 2) for result in loop.iterate_epoch(epoch)]
        return results, loop.get_state(), agent.get_state(), agent.replay.frames[np.arange(140)]


def test_subprocess_training_equals_serial_training(cpu):
    env_fn = functools.partial(RecordedEnv, list(generate_steps(np.random.default_rng(0))))
    expected = train_two_epochs(SyncVectorEnv(env_fn), cpu, has_sender_thread=False)
    vector_env = SubprocVectorEnv(env_fn, NUM_ENVS, 2, FRAME_SIZE)
    np.testing.assert_equal(train_two_epochs(vector_env, cpu, has_sender_thread=True), expected)


def fill_buffer(env_indices, episode_length):
    """Return a buffer of sequences, after 50 steps in episodes that end at staggered steps."""
    rng, buffer = np.random.default_rng(0), ReplayBuffer(120, 2, 3, 4, FRAME_SIZE)
    for step in range(51):
        frames = rng.integers(256, size=(4, FRAME_SIZE, FRAME_SIZE), dtype=np.uint8)
        actions, rewards = rng.integers(3, size=4), rng.random(4)
        for index in env_indices if step else []:
            buffer.add(index, actions[index], rewards[index], False, frames[index])
        for index in range(4):
            if step == 0 or (step + index) % episode_length == 0:
                buffer.begin_episode(index, frames[index])
    return buffer


def test_adding_a_slice_equals_adding_each_env():
    expected, actual = fill_buffer(range(4), 7), fill_buffer([slice(0, 1), slice(1, 4)], 7)
    np.testing.assert_equal(actual.get_state(), expected.get_state())
    np.testing.assert_equal(actual.frames[np.arange(120)], expected.frames[np.arange(120)])


@pytest.mark.parametrize("episode_length", [100, 2, 1], ids=["dense", "sparse", "empty"])
def test_sampling_a_group_equals_sampling_each_batch(episode_length):
    buffer, sampler = fill_buffer(range(4), episode_length), UniformSampler(resolve_settings())
    single_rng, group_rng = np.random.default_rng(0), np.random.default_rng(0)
    expected = [batch for step in range(5) if (batch := sampler.sample(buffer, single_rng, step))]
    assert len(expected) == (5 if episode_length > 1 else 0)
    np.testing.assert_equal(sampler.sample_batches(buffer, group_rng, range(5)), expected)
    assert group_rng.random() == single_rng.random()


def test_sampling_a_group_calls_the_sample_method_of_a_subclass():
    class NewestSampler(UniformSampler):
        def sample(self, buffer, rng, step):
            return buffer.get_batch(buffer.get_valid_indices()[-1:])

    buffer, sampler = fill_buffer(range(4), 100), NewestSampler(resolve_settings())
    actual = sampler.sample_batches(buffer, np.random.default_rng(0), range(3))
    np.testing.assert_equal(actual, [buffer.get_batch(buffer.get_valid_indices()[-1:])] * 3)
