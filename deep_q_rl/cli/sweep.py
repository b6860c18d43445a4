"""`deep-q-rl sweep`: train a grid of runs, and build their report."""

import argparse
import difflib
import shlex
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from deep_q_rl import cli
from deep_q_rl.analysis.report.writer import check_writable
from deep_q_rl.cli import flags
from deep_q_rl.cli.train import SIGNAL_EXIT_BASE, add_nn_file_epoch_flag, apply_nn_file_epoch_flag
from deep_q_rl.config import RuntimeOptions, Settings
from deep_q_rl.config.schema import to_flag_name, validate_value
from deep_q_rl.errors import UserError
from deep_q_rl.experiments.sweep.directory import SweepDirectory
from deep_q_rl.experiments.sweep.grid import RunSpec, expand_grid
from deep_q_rl.experiments.sweep.local_executor import LocalExecutor
from deep_q_rl.experiments.sweep.slurm_executor import (
    FLAG_GROUP,
    SlurmConfig,
    SlurmExecutor,
    parse_sbatch_options,
)
from deep_q_rl.experiments.sweep.status import RunState
from deep_q_rl.experiments.sweep.sweep import Sweep
from deep_q_rl.experiments.sweep.tables import format_estimate_table, format_status_table
from deep_q_rl.networks.registry import list_q_networks
from deep_q_rl.training.progress_bar import ProgressBar
from deep_q_rl.utils.formatting import pluralize
from deep_q_rl.utils.paths import expand_user_path

