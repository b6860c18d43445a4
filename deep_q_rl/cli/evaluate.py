"""deep-q-rl evaluate"""

import argparse
import json
from collections.abc import Collection
from dataclasses import asdict
from typing import Any

from deep_q_rl.cli import flags
from deep_q_rl.config import RuntimeOptions, Settings
from deep_q_rl.evaluation import loader
from deep_q_rl.evaluation.api import EvaluationResult, evaluate
from deep_q_rl.evaluation.protocols import PROTOCOLS, EvaluationProtocol
from deep_q_rl.storage.network_file import describe_network


def add_model_arguments(parser: argparse.ArgumentParser, protocol_fields: list[str] | None) -> None:
    """Add the arguments shared with `watch`. `protocol_fields=None` adds every protocol flag."""
    parser.add_argument(
        "source",
        metavar="NETWORK_OR_RUN",
        help="a network file (.npz, or .pkl from 2015), or a run directory",
    )
    flags.add_epoch_flag(parser)
    parser.add_argument(
        "--protocol",
        type=str.lower,
        default="report",
        metavar="|".join(PROTOCOLS),
        help="report: no-op starts, 125,000 steps. nature: no-op starts, 30 games of at most "
        "5 minutes. sticky: sticky actions, 30 games (default: report)",
    )
    flags.add_flags(parser, EvaluationProtocol, only=protocol_fields)
    add_setting_flags(parser, loader.SETTING_NAMES)


def add_setting_flags(parser: argparse.ArgumentParser, setting_names: Collection[str]) -> None:
    """Add the flags that override `setting_names` in a network file, and the runtime options."""
    default_texts = {
        "rom": "from the file; required for a .pkl",
        "resize_method": "from the file; required for a .pkl",
        "frame_skip": "from the file; 4 for a .pkl",
        "color_averaging": "from the file; false for a .pkl",
        "flicker": "from the file; 0 for a .pkl",
    }
    flags.add_flags(parser, Settings, default_texts, only=setting_names)
    flags.add_flags(parser, RuntimeOptions, only=loader.OPTION_NAMES)


def get_model_overrides(args: argparse.Namespace) -> dict[str, Any]:
    """Return what the user set through the flags of `add_model_arguments`."""
    overrides: dict[str, Any] = {"epoch": args.epoch}
    for config_class in EvaluationProtocol, Settings, RuntimeOptions:
        overrides |= flags.get_overrides(args, config_class)
    return overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the subcommand's arguments."""
    parser.usage = "%(prog)s NETWORK_OR_RUN [FLAGS]"
    add_model_arguments(parser, None)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(args: argparse.Namespace) -> None:
    """Evaluate the network and print the result."""
    result = evaluate(args.source, args.protocol, **get_model_overrides(args))
    print(json.dumps(asdict(result)) if args.json else _format_result(result))


def _format_result(result: EvaluationResult) -> str:
    protocol, scores = result.protocol, result.scores
    averaging_text = "on" if result.color_averaging else "off"
    flicker_text = f", flicker {result.flicker:g}" if result.flicker else ""
    interval_text = "no interval for a single game"
    if result.interval:
        interval_text = "95% interval {:,.1f} to {:,.1f}".format(*result.interval)
    normalized_text = f"no human score is published for {result.rom}"
    if result.human_normalised is not None:
        normalized_text = f"{result.human_normalised:.1%} (agent / human: {result.human_ratio:.1%})"
    rows = {
        "Network": describe_network(
            result.network_file, result.network, result.trunk, result.training_steps
        ),
        "Game": f"{result.rom}, resize method {result.resize_method}, "
        f"frame skip {result.frame_skip}, color averaging {averaging_text}{flicker_text}",
        "Protocol": f"{result.protocol_name}{' (changed)' * result.protocol_changed}: "
        f"epsilon {protocol.epsilon:g}, up to {protocol.max_start_nullops} no-ops, "
        f"sticky actions {protocol.repeat_action_probability:g}, seed {result.seed}",
        "Games": f"{len(scores):,} in {sum(result.game_steps):,} steps; "
        f"{result.truncated_games:,} truncated at {protocol.max_frames:,} frames",
        "Mean score": f"{result.mean:,.1f} ({interval_text})",
        "Range": f"{min(scores):,} to {max(scores):,}",
        "Human-normalized": normalized_text,
    }
    return "\n".join(f"{label:<18}{text}" for label, text in rows.items())
