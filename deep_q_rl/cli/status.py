"""`deep-q-rl status`: print the state and progress of runs."""

import argparse

from deep_q_rl.errors import UserError
from deep_q_rl.experiments.sweep.directory import SweepDirectory
from deep_q_rl.experiments.sweep.slurm_queue import get_queued_run_names
from deep_q_rl.experiments.sweep.status import get_run_statuses
from deep_q_rl.experiments.sweep.tables import format_status_table
from deep_q_rl.utils.paths import expand_user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's one positional argument."""
    parser.add_argument(
        "directory", metavar="DIR", help="a sweep's --output, another directory of runs, or one run"
    )


def run(args: argparse.Namespace) -> None:
    """Print the status of the runs in the manifest, and then of any other runs in the directory."""
    path = expand_user_path(args.directory).resolve()
    is_single_run = (path / "settings.json").is_file()
    sweep_dir = SweepDirectory(path.parent if is_single_run else path)
    manifest = sweep_dir.read_manifest()
    if is_single_run:
        run_names, settings_by_name = {path.name}, {}
    else:
        run_names = {settings_path.parent.name for settings_path in path.glob("*/settings.json")}
        settings_by_name = dict(manifest.runs)
    for run_name in sorted(run_names - settings_by_name.keys()):
        settings_by_name[run_name] = sweep_dir.get_run_dir(run_name).read_settings()[0]
    if not settings_by_name:
        raise UserError(f"{args.directory} contains no sweep and no run")
    queued_run_names = get_queued_run_names(manifest.slurm_jobs)
    print(format_status_table(get_run_statuses(sweep_dir, settings_by_name, queued_run_names)))
