"""Selection of a network file from a run directory."""

import numpy as np
import pytest

import deep_q_rl
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.networks.spec import NetworkSpec
from deep_q_rl.storage.network_file import SavedNetwork, load_network, save_network
from deep_q_rl.storage.network_selection import select_network_file

from helpers.runs import read_checkpoint, resume, stop_after, train


def write_network(path, steps):
    weights = [np.zeros((84 * 84, 4), np.float32)]
    spec = NetworkSpec("dqn", "linear", 4, 1)
    save_network(path, SavedNetwork(spec, EnvConfig("breakout"), weights, steps))


@pytest.fixture
def run_dir(tmp_path):
    """Epoch 3 has the highest score, but its network was deleted."""
    for epoch in 1, 2, 10:
        write_network(tmp_path / f"network_file_{epoch}.npz", 100 * epoch)
    rows = "epoch,reward_per_epoch,mean_q\n1,5,0\n2,7,0\n3,9,0\n10,6,0\n"
    (tmp_path / "results.csv").write_text(rows)
    return tmp_path


@pytest.mark.parametrize(("epoch", "expected"), [("last", 10), ("Best", 2), (1, 1), ("2", 2)])
def test_epoch_selects_a_network(run_dir, epoch, expected):
    assert select_network_file(run_dir, epoch).name == f"network_file_{expected}.npz"


@pytest.mark.parametrize(("steps", "expected"), [(1050, "latest"), (950, "10")])
def test_last_selects_highest_step_count(run_dir, steps, expected):
    write_network(run_dir / "network_file_latest.npz", steps)
    assert select_network_file(run_dir).name == f"network_file_{expected}.npz"


@pytest.mark.parametrize(
    ("name", "epoch", "message"),
    [
        ("", 3, "saved epochs are: 1, 2, 10"),
        ("", "first", "must be an epoch number"),
        ("network_file_1.npz", "best", "needs a run directory"),
    ],
)
def test_invalid_epoch_is_rejected(run_dir, name, epoch, message):
    with pytest.raises(deep_q_rl.UserError, match=message):
        select_network_file(run_dir / name, epoch)


def test_stopped_run_keeps_its_newest_weights_outside_the_checkpoint(tmp_path, monkeypatch):
    stop_after(monkeypatch, 100)
    train(tmp_path, trunk="linear", update_rule="sgd", test_length=0, threads=1)
    for expected_steps, iteration_count in (100, 100), (200, 10**9):
        saved_network = load_network(select_network_file(tmp_path))
        assert saved_network.steps == expected_steps
        checkpoint_weights = read_checkpoint(tmp_path)["agent"]["learner"][0]
        assert np.array_equal(saved_network.weights[0], checkpoint_weights)
        stop_after(monkeypatch, iteration_count)
        resume(tmp_path)
    assert select_network_file(tmp_path).name == "network_file_2.npz"
    assert not (tmp_path / "network_file_latest.npz").exists()
