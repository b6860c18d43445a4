"""Maps a network's outputs to actions. Importing this module does not load Theano."""

from collections.abc import Iterable

import numpy as np


def select_greedy_actions(q_values: np.ndarray) -> list[int]:
    """Return the argmax of each row of `q_values`, shape (batch_size, num_actions)."""
    actions: list[int] = q_values.argmax(axis=1).tolist()
    return actions


def sample_actions(log_policy: np.ndarray, rngs: Iterable[np.random.Generator]) -> list[int]:
    """Sample from each row of `log_policy` with its own generator, by the Gumbel-max trick."""
    noise = [rng.gumbel(size=log_policy.shape[1]) for rng in rngs]
    return select_greedy_actions(log_policy + noise)
