"""Creates command-line flags from the fields of a config dataclass."""

import argparse
from collections.abc import Callable, Collection, Mapping
from dataclasses import Field, fields
from typing import Any

from deep_q_rl.config.schema import to_flag_name

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class StoreOnceAction(argparse.Action):
    """Replaces argparse's `store`, which silently keeps only the last value of a repeated flag.

    A flag that takes a list accumulates its values. Any other can repeat only the same value.
    """

    _stored_value: Any = None

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        if self._stored_value is not None:
            if self.nargs in ("+", "*"):
                values = [*self._stored_value, *values]
            elif values != self._stored_value:
                raise argparse.ArgumentError(
                    self, f"given twice, as {self._stored_value} and as {values}"
                )
        self._stored_value = values
        setattr(namespace, self.dest, values)


def parse_bool(text: str) -> bool:
    """Parse true, yes or 1, or false, no or 0, in any letter case."""
    if text.lower() not in _BOOLEANS:
        raise argparse.ArgumentTypeError(f"must be true or false, not {text!r}")
    return _BOOLEANS[text.lower()]


def parse_int(text: str) -> int:
    """Parse an integer, also when it is written as 1e6 or 1_000_000."""
    try:
        if float(text).is_integer():
            return int(float(text))
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be an integer, not {text!r}")


BOOL_FLAG_KWARGS: dict[str, Any] = {
    "type": parse_bool,
    "nargs": "?",
    "const": True,
    "metavar": "true|false",
}


def get_value_parser(field: Field[Any]) -> Callable[[str], Any]:
    """Return the function that converts command-line text to a value of `field`."""
    if "choices" in field.metadata:
        return str.lower
    parsers: dict[Any, Any] = {int: parse_int, bool: parse_bool}
    return parsers.get(field.type, field.type)


def add_flags(
    parser: argparse.ArgumentParser,
    config_class: Any,
    defaults: Mapping[str, Any] | None = None,
    only: Collection[str] | None = None,
) -> dict[str, Any]:
    """Add a flag for each field, or for `only` those, and return the argument groups by title.

    The help shows `defaults` in place of the fields' own. A flag that the user omits is absent
    from the parsed arguments.
    """
    groups: dict[str, Any] = {}
    for field in fields(config_class):
        if only is not None and field.name not in only:
            continue
        metadata = field.metadata
        if metadata["group"] not in groups:
            groups[metadata["group"]] = parser.add_argument_group(metadata["group"])
        default = (defaults or {}).get(field.name, metadata.get("default_text", field.default))
        default_text = f"{default:,}" if type(default) is int else str(default).lower() or "none"
        metavar = "|".join(metadata.get("choices", [])) or metadata.get("metavar")
        parser_kwargs = {"type": get_value_parser(field), "metavar": metavar}
        groups[metadata["group"]].add_argument(
            *filter(None, [metadata.get("short_flag"), to_flag_name(field.name)]),
            default=argparse.SUPPRESS,
            help=f"{metadata['help']} (default: {default_text})",
            **BOOL_FLAG_KWARGS if field.type is bool else parser_kwargs,
        )
    return groups


def add_epoch_flag(
    parser: argparse._ActionsContainer, directory_text: str = "a run directory"
) -> None:
    """Add --epoch, which selects one of the networks in the directory that the help names."""
    parser.add_argument(
        "--epoch",
        default="last",
        metavar="N|best|last",
        help=f"in {directory_text}: the network of this epoch, of the epoch with the highest "
        "evaluation score, or the newest weights (default: last)",
    )


def get_overrides(args: argparse.Namespace, config_class: Any) -> dict[str, Any]:
    """Return the values of the flags of `config_class` that the user passed."""
    names = [field.name for field in fields(config_class)]
    return {name: getattr(args, name) for name in names if name in args}
