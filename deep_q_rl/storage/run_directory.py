"""A run directory: its name, its file paths, its lock and settings.json."""

import contextlib
import importlib.metadata
import itertools
import platform
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from deep_q_rl.config import Settings
from deep_q_rl.errors import UserError
from deep_q_rl.storage import csv_logger, files, locks

VERSION = 3
DEFAULT_PARENT_DIR = Path("results", "runs")
_KIND = "settings file"
_RECORDED_PACKAGES = (
    "deep_q_rl",
    "theano-pymc",
    "lasagne",
    "ale-py",
    "numpy",
    "numba",
    "opencv-python-headless",
    "jax",
)


@dataclass(frozen=True)
class RunDirectory:
    """The files of one training run under `path`, which need not exist yet."""

    path: Path

    @property
    def checkpoint_path(self) -> Path:
        return self.path / "checkpoint.zip"

    @property
    def settings_path(self) -> Path:
        return self.path / "settings.json"

    @property
    def latest_network_path(self) -> Path:
        """The weights of the last checkpoint, while that is in the middle of an epoch."""
        return self.path / "network_file_latest.npz"

    def has_logs(self) -> bool:
        """Return whether any CSV log exists."""
        return any((self.path / name).exists() for name in csv_logger.LOG_FILE_NAMES.values())

    def get_network_path(self, epoch: int) -> Path:
        """Return the path of the network saved at the end of `epoch`, which counts from 1."""
        return self.path / f"network_file_{epoch}.npz"

    def lock(self) -> contextlib.AbstractContextManager[None]:
        """Return a context manager that holds the directory's exclusive lock."""
        return locks.lock_directory(self.path, "run directory")

    def check_unused(self) -> None:
        """Raise unless `path` is absent or empty, apart from the files of an aborted start."""
        if self.settings_path.exists():
            raise UserError(f"{self.path} already holds a run; --resume continues it")
        if self.path.is_file():
            raise UserError(f"{self.path} is a file; --run-dir must be a new directory")
        ignored_names = {locks.LOCK_FILE_NAME, f"{self.settings_path.name}.partial"}
        if self.path.exists() and {entry.name for entry in self.path.iterdir()} - ignored_names:
            raise UserError(f"{self.path} is not empty; choose a new --run-dir")

    def write_settings(self, settings: Settings, segments: list[dict[str, Any]]) -> None:
        """Write settings.json. `segments` has one entry for the start and one for each resume."""
        contents = {"settings": asdict(settings), "sittings": segments}
        files.write_json(self.settings_path, _KIND, VERSION, contents)

    def read_settings(self) -> tuple[Settings, list[dict[str, Any]]]:
        """Return the settings and segments in settings.json."""
        return read_settings_file(self.settings_path)


def read_settings_file(path: Path) -> tuple[Settings, list[dict[str, Any]]]:
    """Return the settings and segments in a file that `write_settings` wrote."""
    with files.open_versioned_json(path, _KIND, VERSION) as contents:
        settings = parse_stored_settings(contents["settings"], path)
        return settings, [dict(segment) for segment in contents["sittings"]]


def parse_stored_settings(values: dict[str, Any], path: Path) -> Settings:
    """Return the settings read from `path`. An invalid value's error names that file."""
    try:
        return Settings(**values)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def create_run_directory(settings: Settings, parent_dir: Path = DEFAULT_PARENT_DIR) -> RunDirectory:
    """Create PREFIX_TIME_RATE_DISCOUNT as the 2015 program did, with a suffix _N if it exists."""
    prefix = settings.experiment_prefix or settings.rom
    hyperparameters = f"{settings.learning_rate}_{settings.discount}".replace(".", "p")
    base_name = f"{prefix}_{time.strftime('%m-%d-%H-%M')}_{hyperparameters}"
    parent_dir.mkdir(parents=True, exist_ok=True)
    names = itertools.chain([base_name], (f"{base_name}_{index}" for index in itertools.count(2)))
    while True:
        with contextlib.suppress(FileExistsError):
            (path := parent_dir / next(names)).mkdir()
            return RunDirectory(path)


def get_package_versions() -> dict[str, str]:
    """Return the versions of Python, the platform and the installed packages that affect a run."""
    versions = {"python": platform.python_version(), "platform": platform.platform()}
    for package in _RECORDED_PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions
