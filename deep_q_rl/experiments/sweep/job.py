"""Trains one segment of a run in a `deep-q-rl train` subprocess, which isolates its failures."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deep_q_rl.config.schema import to_flag_name
from deep_q_rl.experiments.sweep.directory import SweepDirectory
from deep_q_rl.experiments.sweep.grid import RunSpec
from deep_q_rl.experiments.sweep.status import RunState, RunStatus, get_run_status
from deep_q_rl.storage import locks
from deep_q_rl.storage.run_directory import RunDirectory

POLL_INTERVAL_SECONDS = 0.2
MAX_DEFAULT_THREADS = 8  # More threads do not speed up a run.
_LOG_TAIL_BYTES = 2000
_STOP_SIGNALS = (1, signal.SIGINT, signal.SIGTERM)  # 1 is SIGHUP, which Windows lacks.
# A run that handles signal n exits with 128 + n. During startup it has no handler and no state to
# save, so the signal terminates it, which `subprocess` reports as -n.
_CLEAN_EXIT_CODES = {0, *(code for signum in _STOP_SIGNALS for code in (128 + signum, -signum))}


@dataclass(frozen=True)
class Job:
    """A run to start or resume.

    `options` holds fields of `RuntimeOptions`, including `threads`. `import_paths` are the
    absolute paths of the current command's `--import` flags.
    """

    sweep_dir: SweepDirectory
    run_spec: RunSpec
    options: dict[str, Any]
    import_paths: Sequence[Path] = ()

    @property
    def run_dir(self) -> RunDirectory:
        return self.sweep_dir.get_run_dir(self.run_spec.name)

    def get_status(self) -> RunStatus:
        """Read the run's status from its directory, without querying SLURM."""
        return get_run_status(self.sweep_dir, self.run_spec.name, self.run_spec.settings)

    def build_arguments(self) -> list[str]:
        """Return the `deep-q-rl` arguments that start the run, or resume it if it has started."""
        overrides = self.run_spec.overrides | {"run_dir": self.run_dir.path}
        if self.run_dir.settings_path.exists():
            overrides = {"resume": self.run_dir.path, "epochs": self.run_spec.settings.epochs}
        flag_values = [
            *(overrides | self.options).items(),
            *(("import", path) for path in self.import_paths),
        ]
        return ["train", *(f"{to_flag_name(name)}={value}" for name, value in flag_values)]

    def execute(self, should_stop: Callable[[], bool], extra_environ: Mapping[str, str]) -> None:
        """Block until the run finishes, fails, or checkpoints because `should_stop()` is true.

        `extra_environ` is added to the subprocess's environment variables. A failure is written
        to the run's failure file instead of being raised.
        """
        # The subprocess of a sweep that received SIGKILL may still be training this run.
        while locks.is_locked(self.run_dir.path) and not should_stop():
            time.sleep(POLL_INTERVAL_SECONDS)
        if should_stop() or self.get_status().state is RunState.FINISHED:
            return
        failure_path = self.sweep_dir.get_failure_path(self.run_spec.name)
        try:
            failure_path.parent.mkdir(exist_ok=True)
            failure_path.unlink(missing_ok=True)
            exit_code = self._run_subprocess(should_stop, extra_environ)
            reason = None if exit_code in _CLEAN_EXIT_CODES else self._get_failure_reason(exit_code)
        except OSError as error:
            reason = str(error)
        if reason is not None:
            with contextlib.suppress(OSError):  # On a full disk, the run shows as unfinished.
                failure_path.write_text(reason, "utf-8", "replace")

    def _run_subprocess(
        self, should_stop: Callable[[], bool], extra_environ: Mapping[str, str]
    ) -> int:
        arguments = self.build_arguments()
        with self.sweep_dir.get_log_path(self.run_spec.name).open("ab", buffering=0) as log_file:
            log_file.write(os.fsencode(f"$ deep-q-rl {shlex.join(arguments)}\n"))
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "deep_q_rl", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **extra_environ},
            )
        while process.poll() is None and not should_stop():
            time.sleep(POLL_INTERVAL_SECONDS)
        # On Windows, terminate() kills without a checkpoint, and Ctrl-C reaches every job.
        if sys.platform != "win32":
            process.terminate()
        return process.wait()

    def _get_failure_reason(self, exit_code: int) -> str:
        """Return the signal that terminated the subprocess, or else the last line of its log."""
        if exit_code < 0:
            return f"killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
        with self.sweep_dir.get_log_path(self.run_spec.name).open("rb") as log_file:
            log_file.seek(max(0, log_file.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
            last_line = log_file.read().decode(errors="replace").rstrip().rpartition("\n")[2]
        return last_line.removeprefix("error: ")
