"""Frame stores that make the replay buffer's frames available to XLA programs."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from deep_q_rl.backend.frame_store import EncodedFrames, FrameStore, MirroredFrameStore

_UPLOAD_SIZES = (8, 64, 512)  # In frames. Uploads are padded to these, to limit recompilation.


@functools.partial(jax.jit, donate_argnums=0)
def _scatter_frames(device_frames: Any, frame_indices: Any, new_frames: Any) -> Any:
    return device_frames.at[frame_indices].set(new_frames)


class DeviceFrameStore(MirroredFrameStore):
    """Mirrors the frames, decoded, on `device`. Each is uploaded once; updates send indices."""

    def __init__(self, frames: np.ndarray | EncodedFrames, device: Any) -> None:
        super().__init__(frames)
        self._device_frames = jnp.zeros(
            frames.shape, frames.dtype, device=device
        ).block_until_ready()
        for size in _UPLOAD_SIZES:  # Compile every size now rather than during training.
            self._upload_frames(np.zeros(size, np.int32))

    def get_gather_arguments(self, *frame_indices: np.ndarray) -> tuple[Any, ...]:
        """Upload the dirty frames. Return the device array and `frame_indices` unchanged."""
        dirty_indices = self.pop_dirty_indices()
        for start in range(0, len(dirty_indices), _UPLOAD_SIZES[-1]):
            chunk = dirty_indices[start : start + _UPLOAD_SIZES[-1]]
            self._upload_frames(
                np.resize(chunk, min(size for size in _UPLOAD_SIZES if size >= len(chunk)))
            )
            if start:  # Pending uploads could otherwise duplicate a whole restored replay buffer.
                self._device_frames.block_until_ready()
        return self._device_frames, *frame_indices

    def _upload_frames(self, frame_indices: np.ndarray) -> None:
        self._device_frames = _scatter_frames(
            self._device_frames, frame_indices, self.frames[frame_indices]
        )


class HostFrameStore(FrameStore):
    """Gathers each update's frames on the host, for replay buffers that exceed device memory."""

    def get_gather_arguments(self, *frame_indices: np.ndarray) -> tuple[Any, ...]:
        """Return the gathered frames, and `frame_indices` remapped to index them."""
        host_indices = np.stack(frame_indices)
        remapped_indices = np.arange(host_indices.size, dtype=np.int32).reshape(host_indices.shape)
        return self.frames[host_indices.ravel()], *remapped_indices
