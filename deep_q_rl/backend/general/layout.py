"""Views of channels-last images, in which a window's rows are contiguous runs of memory.

Theano's feature maps are (batch_size, channels, height, width). The general path returns them as
transposed views of channels-last arrays, a layout that NumPy's elementwise functions preserve.
"""

import numpy as np

from deep_q_rl.backend.windows import WindowGeometry

CHUNK_ELEMENTS = 2**17
"""The size of the temporary arrays of one chunk of images, chosen to fit the L2 cache."""

_MAX_CHANNELS_FOR_PLANAR_COPY = 8


def to_channels_last(images: np.ndarray) -> np.ndarray:
    """View (batch_size, channels, height, width) as (batch_size, height, width, channels)."""
    return images.transpose(0, 2, 3, 1)


def to_channels_first(images: np.ndarray) -> np.ndarray:
    """Invert `to_channels_last`."""
    return images.transpose(0, 3, 1, 2)


def crop_padding(padded: np.ndarray, geometry: WindowGeometry) -> np.ndarray:
    """Return the view of channels-last `padded` that excludes the padding."""
    (top, _), (left, _), (height, width) = *geometry.padding, geometry.image_size
    return padded[:, top : top + height, left : left + width]


def pad_images(images: np.ndarray, geometry: WindowGeometry, fill_value: float) -> np.ndarray:
    """Return channels-last `images` padded and C-contiguous, copying only if necessary."""
    if geometry.padded_size == geometry.image_size and images.flags.c_contiguous:
        return images
    channel_count = images.shape[3]
    padded = np.full((len(images), *geometry.padded_size, channel_count), fill_value, images.dtype)
    interior = crop_padding(padded, geometry)
    if channel_count <= _MAX_CHANNELS_FOR_PLANAR_COPY and images.strides[3] > images.itemsize:
        for channel in range(channel_count):  # One copy would have a very short inner loop.
            interior[..., channel] = images[..., channel]
    else:
        interior[...] = images
    return padded


def view_windows(padded: np.ndarray, geometry: WindowGeometry) -> np.ndarray:
    """View C-contiguous `padded` as (batch_size, *output_size, *window_size, channels)."""
    image_stride, *pixel_strides, channel_stride = padded.strides
    steps = zip([*geometry.strides, *geometry.dilation], pixel_strides * 2, strict=True)
    return np.ndarray(
        (len(padded), *geometry.output_size, *geometry.size, padded.shape[3]),
        padded.dtype,
        padded,
        strides=(image_stride, *(step * stride for step, stride in steps), channel_stride),
    )


def view_taps(padded: np.ndarray, geometry: WindowGeometry) -> list[np.ndarray]:
    """Return a view, (batch_size, *output_size, channels), per window offset in row-major order."""
    windows = view_windows(padded, geometry)
    return [windows[:, :, :, row, column] for row, column in np.ndindex(geometry.size)]


def copy_contiguous_runs(view: np.ndarray) -> np.ndarray:
    """Return `view`, whose last axis is contiguous, as a C-contiguous array.

    Copying each run along that axis as one opaque element avoids a short inner loop.
    """
    runs = view.view(np.dtype((np.void, view.shape[-1] * view.itemsize)))
    return np.ascontiguousarray(runs).view(view.dtype)
