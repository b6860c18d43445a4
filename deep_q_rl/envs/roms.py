"""Resolves game names and ROM files to ale-py's ROM ids."""

import difflib
import re
from pathlib import Path

from ale_py import ALEInterface, LoggerMode, roms

from deep_q_rl.errors import UserError
from deep_q_rl.utils.paths import expand_user_path

_MAX_ROM_BYTES = 1 << 20
_MULTIPLAYER_ROM_IDS = ("combat", "joust", "maze_craze", "warlords")

ALEInterface.setLoggerMode(LoggerMode.Error)


def list_rom_ids() -> list[str]:
    """List the ids of ale-py's single-player ROMs, sorted."""
    return sorted(set(roms.get_all_rom_ids()) - set(_MULTIPLAYER_ROM_IDS))


def _normalize_name(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def resolve_rom_id(name: str) -> str:
    """Return the ROM id for a ROM file's path, or a name such as SpaceInvaders or ALE/Pong-v5."""
    path = expand_user_path(name)
    if path.is_file():
        return _identify_rom_file(path)
    stem = re.sub(r"(?i)^ale/|(NoFrameskip|Deterministic)?-v\d+$|\.(bin|a26)$", "", name.strip())
    if "/" in stem or "\\" in stem:
        raise UserError(f"there is no ROM file {name}")
    rom_ids_by_name = {_normalize_name(rom_id): rom_id for rom_id in roms.get_all_rom_ids()}
    rom_id = rom_ids_by_name.get(_normalize_name(stem))
    if rom_id is None:
        candidates = map(_normalize_name, list_rom_ids())
        matches = difflib.get_close_matches(_normalize_name(stem), candidates, cutoff=0)
        suggestions = ", ".join(rom_ids_by_name[match] for match in matches)
        raise UserError(f"unknown game {name!r}; the nearest are {suggestions}")
    if rom_id in _MULTIPLAYER_ROM_IDS:
        raise UserError(f"{rom_id} needs several players; only single-player games are supported")
    return rom_id


def _identify_rom_file(path: Path) -> str:
    """Return a file's ROM id. ALE's score addresses are valid only for the dumps that it ships."""
    rom_id = (
        ALEInterface.isSupportedROM(path) if 0 < path.stat().st_size <= _MAX_ROM_BYTES else None
    )
    if not rom_id:
        raise UserError(f"{path} is not the ROM of a single-player game that ALE supports")
    return str(rom_id)


def get_rom_path(rom_id: str) -> Path:
    """Return the path of a supported ROM. ALE exits the process on others, so always call this."""
    if rom_id not in list_rom_ids():
        raise UserError(f"ale-py has no single-player game {rom_id!r}")
    return Path(str(roms.get_rom_path(rom_id)))
