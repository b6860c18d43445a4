"""Tiny sweeps, and polling for the effects of their subprocesses."""

import time

import pytest

import deep_q_rl
from deep_q_rl.cli import main
from deep_q_rl.config.schema import to_flag_name

from helpers.runs import read_run_outputs

TINY_SETTINGS = {
    "trunk": "nips", "epochs": 1, "steps_per_epoch": 100, "test_length": 20, "max_history": 120,
    "replay_start_size": 40, "batch_size": 4,
}  # fmt: skip
CPU_OPTIONS = {"device": "cpu", "threads": 1}
SEED1_RUN, SEED2_RUN = "breakout_dqn_seed1", "breakout_dqn_seed2"


def build_sweep_arguments(output_directory, *extra_flags):
    """Return the arguments of a tiny sweep. `extra_flags` replace its flags of the same names."""
    values = {"output": output_directory} | TINY_SETTINGS | CPU_OPTIONS
    tiny_flags = {to_flag_name(name): value for name, value in values.items()}
    for flag in extra_flags:
        tiny_flags.pop(flag.partition("=")[0], None)
    return ["sweep", *(f"{name}={value}" for name, value in tiny_flags.items()), *extra_flags]


def run_sweep(output_directory, *extra_flags):
    """Run a tiny `deep-q-rl sweep`, and return its exit status."""
    return main(build_sweep_arguments(output_directory, *extra_flags))


def get_run_states(sweep_path, capsys):
    """Return the states that `deep-q-rl status` prints, by run name."""
    capsys.readouterr()
    assert main(["status", str(sweep_path)]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:-1]]
    return {name: state for name, state, *_ in rows if not name.endswith(":")}


def train_uninterrupted(run_dir, **overrides):
    """Train a tiny run in this process, and return its logs and networks."""
    kwargs = TINY_SETTINGS | CPU_OPTIONS | overrides
    return read_run_outputs(deep_q_rl.train(run_dir=run_dir, observers=[], **kwargs).run_dir)


def wait_until(condition, timeout_seconds=600):
    """Poll until `condition()` is true, or fail the test.

    The default timeout allows for a subprocess that compiles the CPU kernels on a loaded machine.
    """
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        if time.monotonic() >= deadline:
            pytest.fail(f"the condition is still false after timeout_seconds={timeout_seconds}")
        time.sleep(0.02)
