"""After a kill, a full disk or file corruption, a run resumes exactly or is rejected unchanged."""

import contextlib
import io
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
import tracemalloc
import zipfile

import numpy as np
import pytest

from deep_q_rl import UserError
from deep_q_rl.backend.cache import get_cache_dir
from deep_q_rl.config.schema import to_flag_name
from deep_q_rl.storage import checkpoint, files
from deep_q_rl.storage.network_file import load_network

from helpers.runs import SHORT_RUN, read_files, read_run_outputs, resume, train

TINY_RUN = {"threads": 1, "steps_per_epoch": 60, "test_length": 0}


def count_logged_epochs(run_dir):
    results_path = run_dir / "results.csv"
    return len(results_path.read_text().splitlines()) - 1 if results_path.exists() else 0


def kill_and_resume(run_dir, overrides, kill_count, seed):
    """Return the exit statuses. The run checkpoints constantly, so many kills interrupt a save."""
    rng, statuses = random.Random(seed), []
    for kill_index in range(kill_count):
        flags = [f"{to_flag_name(name)}={value}" for name, value in overrides.items()]
        flags.append(f"--run-dir={run_dir}")
        if (run_dir / "settings.json").exists():
            flags = [f"--resume={run_dir}"]
        command = [sys.executable, "-m", "deep_q_rl", "train", "--checkpoint-minutes=1e-3", *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            process.stdout.readline()
            # Resuming restarts an evaluation game, so frequent kills could prevent all progress.
            while count_logged_epochs(run_dir) < kill_index // 3:
                assert process.poll() is None
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 1))
            process.send_signal(signal.SIGTERM if kill_index % 2 else signal.SIGKILL)
            assert not process.communicate()[1]
        statuses.append(process.returncode)
    return statuses


def test_randomly_killed_run_matches_uninterrupted_run(tmp_path):
    """Set KILLS=50 for a thorough test."""
    overrides, kill_count = SHORT_RUN | {"threads": 1}, int(os.getenv("KILLS", "4"))
    statuses = kill_and_resume(
        tmp_path / "killed", overrides | {"epochs": 1000}, kill_count, seed=0
    )
    assert set(statuses) == {-signal.SIGKILL, 128 + signal.SIGTERM}
    epochs = checkpoint.load_state(tmp_path / "killed" / "checkpoint.zip")["epoch"] + 1
    resume(tmp_path / "killed", epochs=epochs)
    train(tmp_path / "uninterrupted", **overrides | {"epochs": epochs})
    assert read_run_outputs(tmp_path / "killed") == read_run_outputs(tmp_path / "uninterrupted")
    assert not list(tmp_path.glob("killed/*.partial"))


@pytest.fixture(scope="module")
def reference_dirs(tmp_path_factory):
    """The directories of uninterrupted runs of one and two epochs."""
    parent_dir = tmp_path_factory.mktemp("reference_dirs")
    return [train(parent_dir / str(epochs), **TINY_RUN, epochs=epochs).run_dir for epochs in (1, 2)]


@pytest.fixture
def run_dir(reference_dirs, tmp_path):
    return shutil.copytree(reference_dirs[0], tmp_path / "run")


