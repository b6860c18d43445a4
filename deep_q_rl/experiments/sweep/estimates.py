"""Rough estimates of a run's memory, disk space and wall time."""

import math

from deep_q_rl.config import Settings
from deep_q_rl.envs.spaces import get_network_spec
from deep_q_rl.experiments.sweep.status import RunStatus
from deep_q_rl.replay.memory_estimate import estimate_replay_bytes
from deep_q_rl.training.preflight import estimate_base_memory_bytes

ESTIMATE_NOTES = """\
These are estimates, and the time can be off by a factor of two or more.
Time left: the run's measured throughput once it is well past warm-up. Before that, Q-learning on
  Seaquest on two cores of an AMD EPYC (docs/speed.md), scaled only by the step and sample counts.
Memory: a full replay buffer, estimated from the game's compressed frames in random play, the base
  memory that `train` requires, and a margin of 0.5 GB.
Disk: every epoch's network, and two checkpoints at 1 KB for each step in the replay buffer."""

# A run checks the available memory after its process, and any SLURM task, have allocated some.
_MEMORY_MARGIN_BYTES = 5 * 10**8
_CHECKPOINT_BYTES_PER_STEP = 1000
_WEIGHT_COPIES_PER_CHECKPOINT = 4
_SECONDS_PER_ENV_STEP = 0.001
_SECONDS_PER_SAMPLE_BY_TRUNK = {"linear": 0.0, "nips": 0.003 / 32}
_DEFAULT_SECONDS_PER_SAMPLE = 0.009 / 32  # Measured with the nature trunk.


def estimate_memory_bytes(settings: Settings, thread_count: int) -> int:
    """Estimate the peak memory of a run whose replay buffer is full."""
    base_bytes = estimate_base_memory_bytes(settings, thread_count) + _MEMORY_MARGIN_BYTES
    return estimate_replay_bytes(settings) + base_bytes


def estimate_disk_bytes(settings: Settings) -> int:
    """Estimate the peak disk usage: one float32 network per epoch, and two checkpoints."""
    from deep_q_rl.networks.network import get_parameter_shapes  # This loads Theano.

    weight_bytes = 4 * sum(map(math.prod, get_parameter_shapes(get_network_spec(settings))))
    frame_count = min(settings.replay_capacity, settings.total_steps)
    checkpoint_bytes = (
        _WEIGHT_COPIES_PER_CHECKPOINT * weight_bytes + _CHECKPOINT_BYTES_PER_STEP * frame_count
    )
    return settings.epochs * weight_bytes + 2 * checkpoint_bytes


def estimate_remaining_seconds(status: RunStatus) -> float:
    """Estimate the wall time until the run finishes, from its own throughput if that is known."""
    settings, metrics = status.settings, status.metrics
    # The steps before `learning_starts` run no updates, so they inflate the early throughput.
    if metrics and metrics.seconds and status.step_count > 5 * settings.learning_starts:
        return metrics.seconds / metrics.steps * (settings.total_steps - status.step_count)
    env_step_count = settings.total_steps + settings.epochs * settings.test_length
    sample_seconds = _SECONDS_PER_SAMPLE_BY_TRUNK.get(settings.trunk, _DEFAULT_SECONDS_PER_SAMPLE)
    update_seconds = _count_update_samples(settings) * sample_seconds
    total_seconds = env_step_count * _SECONDS_PER_ENV_STEP + update_seconds
    return total_seconds * (1 - status.step_count / max(1, settings.total_steps))


def _count_update_samples(settings: Settings) -> float:
    """Return the total size, in transitions, of all of a run's minibatches."""
    if settings.is_on_policy:
        return settings.total_steps * (settings.passes if settings.is_field_used("passes") else 1)
    learning_step_count = max(0, settings.total_steps - settings.learning_starts)
    update_count = learning_step_count / settings.update_frequency
    return update_count * settings.batch_size * settings.sample_sequence_length
