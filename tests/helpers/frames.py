"""Random network inputs."""

import numpy as np


def make_random_frames(*shape):
    """Return uniform uint8 pixels, which depend only on `shape`."""
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
