"""A run's settings: the one source of flags, help, presets and saved configuration."""

from deep_q_rl.config.presets import PRESETS, resolve_settings
from deep_q_rl.config.runtime_options import RuntimeOptions
from deep_q_rl.config.settings import Settings

__all__ = ["PRESETS", "RuntimeOptions", "Settings", "resolve_settings"]
