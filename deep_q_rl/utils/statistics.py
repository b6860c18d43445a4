"""Confidence intervals, and robust estimates over seeds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

MAX_SEEDS_FOR_RANGE = 3
_RESAMPLE_COUNT, _BOOTSTRAP_SEED = 2000, 0


class Estimate(NamedTuple):
    """A point estimate, and the bounds of its range or interval."""

    center: float
    lower: float
    upper: float


def compute_mean_confidence_interval(values: ArrayLike) -> tuple[float, float | None]:
    """Return the mean and the half-width of its 95% Student t interval, t * s / sqrt(n).

    The half-width is None for a single value.
    """
    sample = np.asarray(values, float)
    mean = float(sample.mean())
    if sample.size < 2:
        return mean, None
    standard_error = sample.std(ddof=1) / math.sqrt(sample.size)
    return mean, float(stdtrit(sample.size - 1, 0.975) * standard_error)


def compute_interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Return the mean along the last axis, without its n // 4 lowest and n // 4 highest values."""
    value_count = values.shape[-1]
    return np.sort(values)[..., value_count // 4 : value_count - value_count // 4].mean(axis=-1)


def bootstrap_interquartile_mean(strata: Sequence[ArrayLike]) -> Estimate:
    """Return the interquartile mean of all values, and its 95% percentile bootstrap interval.

    Each of the 1D `strata` is resampled separately, as in Agarwal et al. (2021). The result is
    reproducible, and independent of the order of the values in a stratum.
    """
    rng = np.random.default_rng(_BOOTSTRAP_SEED)
    samples = [np.sort(np.asarray(stratum, float)) for stratum in strata]
    resamples = np.hstack(
        [rng.choice(sample, (_RESAMPLE_COUNT, len(sample))) for sample in samples]
    )
    lower, upper = np.percentile(compute_interquartile_mean(resamples), [2.5, 97.5])
    return Estimate(float(compute_interquartile_mean(np.concatenate(samples))), lower, upper)


def estimate_over_seeds(values: ArrayLike) -> Estimate:
    """Summarize one value per seed: the mean and range of up to MAX_SEEDS_FOR_RANGE values.

    For more values, return the interquartile mean and its 95% bootstrap interval.
    """
    sample = np.asarray(values, float)
    if sample.size > MAX_SEEDS_FOR_RANGE:
        return bootstrap_interquartile_mean([sample])
    return Estimate(sample.mean(), sample.min(), sample.max())
