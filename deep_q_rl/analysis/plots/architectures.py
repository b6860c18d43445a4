"""Architecture diagrams built from Lasagne layers: Figures 1 and 2 of the report."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Rectangle

from deep_q_rl.analysis.plots.figure_io import MUTED_COLOR, TEXT_COLOR
from deep_q_rl.analysis.titles import format_network_title
from deep_q_rl.backend.theano_compat import lasagne
from deep_q_rl.networks.layers import DuelingLayer, LSTMLayer
from deep_q_rl.networks.network import Layer, Network
from deep_q_rl.networks.spec import NetworkSpec
from deep_q_rl.utils import formatting

# Lengths are in inches.
_MAX_FIGURE_WIDTH, _COLUMN_WIDTH, _STREAM_SPACING, _CHANNEL_OFFSET = 9.0, 1.3, 1.4, 0.035
_MAX_DRAWN_CHANNELS = 8
_TIMES_SIGN = "\N{MULTIPLICATION SIGN}"
_FILL_COLORS = {"Input": "#e3e3e3", "Convolution": "#cfe3f3", "Dense": "#fbe3b3", "LSTM": "#f2c4c4"}
_OUTPUT_FILL_COLOR = "#c9e8d8"
_OUTPUT_TITLES = {"Q": "Q-values", "value": "Value V", "advantages": "Advantages A"}


class DiagramNode(NamedTuple):
    """A layer in a diagram."""

    title: str
    description: str
    shape: tuple[int, ...]  # Output shape, without the batch axis.
    input_indices: tuple[int, ...]  # Indices into the list of nodes.
    depth: int  # Length of the longest path from the input.


def build_diagram_nodes(network: Network) -> list[DiagramNode]:
    """Return the nodes of `network` in topological order."""
    layers = lasagne.layers.get_all_layers(network.output)
    # The dense layer before an LSTM holds the input weights of its gates, so they share a node.
    gate_layers = [layer.input_layer for layer in layers if isinstance(layer, LSTMLayer)]
    nodes: list[DiagramNode] = []
    node_indices: dict[Layer, int] = {}
    for layer in layers:
        incomings = getattr(layer, "input_layers", None) or [getattr(layer, "input_layer", None)]
        input_indices = tuple(
            node_indices[incoming] for incoming in incomings if incoming is not None
        )
        if layer in gate_layers:
            node_indices[layer] = input_indices[0]
            continue
        node_indices[layer] = len(nodes)
        depth = max((nodes[index].depth + 1 for index in input_indices), default=0)
        shape = tuple(layer.output_shape[1:])
        nodes.append(DiagramNode(*_describe_layer(layer), shape, input_indices, depth))
    return nodes


def _describe_layer(layer: Layer) -> tuple[str, str]:
    """Return the title and description of a layer's node."""
    if isinstance(layer, lasagne.layers.InputLayer):
        return "Input", formatting.pluralize(layer.shape[1], "frame")
    if isinstance(layer, LSTMLayer):
        return "LSTM", formatting.pluralize(layer.num_units, "unit")
    if isinstance(layer, DuelingLayer):
        return _OUTPUT_TITLES[layer.name], "V + A \N{MINUS SIGN} mean(A)"
    activation = "ReLU" if layer.nonlinearity is lasagne.nonlinearities.rectify else "linear"
    if isinstance(layer, lasagne.layers.Conv2DLayer):
        filter_size = _TIMES_SIGN.join(map(str, layer.filter_size))
        filters = f"{layer.num_filters} filters, {filter_size}"
        return "Convolution", f"{filters}\nstride {layer.stride[0]}, {activation}"
    units = formatting.pluralize(layer.num_units, "unit")
    return _OUTPUT_TITLES.get(layer.name, "Dense"), f"{units}, {activation}"


