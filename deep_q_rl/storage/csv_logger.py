"""Row types and the writer of a run's CSV logs. A row type's field names are its CSV header."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from deep_q_rl.errors import UserError
from deep_q_rl.storage import files


class EvaluationRow(NamedTuple):
    """One evaluation. `reward_per_epoch` is the 2015 program's name for the mean game score."""

    epoch: int
    num_episodes: int
    total_reward: int
    reward_per_epoch: float
    mean_q: float


class LossRow(NamedTuple):
    """One training episode with at least one update."""

    mean_loss: float
    epsilon: float


class GameRow(NamedTuple):
    """One full game. `phase` is "train" or "test", and `step` is the run's training step count."""

    phase: str
    epoch: int
    step: int
    game_steps: int
    score: int
    truncated: int
    mean_loss: float | None
    epsilon: float
    seconds: float


class DiagnosticsRow(NamedTuple):
    """An evaluation's `NetworkDiagnostics` over the holdout states."""

    epoch: int
    step: int
    active_fraction: float | None
    q_spread: float


LogRow = EvaluationRow | LossRow | GameRow | DiagnosticsRow
LOG_FILE_NAMES: dict[Any, str] = {
    EvaluationRow: "results.csv",
    LossRow: "learning.csv",
    GameRow: "games.csv",
    DiagnosticsRow: "diagnostics.csv",
}


def _format_cell(value: Any) -> str:
    """Format floats with 12 significant digits, as Python 2's `str` did."""
    if value is None:
        return ""
    return format(value, ".12") if isinstance(value, float) else str(value)


class CsvLogger:
    """Appends rows to the CSV logs in `run_dir`, and keeps their contents in memory.

    The contents are checkpointed, so resuming discards rows written after the checkpoint.
    """

    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self._contents = {
            file_name: bytearray(f"{','.join(row_type._fields)}\n".encode())
            for row_type, file_name in LOG_FILE_NAMES.items()
        }

    def rewrite(self) -> None:
        """Atomically replace each log file with its contents in memory."""
        for file_name, contents in self._contents.items():
            with files.atomic_write(self._run_dir / file_name) as file:
                file.write(contents)

    def append(self, row: LogRow) -> None:
        """Append `row` to the log of its type."""
        path = self._run_dir / LOG_FILE_NAMES[type(row)]
        line = f"{','.join(map(_format_cell, row))}\n".encode()
        self._contents[path.name] += line
        try:
            with path.open("ab") as file:
                file.write(line)
        except OSError as error:
            raise UserError(f"cannot write {path}: {error.strerror}") from error

    def get_state(self) -> dict[str, np.ndarray]:
        """Return each log's contents as a 1-D uint8 array, keyed by file name."""
        return {
            file_name: np.frombuffer(bytes(contents), np.uint8)
            for file_name, contents in self._contents.items()
        }

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        """Restore the contents. A log absent from an older checkpoint keeps only its header."""
        for file_name in self._contents.keys() & state.keys():
            self._contents[file_name] = bytearray(state[file_name].tobytes())
