"""The values of `--network`. Importing this module does not load Theano."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from deep_q_rl.errors import UserError

ACTOR_CRITIC = "actor-critic"
CUSTOM = "custom"
"""The `trunk` and the `initialiser` of a custom network, whose builder defines both."""

NetworkBuilder = Callable[[Any, int], Any]
"""Maps a Lasagne InputLayer and the number of actions to the layer of Q-values."""


@dataclass(frozen=True)
class NetworkEntry:
    """What the package knows about a network without building it.

    A built-in network has a `head_builder`: the "module:function" path of a function with the
    signature of `build_dqn_head`. A custom network has a `builder` instead. `defaults` replace a
    preset's settings, and `default_trunk` applies where the preset names no trunk.
    """

    head_builder: str
    title: str
    default_trunk: str = "nips"
    defaults: Mapping[str, Any] = field(default_factory=dict)
    is_recurrent: bool = False
    is_actor_critic: bool = False
    has_two_streams: bool = False
    allows_linear_trunk: bool = False
    builder: NetworkBuilder | None = None


# The report does not say how its recurrent network was trained. docs/training.md has the reasons.
RECURRENT_DEFAULTS = {
    "phi_length": 1,
    "initialiser": "orthogonal",
    "batch_size": 8,
    "update_frequency": 16,
    "double": False,
    "update_rule": "adam",
    "learning_rate": 0.0001,
    "rms_decay": 0.999,
    "rms_epsilon": 1e-8,
}
_HEADS = "deep_q_rl.networks.heads"

NETWORKS = {
    "dqn": NetworkEntry(f"{_HEADS}:build_dqn_head", "DQN", allows_linear_trunk=True),
    "recurrent": NetworkEntry(
        f"{_HEADS}:build_recurrent_head",
        "Recurrent",
        "nature",
        RECURRENT_DEFAULTS,
        is_recurrent=True,
    ),
    "dueling": NetworkEntry(
        f"{_HEADS}:build_dueling_head", "Dueling", "nature", has_two_streams=True
    ),
    ACTOR_CRITIC: NetworkEntry(
        f"{_HEADS}:build_actor_critic_head", "Actor-critic", is_actor_critic=True
    ),
}


def get_network_entry(name: str) -> NetworkEntry:
    """Return the entry of `name`. Raises a UserError if it is not registered."""
    if name not in NETWORKS:
        raise UserError(
            f"--network {name} is not one of {', '.join(NETWORKS)}; for a network of your own, "
            "add --import FILE.py with the file that registers it"
        )
    return NETWORKS[name]


def list_q_networks() -> list[str]:
    """Return the names of the networks that output Q-values."""
    return [name for name, entry in NETWORKS.items() if not entry.is_actor_critic]
