"""Runs written by earlier releases still load. Add a directory for each new format version.

version_1 is Pong with a linear network, written by commit 24c6c17 and stopped at step 150 of 200.
version_2 is the same with Adam, prioritized replay and flicker. Its A3C and PPO runs started from
sparse weights, which compress well, and stopped in the middle of a rollout.
version_3 is version_2's Pong run with area resizing and a schedule_step. It has the weights of
step 150 in network_file_latest.npz.
sweep_1 is the manifest of a sweep of two seeds, written by commit f2e6890, without its runs.
sweep_2 is the same with --grid, and with a network from --import, which `status` does not need.
Never regenerate these directories.
"""

import json
import shutil

import numpy as np
import pytest

import deep_q_rl
from deep_q_rl.cli import main
from deep_q_rl.experiments.sweep import directory as sweep_directory
from deep_q_rl.storage import checkpoint, network_file, run_directory

from helpers.paths import DATA_DIR

GROWING_LOGS = "results.csv", "learning.csv", "games.csv"
STORED_RUNS_DIR = DATA_DIR / "stored_runs"


@pytest.fixture(params=sorted(STORED_RUNS_DIR.glob("version_?")), ids=lambda path: path.name)
def run_dir(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "une vieille épreuve")


def test_every_format_version_has_stored_run():
    latest_version = max(checkpoint.VERSION, run_directory.VERSION, network_file.VERSION)
    expected_names = {f"version_{version}" for version in range(1, latest_version + 1)}
    assert {path.name for path in STORED_RUNS_DIR.iterdir()} >= expected_names


@pytest.mark.parametrize("version", range(1, sweep_directory.VERSION + 1))
def test_stored_sweep_manifest_loads(version, tmp_path, capsys):
    path = shutil.copytree(STORED_RUNS_DIR / f"sweep_{version}", tmp_path / "sweep")
    stored_settings = json.loads((path / "sweep.json").read_text())["runs"]
    runs = sweep_directory.SweepDirectory(path).read_manifest().runs
    assert [settings.seed for settings in runs.values()] == [1, 2]
    assert all(
        stored_settings[name].items() <= vars(runs[name]).items() for name in stored_settings
    )
    assert main(["status", str(path)]) == 0
    assert capsys.readouterr().out.count("0 of 100") == 2


def test_stored_run_settings_load(run_dir, capsys):
    stored_settings = json.loads((run_dir / "settings.json").read_text())["settings"]
    settings, _ = run_directory.RunDirectory(run_dir).read_settings()
    assert stored_settings.items() <= vars(settings).items()
    assert main(["status", str(run_dir)]) == 0
    assert "stopped  100 of 200  50%   -21.0 (epoch 1)" in capsys.readouterr().out


def test_stored_run_resumes(run_dir, capsys):
    logs = {path: path.read_text() for path in map(run_dir.joinpath, GROWING_LOGS)}
    assert main(["train", "--resume", str(run_dir)]) == 0
    output = capsys.readouterr().out
    assert "Resuming from step 150." in output and "Finished at step 200." in output
    for path, original_text in logs.items():
        assert path.read_text().startswith(original_text) and path.read_text() != original_text
    initial, final = (
        network_file.load_network(run_dir / f"network_file_{epoch}.npz").weights[0]
        for epoch in (1, 2)
    )
    assert np.corrcoef(initial.ravel(), final.ravel())[0, 1] > 0.5
    assert not np.array_equal(initial, final)


def test_stored_run_evaluates(run_dir):
    result = deep_q_rl.evaluate(run_dir, games=1, device="cpu", threads=1)
    expected_steps = 150 if (run_dir / "network_file_latest.npz").exists() else 100
    assert (result.rom, result.trunk, result.training_steps) == ("pong", "linear", expected_steps)
    assert -21 <= result.mean <= -15


@pytest.mark.parametrize(
    ("name", "weight_slice"),
    # In these checkpoints each weight array follows its optimizer state: RMSProp's mean square,
    # or Adam's two moments.
    [("version_2_a3c", np.s_[1::2]), ("version_2_ppo", np.s_[2::3])],
)
def test_stored_actor_critic_resumes_from_checkpoint_weights(name, weight_slice, tmp_path):
    run_dir = shutil.copytree(STORED_RUNS_DIR / name, tmp_path / name)
    agent_state = checkpoint.load_state(run_dir / "checkpoint.zip")["agent"]
    assert main(["train", "--resume", str(run_dir)]) == 0
    final_network = network_file.load_network(run_dir / "network_file_1.npz")
    assert 0 < agent_state["steps"] < final_network.steps == 48
    checkpoint_weights = agent_state["learner"][weight_slice]
    for initial, final in zip(checkpoint_weights, final_network.weights, strict=True):
        # The few remaining updates change a weight by about the learning rate each.
        # Reinitializing would change some by more than 0.1.
        assert 0 < np.abs(final - initial).max() < 0.01
