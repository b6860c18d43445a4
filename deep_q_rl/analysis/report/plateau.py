"""Finds the step at which a run's score plateaus: the second paper's "training time"."""

import numpy as np

from deep_q_rl.analysis.run_metrics import Curve

MIN_EVALUATIONS = 6
_WINDOW_SIZE = 3
_IMPROVEMENT_FRACTION = 0.9

DEFINITION = (
    f"The plateau is the first evaluation at which the moving average of {_WINDOW_SIZE} scores "
    f"reaches {_IMPROVEMENT_FRACTION:.0%} of the improvement from the first evaluation to the "
    "median of the last third, provided that this is before the last third. It requires at least "
    f"{MIN_EVALUATIONS} evaluations."
)


def find_plateau_step(scores: Curve) -> float | str:
    """Return the training step of the plateau (see DEFINITION), or the reason there is none."""
    if len(scores.y) < MIN_EVALUATIONS:
        return "too few evaluations"
    last_third_start = len(scores.y) - len(scores.y) // 3
    improvement = np.median(scores.y[last_third_start:]) - scores.y[0]
    if improvement <= 0:
        return "no improvement"
    kernel = np.ones(_WINDOW_SIZE) / _WINDOW_SIZE
    moving_average = np.convolve(scores.y[:last_third_start], kernel, "valid")
    indices = np.flatnonzero(moving_average - scores.y[0] >= _IMPROVEMENT_FRACTION * improvement)
    return float(scores.x[indices[0] + _WINDOW_SIZE - 1]) if len(indices) else "still improving"
