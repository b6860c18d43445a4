"""Loads a saved network with the env config and runtime options to evaluate it with."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from deep_q_rl.backend import create_backend
from deep_q_rl.config import RuntimeOptions, Settings
from deep_q_rl.config.schema import pop_fields, to_flag_name
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.envs.spaces import get_network_spec
from deep_q_rl.errors import UserError
from deep_q_rl.storage.network_file import (
    SavedNetwork,
    build_saved_network,
    load_network,
)
from deep_q_rl.storage.network_selection import LAST, Epoch, select_network_file
from deep_q_rl.storage.overrides import normalize_overrides
from deep_q_rl.utils.paths import expand_user_path

if TYPE_CHECKING:
    from deep_q_rl.backend.linker import Backend
    from deep_q_rl.networks.network import Network

# The fields of Settings and RuntimeOptions that `evaluate` and `watch` accept.
SETTING_NAMES = ("rom", "resize_method", "frame_skip", "color_averaging", "flicker", "seed")
OPTION_NAMES = ("device", "threads")

LogFn = Callable[[str], None]


@dataclass(frozen=True)
class LoadedModel:
    """A validated network file. `env_config` is the recorded one, with the user's overrides."""

    path: Path
    saved_network: SavedNetwork
    env_config: EnvConfig
    seed: int
    device: str
    threads: int

    @classmethod
    def load(
        cls, source: str | os.PathLike[str], log_fn: LogFn, /, epoch: Epoch = LAST, **overrides: Any
    ) -> Self:
        """Load a network file, or that of `epoch` in a run directory, without importing Theano.

        Each override that differs from the recorded setting is reported to `log_fn`.
        """
        for name in overrides.keys() - {*SETTING_NAMES, *OPTION_NAMES}:
            raise UserError(f"{name!r} is not an evaluation setting")
        options = RuntimeOptions(**pop_fields(RuntimeOptions, overrides))
        overrides = normalize_overrides(overrides)
        path = select_network_file(expand_user_path(source), epoch)
        saved_network = load_network(path)
        saved_network.require_env_config(path, overrides)
        saved_settings = saved_network.to_settings_dict()
        settings = Settings(**saved_settings | overrides)

        saved_spec, env_spec = saved_network.spec, get_network_spec(settings)
        if saved_spec.num_actions != env_spec.num_actions:
            raise UserError(
                f"{path} has {saved_spec.num_actions} actions, "
                f"but {settings.rom} has {env_spec.num_actions}"
            )
        for name, value in overrides.items():
            if saved_settings.get(name, value) != value:
                log_fn(
                    f"{path} was trained with {to_flag_name(name)} {saved_settings[name]}; "
                    f"using {value}."
                )
        return cls(
            path,
            saved_network,
            EnvConfig.from_settings(settings),
            settings.seed,
            options.device,
            options.threads,
        )

    def build_network(self, log_fn: LogFn) -> tuple["Network", "Backend"]:
        """Build the network and its backend. Importing Theano is slow, so validate input first."""
        network = build_saved_network(self.saved_network, self.path)
        return network, create_backend(self.device, self.threads, log_fn)
