"""The XLA backend: compiles a whole graph, including its updates, into one XLA program."""

import contextlib
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from deep_q_rl.backend.frame_store import FrameStore
from deep_q_rl.backend.linker import Backend, Executable, GraphInterpreter, StorageCell
from deep_q_rl.backend.theano_compat import theano
from deep_q_rl.backend.xla.dispatch import LOWERINGS
from deep_q_rl.backend.xla.frame_store import DeviceFrameStore, HostFrameStore
from deep_q_rl.backend.xla.scan_hoisting import find_hoistable_variables
from deep_q_rl.utils import system_info

_RESERVED_DEVICE_BYTES = 2 * 10**9  # Must remain free after allocating a DeviceFrameStore.
_MAX_HOISTED_ROWS = 1024  # Per batched pass. A row of the nature trunk takes about 1 MB.
_JAX_PRECISIONS = {"float32": "float32", "tf32": "tensorfloat32"}
_jit = functools.partial(
    jax.jit,
    donate_argnums=0,
    keep_unused=True,
    compiler_options={
        "xla_gpu_deterministic_ops": True,  # Makes seeded runs reproducible.
        "xla_gpu_enable_triton_gemm": False,  # Updates are faster with cuBLAS alone.
        # Merging the dueling streams' products would concatenate their weights in every call.
        "xla_gpu_dot_merger_threshold_mb": 0,
    },
)


class XlaBackend(Backend):
    """Executes graphs on the first JAX device of `platform`, "cpu" or "gpu".

    Raises RuntimeError if JAX has no such device.
    """

    def __init__(self, platform: str) -> None:
        self._device = jax.devices(platform)[0]
        self.description = f"{self._device.device_kind} through XLA"
        self.is_gpu = platform == "gpu"
        self._precision = "float32"

    def set_precision(self, precision: str) -> None:
        """Set the precision of matrix products, "float32" or "tf32", for graphs linked later."""
        self._precision = precision
        self.description += f", {precision} precision"

    def link(self, graph: Any, input_cells: list[StorageCell]) -> Executable:
        return XlaExecutable(graph, input_cells, self._device, self._precision)

    def scan_function(self, function: Any, non_sequence: Any, *sequences: np.ndarray) -> list[Any]:
        """Run all the steps in one program launch, with `jax.lax.scan`."""
        return list(function.fn.run_scan(non_sequence, sequences))

    def create_frame_store(self, frames: np.ndarray) -> FrameStore:
        """Create a DeviceFrameStore if device memory suffices, and otherwise a HostFrameStore."""
        required_bytes = 2 * frames.nbytes + _RESERVED_DEVICE_BYTES
        if self.is_gpu or required_bytes <= system_info.get_available_memory_bytes():
            # Other processes may share the GPU, so only an allocation shows how much is free.
            with contextlib.suppress(jax.errors.JaxRuntimeError):
                reservation = jnp.zeros(
                    _RESERVED_DEVICE_BYTES * self.is_gpu, np.uint8, device=self._device
                )
                reservation.block_until_ready()
                return DeviceFrameStore(frames, self._device)
        self.description += ", with replay on the host"
        return HostFrameStore(frames)


