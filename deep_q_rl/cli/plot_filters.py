"""deep-q-rl plot-filters"""

import argparse
from functools import partial
from pathlib import Path

from deep_q_rl.analysis.plots import figure_io, filters
from deep_q_rl.cli import figure_flags, flags
from deep_q_rl.storage.network_file import load_network
from deep_q_rl.storage.network_selection import select_network_file
from deep_q_rl.utils.paths import expand_user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "network",
        type=Path,
        metavar="NETWORK",
        help="a network file, or a run directory",
    )
    flags.add_epoch_flag(parser)
    figure_flags.add_output_flag(parser)
    figure_flags.add_figure_flags(parser)


def run(args: argparse.Namespace) -> None:
    """Plot all first-layer filters of the network, to a file or a window."""
    path = select_network_file(expand_user_path(args.network), args.epoch)
    network = load_network(path)
    print(f"Network: {network.describe(path)}")
    draw_fn = partial(filters.draw_all_filters, network=network)
    figure_io.save_or_show(figure_flags.get_figure_options(args).apply(draw_fn), args.output)
