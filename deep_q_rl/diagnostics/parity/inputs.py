"""Regenerates, from a seed, the weights and minibatches that produced expected.json."""

from collections.abc import Iterator, Sequence

import numpy as np


def generate_weights(shapes: Sequence[Sequence[int]], seed: int) -> list[np.ndarray]:
    """Return a uniform float32 array per shape: kernels in +-sqrt(3 / fan_in), biases in +-0.1."""
    rng = np.random.RandomState(seed)
    weights = []
    for shape in shapes:
        fan_in = shape[0] if len(shape) == 2 else np.prod(shape[1:])
        limit = 0.1 if len(shape) == 1 else np.sqrt(3.0 / fan_in)
        weights.append(rng.uniform(-limit, limit, shape).astype("float32"))
    return weights


def _generate_frames(
    rng: np.random.RandomState, batch_count: int, shape: tuple[int, int]
) -> Iterator[np.ndarray]:
    """Yield uint8 arrays of shape (*shape, 84, 84): a fixed background with three squares."""
    background = np.repeat(rng.randint(0, 256, (21, 1)), 4, axis=0).astype("uint8")
    for _ in range(batch_count):
        frames = np.tile(background, (*shape, 1, 84))
        for frame in frames.reshape(-1, 84, 84):
            for row, column, intensity in rng.randint(0, 80, (3, 3)):
                frame[row : row + 5, column : column + 5] = 3 * intensity
        yield frames


def generate_minibatches(
    batch_count: int, num_actions: int, seed: int
) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield (frames, actions, rewards, terminals) for 32 transitions.

    `frames` is uint8 of shape (32, 5, 84, 84): the state is the first four frames, and the next
    state the last four. The other arrays have shape (32,).
    """
    rng = np.random.RandomState(seed)
    for frames in _generate_frames(rng, batch_count, (32, 5)):
        actions = rng.randint(0, num_actions, 32)
        rewards = rng.randint(-1, 2, 32)
        yield frames, actions, rewards, rng.rand(32) < 0.2


def generate_sequence_minibatches(
    batch_count: int, num_actions: int, seed: int
) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield (frames, actions, rewards, terminals, mask) for 8 sequences of up to 10 transitions.

    `frames` has shape (8, 11, 84, 84) and the rest (8, 10). Where `mask` is false the other
    arrays hold arbitrary padding. A padded sequence ends in a terminal or in a truncation.
    """
    rng = np.random.RandomState(seed)
    for frames in _generate_frames(rng, batch_count, (8, 11)):
        actions = rng.randint(0, num_actions, (8, 10))
        rewards = rng.randint(-1, 2, (8, 10))
        lengths = np.minimum(rng.randint(1, 16, (8, 1)), 10)
        terminals = (np.arange(10) == lengths - 1) & (rng.rand(8, 1) < 0.6)
        yield frames, actions, rewards, terminals, np.arange(10) < lengths
