"""Averages losses over episodes and games, without waiting for the device after each update."""

import math
from typing import Any, NamedTuple

import numpy as np

from deep_q_rl.errors import UserError
from deep_q_rl.training.loop import EpisodeEnd, IterationResult


class EpisodeLosses(NamedTuple):
    """The mean losses of an episode and of its game so far. None where there was no update."""

    episode_end: EpisodeEnd
    episode_loss: float | None
    game_loss: float | None


class DivergenceError(UserError):
    """The loss or the weights are no longer finite."""


class LossTracker:
    """As in the 2015 program, a mean loss is the mean square root of the batch losses."""

    def __init__(self, num_envs: int) -> None:
        self._pending_results: list[IterationResult] = []
        # Axes: environment; episode or game; sum of square roots or update count.
        self._totals = np.zeros((num_envs, 2, 2))

    def add(self, result: IterationResult) -> None:
        """Queue an iteration's result without reading its losses."""
        if result.losses or result.episode_ends:
            self._pending_results.append(result)

    def flush(self) -> list[EpisodeLosses]:
        """Read the queued losses, and return the means of the episodes that have ended."""
        ended_episodes = []
        results, self._pending_results = self._pending_results, []
        sums, counts = self._totals[..., 0], self._totals[..., 1]
        for losses, episode_ends in results:
            for launch_losses in losses:
                loss_values = np.asarray(launch_losses).ravel().tolist()
                for loss in loss_values:
                    if not math.isfinite(loss):
                        raise DivergenceError(f"the loss became {loss}")
                    sums += math.sqrt(loss)
                counts += float(len(loss_values))
            for episode_end in episode_ends:
                totals = self._totals[episode_end.env_index]
                means = (total / count if count else None for total, count in totals.tolist())
                ended_episodes.append(EpisodeLosses(episode_end, *means))
                totals[: 2 if episode_end.game_stats else 1] = 0
        return ended_episodes

    def reset(self) -> None:
        """Discard the totals of the unfinished episodes and games."""
        self._totals[:] = 0

    def get_state(self) -> Any:
        """Return the totals. Call `flush` first."""
        return self._totals

    def set_state(self, state: Any) -> None:
        self._totals[:] = state
