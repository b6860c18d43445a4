"""The Atari environment, its preprocessing and ROM lookup."""

import ale_py
import gymnasium
import numpy as np
import pytest
from PIL import Image

from deep_q_rl.agents.dqn import DQNAgent
from deep_q_rl.config import resolve_settings
from deep_q_rl.envs.atari_env import AtariEnv, GameStats, create_ale
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.envs.preprocessing import preprocess_frame
from deep_q_rl.envs.roms import resolve_rom_id
from deep_q_rl.envs.vector_env import SyncVectorEnv
from deep_q_rl.evaluation.evaluator import Evaluator
from deep_q_rl.networks.inference import InferenceFunction
from deep_q_rl.networks.network import Network
from deep_q_rl.networks.spec import NetworkSpec
from deep_q_rl.storage.overrides import build_settings
from deep_q_rl.training.loop import TrainingLoop


class FakeAle:
    """Pixel (0, 0) is the frame number, and pixel (1, 1) is 255 on odd frames only.

    `lives` and `rewards` are keyed by frame number.
    """

    def __init__(self, lives=None, rewards=None, game_over_frame=10**9):
        self._lives, self._rewards = lives or {0: 0}, rewards or {}
        self._game_over_frame = game_over_frame
        self.reset_count = self.frame = 0
        self.actions = []

    def reset_game(self):
        self.reset_count, self.frame, self.actions = self.reset_count + 1, 0, []

    def act(self, action):
        self.frame += 1
        self.actions.append(action)
        return self._rewards.get(self.frame, 0)

    def lives(self):
        return self._lives[max(frame for frame in self._lives if frame <= self.frame)]

    def game_over(self, with_truncation):
        return self.frame >= self._game_over_frame

    def getScreenGrayscale(self, screen):
        screen[:] = 0
        screen[0, 0], screen[1, 1] = self.frame % 256, 255 * (self.frame % 2)

    def getMinimalActionSet(self):
        return [ale_py.Action.NOOP, ale_py.Action.LEFT]

    def getScreenDims(self):
        return 84, 84

    def cloneState(self, include_rng):
        return self

    def serialize(self):
        return b""

    def restoreState(self, state):
        pass


def make_reset_env(ale, seed=0, **overrides):
    env = AtariEnv(EnvConfig("breakout", **{"max_start_nullops": 0} | overrides), ale)
    env.reset(seed)
    ale.reset_count = 0
    return env


def play_full_game(env):
    steps = [env.step(1)]
    while not steps[-1].game_stats:
        steps.append(env.step(1))
    return steps


def make_three_life_ale():
    return FakeAle({0: 3, 20: 2, 40: 1, 60: 0}, {10: 7, 30: 7, 50: 7}, game_over_frame=60)


def test_step_repeats_action_and_max_pools_last_two_frames():
    ale = FakeAle(rewards={3: 1, 6: 2, 7: 50})
    step = make_reset_env(ale).step(1)
    assert ale.actions == [ale_py.Action.NOOP] * 2 + [ale_py.Action.LEFT] * 4
    assert (step.frame[0, 0], step.frame[1, 1], step.reward) == (6, 255, 3)


@pytest.mark.parametrize(("death_ends_episode", "expected_episodes"), [(True, 3), (False, 1)])
def test_life_loss_does_not_reset_game(death_ends_episode, expected_episodes):
    ale = make_three_life_ale()
    steps = play_full_game(make_reset_env(ale, death_ends_episode=death_ends_episode))
    assert sum(step.terminated for step in steps) == expected_episodes
    assert not any(step.truncated for step in steps)
    assert ale.reset_count == 1
    assert steps[-1].game_stats == GameStats(21, len(steps), False)


def test_game_score_is_unclipped_and_replay_rewards_are_clipped(cpu):
    settings = resolve_settings(
        trunk="linear", phi_length=1, max_history=60_000, steps_per_epoch=15, epochs=10**4
    )
    agent = DQNAgent(Network(NetworkSpec("dqn", "linear", 2, 1)), settings, cpu)
    env_config = EnvConfig("breakout", max_start_nullops=0, death_ends_episode=True)
    iterations = TrainingLoop(
        agent, SyncVectorEnv(lambda: AtariEnv(env_config, make_three_life_ale()))
    ).iterate_epoch(1)
    episode_ends = [end for iteration in iterations for end in iteration.episode_ends]
    assert [end.game_stats.score for end in episode_ends if end.game_stats] == [21]
    batch = agent.replay.get_batch(agent.replay.get_valid_indices())
    assert batch.rewards[batch.rewards != 0].tolist() == [1, 1, 1]
    assert (batch.discounts == 0).sum() == 3
    assert batch.discounts[-1] > 0, "the step truncated by the end of the epoch is not terminal"


@pytest.mark.parametrize(("lives", "expected_episodes"), [({0: 1, 10: 2, 30: 1}, 2), ({0: 0}, 1)])
def test_episode_terminates_only_when_life_count_decreases(lives, expected_episodes):
    steps = play_full_game(
        make_reset_env(FakeAle(lives, game_over_frame=60), death_ends_episode=True)
    )
    assert sum(step.terminated for step in steps) == expected_episodes


def test_reset_never_returns_game_over_state():
    for seed in range(20):
        ale = FakeAle(game_over_frame=12)
        make_reset_env(ale, seed, max_start_nullops=30)
        assert ale.frame < 12


def test_noop_start_count_covers_full_range():
    frames = {make_reset_env(FakeAle(), seed, max_start_nullops=3).ale.frame for seed in range(40)}
    assert frames == {2, 3, 4, 5}


