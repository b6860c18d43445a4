"""Continuing from a network with --nn-file, and repeating a run with --settings."""

import json
import lzma
import shutil

import numpy as np
import pandas as pd
import pytest

import deep_q_rl
from deep_q_rl.agents.dqn import compute_epsilon
from deep_q_rl.cli import main
from deep_q_rl.config import resolve_settings
from deep_q_rl.networks.registry import NETWORKS, NetworkEntry
from deep_q_rl.storage.network_file import load_network
from deep_q_rl.storage.overrides import build_settings
from deep_q_rl.storage.run_directory import RunDirectory
from deep_q_rl.training.factory import build_agent

from helpers.paths import DATA_DIR
from helpers.runs import read_run_outputs

TINY_RUN = {
    "trunk": "linear", "epochs": 1, "steps_per_epoch": 120, "test_length": 0, "max_history": 200,
    "replay_start_size": 16, "batch_size": 4,
}  # fmt: skip
RUNTIME = {"device": "cpu", "threads": 1, "observers": []}


@pytest.fixture(scope="module")
def source_dir(tmp_path_factory):
    """Epsilon falls by 0.002 per step from 0.9 at step 20, so it ends at 0.7."""
    run_dir = tmp_path_factory.mktemp("source")
    deep_q_rl.train(run_dir=run_dir, epsilon_decay=400, seed=5, **TINY_RUN | RUNTIME)
    return run_dir


def build_continued_settings(source, **overrides):
    return build_settings({"nn_file": str(source), **overrides}, {})


def test_schedule_and_step_count_continue_over_two_runs(source_dir, tmp_path):
    for name, source, final_epsilon, final_step in (
        ("second", source_dir, 0.46, 240),
        ("third", tmp_path / "second", 0.22, 360),
    ):
        deep_q_rl.train(run_dir=tmp_path / name, nn_file=source, **TINY_RUN | RUNTIME)
        epsilons = pd.read_csv(tmp_path / name / "learning.csv").epsilon
        assert epsilons.iloc[-1] == pytest.approx(final_epsilon)
        assert load_network(tmp_path / name / "network_file_1.npz").steps == final_step
    settings, _ = RunDirectory(tmp_path / "third").read_settings()
    assert (settings.start_step, settings.seed) == (240, 5)


@pytest.mark.parametrize(
    ("overrides", "start_step", "initial_epsilon"),
    [
        ({"epsilon_start": 0.3}, 120, 0.3),
        ({"epsilon_decay": 1000}, 120, 0.9),
        ({"epsilon_min": 0.5, "replay_start_size": 16}, 120, 0.8),
        ({"start_step": 0}, 0, 0.9),
        ({"rom": "video_pinball"}, 0, 0.9),
    ],
)
def test_explicit_flags_and_other_games_take_precedence(
    source_dir, overrides, start_step, initial_epsilon
):
    settings = build_continued_settings(source_dir, **overrides)
    assert settings.start_step == start_step
    assert compute_epsilon(settings, 0) == pytest.approx(initial_epsilon)


def test_2015_network_starts_at_the_final_epsilon(tmp_path):
    path = tmp_path / "network_file_1.pkl"
    path.write_bytes(lzma.decompress((DATA_DIR / "files_2015" / "nips.pkl.xz").read_bytes()))
    settings = build_continued_settings(path, rom="breakout", resize_method="crop")
    assert compute_epsilon(settings, 0) == pytest.approx(0.1)


def test_annealing_continues_to_the_end_of_the_new_run():
    settings = resolve_settings(algorithm="ppo", epochs=1, schedule_step=750_000)
    assert [settings.get_anneal_fraction(step) for step in (0, 250_000)] == [0.75, 1]


def test_settings_file_repeats_a_run(source_dir, tmp_path):
    flags = [f"--settings={source_dir / 'settings.json'}", "--device=cpu", "--threads=1"]
    assert main(["train", f"--run-dir={tmp_path}", *flags]) == 0
    assert read_run_outputs(tmp_path) == read_run_outputs(source_dir)


def test_flags_override_the_settings_file(source_dir):
    overrides = {"learning_rate": 0.5, "prioritized": True, "nn_file": str(source_dir)}
    settings = build_settings(overrides, {}, source_dir)
    assert (settings.learning_rate, settings.batch_size) == (0.5, 4)
    assert (settings.schedule_step, settings.anneal_steps) == (120, 240)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"network": "recurrent"},
        {"prioritized": True},
        {"algorithm": "a3c"},
        {"algorithm": "ppo"},
    ],
)
def test_stored_settings_are_valid_keywords(overrides):
    settings = resolve_settings(**overrides)
    assert build_settings(vars(settings), {}) == settings


def test_invalid_stored_setting_names_the_file(source_dir, tmp_path, capsys):
    path = shutil.copytree(source_dir, tmp_path / "run") / "settings.json"
    contents = json.loads(path.read_text())
    contents["settings"]["discount"] = 2
    path.write_text(json.dumps(contents))
    assert main(["train", f"--resume={path.parent}"]) == 1
    assert f"{path}: --discount must be from 0 to 1" in capsys.readouterr().err


def test_another_network_brings_its_own_defaults_to_a_settings_file(source_dir):
    settings = build_settings({"network": "recurrent", "trunk": "nips"}, {}, source_dir)
    assert (settings.update_rule, settings.rms_epsilon, settings.phi_length) == ("adam", 1e-8, 1)
    assert settings.epsilon_decay == 400


def test_latest_network_that_was_overwritten_is_rejected(source_dir, tmp_path):
    path = shutil.copy(source_dir / "network_file_1.npz", tmp_path / "network_file_latest.npz")
    with pytest.raises(deep_q_rl.UserError, match="weights of step 120, not those of"):
        deep_q_rl.train(run_dir=tmp_path / "run", nn_file=path, start_step=60, **TINY_RUN | RUNTIME)


def test_continued_run_with_dropout_is_seeded_and_resumes_exactly(tmp_path, monkeypatch, cpu):
    def build_network(input_layer, num_actions):
        layers = deep_q_rl.lasagne.layers
        return layers.DenseLayer(layers.DropoutLayer(input_layer), num_actions, nonlinearity=None)

    monkeypatch.setitem(NETWORKS, "dropout", NetworkEntry("", "", builder=build_network))
    deep_q_rl.register_network("dropout")(build_network)
    overrides = TINY_RUN | RUNTIME | {"network": "dropout", "steps_per_epoch": 32}
    del overrides["trunk"]
    deep_q_rl.train(run_dir=tmp_path / "source", **overrides)
    overrides["nn_file"] = tmp_path / "source"
    deep_q_rl.train(run_dir=tmp_path / "uninterrupted", **overrides | {"epochs": 2})
    deep_q_rl.train(run_dir=tmp_path / "resumed", **overrides)
    deep_q_rl.resume(tmp_path / "resumed", epochs=2, observers=[])
    assert read_run_outputs(tmp_path / "resumed") == read_run_outputs(tmp_path / "uninterrupted")

    saved_network = load_network(tmp_path / "source" / "network_file_1.npz")
    first, second = (
        build_agent(settings, saved_network.spec, saved_network, cpu).learner.get_state()
        for settings in (build_continued_settings(tmp_path / "source", seed=n) for n in (1, 2))
    )
    assert not all(map(np.array_equal, first, second))  # Only the dropout keys can differ.
