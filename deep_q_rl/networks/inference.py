"""The compiled forward pass that acting uses."""

from collections.abc import Callable

import numpy as np

from deep_q_rl.backend.linker import Backend
from deep_q_rl.backend.theano_compat import T
from deep_q_rl.networks.network import Network

WaitFn = Callable[[], tuple[np.ndarray, np.ndarray]]
"""Blocks until a forward pass has finished, and returns its outputs and next LSTM state."""


class InferenceFunction:
    """Runs a network with its current weights, on uint8 states (batch_size, phi_length, 84, 84).

    `lstm_state_shape` is the network's `recurrent_state_shape`: (2, num_units) for an LSTM's
    hidden and cell state, and (0, 0) if the network is not recurrent.
    """

    def __init__(self, network: Network, backend: Backend) -> None:
        self.spec, self.backend = network.spec, backend
        self.lstm_state_shape = network.recurrent_state_shape
        states = T.tensor4("states", "uint8")
        inputs = [states]
        if self.spec.is_recurrent:
            inputs.append(lstm_state := T.ftensor3("lstm_state"))
            outputs, next_state = network.get_step_outputs(["Q"], states, lstm_state)
            outputs += next_state
        elif self.spec.is_actor_critic:
            outputs = list(network.get_policy_and_value(states))
        else:
            outputs = [network.get_q_values(states)]
        self.function = backend.compile_function(inputs, outputs)

    def __call__(self, states: np.ndarray, lstm_state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the Q-values or log-probabilities, (batch_size, num_actions), and the next state.

        `lstm_state` is float32, of shape (batch_size, *lstm_state_shape).
        """
        return self.call_async(states, lstm_state)()

    def call_async(self, states: np.ndarray, lstm_state: np.ndarray) -> WaitFn:
        """Launch `__call__`, and return a function that waits for its result.

        On a GPU, the arguments must not be modified until that function has returned.
        """
        if not self.lstm_state_shape[0]:
            outputs = self.function(states)[0]
            return lambda: (np.asarray(outputs), lstm_state)
        outputs, *matrices = self.function(states, lstm_state)

        def wait_for_result() -> tuple[np.ndarray, np.ndarray]:
            next_state = np.zeros_like(lstm_state)  # Each matrix is padded to the widest.
            for index, matrix in enumerate(matrices):
                next_state[:, index, : matrix.shape[1]] = np.asarray(matrix)
            return np.asarray(outputs), next_state

        return wait_for_result

    def predict_policy_and_value(self, states: np.ndarray) -> list[np.ndarray]:
        """Return log pi(a | s), shape (batch_size, num_actions), and V(s), shape (batch_size,)."""
        return [np.asarray(output) for output in self.function(states)]
