"""Steps per life at the start of Breakout training: a comparison that needs no epoch length."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from deep_q_rl.analysis.aggregation import aggregate_curves
from deep_q_rl.analysis.plots import curves, styles
from deep_q_rl.analysis.plots.legends import add_legend
from deep_q_rl.analysis.plots.reference_curves import plot_dashed
from deep_q_rl.analysis.seed_groups import SeedGroup
from deep_q_rl.reference import report


def draw_steps_per_life(figure: Figure, groups: Sequence[SeedGroup]) -> None:
    """Draw the authors' Breakout run, and `groups`, each of which must have `steps_per_life`."""
    figure.set_size_inches(5.2, 3.2)
    axes = figure.subplots()
    axes.set_title("Breakout: steps per life in training")
    handles: list[Artist] = []
    for group, style in zip(groups, curves.assign_group_styles(groups), strict=True):
        x, center, lower, upper, seed_counts = aggregate_curves(group.get_curves("steps_per_life"))
        label = group.format_label(seed_counts)
        handles += axes.plot(x, center, label=label, zorder=3, **style)
        axes.fill_between(x, lower, upper, alpha=0.15, color=style["color"], linewidth=0)
    steps, lengths = np.array(list(report.BREAKOUT_STEPS_PER_LIFE.items())).T
    handles += plot_dashed(axes, steps, lengths, report.BREAKOUT_RUN.network)
    curves.format_axes(axes, "eval_score", curves.STEP_AXIS)
    axes.set_ylabel("Mean steps per life")
    styles.include_origin(axes)
    figure.set_figheight(figure.get_figheight() + add_legend(figure, handles))
