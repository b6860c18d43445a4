"""Starts and resumes runs, for both the command line and the Python API."""

import contextlib
import os
import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deep_q_rl.config import RuntimeOptions, Settings
from deep_q_rl.config.schema import pop_fields
from deep_q_rl.config.validation import require_same_settings, validate_training_settings
from deep_q_rl.envs.spaces import get_network_spec
from deep_q_rl.errors import UserError
from deep_q_rl.replay.memory_estimate import estimate_replay_bytes
from deep_q_rl.storage import files
from deep_q_rl.storage.overrides import build_settings, normalize_overrides
from deep_q_rl.storage.run_directory import RunDirectory, create_run_directory, get_package_versions
from deep_q_rl.training import factory
from deep_q_rl.training.observer import Observer
from deep_q_rl.training.preflight import check_resources, select_device
from deep_q_rl.training.progress_bar import ProgressBar
from deep_q_rl.training.signals import StopCondition
from deep_q_rl.utils import system_info
from deep_q_rl.utils.paths import expand_user_path
from deep_q_rl.utils.user_modules import get_imported_paths

if TYPE_CHECKING:
    from deep_q_rl.backend.linker import Backend


@dataclass(frozen=True)
class TrainResult:
    """How `train` or `resume` ended. `signal` is the number of the signal that stopped it."""

    run_dir: Path
    steps: int
    finished: bool
    signal: int | None


def train(
    *,
    run_dir: str | os.PathLike[str] | None = None,
    observers: Sequence[Observer] | None = None,
    defaults: dict[str, Any] | None = None,
    settings: str | os.PathLike[str] | None = None,
    **overrides: Any,
) -> TrainResult:
    """Train a new agent. Keywords are the flags of `deep-q-rl train`, as in max_history=100_000.

    `observers` replace the progress bar, so `observers=[]` is silent. `defaults` are settings
    that those stored in an `nn_file` take precedence over. `settings` is the settings.json of a
    run to repeat, which keywords override.
    """
    options = RuntimeOptions(**pop_fields(RuntimeOptions, overrides))
    settings_path = None if settings is None else expand_user_path(settings)
    resolved_settings = build_settings(overrides, defaults or {}, settings_path)
    directory = RunDirectory(expand_user_path(run_dir)) if run_dir is not None else None
    if directory and directory.path.exists():
        with directory.lock() if directory.settings_path.exists() else contextlib.nullcontext():
            directory.check_unused()
    return _run_segment(directory, resolved_settings, options, observers, [])


def resume(
    run_dir: str | os.PathLike[str],
    *,
    observers: Sequence[Observer] | None = None,
    **overrides: Any,
) -> TrainResult:
    """Resume a run from its checkpoint. Of its settings, only `epochs` may change."""
    directory = RunDirectory(expand_user_path(run_dir))
    if not directory.settings_path.is_file():
        raise UserError(f"{directory.path} is not a run directory: it has no settings.json")
    with directory.lock():
        saved_settings, segments = directory.read_settings()
        # The same device, precision and thread count give the arithmetic of an uninterrupted run.
        with files.wrap_read_errors(directory.settings_path, "settings file"):
            previous = {name: segments[-1][name] for name in ("device", "threads", "tensorboard")}
            previous["precision"] = segments[-1].get("precision", "float32")  # New in version 3.
            if segments[-1]["processor"] != system_info.get_cpu_model():
                del previous["threads"]
        options = RuntimeOptions(**previous | pop_fields(RuntimeOptions, overrides))
        settings = replace(saved_settings, **normalize_overrides(overrides))
        hint = "of its settings, only --epochs can change on resuming"
        require_same_settings(saved_settings, settings, directory.path, hint, ["epochs"])
        validate_training_settings(settings)
        return _run_segment(directory, settings, options, observers, segments)


