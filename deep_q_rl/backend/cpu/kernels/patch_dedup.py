"""Deduplicates the patches of a batch of images, layer by layer.

Each unique 4x4 block of the input gets an id. A patch of a convolution is the tuple of the ids that
it covers, and gets an id in turn. Keys are compared in full, so hash collisions affect only speed.
"""

import numpy as np

from deep_q_rl.backend.cpu.jit import Float32Ptr, Int32Ptr, Int64Ptr, Kernel, specialize
from deep_q_rl.backend.cpu.kernels.simd import (
    LANES,
    as_float32_ptr,
    as_int32_ptr,
    as_int64_ptr,
    as_uint8_ptr,
    count_trailing_zeros,
    get_differing_lanes,
    jit_inline,
    load_masked,
)

BLOCK_SIZE = 4
"""Side of a block in pixels. Each row of a block is one 32-bit word."""


@jit_inline
def _keys_equal(a: Int32Ptr, b: Int32Ptr, key_size: int) -> bool:
    differing_bits = 0
    for index in range(key_size):
        differing_bits |= a[index] ^ b[index]
    return differing_bits == 0


@jit_inline
def _intern_key(
    keys: Int32Ptr, key_size: int, key_count: int, table: Int32Ptr, table_size: int,
    hash_multiplier: int,
) -> int:  # fmt: skip
    """Return the id of the candidate in row `key_count` of `keys`, which is `key_count` if new.

    `table` is a linear-probing hash table whose size is a power of two. Empty slots hold -1.
    """
    key, hash_code = keys + key_count * key_size, 0
    for index in range(key_size):
        # Rotate and add. The multiplications do not depend on each other, so they overlap.
        hash_code = (hash_code << 23 | hash_code >> 41 & 0x7FFFFF) + key[index] * hash_multiplier
    slot = ((hash_code ^ hash_code >> 32) * hash_multiplier >> 32) & (table_size - 1)
    while table[slot] >= 0:
        if _keys_equal(keys + table[slot] * key_size, key, key_size):
            return table[slot]
        slot = (slot + 1) & (table_size - 1)
    table[slot] = key_count
    return key_count


def deduplicate_blocks(
    task_index: int, scratch: Float32Ptr, descriptor: Int64Ptr, frame_indices: Int32Ptr,
    batch_size: int, channel_count: int, grid_height: int, grid_width: int, divisor: int,
    table_size: int, hash_multiplier: int, keys: Int32Ptr, ids: Int32Ptr, values: Float32Ptr,
    unique_count: Int32Ptr,
) -> None:  # fmt: skip
    """Write the id of each block to `ids`, (batch_size, grid_height, grid_width).

    `descriptor` holds the address and the number of the uint8 frames that `frame_indices`,
    (batch_size, channel_count), selects from. `values` receives the unique blocks divided by
    `divisor`, (unique_count[0], channel_count, BLOCK_SIZE, BLOCK_SIZE).
    """
    current_frames = as_int64_ptr(scratch)
    previous_frames = current_frames + channel_count
    table = as_int32_ptr(current_frames + 2 * channel_count)
    for slot in range(table_size):
        table[slot] = -1
    key_count, key_size, position_count = 0, channel_count * BLOCK_SIZE, grid_height * grid_width
    for image in range(batch_size):
        current_frames, previous_frames = previous_frames, current_frames
        for channel in range(channel_count):
            frame_index = min(
                max(frame_indices[image * channel_count + channel], 0), descriptor[1] - 1
            )
            current_frames[channel] = (
                descriptor[0] + frame_index * position_count * BLOCK_SIZE * BLOCK_SIZE
            )
        if image:
            for index in range(image * position_count, (image + 1) * position_count):
                ids[index] = ids[index - position_count]
        for row in range(grid_height):
            for column in range(0, grid_width, LANES):
                block_offset = row * BLOCK_SIZE * grid_width + column
                lane_count = min(LANES, grid_width - column)
                # Most blocks equal the previous image's at the same position, and skip hashing.
                changed_mask = 0 if image else (1 << lane_count) - 1
                for channel in range(channel_count if image else 0):
                    for pixel_row in range(BLOCK_SIZE):
                        offset = block_offset + pixel_row * grid_width
                        changed_mask |= get_differing_lanes(
                            load_masked(
                                as_float32_ptr(current_frames[channel]) + offset, lane_count
                            ),
                            load_masked(
                                as_float32_ptr(previous_frames[channel]) + offset, lane_count
                            ),
                        )
                while changed_mask:
                    lane = count_trailing_zeros(changed_mask)
                    changed_mask &= changed_mask - 1
                    for channel in range(channel_count):
                        block = as_int32_ptr(current_frames[channel]) + (block_offset + lane)
                        for pixel_row in range(BLOCK_SIZE):
                            word = block[pixel_row * grid_width]
                            keys[key_count * key_size + channel * BLOCK_SIZE + pixel_row] = word
                    block_id = _intern_key(
                        keys, key_size, key_count, table, table_size, hash_multiplier
                    )
                    ids[image * position_count + row * grid_width + column + lane] = block_id
                    key_count += block_id == key_count
    pixels = as_uint8_ptr(keys)
    for index in range(key_count * key_size * BLOCK_SIZE):
        values[index] = np.float32(pixels[index]) / np.float32(divisor)
    unique_count[0] = key_count


@specialize
def make_patch_kernel(tap_count: int) -> Kernel:
    """Return the kernel that writes the id of each patch to `ids`, (batch_size, position_count).

    The patch at position p covers positions `patch_origins[p] + tap_offsets` of `input_ids`,
    (batch_size, input_position_count). `keys` receives the input ids of each unique patch,
    (unique_count[0], tap_count).
    """

    def deduplicate_patches(
        task_index: int, scratch: Float32Ptr, input_ids: Int32Ptr, batch_size: int,
        input_position_count: int, patch_origins: Int32Ptr, position_count: int,
        tap_offsets: Int32Ptr, table_size: int, hash_multiplier: int, keys: Int32Ptr, ids: Int32Ptr,
        unique_count: Int32Ptr,
    ) -> None:  # fmt: skip
        table = as_int32_ptr(scratch)
        for slot in range(table_size):
            table[slot] = -1
        key_count = 0
        for image in range(batch_size):
            previous_image_offset = -input_position_count if image else 0
            for position in range(position_count):
                patch = input_ids + (image * input_position_count + patch_origins[position])
                index = image * position_count + position
                changed_bits = 0 if image else 1
                for tap in range(tap_count):
                    input_id = patch[tap_offsets[tap]]
                    keys[key_count * tap_count + tap] = input_id
                    changed_bits |= input_id ^ patch[tap_offsets[tap] + previous_image_offset]
                if changed_bits:
                    ids[index] = _intern_key(
                        keys, tap_count, key_count, table, table_size, hash_multiplier
                    )
                    key_count += ids[index] == key_count
                else:
                    ids[index] = ids[index - position_count]
        unique_count[0] = key_count

    return deduplicate_patches
