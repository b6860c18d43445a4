"""`deep-q-rl train` and the run scripts: flags, help and the rejection of bad input."""

import json
import re
import runpy
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

import deep_q_rl
from deep_q_rl.cli import main
from deep_q_rl.config import resolve_settings
from deep_q_rl.storage.run_directory import RunDirectory
from deep_q_rl.training.api import _format_final_message
from deep_q_rl.utils import user_modules

from helpers.paths import SCRIPTS_DIR
from helpers.runs import read_files, train


def run_expecting_error(capsys, *arguments):
    """Run `train`, assert that it fails with one line on stderr, and return that line."""
    try:
        exit_code = main(["train", *map(str, arguments)])
    except SystemExit as system_exit:
        exit_code = system_exit.code
    (line,) = capsys.readouterr().err.splitlines()
    assert exit_code
    return line


@pytest.fixture(scope="module")
def finished_run_dir(tmp_path_factory):
    return train(tmp_path_factory.mktemp("finished"), test_length=0).run_dir


@pytest.fixture
def run_dir(finished_run_dir, tmp_path):
    """A copy of the finished run that a test may modify."""
    return shutil.copytree(finished_run_dir, tmp_path / "run")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--rom brekout", "nearest are breakout"),
        ("--rom joust", "several players"),
        ("--rom roms/none.bin", "no ROM file"),
        (f"--rom {__file__}", "not the ROM"),
        ("--discount 1.5", "--discount must be from 0 to 1"),
        ("--learning-rate nan", "--learning-rate must be from"),
        ("--epochs 2.5", "must be an integer"),
        ("--epoch 3", "the length of a run is --epochs"),
        ("--death-ends-episode maybe", "true or false"),
        ("--max-history 1000", "too small to start learning"),
        ("-e 1 -s 1000", "before its first update"),
        ("--freeze-interval 2", "freezes nothing"),
        ("--network dueling --network-type nips_dnn", "means --network dqn"),
        ("--network recurrent --phi-length 4", "--phi-length must be 1"),
        ("--max-history 2e9", "GB are available; --max-history"),
        ("--nn-file none.npz", "no network file"),
        (f"--run-dir {__file__}", "is a file"),
        ("--resume ~nobody_at_all/run", "not a run directory"),
        ("--resume .", "not a run directory"),
    ],
)
def test_bad_input_prints_one_line_and_creates_no_file(
    flags, message, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    arguments = flags.split(maxsplit=1 if __file__ in flags else -1)
    assert message in run_expecting_error(capsys, *arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("ppo --double", "--double does not apply to --algorithm ppo"),
        ("ppo --preset fast", "--preset does not apply"),
        ("a3c --batch-size 8", "--batch-size does not apply to --algorithm a3c"),
        ("a3c --max-history 9", "--max-history does not apply"),
        ("a3c --device xla-cpu", "runs on the CPU"),
        ("ppo --network dueling", "trains an actor-critic network, not --network dueling"),
        ("dqn --network actor-critic", "needs --algorithm a3c or ppo"),
        ("ppo --batch-size 100", "must divide a rollout's 1,024 steps"),
        ("ppo -s 5001", "multiple of --num-envs 8"),
        ("ppo -s 800 -e 1", "before its first update at step 1,024"),
    ],
)
def test_flags_incompatible_with_algorithm_are_rejected(tmp_path, capsys, flags, message):
    assert main(["train", "--run-dir", str(tmp_path / "run"), "--algorithm", *flags.split()]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "defect", ["truncated", "flipped bit", "wrong format", "other run", "newer version"]
)
def test_invalid_checkpoint_is_rejected_without_changing_files(run_dir, defect, capsys, tmp_path):
    path = run_dir / "checkpoint.zip"
    contents = bytearray(path.read_bytes())
    if defect == "truncated":
        path.write_bytes(contents[:-500])
    elif defect == "flipped bit":
        contents[-1000] ^= 1
        path.write_bytes(contents)
    elif defect == "wrong format":
        shutil.copy(run_dir / "network_file_1.npz", path)
    elif defect == "newer version":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("state.json", '{"format": "deep_q_rl checkpoint", "version": 99}')
    else:
        shutil.copy(train(tmp_path / "other", test_length=0, seed=1).run_dir / path.name, path)
    original_files = read_files(run_dir)
    assert "checkpoint.zip" in run_expecting_error(capsys, "--resume", run_dir, "--epochs", 3)
    assert read_files(run_dir) == original_files


