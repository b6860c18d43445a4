"""The deep-q-rl command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from deep_q_rl.cli.flags import StoreOnceAction
from deep_q_rl.errors import UserError
from deep_q_rl.utils.user_modules import import_user_modules

COMMANDS = {
    "train": "train an agent, or resume a run",
    "sweep": "train a grid of games, networks and seeds, locally or on a SLURM cluster",
    "status": "show the progress of each run of a sweep",
    "compare": "train DQN, A3C, PPO and the fast preset for equal wall time",
    "evaluate": "score a network over full games",
    "flicker": "score networks as more of their frames are blank, and plot the scores",
    "watch": "show a network playing, or record it",
    "report": "draw the report's figures, and a page that compares runs with it",
    "plot-results": "plot a run's score and mean Q against epoch",
    "plot-filters": "plot a network's first-layer filters",
    "benchmark": "time training on this machine",
    "parity": "check a device's arithmetic against independent implementations",
}
_SIGINT_EXIT_STATUS = 130


class _Parser(argparse.ArgumentParser):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        for action_name in None, "store":
            self.register("action", action_name, StoreOnceAction)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message} (see {self.prog} --help)\n")


def main(arguments: Sequence[str] | None = None, **defaults: Any) -> int:
    """Run a command and return its exit status. `defaults` come from a run script."""
    try:
        return _run_command(list(sys.argv[1:] if arguments is None else arguments), defaults)
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except MemoryError as error:
        cause = str(error) or "an allocation failed"
        print(f"error: out of memory ({cause}); free some, or raise its limit", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _SIGINT_EXIT_STATUS


def _import_user_files(paths: Sequence[str]) -> None:
    if paths:  # Configure Theano first, so that the files can import it, and Lasagne, directly.
        importlib.import_module("deep_q_rl.backend.theano_compat")
    import_user_modules(paths)


def _run_command(arguments: list[str], defaults: dict[str, Any]) -> int:
    # The user's modules come first, because what they register appears in the help.
    import_parser = _Parser(prog="deep-q-rl", add_help=False, allow_abbrev=False)
    import_parser.add_argument(
        "--import",
        dest="import_paths",
        action="append",
        default=[],
        metavar="FILE.py",
        help="run this Python file first, to register custom networks; repeatable",
    )
    import_paths = import_parser.parse_known_args(arguments)[0].import_paths
    _import_user_files(import_paths)

    parser = _Parser(prog="deep-q-rl", description="Deep Q-learning on Atari games.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(
            name, help=summary, description=description, parents=[import_parser]
        )
        if arguments[:1] == [name]:  # Each command imports only what it needs.
            module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
            command.set_defaults(defaults=defaults, arguments=arguments)
            module.add_arguments(command)
    args = parser.parse_args(arguments)
    _import_user_files(args.import_paths)  # An abbreviated flag is recognized only now.
    return int(module.run(args) or 0)
