"""A legend below a figure's panels, in as many columns as its width allows."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

# Approximate dimensions at the legend's font size of 8 points.
_CHARACTER_INCHES, _HANDLE_INCHES, _LINE_INCHES = 0.061, 0.5, 0.175
_MAX_LINE_LENGTH = 64


def add_legend(figure: Figure, handles: Sequence[Artist]) -> float:
    """Add one entry per handle, where it covers no data. Return the legend's height in inches."""
    if not handles:
        return 0.0
    width = figure.get_figwidth()
    line_length = min(int((width - _HANDLE_INCHES) / _CHARACTER_INCHES), _MAX_LINE_LENGTH)
    labels = [textwrap.wrap(str(handle.get_label()), line_length) or [" "] for handle in handles]
    columns = _split_into_columns(labels, width)
    legend = figure.legend(
        handles,
        [" "] * len(handles),  # Matplotlib 3.9 omits a label that starts with an underscore.
        loc="outside lower center",
        ncols=len(columns),
        handlelength=2.2,
        columnspacing=1.4,
    )
    for text, lines in zip(legend.get_texts(), labels, strict=True):
        text.set_text("\n".join(lines))
    return _LINE_INCHES * max(sum(map(len, column)) for column in columns)


def refit_legend(figure: Figure) -> None:
    """Rebuild the legend of `add_legend` for the figure's current width."""
    for legend in list(figure.legends):
        handles = [handle for handle in legend.legend_handles if handle is not None]
        for handle, text in zip(handles, legend.get_texts(), strict=True):
            handle.set_label(text.get_text())
        legend.remove()
        add_legend(figure, handles)


def _split_into_columns(labels: Sequence[list[str]], width: float) -> list[list[list[str]]]:
    """Split `labels` as Matplotlib does, into the fewest rows that fit in `width` inches."""
    for row_count in range(1, len(labels) + 1):
        index_groups = np.array_split(np.arange(len(labels)), -(-len(labels) // row_count))
        columns = [[labels[index] for index in indices] for indices in index_groups]
        lengths = [max(len(line) for lines in column for line in lines) for column in columns]
        if sum(lengths) * _CHARACTER_INCHES + len(columns) * _HANDLE_INCHES <= width:
            break
    return columns
