"""Rewards and scores when a game's score counter wraps around."""

import numpy as np
import pytest

from deep_q_rl.envs.atari_env import AtariEnv, create_ale
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.envs.roms import list_rom_ids
from deep_q_rl.envs.score_overflow import SCORE_MODULI


class RewardRecordingAle:
    """An ALEInterface proxy that records the uncorrected reward of each frame."""

    def __init__(self, ale):
        self._ale, self.rewards = ale, []

    def __getattr__(self, name):
        return getattr(self._ale, name)

    def act(self, action):
        self.rewards.append(self._ale.act(action))
        return self.rewards[-1]


def play_random_game(rom, max_frames, ram=()):
    """Write `ram` after the reset, and return ALE's rewards, the steps' rewards and the score."""
    env_config = EnvConfig(rom, max_start_nullops=0, max_frames=max_frames)
    ale, rng = RewardRecordingAle(create_ale(env_config)), np.random.default_rng(0)
    env = AtariEnv(env_config, ale)
    env.reset(0)
    ale.rewards.clear()
    for address, value in dict(ram).items():
        ale.setRAM(address, value)
    steps = []
    while not (steps and steps[-1].game_stats):
        steps.append(env.step(rng.integers(len(env.action_set))))
    return ale.rewards, [step.reward for step in steps], steps[-1].game_stats.score


@pytest.mark.parametrize(
    ("rom", "ram", "initial_score", "point_values"),
    [
        ("asterix", {0x5E: 0x99, 0x5F: 0x99, 0x60: 0x50}, 999_950, {50}),
        ("ms_pacman", {0x7A: 0x99, 0x79: 0x99, 0x78: 0x90}, 999_990, {10}),
        ("frogger", {0x4C: 0x99, 0x4E: 0x99}, 9_999, {1}),
        ("carnival", {0x2D: 0x99, 0x2E: 0x99}, 99_990, set(range(20, 101, 10))),
        ("wizard_of_wor", {0x08: 0x99, 0x06: 0x99}, 199_900, {100}),
        ("atlantis", {0x21: 0x99, 0x23: 0x99, 0x22: 0x99}, 99_999_900, {100, 200}),
    ],
)
def test_score_keeps_rising_after_counter_wraps(rom, ram, initial_score, point_values):
    ale_rewards, rewards, score = play_random_game(rom, 600, ram)
    assert min(ale_rewards) < -0.9 * initial_score, "the counter wrapped"
    ram_write_reward, *earned_rewards = filter(None, rewards)
    assert ram_write_reward == initial_score
    assert earned_rewards and set(earned_rewards) <= point_values
    assert score == initial_score + sum(earned_rewards)


@pytest.mark.parametrize(
    ("rom", "max_frames"), [("pong", 400), ("skiing", 40), ("tennis", 400), ("journey_escape", 800)]
)
def test_true_penalties_are_unchanged(rom, max_frames):
    ale_rewards, rewards, _ = play_random_game(rom, max_frames)
    assert min(rewards) < 0
    assert rewards == np.reshape(ale_rewards[: 4 * len(rewards)], (-1, 4)).sum(axis=1).tolist()


def test_moduli_are_keyed_by_valid_rom_ids():
    assert SCORE_MODULI.keys() <= set(list_rom_ids())
