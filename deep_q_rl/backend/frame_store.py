"""The interface through which compiled functions read a large array of frames."""

from typing import Any, Protocol

import numpy as np


class EncodedFrames(Protocol):
    """Frames that must be decoded to be read. The attributes describe the decoded array."""

    shape: tuple[int, int, int]
    dtype: np.dtype[np.uint8]

    def __getitem__(self, indices: np.ndarray) -> Any:
        """Return the frames at `indices`, as a new array."""

    def allocate_frames(self, frame_count: int) -> np.ndarray:
        """Return an output array for `read_frames`."""

    def read_frames(self, indices: np.ndarray, output: np.ndarray) -> None:
        """Decode the frames at the 1-D `indices` into the first rows of `output`."""


class FrameStore:
    """Exposes host `frames`, uint8 (frame_count, height, width), to compiled functions.

    This base class passes a NumPy array itself, and decodes other frames on every request, so it
    needs no dirty tracking.
    """

    def __init__(self, frames: np.ndarray | EncodedFrames) -> None:
        self.frames = frames
        self._decode_buffers: dict[int, np.ndarray] = {}

    def mark_dirty(self, frame_index: int | np.ndarray) -> None:
        """Record that `frames[frame_index]` was written. An array holds several indices."""

    def mark_range_dirty(self, frame_range: slice) -> None:
        """Record that `frames[frame_range]` was written. The slice needs a start and a stop."""

    def get_gather_arguments(self, *frame_indices: np.ndarray) -> tuple[Any, ...]:
        """Return the inputs of GatherFrames: a frame array, then indices into that array.

        There is one index array for each of `frame_indices`, which are int32 and of equal shape.
        The frame array is valid until the next call.
        """
        if isinstance(self.frames, np.ndarray):
            return self.frames, *frame_indices
        indices = np.array(frame_indices)
        # The buffer's shape is independent of the number of distinct frames, because a function is
        # compiled for each shape. The rows that are never written commit no memory.
        if indices.size not in self._decode_buffers:
            self._decode_buffers[indices.size] = self.frames.allocate_frames(indices.size)
        decoded_frames = self._decode_buffers[indices.size]
        unique_indices, rows = np.unique(indices, return_inverse=True)
        self.frames.read_frames(unique_indices, decoded_frames)
        return decoded_frames, *rows.astype(np.int32).reshape(indices.shape)


class MirroredFrameStore(FrameStore):
    """Tracks the written frames, for a subclass that keeps a copy of them."""

    def __init__(self, frames: np.ndarray | EncodedFrames) -> None:
        super().__init__(frames)
        self._dirty_indices: set[int] = set()

    def mark_dirty(self, frame_index: int | np.ndarray) -> None:
        self._dirty_indices.update(np.asarray(frame_index).ravel().tolist())

    def mark_range_dirty(self, frame_range: slice) -> None:
        self._dirty_indices.update(range(frame_range.start, frame_range.stop))

    def pop_dirty_indices(self) -> np.ndarray:
        """Return the sorted int32 indices of the frames written since the last call."""
        dirty_indices = np.sort(np.fromiter(self._dirty_indices, np.int32))
        self._dirty_indices.clear()
        return dirty_indices
