"""Backends that execute Theano graphs: Numba and NumPy on the CPU, and XLA on a GPU or the CPU."""

import importlib.util
import shutil
from collections.abc import Callable
from typing import TYPE_CHECKING

from deep_q_rl.errors import UserError

if TYPE_CHECKING:
    from deep_q_rl.backend.linker import Backend

DEVICES = ("auto", "cpu", "gpu", "xla-cpu")
_GPU_INSTALL_HINT = (
    'in the deep_q_rl directory, run pip install ".[gpu]" or add --extra gpu to uv run'
)


def _has_nvidia_gpu() -> bool:
    return shutil.which("nvidia-smi") is not None


def has_jax_plugin() -> bool:
    """Return whether JAX and a plugin, which it requires for GPUs, are installed.

    Does not import JAX, which is slow.
    """
    return all(importlib.util.find_spec(name) for name in ("jax", "jax_plugins"))


def create_backend(
    device: str, num_threads: int, log_fn: Callable[[str], None] = print
) -> "Backend":
    """Create the backend for `device`, one of DEVICES. Only the CPU backend uses `num_threads`.

    "auto" falls back to the CPU, and passes the reason to `log_fn` if an NVIDIA GPU is present.
    Raises UserError if an explicitly requested device is unavailable.
    """
    if device == "xla-cpu":
        if not importlib.util.find_spec("jax"):
            raise UserError('--device xla-cpu requires JAX: run pip install ".[xla]"')
        from deep_q_rl.backend.xla.backend import XlaBackend

        return XlaBackend("cpu")

    if device != "cpu":
        reason = f"JAX's GPU support is not installed: {_GPU_INSTALL_HINT}"
        if has_jax_plugin():
            from deep_q_rl.backend.xla.backend import XlaBackend

            try:
                return XlaBackend("gpu")
            except RuntimeError:
                reason = (
                    f"JAX detects no GPU: check the driver with nvidia-smi, and {_GPU_INSTALL_HINT}"
                )
        if device == "gpu":
            raise UserError(f"--device gpu is unavailable. {reason}")
        if _has_nvidia_gpu():
            log_fn(f"This machine appears to have an NVIDIA GPU, but {reason}")

    from deep_q_rl.backend.cpu_backend import CpuBackend

    return CpuBackend(num_threads)
