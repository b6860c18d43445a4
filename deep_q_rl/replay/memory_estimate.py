"""Estimates the memory of a full replay buffer, from a sample of the game's frames."""

import functools
import math

import numpy as np

from deep_q_rl.config import Settings
from deep_q_rl.envs.atari_env import AtariEnv
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.networks.spec import FRAME_SIZE
from deep_q_rl.replay.compressed_frames import CompressedFrameArray

METADATA_BYTES_PER_STEP = 50
"""A step's action, reward and flags, and the index of its compressed frame."""
MAX_FRAME_BYTES = 7300
"""The compressed size of a frame of noise, rounded up."""
_SAMPLE_STEP_COUNT = 400
# Trained play reaches screens that random play does not. docs/training.md has the measurements.
_MARGIN_FACTOR, _MARGIN_BYTES = 1.5, 500
_MAX_UNMEASURED_BYTES = 10**8


def estimate_replay_bytes(settings: Settings) -> int:
    """Return the expected memory of the run's full replay buffer, including a margin."""
    return settings.replay_capacity * estimate_bytes_per_step(settings)


def estimate_bytes_per_step(settings: Settings) -> int:
    """Return the memory per step. A small buffer gets the upper bound, which needs no emulator."""
    frame_bytes = MAX_FRAME_BYTES
    if settings.replay_capacity * MAX_FRAME_BYTES > _MAX_UNMEASURED_BYTES:
        measured_bytes = measure_frame_bytes(EnvConfig.from_settings(settings))
        frame_bytes = min(frame_bytes, math.ceil(_MARGIN_FACTOR * measured_bytes + _MARGIN_BYTES))
    return frame_bytes + METADATA_BYTES_PER_STEP


@functools.cache
def measure_frame_bytes(env_config: EnvConfig) -> float:
    """Return the mean compressed size of a frame in a fixed sample of random play."""
    env, frames = AtariEnv(env_config), CompressedFrameArray(1, _SAMPLE_STEP_COUNT, FRAME_SIZE)
    env.reset(seed=0)
    actions = np.random.default_rng(0).integers(len(env.action_set), size=len(frames))
    for index, action in enumerate(actions):
        frames.write_frame(index, env.step(action).frame)
    return frames.encoded_bytes / len(frames)
