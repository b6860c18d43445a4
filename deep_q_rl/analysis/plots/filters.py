"""Plots of the first convolutional layer's filters: Figure 5 of the report."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from deep_q_rl.analysis.titles import format_network_title
from deep_q_rl.errors import UserError
from deep_q_rl.storage.network_file import SavedNetwork
from deep_q_rl.utils import formatting

_FILTERS_PER_PANEL = 8
_NUM_SELECTED_FILTERS = 4  # As in the report's Figure 5.


def get_first_layer_filters(network: SavedNetwork) -> np.ndarray:
    """Return float32 weights of shape (num_filters, num_frames, height, width), oldest frame first.

    They are the first parameter, so a custom network need not be built.
    """
    spec, first_weights = network.spec, network.weights[:1]
    if not any(array.ndim == 4 and array.shape[1] == spec.phi_length for array in first_weights):
        raise UserError(
            f"{format_network_title(spec.network, spec.trunk)} has no filters to plot: its first "
            "layer with weights is not a convolution of the frames"
        )
    return first_weights[0]


def tile_filters(filters: np.ndarray) -> np.ndarray:
    """Tile (num_filters, num_frames, height, width) weights into a 2D image.

    The image has a row of tiles per filter and a column per frame, separated by one pixel of NaN.
    Each filter is min-max scaled to [0, 1].
    """
    minimum = filters.min(axis=(1, 2, 3), keepdims=True)
    span = np.ptp(filters, axis=(1, 2, 3), keepdims=True)
    scaled = np.divide(filters - minimum, span, out=np.full(filters.shape, 0.5), where=span > 0)
    padded = np.pad(scaled, [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=np.nan)
    return np.block([list(frames) for frames in padded])[:-1, :-1]


def select_highest_variance_filters(filters: np.ndarray) -> list[tuple[int, int]]:
    """Return (filter_index, frame_index) of the four filters that vary most within one frame."""
    stds = filters.std(axis=(2, 3))
    filter_indices = np.argsort(-stds.max(axis=1), kind="stable")[:_NUM_SELECTED_FILTERS]
    return [(int(index), int(stds[index].argmax())) for index in filter_indices]


def draw_highest_variance_filters(figure: Figure, network: SavedNetwork) -> None:
    """Draw the four filters that `select_highest_variance_filters` selects, one frame of each."""
    filters = get_first_layer_filters(network)
    figure.set_size_inches(5.4, 1.85)
    figure.suptitle(_format_title(network), fontsize=10, wrap=True)
    panels = figure.subplots(1, _NUM_SELECTED_FILTERS)
    selection = select_highest_variance_filters(filters)
    for axes, (filter_index, frame_index) in zip(panels, selection, strict=True):
        _draw_image(axes, filters[filter_index, frame_index])
        axes.set(xticks=[], yticks=[], xlabel=f"Filter {filter_index + 1}, frame {frame_index + 1}")


def draw_all_filters(figure: Figure, network: SavedNetwork) -> None:
    """Draw every first-layer filter, eight per panel."""
    filters = get_first_layer_filters(network)
    filter_count, frame_count, height, width = filters.shape
    panel_count = math.ceil(filter_count / _FILTERS_PER_PANEL)
    figure.set_size_inches(min(max(panel_count * (0.4 * frame_count + 0.5), 5.4), 16), 4.2)
    figure.suptitle(_format_title(network), fontsize=10, wrap=True)
    row_centers = np.arange(_FILTERS_PER_PANEL) * (height + 1) + (height - 1) / 2
    column_centers = np.arange(frame_count) * (width + 1) + (width - 1) / 2
    for panel_index, axes in enumerate(figure.subplots(1, panel_count, squeeze=False)[0]):
        start = panel_index * _FILTERS_PER_PANEL
        filter_indices = np.arange(filter_count)[start : start + _FILTERS_PER_PANEL]
        _draw_image(axes, tile_filters(filters[filter_indices]), 0, 1)
        axes.set_yticks(row_centers[: len(filter_indices)], map(str, filter_indices + 1))
        axes.set_xticks(column_centers, map(str, range(1, frame_count + 1)))
        axes.set(xlabel="Frame, oldest first" if frame_count > 1 else "Frame")
    figure.axes[0].set_ylabel("Filter")


def _draw_image(
    axes: Axes, image: np.ndarray, vmin: float | None = None, vmax: float | None = None
) -> None:
    axes.imshow(image, cmap="gray", vmin=vmin, vmax=vmax, interpolation="nearest")
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)


def _format_title(network: SavedNetwork) -> str:
    title = format_network_title(network.spec.network, network.spec.trunk)
    if network.env_config:  # A 2015 file records neither its step count nor its ROM.
        game_title = formatting.format_game_title(network.env_config.rom)
        title += f", {network.steps:,} steps of {game_title}"
    return f"First-layer filters: {title}"
