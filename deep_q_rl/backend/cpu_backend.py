"""The CPU backend: Numba kernels where they run a whole graph, and otherwise the general path."""

from typing import Any

from deep_q_rl.backend.cpu.executable import CpuExecutable
from deep_q_rl.backend.cpu.thread_pool import get_shared_pool
from deep_q_rl.backend.general.executable import GeneralExecutable
from deep_q_rl.backend.general.partition import is_supported_by_kernels
from deep_q_rl.backend.linker import Backend, Executable, StorageCell


class CpuBackend(Backend):
    """Executes graphs on `num_threads` threads."""

    def __init__(self, num_threads: int) -> None:
        self.description = f"CPU, {num_threads} thread{'s' * (num_threads > 1)}"
        self.supports_speculation = num_threads > 1
        self._pool = get_shared_pool(num_threads)

    def link(self, graph: Any, input_cells: list[StorageCell]) -> Executable:
        executable_class = CpuExecutable if is_supported_by_kernels(graph) else GeneralExecutable
        return executable_class(graph, input_cells, self._pool)

    def park_threads(self) -> None:
        self._pool.park_threads()

    def get_padded_batch_size(self, batch_size: int, max_batch_size: int) -> int:
        """Round `batch_size` up to a power of two, at most `max_batch_size`."""
        return min(max_batch_size, 1 << (batch_size - 1).bit_length())
