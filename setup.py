"""The package is described in pyproject.toml. This only stops a pip install that would fail."""

import importlib.metadata
import os
import shlex
import site
import subprocess
import sys

from setuptools import setup


def check_theano_is_installable() -> None:
    """Exit with the command that works if pip is about to fail at building theano-pymc."""
    is_pip_build = "PIP_BUILD_TRACKER" in os.environ
    if sys.version_info < (3, 12) or not is_pip_build:
        return
    # pip's build isolation removes the target environment from sys.path.
    search_path = site.getsitepackages()
    if sys.prefix == sys.base_prefix:
        search_path.append(site.getusersitepackages())
    if not any(importlib.metadata.distributions(name="theano-pymc", path=search_path)):
        python = (subprocess.list2cmdline if os.name == "nt" else shlex.join)([sys.executable])
        sys.exit(
            "On Python 3.12 and later, theano-pymc must be installed first. "
            "In the deep_q_rl directory, run:\n\n"
            f"    {python} .theano-build/install_theano.py && {python} -m pip install .\n"
        )


check_theano_is_installable()
setup()
