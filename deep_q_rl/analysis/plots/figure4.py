"""The report's Figure 4: with our runs alone, and with the report's logs beside them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from deep_q_rl.analysis.plots import curves, styles
from deep_q_rl.analysis.plots.figure_io import draw_placeholder
from deep_q_rl.analysis.plots.legends import add_legend
from deep_q_rl.analysis.plots.reference_curves import plot_longer_epochs
from deep_q_rl.analysis.run_metrics import Curve
from deep_q_rl.analysis.seed_groups import SeedGroup
from deep_q_rl.analysis.titles import format_method_title
from deep_q_rl.reference import report
from deep_q_rl.utils.formatting import format_game_title

_EPOCH_AXIS = curves.make_epoch_axis(report.STEPS_PER_EPOCH)


class PanelGroups(NamedTuple):
    """The groups of one game. `secondary` ones are thin lines in their network's color."""

    main: Sequence[SeedGroup]
    secondary: Sequence[SeedGroup] = ()


def draw_figure_4(figure: Figure, groups: Sequence[SeedGroup]) -> None:
    """Draw only `groups`, in the layout of the report's Figure 4 and in the report's epochs."""
    figure.set_size_inches(9.6, 3.3)
    groups = [
        group
        for group in groups
        if group.first_run.rom in report.GAMES and group.get_curves("eval_score")
    ]
    networks_by_label = {
        group.label: group.first_run.network for group in curves.sort_by_color_priority(groups)
    }
    styles_by_label = _assign_styles_by_label(networks_by_label)
    handles: list[Artist] = []
    for rom, axes in zip(report.GAMES, figure.subplots(1, 2), strict=True):
        axes.set_title(f"{format_game_title(rom)}: mean reward vs epoch")
        if game_groups := [group for group in groups if group.first_run.rom == rom]:
            handles += _plot_groups(axes, game_groups, styles_by_label)
            styles.include_origin(axes)
        else:
            draw_placeholder(axes, f"No {format_game_title(rom)} run has been evaluated yet")
    figure.set_figheight(figure.get_figheight() + add_legend(figure, _deduplicate(handles)))


def draw_side_by_side(figure: Figure, panels: Mapping[str, PanelGroups]) -> None:
    """Draw a row per game: the report's logs on the left and `panels[rom]` on the right.

    A group has the color of the report's curve if its label is that network's title.
    """
    figure.set_size_inches(6.5, 4.5)
    networks_by_label = {format_method_title(network): network for network in report.NETWORKS}
    extra_labels = [group.label for panel in panels.values() for group in panel.main]
    styles_by_label = _assign_styles_by_label(dict.fromkeys(extra_labels, "") | networks_by_label)
    handles: list[Artist] = [
        Line2D([], [], label=label, **styles_by_label[label]) for label in networks_by_label
    ]
    bar_handles = []
    rows = figure.subplots(2, 2, sharex="row", sharey="row")
    for rom, (report_axes, our_axes) in zip(report.GAMES, rows, strict=True):
        for run in (run for run in report.RUNS if run.rom == rom):
            epochs, scores = np.array(list(run.scores.items())).T
            is_plotted = epochs <= run.last_plotted_epoch
            style = styles_by_label[format_method_title(run.network)]
            report_axes.plot(epochs[is_plotted], scores[is_plotted], **style)
        handles += _plot_groups(our_axes, panels[rom].main, styles_by_label)
        for group in panels[rom].secondary:
            color = styles.NETWORK_COLORS[group.first_run.network]
            seed_curves = [
                Curve(x / _EPOCH_AXIS.divisor, y) for x, y in group.get_curves("eval_score")
            ]
            curves.draw_seeds(our_axes, seed_curves, color)
            curves.draw_eval_intervals(our_axes, group, _EPOCH_AXIS, color, is_main=False)
        if not panels[rom].main:
            our_axes.text(0.5, 0.5, "No evaluation yet", ha="center", transform=our_axes.transAxes)
        curves.format_axes(report_axes, "eval_score", _EPOCH_AXIS)
        report_axes.set(title=f"{format_game_title(rom)}: the report", xlabel="Epoch")
        our_axes.set(title=f"{format_game_title(rom)}: ours", ylabel="")
        our_axes.tick_params(labelleft=True)
        styles.include_origin(report_axes)
        bar_handles += plot_longer_epochs(report_axes, rom, report.STEPS_PER_EPOCH)
    legend_height = add_legend(figure, _deduplicate(handles) + bar_handles)
    figure.set_figheight(figure.get_figheight() + legend_height)


def _assign_styles_by_label(networks_by_label: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    line_styles = styles.assign_styles(networks_by_label.values())
    return dict(zip(networks_by_label, line_styles, strict=True))


def _plot_groups(
    axes: Axes,
    groups: Sequence[SeedGroup],
    styles_by_label: Mapping[str, dict[str, Any]],
) -> list[Artist]:
    """Plot without seed counts in the labels, because both games share the legend."""
    line_styles = [styles_by_label[group.label] | {"label": group.label} for group in groups]
    return curves.plot_groups(axes, groups, "eval_score", _EPOCH_AXIS, line_styles)


def _deduplicate(handles: Iterable[Artist]) -> list[Artist]:
    return list({handle.get_label(): handle for handle in handles}.values())
