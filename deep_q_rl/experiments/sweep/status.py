"""Derives a run's state and progress from its directory, whichever process trained it."""

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from deep_q_rl.analysis.run_metrics import RunMetadata, RunMetrics, RunSource, read_run_metrics
from deep_q_rl.config import Settings
from deep_q_rl.errors import UserError
from deep_q_rl.experiments.sweep.directory import SweepDirectory
from deep_q_rl.storage import locks
from deep_q_rl.storage.run_directory import RunDirectory


class RunState(StrEnum):
    """The states that `deep-q-rl status` prints, as defined in docs/sweeps.md."""

    WAITING = "waiting"
    QUEUED = "queued"
    RUNNING = "running"
    STOPPED = "stopped"
    FAILED = "failed"
    FINISHED = "finished"


@dataclass(frozen=True)
class RunStatus:
    """A snapshot of one run.

    `metrics` is None if the logs are missing or unreadable. `error_message` is the reason that
    the run failed or that its logs are unreadable, and is otherwise empty.
    """

    name: str
    settings: Settings
    state: RunState
    metrics: RunMetrics | None
    error_message: str

    @property
    def step_count(self) -> int:
        """The number of training steps up to the end of the last logged game."""
        if self.state is RunState.FINISHED:
            return self.settings.total_steps
        return min(self.metrics.steps, self.settings.total_steps) if self.metrics else 0


def get_run_statuses(
    sweep_dir: SweepDirectory,
    settings_by_name: Mapping[str, Settings],
    queued_run_names: Collection[str] = (),
) -> list[RunStatus]:
    """Return the status of each run, in the order of `settings_by_name`."""
    return [
        get_run_status(sweep_dir, run_name, settings, run_name in queued_run_names)
        for run_name, settings in settings_by_name.items()
    ]


def get_run_status(
    sweep_dir: SweepDirectory, run_name: str, settings: Settings, is_queued: bool = False
) -> RunStatus:
    """Return the status of one run. `is_queued` is whether SLURM has a job for it."""
    run_dir, metrics, error_message = sweep_dir.get_run_dir(run_name), None, ""
    if run_dir.has_logs():
        try:
            metrics = read_run_metrics(RunSource(run_dir.path), run_name, RunMetadata())
        except UserError as error:  # Not a failure: resuming rewrites the logs from the checkpoint.
            error_message = str(error)

    failure_reason = _read_failure_reason(
        sweep_dir.get_failure_path(run_name), run_dir.checkpoint_path
    )
    # The final checkpoint is written after the last evaluation, so a failure can leave a stale one
    # beside complete logs. A missing checkpoint is valid: users may delete it after a run.
    is_checkpoint_stale = failure_reason is not None and run_dir.checkpoint_path.exists()

    if locks.is_locked(run_dir.path):
        state = RunState.RUNNING
    elif metrics and _has_last_epoch(run_dir, settings, metrics) and not is_checkpoint_stale:
        state = RunState.FINISHED
    elif is_queued:
        state = RunState.QUEUED
    elif failure_reason is not None:
        state, error_message = RunState.FAILED, failure_reason
    else:
        state = RunState.STOPPED if run_dir.settings_path.exists() else RunState.WAITING
    return RunStatus(run_name, settings, state, metrics, error_message)


def _read_failure_reason(failure_path: Path, checkpoint_path: Path) -> str | None:
    """Return the recorded failure, unless a newer checkpoint shows a manual resume since then."""
    with contextlib.suppress(FileNotFoundError):
        if (
            not checkpoint_path.exists()
            or checkpoint_path.stat().st_mtime <= failure_path.stat().st_mtime
        ):
            return failure_path.read_text("utf-8", "replace")
    return None


def _has_last_epoch(run_dir: RunDirectory, settings: Settings, metrics: RunMetrics) -> bool:
    is_evaluated = not settings.test_length or len(metrics.eval_score.y) >= settings.epochs
    return is_evaluated and run_dir.get_network_path(settings.epochs).exists()
