import json
import re
import runpy
import shutil
import signal
import subprocess
import sys

import pytest

import deep_q_rl
from deep_q_rl.cli import main
from deep_q_rl.config import Settings
from deep_q_rl.experiments.sweep import grid, local_executor
from deep_q_rl.experiments.sweep.directory import SweepDirectory
from deep_q_rl.experiments.sweep.job import Job
from deep_q_rl.experiments.sweep.sweep import Sweep
from deep_q_rl.networks.registry import CUSTOM, NETWORKS, NetworkEntry
from deep_q_rl.utils import system_info, user_modules

from helpers.paths import SCRIPTS_DIR
from helpers.runs import read_run_outputs
from helpers.sweeps import (
    SEED1_RUN,
    SEED2_RUN,
    TINY_SETTINGS,
    build_sweep_arguments,
    get_run_states,
    run_sweep,
    train_uninterrupted,
    wait_until,
)

IMPORT_MARKER = "the user's module ran"


@pytest.fixture(scope="module")
def finished_sweep(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("sweep") / "l'étude $1"
    module_path = output_directory.with_name("my networks.py")
    module_path.write_text(f"import theano, lasagne\nprint({IMPORT_MARKER!r})")
    flags = "--seeds", "1", "2", "--jobs=2", f"--import={module_path}"
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(user_modules, "_imported_paths", [])
        assert run_sweep(output_directory, *flags) == 0
    return output_directory


@pytest.fixture
def sweep_copy(finished_sweep, tmp_path, monkeypatch):
    """A copy of `finished_sweep` at another path, with report generation disabled."""
    monkeypatch.setattr("deep_q_rl.cli.report.run", lambda _: 0)
    return shutil.copytree(finished_sweep, tmp_path / "copy")


def test_sweep_matches_train_and_builds_report(finished_sweep, tmp_path, capsys):
    assert (
        read_run_outputs(finished_sweep / SEED2_RUN)
        == train_uninterrupted(tmp_path, seed=2)
        != read_run_outputs(finished_sweep / SEED1_RUN)
    )
    assert "2 seeds" in (finished_sweep / "report" / "index.html").read_text()
    assert main(["status", str(finished_sweep)]) == 0
    score = float((finished_sweep / SEED1_RUN / "results.csv").read_text().split(",")[-2])
    expected_row = f"{SEED1_RUN}  finished  100 of 100  100%  {score:.1f} (epoch 1)"
    assert expected_row in capsys.readouterr().out


def test_import_reaches_jobs_only_from_the_command_line(sweep_copy, tmp_path, monkeypatch):
    assert IMPORT_MARKER in SweepDirectory(sweep_copy).get_log_path(SEED1_RUN).read_text()
    assert "my networks" not in (sweep_copy / "sweep.json").read_text()
    run_specs = grid.expand_grid({"seed": [1]}, TINY_SETTINGS | {"epochs": 2})
    for import_paths in [], [tmp_path / "a.py", tmp_path / "b.py"]:
        monkeypatch.setattr(user_modules, "_imported_paths", import_paths)
        (job,) = Sweep(SweepDirectory(sweep_copy), run_specs).create_jobs({}, 1)
        assert job.build_arguments() == [
            "train",
            f"--resume={sweep_copy / SEED1_RUN}",
            "--epochs=2",
            "--threads=1",
            *(f"--import={path}" for path in import_paths),
        ]


def list_planned_runs(output_directory, capsys, *flags):
    """Return the run names and states that `sweep --dry-run` prints."""
    capsys.readouterr()
    assert run_sweep(output_directory, "--dry-run", *flags) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    return [(row[0], row[2]) for row in rows if row and "_seed" in row[0]]


def test_grid_flags_accumulate_and_name_runs_by_sorted_settings(tmp_path, capsys):
    flags = "--grid=learning-rate=1e-3", "--grid=double=no,yes", "--grid=learning_rate=0.01"
    runs = list_planned_runs(tmp_path, capsys, *flags, "--grid=seed=1", "--network=dueling")
    assert [name for name, _ in runs] == [
        "breakout_dueling_seed1_double-false_learning-rate-0.001",
        "breakout_dueling_seed1_double-true_learning-rate-0.001",
        "breakout_dueling_seed1_double-false_learning-rate-0.01",
        "breakout_dueling_seed1_double-true_learning-rate-0.01",
    ]


def test_existing_runs_keep_their_names_when_axes_change(sweep_copy, capsys):
    flags = "--seed=1", "--grid=discount=0.9,0.99"
    assert list_planned_runs(sweep_copy, capsys, *flags) == [
        (f"{SEED1_RUN}_discount-0.9", "waiting"),
        (SEED1_RUN, "finished"),
    ]
    grid_run_name = f"{SEED1_RUN}_discount-0.99"
    (sweep_copy / SEED1_RUN).rename(sweep_copy / grid_run_name)
    assert list_planned_runs(sweep_copy, capsys, "--seed=1") == [(grid_run_name, "finished")]
    assert list_planned_runs(sweep_copy, capsys, *flags, "--grid=n-step=1,3") == [
        (f"{SEED1_RUN}_discount-0.9_n-step-1", "waiting"),
        (f"{SEED1_RUN}_discount-0.9_n-step-3", "waiting"),
        (grid_run_name, "finished"),
        (f"{grid_run_name}_n-step-3", "waiting"),
    ]


def test_grid_over_epochs_reuses_only_the_run_of_equal_length(sweep_copy):
    run_specs = grid.expand_grid({"seed": [1], "epochs": [2, 1]}, TINY_SETTINGS)
    sweep = Sweep(SweepDirectory(sweep_copy), run_specs)
    assert list(sweep.manifest.runs) == [f"{SEED1_RUN}_epochs-2", SEED1_RUN]


def test_grid_over_paths_gives_distinct_directory_names(finished_sweep):
    paths = [str(finished_sweep / name) for name in (SEED1_RUN, SEED2_RUN)]
    run_specs = grid.expand_grid({"nn_file": paths}, {"seed": 1})
    assert len(run_specs) == 2
    assert all(re.fullmatch(rf"{SEED1_RUN}_nn-file-\w{{8}}", spec.name) for spec in run_specs)


@pytest.mark.parametrize(
    ("grid_value", "expected_message"),
    [
        ("discount", "must be like learning-rate="),
        ("discount=0.9,", "must be like learning-rate="),
        ("learnin-rate=1", "the nearest is learning-rate"),
        ("threads=1,2", "runtime option"),
        ("discount=high", "discount: could not convert"),
        ("n-step=1.5", "n-step: must be an integer"),
    ],
)
def test_malformed_grid_prints_one_error_line(grid_value, expected_message, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        run_sweep(tmp_path, f"--grid={grid_value}")
    (line,) = capsys.readouterr().err.splitlines()
    assert expected_message in line


def test_finished_runs_are_skipped_even_without_checkpoints(sweep_copy):
    (sweep_copy / SEED1_RUN / "checkpoint.zip").unlink()
    original_logs = {path: path.read_bytes() for path in sweep_copy.glob("logs/*")}
    assert run_sweep(sweep_copy, "--seeds", "1", "2") == 0
    assert original_logs == {path: path.read_bytes() for path in sweep_copy.glob("logs/*")}


def test_failed_run_is_isolated_and_retried(sweep_copy, tmp_path, capsys):
    checkpoint_path = sweep_copy / SEED1_RUN / "checkpoint.zip"
    checkpoint_bytes = checkpoint_path.read_bytes()
    checkpoint_path.write_bytes(checkpoint_bytes[:1000])
    extra_flags = "--seeds", "1", "2", "--epochs=2", "--jobs=1"
    assert run_sweep(sweep_copy, *extra_flags) == 1
    stdout, stderr = capsys.readouterr()
    assert f"{SEED1_RUN}: {checkpoint_path} is corrupt" in stdout
    assert "1 of 2 runs did not finish" in stderr
    assert get_run_states(sweep_copy, capsys) == {SEED1_RUN: "failed", SEED2_RUN: "finished"}

    checkpoint_path.write_bytes(checkpoint_bytes)
    assert run_sweep(sweep_copy, *extra_flags) == 0
    assert read_run_outputs(sweep_copy / SEED1_RUN) == train_uninterrupted(
        tmp_path / "uninterrupted", seed=1, epochs=2
    )


def test_failed_state_persists_until_next_checkpoint(sweep_copy, capsys):
    SweepDirectory(sweep_copy).get_failure_path(SEED1_RUN).write_text("cannot write checkpoint.zip")
    assert get_run_states(sweep_copy, capsys)[SEED1_RUN] == "failed"
    deep_q_rl.resume(sweep_copy / SEED1_RUN, observers=[])
    assert get_run_states(sweep_copy, capsys)[SEED1_RUN] == "finished"


def test_sigterm_checkpoints_active_runs_and_starts_no_others(tmp_path, capsys):
    arguments = build_sweep_arguments(tmp_path, "--epochs=1000", "--jobs=1", "--seeds", "1", "2")
    with subprocess.Popen([sys.executable, "-m", "deep_q_rl", *arguments]) as process:
        try:
            wait_until(lambda: process.poll() or (tmp_path / SEED1_RUN / "results.csv").exists())
            assert get_run_states(tmp_path, capsys) == {SEED1_RUN: "running", SEED2_RUN: "waiting"}
            assert main(arguments) == 1
            assert "another process is using the sweep directory" in capsys.readouterr().err
        finally:
            process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert "Saved at step" in (tmp_path / "logs" / f"{SEED1_RUN}.log").read_text()
    assert get_run_states(tmp_path, capsys) == {SEED1_RUN: "stopped", SEED2_RUN: "waiting"}


def test_job_waits_while_run_directory_is_locked(sweep_copy):
    (run_spec,) = grid.expand_grid({"seed": [1]}, TINY_SETTINGS | {"epochs": 2})
    job = Job(SweepDirectory(sweep_copy), run_spec, {"threads": 1})
    stop_responses = iter([False, False, True, True])
    with job.run_dir.lock():
        job.execute(lambda: next(stop_responses), {})
    assert job.sweep_dir.get_log_path(SEED1_RUN).read_text().count("$ deep-q-rl") == 1
    assert job.get_status().state == "stopped"


def test_conflicting_settings_are_rejected_without_changing_manifest(sweep_copy, capsys):
    original_manifest = (sweep_copy / "sweep.json").read_bytes()
    assert run_sweep(sweep_copy, "--seeds", "1", "3", "--discount=0.5") == 1
    assert f"{SEED1_RUN} has --discount 0.99, not 0.5" in capsys.readouterr().err
    assert (sweep_copy / "sweep.json").read_bytes() == original_manifest


def test_corrupt_files_are_reported(sweep_copy, capsys):
    (sweep_copy / SEED1_RUN / "results.csv").write_text("?")
    assert get_run_states(sweep_copy, capsys) == {SEED1_RUN: "stopped", SEED2_RUN: "finished"}
    (sweep_copy / "sweep.json").write_text("{")
    assert main(["status", str(sweep_copy)]) == run_sweep(sweep_copy) == 1
    assert capsys.readouterr().err.count("sweep.json is corrupt") == 2


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        (["--roms", "pong", "brekout"], "nearest are breakout"),
        (["--roms", "pong", "ALE/Pong-v5"], "in the grid twice"),
        (["--networks", "dqn", "duel"], "--network duel is not one of"),
        (["--seeds", "-1"], "--seed must be from"),
        (["--jobs=-1"], "--jobs must be from"),
        (["--device=tpu"], "--device must be one of"),
        (["--max-history=2e9"], "GB are available"),
        (["--partition=gpu"], "--partition applies only with --slurm"),
        ([f"--output={__file__}"], "is a file"),
        (["--slurm", "--output=100%"], "no %"),
        (["--slurm", "--qos=a\nb"], "one line of text"),
        (["--slurm", "--sbatch=comment=a\nb"], "--sbatch takes"),
        (["--slurm", "--sbatch=job-name=x"], "cannot set job-name"),
        (["--slurm", "--sbatch=parsable"], "cannot set parsable"),
        (["--slurm", "--sbatch=quiet"], "cannot set quiet"),
        (["--slurm", "--sbatch=cluster=other"], "cannot set clusters"),
        (["--slurm", "--sbatch=nice=1", "--sbatch=nice=2"], "given twice, as 1 and as 2"),
        (["--slurm", "--sbatch=time=10", "--time-limit=20"], "conflicts with --time-limit"),
        (["--grid=discount=0.9,0.90"], "--discount 0.9 is in the grid twice"),
        (["--grid=discount=0.9,2"], "--discount must be from"),
        (["--grid=discount=0.9", "--discount=0.5"], "--discount is also in --grid"),
        (["--slurm"], "needs SLURM's sbatch"),
    ],
)
def test_invalid_flags_print_one_error_line_and_create_no_files(
    flags, expected_message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    assert run_sweep("out", *flags) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert expected_message in line
    assert not list(tmp_path.iterdir())


def test_reproduce_report_dry_run_lists_runs_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    script = SCRIPTS_DIR / "reproduce_report.py"
    monkeypatch.setattr(sys, "argv", [script.name, "--dry-run"])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(script), run_name="__main__")
    stdout = capsys.readouterr().out
    assert [line.split()[:2] for line in stdout.splitlines()[1:7]] == [
        [f"{rom}_{network}_seed{Settings.seed}", "nature"]
        for rom in ("breakout", "seaquest")
        for network in ("dqn", "recurrent", "dueling")
    ]
    assert "These are estimates" in stdout
    assert not list(tmp_path.iterdir())