def _run_segment(
    directory: RunDirectory | None,
    settings: Settings,
    options: RuntimeOptions,
    custom_observers: Sequence[Observer] | None,
    segments: list[dict[str, Any]],
) -> TrainResult:
    """Run one segment. With earlier `segments`, `directory` holds this run and is locked."""
    stop_condition = StopCondition(options.max_minutes)
    if custom_observers is None:
        learning_starts = 0 if settings.is_on_policy else settings.learning_starts
        custom_observers = [ProgressBar(stop_condition.get_remaining_seconds, learning_starts)]
    observers = list(custom_observers)

    def log(text: str) -> None:
        for observer in observers:
            observer.message(text)

    check_resources(settings, options, is_resuming=bool(segments))
    spec = get_network_spec(settings)
    # A run that was killed before its first checkpoint has no state to restore, so it restarts.
    has_started = (
        directory and segments and (directory.checkpoint_path.exists() or directory.has_logs())
    )
    initial_network = None if has_started else factory.load_initial_network(settings, spec)
    backend = factory.create_training_backend(select_device(settings, options.device), options, log)
    from deep_q_rl.training.trainer import Trainer, load_checkpoint  # This loads Theano.

    state = load_checkpoint(directory, settings) if directory and has_started else None
    with contextlib.ExitStack() as cleanup:
        for observer in observers:
            cleanup.callback(observer.close)
        agent = factory.build_agent(
            settings, spec, initial_network, backend, is_resuming=bool(state)
        )
        loop = factory.build_training_loop(agent, options)
        cleanup.callback(loop.close)
        directory = directory or create_run_directory(settings)
        if not segments:
            directory.path.mkdir(parents=True, exist_ok=True)
            cleanup.enter_context(directory.lock())
            directory.check_unused()
        trainer = Trainer(directory, agent, loop, options, observers, stop_condition)
        if state and not trainer.restore_checkpoint(state):
            log("This ale-py cannot restore the saved games, so new games start.")
        del state
        if options.tensorboard:
            from deep_q_rl.training.tensorboard import TensorBoardLogger

            # The start step is known only now. The trainer reports to this same list.
            log_dir = directory.path / "tensorboard"
            observers.append(TensorBoardLogger(log_dir, settings, agent.step_count))
            cleanup.callback(observers[-1].close)

        cleanup.enter_context(stop_condition)
        segment = _describe_segment(agent.step_count, options, backend.description)
        directory.write_settings(settings, [*segments, segment])
        if not has_started:
            trainer.save_checkpoint()
        _log_run_header(settings, directory, backend, agent.execution_path, log)
        if agent.step_count:
            log(f"Resuming from step {agent.step_count:,}.")
        elif initial_network and settings.steps_per_epoch:
            epsilon_text = f", at epsilon {agent.epsilon:.2g}" if agent.epsilon else ""
            log(f"Starting from {initial_network.describe(Path(settings.nn_file))}{epsilon_text}.")
        is_finished = trainer.run()
        result = TrainResult(directory.path, agent.step_count, is_finished, stop_condition.signal)
        log(_format_final_message(settings, result))
    return result


def _describe_segment(step: int, options: RuntimeOptions, backend_name: str) -> dict[str, Any]:
    """Return a segment's record in settings.json."""
    return {
        "began": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "step": step,
        "device": options.device,
        "precision": options.precision,
        "threads": options.threads,
        "tensorboard": options.tensorboard,
        "backend": backend_name,
        "processor": system_info.get_cpu_model(),
        "versions": get_package_versions(),
    }


def _log_run_header(
    settings: Settings,
    directory: RunDirectory,
    backend: "Backend",
    execution_path: str,
    log: Callable[[str], None],
) -> None:
    method = settings.algorithm_entry.title
    if settings.has_default_algorithm:
        method = f"{settings.network} network"
    if not settings.network_entry.builder:
        method += f", {settings.trunk} trunk"
    log(f"{settings.rom}: {method}, in {directory.path}")
    replay_gigabytes = estimate_replay_bytes(settings) / 1e9
    replay_text = f" The replay buffer will need about {replay_gigabytes:.2f} GB of memory."
    device_text = f"Device: {backend.description}. Execution path: {execution_path}."
    log(f"{device_text}{replay_text if settings.replay_capacity else ''}")
    if backend.is_gpu and settings.num_envs == 1 and not settings.is_on_policy:
        log(
            "With one environment the GPU is mostly idle. On an H200 with 16 cores, the dueling "
            "network trains 6 times as fast with --num-envs 64 (see docs/gpu.md)."
        )


def _format_final_message(settings: Settings, result: TrainResult) -> str:
    import_flags = [f"--import={path}" for path in get_imported_paths()]
    resume_command = shlex.join(
        ["deep-q-rl", "train", "--resume", str(result.run_dir), *import_flags]
    )
    if not result.finished:
        return f"Saved at step {result.steps:,}. To resume: {resume_command}"
    if settings.is_on_policy and settings.get_anneal_fraction(result.steps) == 1:
        return f"Finished at step {result.steps:,}."
    return f"Finished at step {result.steps:,}. To train longer: {resume_command} --epochs N"
