"""Expands a sweep's parameter grid into run specifications."""

import hashlib
import itertools
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from deep_q_rl.config import Settings
from deep_q_rl.config.schema import to_flag_name
from deep_q_rl.errors import UserError
from deep_q_rl.networks.registry import NETWORKS
from deep_q_rl.storage.overrides import build_settings, normalize_overrides

_BASE_NAME_FIELDS = {"experiment_prefix", "rom", "algorithm", "network", "seed"}
_NAME_SUFFIX_PATTERN = r"[\w.+-]+"


@dataclass(frozen=True)
class RunSpec:
    """One point of the grid. `deep-q-rl train` resolves `overrides` to `settings`.

    `name` is the run's directory name, and `grid_fields` are the settings that the grid varies.
    """

    name: str
    overrides: dict[str, Any]
    settings: Settings
    grid_fields: frozenset[str]

    @property
    def mutable_fields(self) -> set[str]:
        """The settings in which an existing run may differ from this one and still be resumed."""
        # As in `resume`, `anneal_steps` keeps the default derived from the original --epochs.
        return {"epochs"} | ({"anneal_steps"} - self.overrides.keys())

    def matches_run(self, name: str, settings: Settings) -> bool:
        """Return whether an existing run is this one, which another grid may have named."""
        name_pattern = f"{re.escape(_format_base_name(self.settings))}(_{_NAME_SUFFIX_PATTERN})?"
        ignored_fields = self.mutable_fields - self.grid_fields
        return bool(re.fullmatch(name_pattern, name)) and not settings.get_differing_fields(
            self.settings, ignored_fields
        )


def expand_grid(
    axes: Mapping[str, Sequence[Any]], shared_overrides: dict[str, Any]
) -> list[RunSpec]:
    """Return the Cartesian product of `axes` (setting name to values), last axis fastest."""
    for name, values in axes.items():
        _check_values_are_unique(name, values)
    specs_by_name: dict[str, RunSpec] = {}
    recurrent_networks = [
        name
        for name, entry in NETWORKS.items()
        if entry.is_recurrent and name in axes.get("network", ())
    ]
    for values in itertools.product(*axes.values()):
        overrides = normalize_overrides(shared_overrides | dict(zip(axes, values, strict=True)))
        if recurrent_networks and overrides["network"] not in recurrent_networks:
            # The other networks reject this setting, so all its values give them the same run.
            overrides.pop("sequence_length", None)
        settings, grid_fields = build_settings(overrides, {}), frozenset(axes.keys() & overrides)
        run_name = _format_run_name(settings, {name: overrides[name] for name in grid_fields})
        specs_by_name[run_name] = RunSpec(run_name, overrides, settings, grid_fields)
    return list(specs_by_name.values())


def _check_values_are_unique(name: str, values: Collection[Any]) -> None:
    normalized_values = [normalize_overrides({name: value})[name] for value in values]
    for value in normalized_values:
        if normalized_values.count(value) > 1:
            raise UserError(f"{to_flag_name(name)} {value} is in the grid twice")


def _format_run_name(settings: Settings, grid_values: Mapping[str, Any]) -> str:
    """Return a name that depends on neither the order of the axes nor their other values."""
    suffixes = [
        f"{name.replace('_', '-')}-{_format_value(grid_values[name])}"
        for name in sorted(grid_values.keys() - _BASE_NAME_FIELDS)
    ]
    return "_".join([_format_base_name(settings), *suffixes])


def _format_base_name(settings: Settings) -> str:
    components = [settings.experiment_prefix, settings.rom, settings.method]
    default_network = settings.algorithm_entry.defaults.get("network", Settings.network)
    if settings.network not in (settings.method, default_network):
        components.append(settings.network)
    return "_".join(filter(None, [*components, f"seed{settings.seed}"]))


def _format_value(value: Any) -> str:
    """Return `value` as part of a file name: itself, or a digest if it is a path or other text."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if re.fullmatch(_NAME_SUFFIX_PATTERN, text):
        return text
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:8]
