"""Builds theano-pymc with pip on Python 3.12 or later, and installs it for this interpreter.

pip cannot add a package to an isolated build, so a temporary directory on PYTHONPATH supplies
setuptools and the shim. Neither stays installed.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

SHIM_DIR = Path(__file__).resolve().parent


def run_pip_install(*arguments: str, **extra_environ: str) -> None:
    """Run `pip install`, and exit with its status if it fails."""
    command = [sys.executable, "-m", "pip", "install", "--no-deps", *arguments]
    if exit_status := subprocess.call(command, env=os.environ | extra_environ):
        sys.exit(exit_status)


if __name__ == "__main__":
    project = tomllib.loads((SHIM_DIR.parent / "pyproject.toml").read_text("utf-8"))
    (requirement,) = (name for name in project["project"]["dependencies"] if "theano" in name)
    with tempfile.TemporaryDirectory() as build_dir:
        run_pip_install("--target", build_dir, *project["build-system"]["requires"])
        shutil.copy(SHIM_DIR / "restore_configparser.pth", Path(build_dir, "sitecustomize.py"))
        run_pip_install("--no-build-isolation", requirement, PYTHONPATH=build_dir)
