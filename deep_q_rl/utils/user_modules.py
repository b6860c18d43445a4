"""Imports the Python files of `--import`. Only the command line names them, never a stored file."""

import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path

from deep_q_rl.errors import UserError
from deep_q_rl.utils.paths import expand_user_path

_imported_paths: list[Path] = []


def import_user_modules(paths: Iterable[str]) -> None:
    """Run each file once, as a module that can import the files beside it, like a script."""
    for user_path in paths:
        path = expand_user_path(user_path).resolve()
        if not path.is_file():
            raise UserError(f"--import {user_path}: there is no such file")
        if path in _imported_paths:
            continue
        name = f"deep_q_rl_user_module_{len(_imported_paths)}"
        loader = importlib.machinery.SourceFileLoader(name, str(path))
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        assert spec
        sys.path.append(str(path.parent))
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        loader.exec_module(module)
        _imported_paths.append(path)


def get_imported_paths() -> list[Path]:
    """Return the absolute paths imported so far, which a subprocess needs as `--import` flags."""
    return list(_imported_paths)
