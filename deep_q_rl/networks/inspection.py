"""Computes any layer's outputs, and their gradients with respect to the input."""

import functools
from typing import Any

import numpy as np

from deep_q_rl.backend.linker import Backend
from deep_q_rl.backend.theano_compat import T, theano
from deep_q_rl.networks.network import Network

MAX_BATCH_SIZE = 128
"""A larger batch is split, because each batch size is compiled anew and keeps its own buffers."""


class NetworkInspector:
    """Runs a network as it acts, without noise. Each function is compiled on first use.

    `recurrent_state` is one environment's: float32, shape (1, *network.recurrent_state_shape).
    """

    def __init__(self, network: Network, backend: Backend) -> None:
        self._network, self._backend = network, backend
        self._is_recurrent = bool(network.recurrent_layers)
        self._get_output_fn = functools.cache(self._compile_output_fn)
        self._get_gradient_fn = functools.cache(self._compile_gradient_fn)

    def compute_outputs(
        self, names: tuple[str, ...], states: np.ndarray, recurrent_state: np.ndarray
    ) -> list[np.ndarray]:
        """Return the named layers' outputs for uint8 `states`, (batch_size, phi_length, 84, 84).

        Every row is one step from `recurrent_state`.
        """
        output_fn, chunk_outputs = self._get_output_fn(names), []
        for start in range(0, len(states), MAX_BATCH_SIZE):
            chunk = states[start : start + MAX_BATCH_SIZE]
            padded_size = row_count = len(chunk)
            if row_count > 1:
                padded_size = self._backend.get_padded_batch_size(row_count, MAX_BATCH_SIZE)
            if padded_size > row_count:
                chunk = chunk.take(range(padded_size), axis=0, mode="clip")
            arguments = [recurrent_state.repeat(padded_size, axis=0)] if self._is_recurrent else []
            # A layer after a reshape can have another number of rows than its input.
            chunk_outputs.append(
                [
                    np.asarray(output)[: len(output) * row_count // padded_size]
                    for output in output_fn(chunk, *arguments)
                ]
            )
        return [np.concatenate(outputs) for outputs in zip(*chunk_outputs, strict=True)]

    def compute_saliency(
        self, name: str, action: int, state: np.ndarray, recurrent_state: np.ndarray
    ) -> np.ndarray:
        """Return |d output / d pixel| for pixels in [0, 1]: float32, shape (phi_length, 84, 84).

        The output is unit `action` of the layer `name`, or its only unit. `state` is uint8.
        """
        unit_count = self._network.layers_by_name[name].output_shape[1]
        one_hot = np.eye(unit_count, dtype=np.float32)[[action if unit_count > 1 else 0]]
        arguments = [recurrent_state] if self._is_recurrent else []
        (gradient,) = self._get_gradient_fn(name)(
            state[None].astype(np.float32), one_hot, *arguments
        )
        return np.abs(np.asarray(gradient)[0]) * np.float32(255)

    def _compile_output_fn(self, names: tuple[str, ...]) -> Any:
        states, recurrent_state = T.tensor4("states", "uint8"), T.ftensor3("recurrent_state")
        outputs, _ = self._network.get_step_outputs(names, states, recurrent_state)
        inputs = [states, *[recurrent_state] * self._is_recurrent]
        return self._backend.compile_function(inputs, outputs)

    def _compile_gradient_fn(self, name: str) -> Any:
        states, recurrent_state = T.ftensor4("states"), T.ftensor3("recurrent_state")
        (output,), _ = self._network.get_step_outputs([name], states, recurrent_state)
        one_hot = T.fmatrix("one_hot")
        gradient = theano.grad((output * one_hot).sum(), states)
        inputs = [states, one_hot, *[recurrent_state] * self._is_recurrent]
        return self._backend.compile_function(inputs, [gradient])
