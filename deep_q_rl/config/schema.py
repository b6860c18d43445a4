"""Dataclass fields that each define a flag, and their validation."""

import math
import numbers
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from deep_q_rl.errors import UserError

NAME_PATTERN = r"[a-z][a-z0-9_-]{0,39}"
"""The names that users may register. They appear in file names, commands and plots."""
_ACCEPTED_TYPES: dict[Any, tuple[Any, str]] = {
    int: (numbers.Integral, "an integer"),
    float: (numbers.Real, "a number"),
    bool: (bool, "true or false"),
    str: (str, "a string"),
}


def define_field(default: Any, group: str, help: str, **metadata: Any) -> Any:
    """Return a dataclass field that is also a flag, listed under `group` in --help.

    `metadata` may hold `metavar`, `short_flag`, `default_text` (shown in place of the default),
    `choices`, `bounds` (inclusive) and `component` (the part of an algorithm that uses the field).
    With `is_extensible`, a name outside `choices` is valid too, so that a stored run can be read
    without the code that registers it.
    """
    return field(default=default, metadata={"group": group, "help": help, **metadata})


def to_flag_name(field_name: str) -> str:
    """Return the flag of a field: --max-history for max_history."""
    return "--" + field_name.replace("_", "-")


def pop_fields(config_class: Any, overrides: dict[str, Any]) -> dict[str, Any]:
    """Remove from `overrides`, and return, the values that are fields of `config_class`."""
    names = [config_field.name for config_field in fields(config_class)]
    return {name: overrides.pop(name) for name in names if name in overrides}


def validate_value(name: str, value: Any, value_type: Any, constraints: Mapping[str, Any]) -> Any:
    """Return `value` as a plain `value_type`, if it meets the `choices` and `bounds`."""
    accepted_type, description = _ACCEPTED_TYPES[value_type]
    if not isinstance(value, accepted_type) or (isinstance(value, bool) and value_type is not bool):
        raise UserError(f"{name} must be {description}, not {value!r}")
    is_new_name = constraints.get("is_extensible") and re.fullmatch(NAME_PATTERN, str(value))
    if not is_new_name and value not in constraints.get("choices", [value]):
        raise UserError(f"{name} must be one of {', '.join(constraints['choices'])}, not {value!r}")
    minimum, maximum = constraints.get("bounds", (-math.inf, math.inf))
    if "bounds" in constraints and not minimum <= value <= maximum:
        raise UserError(f"{name} must be from {minimum:,} to {maximum:,}, not {value:,}")
    return value_type(value)


@dataclass(frozen=True)
class ValidatedConfig:
    """A dataclass of `define_field` fields, which are validated on construction."""

    def __post_init__(self) -> None:
        for config_field in fields(self):
            name = config_field.name
            value = validate_value(
                to_flag_name(name), getattr(self, name), config_field.type, config_field.metadata
            )
            object.__setattr__(self, name, value)
