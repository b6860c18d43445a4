"""Draws the authors' logs into a chart."""

import math

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from deep_q_rl.analysis.plots.styles import NETWORK_COLORS
from deep_q_rl.analysis.titles import format_method_title
from deep_q_rl.reference import report

LONGER_EPOCH_LABEL = "Report, if its epochs were {:g}M to {:g}M steps".format(
    *(steps / 1e6 for steps in report.LIKELY_BREAKOUT_EPOCH_STEPS)
)


def plot_report_runs(axes: Axes, rom: str, max_step: float = math.inf) -> list[Artist]:
    """Plot the logs against steps: dashed where Figure 4 shows them, and dotted after that.

    Dotted lines that start after `max_step` are omitted. Return the legend handles.
    """
    handles: list[Artist] = []
    dotted_handles: list[Artist] = []
    for run in (run for run in report.RUNS if run.rom == rom):
        epochs, scores = np.array(list(run.scores.items())).T
        steps, last_epoch = epochs * report.STEPS_PER_EPOCH, run.last_plotted_epoch
        handles += plot_dashed(
            axes, steps[epochs <= last_epoch], scores[epochs <= last_epoch], run.network
        )
        if min(steps[-1], max_step) > last_epoch * report.STEPS_PER_EPOCH:
            tail = steps[epochs >= last_epoch], scores[epochs >= last_epoch]
            axes.plot(*tail, ":", color=NETWORK_COLORS[run.network], linewidth=1)
            label = "Report's logs past its figure"
            dotted_handles = [Line2D([], [], color="gray", linestyle=":", linewidth=1, label=label)]
    return handles + dotted_handles


def plot_dashed(axes: Axes, x: np.ndarray, y: np.ndarray, network: str) -> list[Line2D]:
    """Plot one of the authors' curves, in the style that tells it from ours."""
    label, color = f"Report: {format_method_title(network)}", NETWORK_COLORS[network]
    return axes.plot(x, y, "o--", ms=3.5, mfc="white", lw=1, zorder=4, color=color, label=label)


def plot_longer_epochs(axes: Axes, rom: str, divisor: int = 1) -> list[Artist]:
    """On Breakout, draw each of the report's scores as a bar over its likely range of steps.

    The x axis is in units of `divisor` steps, and its limits must be set: they do not change.
    """
    if rom != "breakout":
        return []
    run = report.BREAKOUT_RUN
    epochs, scores = np.array(list(run.scores.items())).T
    lower, upper = np.outer(report.LIKELY_BREAKOUT_EPOCH_STEPS, epochs) / divisor
    is_visible = lower < axes.get_xlim()[1]
    color = NETWORK_COLORS[run.network]
    bars = scores[is_visible], lower[is_visible], upper[is_visible]
    axes.hlines(*bars, color=color, linewidth=4, alpha=0.35, zorder=1.8)
    handle = Line2D([], [], color=color, linewidth=4, alpha=0.35, label=LONGER_EPOCH_LABEL)
    return [handle] if is_visible.any() else []
