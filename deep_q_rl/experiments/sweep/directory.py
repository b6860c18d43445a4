"""The layout of a sweep directory, and its manifest, sweep.json."""

import contextlib
from dataclasses import asdict, dataclass, field
from pathlib import Path

from deep_q_rl.config import Settings
from deep_q_rl.storage import files, locks
from deep_q_rl.storage.run_directory import RunDirectory, parse_stored_settings

VERSION = 2
_FORMAT_NAME = "sweep file"


@dataclass
class SweepManifest:
    """The contents of sweep.json. The field names are stored keys, and run names key both fields.

    `runs` has the settings of the latest command's runs, and `slurm_jobs` each run's latest job id.
    """

    runs: dict[str, Settings] = field(default_factory=dict)
    slurm_jobs: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class SweepDirectory:
    """The paths under a sweep's `--output` directory."""

    path: Path

    @property
    def manifest_path(self) -> Path:
        return self.path / "sweep.json"

    @property
    def report_dir(self) -> Path:
        return self.path / "report"

    @property
    def slurm_dir(self) -> Path:
        return self.path / "slurm"

    def get_run_dir(self, run_name: str) -> RunDirectory:
        """Return the directory of a run, which may not exist yet."""
        return RunDirectory(self.path / run_name)

    def get_log_path(self, run_name: str) -> Path:
        """Return the file that collects the run's stdout and stderr."""
        return self.path / "logs" / f"{run_name}.log"

    def get_failure_path(self, run_name: str) -> Path:
        """Return the file that holds the error message if the run's last segment failed."""
        return self.path / "logs" / f"{run_name}.failed"

    def lock(self) -> contextlib.AbstractContextManager[None]:
        """Return a context manager that holds the directory's exclusive lock."""
        return locks.lock_directory(self.path, "sweep directory")

    def write_manifest(self, manifest: SweepManifest) -> None:
        """Replace sweep.json atomically."""
        files.write_json(self.manifest_path, _FORMAT_NAME, VERSION, asdict(manifest))

    def read_manifest(self) -> SweepManifest:
        """Read sweep.json, or return an empty manifest if the file does not exist."""
        if not self.manifest_path.exists():
            return SweepManifest()
        with files.open_versioned_json(self.manifest_path, _FORMAT_NAME, VERSION) as content:
            return SweepManifest(
                {
                    name: parse_stored_settings(settings, self.manifest_path)
                    for name, settings in content["runs"].items()
                },
                {name: str(job_id) for name, job_id in content["slurm_jobs"].items()},
            )
