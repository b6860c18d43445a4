"""A3C and PPO on real ROMs: stopping, resuming and using their runs."""

import numpy as np
import psutil
import pytest

import deep_q_rl
from deep_q_rl.cli import main
from deep_q_rl.envs.atari_env import AtariEnv, ResetSnapshot
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.errors import UserError
from deep_q_rl.training.trainer import Trainer

from helpers.devices import XLA
from helpers.runs import (
    read_checkpoint,
    read_checkpoint_digest,
    read_run_outputs,
    resume,
    stop_after,
)


def train_on_policy(run_dir, algorithm, **overrides):
    defaults = {
        "epochs": 2, "steps_per_epoch": 150, "test_length": 20, "num_envs": 3, "threads": 2,
        "observers": [],
    }  # fmt: skip
    if algorithm == "ppo":
        defaults |= {"trunk": "nips", "rollout_length": 8, "batch_size": 12}
    return deep_q_rl.train(run_dir=run_dir, algorithm=algorithm, **defaults | overrides)


def read_a3c_games(run_dir):
    """Return {env_index: (reset snapshot, actions since, last frame)} of the started games."""
    games = {}
    for env_index, env_state in enumerate(read_checkpoint(run_dir)["training"]["lanes"]):
        for seed, ale_state, actions in env_state["training"]["games"]:
            last_frame = env_state["agent"]["actor"]["states"][0, -1]
            snapshot = ResetSnapshot(seed, ale_state.tobytes())
            games[env_index] = snapshot, actions.tolist(), last_frame
    return games


def assert_games_continued(rom, stopped_games, final_games):
    """Assert that each final game extends the stopped one, as an uninterrupted emulator would."""
    assert stopped_games
    for env_index, (stopped_snapshot, stopped_actions, _) in stopped_games.items():
        snapshot, actions, last_frame = final_games[env_index]
        assert snapshot == stopped_snapshot
        assert len(actions) > len(stopped_actions)
        assert actions[: len(stopped_actions)] == stopped_actions
        env = AtariEnv(EnvConfig(rom))
        env.reset(snapshot.seed)
        expected_frames = [env.step(action).frame for action in actions]
        assert np.array_equal(last_frame, expected_frames[-1])


@pytest.mark.parametrize("device", ["cpu", XLA])
def test_resumed_ppo_run_matches_uninterrupted_run(tmp_path, monkeypatch, device):
    uninterrupted_dir, resumed_dir = tmp_path / "uninterrupted", tmp_path / "resumed"
    train_on_policy(uninterrupted_dir, "ppo", device=device)
    stop_after(monkeypatch, 21)
    assert not train_on_policy(resumed_dir, "ppo", device=device).finished
    for iteration_count in (32, 10**9):
        stop_after(monkeypatch, iteration_count)
        result = resume(resumed_dir)
    assert result.finished
    assert read_run_outputs(resumed_dir) == read_run_outputs(uninterrupted_dir)


def test_a3c_run_resumes_its_games_and_supports_other_commands(tmp_path, monkeypatch):
    """A game of Pong outlasts the run, so every game that was stopped is still on at its end."""
    run_dir, keys = tmp_path / "run", ("agent", "training", "logs")
    stop_after(monkeypatch, 1)
    steps = train_on_policy(run_dir, "a3c", rom="pong").steps
    stopped_digest, stopped_games = read_checkpoint_digest(run_dir, keys), read_a3c_games(run_dir)
    assert stopped_digest["agent"]["steps"] == steps > 0
    with monkeypatch.context() as patch:  # A segment that only restores and saves.
        patch.setattr(Trainer, "_train_epoch", Trainer._check_stop_and_checkpoint)
        stop_after(patch, 1)
        resume(run_dir)
    assert read_checkpoint_digest(run_dir, keys) == stopped_digest
    assert resume(run_dir, threads=1).steps == 300
    assert_games_continued("pong", stopped_games, read_a3c_games(run_dir))
    assert not psutil.Process().children()

    assert len(deep_q_rl.evaluate(run_dir, games=2, threads=1).scores) == 2
    assert main(["watch", str(run_dir), "--video", str(tmp_path / "a.gif"), "--seconds", "1"]) == 0
    assert main(["report", str(run_dir), "--output", str(tmp_path / "report")]) == 0
    assert "A3C, nips trunk" in (tmp_path / "report" / "index.html").read_text()
    with pytest.raises(UserError, match="learning rate reaches 0 at step 300"):
        resume(run_dir, epochs=3)


def test_a3c_saves_checkpoint_when_worker_dies(tmp_path):
    class WorkerKiller(deep_q_rl.Observer):
        def training(self, *_):
            psutil.Process().children()[0].kill()

    with pytest.raises(UserError, match=r"actor-learner process .* died .* saved at step"):
        train_on_policy(
            tmp_path, "a3c", steps_per_epoch=10**6, observers=[WorkerKiller()], threads=1
        )
    assert read_checkpoint(tmp_path)["agent"]["steps"] > 0
