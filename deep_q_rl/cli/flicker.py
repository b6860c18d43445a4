"""deep-q-rl flicker"""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from deep_q_rl.analysis.plots import figure_io
from deep_q_rl.analysis.plots.flicker import draw_flicker_scores
from deep_q_rl.cli import figure_flags, flags
from deep_q_rl.cli.evaluate import add_setting_flags, get_model_overrides
from deep_q_rl.errors import UserError
from deep_q_rl.evaluation import flicker_table, loader
from deep_q_rl.evaluation.api import log_to_stderr
from deep_q_rl.evaluation.flicker import FlickerTest
from deep_q_rl.evaluation.protocols import EvaluationProtocol, pop_protocol
from deep_q_rl.storage.run_directory import DEFAULT_PARENT_DIR
from deep_q_rl.utils.formatting import format_score, pluralize
from deep_q_rl.utils.paths import expand_user_path

_DEFAULT_GAMES = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the subcommand's arguments."""
    parser.epilog = "Scores that the table already has are reused, so a rerun resumes."
    parser.add_argument(
        "sources", nargs="*", metavar="NETWORK_OR_RUN",
        help="network files or run directories (default: only draw the scores in the table)",
    )  # fmt: skip
    flags.add_epoch_flag(parser)
    parser.add_argument(
        "--flicker", dest="probabilities", nargs="+", type=float, metavar="P",
        default=flicker_table.DEFAULT_PROBABILITIES,
        help="probabilities of a blank frame (default: 0 0.1 ... 0.9)",
    )  # fmt: skip
    parser.add_argument(
        "--table", type=Path, default=DEFAULT_PARENT_DIR / flicker_table.FILE_NAME, metavar="FILE",
        help="the CSV file that the scores are added to (default: %(default)s)",
    )  # fmt: skip
    figure_flags.add_output_flag(parser, default=DEFAULT_PARENT_DIR / "flicker.png")
    figure_flags.add_figure_flags(parser)
    default_texts = {"games": _DEFAULT_GAMES, "max_frames": EvaluationProtocol.max_frames}
    flags.add_flags(parser, EvaluationProtocol, default_texts, only=default_texts)
    add_setting_flags(parser, [name for name in loader.SETTING_NAMES if name != "flicker"])


def run(args: argparse.Namespace) -> None:
    """Evaluate each network at each probability that the table lacks, and draw the scores."""
    table_path = expand_user_path(args.table)
    figure_io.get_image_format(args.output)
    for probability in args.probabilities:
        if not 0 <= probability < 1:
            raise UserError(f"--flicker must be at least 0 and less than 1, not {probability:g}")
    overrides = {"games": _DEFAULT_GAMES} | get_model_overrides(args)
    if overrides["games"] < 1:
        raise UserError(f"--games must be at least 1, not {overrides['games']}")
    protocol = pop_protocol("report", overrides)
    tests = [
        FlickerTest(loader.LoadedModel.load(source, log_to_stderr, **overrides), protocol)
        for source in args.sources
    ]
    for test in tests:
        _add_missing_rows(test, sorted(set(args.probabilities)), table_path)

    series_ids = {test.series_id for test in tests}
    rows = [
        row
        for row in flicker_table.read_rows(table_path)
        if row.series_id in series_ids or not tests
    ]
    if not rows:
        raise UserError(f"{table_path} has no scores; pass a network file or a run directory")
    if tests:
        print(f"The scores are in {table_path}")
    draw_fn = partial(draw_flicker_scores, all_series=flicker_table.group_series(rows))
    figure_io.save_or_show(figure_flags.get_figure_options(args).apply(draw_fn), args.output)


def _add_missing_rows(test: FlickerTest, probabilities: Sequence[float], table_path: Path) -> None:
    rows = flicker_table.read_rows(table_path) if table_path.exists() else []
    stored_probabilities = {row.flicker for row in rows if row.series_id == test.series_id}
    missing_probabilities = [value for value in probabilities if value not in stored_probabilities]
    table_path.parent.mkdir(parents=True, exist_ok=True)
    for row in test.iterate_rows(missing_probabilities, log_to_stderr):
        flicker_table.append_row(table_path, row)
        score = format_score(row.mean, row.half_width)
        print(
            f"{row.run}, flicker {row.flicker:g}: {score} ({pluralize(row.games, 'game')})",
            flush=True,
        )
