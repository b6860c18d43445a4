"""Completes a user's overrides with defaults from a preset, an algorithm and a network."""

import difflib
import secrets
from dataclasses import fields, replace
from typing import Any

from deep_q_rl.config.algorithms import ALGORITHMS
from deep_q_rl.config.schema import to_flag_name, validate_value
from deep_q_rl.config.settings import Settings
from deep_q_rl.config.validation import validate_fields_apply, validate_training_settings
from deep_q_rl.errors import UserError
from deep_q_rl.networks.registry import get_network_entry

PRESETS: dict[str, dict[str, Any]] = {
    # Dwibedi and Vemula (2016): the defaults of Settings.
    "report": {},
    # Mnih et al. (2015), with the values of the 2015 program's run_nature.py.
    "nature": {"trunk": "nature", "epochs": 200, "steps_per_epoch": 250_000, "epsilon_start": 1.0},
    # Mnih et al. (2013), with the values of the 2015 program's run_nips.py.
    "nips": {
        "trunk": "nips",
        "initialiser": "normal",
        "epochs": 100,
        "steps_per_epoch": 50_000,
        "test_length": 10_000,
        "update_rule": "rmsprop",
        "batch_accumulator": "mean",
        "learning_rate": 0.0002,
        "rms_decay": 0.99,
        "rms_epsilon": 1e-6,
        "clip_delta": 0.0,
        "discount": 0.95,
        "epsilon_start": 1.0,
        "freeze_interval": -1,
        "update_frequency": 1,
        "replay_start_size": 100,
        "resize_method": "crop",
        "death_ends_episode": False,
        "max_start_nullops": 0,
    },
    # Modern hyperparameters that minimize the wall time to a high score.
    "fast": {
        "trunk": "nature",
        "initialiser": "orthogonal",
        "epochs": 20,
        "steps_per_epoch": 100_000,
        "test_length": 10_000,
        "epsilon_start": 1.0,
        "epsilon_min": 0.05,  # As in evaluation, so that it learns to recover from random actions.
        "epsilon_decay": 100_000,
        "max_history": 200_000,
        "replay_start_size": 10_000,
        "update_rule": "adam",
        "batch_accumulator": "mean",
        "learning_rate": 0.0002,
        "rms_epsilon": 1e-8,
        "batch_size": 64,
        "update_frequency": 16,
        "freeze_interval": 2000,
        "double": True,
        "n_step": 3,
        "num_envs": 16,
    },
}

# A preset's RMSProp hyperparameters would not work with these optimizers.
_OPTIMIZER_DEFAULTS: dict[str, dict[str, Any]] = {
    "adam": {"learning_rate": 0.0001, "rms_decay": 0.999, "rms_epsilon": 1.5e-4},
    "adadelta": {"learning_rate": 0.1, "rms_decay": 0.95, "rms_epsilon": 1e-6},
}
OPTIMIZER_HYPERPARAMETERS = ("learning_rate", "rms_decay", "rms_epsilon")

NETWORK_TYPES = {
    "nips_dnn": ("dqn", "nips", "normal"),
    "nips_cuda": ("dqn", "nips", "normal"),
    "nature_dnn": ("dqn", "nature", "he"),
    "nature_cuda": ("dqn", "nature", "he"),
    "nature_dnn_av": ("dueling", "nature", "he"),
    "nature_lstm": ("recurrent", "nature", "orthogonal"),
    "linear": ("dqn", "linear", "he"),
}
"""The 2015 program's --network-type, as a network, a trunk and an initializer."""


def expand_2015_flags(overrides: dict[str, Any]) -> dict[str, Any]:
    """Return `overrides` with `network_type` and `deterministic` translated into settings.

    Raises UserError for any other name that is not a setting.
    """
    overrides = dict(overrides)
    if "network_type" in overrides:
        network_type = validate_value(
            "--network-type", overrides.pop("network_type"), str, {"choices": NETWORK_TYPES}
        )
        network, trunk, initializer = NETWORK_TYPES[network_type]
        for name, value in ("network", network), ("trunk", trunk):
            if overrides.setdefault(name, value) != value:
                raise UserError(
                    f"--network-type {network_type} means {to_flag_name(name)} {value}, "
                    f"not {overrides[name]}"
                )
        overrides.setdefault("initialiser", initializer)
    if not validate_value("--deterministic", overrides.pop("deterministic", True), bool, {}):
        if "seed" in overrides:
            raise UserError("--deterministic false draws a random seed, so omit --seed")
        overrides["seed"] = secrets.randbits(32)
    field_names = [field.name for field in fields(Settings)]
    for name in overrides.keys() - field_names:
        nearest_name = difflib.get_close_matches(name, field_names, n=1, cutoff=0)[0]
        raise UserError(f"there is no setting {name!r}; the nearest is {nearest_name!r}")
    return overrides


def get_defaults(
    algorithm: str, preset: str, network: str, update_rule: str | None = None
) -> dict[str, Any]:
    """Return the values that replace the field defaults of Settings.

    The network's take precedence over the algorithm's, and those over the preset's. Optimizer
    hyperparameters are kept only if they suit `update_rule`, the user's choice of optimizer.
    """
    network_entry = get_network_entry(network)
    network_defaults = dict(network_entry.defaults)
    if update_rule and network_defaults.get("update_rule", update_rule) != update_rule:
        for name in "update_rule", *OPTIMIZER_HYPERPARAMETERS:
            network_defaults.pop(name, None)
    defaults = {**PRESETS[preset], **ALGORITHMS[algorithm].defaults, **network_defaults}
    if network_entry.default_trunk != Settings.trunk:
        defaults.setdefault("trunk", network_entry.default_trunk)
    default_rule = defaults.get("update_rule", Settings.update_rule)
    if update_rule in (None, default_rule):
        return _OPTIMIZER_DEFAULTS.get(default_rule, {}) | defaults
    return defaults | _OPTIMIZER_DEFAULTS.get(str(update_rule), {})


def resolve_settings(**overrides: Any) -> Settings:
    """Return validated settings: `overrides` on top of the defaults that they select."""
    overrides = expand_2015_flags(overrides)
    requested = Settings(**overrides)
    # A field at its default is accepted anywhere, because settings.json lists every field.
    changed_fields = requested.get_differing_fields(Settings())
    validate_fields_apply(requested, changed_fields)
    overrides = {name: overrides[name] for name in overrides if requested.is_field_used(name)}
    defaults = get_defaults(
        requested.algorithm, requested.preset, requested.network, overrides.get("update_rule")
    )
    settings = Settings(**defaults | overrides)
    if "anneal_steps" not in overrides:
        settings = replace(settings, anneal_steps=settings.default_anneal_steps)
    validate_training_settings(settings, changed_fields)
    return settings
