"""--tensorboard, read back by TensorBoard's own loader and compared with the CSV logs."""

import csv
import shutil
import sys

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

import deep_q_rl

SHORT_RUN = {
    "epochs": 1,
    "steps_per_epoch": 500,
    "test_length": 1,
    "replay_start_size": 200,
    "max_history": 2000,
    "update_frequency": 50,
    "threads": 1,
    "observers": [],
}


def assert_events_match_logs(run_dir, epoch_count):
    events = EventAccumulator(str(run_dir / "tensorboard"), {"tensors": 0}).Reload()

    def assert_tag_matches(tag, rows, column, transform=lambda value: value):
        actual = [(event.step, make_ndarray(event.tensor_proto)) for event in events.Tensors(tag)]
        expected = [(int(row["step"]), transform(float(row[column]))) for row in rows]
        assert rows
        np.testing.assert_allclose(actual, expected, 1e-6)

    games, evaluations = (
        list(csv.DictReader((run_dir / name).read_text().splitlines()))
        for name in ("games.csv", "results.csv")
    )
    games = [row for row in games if row["phase"] == "train"]
    evaluations = [row | {"step": 500 * int(row["epoch"])} for row in evaluations]
    assert len(evaluations) == epoch_count
    assert_tag_matches("train/score", games, "score")
    assert_tag_matches("train/epsilon", games, "epsilon")
    assert_tag_matches("train/hours", games, "seconds", lambda seconds: seconds / 3600)
    assert_tag_matches("train/loss", [row for row in games if row["mean_loss"]], "mean_loss")
    assert_tag_matches("test/mean_q", evaluations, "mean_q")
    scores = evaluations, "reward_per_epoch"
    assert_tag_matches("test/score", *scores)
    assert_tag_matches("test/human_ratio", *scores, lambda score: score / 30.5)
    assert_tag_matches("test/human_normalised", *scores, lambda score: (score - 1.7) / 28.8)


def test_events_match_logs_after_resuming_from_older_checkpoint(tmp_path):
    run_dir = deep_q_rl.train(run_dir=tmp_path / "run", tensorboard=True, **SHORT_RUN).run_dir
    assert_events_match_logs(run_dir, epoch_count=1)
    shutil.copy(run_dir / "checkpoint.zip", tmp_path)
    deep_q_rl.resume(run_dir, epochs=3, observers=[])
    assert_events_match_logs(run_dir, epoch_count=3)
    # As after SIGKILL: the event files hold steps past the checkpoint.
    shutil.copy(tmp_path / "checkpoint.zip", run_dir)
    deep_q_rl.resume(run_dir, epochs=2, observers=[])
    assert_events_match_logs(run_dir, epoch_count=2)


def test_missing_tensorboard_is_rejected_before_the_run_starts(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(deep_q_rl.UserError, match=r'pip install "\.\[tensorboard\]"'):
        deep_q_rl.train(run_dir=tmp_path / "run", tensorboard=True, **SHORT_RUN)
    assert not (tmp_path / "run").exists()
