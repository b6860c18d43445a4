"""DQN runs on a real ROM: what they store, and that an interruption changes no output."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
import zipfile
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import deep_q_rl
from deep_q_rl.config.schema import to_flag_name
from deep_q_rl.storage.network_file import load_network
from deep_q_rl.utils import system_info

from helpers.devices import XLA
from helpers.runs import SHORT_RUN, read_checkpoint, read_run_outputs, resume, stop_after, train

EXTENSIONS = {
    "double": True, "n_step": 3, "prioritized": True, "max_gradient_norm": 1, "flicker": 0.3,
}  # fmt: skip
RECURRENT = {"network": "recurrent", "sequence_length": 3}
PARALLEL_RUN = {"num_envs": 2, "epochs": 3, "steps_per_epoch": 400, "test_length": 0}
STARTUP_TIMEOUT_SECONDS = 300  # Includes compiling the CPU kernels.


@pytest.fixture(scope="module")
def uninterrupted_dir(tmp_path_factory):
    return train(tmp_path_factory.mktemp("uninterrupted")).run_dir


@pytest.fixture(scope="module")
def uninterrupted_parallel_dir(tmp_path_factory):
    return train(tmp_path_factory.mktemp("parallel"), **PARALLEL_RUN).run_dir


@pytest.mark.parametrize(
    "overrides",
    [
        {"network": "dqn", "momentum": 0.5},
        {"network": "dueling", "num_envs": 3},
        RECURRENT,
        {"network": "dueling", "num_envs": 8, "rescale_trunk": True, "update_rule": "adam"}
        | EXTENSIONS,
        RECURRENT | {"update_rule": "adadelta"} | EXTENSIONS,
        RECURRENT | {"num_envs": 4, "device": XLA, "epochs": 1},
    ],
    ids=lambda overrides: "-".join(map(str, overrides.values())),
)
def test_resumed_run_matches_uninterrupted_run(tmp_path, monkeypatch, overrides):
    assert train(tmp_path / "uninterrupted", **overrides).finished
    stop_after(monkeypatch, 21)
    assert not train(tmp_path / "resumed", **overrides).finished
    for iteration_count in (32, 110, 10**9):
        stop_after(monkeypatch, iteration_count)
        result = resume(tmp_path / "resumed")
    assert result.finished
    assert read_run_outputs(tmp_path / "resumed") == read_run_outputs(tmp_path / "uninterrupted")


def test_run_stores_logs_settings_and_networks(uninterrupted_dir):
    header, *rows = (uninterrupted_dir / "results.csv").read_text().splitlines()
    assert header == "epoch,num_episodes,total_reward,reward_per_epoch,mean_q"
    assert [row.split(",")[0] for row in rows] == ["1", "2"]
    assert (uninterrupted_dir / "learning.csv").read_text().startswith("mean_loss,epsilon\n0.")
    settings_file = json.loads((uninterrupted_dir / "settings.json").read_text())
    assert settings_file["version"] == 3
    assert "ale-py" in settings_file["sittings"][0]["versions"]
    network = load_network(uninterrupted_dir / "network_file_2.npz")
    assert (network.env_config.rom, network.env_config.resize_method) == ("breakout", "scale")
    assert network.steps == 300


def test_finished_run_can_be_moved_and_extended(tmp_path, uninterrupted_dir):
    train(tmp_path / "original", epochs=1)
    moved_dir = (tmp_path / "original").rename(tmp_path / "déjà vu")
    resume(moved_dir, epochs=2)
    assert read_run_outputs(moved_dir) == read_run_outputs(uninterrupted_dir)


def test_weights_depend_on_seed_but_not_on_evaluation(tmp_path, uninterrupted_dir):
    network_files = read_run_outputs(uninterrupted_dir)[2]
    same_seed_dir = train(tmp_path / "same_seed", test_length=0).run_dir
    other_seed_dir = train(tmp_path / "other_seed", test_length=0, seed=1).run_dir
    assert read_run_outputs(same_seed_dir)[2] == network_files
    assert read_run_outputs(other_seed_dir)[2] != network_files
    assert len((same_seed_dir / "results.csv").read_text().splitlines()) == 1


def test_checkpoint_resumes_on_another_device(tmp_path, uninterrupted_dir):
    train(tmp_path, epochs=1, device=XLA)
    resume(tmp_path, epochs=2, device="cpu")
    actual_weights = load_network(tmp_path / "network_file_2.npz").weights
    expected_weights = load_network(uninterrupted_dir / "network_file_2.npz").weights
    for actual, expected in zip(actual_weights, expected_weights, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_saved_network_is_evaluated_without_training(tmp_path, uninterrupted_dir):
    initial_path = uninterrupted_dir / "network_file_2.npz"
    train(tmp_path, nn_file=str(initial_path), steps_per_epoch=0, epochs=1)
    assert len((tmp_path / "results.csv").read_text().splitlines()) == 2
    saved_weights = load_network(tmp_path / "network_file_1.npz").weights
    assert all(map(np.array_equal, saved_weights, load_network(initial_path).weights))


def test_full_disk_keeps_last_checkpoint(tmp_path, uninterrupted_dir, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    train(tmp_path, epochs=1)
    with monkeypatch.context() as patch:
        patch.setattr(zipfile.ZipFile, "writestr", raise_disk_full)
        with pytest.raises(deep_q_rl.UserError, match="No space left"):
            resume(tmp_path, epochs=2)
    resume(tmp_path)
    assert read_run_outputs(tmp_path) == read_run_outputs(uninterrupted_dir)


def test_diverging_run_keeps_last_finite_checkpoint(tmp_path):
    with pytest.raises(deep_q_rl.UserError, match="last good checkpoint"):
        train(tmp_path, update_rule="sgd", learning_rate=1e6, clip_delta=0)
    learner_state = read_checkpoint(tmp_path)["agent"]["learner"]
    assert all(np.isfinite(array).all() for array in learner_state)
    assert not list(tmp_path.glob("network_file_*"))


def test_resume_keeps_thread_count_above_cpu_count(tmp_path, monkeypatch):
    monkeypatch.setattr(system_info, "get_cpu_count", lambda: 1)
    train(tmp_path, epochs=1, test_length=0)
    resume(tmp_path, epochs=2)
    segments = json.loads((tmp_path / "settings.json").read_text())["sittings"]
    assert [segment["threads"] for segment in segments] == [2, 2]


def test_run_finishes_after_stdout_pipe_closes(tmp_path, monkeypatch):
    def raise_broken_pipe(_):
        raise BrokenPipeError

    closed_stdout = SimpleNamespace(write=raise_broken_pipe, isatty=lambda: False)
    monkeypatch.setattr(sys, "stdout", closed_stdout)
    assert deep_q_rl.train(run_dir=tmp_path, **SHORT_RUN | {"test_length": 0}).finished


def test_episodes_shorter_than_frame_stack_stop_the_run(tmp_path):
    with pytest.raises(deep_q_rl.UserError, match=r"no valid transition .* --phi-length 32"):
        train(tmp_path, phi_length=32, frame_skip=200, epochs=1, steps_per_epoch=80, rom="pong")


def test_runs_started_in_the_same_minute_get_distinct_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(time, "strftime", lambda *_: "05-28-17-09")
    names = [train(None, epochs=1, test_length=0).run_dir.name for _ in range(2)]
    assert names == ["breakout_05-28-17-09_0p00025_0p99", "breakout_05-28-17-09_0p00025_0p99_2"]


@pytest.mark.parametrize(
    ("recipient", "signal_number", "exit_code"),
    [
        ("trainer", signal.SIGINT, 130),
        ("trainer", signal.SIGTERM, 143),
        ("trainer", signal.SIGKILL, -9),
        ("worker", signal.SIGKILL, 1),
    ],
)
def test_signaled_run_resumes_exactly_and_leaves_no_worker(
    tmp_path, uninterrupted_parallel_dir, recipient, signal_number, exit_code
):
    overrides = SHORT_RUN | PARALLEL_RUN
    overrides |= {"run_dir": tmp_path, "checkpoint_minutes": 0.002, "epochs": 1000}
    flags = [f"{to_flag_name(name)}={value}" for name, value in overrides.items()]
    command = [sys.executable, "-m", "deep_q_rl", "train", *flags]
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    with psutil.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as trainer:
        while trainer.poll() is None and not (tmp_path / "network_file_1.npz").exists():
            if time.monotonic() > deadline:
                trainer.kill()
                pytest.fail(f"no network file after {STARTUP_TIMEOUT_SECONDS} seconds")
            time.sleep(0.005)
        workers = trainer.children()
        (trainer if recipient == "trainer" else workers[0]).send_signal(signal_number)
        # This returns only once the workers have closed stderr too.
        _, stderr = trainer.communicate(timeout=60)
    assert (trainer.returncode, len(workers)) == (exit_code, 2)
    if recipient == "worker":
        assert "died" in stderr and "saved" in stderr
    else:
        assert not stderr
    resume(tmp_path, epochs=3)
    assert read_run_outputs(tmp_path) == read_run_outputs(uninterrupted_parallel_dir)
