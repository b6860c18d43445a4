"""Selects the settings that distinguish experiments, and formats their values."""

from pathlib import PurePath
from typing import Any

from deep_q_rl.config import Settings
from deep_q_rl.utils.formatting import sanitize_text

LENGTH_FIELDS = ("epochs", "steps_per_epoch", "test_length")
CONTINUATION_FIELDS = ("nn_file", "start_step", "schedule_step")
_NON_HYPERPARAMETER_FIELDS = ("seed", "experiment_prefix", "preset")


def is_continuation(settings: Settings) -> bool:
    """Return whether the run continues training from a saved network's step count."""
    return settings.start_step > 0 and settings.steps_per_epoch > 0


def get_hyperparameters(settings: Settings) -> dict[str, Any]:
    """Return all settings except the seed and those that only name the run."""
    return {
        name: value
        for name, value in vars(settings).items()
        if name not in _NON_HYPERPARAMETER_FIELDS
    }


def get_group_hyperparameters(settings: Settings) -> dict[str, Any]:
    """Return the hyperparameters, with one constant for each field that separates no groups.

    Those are the run's lengths, an `anneal_steps` that follows from them, and a continuation's
    origin. A run that only evaluates keeps its lengths.
    """
    ignored_fields = [
        *(LENGTH_FIELDS if settings.steps_per_epoch else ()),
        *(CONTINUATION_FIELDS if is_continuation(settings) else ()),
    ]
    hyperparameters = get_hyperparameters(settings)
    if settings.anneal_steps == settings.default_anneal_steps:
        hyperparameters["anneal_steps"] = None
    return hyperparameters | {name: getattr(Settings, name) for name in ignored_fields}


def format_value(value: Any) -> str:
    """Format the value of a setting as its flag accepts it, but with thousands separators."""
    if isinstance(value, str):  # The page may be shared, so omit the directories of a path.
        return sanitize_text(PurePath(value).name) or "none"
    return str(value).lower() if isinstance(value, bool) else f"{value:,}"
