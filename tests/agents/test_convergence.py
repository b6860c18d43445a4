"""DQN on toy environments with known values, through the real loop. Each has a negative control."""

import numpy as np
import pytest

from deep_q_rl.envs.vector_env import SyncVectorEnv
from deep_q_rl.evaluation.evaluator import Evaluator

from helpers.toy_envs import (
    ChainEnv,
    MemoryCueEnv,
    TerminatingEnv,
    TruncatingEnv,
    make_one_hot_frame,
    train_agent,
)

OPTIMAL_CHAIN_Q_VALUES = [(0.7, 0.25), (0.35, 0.5), (0.25, 1.0)]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, OPTIMAL_CHAIN_Q_VALUES),
        ({"num_envs": 4}, OPTIMAL_CHAIN_Q_VALUES),
        ({"double": True, "prioritized": True, "num_envs": 2}, OPTIMAL_CHAIN_Q_VALUES),
        ({"freeze_interval": 0}, OPTIMAL_CHAIN_Q_VALUES),
        ({"freeze_interval": 10**9}, [(0.7, 0), (0, 0), (0, 1.0)]),
    ],
)
def test_q_values_converge_on_chain_mdp(backend, overrides, expected):
    agent = train_agent(ChainEnv, backend, discount=0.5, steps_per_epoch=800, **overrides)
    states = np.stack([make_one_hot_frame(position)[None] for position in range(3)])
    np.testing.assert_allclose(agent.learner.get_q_values(states), expected, atol=1e-3)


@pytest.mark.parametrize("n_step", [1, 3])
def test_td_target_bootstraps_on_truncation(cpu, n_step):
    def learn_q_values(env_class):
        agent = train_agent(env_class, cpu, discount=0.9, clip_delta=0, n_step=n_step)
        return agent.learner.get_q_values(make_one_hot_frame(0)[None, None])

    np.testing.assert_allclose(learn_q_values(TruncatingEnv), 10, atol=0.01)
    assert learn_q_values(TerminatingEnv).max() < 5


@pytest.mark.parametrize(
    ("network", "phi_length", "is_solvable"), [("recurrent", 1, True), ("dqn", 4, False)]
)
def test_only_recurrent_network_solves_memory_cue_env(cpu, network, phi_length, is_solvable):
    agent = train_agent(
        MemoryCueEnv, cpu, network=network, trunk="nips", phi_length=phi_length,
        update_rule="rmsprop", learning_rate=0.001, rms_epsilon=1e-6, batch_size=8,
        update_frequency=4, discount=0.9, steps_per_epoch=4000,
    )  # fmt: skip
    evaluator = Evaluator(agent.policy, seed=0, games=200, epsilon=0)
    list(evaluator.iterate_steps(SyncVectorEnv(MemoryCueEnv), 8))
    mean_score = np.mean([game.score for game in evaluator.get_completed_games()])
    assert mean_score == 1 if is_solvable else abs(mean_score) < 0.25
