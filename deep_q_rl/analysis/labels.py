"""Names each group of runs by what distinguishes it from the other groups."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from deep_q_rl.analysis.hyperparameters import (
    LENGTH_FIELDS,
    format_value,
    get_group_hyperparameters,
)
from deep_q_rl.analysis.run_metrics import RunMetrics
from deep_q_rl.analysis.titles import format_network_title, has_known_trunk
from deep_q_rl.config import Settings
from deep_q_rl.config.presets import get_defaults
from deep_q_rl.networks.registry import NETWORKS

_MAX_NAMED_DEFAULTS = 2


def make_labels(runs: Sequence[RunMetrics], seed_counts: Sequence[int]) -> list[str]:
    """Return a label such as "DQN, nips trunk, learning rate 0.001" per group, unique in its game.

    `runs` has one run of each group. A run's name is used only where settings cannot identify it.
    """
    descriptions = iter(_describe_differences([run.settings for run in runs if run.settings]))
    labels = []
    for run, seed_count in zip(runs, seed_counts, strict=True):
        title = format_network_title(run.network, run.trunk)
        if run.settings:
            phrases = [title, *next(descriptions)]
            labels.append(", ".join(phrases + ["continued"] * bool(run.continuation_steps)))
        elif run.network:
            labels.append(title if seed_count > 1 else f"{title} ({run.name})")
        else:
            labels.append(run.name)
    label_counts = Counter((run.rom, label) for run, label in zip(runs, labels, strict=True))
    return [
        label if label_counts[run.rom, label] == 1 else f"{label} ({run.name})"
        for run, label in zip(runs, labels, strict=True)
    ]


def _describe_differences(all_settings: Sequence[Settings]) -> list[list[str]]:
    """Return, for each of `all_settings`, a phrase per non-default value that not all share.

    What follows from the network, algorithm, preset or optimizer is omitted. A default value is
    named too if others of the same kind vary it, unless they vary many settings.
    """
    all_values = [get_group_hyperparameters(settings) for settings in all_settings]
    differing_fields = [
        name
        for name in (all_values[0] if all_values else ())
        if len({values[name] for values in all_values}) > 1
    ]
    all_overrides = [
        _find_overridden_fields(settings, values).intersection(differing_fields)
        for settings, values in zip(all_settings, all_values, strict=True)
    ]
    varied_fields_by_kind: dict[Hashable, set[str]] = defaultdict(set)
    for settings, overrides in zip(all_settings, all_overrides, strict=True):
        varied_fields_by_kind[_get_kind(settings)] |= {
            name for name in overrides if _has_descriptive_default(name)
        }
    has_several_presets = len({settings.preset for settings in all_settings}) > 1
    descriptions = []
    for settings, overrides in zip(all_settings, all_overrides, strict=True):
        varied_fields = varied_fields_by_kind[_get_kind(settings)]
        named_fields = overrides | varied_fields
        if len(varied_fields) > _MAX_NAMED_DEFAULTS:
            named_fields = overrides
        phrases = [
            _describe_value(name, getattr(settings, name))
            for name in differing_fields
            if name in named_fields
        ]
        if has_several_presets and settings.preset != Settings.preset:
            phrases.insert(0, f"{settings.preset} preset")
        descriptions.append(phrases)
    return descriptions


def _get_kind(settings: Settings) -> Hashable:
    """Return a key that is equal for runs to which the same settings and defaults apply."""
    is_training = settings.steps_per_epoch > 0
    return settings.algorithm, settings.network, settings.preset, settings.prioritized, is_training


def _has_descriptive_default(name: str) -> bool:
    """Return False for a switch or a path, whose default is evident from its absence."""
    default = getattr(Settings, name)
    return not isinstance(default, bool) and default != ""


def _find_overridden_fields(settings: Settings, values: dict[str, Any]) -> set[str]:
    """Return the names of `values` that the title omits and that differ from their defaults."""
    is_built_in = has_known_trunk(settings.network, settings.trunk)
    network = settings.network if settings.network in NETWORKS else Settings.network
    selectors = settings.algorithm, settings.preset, network
    defaults = get_defaults(*selectors, settings.update_rule) | {
        "update_rule": get_defaults(*selectors).get("update_rule", Settings.update_rule),
        "anneal_steps": None,
        **{name: values[name] for name in LENGTH_FIELDS if settings.steps_per_epoch},
    }
    title_fields = {"rom", "algorithm", "trunk"}
    if not is_built_in:  # Its builder initializes the weights.
        title_fields.add("initialiser")
    if settings.has_default_algorithm:
        title_fields.add("network")
    return {
        name
        for name, value in values.items()
        if name not in title_fields and value != defaults.get(name, getattr(Settings, name))
    }


def _describe_value(name: str, value: Any) -> str:
    words = name.replace("_", " ")
    if isinstance(value, bool):
        return words if value else f"no {words}"
    return f"from {format_value(value)}" if name == "nn_file" else f"{words} {format_value(value)}"
