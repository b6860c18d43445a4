"""The Numba kernels of `CompressedFrameArray`: a lossless delta and run-length codec.

A frame is read as 32-bit words. Its delta is a sequence of tokens, each of which overwrites up to
16 consecutive words of the previous frame. A token is a little-endian 16-bit header, followed by
either one word to repeat or the literal words:

    bits 0-3: word count - 1    bit 4: is literal    bits 5-15: position of the first word

A chain is the concatenated deltas of consecutive frames, starting from a frame of zeros.
"""

import numpy as np

from deep_q_rl.backend.cpu.jit import Int32Ptr, Int64Ptr
from deep_q_rl.backend.cpu.kernels.simd import (
    LANES,
    as_float32_ptr,
    as_int32_ptr,
    as_uint8_ptr,
    count_trailing_zeros,
    get_differing_lanes,
    jit_inline,
    load_masked,
    prefetch,
)

WORD_BYTES, HEADER_BYTES = 4, 2
MAX_WORD_COUNT = 1 << 11
CHAIN_LENGTH = 16
"""Frames in a chain. A longer chain compresses better, and takes longer to decode."""
STREAM_FIELD_COUNT = 3 + CHAIN_LENGTH
START_ADDRESS, END_ADDRESS, FRAME_COUNT, FRAME_INDICES = range(4)
"""The int64 fields of a stream, which describe its open chain."""
PROCESSED_COUNT, ENCODED_BYTES = range(2)
"""The int64 counters of `encode_frames`."""
_CACHE_LINE_BYTES = 64


@jit_inline
def _copy_words(destination: Int32Ptr, source: Int32Ptr, word_count: int) -> None:
    for position in range(word_count):
        destination[position] = source[position]


@jit_inline
def _zero_words(destination: Int32Ptr, word_count: int) -> None:
    for position in range(word_count):
        destination[position] = 0


@jit_inline
def _encode_delta(words: Int32Ptr, previous_words: Int32Ptr, word_count: int, address: int) -> int:
    """Write at `address` the tokens that turn `previous_words` into `words`. Return their end."""
    position = 0
    while position < word_count:
        max_length = min(LANES, word_count - position)
        changed_mask = get_differing_lanes(
            load_masked(as_float32_ptr(words + position), max_length),
            load_masked(as_float32_ptr(previous_words + position), max_length),
        )
        if not changed_mask & 1:
            position += count_trailing_zeros(changed_mask | 1 << max_length)
            continue
        end, max_end = position + 1, position + max_length
        while end < max_end and words[end] == words[position]:
            end += 1
        is_literal = end == position + 1
        # A literal ends before an unchanged word, or before a run.
        while is_literal and end < max_end and words[end] != previous_words[end]:
            if end + 1 < word_count and words[end] == words[end + 1]:
                break
            end += 1
        header = position << 5 | is_literal << 4 | end - position - 1
        as_uint8_ptr(address)[0], as_uint8_ptr(address)[1] = header & 255, header >> 8
        payload_count = end - position if is_literal else 1
        _copy_words(as_int32_ptr(address + HEADER_BYTES), words + position, payload_count)
        address += HEADER_BYTES + WORD_BYTES * payload_count
        position = end
    return address


@jit_inline
def _apply_tokens(frame: Int32Ptr, address: int, end_address: int) -> None:
    """Overwrite words of `frame` with the tokens from `address` to `end_address`."""
    while address < end_address:
        low_byte, high_byte = np.int64(as_uint8_ptr(address)[0]), np.int64(as_uint8_ptr(address)[1])
        destination = frame + (high_byte << 3 | low_byte >> 5)
        payload = as_int32_ptr(address + HEADER_BYTES)
        last, literal_mask = low_byte & 15, -(low_byte >> 4 & 1)
        # Overlapping stores cover up to 4 words without a branch, which would be unpredictable.
        for offset in (0, last >> 1, last + 1 >> 1, last):
            destination[offset] = payload[offset & literal_mask]
        if last > 3:
            for offset in range(1, last):
                destination[offset] = payload[offset & literal_mask]
        address += HEADER_BYTES + WORD_BYTES * (int(last & literal_mask) + 1)


def encode_frames(
    word_count: int, stream_size: int, streams: Int64Ptr, previous_frames: Int32Ptr,
    spans: Int64Ptr, delta_sizes: Int32Ptr, counters: Int64Ptr, frames: Int32Ptr,
    indices: Int64Ptr, first_row: int, row_count: int,
) -> None:  # fmt: skip
    """Append rows of `frames`, from `first_row`, to the open chains of their streams.

    Row r is stored at `indices[r]`, in stream `indices[r] // stream_size`. For that index, `spans`
    receives the start and end address of the tokens that decode it, and `delta_sizes` the bytes of
    its own delta. Returns early after a row that fills its chain: `counters[PROCESSED_COUNT]` is
    the row to continue from. `counters[ENCODED_BYTES]` is kept equal to the sum of `delta_sizes`.
    """
    for row in range(first_row, row_count):
        index, frame = indices[row], frames + row * word_count
        stream = streams + index // stream_size * STREAM_FIELD_COUNT
        previous = previous_frames + index // stream_size * word_count
        if not stream[FRAME_COUNT]:
            _zero_words(previous, word_count)
            stream[END_ADDRESS] = stream[START_ADDRESS]
        end_address = _encode_delta(frame, previous, word_count, stream[END_ADDRESS])
        _copy_words(previous, frame, word_count)
        delta_size = end_address - stream[END_ADDRESS]
        counters[ENCODED_BYTES] += delta_size - delta_sizes[index]
        counters[PROCESSED_COUNT] = row + 1
        delta_sizes[index], stream[END_ADDRESS] = delta_size, end_address
        spans[2 * index], spans[2 * index + 1] = stream[START_ADDRESS], end_address
        stream[FRAME_INDICES + stream[FRAME_COUNT]] = index
        stream[FRAME_COUNT] += 1
        if stream[FRAME_COUNT] == CHAIN_LENGTH:
            return


def decode_frames(word_count: int, spans: Int64Ptr, row_count: int, frames: Int32Ptr) -> None:
    """Decode `spans`, (row_count, 2) start and end addresses, into the rows of `frames`.

    A row that is later in the same chain as the row before it continues from that row.
    """
    start_address = end_address = 0
    for row in range(row_count):
        frame = frames + row * word_count
        if row + 1 < row_count:
            next_start = spans[2 * row + 2]
            if next_start == spans[2 * row]:
                next_start = spans[2 * row + 1]
            for address in range(next_start, spans[2 * row + 3], _CACHE_LINE_BYTES):
                prefetch(as_float32_ptr(address))
        if row and spans[2 * row] == start_address and spans[2 * row + 1] >= end_address:
            _copy_words(frame, frames + (row - 1) * word_count, word_count)
        else:
            _zero_words(frame, word_count)
            start_address = end_address = spans[2 * row]
        _apply_tokens(frame, end_address, spans[2 * row + 1])
        end_address = spans[2 * row + 1]
