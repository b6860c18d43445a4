"""Reduces a run's logs to the curves and totals that plots and tables use."""

import contextlib
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from deep_q_rl.analysis.hyperparameters import is_continuation
from deep_q_rl.config import Settings
from deep_q_rl.envs.roms import resolve_rom_id
from deep_q_rl.errors import UserError
from deep_q_rl.reference import report
from deep_q_rl.storage.log_reader import GAMES_LOG, LEARNING_LOG, RESULTS_LOG, read_log
from deep_q_rl.storage.network_selection import select_network_file
from deep_q_rl.storage.run_directory import RunDirectory
from deep_q_rl.utils.statistics import compute_mean_confidence_interval

_MIN_BINS, _MAX_BINS, _POINTS_PER_BIN = 20, 100, 40
_MAX_WORDS_IN_ROM_NAME = 3


class Curve(NamedTuple):
    """A series of points. Both arrays have shape (num_points,), and `x` is ascending."""

    x: np.ndarray
    y: np.ndarray


EMPTY_CURVE = Curve(np.empty(0), np.empty(0))
STEP_METRICS = ("eval_score", "eval_half_width", "mean_q", "training_score", "loss", "eval_seconds")
"""The fields of RunMetrics whose x values are training steps."""
BINNED_METRICS = ("training_score", "loss", "loss_by_episode")
"""The fields of RunMetrics whose points are means over bins."""


class RunMetadata(NamedTuple):
    """Settings that the 2015 program did not record, supplied by flags. Empty means unknown."""

    rom: str = ""
    network: str = ""
    trunk: str = ""
    steps_per_epoch: int | None = None


@dataclass(frozen=True)
class RunSource:
    """A run directory, or a standalone log file that is treated as a run."""

    path: Path

    @property
    def has_settings(self) -> bool:
        return RunDirectory(self.path).settings_path.is_file()

    def find_logs(self) -> dict[str, Path]:
        """Return the directory's logs by their standard file names, ignoring case."""
        paths = {path.name.lower(): path for path in sorted(self.path.iterdir())}
        log_names = RESULTS_LOG, GAMES_LOG, LEARNING_LOG
        return {name: paths[name] for name in log_names if name in paths}

    def find_latest_network(self) -> Path | None:
        """Return the network file with the newest weights, or None if there is none."""
        with contextlib.suppress(UserError):
            return select_network_file(self.path) if self.path.is_dir() else None
        return None


@dataclass(frozen=True)
class RunMetrics:
    """The metrics of one run.

    The x values of a curve are training steps unless noted, and include `start_step`.
    """

    name: str
    rom: str
    network: str  # The algorithm's name for an actor-critic run.
    trunk: str
    steps_per_epoch: int
    is_epoch_length_assumed: bool = False
    settings: Settings | None = None
    segments: list[dict[str, Any]] = field(default_factory=list)  # One per start or resume.
    network_file: Path | None = None
    eval_score: Curve = EMPTY_CURVE  # Mean score of each evaluation.
    eval_half_width: Curve = EMPTY_CURVE  # Of its 95% interval over games. NaN if unknown.
    mean_q: Curve = EMPTY_CURVE
    training_score: Curve = EMPTY_CURVE
    loss: Curve = EMPTY_CURVE
    loss_by_episode: Curve = EMPTY_CURVE  # x is the episode. Only if games.csv has no losses.
    steps_per_life: Curve = EMPTY_CURVE  # In the bins of report.LIFE_BIN_EDGES. Breakout only.
    eval_seconds: Curve = EMPTY_CURVE  # Wall time at the end of each evaluation.
    last_eval_scores: tuple[float, ...] = ()  # One per game of the last evaluation.
    eval_epochs: tuple[int, ...] = ()  # One per point of eval_score, as logged.
    steps: int = 0  # The run's own training steps, without start_step.
    seconds: float | None = None  # Wall time at the last logged game.
    path: Path | None = None
    continuation_steps: tuple[int, ...] = ()  # Where training continued from a saved network.

    @property
    def start_step(self) -> int:
        """The training steps of the network that the run started from."""
        return self.settings.start_step if self.settings else 0

    @property
    def end_step(self) -> int:
        return self.start_step + self.steps


