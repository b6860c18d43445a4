"""deep-q-rl compare."""

import numpy as np
import pytest

from deep_q_rl.analysis.run_metrics import Curve, RunMetrics
from deep_q_rl.cli import main
from deep_q_rl.experiments.comparison import page, runner
from deep_q_rl.training.trainer import _StopRequested

from helpers.runs import read_checkpoint


def test_time_to_threshold_uses_first_evaluation_that_reaches_it():
    steps = np.array([10, 20, 30, 40])
    run = RunMetrics(
        "a", "breakout", "dqn", "nips", 10,
        eval_score=Curve(steps, np.array([5, 31, 12, 40])),
        eval_seconds=Curve(steps, np.array([7, 15, 24, 33])),
    )  # fmt: skip
    times = [page.get_time_to_threshold(run, threshold) for threshold in (5, 30.5, 35, 41)]
    assert times == [7, 15, 33, None]


def test_comparison_writes_page_and_does_not_retrain(tmp_path, monkeypatch, capsys):
    small_replay = {"max_history": 2000, "replay_start_size": 20}
    for method in ("DQN", "fast"):
        monkeypatch.setitem(runner.METHODS, method, runner.METHODS[method] | small_replay)
    # Stop by epoch instead of wall time, so that the test is deterministic.
    monkeypatch.setattr(
        "deep_q_rl.training.trainer.Trainer._check_stop_and_checkpoint", stop_in_second_epoch
    )
    command = ["compare", "-o", str(tmp_path), "--device", "cpu", "--threads", "1"]
    command += ["--minutes=1", "--steps-per-epoch=64", "--test-length=1", "--games=2", "--target=0"]
    assert main(command) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[-5:-1]]
    assert [(row[0], int(row[-3])) for row in rows] == [
        (method, read_checkpoint(tmp_path / method.lower())["agent"]["steps"])
        for method in runner.METHODS
    ]
    assert "does not reproduce" in (tmp_path / "report.md").read_text()
    assert (tmp_path / "figure_1.png").stat().st_size > 10_000

    monkeypatch.setattr("deep_q_rl.training.api._run_segment", pytest.fail)
    assert main(command) == 0
    assert main([*command, "--seed", "2"]) == 1
    assert "has --seed 123456, not 2" in capsys.readouterr().err


def stop_in_second_epoch(trainer):
    if trainer._epoch == 2:
        raise _StopRequested
