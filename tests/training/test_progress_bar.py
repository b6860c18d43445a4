"""The progress line's estimate of the remaining time, on a fake clock."""

import time

import numpy as np
import pytest

from deep_q_rl.training.progress_bar import ProgressBar
from deep_q_rl.training.signals import StopCondition


def report_progress(monkeypatch, progress_bar, report_count):
    """Report from step 100 to step 1,300 of 73,300, evenly over 30 seconds."""
    for fraction in np.linspace(0, 1, report_count):
        monkeypatch.setattr(time, "monotonic", lambda fraction=fraction: 30 * fraction)
        progress_bar.training(100 + int(1_200 * fraction), 73_300, epsilon=0)


@pytest.fixture(autouse=True)
def start_clock_at_zero(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)


@pytest.mark.parametrize(
    ("max_minutes", "remaining_time"), [(0, "30:00"), (90, "30:00"), (10, "09:30")]
)
def test_remaining_time_is_capped_by_time_limit(max_minutes, remaining_time, monkeypatch, capsys):
    progress_bar = ProgressBar(StopCondition(max_minutes).get_remaining_seconds)
    report_progress(monkeypatch, progress_bar, report_count=60)
    assert capsys.readouterr().out == f"step 1,300, 40 steps/s, score -, {remaining_time} left\n"


@pytest.mark.parametrize(("learning_starts", "report_count"), [(500, 60), (0, 2)])
def test_remaining_time_is_hidden_until_rate_is_representative(
    learning_starts, report_count, monkeypatch, capsys
):
    report_progress(monkeypatch, ProgressBar(learning_starts=learning_starts), report_count)
    assert capsys.readouterr().out == "step 1,300, 40 steps/s, score -\n"
