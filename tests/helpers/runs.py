"""Short training runs on a real ROM."""

import functools
import hashlib
import itertools
import json

import deep_q_rl
from deep_q_rl.storage import checkpoint
from deep_q_rl.training.signals import StopCondition

SHORT_RUN = {
    "trunk": "nips", "epochs": 2, "steps_per_epoch": 150, "test_length": 20, "max_history": 120,
    "replay_start_size": 40, "batch_size": 4, "freeze_interval": 50, "epsilon_start": 0.5,
    "repeat_action_probability": 0.1, "device": "cpu", "threads": 2,
}  # fmt: skip


def train(run_dir, **overrides):
    """Train silently with `SHORT_RUN` and `overrides`."""
    return deep_q_rl.train(run_dir=run_dir, observers=[], **SHORT_RUN | overrides)


resume = functools.partial(deep_q_rl.resume, observers=[])


def read_run_outputs(run_dir):
    """Return what must not depend on interruptions: the logs without times, and the networks."""
    games = [line.rsplit(",", 1)[0] for line in (run_dir / "games.csv").read_text().splitlines()]
    logs = [(run_dir / name).read_text() for name in ("results.csv", "learning.csv")]
    return games, logs, {path.name: path.read_bytes() for path in run_dir.glob("network_file_*")}


def read_checkpoint(run_dir):
    """Return the state in the run's checkpoint."""
    return checkpoint.load_state(run_dir / "checkpoint.zip")


def read_checkpoint_digest(run_dir, keys=("agent", "training")):
    """Return the checkpoint's values under `keys`, with each array replaced by its hash."""
    state = read_checkpoint(run_dir)
    text = json.dumps(
        {key: state[key] for key in keys},
        default=lambda array: hashlib.sha256(array.tobytes()).hexdigest(),
    )
    return json.loads(text)


def stop_after(monkeypatch, iteration_count):
    """Request one stop, at the trainer's `iteration_count`-th poll from now."""
    counter = itertools.count(1)
    monkeypatch.setattr(StopCondition, "__call__", lambda _: next(counter) == iteration_count)


def read_files(run_dir):
    """Return the contents of each file but the lock, by name."""
    return {path.name: path.read_bytes() for path in run_dir.iterdir() if path.name != ".lock"}
