"""The fixed states over which each evaluation averages Q (Mnih et al., 2013, section 5.1)."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from deep_q_rl.agents.actor import Actor
from deep_q_rl.config import Settings
from deep_q_rl.envs.atari_env import AtariEnv
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.networks.inference import InferenceFunction
from deep_q_rl.replay.buffer import ReplayBuffer
from deep_q_rl.replay.samplers import sample_uniformly
from deep_q_rl.utils.seeding import RngStream, create_rng

NUM_HOLDOUT_STATES, HOLDOUT_BATCH_SIZE = 3200, 32


class ReplayHoldoutSet:
    """States, or sequences, sampled once from the replay buffer with a random stream of their own.

    `arrays` is empty, or holds their distinct frames and each batch's indices into those.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.arrays: list[np.ndarray] = []

    def sample_once(self, buffer: ReplayBuffer, step_count: int) -> None:
        """Sample the states, unless that is done or `step_count` is too small."""
        if self.arrays or step_count <= NUM_HOLDOUT_STATES:
            return
        rng = create_rng(self._settings.seed, RngStream.HOLDOUT_STATES)
        if batch := sample_uniformly(buffer, NUM_HOLDOUT_STATES, rng):
            unique_indices, indices = np.unique(batch.frame_indices, return_inverse=True)
            batch_count = NUM_HOLDOUT_STATES // HOLDOUT_BATCH_SIZE
            index_batches = indices.reshape(batch_count, -1, indices.shape[1]).astype(np.int32)
            self.arrays = [buffer.frames[unique_indices], index_batches]

    def iterate_batches(self) -> Iterator[np.ndarray]:
        """Yield uint8 states, shape (HOLDOUT_BATCH_SIZE * sequence_length, phi_length, 84, 84)."""
        if self.arrays:
            frames, index_batches = self.arrays
            yield from (frames[frame_indices] for frame_indices in index_batches)

    def compute_mean_q(self, q_function: Callable[[np.ndarray], np.ndarray]) -> float | None:
        """Return the mean of max over a of Q(s, a), at the last real step of each sequence."""
        if not self.arrays:
            return None
        sequence_length, max_q_values = self._settings.sample_sequence_length, []
        for states, frame_indices in zip(self.iterate_batches(), self.arrays[1], strict=True):
            # Padding repeats a sequence's last frame.
            last_steps = np.count_nonzero(
                np.diff(frame_indices[:, -1].reshape(-1, sequence_length)), axis=1
            )
            sequence_values = q_function(states).max(1).reshape(-1, sequence_length)
            max_q_values += list(sequence_values[range(len(last_steps)), last_steps])
        return float(np.mean(max_q_values, dtype=np.float64))


def generate_random_play_batches(policy: InferenceFunction, settings: Settings) -> list[np.ndarray]:
    """Return holdout states for an agent without a replay buffer. They depend only on the seed."""
    env, actor = AtariEnv(EnvConfig.from_settings(settings)), Actor(policy, 1)
    rng, states = create_rng(settings.seed, RngStream.HOLDOUT_STATES), []
    actor.begin_episode(0, env.reset(settings.seed).frame)
    batch_count = math.ceil(min(NUM_HOLDOUT_STATES, settings.test_length) / HOLDOUT_BATCH_SIZE)
    for action in rng.integers(len(env.action_set), size=batch_count * HOLDOUT_BATCH_SIZE):
        states.append(actor.frame_stacks[0].copy())
        actor.observe_step(0, env.step(action))
    return np.split(np.array(states), batch_count)
