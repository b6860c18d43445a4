"""--flicker, from the environment through training to evaluation."""

import numpy as np
import pytest

import deep_q_rl
from deep_q_rl.envs.atari_env import AtariEnv
from deep_q_rl.envs.config import EnvConfig

from helpers.runs import train


def test_flicker_blanks_frames_with_its_probability_and_changes_no_others():
    def play_frames(flicker):
        env = AtariEnv(EnvConfig("pong", flicker=flicker))
        env.reset(1)
        return np.array([env.step(0).frame for _ in range(500)])

    original_frames, flickering_frames = play_frames(0), play_frames(0.3)
    is_visible = flickering_frames.any(axis=(1, 2))
    assert np.array_equal(flickering_frames[is_visible], original_frames[is_visible])
    assert is_visible.mean() == pytest.approx(0.7, abs=0.06)


def test_evaluation_defaults_to_training_flicker(tmp_path):
    run_dir = train(tmp_path, flicker=0.5, trunk="linear", epochs=1, test_length=0).run_dir
    assert deep_q_rl.evaluate(run_dir, games=1, max_frames=40).flicker == 0.5
    assert deep_q_rl.evaluate(run_dir, games=1, max_frames=40, flicker=0).flicker == 0
