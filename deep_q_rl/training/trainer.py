"""Runs the epochs of a run in its directory: training, evaluation, logs and checkpoints."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from deep_q_rl.agents.base import Agent
from deep_q_rl.config import RuntimeOptions, Settings
from deep_q_rl.config.validation import require_same_settings
from deep_q_rl.envs.atari_env import GameStats
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.errors import UserError
from deep_q_rl.evaluation.evaluator import Evaluator
from deep_q_rl.evaluation.protocols import EVAL_EPSILON
from deep_q_rl.storage import checkpoint
from deep_q_rl.storage.csv_logger import (
    CsvLogger,
    DiagnosticsRow,
    EvaluationRow,
    GameRow,
    LogRow,
    LossRow,
)
from deep_q_rl.storage.network_file import SavedNetwork, save_network
from deep_q_rl.storage.run_directory import RunDirectory, parse_stored_settings
from deep_q_rl.training.a3c_loop import A3CTrainingLoop
from deep_q_rl.training.collapse_monitor import CollapseMonitor
from deep_q_rl.training.loop import TrainingLoop
from deep_q_rl.training.loss_tracker import DivergenceError, LossTracker
from deep_q_rl.training.memory_monitor import LowMemoryError, MemoryMonitor
from deep_q_rl.training.observer import Observer
from deep_q_rl.utils.seeding import SeedStream, derive_seed
from deep_q_rl.utils.subprocess_worker import WorkerDiedError

_PROGRESS_INTERVAL_SECONDS = 0.2
_ENV_PROGRESS_INTERVAL_SECONDS = 3


class _StopRequested(Exception):
    pass


class Trainer:
    """Alternates training and evaluation. It polls `should_stop` after every iteration."""

    def __init__(
        self,
        run_dir: RunDirectory,
        agent: Agent,
        loop: TrainingLoop | A3CTrainingLoop,
        options: RuntimeOptions,
        observers: Sequence[Observer],
        should_stop: Callable[[], bool],
    ) -> None:
        self._run_dir, self._agent, self._loop, self._options = run_dir, agent, loop, options
        self._observers, self._should_stop = observers, should_stop
        self._settings = agent.settings
        self._env_config = EnvConfig.from_settings(self._settings)
        self._loss_tracker = LossTracker(self._settings.num_envs)
        self._collapse_monitor = CollapseMonitor(agent, observers)
        self._memory_monitor = MemoryMonitor(agent)
        self._csv_logger = CsvLogger(run_dir.path)
        self._epoch = 1
        self._evaluation_games: dict[int, GameStats] = {}
        self._start_time = self._last_checkpoint_time = self._last_progress_time = time.monotonic()
        self._checkpoint_step = 0

    def run(self) -> bool:
        """Run to the last epoch or until asked to stop, and save. Return whether it finished."""
        self._csv_logger.rewrite()
        try:
            try:
                while self._epoch <= self._settings.epochs:
                    self._train_epoch()
                    self._evaluate_epoch()
                    self._epoch += 1
                    self._evaluation_games = {}
            except _StopRequested:
                pass
            except (WorkerDiedError, LowMemoryError) as error:
                self.save_checkpoint()
                raise UserError(
                    f"{error}. The run is saved at step {self._checkpoint_step:,}"
                ) from None
            self.save_checkpoint()
        except DivergenceError as error:
            raise UserError(
                f"{error} by step {self._agent.step_count:,}; try a --learning-rate below "
                f"{self._settings.learning_rate:g}. The last good checkpoint, of step "
                f"{self._checkpoint_step:,}, is kept"
            ) from None
        return self._epoch > self._settings.epochs

    def _train_epoch(self) -> None:
        agent = self._agent
        for result in self._loop.iterate_epoch(self._epoch, self._on_reset_progress):
            self._loss_tracker.add(result)
            self._collapse_monitor.check_if_due()
            self._memory_monitor.check_if_due()
            if self._poll_progress_timer():
                self._log_ended_episodes()
                for observer in self._observers:
                    observer.training(agent.step_count, self._settings.total_steps, agent.epsilon)
            self._check_stop_and_checkpoint()
        self._log_ended_episodes()
        self._loss_tracker.reset()
        agent.check_replay_has_samples()
        self._save_network(self._run_dir.get_network_path(self._epoch))
        self._run_dir.latest_network_path.unlink(missing_ok=True)

    def _save_network(self, path: Path) -> None:
        agent = self._agent
        _check_finite(weights := agent.get_weights())
        steps = self._settings.start_step + agent.step_count
        save_network(path, SavedNetwork(agent.network.spec, self._env_config, weights, steps))

    def _evaluate_epoch(self) -> None:
        settings, epoch, agent = self._settings, self._epoch, self._agent
        if not settings.test_length:
            return
        seed = derive_seed(settings.seed, SeedStream.EVALUATION_EPOCH, epoch)
        evaluator = Evaluator(agent.policy, seed, settings.test_length)
        evaluator.finished_games = self._evaluation_games
        with contextlib.closing(evaluator.run(self._env_config, self._options.threads)) as steps:
            for _ in steps:
                if self._poll_progress_timer():
                    for observer in self._observers:
                        observer.testing(evaluator.steps_played, settings.test_length)
                self._check_stop_and_checkpoint()
        games = evaluator.get_completed_games() or []
        for game in games:
            self._log_game("test", agent.step_count, game, None, EVAL_EPSILON)
        total_score, mean_q = sum(game.score for game in games), agent.compute_mean_q() or 0
        self._log_row(
            EvaluationRow(epoch, len(games), total_score, total_score / len(games), mean_q)
        )
        if diagnostics := self._collapse_monitor.check_states(agent.get_holdout_batches()):
            self._log_row(DiagnosticsRow(epoch, agent.step_count, *diagnostics))

    def _on_reset_progress(self, ready_count: int) -> None:
        self._report_env_progress(ready_count)
        self._check_stop_and_checkpoint()

    def _report_env_progress(self, ready_count: int) -> None:
        if self._poll_progress_timer(_ENV_PROGRESS_INTERVAL_SECONDS):
            for observer in self._observers:
                observer.message(f"Starting emulators: {ready_count} of {self._settings.num_envs}")

    def _poll_progress_timer(self, interval_seconds: float = _PROGRESS_INTERVAL_SECONDS) -> bool:
        """Return whether a progress report is due, and restart the timer if so."""
        if is_due := time.monotonic() - self._last_progress_time >= interval_seconds:
            self._last_progress_time = time.monotonic()
        return is_due

    def _check_stop_and_checkpoint(self) -> None:
        if self._should_stop():
            raise _StopRequested
        if time.monotonic() - self._last_checkpoint_time >= 60 * self._options.checkpoint_minutes:
            self.save_checkpoint()

    def _log_ended_episodes(self) -> None:
        for end, episode_loss, game_loss in self._loss_tracker.flush():
            if episode_loss is not None:
                self._log_row(LossRow(episode_loss, end.epsilon))
            if end.game_stats:
                self._log_game("train", end.step, end.game_stats, game_loss, end.epsilon)

    def _log_game(
        self, phase: str, step: int, game: GameStats, mean_loss: float | None, epsilon: float
    ) -> None:
        outcome = game.steps, game.score, int(game.truncated)
        seconds = round(time.monotonic() - self._start_time, 1)
        self._log_row(GameRow(phase, self._epoch, step, *outcome, mean_loss, epsilon, seconds))

    def _log_row(self, row: LogRow) -> None:
        self._csv_logger.append(row)
        for observer in self._observers:
            observer.logged(row)

    def save_checkpoint(self) -> None:
        """Write checkpoint.zip, and the newest weights if no epoch's file has them.

        Raises DivergenceError, and writes nothing, if the weights are not finite.
        """
        self._log_ended_episodes()
        state = {
            "settings": asdict(self._settings),
            "epoch": self._epoch,
            "seconds": time.monotonic() - self._start_time,
            "test_games": [[index, *game] for index, game in self._evaluation_games.items()],
            "agent": self._agent.get_state(),
            "training": self._loop.get_state(),
            "losses": self._loss_tracker.get_state(),
            "logs": self._csv_logger.get_state(),
        }
        _check_finite(state["agent"]["learner"])
        path, frames = self._run_dir.checkpoint_path, self._agent.get_replay_frame_views()
        checkpoint.save_checkpoint(path, state, frames, self._options.threads)
        self._last_checkpoint_time, self._checkpoint_step = time.monotonic(), self._agent.step_count
        epoch, epoch_step = divmod(self._agent.step_count, self._settings.steps_per_epoch or 1)
        if epoch_step or (epoch and not self._run_dir.get_network_path(epoch).exists()):
            self._save_network(self._run_dir.latest_network_path)

    def restore_checkpoint(self, state: dict[str, Any]) -> bool:
        """Restore a state from `load_checkpoint`. Return False if new games had to start."""
        path, agent = self._run_dir.checkpoint_path, self._agent
        with checkpoint.wrap_read_errors(path):
            self._epoch, self._start_time = state["epoch"], time.monotonic() - state["seconds"]
            self._evaluation_games = {
                index: GameStats(*game) for index, *game in state["test_games"]
            }
            agent.set_state(state["agent"])
            self._loss_tracker.set_state(state["losses"])
            self._csv_logger.set_state(state["logs"])
            frames = agent.get_replay_frame_views()
            checkpoint.load_frames(path, frames, self._memory_monitor.check_if_due)
            agent.on_replay_restored()
            self._checkpoint_step = agent.step_count
            return self._loop.set_state(state["training"], self._report_env_progress)


def load_checkpoint(run_dir: RunDirectory, settings: Settings) -> dict[str, Any]:
    """Return the state in the run's checkpoint, if it can be resumed with `settings`."""
    path = run_dir.checkpoint_path
    state = checkpoint.load_state(path)
    with checkpoint.wrap_read_errors(path):
        hint = "it belongs to another run than settings.json"
        require_same_settings(
            parse_stored_settings(state["settings"], path), settings, path, hint, ["epochs"]
        )
        last_epoch = max(state["epoch"] - 1, state["training"]["epoch_begun"])
    if settings.epochs < last_epoch:
        raise UserError(
            f"--epochs {settings.epochs} is below epoch {last_epoch}, which the run reached"
        )
    return state


def _check_finite(arrays: list[np.ndarray]) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise DivergenceError("the weights became non-finite")
