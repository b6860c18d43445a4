"""Score against the probability of a blank frame."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from deep_q_rl.analysis.plots import styles
from deep_q_rl.analysis.plots.figure_io import MUTED_COLOR
from deep_q_rl.analysis.plots.legends import add_legend
from deep_q_rl.analysis.titles import format_method_title, format_step_count
from deep_q_rl.evaluation.flicker_table import FlickerRow, FlickerSeries
from deep_q_rl.reference.human import BASELINES
from deep_q_rl.utils.formatting import format_game_title

_MAX_PANEL_COLUMNS = 2


def draw_flicker_scores(figure: Figure, all_series: Sequence[FlickerSeries]) -> None:
    """Draw a panel per game, with a line per series and the 95% interval of each mean."""
    roms = sorted({series[0].rom for series in all_series})
    column_count = min(len(roms), _MAX_PANEL_COLUMNS)
    row_count = -(-len(roms) // column_count)
    figure.set_size_inches(5.2 if len(roms) == 1 else 9.6, 3.2 * row_count)
    handles: list[Artist] = []
    baseline_handles: list[Artist] = []
    for index, rom in enumerate(roms, 1):
        axes = figure.add_subplot(row_count, column_count, index)
        title = format_game_title(rom)
        if len(roms) == 1:
            figure.suptitle(title)
        else:
            axes.set_title(title)
        game_series = [series for series in all_series if series[0].rom == rom]
        handles += _plot_series(axes, game_series, f"{title}: " if len(roms) > 1 else "")
        if rom in BASELINES:
            line = axes.axhline(BASELINES[rom].random, color=MUTED_COLOR, linewidth=1)
            line.set(linestyle=":", label="Random policy")
            baseline_handles = [line]
        axes.set(xlabel="Probability of a blank frame", ylabel="Mean reward")
        axes.grid()
        styles.include_origin(axes)
        axes.set_xlim(left=-0.03)
    figure.set_figheight(figure.get_figheight() + add_legend(figure, handles + baseline_handles))


def _plot_series(axes: Axes, all_series: Sequence[FlickerSeries], prefix: str) -> list[Artist]:
    """Plot the series of one game. A network's color goes to its most trained plain series."""
    all_series = sorted(
        all_series, key=lambda series: (series[0].uses_extensions, -(series[0].training_steps or 0))
    )
    first_rows = [series[0] for series in all_series]
    line_styles = styles.assign_styles(row.network for row in first_rows)
    handles: list[Artist] = []
    for series, label, style in zip(all_series, make_labels(first_rows), line_styles, strict=True):
        points = [(row.flicker, row.mean, row.half_width) for row in series]
        x, y, half_widths = np.array(points, float).T
        handles += axes.plot(x, y, label=prefix + label, zorder=3, **style)
        styles.draw_intervals(axes, x, y, half_widths, style["color"])
    return handles


def make_labels(rows: Sequence[FlickerRow]) -> list[str]:
    """Return a label such as "DQN, 6M steps" per row, with the run's name if that is ambiguous."""
    network_counts = Counter((row.rom, row.network) for row in rows)
    labels = []
    for row in rows:
        label = format_method_title(row.network)
        if row.training_steps is not None:
            label += f", {format_step_count(row.training_steps)} steps"
        is_ambiguous = row.uses_extensions or network_counts[row.rom, row.network] > 1
        labels.append(f"{label} ({row.run})" if is_ambiguous else label)
    return labels
