"""Line colors, markers and axis limits that the charts share."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

# The hues of the report's Figure 4, in colorblind-safe shades.
NETWORK_COLORS = {"dqn": "#e69f00", "recurrent": "#c1272d", "dueling": "#0072b2"}
_FALLBACK_COLORS = ["#009e73", "#7b4fa3", "#8c564b", "#e377c2", "#444444", "#17becf"] + [
    colormaps["tab20b"](index * 7 % 20) for index in range(20)
]
_MARKERS = "osD^v"


def assign_styles(networks: Iterable[str]) -> list[dict[str, Any]]:
    """Give the first occurrence of each key of NETWORK_COLORS its color, and others a fallback."""
    unused_colors = dict(NETWORK_COLORS)
    fallbacks = (
        (color, marker) for marker in itertools.cycle(_MARKERS) for color in _FALLBACK_COLORS
    )
    pairs = [
        (unused_colors.pop(network), "o") if network in unused_colors else next(fallbacks)
        for network in networks
    ]
    return [
        {"color": color, "marker": marker, "markersize": 2.8, "linewidth": 1.4}
        for color, marker in pairs
    ]


def draw_intervals(
    axes: Axes, x: Any, y: Any, half_widths: Any, color: Any, alpha: Any = 1
) -> None:
    """Draw a vertical bar from y - half_width to y + half_width at each x. NaN draws no bar."""
    axes.vlines(
        x, y - half_widths, y + half_widths, color=color, alpha=alpha, linewidth=0.8, zorder=2.5
    )


def include_origin(axes: Axes) -> None:
    """Start the x axis at 0, and the y axis too unless a line has a negative value."""
    has_negative_value = any((np.asarray(line.get_ydata()) < 0).any() for line in axes.lines)
    axes.update_datalim([(0, 0)], updatey=not has_negative_value)
    axes.autoscale_view()
    axes.set_xlim(left=0)
    if not has_negative_value:
        axes.set_ylim(bottom=0)
