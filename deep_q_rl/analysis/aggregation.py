"""Aggregates the curves of several seeds, which may cover different steps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from deep_q_rl.analysis.run_metrics import Curve
from deep_q_rl.utils.statistics import MAX_SEEDS_FOR_RANGE, estimate_over_seeds

DEFINITION = (
    f"the mean and the range of up to {MAX_SEEDS_FOR_RANGE} seeds, or the interquartile mean of "
    "more seeds and its 95% bootstrap interval"
)


class AggregateCurve(NamedTuple):
    """The result of `estimate_over_seeds` at each x. All arrays have shape (num_points,)."""

    x: np.ndarray
    center: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    seed_counts: np.ndarray


def sample_curves(curves: Sequence[Curve], x: np.ndarray, is_binned: bool = False) -> np.ndarray:
    """Interpolate `curves` linearly at `x`, to shape (len(x), len(curves)).

    The value is NaN outside a curve's range. With `is_binned`, that range extends past the first
    and last points by their distance to the next point, to cover the bins that they average.
    """
    columns = []
    for curve in curves:
        margins = np.diff(curve.x)[[0, -1]] if is_binned and len(curve.x) > 1 else np.zeros(2)
        is_covered = (x >= curve.x[0] - margins[0]) & (x <= curve.x[-1] + margins[1])
        columns.append(np.where(is_covered, np.interp(x, *curve), np.nan))
    return np.column_stack(columns)


def aggregate_curves(curves: Sequence[Curve], is_binned: bool = False) -> AggregateCurve:
    """Aggregate, at each x that any of `curves` covers, the curves that cover it."""
    if len(curves) == 1:
        x, y = curves[0]
        return AggregateCurve(x, y, y, y, np.ones(len(x), int))
    x = np.unique(np.concatenate([curve.x for curve in curves]))
    if is_binned:  # Bin centers differ between seeds, so their union would oversample.
        x = np.linspace(x[0], x[-1], max(2, *(len(curve.x) for curve in curves)))
    samples = sample_curves(curves, x, is_binned)
    seed_counts = np.isfinite(samples).sum(axis=1)
    is_covered = seed_counts > 0
    estimates = [estimate_over_seeds(row[np.isfinite(row)]) for row in samples[is_covered]]
    center, lower, upper = np.reshape(estimates, (-1, 3)).T
    return AggregateCurve(x[is_covered], center, lower, upper, seed_counts[is_covered])
