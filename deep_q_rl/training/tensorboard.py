"""Logs a run's metrics for TensorBoard, against training steps."""

import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from deep_q_rl.config import Settings
from deep_q_rl.reference.human import compute_human_normalized_score
from deep_q_rl.storage.csv_logger import DiagnosticsRow, EvaluationRow, GameRow, LogRow
from deep_q_rl.training.observer import Observer

_FLUSH_INTERVAL_SECONDS = 2


class TensorBoardLogger(Observer):
    """Writes event files to `log_dir`. `segment_step` is the run's step at this segment's start."""

    def __init__(self, log_dir: Path, settings: Settings, segment_step: int) -> None:
        self._rom, self._start_step, self._step = settings.rom, settings.start_step, segment_step
        self._writer = EventFileWriter(str(log_dir), flush_secs=_FLUSH_INTERVAL_SECONDS)
        # A killed run logged past its checkpoint. This event makes TensorBoard purge those steps.
        self._write_event(segment_step + 1, session_log=SessionLog(status=SessionLog.START))

    def logged(self, row: LogRow) -> None:
        if isinstance(row, GameRow):
            self._step, self._hours = row.step, row.seconds / 3600
            if row.phase == "train":
                self._write_score("train", row.score, loss=row.mean_loss, epsilon=row.epsilon)
        elif isinstance(row, EvaluationRow):  # Its games came first, and set the step and time.
            self._write_score("test", row.reward_per_epoch, mean_q=row.mean_q)
        elif isinstance(row, DiagnosticsRow):
            self._write_scalars("test", active_fraction=row.active_fraction, q_spread=row.q_spread)

    def close(self) -> None:
        self._writer.close()

    def _write_score(self, phase: str, score: float, **metrics: float | None) -> None:
        metrics |= {"score": score, "hours": self._hours}
        if normalized_score := compute_human_normalized_score(self._rom, score):
            metrics |= {
                "human_ratio": normalized_score.ratio,
                "human_normalised": normalized_score.normalized,
            }
        self._write_scalars(phase, **metrics)

    def _write_scalars(self, phase: str, **metrics: float | None) -> None:
        values = [
            Summary.Value(tag=f"{phase}/{name}", simple_value=value)
            for name, value in metrics.items()
            if value is not None
        ]
        self._write_event(self._step, summary=Summary(value=values))

    def _write_event(self, step: int, **event_fields: Any) -> None:
        event = Event(wall_time=time.time(), step=self._start_step + step, **event_fields)
        self._writer.add_event(event)
