"""deep-q-rl compare"""

import argparse
import math
from pathlib import Path

from deep_q_rl.analysis.report import writer
from deep_q_rl.cli import figure_flags, flags
from deep_q_rl.cli.train import SIGNAL_EXIT_BASE
from deep_q_rl.config import RuntimeOptions, Settings
from deep_q_rl.errors import UserError
from deep_q_rl.experiments.comparison import page
from deep_q_rl.experiments.comparison.runner import FLAG_GROUP, ComparisonConfig, MethodComparison
from deep_q_rl.reference.human import BASELINES
from deep_q_rl.storage.overrides import normalize_overrides
from deep_q_rl.storage.run_directory import DEFAULT_PARENT_DIR
from deep_q_rl.utils import formatting
from deep_q_rl.utils.paths import expand_user_path

_SHARED_FIELDS = ("rom", "seed")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Rerun the same command to resume an interrupted comparison."
    group = flags.add_flags(parser, ComparisonConfig)[FLAG_GROUP]
    group.add_argument(
        "--target", type=float, metavar="SCORE",
        help="report the time to reach this score (default: the human score)",
    )  # fmt: skip
    group.add_argument(
        "-o", "--output", type=Path, metavar="DIR",
        help="directory for the runs and the page "
        f"(default: {DEFAULT_PARENT_DIR / 'comparison_GAME'})",
    )  # fmt: skip
    figure_flags.add_figure_flags(parser)
    figure_flags.add_svg_flag(parser)
    flags.add_flags(parser, Settings, only=_SHARED_FIELDS)
    flags.add_flags(parser, RuntimeOptions, only=("device", "threads"))


def run(args: argparse.Namespace) -> int:
    """Train or resume each method, evaluate it, and write the page. Return the exit status."""
    config = ComparisonConfig(**flags.get_overrides(args, ComparisonConfig))
    options = RuntimeOptions(**flags.get_overrides(args, RuntimeOptions))
    shared_overrides = normalize_overrides(
        {name: getattr(args, name, getattr(Settings, name)) for name in _SHARED_FIELDS}
    )
    rom, threshold = shared_overrides["rom"], args.target
    if threshold is not None and not math.isfinite(threshold):
        raise UserError(f"--target must be a finite number, not {threshold}")
    if threshold is None and rom in BASELINES:
        threshold = BASELINES[rom].human
    output_directory = expand_user_path(args.output or DEFAULT_PARENT_DIR / f"comparison_{rom}")
    writer.check_writable(output_directory)
    comparison = MethodComparison(output_directory, config, shared_overrides, options)
    if signal_number := comparison.train():
        print("Rerun the same command to resume the comparison.")
        return SIGNAL_EXIT_BASE + signal_number

    results = comparison.evaluate()
    document = page.build_report(results, config, threshold, figure_flags.get_figure_options(args))
    writer.write_report(output_directory, document, args.svg)
    table = page.build_results_table(results, threshold)
    print("\n".join(formatting.format_table([table.header, *table.rows], str.rjust)))
    html_path = output_directory / writer.HTML_FILE_NAME
    print(f"Wrote {html_path}, {writer.MARKDOWN_FILE_NAME} and figure_1.png.")
    return 0
