"""The warning about a collapsed network, and diagnostics.csv."""

import pandas as pd
import pytest

import deep_q_rl
from deep_q_rl.agents import holdout
from deep_q_rl.training import collapse_monitor

SETTINGS = {
    "epochs": 1, "steps_per_epoch": 400, "max_history": 500, "replay_start_size": 40,
    "batch_size": 4, "device": "cpu", "threads": 1,
}  # fmt: skip


@pytest.mark.parametrize(("learning_rate", "warning_count"), [(0.0001, 0), (0.1, 1)])
def test_collapse_is_reported_once_before_the_epoch_ends(
    tmp_path, monkeypatch, capsys, learning_rate, warning_count
):
    monkeypatch.setattr(collapse_monitor, "CHECK_INTERVAL_STEPS", 100)
    deep_q_rl.train(
        run_dir=tmp_path, update_rule="adam", learning_rate=learning_rate, test_length=0, **SETTINGS
    )
    assert capsys.readouterr().out.count("--learning-rate below") == warning_count


def test_evaluation_logs_diagnostics(tmp_path, monkeypatch):
    monkeypatch.setattr(holdout, "NUM_HOLDOUT_STATES", 64)
    deep_q_rl.train(run_dir=tmp_path, test_length=20, observers=[], **SETTINGS)
    (row,) = pd.read_csv(tmp_path / "diagnostics.csv").itertuples()
    assert (row.epoch, row.step) == (1, 400)
    assert 0.3 < row.active_fraction <= 1 and 1e-4 < row.q_spread < 1