def test_sequence_length_applies_only_to_recurrent_runs():
    run_specs = grid.expand_grid({"network": ["dqn", "recurrent"]}, {"sequence_length": 3})
    sequence_lengths = [run_spec.settings.sequence_length for run_spec in run_specs]
    assert sequence_lengths == [Settings.sequence_length, 3]


def test_sequence_length_axis_multiplies_only_recurrent_runs():
    axes = {"seed": [1], "network": ["dqn", "recurrent"], "sequence_length": [3, 5]}
    assert [run_spec.name for run_spec in grid.expand_grid(axes, {})] == [
        SEED1_RUN,
        "breakout_recurrent_seed1_sequence-length-3",
        "breakout_recurrent_seed1_sequence-length-5",
    ]


def test_algorithm_axis_keeps_the_released_run_names():
    run_specs = grid.expand_grid({"seed": [1], "algorithm": [Settings.algorithm, "ppo"]}, {})
    assert [run_spec.name for run_spec in run_specs] == [SEED1_RUN, "breakout_ppo_seed1"]


def test_run_with_annealing_schedule_can_be_extended(tmp_path):
    def build_run_specs(**overrides):
        return grid.expand_grid({}, TINY_SETTINGS | {"prioritized": True} | overrides)

    (run_spec,), sweep_dir = build_run_specs(), SweepDirectory(tmp_path)
    sweep_dir.get_run_dir(run_spec.name).path.mkdir()
    sweep_dir.get_run_dir(run_spec.name).write_settings(run_spec.settings, [{"threads": 1}])
    assert len(Sweep(sweep_dir, build_run_specs(epochs=2)).unfinished_runs) == 1
    with pytest.raises(deep_q_rl.UserError, match="--anneal-steps 100, not 200"):
        Sweep(sweep_dir, build_run_specs(epochs=2, anneal_steps=200))


