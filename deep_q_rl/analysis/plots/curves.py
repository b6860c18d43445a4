"""Learning curves: scores, Q-values and losses against training steps."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist, getp
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from deep_q_rl.analysis.aggregation import AggregateCurve, aggregate_curves, sample_curves
from deep_q_rl.analysis.plots import reference_curves, styles
from deep_q_rl.analysis.plots.figure_io import MUTED_COLOR
from deep_q_rl.analysis.plots.legends import add_legend
from deep_q_rl.analysis.run_metrics import BINNED_METRICS, Curve
from deep_q_rl.analysis.seed_groups import SeedGroup, group_by_game
from deep_q_rl.utils import formatting
from deep_q_rl.utils.statistics import MAX_SEEDS_FOR_RANGE

_MAX_POINTS_WITH_MARKERS = 40
_SEED_ALPHA = 0.45
_CONTINUATION_STYLE: dict[str, Any] = {"linestyle": "-.", "linewidth": 0.9}
_CONTINUATION_LABEL = "Training continued"


class MetricLabels(NamedTuple):
    title: str
    y_label: str


METRICS = {
    "eval_score": MetricLabels("Evaluation score", "Mean reward"),
    "mean_q": MetricLabels("Mean Q of holdout states", "Mean maximum Q-value"),
    "training_score": MetricLabels("Training score", "Mean reward"),
    "loss": MetricLabels("Loss", "Mean square root of batch loss"),
    "loss_by_episode": MetricLabels("Loss by episode", "Mean square root of batch loss"),
}
"""The plottable curves of RunMetrics, by field name."""


class XAxis(NamedTuple):
    """The label of an x axis, and the divisor that converts a curve's x values to its unit."""

    label: str
    divisor: int = 1


STEP_AXIS, EPISODE_AXIS = XAxis("Training steps"), XAxis("Training episode")


def make_epoch_axis(steps_per_epoch: int) -> XAxis:
    """Return an x axis whose unit is one epoch."""
    return XAxis(f"Epoch ({steps_per_epoch:,} steps)", steps_per_epoch)


def sort_by_color_priority(groups: Sequence[SeedGroup]) -> list[SeedGroup]:
    """Sort so that each network's first group is its longest one without extensions."""

    def get_sort_key(group: SeedGroup) -> tuple[bool, float]:
        settings = group.first_run.settings
        return bool(settings and settings.uses_extensions), -group.last_eval_step

    return sorted(groups, key=get_sort_key)


def assign_group_styles(groups: Sequence[SeedGroup]) -> list[dict[str, Any]]:
    """Return a line style per group. The report's colors follow `sort_by_color_priority`."""
    sorted_groups = sort_by_color_priority(groups)
    line_styles = styles.assign_styles(group.first_run.network for group in sorted_groups)
    styles_by_id = dict(zip(map(id, sorted_groups), line_styles, strict=True))
    return [styles_by_id[id(group)] for group in groups]


def plot_groups(
    axes: Axes,
    groups: Sequence[SeedGroup],
    metric: str,
    x_axis: XAxis,
    line_styles: Sequence[dict[str, Any]] = (),
    annotate: bool = False,
) -> list[Artist]:
    """Plot each group's aggregate, band, seeds and continuations. Return the legend handles.

    `line_styles` replace those of `assign_group_styles`, and may have a label. `annotate` writes
    the number of seeds along each curve that has several.
    """
    x_axis = EPISODE_AXIS if metric == "loss_by_episode" else x_axis
    handles: list[Artist] = []
    continuation_handles: list[Artist] = []
    max_point_count = max(
        (len(curve.x) for group in groups for curve in group.get_curves(metric)), default=0
    )
    for group, style in zip(groups, line_styles or assign_group_styles(groups), strict=True):
        if not (curves := group.get_curves(metric)):
            continue
        curves = [Curve(curve.x / x_axis.divisor, curve.y) for curve in curves]
        aggregate, color = aggregate_curves(curves, metric in BINNED_METRICS), style["color"]
        x, center, lower, upper, seed_counts = aggregate
        style = {"label": group.format_label(seed_counts), "zorder": 3, **style}
        if max_point_count > _MAX_POINTS_WITH_MARKERS and len(x) > 1:
            style["markersize"] = 0
        elif metric not in BINNED_METRICS:  # A point that interpolates a seed has no marker.
            exact_counts = np.sum([np.isin(x, curve.x) for curve in curves], axis=0)
            style["markevery"] = list(exact_counts == seed_counts)
        handles += axes.plot(x, center, **style)
        if len(curves) > 1:
            is_shaded = list(seed_counts > 1)
            axes.fill_between(x, lower, upper, where=is_shaded, alpha=0.15, color=color, lw=0)
            draw_seeds(axes, curves, color)
            if annotate:
                _annotate_seed_counts(axes, aggregate, color)
        if metric == "eval_score":
            draw_eval_intervals(axes, group, x_axis, color)
        for step in group.continuation_steps if x_axis != EPISODE_AXIS else ():
            axes.axvline(step / x_axis.divisor, color=color, **_CONTINUATION_STYLE)
            continuation_handles = [
                Line2D([], [], color=MUTED_COLOR, label=_CONTINUATION_LABEL, **_CONTINUATION_STYLE)
            ]
    format_axes(axes, metric, x_axis)
    return handles + continuation_handles


def format_axes(axes: Axes, metric: str, x_axis: XAxis) -> None:
    """Set the axis labels, the grid and the x ticks."""
    axes.set(xlabel=x_axis.label, ylabel=METRICS[metric].y_label)
    axes.grid(True)
    axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], integer=True))
    if x_axis in (STEP_AXIS, EPISODE_AXIS):
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def draw_seeds(axes: Axes, curves: Sequence[Curve], color: Any) -> None:
    """Draw each seed's curve as a thin line."""
    for x, y in curves:
        marker = "." if len(x) == 1 else ""
        axes.plot(x, y, marker=marker, alpha=_SEED_ALPHA, color=color, linewidth=0.6)


