"""Reconciles a grid with the contents of its sweep directory, to find the unfinished runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from deep_q_rl.config import RuntimeOptions, Settings
from deep_q_rl.config.validation import require_same_settings
from deep_q_rl.errors import UserError
from deep_q_rl.experiments.sweep import slurm_queue
from deep_q_rl.experiments.sweep.directory import SweepDirectory
from deep_q_rl.experiments.sweep.grid import RunSpec
from deep_q_rl.experiments.sweep.job import Job
from deep_q_rl.experiments.sweep.status import RunState, RunStatus, get_run_statuses
from deep_q_rl.storage import files
from deep_q_rl.utils.user_modules import get_imported_paths


class Sweep:
    """A grid of runs in a sweep directory.

    The constructor writes nothing. It raises `UserError` if a run's requested settings conflict
    with those it was started or submitted with. A run that exists under another name keeps it.
    """

    def __init__(self, directory: SweepDirectory, run_specs: Sequence[RunSpec]) -> None:
        self.directory, self.manifest = directory, directory.read_manifest()
        self._saved_thread_counts: dict[str, int] = {}
        previous_runs = self.manifest.runs
        saved_runs = {
            path.parent.name: settings
            for path in sorted(directory.path.glob("*/settings.json"))
            if (settings := self._read_saved_settings(path.parent.name))
        }
        queued_run_names = slurm_queue.get_queued_run_names(self.manifest.slurm_jobs)
        submitted_runs = {
            name: previous_runs[name] for name in previous_runs if name in queued_run_names
        }
        existing_runs = submitted_runs | saved_runs
        run_specs = _reuse_run_names(run_specs, existing_runs)
        for run_spec in run_specs:
            if run_spec.name in existing_runs:
                self._check_settings_match(run_spec, existing_runs[run_spec.name])
        self.manifest.runs = {run_spec.name: run_spec.settings for run_spec in run_specs}
        self.queued_run_names = queued_run_names & self.manifest.runs.keys()
        statuses = get_run_statuses(directory, self.manifest.runs)
        states = {status.name: status.state for status in statuses}
        self.unfinished_runs = [
            run_spec for run_spec in run_specs if states[run_spec.name] is not RunState.FINISHED
        ]

    def get_statuses(self) -> list[RunStatus]:
        """Return the current status of every run in the grid."""
        queued_run_names = slurm_queue.get_queued_run_names(self.manifest.slurm_jobs)
        return get_run_statuses(self.directory, self.manifest.runs, queued_run_names)

    def create_jobs(self, options: dict[str, Any], default_thread_count: int) -> list[Job]:
        """Return a job for each unfinished run.

        Unless `options` sets `threads`, a resumed run keeps its thread count, which determines
        its floating-point rounding.
        """
        jobs = []
        for run_spec in self.unfinished_runs:
            thread_count = options.get("threads") or self._saved_thread_counts.get(
                run_spec.name, default_thread_count
            )
            jobs.append(
                Job(
                    self.directory,
                    run_spec,
                    options | {"threads": thread_count},
                    get_imported_paths(),
                )
            )
        return jobs

    def _read_saved_settings(self, run_name: str) -> Settings | None:
        """Return the run's saved settings, if readable, and cache its latest thread count."""
        run_dir = self.directory.get_run_dir(run_name)
        try:
            settings, segments = run_dir.read_settings()
            with files.wrap_read_errors(run_dir.settings_path, "settings file"):
                saved_options = RuntimeOptions(threads=segments[-1]["threads"])
        except UserError:  # The run's own job will report the error.
            return None
        self._saved_thread_counts[run_name] = saved_options.threads
        return settings

    def _check_settings_match(self, run_spec: RunSpec, saved_settings: Settings) -> None:
        path = self.directory.get_run_dir(run_spec.name).path
        hint = "only --epochs can change, so use --grid, or another --output or --experiment-prefix"
        require_same_settings(
            saved_settings, run_spec.settings, path, hint, run_spec.mutable_fields
        )


def _reuse_run_names(
    run_specs: Sequence[RunSpec], existing_runs: Mapping[str, Settings]
) -> list[RunSpec]:
    """Give each run the name under which it already exists, so that a new axis retrains nothing."""
    reserved_names = {run_spec.name for run_spec in run_specs}
    renamed_specs = []
    for run_spec in run_specs:
        matching_names = [
            name for name, settings in existing_runs.items() if run_spec.matches_run(name, settings)
        ]
        free_names = sorted(
            (name for name in matching_names if name not in reserved_names),
            key=lambda name: existing_runs[name].epochs != run_spec.settings.epochs,
        )
        if free_names and run_spec.name not in matching_names:
            run_spec = replace(run_spec, name=free_names[0])
            reserved_names.add(run_spec.name)
        renamed_specs.append(run_spec)
    return renamed_specs
