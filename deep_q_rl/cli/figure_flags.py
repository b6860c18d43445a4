"""The flags that the drawing commands share."""

import argparse
from pathlib import Path

from deep_q_rl.analysis.plots.figure_io import SUFFIXES_TEXT, FigureOptions
from deep_q_rl.utils.formatting import sanitize_text

_MIN_INCHES, _MAX_INCHES = 1.5, 40


def parse_size(text: str) -> tuple[float, float]:
    """Parse a width and a height in inches, such as 6.5x4."""
    try:
        width, height = map(float, text.lower().split("x"))
        if all(_MIN_INCHES <= inches <= _MAX_INCHES for inches in (width, height)):
            return width, height
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(
        f"must be WIDTHxHEIGHT, each from {_MIN_INCHES} to {_MAX_INCHES} inches, not {text!r}"
    )


def add_output_flag(parser: argparse.ArgumentParser, default: Path | None = None) -> None:
    """Add --output, whose value is the `output_path` of `save_or_show`."""
    parser.add_argument(
        "-o", "--output", type=Path, default=default, metavar="FILE",
        help=f"save the figure as {SUFFIXES_TEXT} (default: {default or 'open a window'})",
    )  # fmt: skip


def add_figure_flags(parser: argparse.ArgumentParser, figure_name: str = "the figure") -> None:
    """Add --size and --title, which apply to the figure that the help calls `figure_name`."""
    parser.add_argument(
        "--size", type=parse_size, metavar="WxH",
        help=f"width and height of {figure_name} in inches, such as 6.5x4; text keeps its size",
    )  # fmt: skip
    parser.add_argument(
        "--title", type=sanitize_text, metavar="TEXT",
        help=f'title of {figure_name}; "" removes it',
    )  # fmt: skip


def add_svg_flag(parser: argparse.ArgumentParser) -> None:
    """Add --svg, for a command that writes a directory of figures."""
    parser.add_argument("--svg", action="store_true", help="also write each figure as SVG")


def get_figure_options(args: argparse.Namespace) -> FigureOptions:
    """Return the values of the flags of `add_figure_flags`."""
    return FigureOptions(args.size, args.title)
