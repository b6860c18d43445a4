"""deep-q-rl train"""

import argparse
from typing import Any

import deep_q_rl
from deep_q_rl.cli import flags
from deep_q_rl.config import PRESETS, RuntimeOptions, Settings
from deep_q_rl.config.algorithms import ALGORITHMS, DEFAULT_ALGORITHM
from deep_q_rl.config.presets import NETWORK_TYPES, get_defaults
from deep_q_rl.config.schema import to_flag_name
from deep_q_rl.config.settings import NETWORK, RUN
from deep_q_rl.errors import UserError
from deep_q_rl.networks.registry import NETWORKS
from deep_q_rl.storage.network_selection import LAST, select_network_file
from deep_q_rl.utils.paths import expand_user_path

SIGNAL_EXIT_BASE = 128
"""A command that a signal stopped exits with this plus the signal's number, as in a shell."""


def _preparse_selectors(arguments: list[str], script_defaults: dict[str, Any]) -> dict[str, Any]:
    """Return the algorithm, preset and network, which determine the defaults that --help shows.

    Invalid values are left for the real parser to reject.
    """
    pre_parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    choices: dict[str, Any] = {"algorithm": ALGORITHMS, "preset": PRESETS, "network": NETWORKS}
    for name in choices:
        pre_parser.add_argument(to_flag_name(name), nargs="?", type=str.lower)
    return {
        name: value if value in choices[name] else script_defaults.get(name, vars(Settings)[name])
        for name, value in vars(pre_parser.parse_known_args(arguments)[0]).items()
    }


def add_nn_file_epoch_flag(groups: dict[str, Any]) -> None:
    """Add --epoch to the groups of Settings' flags. Without it, argparse would read --epochs."""
    flags.add_epoch_flag(groups[NETWORK], "the run directory of --nn-file")


def apply_nn_file_epoch_flag(args: argparse.Namespace) -> None:
    """Replace `args.nn_file` with the network file that --epoch selects."""
    if args.epoch == LAST:
        return
    if not getattr(args, "nn_file", ""):
        raise UserError(
            f"--epoch {args.epoch} selects a network in --nn-file RUN_DIR, which is not given; "
            "the length of a run is --epochs"
        )
    args.nn_file = str(select_network_file(expand_user_path(args.nn_file), args.epoch))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    script_defaults = parser.get_default("defaults")
    selectors = _preparse_selectors(parser.get_default("arguments"), script_defaults)
    source = "preset" if selectors["algorithm"] == DEFAULT_ALGORITHM else "algorithm"
    parser.usage = "%(prog)s [FLAGS]\n       %(prog)s --resume RUN_DIR [--epochs N]"
    parser.epilog = (
        "A step is one action of the agent. The defaults shown are those of "
        f"{to_flag_name(source)} {selectors[source]}; pass another --preset, --algorithm or "
        "--network with --help to see its own."
    )
    shown_defaults = get_defaults(**selectors) | script_defaults | {source: selectors[source]}
    groups = flags.add_flags(parser, Settings, shown_defaults)
    add_nn_file_epoch_flag(groups)
    run_group = groups[RUN]
    run_group.add_argument(
        "--run-dir", metavar="DIR", help="the run directory (default: a new one in results/runs)"
    )
    run_group.add_argument("--resume", metavar="RUN_DIR", help="resume this run")
    run_group.add_argument(
        "--settings", metavar="FILE", help="repeat the run of this settings.json; flags override it"
    )
    flags.add_flags(parser, RuntimeOptions)

    legacy_group = parser.add_argument_group(
        "flags of the 2015 program", argument_default=argparse.SUPPRESS
    )
    legacy_group.add_argument(
        "--network-type",
        metavar="TYPE",
        help=f"a network, trunk and initializer in one: {', '.join(NETWORK_TYPES)}",
    )
    legacy_group.add_argument(
        "--deterministic",
        **flags.BOOL_FLAG_KWARGS,
        help="false draws a random seed (default: true)",
    )
    legacy_group.add_argument(
        "--cudnn_deterministic",
        **flags.BOOL_FLAG_KWARGS,
        help="no effect: every device is deterministic",
    )


def run(args: argparse.Namespace) -> int:
    apply_nn_file_epoch_flag(args)
    overrides = flags.get_overrides(args, Settings) | flags.get_overrides(args, RuntimeOptions)
    overrides |= {
        name: getattr(args, name) for name in ("network_type", "deterministic") if name in args
    }
    if args.resume is None:
        result = deep_q_rl.train(
            run_dir=args.run_dir, defaults=args.defaults, settings=args.settings, **overrides
        )
    elif args.run_dir is not None:
        raise UserError("--resume names the run directory, so omit --run-dir")
    elif args.settings is not None:
        raise UserError("--resume uses the run's own settings, so omit --settings")
    else:
        result = deep_q_rl.resume(args.resume, **overrides)
    return SIGNAL_EXIT_BASE + result.signal if result.signal and not result.finished else 0
