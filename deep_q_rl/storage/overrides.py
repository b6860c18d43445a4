"""Combines a user's overrides with what a saved network or settings file records."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from deep_q_rl.config import Settings, resolve_settings
from deep_q_rl.config.presets import OPTIMIZER_HYPERPARAMETERS, expand_2015_flags
from deep_q_rl.envs.roms import resolve_rom_id
from deep_q_rl.envs.spaces import get_screen_height
from deep_q_rl.errors import UserError
from deep_q_rl.networks.registry import CUSTOM, NETWORKS, get_network_entry
from deep_q_rl.storage.network_file import SavedNetwork, load_network
from deep_q_rl.storage.network_selection import select_network_file
from deep_q_rl.storage.run_directory import RunDirectory, read_settings_file
from deep_q_rl.utils.paths import expand_user_path

# The crop is designed for 210 rows. Of a 250-row screen, such as Pacman's, it drops the top 74.
_MAX_CROPPED_SCREEN_HEIGHT = 214
_EPSILON_FIELDS = ("epsilon_start", "epsilon_min", "epsilon_decay")


def normalize_overrides(overrides: dict[str, Any]) -> dict[str, Any]:
    """Return `overrides` in stored form: 2015 flags expanded, a ROM id, an absolute `nn_file`."""
    overrides = expand_2015_flags(overrides)
    if "rom" in overrides:
        overrides["rom"] = resolve_rom_id(str(overrides["rom"]))
    if overrides.get("nn_file"):
        path = expand_user_path(overrides["nn_file"]).absolute()
        overrides["nn_file"] = str(select_network_file(path))
    return overrides


def _read_repeated_settings(path: Path, overrides: dict[str, Any]) -> dict[str, Any]:
    """Return the settings in a settings.json, or in its run directory, to combine with `overrides`.

    The result omits the values that are derived from a setting that `overrides` can replace.
    """
    settings, _ = read_settings_file(RunDirectory(path).settings_path if path.is_dir() else path)
    for name in "preset", "algorithm":
        if (value := overrides.get(name, getattr(settings, name))) != getattr(settings, name):
            raise UserError(
                f"{path} has --{name} {getattr(settings, name)}, and its values would replace "
                f"every default of --{name} {value}; omit --settings or --{name}"
            )
    derived_fields: set[str] = set()
    if settings.anneal_steps == settings.default_anneal_steps:
        derived_fields.add("anneal_steps")
    network = overrides.get("network")
    if settings.trunk == CUSTOM or (network and get_network_entry(network).builder):
        derived_fields |= {"trunk", "initialiser"}
    if network and network != settings.network:  # Such as the recurrent network's optimizer.
        for entry in get_network_entry(network), NETWORKS.get(settings.network):
            derived_fields.update(entry.defaults if entry else ())
    if overrides.get("update_rule", settings.update_rule) != settings.update_rule:
        derived_fields.update(OPTIMIZER_HYPERPARAMETERS)
    values = {name: value for name, value in asdict(settings).items() if name not in derived_fields}
    if "nn_file" in overrides or overrides.get("start_step") == 0:
        values |= {"start_step": 0, "schedule_step": 0}
    elif _restarts_schedules(settings.is_on_policy, overrides):
        values["schedule_step"] = 0
    return values


def build_settings(
    overrides: dict[str, Any], defaults: dict[str, Any], settings_path: Path | None = None
) -> Settings:
    """Return the settings of a new run.

    From highest precedence: `overrides`, what their `nn_file` records, the settings file at
    `settings_path`, `defaults`, and the preset.
    """
    overrides = normalize_overrides(overrides)
    if settings_path and overrides.get("nn_file"):
        defaults = defaults | _read_repeated_settings(settings_path, overrides)
    elif settings_path:
        overrides = _read_repeated_settings(settings_path, overrides) | overrides
    if not overrides.get("nn_file"):
        settings = resolve_settings(**defaults | overrides)
        is_preset_crop = settings.resize_method == "crop" and "resize_method" not in overrides
        if is_preset_crop and get_screen_height(settings) > _MAX_CROPPED_SCREEN_HEIGHT:
            return replace(settings, resize_method="scale")
        return settings
    path = Path(overrides["nn_file"])
    saved_network = load_network(path)
    saved_network.require_env_config(path, defaults | overrides)
    defaults = defaults | saved_network.to_settings_dict()
    defaults |= _get_continuation_defaults(path, saved_network, overrides)
    settings = resolve_settings(**defaults | overrides)
    has_unknown_steps = not saved_network.env_config and "start_step" not in overrides
    if has_unknown_steps and not _restarts_schedules(settings.is_on_policy, overrides):
        # A 2015 file records no step count, so its epsilon decay is assumed to have finished.
        defaults["schedule_step"] = settings.learning_starts + settings.epsilon_decay
        return resolve_settings(**defaults | overrides)
    return settings


def _get_continuation_defaults(
    path: Path, saved_network: SavedNetwork, overrides: dict[str, Any]
) -> dict[str, Any]:
    """Return the settings with which a run continues the one that saved the network at `path`.

    A network of another or an unrecorded game only supplies the initial weights, unless
    `overrides` has a `start_step` above 0. So does any network with `start_step=0`.
    """
    env_config = saved_network.env_config
    is_same_game = env_config is not None and overrides.get("rom", env_config.rom) == env_config.rom
    if not overrides.get("start_step", is_same_game):
        return {}
    start_step = overrides.get("start_step", saved_network.steps)
    defaults = {"start_step": start_step}
    source = None
    if (settings_path := RunDirectory(path.parent).settings_path).is_file():
        source, _ = read_settings_file(settings_path)
        defaults["seed"] = source.seed  # So that plots join the two runs as one seed.
    if _restarts_schedules(saved_network.spec.is_actor_critic, overrides):
        return defaults
    defaults["schedule_step"] = start_step
    if source:
        defaults["schedule_step"] = max(0, start_step - source.start_step + source.schedule_step)
        defaults |= {
            name: getattr(source, name) for name in _EPSILON_FIELDS if source.is_field_used(name)
        }
    return defaults


def _restarts_schedules(is_on_policy: bool, overrides: dict[str, Any]) -> bool:
    """Return whether `overrides` define a new schedule, which starts at step 0."""
    schedule_fields = {"epsilon_start", "epsilon_decay", "schedule_step"}
    if is_on_policy:
        schedule_fields = {"anneal_steps", "schedule_step"}
    return not schedule_fields.isdisjoint(overrides)
