"""Runs a graph that the Numba kernels cannot run as a whole."""

from typing import Any

import numpy as np

from deep_q_rl.backend.cpu.executable import CpuExecutable, ensure_aligned_buffer
from deep_q_rl.backend.cpu.thread_pool import WorkStealingPool
from deep_q_rl.backend.general.dispatch import NumpyLowering
from deep_q_rl.backend.general.interpreter import NumpyInterpreter
from deep_q_rl.backend.general.parallel import get_shared_executor
from deep_q_rl.backend.general.partition import extract_update_graph
from deep_q_rl.backend.linker import Executable, StorageCell


class GeneralExecutable(Executable):
    """Evaluates a graph node by node with NumPy.

    Two parts still run as Numba kernels: any FusedConvDense, and the final elementwise nodes of
    the float32 updates, which are the optimizer. Those updates are therefore in place, as the
    other functions and processes that share the variables require.
    """

    def __init__(self, graph: Any, input_cells: list[StorageCell], pool: WorkStealingPool) -> None:
        super().__init__(graph, input_cells)
        self._pool, self._executor = pool, get_shared_executor(pool.num_threads)
        cells = dict(zip(graph.inputs, input_cells, strict=True))
        shared_variables = [
            variable
            for variable, is_shared in zip(graph.inputs, self.shared_mask, strict=True)
            if is_shared and getattr(variable, "dtype", None) == "float32"
        ]
        self._aligned_cells = [cells[variable] for variable in shared_variables]
        updates = {
            graph.inputs[input_index]: graph.outputs[output_index]
            for output_index, input_index in self.update_mapping.items()
        }
        kernel_updates = {key: updates.pop(key) for key in shared_variables if key in updates}
        update_graph, operands = extract_update_graph(graph, shared_variables, kernel_updates)
        operand_cells: list[StorageCell] = [[None] for _ in operands]
        self._update_executable = None
        if kernel_updates:
            update_cells = [*self._aligned_cells, *operand_cells]
            self._update_executable = CpuExecutable(update_graph, update_cells, pool)

        outputs = [
            output for index, output in enumerate(graph.outputs) if index not in self.update_mapping
        ]
        self._output_count = len(outputs)
        self._assigned_cells = [cells[variable] for variable in updates]
        self._operand_cells = operand_cells
        self._interpreter = NumpyInterpreter(
            graph.inputs,
            [*outputs, *updates.values(), *operands],
            NumpyLowering(graph, self._executor, pool),
        )

    def _uses_general_path(self) -> bool:
        return True

    def run(self) -> list[Any]:
        for cell in self._aligned_cells:
            ensure_aligned_buffer(cell)
        self._pool.park_threads()
        with self._executor.limit_blas_threads(), np.errstate(all="ignore"):
            results = self._interpreter([np.asarray(cell[0]) for cell in self.input_cells])
        copy_count = self._output_count + len(self._assigned_cells)
        copies = [np.array(result, order="C") for result in results[:copy_count]]
        for cell, operand in zip(self._operand_cells, results[copy_count:], strict=True):
            cell[0] = operand
        if self._update_executable:
            self._update_executable.run()
        for cell, value in zip(self._assigned_cells, copies[self._output_count :], strict=True):
            cell[0] = value
        return copies[: self._output_count]