@contextlib.contextmanager
def limit_file_size(max_bytes):
    """Simulate a full disk: a write fails once its file reaches `max_bytes`."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_cache_dir_falls_back_when_home_disk_is_full(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path)
    assert get_cache_dir.__wrapped__() == tmp_path
    with limit_file_size(1000):
        assert get_cache_dir.__wrapped__() != tmp_path


@pytest.mark.parametrize(
    ("size_limit", "failing_file"),
    [(500, "settings.json"), (10**6, "network_file_2"), (4 * 10**6, "checkpoint")],
)
def test_run_resumes_exactly_after_partial_write(run_dir, reference_dirs, size_limit, failing_file):
    with (
        limit_file_size(size_limit),
        pytest.raises(UserError, match=f"cannot write .*{failing_file}"),
    ):
        resume(run_dir, epochs=2)
    assert not list(run_dir.glob("*.partial"))
    resume(run_dir, epochs=2)
    assert read_run_outputs(run_dir) == read_run_outputs(reference_dirs[1])


def generate_corrupt_copies(data, seed, count=1):
    """Yield empty data, then `count` pairs of a truncated and a partly overwritten copy."""
    rng = random.Random(seed)
    yield b""
    for _ in range(count):
        yield data[: rng.randrange(len(data) - 1)]
        offset = rng.randrange(len(data) - 16)
        yield data[:offset] + rng.randbytes(16) + data[offset + 16 :]


@pytest.mark.parametrize("name", ["settings.json", "checkpoint.zip"])
def test_resume_rejects_corrupt_file_by_name(run_dir, name):
    for data in generate_corrupt_copies((run_dir / name).read_bytes(), name, count=2):
        (run_dir / name).write_bytes(data)
        original_files = read_files(run_dir)
        with pytest.raises(UserError, match=f"{name} is corrupt"):
            resume(run_dir, epochs=2)
        assert read_files(run_dir) == original_files


def test_corrupt_logs_are_restored_from_checkpoint(reference_dirs, tmp_path):
    for copy_index in range(3):
        run_dir = shutil.copytree(reference_dirs[0], tmp_path / str(copy_index))
        for path in run_dir.glob("*.csv"):
            path.write_bytes(
                list(generate_corrupt_copies(path.read_bytes(), path.name))[copy_index]
            )
        resume(run_dir, epochs=2)
        assert read_run_outputs(run_dir) == read_run_outputs(reference_dirs[1])


def test_corrupt_network_is_rejected_by_name(run_dir):
    path = run_dir / "network_file_1.npz"
    for data in generate_corrupt_copies(path.read_bytes(), 0, count=10):
        path.write_bytes(data)
        with pytest.raises(UserError, match=r"network_file_1\.npz is corrupt"):
            load_network(path)


def measure_rejection_memory(load, path, message):
    """Assert that `load` raises a UserError matching `message`, and return its peak allocation."""
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=message):
            load(path)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("shape", "padding", "method", "message"),
    [
        ([10**6, 10**6], 0, zipfile.ZIP_STORED, "limit of 4 GB"),
        (["x", 10**9], 0, zipfile.ZIP_STORED, "array shape"),
        ([-1, 10**12], 0, zipfile.ZIP_STORED, "array shape"),
        ([10**100] * 1000, 0, zipfile.ZIP_STORED, "array shape"),
        ([1], files.MAX_JSON_BYTES, zipfile.ZIP_DEFLATED, "limit of 64 MB"),
        ([1], 0, zipfile.ZIP_BZIP2, "compression method 12"),
    ],
)
def test_oversized_checkpoint_is_rejected_before_allocation(
    tmp_path, shape, padding, method, message
):
    state = files.make_header(checkpoint.KIND, 1) | {"agent": {"array": "<f4", "shape": shape}}
    with zipfile.ZipFile(path := tmp_path / "checkpoint.zip", "w", method) as archive:
        archive.writestr("state.json", json.dumps(state) + " " * padding)
    assert measure_rejection_memory(checkpoint.load_state, path, message) < 4 * files.MAX_JSON_BYTES


@pytest.mark.parametrize(
    ("corrupt_field", "message"), [("file_size", "limit of 256 MB"), ("shape", "corrupt")]
)
def test_oversized_network_is_rejected(run_dir, corrupt_field, message):
    header = io.BytesIO()
    header_fields = {"descr": "<f4", "fortran_order": False, "shape": (10**9, 10**9)}
    np.lib.format.write_array_header_1_0(header, header_fields)
    with (
        zipfile.ZipFile(run_dir / "network_file_1.npz") as valid_archive,
        zipfile.ZipFile(run_dir / "oversized.npz", "w") as archive,
    ):
        archive.writestr("metadata.npy", valid_archive.read("metadata.npy"))
        archive.writestr("parameter_0.npy", header.getvalue())
        if corrupt_field == "file_size":
            archive.getinfo("parameter_0.npy").file_size = 2**50
    with pytest.raises(UserError, match=message):
        load_network(run_dir / "oversized.npz")
