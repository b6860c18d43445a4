"""deep-q-rl evaluate"""

import json
import statistics

import numpy as np
import pytest

import deep_q_rl
from deep_q_rl.cli import main
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.evaluation.protocols import PROTOCOLS
from deep_q_rl.networks.network import get_parameter_shapes
from deep_q_rl.networks.spec import NetworkSpec
from deep_q_rl.storage.network_file import SavedNetwork, save_network


def save_constant_network(path, rom, q_values, **env_overrides):
    """Save a network with zero weights, whose output biases are `q_values`."""
    spec = NetworkSpec("dqn", "nips", len(q_values))
    weights = [np.zeros(shape, np.float16) for shape in get_parameter_shapes(spec)]
    weights[-1][:] = q_values
    save_network(path, SavedNetwork(spec, EnvConfig(rom, **env_overrides), weights, 1234))
    return str(path)


@pytest.fixture
def breakout_path(tmp_path):
    """A Breakout network whose greedy action is always FIRE."""
    return save_constant_network(tmp_path / "network_file_10.npz", "breakout", [0, 1, 0, 0])


def run_evaluate_json(capsys, *arguments):
    assert main(["evaluate", *arguments, "--threads", "1", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_noop_policy_scores_minus_21_on_pong(tmp_path):
    path = save_constant_network(tmp_path / "noop.npz", "pong", [1, 0, 0, 0, 0, 0])
    result = deep_q_rl.evaluate(path, games=1, epsilon=0, threads=1)
    assert (result.scores, result.truncated_games, result.interval) == ([-21], 0, None)


@pytest.mark.parametrize(("q_values", "expect_score"), [([0, 1, 0], True), ([0, 0, 1], False)])
def test_only_up_action_scores_on_freeway(tmp_path, q_values, expect_score):
    path = save_constant_network(tmp_path / "network.npz", "freeway", q_values)
    result = deep_q_rl.evaluate(path, games=1, epsilon=0, max_frames=1000, threads=1)
    assert (result.mean > 0) == expect_score


def test_confidence_interval_and_human_normalized_score(breakout_path, capsys):
    result = run_evaluate_json(capsys, breakout_path, "--games", "5", "--epsilon", "1")
    scores = result["scores"]
    assert len(scores) == 5 and len(set(scores)) > 1
    mean, margin = statistics.mean(scores), 2.776445 * statistics.stdev(scores) / 5**0.5
    assert result["interval"] == pytest.approx([mean - margin, mean + margin], abs=1e-5)
    assert result["human_normalised"] == pytest.approx((mean - 1.7) / (30.5 - 1.7))
    assert result["human_ratio"] == pytest.approx(mean / 30.5)

    assert (
        main(["evaluate", breakout_path, "--games", "5", "--epsilon", "1", "--threads", "1"]) == 0
    )
    output = capsys.readouterr().out
    assert f"{mean:.1f} (95% interval {mean - margin:.1f} to {mean + margin:.1f})" in output
    assert "report (changed)" in output


def test_step_budget_completes_last_game(breakout_path):
    lengths = deep_q_rl.evaluate(breakout_path, steps=300, threads=1).game_steps
    assert sum(lengths[:-1]) < 300 <= sum(lengths)


def test_evaluation_ignores_death_ends_episode(tmp_path):
    game_steps = []
    for death_ends_episode in (True, False):
        path = save_constant_network(
            tmp_path / "a.npz", "breakout", [0, 1, 0, 0], death_ends_episode=death_ends_episode
        )
        game_steps.append(deep_q_rl.evaluate(path, games=1, threads=1).game_steps)
    assert game_steps[0] == game_steps[1]


def test_games_depend_on_seed_but_not_thread_count(breakout_path):
    serial, parallel, other_seed = (
        deep_q_rl.evaluate(breakout_path, games=3, epsilon=1, seed=seed, threads=threads).game_steps
        for seed, threads in [(1, 1), (1, 2), (2, 1)]
    )
    assert serial == parallel != other_seed


@pytest.mark.parametrize(
    ("name", "max_noops", "repeat_probability", "max_frames"),
    [("report", 30, 0, 108_000), ("nature", 30, 0, 18_000), ("sticky", 0, 0.25, 108_000)],
)
def test_protocol_overrides_training_env_config(name, max_noops, repeat_probability, max_frames):
    env_config = EnvConfig(
        "pong", 3, 0.5, "crop", True, max_start_nullops=7, death_ends_episode=True
    )
    expected = EnvConfig("pong", 3, repeat_probability, "crop", True, max_noops, False, max_frames)
    assert PROTOCOLS[name].apply_to(env_config) == expected


def test_nature_protocol_plays_30_games_with_truncation(breakout_path, capsys):
    result = run_evaluate_json(capsys, breakout_path, "--protocol", "nature", "--max-frames", "40")
    assert result["truncated_games"] == len(result["scores"]) == 30


def test_run_directory_loads_latest_network_and_its_env_config(breakout_path, tmp_path, capsys):
    save_constant_network(
        tmp_path / "network_file_11.npz", "air_raid", [0] * 6, resize_method="crop"
    )
    result = run_evaluate_json(capsys, str(tmp_path), "--games", "1", "--max-frames", "40")
    assert (result["rom"], result["resize_method"]) == ("air_raid", "crop")
    assert (result["training_steps"], result["human_normalised"]) == (1234, None)


def test_override_of_saved_setting_is_logged(breakout_path, capsys):
    deep_q_rl.evaluate(breakout_path, games=1, resize_method="crop", max_frames=40, threads=1)
    assert "trained with --resize-method scale" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--rom", "pong"], "has 4 actions, but pong has 6"),
        (["--protocol", "natur"], "--protocol must be one of report, nature, sticky"),
        (["--games", "0"], "--games and --steps are both 0"),
        (["--epsilon", "nan"], "--epsilon must be from 0 to 1"),
    ],
)
def test_invalid_flags_are_rejected(breakout_path, capsys, flags, message):
    assert main(["evaluate", breakout_path, *flags]) == 1
    output = capsys.readouterr()
    assert message in output.err and output.err.count("\n") == 1 and not output.out


@pytest.mark.parametrize(
    ("name", "message"), [("", "has no network_file"), ("a.npz", "there is no")]
)
def test_missing_network_is_rejected(tmp_path, name, message):
    with pytest.raises(deep_q_rl.UserError, match=message):
        deep_q_rl.evaluate(tmp_path / name)
