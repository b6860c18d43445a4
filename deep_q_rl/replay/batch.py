"""The minibatch that the replay buffer passes to a learner."""

from typing import NamedTuple

import numpy as np


class TransitionBatch(NamedTuple):
    """One row per transition, with each sequence in consecutive rows.

    A state is given by the indices of its frames in the buffer, so that no frame is copied: the
    first two fields are int32, of shape (row_count, phi_length). The others are float32, of shape
    (row_count,). `discounts` multiply the next states' values, and are 0 after a terminal
    transition. `weights` multiply the losses, and are 0 on a sequence's padding.
    """

    frame_indices: np.ndarray
    next_frame_indices: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray
    weights: np.ndarray

    def split(self, batch_count: int) -> list["TransitionBatch"]:
        """Return `batch_count` batches of equal size, which are views of consecutive rows."""
        stacked_fields = (field.reshape(batch_count, -1, *field.shape[1:]) for field in self)
        return list(map(TransitionBatch, *stacked_fields))
