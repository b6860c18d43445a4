"""Registers users' own networks. Importing this module does not load Theano."""

import re
from collections.abc import Callable
from typing import Any

from deep_q_rl.config.algorithms import ALGORITHMS
from deep_q_rl.config.schema import NAME_PATTERN
from deep_q_rl.errors import UserError
from deep_q_rl.networks.registry import (
    CUSTOM,
    NETWORKS,
    RECURRENT_DEFAULTS,
    NetworkBuilder,
    NetworkEntry,
)


def register_network(
    name: str, *, recurrent: bool = False
) -> Callable[[NetworkBuilder], NetworkBuilder]:
    """Return a decorator that registers `build(input_layer, num_actions)` as `--network name`.

    `input_layer` outputs float32 pixels in [0, 1], shape (None, phi_length, 84, 84). The builder
    returns the Lasagne layer of Q-values, shape (None, num_actions). A network that contains a
    `RecurrentCellLayer` needs `recurrent=True`, and is trained on sequences.
    """
    if not isinstance(name, str) or not re.fullmatch(NAME_PATTERN, name):
        raise UserError(
            'use @register_network("name") with up to 40 lowercase letters, digits, - and _, '
            f"starting with a letter; got {name!r}"
        )
    if name in ALGORITHMS or (name in NETWORKS and not NETWORKS[name].builder):
        raise UserError(f"cannot register {name!r}: it names a built-in network or algorithm")

    def register(builder: NetworkBuilder) -> NetworkBuilder:
        # A notebook's cells run in __main__, and a reloaded module defines the same function.
        if name in NETWORKS and getattr(builder, "__module__", "") != "__main__":
            previous_name = _get_qualified_name(NETWORKS[name].builder)
            if previous_name != _get_qualified_name(builder):
                raise UserError(f"cannot register {name!r} twice: {previous_name} has that name")
        defaults: dict[str, Any] = RECURRENT_DEFAULTS if recurrent else {}
        defaults = defaults | {"trunk": CUSTOM, "initialiser": CUSTOM}
        NETWORKS[name] = NetworkEntry(
            "", name, defaults=defaults, is_recurrent=recurrent, builder=builder
        )
        return builder

    return register


def _get_qualified_name(builder: Any) -> str:
    builder = getattr(builder, "func", builder)  # A functools.partial has no name of its own.
    return f"{builder.__module__}.{getattr(builder, '__qualname__', type(builder).__name__)}"
