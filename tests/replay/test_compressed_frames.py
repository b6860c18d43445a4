"""Tests the compressed frame storage against a plain array."""

import tracemalloc

import numpy as np
import pytest

from deep_q_rl.backend.frame_store import FrameStore
from deep_q_rl.replay import memory_estimate
from deep_q_rl.replay.compressed_frames import CompressedFrameArray
from deep_q_rl.storage import checkpoint


def generate_next_frame(rng, frame):
    """Return noise, a constant frame, a copy of `frame`, or `frame` with rectangles drawn on it."""
    kind = rng.choice(["noise", "constant", "copy", "rectangles"], p=[0.1, 0.1, 0.1, 0.7])
    if kind == "noise":
        return rng.integers(256, size=frame.shape, dtype=np.uint8)
    if kind == "constant":
        return np.full_like(frame, rng.choice([0, 127, 255]))
    frame = frame.copy()
    for _ in range(5 if kind == "rectangles" else 0):
        (top, bottom), (left, right) = np.sort(rng.integers(len(frame) + 1, size=(2, 2)))
        frame[top:bottom, left:right] = rng.integers(256)
    return frame


def create_noise_array(stream_count, stream_size):
    shape = stream_count * stream_size, 84, 84
    expected = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    frames = CompressedFrameArray(stream_count, stream_size, 84)
    frames[:][:] = expected
    return frames, expected


@pytest.mark.parametrize(
    ("stream_count", "stream_size", "frame_size"),
    [(1, 37, 84), (3, 5, 84), (4, 32, 84), (70, 3, 9), (2, 20, 1), (1, 20, 90)],
)
def test_reads_match_plain_array(stream_count, stream_size, frame_size):
    rng = np.random.default_rng([stream_count, stream_size, frame_size])
    frames = CompressedFrameArray(stream_count, stream_size, frame_size)
    expected = np.zeros(frames.shape, np.uint8)
    latest_frames = np.zeros((stream_count, frame_size, frame_size), np.uint8)
    positions = np.zeros(stream_count, int)
    for _ in range(120):
        streams = np.flatnonzero(rng.random(stream_count) < 0.95)
        positions[streams] += 1 if rng.random() < 0.9 else rng.integers(stream_size)
        indices = streams * stream_size + positions[streams] % stream_size
        for stream in streams:
            latest_frames[stream] = generate_next_frame(rng, latest_frames[stream])
        expected[indices] = latest_frames[streams]
        if rng.random() < 0.5:
            frames.write_frames(indices, latest_frames[streams])
        else:
            for index in indices:
                frames.write_frame(index, expected[index])
        assert np.array_equal(frames[:][:], expected)
        read_indices = rng.integers(len(expected), size=(3, 4))
        assert np.array_equal(frames[read_indices], expected[read_indices])


@pytest.mark.parametrize("index", [-1, 6])
def test_write_rejects_index_out_of_range(index):
    frames, expected = create_noise_array(2, 3)
    with pytest.raises(IndexError, match=rf"in \[0, 6\), got {index}"):
        frames.write_frame(index, expected[1])
    with pytest.raises(IndexError, match=rf"in \[0, 6\), got {index}"):
        frames.write_frames(np.array([0, index]), expected[1:3])
    assert np.array_equal(frames[:][:], expected)


def test_frame_size_above_position_range_is_rejected():
    with pytest.raises(ValueError, match="frame_size must be at most 90, got 91"):
        CompressedFrameArray(1, 1, 91)


def test_noise_stays_within_upper_bound():
    frames, _ = create_noise_array(1, 32)
    assert 84 * 84 < frames.encoded_bytes / 32 <= memory_estimate.MAX_FRAME_BYTES


def test_overwritten_frames_are_freed_and_metadata_fits_estimate():
    frame_count, rng = 3200, np.random.default_rng(0)
    noise = rng.integers(256, size=(frame_count, 16, 16), dtype=np.uint8)
    blank_frames = np.zeros_like(noise)
    CompressedFrameArray(1, 1, 16)  # Loads the kernels before memory is traced.
    tracemalloc.start()
    try:
        frames = CompressedFrameArray(1, frame_count, 16)
        frames[:][:] = noise
        noise_bytes = tracemalloc.get_traced_memory()[0]
        frames[:][:] = blank_frames
        blank_bytes = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert noise_bytes > noise.nbytes
    assert frames.encoded_bytes == 0
    assert blank_bytes < frame_count * memory_estimate.METADATA_BYTES_PER_STEP


def test_frame_store_gathers_from_array_of_constant_shape():
    frames, expected = create_noise_array(2, 20)
    frame_store, rng, shapes = FrameStore(frames), np.random.default_rng(0), set()
    for index_limit in (1, 5, 40):
        index_arrays = rng.integers(index_limit, size=(2, 3, 8, 4), dtype=np.int32)
        decoded_frames, *rows = frame_store.get_gather_arguments(*index_arrays)
        assert np.array_equal(decoded_frames[np.array(rows)], expected[index_arrays])
        assert rows[0].dtype == np.int32
        shapes.add(decoded_frames.shape)
    assert len(shapes) == 1


def test_checkpoint_stores_raw_frames_in_chunks(tmp_path):
    frames, expected = create_noise_array(1, 700)  # More than one chunk.
    path, raw_frames, loaded_sizes = tmp_path / "checkpoint.zip", np.zeros_like(expected), []
    checkpoint.save_checkpoint(path, {}, [frames[:650], frames[650:]], 1)
    checkpoint.load_frames(path, [raw_frames])
    assert np.array_equal(raw_frames, expected)

    restored = CompressedFrameArray(1, 700, 84)
    checkpoint.load_frames(path, [restored[:]], lambda: loaded_sizes.append(restored.encoded_bytes))
    assert np.array_equal(restored[:][:], expected)
    assert 0 < loaded_sizes[0] < loaded_sizes[-1] == restored.encoded_bytes
