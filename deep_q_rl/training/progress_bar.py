"""Shows a run's progress: as a bar in a terminal or a notebook, and otherwise as log lines."""

import math
import os
import statistics
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

from deep_q_rl.storage.csv_logger import DiagnosticsRow, EvaluationRow, GameRow, LogRow
from deep_q_rl.training.observer import Observer

_LINE_INTERVAL_SECONDS = 30
_SCORE_WINDOW_GAMES = 20
_RATE_WINDOW_SAMPLES = 150
_MIN_ETA_SAMPLES = 50
_BAR_FORMAT = "{percentage:3.0f}%|{bar}| {desc}"


class ProgressBar(Observer):
    """The default observer.

    It estimates the remaining time from the rate after step `learning_starts`, and caps that at
    `get_remaining_seconds()`.
    """

    def __init__(
        self,
        get_remaining_seconds: Callable[[], float] = lambda: math.inf,
        learning_starts: int = 0,
    ) -> None:
        self._get_remaining_seconds, self._learning_starts = get_remaining_seconds, learning_starts
        self._is_interactive = sys.stdout.isatty() or "ipykernel" in sys.modules
        self._bar: Any = None
        self._scores: deque[int] = deque(maxlen=_SCORE_WINDOW_GAMES)
        self._rate_samples: deque[tuple[float, int]] = deque(maxlen=_RATE_WINDOW_SAMPLES)
        self._last_line_time = time.monotonic()

    def message(self, text: str) -> None:
        try:
            tqdm.write(text, sys.stdout)
            sys.stdout.flush()
        except OSError:  # A closed terminal or pipe must not end the run.
            sys.stdout = open(os.devnull, "w")  # noqa: SIM115

    def logged(self, row: LogRow) -> None:
        if isinstance(row, GameRow) and row.phase == "train":
            self._scores.append(row.score)
        elif isinstance(row, EvaluationRow):
            self.message(
                f"Epoch {row.epoch}: mean score {row.reward_per_epoch:.1f} "
                f"in {row.num_episodes} evaluation games, mean Q {row.mean_q:.3f}"
            )
        elif isinstance(row, DiagnosticsRow) and row.active_fraction is not None:
            self.message(
                f"  Spread of Q {row.q_spread:.3g}; {row.active_fraction:.0%} of the last "
                "convolution's units are active"
            )

    def training(self, steps: int, total: int, epsilon: float) -> None:
        self._rate_samples.append((now := time.monotonic(), steps))
        start_time, start_steps = self._rate_samples[0]
        if steps > start_steps:
            rate = (steps - start_steps) / (now - start_time)
            score = f"{statistics.mean(self._scores):.1f}" if self._scores else "-"
            epsilon_text = f", epsilon {epsilon:.2f}" if epsilon else ""
            text = f"step {steps:,}, {rate:,.0f} steps/s{epsilon_text}, score {score}"
            # Compilation and the steps before learning starts do not predict the later rate.
            if start_steps > self._learning_starts and len(self._rate_samples) >= _MIN_ETA_SAMPLES:
                remaining_seconds = min((total - steps) / rate, self._get_remaining_seconds())
                text += f", {tqdm.format_interval(remaining_seconds)} left"
            self._show_status(steps, total, text)

    def testing(self, steps: int, total: int) -> None:
        self._rate_samples.clear()
        self._show_status(min(steps, total), total, f"evaluating, {steps:,} of {total:,} steps")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _show_status(self, steps: int, total: int, text: str) -> None:
        if self._is_interactive:
            if self._bar is None:
                self._bar = tqdm(
                    total=total,
                    file=sys.stdout,
                    bar_format=_BAR_FORMAT,
                    leave=False,
                    dynamic_ncols=True,
                )
            self._bar.n, self._bar.total = steps, total
            self._bar.set_description_str(text)
        elif time.monotonic() - self._last_line_time >= _LINE_INTERVAL_SECONDS:
            self._last_line_time = time.monotonic()
            self.message(text)
