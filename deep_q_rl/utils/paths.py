"""Expands user-supplied paths."""

import os
from pathlib import Path


def expand_user_path(path: str | os.PathLike[str]) -> Path:
    """Expand a leading ~. Like a shell, and unlike Path.expanduser, keep an unknown ~user as is."""
    return Path(os.path.expanduser(path))