class XlaExecutable(Executable):
    """A jitted graph. Shared variables stay on the device, and the updated ones are donated."""

    def __init__(
        self, graph: Any, input_cells: list[StorageCell], device: Any, precision: str
    ) -> None:
        super().__init__(graph, input_cells)
        self._device, self._interpreter = device, GraphInterpreter(graph, LOWERINGS, "XLA")
        self._precision = _JAX_PRECISIONS[precision]
        updated_indices = list(self.update_mapping.values())
        readonly_indices = [
            index
            for index, is_shared in enumerate(self.shared_mask)
            if is_shared and index not in updated_indices
        ]
        argument_indices = [
            index for index, is_shared in enumerate(self.shared_mask) if not is_shared
        ]
        self._input_order = np.argsort([*updated_indices, *readonly_indices, *argument_indices])
        self._updated_cells = [input_cells[index] for index in updated_indices]
        self._readonly_cells = [input_cells[index] for index in readonly_indices]
        self._step_fn, self._scan_fn = _jit(self._trace_step), _jit(self._trace_scan)

    def run(self) -> list[Any]:
        return self._launch_program(self._step_fn, [cell[0] for cell in self.argument_cells])

    def run_scan(self, non_sequence: Any, sequences: tuple[np.ndarray, ...]) -> list[Any]:
        """Execute the graph along the leading axis of `sequences`. Return stacked outputs."""
        return self._launch_program(self._scan_fn, non_sequence, sequences)

    def _launch_program(self, program: Any, *arguments: Any) -> list[Any]:
        shared_values = [
            [self._ensure_on_device(cell) for cell in cells]
            for cells in (self._updated_cells, self._readonly_cells)
        ]
        new_state, outputs = program(*shared_values, *arguments)
        for cell, value in zip(self._updated_cells, new_state, strict=True):
            cell[0] = value
        return list(outputs)

    def _ensure_on_device(self, cell: StorageCell) -> Any:
        if isinstance(cell[0], np.ndarray):  # The initial value, or one assigned by set_value.
            cell[0] = jax.device_put(cell[0], self._device, may_alias=False)
        return cell[0]

    def _interpret(
        self, interpreter: GraphInterpreter, inputs: list[Any], hoisted_values: Any = ()
    ) -> list[Any]:
        """Trace `interpreter` on `inputs`: the state, the read-only values, then the arguments."""
        with jax.default_matmul_precision(self._precision):
            return interpreter([*(inputs[index] for index in self._input_order), *hoisted_values])

    def _split_results(self, results: list[Any]) -> tuple[list[Any], list[Any]]:
        """Return (new state, outputs). The state is the values of the updated shared variables."""
        outputs = [
            result for index, result in enumerate(results) if index not in self.update_mapping
        ]
        return [results[index] for index in self.update_mapping], outputs

    def _trace_step(
        self, state: list[Any], readonly_values: list[Any], arguments: list[Any]
    ) -> Any:
        inputs = [*state, *readonly_values, *arguments]
        return self._split_results(self._interpret(self._interpreter, inputs))

    def _trace_scan(
        self, state: list[Any], readonly_values: list[Any], non_sequence: Any, sequences: Any
    ) -> Any:
        """Compute the hoistable variables of all iterations in batched passes, then scan."""
        graph = self._interpreter.graph
        hoisted = find_hoistable_variables(graph)
        prologue = _create_interpreter(graph.inputs, hoisted)
        body = _create_interpreter([*graph.inputs, *hoisted], graph.outputs)
        invariants = [*readonly_values, non_sequence]

        def run_prologue(step_inputs: Any) -> list[Any]:
            return self._interpret(prologue, [*state, *invariants, *step_inputs])

        def run_body(carry: list[Any], step_values: Any) -> Any:
            step_inputs, hoisted_values = step_values
            inputs = [*carry, *invariants, *step_inputs]
            return self._split_results(self._interpret(body, inputs, hoisted_values))

        row_count = max(sequence.shape[1] if sequence.ndim > 1 else 1 for sequence in sequences)
        batch_size = min(len(sequences[0]), max(1, _MAX_HOISTED_ROWS // row_count))
        hoisted_sequences = (
            jax.lax.map(run_prologue, sequences, batch_size=batch_size) if hoisted else []
        )
        return jax.lax.scan(run_body, state, (sequences, hoisted_sequences))


def _create_interpreter(inputs: list[Any], outputs: list[Any]) -> GraphInterpreter:
    """Return an interpreter for the subgraph from `inputs` to `outputs`."""
    return GraphInterpreter(theano.graph.fg.FunctionGraph(inputs, outputs), LOWERINGS, "XLA")
