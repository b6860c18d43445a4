"""The configuration of an Atari environment."""

from dataclasses import dataclass, fields
from typing import Self

from deep_q_rl.config import Settings


@dataclass(frozen=True)
class EnvConfig:
    """`max_frames` truncates a game. Settings documents the other fields."""

    rom: str
    frame_skip: int = 4
    repeat_action_probability: float = 0.0
    resize_method: str = "scale"
    color_averaging: bool = False
    max_start_nullops: int = 30
    death_ends_episode: bool = False
    max_frames: int = 108_000
    flicker: float = 0.0

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Copy the shared fields from `settings`."""
        return cls(**{name: getattr(settings, name) for name in cls.get_setting_names()})

    @classmethod
    def get_setting_names(cls) -> list[str]:
        """List the fields that Settings also has."""
        return [field.name for field in fields(cls) if field.name != "max_frames"]
