"""The base class of learners: it launches updates, and saves the arrays that they change."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from deep_q_rl.backend.frame_store import FrameStore
from deep_q_rl.backend.linker import Backend
from deep_q_rl.backend.ops import Variable

Batch = Sequence[np.ndarray]


class Learner:
    """A subclass compiles `update_function` and lists the `state_variables` that it changes.

    The function takes the frames, then a batch's fields. The first `_num_index_fields` of those
    are frame indices.
    """

    update_function: Any
    state_variables: list[Variable]
    _backend: Backend
    _num_index_fields: int
    _speculation: tuple[Batch, tuple[Any, ...]] | None = None  # A batch and its arguments.

    def update(self, frame_store: FrameStore, batches: Sequence[Batch]) -> list[Any]:
        """Make one update per batch, in order, and return the function's outputs.

        For several batches each output gains a leading axis. On a GPU, reading an output waits
        for the device.
        """
        speculation, self._speculation = self._speculation, None
        if len(batches) > 1:
            fields = list(map(np.array, zip(*batches, strict=True)))
            arguments = self._get_arguments(frame_store, fields)
            return self._backend.scan_function(self.update_function, *arguments)
        if speculation and speculation[0] is batches[0]:
            return list(self.update_function(*speculation[1]))
        return list(self.update_function(*self._get_arguments(frame_store, batches[0])))

    def speculate(self, frame_store: FrameStore, batch: Batch) -> None:
        """Let idle threads start on `batch`, in case the next `update` is of that very object.

        Its frames are read now, and `frame_store` must not be used until then.
        """
        self._speculation = batch, self._get_arguments(frame_store, batch)
        self.update_function.fn.speculate(self._speculation[1])

    def _get_arguments(self, frame_store: FrameStore, fields: Batch) -> tuple[Any, ...]:
        index_count = self._num_index_fields
        return *frame_store.get_gather_arguments(*fields[:index_count]), *fields[index_count:]

    def get_state(self) -> list[np.ndarray]:
        """Return copies of the weights, the optimizer state and any target weights."""
        return [np.array(variable.get_value(borrow=True)) for variable in self.state_variables]

    def set_state(self, state: Sequence[np.ndarray]) -> None:
        for variable, array in zip(self.state_variables, state, strict=True):
            if array.shape != (expected_shape := variable.get_value(borrow=True).shape):
                raise ValueError(f"a learner array has shape {array.shape}, not {expected_shape}")
            variable.set_value(array)