def make_local_executor(
    monkeypatch, output_directory, cpu_count, memory_gb, visible_gpus, options, requested_jobs=0
):
    monkeypatch.setattr(system_info, "get_cpu_count", lambda: cpu_count)
    monkeypatch.setattr(system_info, "get_available_ram_bytes", lambda: memory_gb * 10**9)
    monkeypatch.setattr(local_executor, "has_jax_plugin", lambda: True)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_gpus)
    sweep = Sweep(SweepDirectory(output_directory), grid.expand_grid({"seed": range(6)}, {}))
    return local_executor.LocalExecutor(sweep, options, requested_jobs)


@pytest.mark.parametrize(
    (
        "cpu_count",
        "memory_gb",
        "visible_gpus",
        "options",
        "requested_jobs",
        "expected_parallel_jobs",
        "expected_thread_count",
    ),
    [
        (4, 100, "", {}, 0, 4, 1),
        (24, 100, "", {}, 0, 6, 4),
        (8, 6, "", {}, 0, 2, 4),
        (8, 6, "", {}, 5, 2, 4),
        (8, 100, "", {"threads": 3}, 0, 2, 3),
        (8, 100, "0,1", {}, 0, 2, 4),
        (8, 100, "0,1", {}, 4, 4, 2),
        (8, 100, "0,1", {"device": "cpu"}, 0, 6, 1),
    ],
)
def test_cpus_memory_and_gpus_limit_parallel_jobs(
    monkeypatch,
    tmp_path,
    cpu_count,
    memory_gb,
    visible_gpus,
    options,
    requested_jobs,
    expected_parallel_jobs,
    expected_thread_count,
):
    executor = make_local_executor(
        monkeypatch, tmp_path, cpu_count, memory_gb, visible_gpus, options, requested_jobs
    )
    assert executor.max_parallel_jobs == expected_parallel_jobs
    assert {job.options["threads"] for job in executor.jobs} == {expected_thread_count}


