"""Tests the estimate of the replay buffer's memory, and the stop when memory runs low."""

import re
from unittest import mock

import pytest

import deep_q_rl
from deep_q_rl.config import RuntimeOptions, Settings
from deep_q_rl.errors import UserError
from deep_q_rl.replay.compressed_frames import CompressedFrameArray
from deep_q_rl.replay.memory_estimate import estimate_replay_bytes
from deep_q_rl.storage import checkpoint
from deep_q_rl.training import memory_monitor
from deep_q_rl.training.preflight import check_resources
from deep_q_rl.utils import system_info


def set_available_memory(monkeypatch, byte_count):
    monkeypatch.setattr(system_info, "get_available_memory_bytes", lambda: byte_count)


@pytest.mark.parametrize(
    ("rom", "min_gigabytes", "max_gigabytes"),
    # The lower limits are measured: trained play, and random play for Superman.
    [("breakout", 0.17, 1), ("seaquest", 0.31, 1), ("superman", 2, 3.6)],
)
def test_estimate_depends_on_game(rom, min_gigabytes, max_gigabytes):
    settings = Settings(rom=rom, max_history=10**6)
    assert min_gigabytes < estimate_replay_bytes(settings) / 1e9 < max_gigabytes


def test_default_buffer_fits_in_3_gb_and_suggested_capacity_fits(monkeypatch):
    set_available_memory(monkeypatch, 3 * 10**9)
    options = RuntimeOptions(threads=2)
    check_resources(Settings(rom="breakout", network="dueling", max_history=10**6), options)
    with pytest.raises(UserError, match=r"but 3\.0 GB are available") as error:
        check_resources(Settings(rom="breakout", max_history=10**7), options)
    capacity = int(re.search(r"--max-history (\d+) fits", str(error.value))[1])
    check_resources(Settings(rom="breakout", max_history=capacity), options)


def test_low_memory_saves_and_stops_run(monkeypatch, tmp_path):
    monkeypatch.setattr(memory_monitor, "CHECK_INTERVAL_BYTES", 5000)
    set_available_memory(monkeypatch, 2 * 10**9)
    run_dir, options = tmp_path / "run", {"observers": [], "device": "cpu", "threads": 1}
    with monkeypatch.context() as patch:
        patch.setattr(memory_monitor, "RESERVED_BYTES", 3 * 10**9)
        with pytest.raises(UserError, match=r"only 2\.00 GB of memory are left") as error:
            deep_q_rl.train(
                run_dir=run_dir, trunk="linear", epochs=1, steps_per_epoch=150, test_length=0,
                max_history=500, replay_start_size=140, **options,
            )  # fmt: skip
        saved_step = checkpoint.load_state(run_dir / "checkpoint.zip")["agent"]["steps"]
        assert 0 < saved_step < 150
        assert str(error.value).endswith(f"The run is saved at step {saved_step}")
        with pytest.raises(UserError, match=r"resume with more memory$"):  # While frames load.
            deep_q_rl.resume(run_dir, **options)
    with (
        mock.patch.object(CompressedFrameArray, "write_frames", side_effect=MemoryError),
        pytest.raises(UserError, match=r"^out of memory while loading"),  # It is not corrupt.
    ):
        deep_q_rl.resume(run_dir, **options)
    assert deep_q_rl.resume(run_dir, **options).steps == 150
