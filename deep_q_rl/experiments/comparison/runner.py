"""Trains the methods sequentially with equal wall time, and evaluates them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import deep_q_rl
from deep_q_rl.analysis.run_metrics import RunMetadata, RunMetrics, RunSource, read_run_metrics
from deep_q_rl.config import RuntimeOptions, resolve_settings
from deep_q_rl.config.schema import ValidatedConfig, define_field
from deep_q_rl.config.validation import require_same_settings
from deep_q_rl.errors import UserError
from deep_q_rl.evaluation.api import EvaluationResult
from deep_q_rl.storage.overrides import build_settings
from deep_q_rl.storage.run_directory import RunDirectory
from deep_q_rl.training.preflight import check_resources, select_device

METHODS: dict[str, dict[str, Any]] = {
    "DQN": {},
    "A3C": {"algorithm": "a3c"},
    "PPO": {"algorithm": "ppo"},
    "fast": {"preset": "fast"},
}
"""The settings overrides that define each method."""
FLAG_GROUP = "comparison"
_UNBOUNDED_STEPS = 10**9
_TOLERANCE_MINUTES = 1  # The last logged game ends shortly before the run's time limit.


@dataclass(frozen=True)
class ComparisonConfig(ValidatedConfig):
    """The training and evaluation budget of every method. Each field is a command-line flag."""

    # fmt: off
    minutes: float = define_field(
        30.0, FLAG_GROUP, "wall time per method, including evaluation", metavar="MINUTES",
        bounds=(0.01, 10**6))
    steps_per_epoch: int = define_field(
        100_000, FLAG_GROUP, "training steps between evaluations", metavar="STEPS",
        bounds=(64, 10**7))
    test_length: int = define_field(
        10_000, FLAG_GROUP, "steps per evaluation", metavar="STEPS", bounds=(1, 10**9))
    games: int = define_field(
        30, FLAG_GROUP, "games in the final evaluation of each method", metavar="N",
        bounds=(1, 10**6))
    # fmt: on


class MethodResult(NamedTuple):
    """`evaluation` is None if the time limit was reached before the first network was saved."""

    method: str
    metrics: RunMetrics
    evaluation: EvaluationResult | None


class MethodComparison:
    """One resumable run per entry of METHODS, each in a subdirectory of `output_directory`.

    The constructor validates every run, so that a later method cannot fail after hours of training.
    """

    def __init__(
        self,
        output_directory: Path,
        config: ComparisonConfig,
        shared_overrides: dict[str, Any],
        options: RuntimeOptions,
    ) -> None:
        self._output_directory, self._config, self._options = output_directory, config, options
        self._overrides_by_method = {
            method: self._get_overrides(method, shared_overrides) for method in METHODS
        }
        for method, overrides in self._overrides_by_method.items():
            requested_settings, run_dir = build_settings(overrides, {}), self._get_run_dir(method)
            check_resources(requested_settings, RuntimeOptions(**self._get_runtime_kwargs(method)))
            if not run_dir.settings_path.exists():
                run_dir.check_unused()
                continue
            saved_settings, _ = run_dir.read_settings()
            hint = "choose another --output"
            require_same_settings(saved_settings, requested_settings, run_dir.path, hint)
            if (remaining_minutes := self._get_remaining_minutes(method)) < -_TOLERANCE_MINUTES:
                raise UserError(
                    f"{run_dir.path} has already trained for "
                    f"{config.minutes - remaining_minutes:.1f} minutes, more than "
                    f"--minutes {config.minutes:g}"
                )

    def _get_overrides(self, method: str, shared_overrides: dict[str, Any]) -> dict[str, Any]:
        """Keep the method's default schedules, so the run is a prefix of a default-length run."""
        default_settings, config = resolve_settings(**METHODS[method]), self._config
        total_steps = (
            default_settings.total_steps if default_settings.is_on_policy else _UNBOUNDED_STEPS
        )
        schedule = {"steps_per_epoch": config.steps_per_epoch, "test_length": config.test_length}
        schedule["epochs"] = total_steps // config.steps_per_epoch
        if default_settings.anneal_steps:
            schedule["anneal_steps"] = default_settings.anneal_steps
        return METHODS[method] | shared_overrides | schedule

    def _get_run_dir(self, method: str) -> RunDirectory:
        return RunDirectory(self._output_directory / method.lower())

    def _get_runtime_kwargs(self, method: str) -> dict[str, Any]:
        device = select_device(resolve_settings(**METHODS[method]), self._options.device)
        return {"device": device, "threads": self._options.threads}

    def _read_metrics(self, method: str) -> RunMetrics:
        return read_run_metrics(RunSource(self._get_run_dir(method).path), method, RunMetadata())

    def _get_remaining_minutes(self, method: str) -> float:
        return self._config.minutes - (self._read_metrics(method).seconds or 0) / 60

    def train(self) -> int | None:
        """Train each method for its remaining time. Return the interrupting signal, if any."""
        for method, overrides in self._overrides_by_method.items():
            run_dir, runtime_kwargs = self._get_run_dir(method), self._get_runtime_kwargs(method)
            if not run_dir.settings_path.exists():
                minutes, kwargs = self._config.minutes, runtime_kwargs | overrides
                result = deep_q_rl.train(run_dir=run_dir.path, max_minutes=minutes, **kwargs)
            elif (minutes := self._get_remaining_minutes(method)) > _TOLERANCE_MINUTES:
                result = deep_q_rl.resume(run_dir.path, max_minutes=minutes, **runtime_kwargs)
            else:
                continue
            if result.signal:
                return result.signal
        return None

    def evaluate(self) -> list[MethodResult]:
        """Evaluate the last saved network of each method over `config.games` games."""
        results = []
        for method in METHODS:
            metrics, evaluation = self._read_metrics(method), None
            if metrics.network_file:
                evaluation = deep_q_rl.evaluate(
                    metrics.network_file,
                    games=self._config.games,
                    **self._get_runtime_kwargs(method),
                )
            results.append(MethodResult(method, metrics, evaluation))
        return results