def read_run_metrics(
    source: RunSource, name: str, metadata: RunMetadata, evaluations_only: bool = False
) -> RunMetrics:
    """Read a run's logs and settings. `metadata` is used only if it has no settings.json.

    With `evaluations_only`, a run with a settings.json has only its results.csv read, which is
    thousands of times smaller than its other logs, and `network_file` is None.
    """
    logs = _read_logs(source, evaluations_only and source.has_settings)
    settings = None
    segments: list[dict[str, Any]] = []
    if source.has_settings:
        settings, segments = RunDirectory(source.path).read_settings()
        metadata = RunMetadata(*(getattr(settings, key) for key in RunMetadata._fields))
        metadata = metadata._replace(network=settings.method)
    steps_per_epoch = metadata.steps_per_epoch
    if steps_per_epoch is None:
        steps_per_epoch = _infer_steps_per_epoch(logs.get(GAMES_LOG))
    is_epoch_length_assumed = steps_per_epoch is None
    if steps_per_epoch is None:
        steps_per_epoch = Settings.steps_per_epoch

    rom = metadata.rom or _infer_rom_from_path(source.path)
    metrics: dict[str, Any] = {}
    last_epoch = None
    if (results := logs.get(RESULTS_LOG)) is not None and len(results):
        steps = results.epoch.to_numpy() * steps_per_epoch
        last_epoch = results.epoch.iloc[-1]
        metrics["eval_score"] = Curve(steps, results.reward_per_epoch.to_numpy())
        half_widths = _compute_half_widths(logs.get(GAMES_LOG), results.epoch)
        metrics["eval_half_width"] = Curve(steps, half_widths)
        metrics["mean_q"] = Curve(steps, results.mean_q.to_numpy())
        metrics["eval_epochs"] = tuple(results.epoch.astype(int))
        metrics["steps"] = int(steps[-1])
    if (games := logs.get(GAMES_LOG)) is not None and len(games):
        eval_games, train_games = games[games.phase == "test"], games[games.phase == "train"]
        end_times = eval_games.groupby("step").seconds.max()
        train_steps = train_games.step.to_numpy()
        metrics["last_eval_scores"] = tuple(eval_games.score[eval_games.epoch == last_epoch])
        metrics["eval_seconds"] = Curve(end_times.index.to_numpy(), end_times.to_numpy())
        metrics["training_score"] = compute_binned_mean(train_steps, train_games.score.to_numpy())
        metrics["loss"] = compute_binned_mean(train_steps, train_games.mean_loss.to_numpy())
        metrics["steps"] = max(metrics.get("steps", 0), int(games.step.max()))
        metrics["seconds"] = float(games.seconds.max())
        if rom == "breakout" and "game_steps" in games and not (settings and settings.nn_file):
            metrics["steps_per_life"] = _compute_steps_per_life(train_games)
    if (losses := logs.get(LEARNING_LOG)) is not None:
        episodes = np.arange(1, len(losses) + 1)
        metrics["loss_by_episode"] = compute_binned_mean(episodes, losses.mean_loss.to_numpy())
    for metric in metrics.keys() & STEP_METRICS:
        x, y = metrics[metric]
        metrics[metric] = Curve(x + (settings.start_step if settings else 0), y)
    return RunMetrics(
        name,
        rom,
        metadata.network,
        metadata.trunk,
        steps_per_epoch,
        is_epoch_length_assumed,
        settings,
        segments,
        None if evaluations_only else source.find_latest_network(),
        path=source.path,
        continuation_steps=(settings.start_step,) if settings and is_continuation(settings) else (),
        **metrics,
    )


def compute_binned_mean(x: np.ndarray, y: np.ndarray) -> Curve:
    """Return the mean (x, y) in each non-empty bin, of 20 to 100 equal-width bins over x >= 0.

    `x` and `y` have shape (num_points,). Points with a non-finite y are dropped.
    """
    x, y = x[np.isfinite(y)], y[np.isfinite(y)]
    if not len(x):
        return EMPTY_CURVE
    bin_count = np.clip(len(x) // _POINTS_PER_BIN, _MIN_BINS, _MAX_BINS)
    bin_indices = (x * (bin_count / (x.max() + 1))).astype(int)
    counts = np.bincount(bin_indices)
    nonempty = counts > 0
    return Curve(
        *(np.bincount(bin_indices, values)[nonempty] / counts[nonempty] for values in (x, y))
    )


def _compute_half_widths(games: pd.DataFrame | None, epochs: pd.Series) -> np.ndarray:
    """Return the half-width of the 95% interval over each epoch's evaluation games, or NaN."""
    if games is None:
        return np.full(len(epochs), np.nan)
    half_widths = {
        epoch: compute_mean_confidence_interval(scores)[1]
        for epoch, scores in games[games.phase == "test"].groupby("epoch").score
    }
    return np.array([half_widths.get(epoch) for epoch in epochs], float)


def _compute_steps_per_life(train_games: pd.DataFrame) -> Curve:
    """Return Breakout's mean game length per life, in each bin that the run has passed."""
    edges = [edge for edge in report.LIFE_BIN_EDGES if edge <= train_games.step.max()]
    bin_indices = np.searchsorted(edges, train_games.step) - 1
    lengths = train_games.game_steps.groupby(bin_indices).mean()
    lengths = lengths[(lengths.index >= 0) & (lengths.index < len(edges) - 1)]
    centers = np.array(list(report.BREAKOUT_STEPS_PER_LIFE))[lengths.index]
    return Curve(centers, lengths.to_numpy() / report.BREAKOUT_LIVES)


def _read_logs(source: RunSource, results_only: bool) -> dict[str, pd.DataFrame]:
    if not source.path.is_dir():
        return dict([read_log(source.path)])
    logs: dict[str, pd.DataFrame] = {}
    for name, path in source.find_logs().items():
        if results_only and name != RESULTS_LOG:
            continue
        # games.csv has the same losses with their steps, in a fifth of the rows.
        if name != LEARNING_LOG or GAMES_LOG not in logs or logs[GAMES_LOG].mean_loss.isna().all():
            logs[name] = read_log(path, name)[1]
    return logs


def _infer_steps_per_epoch(games: pd.DataFrame | None) -> int | None:
    """Divide step by epoch for an evaluation game, which is logged at its epoch's last step."""
    if games is None or (eval_games := games[(games.phase == "test") & (games.epoch > 0)]).empty:
        return None
    return int(eval_games.step.iloc[0] // eval_games.epoch.iloc[0])


def _infer_rom_from_path(path: Path) -> str:
    """Parse the ROM from a 2015 directory name, such as Breakout_03-14-19-52_0p00025_0p99."""
    for name in [path.name] if path.is_dir() else [path.stem, path.parent.name]:
        words = re.findall(r"[A-Za-z]+", name)[:_MAX_WORDS_IN_ROM_NAME]
        for word_count in range(len(words), 0, -1):
            with contextlib.suppress(UserError):
                # The ALE/ prefix prevents the name from resolving to a file.
                return resolve_rom_id(f"ALE/{''.join(words[:word_count])}")
    return ""
