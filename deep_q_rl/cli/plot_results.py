"""deep-q-rl plot-results"""

import argparse
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from deep_q_rl.analysis.discovery import find_runs, read_runs
from deep_q_rl.analysis.plots import curves, figure_io
from deep_q_rl.analysis.run_metrics import RunMetadata, RunSource
from deep_q_rl.analysis.seed_groups import SeedGroup, group_seeds, list_duplicate_warnings
from deep_q_rl.cli import figure_flags, flags
from deep_q_rl.config.schema import validate_value
from deep_q_rl.envs.roms import resolve_rom_id
from deep_q_rl.errors import UserError
from deep_q_rl.networks.spec import TRUNKS
from deep_q_rl.reference import report

RUN_HELP = "a run directory, its results.csv, or a directory with runs at any depth"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help=RUN_HELP)
    parser.add_argument(
        "--metric",
        dest="metrics",
        action="append",
        default=[],
        choices=curves.METRICS,
        help="draw only this panel; repeatable (default: every metric in the logs)",
    )
    figure_flags.add_output_flag(parser)
    figure_flags.add_figure_flags(parser)
    add_group_flags(parser)


def add_group_flags(parser: argparse.ArgumentParser) -> None:
    """Add --label, and a repeatable flag for each field of RunMetadata."""
    parser.add_argument(
        "--label",
        action="append",
        default=[],
        metavar="TEXT",
        help="text in legends and tables: once per group of seeds, or once per run, in the order "
        "of the runs (default: the settings that differ)",
    )
    group = parser.add_argument_group(
        "runs of the 2015 program",
        "They have no settings.json. Pass a flag once for all of them, or once per run in order.",
    )
    add_flag = partial(group.add_argument, action="append")
    add_flag(
        "-s", "--steps-per-epoch", type=flags.parse_int, metavar="STEPS", help="(default: 1e6)"
    )
    add_flag("-r", "--rom", metavar="GAME", help="(default: the prefix of the directory name)")
    add_flag("--network", type=str.lower, choices=report.NETWORKS)
    add_flag("--trunk", type=str.lower, choices=TRUNKS)


def read_groups(sources: Sequence[RunSource], args: argparse.Namespace) -> list[SeedGroup]:
    """Validate the flags of `add_group_flags`, and read and group `sources` with their values."""
    metadata = {name: values for name in RunMetadata._fields if (values := getattr(args, name))}
    for steps_per_epoch in metadata.get("steps_per_epoch", []):
        validate_value("--steps-per-epoch", steps_per_epoch, int, {"bounds": (1, 10**12)})
    if "rom" in metadata:
        metadata["rom"] = [resolve_rom_id(rom) for rom in metadata["rom"]]
    return group_seeds(read_runs(sources, metadata), args.label)


def run(args: argparse.Namespace) -> None:
    """Plot the learning curves of the runs, to a file or a window."""
    groups = read_groups(find_runs(args.runs), args)
    runs = [metrics for group in groups for metrics in group.runs]
    if len({metrics.steps_per_epoch for metrics in runs}) > 1:
        for metrics in runs:
            if metrics.is_epoch_length_assumed and len(metrics.eval_score.x):
                raise UserError(
                    f"the epoch length of {metrics.name} is unknown; pass --steps-per-epoch to "
                    "align it with the other runs"
                )
    if not (available_metrics := curves.get_available_metrics(groups)):
        run_names = ", ".join(metrics.name for metrics in runs)
        raise UserError(f"nothing to plot yet: no game or evaluation is logged in {run_names}")
    for metric in args.metrics:
        if metric not in available_metrics:
            raise UserError(
                f"--metric {metric} has no data; these runs have {', '.join(available_metrics)}"
            )
    draw_fn = partial(curves.draw_results, groups=groups, metrics=args.metrics)
    figure_io.save_or_show(figure_flags.get_figure_options(args).apply(draw_fn), args.output)
    for warning in list_duplicate_warnings(groups):
        print(f"note: {warning}", file=sys.stderr)
