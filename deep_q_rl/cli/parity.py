"""`deep-q-rl parity`: check a device's arithmetic against reference values."""

import argparse

from deep_q_rl.backend import create_backend
from deep_q_rl.cli import flags
from deep_q_rl.config import RuntimeOptions
from deep_q_rl.diagnostics.parity import check
from deep_q_rl.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add --device and --threads."""
    flags.add_flags(parser, RuntimeOptions, only=("device", "threads"))


def run(args: argparse.Namespace) -> None:
    """Print each case's relative errors, and raise `UserError` if any exceeds the tolerance."""
    options = RuntimeOptions(**flags.get_overrides(args, RuntimeOptions))
    backend = create_backend(options.device, options.threads)
    print(f"Device: {backend.description}. Relative errors after six updates:")
    is_within_tolerance = True
    for case in check.load_cases():
        errors = check.compute_relative_errors(case, backend)
        is_within_tolerance &= all(error <= check.TOLERANCE for error in errors.values())
        error_text = ", ".join(f"{name} {error:.1e}" for name, error in errors.items())
        title = f"{case['network']}, {case['trunk']} trunk, against {case['source']}"
        print(f"  {title}: {error_text}", flush=True)
    if not is_within_tolerance:
        raise UserError(
            f"--device {options.device} differs from the reference values "
            f"by a relative error above {check.TOLERANCE}"
        )
    print(f"All are within {check.TOLERANCE} of the reference values.")
