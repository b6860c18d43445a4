"""Synthetic run directories and network files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from deep_q_rl.analysis.discovery import find_runs, read_runs
from deep_q_rl.analysis.run_metrics import RunMetrics
from deep_q_rl.analysis.seed_groups import SeedGroup, group_seeds
from deep_q_rl.config import resolve_settings
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.evaluation.flicker_table import FlickerRow, FlickerSeries
from deep_q_rl.networks.network import get_parameter_shapes
from deep_q_rl.networks.registry import CUSTOM
from deep_q_rl.networks.spec import NetworkSpec
from deep_q_rl.storage.csv_logger import CsvLogger, EvaluationRow, GameRow, LossRow
from deep_q_rl.storage.network_file import SavedNetwork, save_network
from deep_q_rl.storage.run_directory import RunDirectory

SECONDS_PER_EPOCH = 600
RESULTS_2015 = """epoch,num_episodes,total_reward,reward_per_epoch,mean_q
1,120,4830,40.25,2.21251747651
2,80,12650,158.125,-0.5
4,3,3704,1234.66666667,4.99565037105
"""


def write_run(path: Path, scores: Sequence[float], **overrides: Any) -> Path:
    """Write one epoch per score, with two training games and two evaluation games (score ± 1)."""
    settings = resolve_settings(**overrides)
    path.mkdir(parents=True)
    RunDirectory(path).write_settings(settings, [{"backend": "CPU", "processor": "Test"}])
    logger, steps_per_epoch = CsvLogger(path), settings.steps_per_epoch
    logger.rewrite()
    for epoch, score in enumerate(scores, 1):
        step, seconds = epoch * steps_per_epoch, epoch * SECONDS_PER_EPOCH
        for offset in (steps_per_epoch // 2, 0):
            logger.append(LossRow(0.25, 0.1))
            logger.append(
                GameRow("train", epoch, step - offset, 9, score // 2, 0, 0.25, 0.1, seconds)
            )
        for game_score in (score - 1, score + 1):
            logger.append(GameRow("test", epoch, step, 9, game_score, 0, None, 0.05, seconds))
        logger.append(EvaluationRow(epoch, 2, 2 * score, float(score), epoch / 10))
    return path


def write_continuation(
    path: Path, scores: Sequence[float], source_dir: Path, start_step: int, **overrides: Any
) -> Path:
    """Write a run that continues the network that `source_dir` saved at `start_step`."""
    nn_file = str(source_dir / "network_file_1.npz")
    origin = {"nn_file": nn_file, "start_step": start_step, "schedule_step": start_step}
    return write_run(path, scores, **origin, **overrides)


def set_network_name(run_dir: Path, network: str) -> None:
    """Change the network in a run's settings.json, to an unregistered custom network."""
    settings, segments = RunDirectory(run_dir).read_settings()
    settings = replace(settings, network=network, trunk=CUSTOM, initialiser=CUSTOM)
    RunDirectory(run_dir).write_settings(settings, segments)


def write_2015_run(path: Path, results_text: str = RESULTS_2015) -> Path:
    """Write a run as the 2015 program did: no settings.json and no games.csv."""
    path.mkdir(parents=True)
    (path / "results.csv").write_text(results_text)
    (path / "learning.csv").write_text("mean_loss,epsilon\n0.5,1.0\n0.25,0.9\n")
    return path


def write_network(
    path: Path, network: str = "dqn", trunk: str = "nips", steps: int = 1000
) -> SavedNetwork:
    """Save a Breakout network with seeded random weights."""
    spec = NetworkSpec(network, trunk, 4, 1 if network == "recurrent" else 4)
    rng = np.random.default_rng(0)
    weights = [rng.random(shape, np.float32) for shape in get_parameter_shapes(spec)]
    save_network(path, saved_network := SavedNetwork(spec, EnvConfig("breakout"), weights, steps))
    return saved_network


def read_run_metrics_from(*paths: Path, **metadata: Sequence[Any]) -> list[RunMetrics]:
    """Find and read runs as the command line does, with `metadata` in place of its flags."""
    return read_runs(find_runs(paths), metadata)


def read_groups_from(*paths: Path, labels: Sequence[str] = ()) -> list[SeedGroup]:
    """Find, read and group runs as the command line does, with `labels` in place of --label."""
    return group_seeds(read_run_metrics_from(*paths), labels)


def make_flicker_series(network: str, scores: Sequence[float], **overrides: Any) -> FlickerSeries:
    """Return the rows of a Seaquest network that has `scores` at flicker 0, 0.1 and so on."""
    row = FlickerRow(
        network, "seaquest", network, "nature", 6_000_000, 0, 0, 0, 1, 30, 0, 108_000, 0, ""
    )
    row = row._replace(**overrides)
    return [
        row._replace(flicker=index / 10, mean=score, series_id=f"{row.rom}/{row.run}")
        for index, score in enumerate(scores)
    ]
