"""Derives a network's input and output sizes from its environment."""

from deep_q_rl.config import Settings
from deep_q_rl.envs.atari_env import create_ale
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.networks.spec import NetworkSpec


def get_network_spec(settings: Settings) -> NetworkSpec:
    """Return the spec for `settings`, loading the ROM to count its minimal action set."""
    action_set = create_ale(EnvConfig.from_settings(settings)).getMinimalActionSet()
    return NetworkSpec(settings.network, settings.trunk, len(action_set), settings.phi_length)


def get_screen_height(settings: Settings) -> int:
    """Return the number of rows of the game's screen."""
    return int(create_ale(EnvConfig.from_settings(settings)).getScreenDims()[0])
