"""Evaluates the report's claim about partial observability on the scores of `flicker`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from deep_q_rl.analysis.report.claims import (
    AGREES,
    DISAGREES,
    MIN_STEPS,
    UNDECIDED,
    combine_verdicts,
)
from deep_q_rl.analysis.report.document import ClaimSummary, Table
from deep_q_rl.analysis.titles import format_method_title, format_network_title, format_step_count
from deep_q_rl.evaluation.flicker_table import DEFAULT_PROBABILITIES, FlickerRow, FlickerSeries
from deep_q_rl.reference import report
from deep_q_rl.reference.human import BASELINES
from deep_q_rl.utils.formatting import MISSING_VALUE, format_game_title, format_score, sanitize_text

STATEMENT = "Recurrent copes with missing frames better than DQN"
BACKGROUND = (
    "The report says that the LSTM helps when the quality of observations changes at evaluation "
    "time, and that recurrent DQN generalizes to steps with no observation where DQN does not "
    "(Sections 2.3 and 5.2). It does not measure this. Here, networks that were trained on "
    "complete observations play with each frame blank at random."
)
DEFINITION = (
    "The retained score is the mean score at flicker 0.1 to 0.9, as a percentage of the score at "
    "flicker 0, after a random policy's score is subtracted from both."
)
CRITERION = (
    f"{DEFINITION} The claim agrees if the recurrent network "
    "retains more than DQN by over the 95% uncertainty of the difference, and disagrees if it "
    "retains less by as much. That uncertainty is over games, and not over training seeds. It uses "
    "the most trained network of each kind, on each game where both have trained for "
    f"{MIN_STEPS:,} steps and score above a random policy."
)
_NETWORKS = ("recurrent", "dqn")


class RetainedScore(NamedTuple):
    """A series' retained score and the half-width of its 95% interval, both as fractions."""

    baseline_row: FlickerRow  # At flicker 0.
    fraction: float
    half_width: float

    @property
    def training_steps(self) -> int:
        return self.baseline_row.training_steps or 0


def compute_retained_score(series: FlickerSeries) -> RetainedScore | None:
    """Apply DEFINITION, with a first-order interval that takes the means as independent.

    Return None if a default probability or an interval is missing, or if the interval at flicker 0
    does not lie above the game's random score.
    """
    rows = [row for row in series if row.flicker in DEFAULT_PROBABILITIES]
    if len(rows) < len(DEFAULT_PROBABILITIES) or rows[0].rom not in BASELINES:
        return None
    means, half_widths = np.array([(row.mean, row.half_width) for row in rows], float).T
    gains = means - BASELINES[rows[0].rom].random
    if np.isnan(half_widths).any() or gains[0] <= half_widths[0]:
        return None
    fraction = gains[1:].mean() / gains[0]
    mean_half_width = math.hypot(*half_widths[1:]) / len(rows[1:])
    half_width = math.hypot(mean_half_width, fraction * half_widths[0]) / gains[0]
    return RetainedScore(rows[0], fraction, half_width)


def summarize_claim(all_series: Sequence[FlickerSeries]) -> ClaimSummary:
    """Return the verdict by CRITERION, with the retained scores that it is based on."""
    scores = [score for score in map(compute_retained_score, all_series) if score]
    scores_by_key = {
        (score.baseline_row.rom, score.baseline_row.network): score
        for score in sorted(scores, key=lambda score: score.training_steps)
        if not score.baseline_row.uses_extensions
    }
    pairs = [
        [scores_by_key[rom, network] for network in _NETWORKS]
        for rom in report.GAMES
        if all((rom, network) in scores_by_key for network in _NETWORKS)
    ]
    if not pairs:
        reason = "Needs a trained DQN and recurrent network of one game."
        return ClaimSummary(STATEMENT, UNDECIDED, reason if all_series else "Not measured yet.")
    long_pairs = [
        pair for pair in pairs if min(score.training_steps for score in pair) >= MIN_STEPS
    ]
    verdict = combine_verdicts([_compare(*pair) for pair in long_pairs] or [UNDECIDED])
    evidence = " ".join(map(_format_pair, long_pairs or pairs))
    if not long_pairs:
        evidence += f" A verdict needs {format_step_count(MIN_STEPS)}."
    return ClaimSummary(STATEMENT, verdict, f"Retained score {evidence}")


def _compare(recurrent: RetainedScore, dqn: RetainedScore) -> str:
    difference = recurrent.fraction - dqn.fraction
    if abs(difference) <= math.hypot(recurrent.half_width, dqn.half_width):
        return UNDECIDED
    return AGREES if difference > 0 else DISAGREES


def _format_pair(pair: Sequence[RetainedScore]) -> str:
    values = ", ".join(
        f"{format_method_title(score.baseline_row.network)} {score.fraction:.0%} "
        f"({format_step_count(score.training_steps)} steps)"
        for score in pair
    )
    return f"on {format_game_title(pair[0].baseline_row.rom)}: {values}."


def build_table(all_series: Sequence[FlickerSeries]) -> Table:
    """Tabulate each series' network, its score at flicker 0 and its retained score."""
    rows = []
    for series in all_series:
        row, score = series[0], compute_retained_score(series)
        truncated_count = sum(row.truncated_games for row in series)
        cells = [
            row.run,
            f"{format_game_title(row.rom)}; {format_network_title(row.network, row.trunk)}",
            "unknown" if row.training_steps is None else f"{row.training_steps:,}",
            f"{row.games:,}",
            f"{truncated_count:,} at {row.max_frames:,} frames" if truncated_count else "0",
            MISSING_VALUE if row.flicker else format_score(row.mean, row.half_width),
            f"{score.fraction:.1%} ± {score.half_width:.1%}" if score else MISSING_VALUE,
        ]
        rows.append(list(map(sanitize_text, cells)))
    header = ["Run", "Game and network", "Training steps", "Games per point", "Truncated games"]
    return Table([*header, "Score at flicker 0", "Retained score"], rows, range(2, 7))