def test_parallel_jobs_use_distinct_gpus(monkeypatch, tmp_path):
    busy_gpu_ids, assigned_gpu_ids = set(), []

    def fake_execute(job, should_stop, extra_environ):
        gpu_id = extra_environ["CUDA_VISIBLE_DEVICES"]
        assert gpu_id not in busy_gpu_ids
        busy_gpu_ids.add(gpu_id)
        assigned_gpu_ids.append(gpu_id)
        wait_until(lambda: len(assigned_gpu_ids) >= 2)
        busy_gpu_ids.remove(gpu_id)

    monkeypatch.setattr(Job, "execute", fake_execute)
    make_local_executor(monkeypatch, tmp_path, 8, 100, "3,5", {}).run_jobs(print)
    assert len(assigned_gpu_ids) == 6 and set(assigned_gpu_ids) == {"3", "5"}


def test_resumed_run_keeps_thread_count(sweep_copy):
    content = json.loads((path := sweep_copy / SEED1_RUN / "settings.json").read_text())
    content["sittings"][-1]["threads"] = 3
    path.write_text(json.dumps(content))
    sweep = Sweep(
        SweepDirectory(sweep_copy),
        grid.expand_grid({"seed": [1, 3]}, TINY_SETTINGS | {"epochs": 2}),
    )
    assert [job.options["threads"] for job in sweep.create_jobs({}, 5)] == [3, 5]
    assert [job.options["threads"] for job in sweep.create_jobs({"threads": 2}, 5)] == [2, 2]


