"""checkpoint.zip: a state tree of JSON values and arrays, plus the replay buffer's frames.

state.json holds the tree, with each array replaced by its dtype and shape. arrays.zst and
frames.zst hold the concatenated array bytes as Zstandard streams.
"""

import contextlib
import json
import math
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np
import zstandard

from deep_q_rl.errors import UserError
from deep_q_rl.storage import files

VERSION = 3
MAX_STATE_BYTES = 4 * 2**30
"""Limit on the state's arrays. The replay frames are excluded: the settings fix their size."""
KIND = "checkpoint"
_MAX_NDIM = 8
_CHUNK_BYTES = 2**22


class FrameSequence(Protocol):
    """uint8 frames of `shape` (frame_count, height, width), read and written by slice."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def __getitem__(self, key: slice, /) -> np.ndarray: ...
    def __setitem__(self, key: slice, frames: np.ndarray, /) -> None: ...


@contextlib.contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Like `files.wrap_read_errors`, but a failed allocation is not reported as corruption."""
    with files.wrap_read_errors(path, KIND):
        try:
            yield
        except MemoryError:
            raise UserError(
                f"out of memory while loading {path}; resume with more memory"
            ) from None


def save_checkpoint(
    path: Path, state: dict[str, Any], frames: Sequence[FrameSequence], num_threads: int
) -> None:
    """Atomically write `state` and the replay `frames`, compressing on `num_threads` threads."""
    arrays = []

    def encode_array(array: np.ndarray) -> dict[str, Any]:
        arrays.append(array)
        return {"array": array.dtype.str, "shape": array.shape}

    state_json = json.dumps(files.make_header(KIND, VERSION) | state, default=encode_array)
    frame_chunks = (sequence[rows] for sequence in frames for rows in _split_rows(sequence))
    compressor = zstandard.ZstdCompressor(level=1, threads=num_threads)
    with files.atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("state.json", state_json)
        for member_name, member_arrays in ("arrays.zst", arrays), ("frames.zst", frame_chunks):
            with (
                archive.open(member_name, "w", force_zip64=True) as member,
                compressor.stream_writer(member) as stream,
            ):
                for buffer in map(_get_byte_view, member_arrays):
                    for offset in range(0, len(buffer), _CHUNK_BYTES):
                        stream.write(buffer[offset : offset + _CHUNK_BYTES])


def load_state(path: Path) -> dict[str, Any]:
    """Read the state tree. Each array's dtype and size are validated before it is allocated."""
    arrays = []
    remaining_bytes = MAX_STATE_BYTES

    def allocate_array(json_object: dict[str, Any]) -> Any:
        nonlocal remaining_bytes
        if json_object.keys() != {"array", "shape"}:
            return json_object
        dtype, shape = np.dtype(json_object["array"]), json_object["shape"]
        if dtype.kind not in "biuf":
            raise ValueError(f"array dtype must be bool, integer or float, got {dtype}")
        if len(shape) > _MAX_NDIM:
            raise ValueError(f"array shape has {len(shape)} axes, above the limit of {_MAX_NDIM}")
        if not all(type(size) is int and size >= 0 for size in shape):
            raise ValueError(f"array shape must consist of nonnegative integers, got {shape}")
        remaining_bytes -= math.prod(shape) * dtype.itemsize
        if remaining_bytes < 0:
            raise UserError(
                f"the state arrays in {path} exceed the limit of {MAX_STATE_BYTES >> 30} GB"
            )
        arrays.append(np.empty(shape, dtype))
        return arrays[-1]

    with wrap_read_errors(path), zipfile.ZipFile(path) as archive:
        with _open_member(archive, "state.json") as member:
            state: dict[str, Any] = files.load_json(member, path, object_hook=allocate_array)
        files.check_header(state, KIND, VERSION, path)
        _read_into(archive, "arrays.zst", arrays, MAX_STATE_BYTES - remaining_bytes)
        return state


def load_frames(
    path: Path, frames: Sequence[FrameSequence], on_chunk_loaded: Callable[[], None] = lambda: None
) -> None:
    """Read the replay frames into `frames`, of the shapes that were saved, one chunk at a time."""

    def iterate_chunks() -> Iterator[np.ndarray]:
        """Yield an empty chunk, and store it once the consumer has filled it."""
        for sequence in frames:
            for rows in _split_rows(sequence):
                yield (chunk := np.empty((rows.stop - rows.start, *sequence.shape[1:]), np.uint8))
                sequence[rows] = chunk
                on_chunk_loaded()

    expected_bytes = sum(math.prod(sequence.shape) for sequence in frames)
    with wrap_read_errors(path), zipfile.ZipFile(path) as archive:
        _read_into(archive, "frames.zst", iterate_chunks(), expected_bytes)


def _split_rows(frames: FrameSequence) -> Iterator[slice]:
    """Yield consecutive slices that cover `frames`, of at most _CHUNK_BYTES each."""
    frame_count, chunk_size = frames.shape[0], _CHUNK_BYTES // math.prod(frames.shape[1:])
    for start in range(0, frame_count, chunk_size):
        yield slice(start, min(start + chunk_size, frame_count))


def _get_byte_view(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _open_member(archive: zipfile.ZipFile, member_name: str) -> IO[bytes]:
    """Open a stored or deflated member. zipfile does not bound the output of other methods."""
    method = archive.getinfo(member_name).compress_type
    if method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(
            f"{member_name} has compression method {method}, expected stored or deflated"
        )
    return archive.open(member_name)


def _read_into(
    archive: zipfile.ZipFile, member_name: str, arrays: Iterable[np.ndarray], expected_bytes: int
) -> None:
    """Decompress a member into `arrays`, whose total size, `expected_bytes`, it must match."""
    with (
        _open_member(archive, member_name) as member,
        zstandard.ZstdDecompressor().stream_reader(member) as stream,
    ):
        for buffer in map(_get_byte_view, arrays):
            while buffer:
                if not (byte_count := stream.readinto(buffer[:_CHUNK_BYTES])):
                    raise EOFError(f"{member_name} is shorter than {expected_bytes:,} bytes")
                buffer = buffer[byte_count:]
        if stream.read(1) or member.read(1):  # Reading to EOF makes zipfile verify the CRC.
            raise ValueError(f"{member_name} is longer than {expected_bytes:,} bytes")