def draw_architectures(figure: Figure, specs: Sequence[NetworkSpec]) -> None:
    """Draw one diagram per spec, stacked vertically."""
    networks = [Network(spec) for spec in specs]
    diagrams = [build_diagram_nodes(network) for network in networks]
    heights = [2.3 + 1.1 * any(len(node.input_indices) > 1 for node in nodes) for nodes in diagrams]
    column_count = 1 + max(node.depth for nodes in diagrams for node in nodes)
    width = min(_MAX_FIGURE_WIDTH, column_count * _COLUMN_WIDTH + 0.2)
    figure.set_layout_engine("none")
    figure.set_size_inches(width, sum(heights))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(-sum(heights), 0))
    axes.set_axis_off()
    top = 0.0
    for network, nodes, height in zip(networks, diagrams, heights, strict=True):
        spec = network.spec
        title = format_network_title(spec.network, spec.trunk)
        parameter_count = lasagne.layers.count_params(network.output)
        heading = f"{title}: {parameter_count:,} parameters with {spec.num_actions} actions"
        axes.text(0.15, top - 0.15, heading, va="top", fontsize=10, color=TEXT_COLOR)
        _draw_nodes(axes, nodes, top - height / 2 + 0.02, (width - 0.2) / column_count)
        top -= height


def _draw_nodes(axes: Axes, nodes: list[DiagramNode], center_y: float, column_width: float) -> None:
    output_points: list[tuple[float, float]] = []
    for node_index, node in enumerate(nodes):
        column = [index for index, other in enumerate(nodes) if other.depth == node.depth]
        x = 0.1 + column_width * (node.depth + 0.5)
        y = center_y + _STREAM_SPACING * ((len(column) - 1) / 2 - column.index(node_index))
        width, height = _draw_node_shape(axes, node, x, y)
        for input_index in node.input_indices:
            _draw_arrow(axes, output_points[input_index], (x - width / 2, y))
        if node.title == "LSTM":
            corners = (x + 0.07, y + height / 2), (x - 0.07, y + height / 2)
            _draw_arrow(axes, *corners, connectionstyle="arc3,rad=2.6", shrinkA=0, shrinkB=0)
            axes.text(x + 0.16, y + height / 2 + 0.1, "state", fontsize=8, color=MUTED_COLOR)
        elif len(column) == 1:
            shape = _TIMES_SIGN.join(map(str, node.shape))
            axes.text(x, y + height / 2 + 0.06, shape, ha="center", fontsize=8, color=MUTED_COLOR)
        output_points.append((x + width / 2, y))
        label_y = y - (0.58 if len(column) == 1 else 0.44)
        axes.text(x, label_y, node.title, ha="center", va="top", weight="bold", fontsize=8.5)
        axes.text(x, label_y - 0.16, node.description, ha="center", va="top", fontsize=8)


def _draw_node_shape(axes: Axes, node: DiagramNode, x: float, y: float) -> tuple[float, float]:
    """Draw feature maps as stacked squares, or a vector as a bar. Return (width, height)."""
    style: dict[str, Any] = {
        "fc": _FILL_COLORS.get(node.title, _OUTPUT_FILL_COLOR),
        "ec": TEXT_COLOR,
        "lw": 0.6,
    }
    if len(node.shape) == 1:
        height = 0.16 + 0.065 * math.log2(node.shape[0])
        axes.add_patch(Rectangle((x - 0.08, y - height / 2), 0.16, height, **style))
        return 0.16, height
    channel_count, size = min(node.shape[0], _MAX_DRAWN_CHANNELS), 0.09 * math.sqrt(node.shape[1])
    extent = size + _CHANNEL_OFFSET * (channel_count - 1)
    for channel in reversed(range(channel_count)):
        offset = channel * _CHANNEL_OFFSET - extent / 2
        axes.add_patch(Rectangle((x + offset, y + offset), size, size, **style))
    return extent, extent


def _draw_arrow(
    axes: Axes, start: tuple[float, float], end: tuple[float, float], **style: Any
) -> None:
    style = {"shrinkA": 4, "shrinkB": 4, "color": TEXT_COLOR, "linewidth": 0.8, **style}
    axes.add_patch(FancyArrowPatch(start, end, arrowstyle="-|>", mutation_scale=8, **style))
