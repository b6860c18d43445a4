"""`make_env`: the training environment behind Gymnasium's API."""

import pickle
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from deep_q_rl import UserError, make_env
from deep_q_rl.agents.actor import Actor
from deep_q_rl.envs.atari_env import AtariEnv
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.networks.spec import NetworkSpec

FIRE = 1


def play_episode(env):
    steps = [env.step(FIRE)]
    while not any(steps[-1][2:4]):
        steps.append(env.step(FIRE))
    return steps


@pytest.mark.filterwarnings("error")
def test_check_env_passes_without_warnings():
    check_env(make_env("ALE/Pong-v5", repeat_action_probability=0.25, render_mode="rgb_array"))


def test_observations_match_actor_frame_stacks_across_lives_and_games():
    settings = {"death_ends_episode": True, "resize_method": "crop", "flicker": 0.2}
    env = make_env("breakout", phi_length=3, max_frames=300, **settings)
    training_env = AtariEnv(EnvConfig("breakout", max_frames=300, **settings))
    actor = Actor(SimpleNamespace(spec=NetworkSpec("dqn", "nips", 4, 3), lstm_state_shape=()), 1)
    actor.begin_episode(0, training_env.reset(7).frame)
    observation, episode_ends = env.reset(seed=7)[0], set()
    for action in np.random.default_rng(0).integers(4, size=120):
        np.testing.assert_array_equal(observation, actor.frame_stacks[0], strict=True)
        actor.observe_step(0, training_env.step(action))
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            episode_ends.add((terminated, truncated))
            observation, _ = env.reset()
    assert episode_ends == {(True, False), (False, True)}


def test_default_episode_is_whole_game():
    env = make_env("breakout")
    assert env.reset(seed=0)[1] == {"lives": 5}
    steps = play_episode(env)
    assert {info["lives"] for *_, info in steps} == {5, 4, 3, 2, 1, 0}
    assert steps[-1][2:] == (True, False, {"lives": 0, "game_score": sum(s[1] for s in steps)})
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(FIRE)
    assert env.reset()[1] == {"lives": 5}


def test_rewards_are_unclipped():
    env = make_env("asterix", max_frames=600)
    env.reset(seed=0)
    assert {reward for _, reward, *_ in play_episode(env)} == {0, 50}


def test_render_returns_final_screen_until_reset():
    truncated_env = make_env("seaquest", max_frames=200, render_mode="rgb_array")
    reference_env = make_env("seaquest")
    truncated_env.reset(seed=0), reference_env.reset(seed=0)
    for _ in play_episode(truncated_env):
        reference_env.step(FIRE)
    expected_screen = reference_env.ale.getScreenRGB()
    np.testing.assert_array_equal(truncated_env.render(), expected_screen, strict=True)
    truncated_env.reset()
    assert not np.array_equal(truncated_env.render(), expected_screen)


def test_pickled_env_keeps_settings():
    env = pickle.loads(pickle.dumps(make_env("pong", phi_length=1, resize_method="area")))
    assert (env.observation_space.shape, env.env_config.resize_method) == ((1, 84, 84), "area")


def test_step_rejects_invalid_actions():
    env = make_env("breakout")
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    env.reset()
    for action in (-1, 4, 1.5):
        with pytest.raises(UserError, match="action must be an integer from 0 to 3"):
            env.step(action)


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"rom": "brekout"}, "unknown game 'brekout'"),
        ({"frameskip": 2}, "no setting 'frameskip'"),
        ({"resize_method": "nearest"}, "must be one of scale, crop, area"),
        ({"phi_length": 0}, "phi-length must be from 1"),
        ({"max_frames": 0}, "max_frames must be from 1"),
        ({"render_mode": "human"}, "render_mode must be 'rgb_array' or None"),
    ],
)
def test_make_env_rejects_invalid_settings(settings, expected_message):
    with pytest.raises(UserError, match=expected_message):
        make_env(**{"rom": "pong"} | settings)
