"""Errors that any command reports in one line."""

import numpy as np

from deep_q_rl.cli import main


def test_failed_allocation_is_reported_in_one_line(monkeypatch, capsys):
    monkeypatch.setattr("deep_q_rl.cli.status.run", lambda _: np.empty(2**60, np.uint8))
    assert main(["status", "."]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: out of memory (Unable to allocate 1.00 EiB")
