"""Jobs run under submitit's local executor. Submission is tested against fake SLURM commands."""

import os
import pickle
import signal

import psutil
import pytest
import submitit

import deep_q_rl
from deep_q_rl.experiments.sweep import grid, slurm_queue
from deep_q_rl.experiments.sweep.directory import SweepDirectory
from deep_q_rl.experiments.sweep.job import Job
from deep_q_rl.experiments.sweep.slurm_task import SlurmTask
from deep_q_rl.storage import checkpoint
from deep_q_rl.utils import user_modules

from helpers.runs import read_run_outputs
from helpers.sweeps import (
    CPU_OPTIONS,
    SEED1_RUN,
    SEED2_RUN,
    TINY_SETTINGS,
    get_run_states,
    run_sweep,
    train_uninterrupted,
    wait_until,
)


def test_timed_out_or_preempted_job_checkpoints_and_resumes_exactly(tmp_path):
    (run_spec,) = grid.expand_grid({"seed": [1]}, TINY_SETTINGS | {"epochs": 1000})
    job = Job(SweepDirectory(tmp_path), run_spec, CPU_OPTIONS)
    executor = submitit.LocalExecutor(tmp_path / "submitit")
    executor.update_parameters(timeout_min=10)
    controller = psutil.Process(int(executor.submit(SlurmTask(job)).job_id))
    log_path = job.sweep_dir.get_log_path(SEED1_RUN)

    def log_contains(text, min_count):
        assert controller.status() != psutil.STATUS_ZOMBIE
        assert not job.sweep_dir.get_failure_path(SEED1_RUN).exists()
        return log_path.exists() and log_path.read_text().count(text) >= min_count

    try:
        for segment_count, signum in enumerate([signal.SIGUSR2, signal.SIGTERM], 1):
            wait_until(lambda: log_contains("Device:", segment_count))  # noqa: B023
            for process in controller.children(recursive=True):  # As SLURM does.
                process.send_signal(signum)
            wait_until(lambda: log_contains("Saved at step", segment_count))  # noqa: B023
        wait_until(lambda: job.get_status().state == "stopped")
        (task,) = controller.children()
        assert task.status() != psutil.STATUS_ZOMBIE  # It waits for SLURM to kill or requeue it.
    finally:
        for process in [controller, *controller.children(recursive=True)]:
            process.kill()
    assert "Resuming from step" in log_path.read_text()
    epochs = checkpoint.load_state(job.run_dir.checkpoint_path)["epoch"] + 1
    deep_q_rl.resume(job.run_dir.path, epochs=epochs, observers=[])
    assert read_run_outputs(job.run_dir.path) == train_uninterrupted(
        tmp_path / "uninterrupted", seed=1, epochs=epochs
    )


@pytest.fixture
def define_command(tmp_path, monkeypatch):
    """Put fake SLURM commands on PATH, and return a function that redefines one."""
    (bin_dir := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{bin_dir}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)

    def write_script(name, script):
        (bin_dir / name).write_text(f"#!/bin/sh\n{script}\n")
        (bin_dir / name).chmod(0o755)

    write_script("sbatch", 'cat "$1" >> submitted; echo Submitted batch job 7')
    write_script("squeue", "echo 7_0; echo 7_1; echo 8_0")
    write_script("srun", "exit 1")
    write_script("scontrol", "exit 1")
    return write_script


def raise_keyboard_interrupt(*_):
    raise KeyboardInterrupt


def test_jobs_are_submitted_once_and_awaited(define_command, tmp_path, monkeypatch, capsys):
    flags = ["--seeds", "1", "2", "--slurm", "--partition=a b", "--time-limit=30", "--jobs=1"]
    flags += ["--gpus=a100:1", "--sbatch=mail-type=END", "--max-history=1e6"]
    with monkeypatch.context() as patch_context:
        patch_context.setattr(slurm_queue, "wait_for_jobs", raise_keyboard_interrupt)
        assert run_sweep("out", *flags) == 130
        for path in tmp_path.glob("out/slurm/*/*.pkl"):
            path.write_bytes(b"cos\nmkdir\n(Vunpickled\ntR.")
            path.with_name(path.name.replace("submitted", "0_result")).hardlink_to(path)
        assert run_sweep("out", *flags) == 130
    script = (tmp_path / "submitted").read_text()
    for option in (
        "array=0-1%1", "partition='a b'", "time=30", "gpus-per-node=a100:1", "mem=4G",
        "cpus-per-task=1", "mail-type=END", "requeue",
    ):  # fmt: skip
        assert script.count(f"#SBATCH --{option}\n") == 1
    assert get_run_states("out", capsys) == {SEED1_RUN: "queued", SEED2_RUN: "queued"}
    assert run_sweep("out", *flags, "--discount=0.5") == 1
    assert run_sweep("out", "--seeds", "1", "--max-history=1e6") == 1
    stderr = capsys.readouterr().err
    assert "has --discount 0.99" in stderr and "SLURM still has jobs" in stderr

    # squeue lists both jobs, fails once, and then lists none.
    define_command(
        "squeue", "echo >> calls; case $(wc -l < calls) in 1) echo 7_0 7_1;; 2) exit 1;; esac"
    )
    monkeypatch.setattr(slurm_queue, "_INITIAL_POLL_INTERVAL_SECONDS", 0)
    assert run_sweep("out", *flags) == 1
    stdout, stderr = capsys.readouterr()
    assert "Still waiting" in stdout and "2 of 2 runs did not finish" in stderr
    assert (tmp_path / "submitted").read_text() == script
    assert not (tmp_path / "unpickled").exists()


def test_rejected_submission_prints_one_error_line(define_command, capsys):
    define_command("sbatch", "echo 'invalid partition\nsubmission failed' >&2; exit 1")
    assert run_sweep("out", "--slurm") == 1
    assert capsys.readouterr().err == (
        "error: SLURM rejected the jobs: invalid partition submission failed\n"
    )


def test_submission_without_job_id_prints_one_error_line(define_command, capsys):
    define_command("sbatch", "true")
    assert run_sweep("out", "--slurm") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "sbatch printed no job id" in line


def test_unusable_slurm_setup_is_rejected_before_submission(
    define_command, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    (tmp_path / "bin" / "scontrol").unlink()
    assert run_sweep("out", "--slurm") == 1
    assert "needs SLURM's scontrol" in capsys.readouterr().err
    monkeypatch.setenv("SBATCH_CLUSTERS", "other")
    assert run_sweep("out", "--slurm") == 1
    assert "unset SBATCH_CLUSTERS" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_jobs_get_absolute_import_paths_and_queued_runs_keep_their_names(
    define_command, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(slurm_queue, "wait_for_jobs", raise_keyboard_interrupt)
    monkeypatch.setattr(user_modules, "_imported_paths", [])
    (tmp_path / "networks.py").touch()
    flags = "--slurm", "--seeds", "1", "2", "--import=networks.py"
    assert run_sweep("out", *flags) == 130
    (pickle_path,) = tmp_path.glob("out/slurm/*/7_0_submitted.pkl")
    job = pickle.loads(pickle_path.read_bytes()).function._job
    assert f"--import={tmp_path / 'networks.py'}" in job.build_arguments()
    assert run_sweep("out", *flags, "--grid=discount=0.99") == 130
    assert get_run_states("out", capsys) == {SEED1_RUN: "queued", SEED2_RUN: "queued"}
