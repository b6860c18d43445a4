"""Independent random streams from one seed."""

from enum import IntEnum

import numpy as np


class SeedStream(IntEnum):
    """What a seed from `derive_seed` is for. Changing a value changes every seeded run."""

    TRAINING_GAME = 0
    EVALUATION_GAME = 1
    EVALUATION_EPOCH = 2
    A3C_ENV = 5


class RngStream(IntEnum):
    """What a generator from `create_rng` is for. Changing a value changes every seeded run."""

    PRE_RESET_ACTIONS = 1
    EXPLORATION = 2
    MINIBATCHES = 3
    HOLDOUT_STATES = 4
    PROBE_STATES = 6


def derive_seed(seed: int, stream: SeedStream, *indices: int) -> int:
    """Return a 64-bit seed that is independent for each `stream` and `indices`."""
    return int(np.random.SeedSequence([seed, stream, *indices]).generate_state(1, np.uint64)[0])


def create_rng(seed: int, stream: RngStream, *indices: int) -> np.random.Generator:
    """Return a generator that is independent for each `stream` and `indices`."""
    return np.random.default_rng([seed, stream, *indices])
