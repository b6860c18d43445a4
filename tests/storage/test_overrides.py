"""Precedence between flags, --settings, --nn-file and --epoch, without training."""

import lzma
from dataclasses import replace
from pathlib import Path

import pytest

import deep_q_rl
from deep_q_rl.cli import main
from deep_q_rl.storage.network_file import save_network
from deep_q_rl.storage.overrides import build_settings

from helpers.paths import DATA_DIR
from helpers.report import write_continuation, write_network, write_run


@pytest.mark.parametrize("overrides", [{"preset": "fast"}, {"algorithm": "ppo"}])
def test_settings_file_rejects_flag_whose_defaults_it_would_replace(tmp_path, overrides):
    with pytest.raises(deep_q_rl.UserError, match="omit --settings or"):
        build_settings(overrides, {}, write_run(tmp_path / "run", []))


def test_optimizer_hyperparameters_of_settings_file_apply_only_to_its_optimizer(tmp_path):
    run_dir = write_run(tmp_path / "run", [], learning_rate=0.5, discount=0.9)
    settings = build_settings({"update_rule": "adam"}, {}, run_dir)
    assert (settings.learning_rate, settings.rms_decay, settings.discount) == (0.0001, 0.999, 0.9)
    assert build_settings({"update_rule": "deepmind_rmsprop"}, {}, run_dir).learning_rate == 0.5


@pytest.mark.parametrize(
    ("overrides", "expected_steps"),
    [
        ({}, (1000, 1000)),
        ({"epsilon_start": 0.3}, (1000, 0)),
        ({"start_step": 0}, (0, 0)),
        ({"nn_file": ""}, (0, 0)),
    ],
)
def test_flags_restart_the_schedule_of_a_repeated_continuation(tmp_path, overrides, expected_steps):
    write_network(tmp_path / "network_file_1.npz")
    settings = build_settings(overrides, {}, write_continuation(tmp_path / "b", [], tmp_path, 1000))
    assert (settings.start_step, settings.schedule_step) == expected_steps


def test_2015_network_anneals_until_the_last_step(tmp_path):
    path = tmp_path / "network_file_1.pkl"
    path.write_bytes(lzma.decompress((DATA_DIR / "files_2015" / "nips.pkl.xz").read_bytes()))
    overrides = {"nn_file": path, "rom": "breakout", "resize_method": "crop", "prioritized": True}
    settings = build_settings(overrides | {"epochs": 1}, {})
    assert settings.anneal_steps - settings.schedule_step == 1_000_000


def test_converted_2015_network_continues_at_the_final_epsilon(tmp_path):
    """`train -s 0` saves a pickle's weights as a network file with a step count of 0."""
    run_dir = write_run(
        tmp_path / "run", [], nn_file="a.pkl", steps_per_epoch=0, schedule_step=1_050_004
    )
    path = run_dir / "network_file_1.npz"
    save_network(path, replace(write_network(path), steps=0))
    assert build_settings({"nn_file": run_dir}, {}).schedule_step == 1_050_004


def test_epoch_flag_selects_initial_network_and_does_not_abbreviate_epochs(tmp_path, monkeypatch):
    run_dir = write_run(tmp_path / "run", [9, 1])
    for epoch in 1, 2:
        (run_dir / f"network_file_{epoch}.npz").touch()
    calls = []

    def fake_train(run_dir, defaults, settings, **overrides):
        calls.append(overrides)
        return deep_q_rl.TrainResult(Path(), 0, True, None)

    monkeypatch.setattr(deep_q_rl, "train", fake_train, raising=False)
    for epoch in "1", "best":
        assert main(["train", f"--nn-file={run_dir}", f"--epoch={epoch}"]) == 0
    assert calls == [{"nn_file": str(run_dir / "network_file_1.npz")}] * 2
