"""deep-q-rl report"""

import argparse
import sys
from pathlib import Path

import deep_q_rl
from deep_q_rl.analysis.discovery import find_runs, list_runs, read_flicker_series
from deep_q_rl.analysis.report import sections, writer
from deep_q_rl.cli import figure_flags
from deep_q_rl.cli.plot_results import RUN_HELP, add_group_flags, read_groups
from deep_q_rl.evaluation import flicker_table
from deep_q_rl.storage.run_directory import DEFAULT_PARENT_DIR
from deep_q_rl.utils import formatting
from deep_q_rl.utils.paths import expand_user_path

_DEFAULT_OUTPUT_DIR = DEFAULT_PARENT_DIR / "report"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        nargs="*",
        type=Path,
        metavar="RUN",
        help=f"{RUN_HELP} (default: the runs bundled in results/)",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="DIR",
        help=f"output directory (default: {_DEFAULT_OUTPUT_DIR})",
    )
    figure_flags.add_figure_flags(parser, "the side-by-side Figure 4")
    figure_flags.add_svg_flag(parser)
    parser.add_argument(
        "--flicker-table",
        type=Path,
        metavar="FILE",
        help="the scores of `deep-q-rl flicker` (default: the flicker.csv directly in a RUN, or "
        "without a RUN, in results/)",
    )
    add_group_flags(parser)


def _get_repository_root() -> Path:
    """Return the checkout's root, or the working directory if the package is installed."""
    root = Path(deep_q_rl.__file__).parents[1]
    return root if (root / "pyproject.toml").is_file() else Path.cwd()


def run(args: argparse.Namespace) -> None:
    """Write the report, and print a note to stderr for each kind of omitted run."""
    output_directory = expand_user_path(args.output or _get_repository_root() / _DEFAULT_OUTPUT_DIR)
    writer.check_writable(output_directory)
    bundled_results_dir = _get_repository_root() / DEFAULT_PARENT_DIR.parent
    # Not recursive: results/runs and the comparison of methods are not part of the bundled page.
    sources = find_runs(args.runs) if args.runs else list_runs(bundled_results_dir)
    groups = read_groups(sources, args)
    if args.flicker_table:
        rows = flicker_table.read_rows(expand_user_path(args.flicker_table))
        flicker_series = flicker_table.group_series(rows)
    else:
        flicker_series = read_flicker_series(args.runs or [bundled_results_dir])
    document = sections.build_report(groups, flicker_series, figure_flags.get_figure_options(args))
    writer.write_report(output_directory, document, args.svg)
    if not sources:
        print(f"note: There are no runs in {bundled_results_dir}", file=sys.stderr)
    for warning in sections.list_warnings(groups):
        print(f"note: {warning}", file=sys.stderr)
    print(
        f"Wrote {output_directory / writer.HTML_FILE_NAME}, {writer.MARKDOWN_FILE_NAME} and "
        f"{len(document.list_figures())} figures as PNG{', SVG' * args.svg} and PDF, "
        f"from {formatting.pluralize(len(sources), 'run')}."
    )
