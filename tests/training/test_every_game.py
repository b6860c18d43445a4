"""Training on ROMs that are unlike Breakout. ALL_GAMES=1 tests every ROM, in a few minutes."""

import os

import numpy as np
import pytest

from deep_q_rl.cli import main
from deep_q_rl.envs.roms import list_rom_ids
from deep_q_rl.storage.network_file import load_network

from helpers.runs import read_checkpoint_digest, stop_after, train

# Screens of 250 and 214 rows; no lives; neither lives nor FIRE; only negative rewards.
UNUSUAL_ROMS = ["pacman", "carnival", "freeway", "skiing"]


@pytest.mark.parametrize("rom", list_rom_ids() if os.getenv("ALL_GAMES") else UNUSUAL_ROMS)
def test_rom_trains_and_resumes_exactly(rom, tmp_path, monkeypatch):
    """The stop is 10 steps before the end, so the final frame stack is the restored game's."""
    overrides = {
        "rom": rom, "resize_method": "crop", "steps_per_epoch": 60, "test_length": 0, "threads": 1,
    }  # fmt: skip
    uninterrupted_dir, resumed_dir = tmp_path / "uninterrupted", tmp_path / "resumed"
    train(uninterrupted_dir, **overrides)
    stop_after(monkeypatch, 110)
    assert train(resumed_dir, **overrides).steps == 110
    assert main(["train", f"--resume={resumed_dir}"]) == 0
    assert read_checkpoint_digest(resumed_dir) == read_checkpoint_digest(uninterrupted_dir)
    first, second = (load_network(resumed_dir / f"network_file_{epoch}.npz") for epoch in (1, 2))
    assert (second.env_config.rom, second.steps) == (rom, 120)
    assert not np.array_equal(first.weights[-1], second.weights[-1])
