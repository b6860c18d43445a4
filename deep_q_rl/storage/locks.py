"""Exclusive locks on directories. The OS releases a lock when its process exits or is killed."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from deep_q_rl.errors import UserError

LOCK_FILE_NAME = ".lock"
# `is_locked` briefly acquires the lock, so `lock_directory` must wait longer than a probe lasts.
_ACQUIRE_TIMEOUT_SECONDS = 0.5
_PROBE_TIMEOUT_SECONDS = 0.02


@contextlib.contextmanager
def lock_directory(directory: Path, description: str) -> Iterator[None]:
    """Hold the lock on `directory`. If it is taken, raise a UserError with its `description`."""
    lock = filelock.FileLock(directory / LOCK_FILE_NAME)
    try:
        lock.acquire(timeout=_ACQUIRE_TIMEOUT_SECONDS)
    except filelock.Timeout:
        raise UserError(f"another process is using the {description} {directory}") from None
    try:
        yield
    finally:
        lock.release()


def is_locked(directory: Path) -> bool:
    """Return whether a process holds the lock on `directory`, without creating a lock file."""
    lock_path = directory / LOCK_FILE_NAME
    if not lock_path.exists():
        return False
    try:
        with filelock.FileLock(lock_path, timeout=_PROBE_TIMEOUT_SECONDS):
            return False
    except filelock.Timeout:
        return True