def draw_eval_intervals(
    axes: Axes, group: SeedGroup, x_axis: XAxis, color: Any, is_main: bool = True
) -> None:
    """Draw each evaluation's interval over games, except where the band is a bootstrap interval.

    It is opaque only on a thick line: where a group with `is_main` has one seed.
    """
    for seed in group.seeds:
        if not np.isfinite(half_widths := seed.eval_half_width.y).any():
            continue
        x, y = seed.eval_score
        seed_counts = np.isfinite(sample_curves(group.get_curves("eval_score"), x)).sum(axis=1)
        half_widths = np.where(seed_counts <= MAX_SEEDS_FOR_RANGE, half_widths, np.nan)
        alphas = np.where((seed_counts == 1) & is_main, 1, _SEED_ALPHA)
        styles.draw_intervals(axes, x / x_axis.divisor, y, half_widths, color, alphas)


def _annotate_seed_counts(axes: Axes, aggregate: AggregateCurve, color: Any) -> None:
    """Write n=COUNT above the last point of each x interval with a constant seed count."""
    for index in np.flatnonzero(np.diff(aggregate.seed_counts, append=0)):
        axes.annotate(
            f"n={aggregate.seed_counts[index]}",
            (aggregate.x[index], aggregate.center[index]),
            xytext=(0, 5),
            textcoords="offset points",
            horizontalalignment="center",
            color=color,
            fontsize=7,
            zorder=5,
            bbox={"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5},
        )


def draw_metric(
    figure: Figure, groups: Sequence[SeedGroup], rom: str, metric: str, max_step: float = math.inf
) -> None:
    """Draw one metric against steps. Evaluation scores also get the report's curves.

    A finite `max_step` sets the x limit.
    """
    figure.set_size_inches(5.2, 3.2)
    axes = figure.subplots()
    axes.set_title(f"{formatting.format_game_title(rom)}: {METRICS[metric].title.lower()}")
    handles = plot_groups(axes, groups, metric, STEP_AXIS)
    if metric == "eval_score":
        handles += reference_curves.plot_report_runs(axes, rom, max_step)
    styles.include_origin(axes)
    if math.isfinite(max_step):
        axes.set_xlim(right=1.04 * max_step)
    if metric == "eval_score":
        handles += reference_curves.plot_longer_epochs(axes, rom)
    figure.set_figheight(figure.get_figheight() + add_legend(figure, handles))


def draw_early_scores(
    figure: Figure, groups: Sequence[SeedGroup], rom: str, max_step: float
) -> None:
    """Draw the evaluation scores up to `max_step`, for runs much shorter than the report's."""
    draw_metric(figure, groups, rom, "eval_score", max_step)
    axes = figure.axes[0]
    curves = [Curve(*np.array(line.get_xydata()).T) for line in axes.lines]
    curves += [
        Curve(seed.eval_score.x, seed.eval_score.y + np.nan_to_num(seed.eval_half_width.y))
        for group in groups
        for seed in group.seeds
        if len(seed.eval_half_width.x)
    ]
    max_score = max(curve.y[curve.x <= max_step].max(initial=1) for curve in curves)
    axes.set_ylim(0, 1.08 * max_score)
    axes.set_title(f"{axes.get_title()}, first {max_step:,.0f} steps")


def get_available_metrics(groups: Sequence[SeedGroup]) -> list[str]:
    """Return the keys of METRICS for which at least one run has data."""
    return [metric for metric in METRICS if any(group.get_curves(metric) for group in groups)]


def draw_results(figure: Figure, groups: Sequence[SeedGroup], metrics: Sequence[str] = ()) -> None:
    """Draw one panel for each of `metrics`, which default to `get_available_metrics`."""
    runs = [run for group in groups for run in group.runs]
    epoch_lengths = {run.steps_per_epoch for run in runs}
    has_common_epoch = len(epoch_lengths) == 1 and 0 not in epoch_lengths
    x_axis = make_epoch_axis(*epoch_lengths) if has_common_epoch else STEP_AXIS
    if has_common_epoch and any(run.is_epoch_length_assumed for run in runs):
        x_axis = x_axis._replace(label="Epoch")
    roms = list(group_by_game(groups))
    if len(roms) > 1:
        groups = [
            replace(
                group, label=f"{formatting.format_game_title(group.first_run.rom)}: {group.label}"
            )
            for group in groups
        ]
    elif roms[0]:
        figure.suptitle(formatting.format_game_title(roms[0]))
    metrics = metrics or get_available_metrics(groups)
    column_count = len(metrics) if len(metrics) <= 3 else 2
    row_count = math.ceil(len(metrics) / column_count)
    figure.set_size_inches(10.4 if column_count > 1 else 5.2, 3.2 * row_count)
    handles: dict[object, Artist] = {}
    for index, metric in enumerate(metrics, 1):
        axes = figure.add_subplot(row_count, column_count, index)
        if len(metrics) > 1:
            axes.set_title(METRICS[metric].title)
        # The panels share the legend, though they may have different numbers of seeds.
        line_styles = [
            style | {"label": group.label} if len(metrics) > 1 else style
            for group, style in zip(groups, assign_group_styles(groups), strict=True)
        ]
        for handle in plot_groups(axes, groups, metric, x_axis, line_styles, len(metrics) > 1):
            handles.setdefault((handle.get_label(), getp(handle, "color")), handle)
        styles.include_origin(axes)
    figure.set_figheight(figure.get_figheight() + add_legend(figure, list(handles.values())))
