"""Builds the comparison page: a table of scores and times, and a figure of losses and scores."""

import functools
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from deep_q_rl.analysis.plots.figure_io import MUTED_COLOR, FigureOptions
from deep_q_rl.analysis.plots.legends import add_legend
from deep_q_rl.analysis.plots.styles import draw_intervals
from deep_q_rl.analysis.report.document import (
    Document,
    FigureGroup,
    Paragraph,
    ReportFigure,
    Section,
    Table,
)
from deep_q_rl.analysis.report.tables import build_settings_table
from deep_q_rl.analysis.run_metrics import Curve, RunMetrics
from deep_q_rl.evaluation.protocols import EVAL_EPSILON
from deep_q_rl.experiments.comparison.runner import ComparisonConfig, MethodResult
from deep_q_rl.utils import formatting

# Any other method takes the next color of Matplotlib's default cycle.
_METHOD_COLORS = {"DQN": "#e69f00", "A3C": "#009e73", "PPO": "#7b4fa3", "fast": "#0072b2"}


def get_score_vs_time(run: RunMetrics) -> Curve:
    """Return the mean score of each evaluation against the wall time at its end, in seconds."""
    _, time_indices, score_indices = np.intersect1d(
        run.eval_seconds.x, run.eval_score.x, return_indices=True
    )
    return Curve(run.eval_seconds.y[time_indices], run.eval_score.y[score_indices])


def get_time_to_threshold(run: RunMetrics, threshold: float) -> float | None:
    """Return the seconds until the first evaluation with a score >= `threshold`, or None."""
    seconds, scores = get_score_vs_time(run)
    return next(iter(seconds[scores >= threshold].tolist()), None)


def _format_row(result: MethodResult, threshold: float | None) -> list[str]:
    method, run, evaluation = result
    score = normalized_score = training_steps = time_to_threshold = formatting.MISSING_VALUE
    if evaluation:
        half_width = evaluation.interval and evaluation.interval[1] - evaluation.mean
        score = formatting.format_score(evaluation.mean, half_width)
        training_steps = f"{evaluation.training_steps:,}"
        if evaluation.human_normalised is not None:
            normalized_score = f"{evaluation.human_normalised:.0%}"
    if threshold is not None:
        seconds = get_time_to_threshold(run, threshold)
        time_to_threshold = (
            "not reached" if seconds is None else formatting.format_duration(seconds)
        )
    wall_time = formatting.format_duration(run.seconds or 0)
    return [method, score, normalized_score, time_to_threshold, training_steps, wall_time]


def build_results_table(results: Sequence[MethodResult], threshold: float | None) -> Table:
    """Tabulate each method's score, its time to reach `threshold`, and its training length."""
    threshold_text = "a common score" if threshold is None else f"a score of {threshold:,g}"
    header = ["Method", "Average score", "Human-normalized", f"Time to {threshold_text}"]
    header += ["Steps of the evaluated network", "Wall time"]
    rows = [_format_row(result, threshold) for result in results]
    return Table(header, rows, range(1, len(header)))


def _draw_curves(figure: Figure, results: Sequence[MethodResult], threshold: float | None) -> None:
    figure.set_size_inches(9.6, 3.7)
    figure.suptitle(formatting.format_game_title(results[0].metrics.rom))
    loss_axes, score_axes = figure.subplots(1, 2)
    for method, run, _ in results:
        settings, color = run.settings, _METHOD_COLORS.get(method)
        assert settings
        sample_count = (
            settings.batch_size if settings.is_field_used("batch_size") else settings.rollout_length
        )
        loss_scale = np.sqrt(sample_count if settings.batch_accumulator == "sum" else 1)
        loss_axes.plot(run.loss.x, run.loss.y / loss_scale, color=color)
        seconds, scores = get_score_vs_time(run)
        (line,) = score_axes.plot(seconds / 60, scores, "o-", ms=3, color=color, label=method)
        half_widths = run.eval_half_width.y[np.isin(run.eval_score.x, run.eval_seconds.x)]
        draw_intervals(score_axes, seconds / 60, scores, half_widths, line.get_color())
    if threshold is not None:
        label = f"Score of {threshold:,g}"
        score_axes.axhline(threshold, color=MUTED_COLOR, linestyle=":", label=label)
    loss_axes.set(title="Loss", xlabel="Training steps", ylabel="Square root of loss per sample")
    loss_axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    loss_axes.set_ylim(bottom=0)
    score_axes.set(title="Evaluation score vs wall time", xlabel="Minutes", ylabel="Mean score")
    for axes in (loss_axes, score_axes):
        axes.set_xlim(left=0)
        axes.grid()
    add_legend(figure, score_axes.get_legend_handles_labels()[0])


def build_report(
    results: Sequence[MethodResult],
    config: ComparisonConfig,
    threshold: float | None,
    figure_options: FigureOptions,
) -> Document:
    """Build the page. `threshold` is the score for the time-to-score column, if there is one."""
    game_title = formatting.format_game_title(results[0].metrics.rom)
    introduction = Paragraph(
        f"Each method trained on {game_title} for {config.minutes:g} minutes, including "
        "evaluation, with one seed. The table and the figure have the form of Table 1 and Figure 1 "
        "of the anonymous paper Playing Atari Game with Deep Reinforcement Learning. That paper "
        "specifies no game, protocol or hardware, so this does not reproduce its numbers."
    )
    table_note = Paragraph(
        f"The average score is that of the last saved network over {config.games} full games at "
        f"epsilon {EVAL_EPSILON}, with the 95% confidence interval over games. "
        "The time to a score is that of "
        f"the first evaluation to reach it. An evaluation of {config.test_length:,} steps follows "
        f"every {config.steps_per_epoch:,} training steps and contains few games, so that time is "
        "approximate."
    )
    caption = (
        "Left: the value loss, which for A3C and PPO is the critic's. It grows with the rewards "
        "that an agent receives, and its square root is taken over batches of different sizes, so "
        "a lower curve does not mean a better agent. Right: evaluation scores, with their 95% "
        "intervals over games."
    )
    draw_fn = functools.partial(_draw_curves, results=results, threshold=threshold)
    figure = ReportFigure("figure_1", caption, figure_options.apply(draw_fn), is_wide=True)
    return Document(
        f"DQN, A3C, PPO and the fast preset on {game_title}",
        [introduction],
        [
            Section("Table 1", [build_results_table(results, threshold), table_note]),
            Section("Figure 1", [FigureGroup([figure])]),
            Section(
                "Settings",
                [build_settings_table([result.metrics for result in results])],
                is_folded=True,
            ),
        ],
    )
