"""Checks that this machine has the memory and the devices for a run."""

import importlib.util

from deep_q_rl.config import RuntimeOptions, Settings
from deep_q_rl.errors import UserError
from deep_q_rl.networks.spec import FRAME_SIZE
from deep_q_rl.replay.memory_estimate import estimate_bytes_per_step, estimate_replay_bytes
from deep_q_rl.utils import system_info

# Rounded up from measured peaks.
_BASE_BYTES = 850 * 10**6
_BYTES_PER_BATCH_ROW = 200 * 10**3
_BYTES_PER_ENV_WORKER = 70 * 10**6
_BYTES_PER_A3C_WORKER = 450 * 10**6


def estimate_base_memory_bytes(settings: Settings, threads: int) -> int:
    """Return a run's peak memory use, excluding the replay buffer."""
    row_count = settings.batch_size * settings.sample_sequence_length
    total = _BASE_BYTES + _BYTES_PER_BATCH_ROW * row_count + _BYTES_PER_ENV_WORKER * threads
    if settings.is_on_policy:  # Twice, for the copy that a checkpoint loads.
        state_count = settings.rollout_length * settings.num_envs
        total += 2 * state_count * settings.phi_length * FRAME_SIZE**2
    if settings.algorithm_entry.is_asynchronous:
        total += _BYTES_PER_A3C_WORKER * min(threads, settings.num_envs)
    return total


def select_device(settings: Settings, requested_device: str) -> str:
    """Return the device to train on. Asynchronous workers share their weights in main memory."""
    return "cpu" if settings.algorithm_entry.is_asynchronous else requested_device


def check_resources(settings: Settings, options: RuntimeOptions, is_resuming: bool = False) -> None:
    """Raise a UserError if the memory, the device, the display or TensorBoard is missing."""
    _check_memory(settings, options, is_resuming)
    if options.device not in ("auto", select_device(settings, options.device)):
        raise UserError(
            f"--algorithm {settings.algorithm} runs on the CPU, not on --device {options.device}"
        )
    if options.display_screen:
        if settings.algorithm_entry.is_asynchronous:
            raise UserError(f"--display-screen does not apply to --algorithm {settings.algorithm}")
        if not system_info.has_display():
            raise UserError("--display-screen needs a display, and there is none")
        if settings.num_envs > 1:
            raise UserError(
                "--display-screen shows one environment, so it needs --num-envs 1, "
                f"not {settings.num_envs}"
            )
    if options.tensorboard and not importlib.util.find_spec("tensorboard"):
        raise UserError(
            "--tensorboard needs TensorBoard: in the deep_q_rl directory, run pip install "
            '".[tensorboard]" or add --extra tensorboard to uv run'
        )


def _check_memory(settings: Settings, options: RuntimeOptions, is_resuming: bool) -> None:
    replay_bytes = estimate_replay_bytes(settings)
    base_bytes = estimate_base_memory_bytes(settings, options.threads)
    available_bytes = system_info.get_available_memory_bytes()
    if replay_bytes + base_bytes <= available_bytes:
        return
    if not replay_bytes:
        raise UserError(
            f"the run needs {base_bytes / 1e9:,.1f} GB, but {available_bytes / 1e9:.1f} GB are "
            "available; lower --rollout-length, --num-envs or --threads"
        )
    max_replay_bytes = int(0.95 * available_bytes) - base_bytes
    max_capacity = max_replay_bytes // estimate_bytes_per_step(settings) // 1000 * 1000
    hint = f"--max-history {max_capacity} fits"
    if is_resuming or max_capacity <= 0:
        hint = "free some memory, or use a larger machine"
    elif max_capacity <= settings.learning_starts:
        hint += f", with --replay-start-size {max_capacity // 2}"
    raise UserError(
        f"the replay buffer needs {replay_bytes / 1e9:,.1f} GB and the rest "
        f"{base_bytes / 1e9:.1f} GB, but {available_bytes / 1e9:.1f} GB are available; {hint}"
    )
