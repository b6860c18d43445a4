"""A new head, sampler or agent needs one registry entry to train, resume and evaluate."""

import numpy as np

import deep_q_rl
from deep_q_rl.config.algorithms import ALGORITHMS, AlgorithmEntry, Component
from deep_q_rl.networks.registry import ACTOR_CRITIC, NETWORKS, NetworkEntry
from deep_q_rl.storage.network_file import load_network

from helpers.runs import read_checkpoint, read_run_outputs, resume, stop_after

COMMON_SETTINGS = {
    "epochs": 2, "steps_per_epoch": 60, "test_length": 0, "device": "cpu", "threads": 1,
    "observers": [],
}  # fmt: skip
REPLAY_SETTINGS = {"max_history": 200, "replay_start_size": 20, "batch_size": 4}


def train_resume_and_evaluate(tmp_path, monkeypatch, **overrides):
    """Check a run that stops at step 42 against an uninterrupted one, and return its directory."""
    overrides = COMMON_SETTINGS | overrides
    uninterrupted_dir, resumed_dir = tmp_path / "uninterrupted", tmp_path / "resumed"
    deep_q_rl.train(run_dir=uninterrupted_dir, **overrides)
    stop_after(monkeypatch, 42)
    assert deep_q_rl.train(run_dir=resumed_dir, **overrides).steps == 42
    assert resume(resumed_dir).finished
    assert read_run_outputs(resumed_dir) == read_run_outputs(uninterrupted_dir)

    first, second = (load_network(resumed_dir / f"network_file_{epoch}.npz") for epoch in (1, 2))
    assert not any(map(np.array_equal, first.weights, second.weights))
    assert len(deep_q_rl.evaluate(resumed_dir, games=2, max_frames=100, threads=1).scores) == 2
    return resumed_dir


def test_registered_head_trains_resumes_and_evaluates(tmp_path, monkeypatch):
    entry = NetworkEntry("helpers.extensions:build_bottleneck_head", "Bottleneck")
    monkeypatch.setitem(NETWORKS, "bottleneck", entry)
    run_dir = train_resume_and_evaluate(
        tmp_path, monkeypatch, network="bottleneck", **REPLAY_SETTINGS
    )
    saved_network = load_network(run_dir / "network_file_2.npz")
    assert saved_network.spec.network == "bottleneck"
    head_shapes = [array.shape for array in saved_network.weights[4:]]
    assert head_shapes == [(2592, 256), (256,), (256, 50), (50,), (50, 4), (4,)]


def test_registered_sampler_trains_resumes_and_evaluates(tmp_path, monkeypatch):
    entry = AlgorithmEntry(
        "deep_q_rl.agents.dqn:DQNAgent",
        "Sequential DQN",
        sampler_class="helpers.extensions:SequentialSampler",
    )
    monkeypatch.setitem(ALGORITHMS, "sequential", entry)
    run_dir = train_resume_and_evaluate(
        tmp_path, monkeypatch, algorithm="sequential", trunk="linear", **REPLAY_SETTINGS
    )
    update_steps = range(28, 121, 4)  # Learning starts after step 24.
    sampler_state = read_checkpoint(run_dir)["agent"]["priorities"]
    assert sampler_state == {"sample_count": 4 * len(update_steps)}


def test_registered_agent_trains_resumes_and_evaluates(tmp_path, monkeypatch):
    defaults = {"network": ACTOR_CRITIC, "rollout_length": 5, "update_rule": "rmsprop"}
    entry = AlgorithmEntry("helpers.extensions:A2CAgent", "A2C", Component.ROLLOUTS, defaults)
    monkeypatch.setitem(ALGORITHMS, "a2c", entry)
    run_dir = train_resume_and_evaluate(tmp_path, monkeypatch, algorithm="a2c")
    assert read_checkpoint(run_dir)["agent"]["update_count"] == 120 // 5