def test_frame_limit_truncates_without_terminating():
    *earlier_steps, last_step = play_full_game(make_reset_env(FakeAle(), max_frames=22))
    assert not any(step.truncated for step in earlier_steps)
    assert last_step.truncated and not last_step.terminated
    assert (last_step.game_stats, last_step.frame[0, 0]) == (GameStats(0, 5, True), 22)


def test_noop_policy_is_truncated_at_frame_limit(cpu):
    noop_policy = InferenceFunction(Network(NetworkSpec("dqn", "linear", 1)), cpu)
    evaluator = Evaluator(noop_policy, seed=0, steps=10)
    list(evaluator.run(EnvConfig("breakout", max_frames=400), max_workers=1))
    games = evaluator.get_completed_games()
    assert [(game.score, game.truncated) for game in games] == [(0, True)]


def test_scores_are_independent_of_num_envs(cpu):
    policy = InferenceFunction(Network(NetworkSpec("dqn", "nips", 4)), cpu)
    env_config, results = EnvConfig("breakout"), []
    for num_envs in (1, 5):
        evaluator = Evaluator(policy, seed=3, steps=600, epsilon=0.5)
        list(evaluator.iterate_steps(SyncVectorEnv(lambda: AtariEnv(env_config)), num_envs))
        results.append(evaluator.get_completed_games())
    assert results[0] == results[1]
    lengths = [game.steps for game in results[0]]
    assert sum(lengths[:-1]) < 600 <= sum(lengths)


@pytest.mark.parametrize(("repeat_probability", "expect_equal"), [(0.0, True), (0.25, False)])
def test_sticky_actions_require_nonzero_repeat_probability(repeat_probability, expect_equal):
    ram_states = []
    for seed in (1, 2):
        env = AtariEnv(
            EnvConfig("breakout", repeat_action_probability=repeat_probability, max_start_nullops=0)
        )
        env.reset(seed)
        for step in range(30):
            env.step(2 + step % 2)
        ram_states.append(env.ale.getRAM())
    assert np.array_equal(*ram_states) == expect_equal


@pytest.mark.parametrize("rom", ["qbert", "seaquest"])
def test_restore_from_actions_reproduces_game_in_another_env(rom):
    env_config = EnvConfig(rom, repeat_action_probability=0.25, death_ends_episode=True)
    original_env, restored_env = AtariEnv(env_config), AtariEnv(env_config)
    actions = np.random.default_rng(0).integers(6, size=260).tolist()
    snapshot, action_history = original_env.reset(5).snapshot, []
    for action in actions[:200]:
        reset_result = original_env.step(action).reset_result
        action_history.append(action)
        if reset_result and reset_result.snapshot:
            snapshot, action_history = reset_result.snapshot, []
    restored_env.restore_from_actions(snapshot, action_history)
    for action in actions[200:]:
        assert np.array_equal(original_env.step(action).frame, restored_env.step(action).frame)


@pytest.mark.parametrize(("method", "height", "top"), [("scale", 84, 0), ("crop", 110, 18)])
def test_resize_matches_pillow(method, height, top):
    screen = create_ale(EnvConfig("seaquest")).getScreenGrayscale()
    expected = Image.fromarray(screen).transform(
        (84, height), Image.Transform.EXTENT, (0, 0, 160, 210), Image.Resampling.BILINEAR
    )
    actual = preprocess_frame(screen, np.zeros_like(screen), method)
    assert np.abs(actual - np.array(expected, int)[top : top + 84]).max() <= 1


@pytest.mark.parametrize("rom", ["seaquest", "pacman"])
def test_area_resize_matches_gymnasium(rom):
    env = AtariEnv(EnvConfig(rom, resize_method="area"))
    env.reset(0)
    reference = gymnasium.wrappers.AtariPreprocessing(
        ale_py.AtariEnv(rom, frameskip=1, repeat_action_probability=0), noop_max=0
    )
    reference.reset(seed=0)
    reference.ale.restoreState(env.ale.cloneState(include_rng=True))
    for action in np.random.default_rng(0).integers(len(env.action_set), size=25):
        assert np.array_equal(env.step(action).frame, reference.step(action)[0])


@pytest.mark.parametrize(
    ("overrides", "expected_method"),
    [
        ({"rom": "breakout"}, "crop"),
        ({"rom": "carnival"}, "crop"),  # 214 rows
        ({"rom": "pacman"}, "scale"),  # 250 rows
        ({"rom": "pacman", "resize_method": "crop"}, "crop"),
    ],
)
def test_preset_does_not_crop_tall_screens(overrides, expected_method):
    assert build_settings({"preset": "nips"} | overrides, {}).resize_method == expected_method


def test_system_random_seed_is_independent_of_ale_default(monkeypatch):
    ale = ale_py.ALEInterface()
    ale.setInt("system_random_seed", 1)
    monkeypatch.setattr(ale_py, "ALEInterface", lambda: ale)
    assert create_ale(EnvConfig("breakout")).getInt("system_random_seed") == 4753849


@pytest.mark.parametrize(
    ("name", "expected_rom_id"),
    [
        ("Breakout", "breakout"),
        ("breakout.bin", "breakout"),
        ("SpaceInvaders", "space_invaders"),
        ("ALE/Pong-v5", "pong"),
        (str(ale_py.roms.get_rom_path("qbert")), "qbert"),
    ],
)
def test_rom_id_resolves_from_name_or_path(name, expected_rom_id):
    assert resolve_rom_id(name) == expected_rom_id