def test_conflicts_with_existing_run_are_rejected_without_changing_files(run_dir, capsys):
    original_files, resume_flags = read_files(run_dir), ("--resume", run_dir)
    error_line = run_expecting_error(capsys, *resume_flags, "--discount", 0.9)
    assert "--discount 0.99, not 0.9" in error_line
    assert "below epoch 2" in run_expecting_error(capsys, *resume_flags, "--epochs", 1)
    assert "already holds a run" in run_expecting_error(capsys, "--run-dir", run_dir)
    with RunDirectory(run_dir).lock():
        assert "another process" in run_expecting_error(capsys, *resume_flags)
    assert read_files(run_dir) == original_files


@pytest.mark.parametrize(
    ("script", "expected_settings"),
    [
        ("run_breakout.py", {"rom": "breakout", "epsilon_start": 0.9, "trunk": "nips"}),
        ("run_seaquest.py", {"rom": "seaquest", "steps_per_epoch": 1_000_000}),
        ("run_nips.py", {"update_rule": "rmsprop", "resize_method": "crop", "discount": 0.95}),
        ("run_nature.py", {"trunk": "nature", "epsilon_start": 1.0, "steps_per_epoch": 250_000}),
    ],
)
def test_scripts_train_until_time_limit(script, expected_settings, tmp_path, monkeypatch, capsys):
    flags = ["--run-dir", str(tmp_path), "--max-minutes", "1e-6", "--max-history", "60000"]
    monkeypatch.setattr(sys, "argv", [script, *flags])
    with pytest.raises(SystemExit) as exit_info:
        runpy.run_path(str(SCRIPTS_DIR / script), run_name="__main__")
    assert exit_info.value.code == 0
    saved_settings = json.loads((tmp_path / "settings.json").read_text())["settings"]
    assert expected_settings.items() <= saved_settings.items()
    output = capsys.readouterr().out
    replay_gigabytes = float(re.search(r"replay buffer will need about (\S+) GB", output)[1])
    assert 0.01 <= replay_gigabytes <= 0.06  # 60,000 compressed steps of 0.18 to 1 KB.
    assert "Saved at step 1. To resume: deep-q-rl train --resume" in output


@pytest.mark.parametrize(
    ("flags", "script_defaults", "learning_rate", "num_envs"),
    [
        ("", {}, 0.00025, 1),
        ("--algorithm=A3C", {}, 0.0001, 16),
        ("--preset fast", {"preset": "nature"}, 0.0002, 16),
        ("--preset none", {"preset": "nips"}, 0.0002, 1),
    ],
)
def test_help_shows_defaults_of_selected_preset_or_algorithm(
    flags, script_defaults, learning_rate, num_envs, capsys
):
    with pytest.raises(SystemExit):
        main(["train", "--help", *flags.split()], **script_defaults)
    help_text = " ".join(capsys.readouterr().out.split())
    assert f"learning rate (default: {learning_rate})" in help_text
    assert f"training environments (default: {num_envs})" in help_text


def test_2015_flags_are_translated_to_settings(monkeypatch):
    resolved_settings = []

    def fake_train(run_dir, defaults, settings, display_screen, **overrides):
        resolved_settings.append(resolve_settings(**overrides))
        return deep_q_rl.TrainResult(Path(), 0, True, None)

    monkeypatch.setattr(deep_q_rl, "train", fake_train, raising=False)
    flags = """train -r pong -e 3 -s 60000 -t 0 --network-type nature_dnn_av --deterministic False
        --death-ends-episode false --experiment-prefix x
        --display-screen --cudnn_deterministic true"""
    assert main(flags.split()) == main(flags.split()) == 0
    first, second = resolved_settings
    assert (first.network, first.trunk, first.death_ends_episode) == ("dueling", "nature", False)
    assert first.seed != second.seed


def test_printed_resume_command_repeats_import_flags(monkeypatch):
    monkeypatch.setattr(user_modules, "_imported_paths", [Path("my networks.py")])
    result = deep_q_rl.TrainResult(Path("run"), 1, False, None)
    message = _format_final_message(resolve_settings(), result)
    assert message.endswith("deep-q-rl train --resume run '--import=my networks.py'")
