"""Speculative execution of the next update, on the threads that are idle while one env steps.

An update's forward passes depend only on the weights and the minibatch, and a uniform minibatch is
almost always predictable. Each prediction is verified, so a run's results do not depend on it.
"""

import numpy as np

from deep_q_rl.agents.learner import Learner
from deep_q_rl.replay.batch import TransitionBatch
from deep_q_rl.replay.buffer import ReplayBuffer


class Speculation:
    """Starts `learner` on a predicted `batch` of `replay`."""

    def __init__(self, learner: Learner, replay: ReplayBuffer, batch: TransitionBatch) -> None:
        self._replay, self._batch, self._write_counts = replay, batch, replay.get_write_counts()
        learner.speculate(replay.frame_store, batch)

    def resolve(self, batch: TransitionBatch) -> TransitionBatch:
        """Return the predicted batch if it equals `batch`, frames included, and else `batch`."""
        is_equal = all(a.tobytes() == b.tobytes() for a, b in zip(batch, self._batch, strict=True))
        frame_indices = np.concatenate([batch.frame_indices, batch.next_frame_indices])
        if is_equal and not self._replay.is_overwritten(frame_indices, self._write_counts):
            return self._batch
        return batch