# Setting name -> (parser, metavar, help). The seed varies slowest, so that an interrupted sweep
# has covered every game and network.
_GRID_AXES: dict[str, tuple[Callable[[str], Any], str, str]] = {
    "seed": (flags.parse_int, "N", "seeds"),
    "rom": (str, "GAME", "games"),
    "network": (str.lower, "NAME", f"networks, any of {', '.join(list_q_networks())}"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the grid's flags, the SLURM flags and the flags of `train`."""
    defaults = parser.get_default("defaults")
    parser.usage = (
        "%(prog)s [--roms ...] [--networks ...] [--seeds ...] [--grid ...] --output DIR [FLAGS]"
    )
    parser.epilog = "Repeat the command to skip the finished runs and resume the others."
    group = parser.add_argument_group("the sweep")
    for name, (parse_value, metavar, help_text) in _GRID_AXES.items():
        default_text = " ".join(map(str, defaults.get(f"{name}s", []))) or "as in train"
        group.add_argument(
            *(to_flag_name(f"{name}s"), to_flag_name(name), *["-r"] * (name == "rom")),
            nargs="+",
            action="extend",
            type=parse_value,
            metavar=metavar,
            help=f"{help_text} (default: {default_text})",
        )
    group.add_argument(
        "--grid",
        action="append",
        default=[],
        type=_parse_grid_axis,
        metavar="SETTING=A,B",
        help="values of any other setting, as in learning-rate=0.0001,0.001; may be repeated",
    )
    default_output = defaults.get("output")
    group.add_argument(
        "-o",
        "--output",
        metavar="DIR",
        default=default_output,
        required=not default_output,
        help="directory for the runs and the report"
        + (f" (default: {default_output})" if default_output else ""),
    )
    group.add_argument(
        "--jobs",
        type=flags.parse_int,
        default=0,
        metavar="N",
        help="maximum number of parallel runs (default: as CPUs, memory and GPUs allow)",
    )
    group.add_argument("--dry-run", action="store_true", help="list the runs, with estimates")
    group.add_argument("--slurm", action="store_true", help="submit the runs as a job array")
    flags.add_flags(parser, SlurmConfig)[FLAG_GROUP].add_argument(
        "--sbatch",
        action="append",
        metavar="NAME=VALUE",
        help="any other option of sbatch, as in mail-type=END; may be repeated",
    )
    shared_field_names = {field.name for field in fields(Settings)} - _GRID_AXES.keys()
    add_nn_file_epoch_flag(flags.add_flags(parser, Settings, defaults, shared_field_names))
    flags.add_flags(parser, RuntimeOptions, {"threads": "the CPU count divided among the runs"})


def run(args: argparse.Namespace) -> int:
    """Run the sweep, and return the exit status."""
    sweep_dir = SweepDirectory(expand_user_path(args.output).absolute())
    if sweep_dir.path.is_file():
        raise UserError(f"--output {args.output} is a file, not a directory")
    check_writable(sweep_dir.report_dir)
    sweep = Sweep(sweep_dir, _build_run_specs(args))
    executor = _create_executor(sweep, args)
    max_parallel_jobs = executor.max_parallel_jobs
    if args.dry_run:
        thread_counts = {job.run_spec.name: job.options["threads"] for job in executor.jobs}
        print(format_estimate_table(sweep.get_statuses(), thread_counts, max_parallel_jobs))
        return 0

    executor.check_preconditions()
    log_fn, run_count_text = ProgressBar().message, pluralize(len(sweep.manifest.runs), "run")
    sweep_dir.path.mkdir(parents=True, exist_ok=True)
    with sweep_dir.lock():
        sweep_dir.write_manifest(sweep.manifest)
        stop_signal = None
        if executor.jobs:
            log_fn(
                f"{len(executor.jobs)} of {run_count_text} to train, {max_parallel_jobs} at a "
                f"time. To monitor them: deep-q-rl status {shlex.quote(str(sweep_dir.path))}"
            )
            stop_signal = executor.run_jobs(log_fn)
        statuses = sweep.get_statuses()
        log_fn(format_status_table(statuses))
        if stop_signal:
            log_fn("Repeat the command to resume.")
            return SIGNAL_EXIT_BASE + stop_signal
        run_paths = [
            str(sweep_dir.get_run_dir(status.name).path) for status in statuses if status.metrics
        ]
        report_arguments = ["report", f"--output={sweep_dir.report_dir}", *run_paths]
        exit_status = cli.main(report_arguments) if run_paths else 0

    expected_states = {RunState.FINISHED}
    if getattr(args, "max_minutes", 0):
        expected_states.add(RunState.STOPPED)
    if unfinished_count := sum(status.state not in expected_states for status in statuses):
        raise UserError(
            f"{unfinished_count} of {run_count_text} did not finish. The logs are under "
            f"{sweep_dir.path}; repeat the command to retry"
        )
    return exit_status


def _create_executor(sweep: Sweep, args: argparse.Namespace) -> LocalExecutor | SlurmExecutor:
    options = flags.get_overrides(args, RuntimeOptions)
    slurm_overrides = flags.get_overrides(args, SlurmConfig)
    RuntimeOptions(**options)  # Rejects an invalid value once, instead of in every job.
    requested_parallel_jobs = validate_value("--jobs", args.jobs, int, {"bounds": (0, 10**6)})
    sbatch_options = parse_sbatch_options(args.sbatch or [], slurm_overrides)
    if args.slurm:
        slurm_config = SlurmConfig(**slurm_overrides)
        return SlurmExecutor(sweep, options, requested_parallel_jobs, slurm_config, sbatch_options)
    if slurm_overrides or sbatch_options:
        flag_name = to_flag_name(next(iter(slurm_overrides), "sbatch"))
        raise UserError(f"{flag_name} applies only with --slurm")
    return LocalExecutor(sweep, options, requested_parallel_jobs)


def _parse_grid_axis(text: str) -> tuple[str, list[Any]]:
    """Parse a value of `--grid` into the setting's name and its values."""
    flag_name, _, values_text = text.partition("=")
    name = flag_name.removeprefix("--").replace("-", "_")
    value_texts = [value_text.strip() for value_text in values_text.split(",")]
    if not all(value_texts):
        raise argparse.ArgumentTypeError(f"must be like learning-rate=0.0001,0.001, not {text!r}")
    fields_by_name = {field.name: field for field in fields(Settings)}
    if name not in fields_by_name:
        if name in {field.name for field in fields(RuntimeOptions)}:
            raise argparse.ArgumentTypeError(f"{flag_name} is a runtime option, not a setting")
        (nearest_name,) = difflib.get_close_matches(name, fields_by_name, n=1, cutoff=0)
        raise argparse.ArgumentTypeError(
            f"there is no setting {flag_name!r}; the nearest is {nearest_name.replace('_', '-')}"
        )
    try:
        return name, list(map(flags.get_value_parser(fields_by_name[name]), value_texts))
    except (ValueError, argparse.ArgumentTypeError) as error:
        raise argparse.ArgumentTypeError(f"{flag_name}: {error}") from None


def _build_run_specs(args: argparse.Namespace) -> list[RunSpec]:
    apply_nn_file_epoch_flag(args)
    defaults = args.defaults
    axes = {name: getattr(args, f"{name}s") or [] for name in _GRID_AXES}
    for name, values in args.grid:
        if name in flags.get_overrides(args, Settings):
            raise UserError(f"{to_flag_name(name)} is also in --grid; omit one of the two")
        axes[name] = [*axes.get(name, []), *values]
    axes = {name: values or defaults.get(f"{name}s") for name, values in axes.items()}
    shared_overrides = flags.get_overrides(argparse.Namespace(**defaults | vars(args)), Settings)
    return expand_grid({name: values for name, values in axes.items() if values}, shared_overrides)
