"""The directory that caches compiled code between runs."""

import atexit
import functools
import shutil
import tempfile
from pathlib import Path

import platformdirs

_MIN_FREE_BYTES = 2**20


@functools.cache
def get_cache_dir() -> Path:
    """Return the user's cache directory, creating it if necessary.

    Falls back to a temporary directory, removed at exit, if it is read-only or full, as home
    directories on clusters can be.
    """
    cache_dir = platformdirs.user_cache_path("deep_q_rl")
    try:
        cache_dir.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=cache_dir) as probe_file:
            probe_file.write(bytes(_MIN_FREE_BYTES))
    except OSError:
        cache_dir = Path(tempfile.mkdtemp(prefix="deep_q_rl-"))
        atexit.register(shutil.rmtree, cache_dir, ignore_errors=True)
    return cache_dir