def test_dry_run_estimates_custom_network(tmp_path, monkeypatch, capsys):
    def build_dense(input_layer, num_actions):
        return deep_q_rl.lasagne.layers.DenseLayer(input_layer, num_actions, nonlinearity=None)

    defaults = {"trunk": CUSTOM, "initialiser": CUSTOM}
    entry = NetworkEntry("", "dense", defaults=defaults, builder=build_dense)
    monkeypatch.setitem(NETWORKS, "dense", entry)
    runs = list_planned_runs(tmp_path, capsys, "--network=dense", "--seed=1", "--trunk=custom")
    assert runs == [("breakout_dense_seed1", "waiting")]


def test_sweep_without_epochs_axis_reuses_the_run_of_equal_length(tmp_path):
    sweep_dir = SweepDirectory(tmp_path)
    for run_spec in grid.expand_grid({"seed": [1], "epochs": [1, 2]}, TINY_SETTINGS):
        sweep_dir.get_run_dir(run_spec.name).path.mkdir()
        sweep_dir.get_run_dir(run_spec.name).write_settings(run_spec.settings, [{"threads": 1}])
    sweep = Sweep(sweep_dir, grid.expand_grid({"seed": [1]}, TINY_SETTINGS | {"epochs": 2}))
    assert list(sweep.manifest.runs) == [f"{SEED1_RUN}_epochs-2"]
