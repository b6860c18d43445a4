"""Generalized advantage estimation."""

import numpy as np
import pytest

from deep_q_rl.networks.spec import NetworkSpec
from deep_q_rl.replay.rollout_buffer import RolloutBuffer


@pytest.mark.parametrize(
    ("gae_lambda", "expected_returns"),
    [(1, [[5, 2, 4], [8, 2, 6], [12, 12, 12]]), (0.5, [[2.875, 2, 3], [5.5, 2, 6], [12, 12, 12]])],
)
def test_returns_match_worked_example(gae_lambda, expected_returns):
    """Rewards 1, 2, 4 and values 2. At the second step, env 1 terminates and env 2 is truncated."""
    rollout = RolloutBuffer(3, 3, NetworkSpec("actor-critic", "nips", 2, 1, 20))
    rollout.rewards.T[:], rollout.values[:], rollout.position = [1, 2, 4], 2, 3
    rollout.end_episode(step=1, env_index=1, bootstrap_value=0)
    rollout.end_episode(step=1, env_index=2, bootstrap_value=8)
    batch = rollout.compute_returns_and_advantages(np.full(3, 16), 0.5, gae_lambda)
    assert batch.returns.reshape(3, 3).tolist() == expected_returns
    assert np.array_equal(batch.advantages, batch.returns - 2)
