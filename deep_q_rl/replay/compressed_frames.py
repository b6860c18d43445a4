"""An array of frames that is stored losslessly compressed, in the format of `frame_codec`."""

import ctypes
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

_MIN_WRITE_BATCH_SIZE = 64


def _bind_kernel(function: Callable[..., None], *arguments: int | np.ndarray) -> Any:
    """Compile `function` and bind its leading `arguments`. The caller keeps the arrays alive."""
    from deep_q_rl.backend.cpu.jit import compile_kernel  # This loads Numba.

    argument_types = [ctypes.c_void_p] * len(inspect.signature(function).parameters)
    kernel = ctypes.CFUNCTYPE(None, *argument_types)(compile_kernel(function).address)
    values = (value if isinstance(value, int) else value.ctypes.data for value in arguments)
    return functools.partial(kernel, *map(ctypes.c_void_p, values))


class CompressedFrameArray:
    """Behaves as a zero-filled uint8 array, (stream_count * stream_size, frame_size, frame_size).

    It is indexed along its first axis only. As in NumPy, a slice gives a view, and an integer array
    gives a copy. `nbytes` is the uncompressed size.

    Each range of `stream_size` indices is a stream, in which a frame is stored as its difference
    from the frame written before it. A stream appends to an open chain. A full chain is copied to
    an allocation of its exact size, which is freed when all of its indices are overwritten.
    """

    dtype = np.dtype(np.uint8)

    def __init__(self, stream_count: int, stream_size: int, frame_size: int) -> None:
        from deep_q_rl.replay import frame_codec as codec  # This loads Numba.

        self._codec, frame_count = codec, stream_count * stream_size
        self.shape = frame_count, frame_size, frame_size
        self.nbytes, self._stream_size = math.prod(self.shape), stream_size
        self._word_count = word_count = math.ceil(frame_size**2 / codec.WORD_BYTES)
        if word_count > codec.MAX_WORD_COUNT:
            max_size = math.isqrt(codec.MAX_WORD_COUNT * codec.WORD_BYTES)
            raise ValueError(f"frame_size must be at most {max_size}, got {frame_size}")
        self._spans = np.zeros((frame_count, 2), np.int64)
        self._delta_sizes = np.zeros(frame_count, np.int32)
        self._chains = np.empty(frame_count, object)  # Keeps the memory of `_spans` allocated.
        self._counters = np.zeros(2, np.int64)

        max_delta_bytes = word_count * (codec.HEADER_BYTES + codec.WORD_BYTES)
        self._open_chains = np.empty((stream_count, codec.CHAIN_LENGTH * max_delta_bytes), np.uint8)
        self._streams = np.zeros((stream_count, codec.STREAM_FIELD_COUNT), np.int64)
        self._streams[:, codec.START_ADDRESS] = [chain.ctypes.data for chain in self._open_chains]
        self._previous_frames = self.allocate_frames(stream_count)
        self._input_frames = self.allocate_frames(max(stream_count, _MIN_WRITE_BATCH_SIZE))
        self._input_indices = np.zeros(len(self._input_frames), np.int64)
        self._encode = _bind_kernel(
            codec.encode_frames, word_count, stream_size, self._streams, self._previous_frames,
            self._spans, self._delta_sizes, self._counters, self._input_frames, self._input_indices,
        )  # fmt: skip
        self._decode = _bind_kernel(codec.decode_frames, word_count)

    def __len__(self) -> int:
        return self.shape[0]

    def __reduce__(self) -> Any:
        raise TypeError("a CompressedFrameArray holds addresses, so it cannot be copied or pickled")

    @property
    def encoded_bytes(self) -> int:
        """The total size of the stored frames' deltas."""
        return int(self._counters[self._codec.ENCODED_BYTES])

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return CompressedFrameView(self, range(len(self))[key])
        if isinstance(key, tuple):
            raise IndexError(f"only the first axis can be indexed, got {len(key)} indices")
        indices = np.asarray(key)
        frames = self.allocate_frames(indices.size)
        self.read_frames(indices.ravel(), frames)
        return frames.reshape(*indices.shape, *self.shape[1:])

    def allocate_frames(self, frame_count: int) -> np.ndarray:
        """Return zeros, uint8 (frame_count, frame_size, frame_size), with word-aligned frames."""
        rows = np.zeros((frame_count, self._word_count * self._codec.WORD_BYTES), np.uint8)
        return rows[:, : math.prod(self.shape[1:])].reshape(frame_count, *self.shape[1:])

    def read_frames(self, indices: np.ndarray, output: np.ndarray) -> None:
        """Decode the frames at the 1-D `indices` into the first rows of `output`.

        `output` comes from `allocate_frames`. Decoding is fastest if `indices` is sorted.
        """
        if len(output) < len(indices) or output.shape[1:] != self.shape[1:]:
            raise ValueError(f"output of shape {output.shape} cannot hold {len(indices)} frames")
        spans = self._spans.take(indices, axis=0)
        self._decode(spans.ctypes.data, len(spans), output.ctypes.data)

    def write_frame(self, index: int, frame: np.ndarray) -> None:
        """Store `frame`, uint8 (frame_size, frame_size), at `index`."""
        self._check_index_range(index, index)
        self._input_indices[0], self._input_frames[0] = index, frame
        self._encode_inputs(1)

    def write_frames(self, indices: np.ndarray, frames: np.ndarray) -> None:
        """Store `frames[i]` at `indices[i]`, in order: for example, one frame per environment."""
        if len(indices) != len(frames):
            raise ValueError(f"got {len(indices)} indices for {len(frames)} frames")
        batch_size = len(self._input_indices)
        for start in range(0, len(indices), batch_size):
            rows, row_count = slice(start, start + batch_size), min(batch_size, len(frames) - start)
            batch_indices = self._input_indices[:row_count]
            batch_indices[:], self._input_frames[:row_count] = indices[rows], frames[rows]
            self._check_index_range(batch_indices.min(), batch_indices.max())
            self._encode_inputs(row_count)

    def _check_index_range(self, min_index: int, max_index: int) -> None:
        if min_index < 0 or max_index >= self.shape[0]:
            index = min_index if min_index < 0 else max_index
            raise IndexError(f"frame index must be in [0, {len(self)}), got {index}")

    def _encode_inputs(self, row_count: int) -> None:
        processed_count = 0
        while processed_count < row_count:
            self._encode(processed_count, row_count)
            processed_count = self._counters.item(self._codec.PROCESSED_COUNT)
            stream_index = self._input_indices.item(processed_count - 1) // self._stream_size
            if (
                self._streams.item(stream_index, self._codec.FRAME_COUNT)
                == self._codec.CHAIN_LENGTH
            ):
                self._close_chain(stream_index)

    def _close_chain(self, stream_index: int) -> None:
        """Move a stream's full chain to its own allocation, and start an empty one."""
        stream = self._streams[stream_index]
        start_address, end_address, _, *indices = stream.tolist()
        chain = self._open_chains[stream_index, : end_address - start_address].copy()
        self._spans[stream[self._codec.FRAME_INDICES :]] += chain.ctypes.data - start_address
        for index in indices:
            self._chains[index] = chain
        stream[self._codec.FRAME_COUNT] = 0


class CompressedFrameView:
    """The frames at `indices` of `frames`. Slicing it decodes them, and assigning encodes them."""

    def __init__(self, frames: CompressedFrameArray, indices: range) -> None:
        self._frames, self._indices = frames, indices
        self.shape = len(indices), *frames.shape[1:]

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, key: slice) -> np.ndarray:
        frames: np.ndarray = self._frames[np.array(self._indices[key], np.int64)]
        return frames

    def __setitem__(self, key: slice, frames: np.ndarray) -> None:
        self._frames.write_frames(np.array(self._indices[key], np.int64), frames)
