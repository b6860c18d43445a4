"""The layers that Lasagne lacks."""

import math
from collections.abc import Sequence
from typing import Any

from deep_q_rl.backend.ops import Variable
from deep_q_rl.backend.theano_compat import T, lasagne, theano

Layer = Any  # Lasagne has no type annotations.
Shape = tuple[int | None, ...]
RecurrentState = Sequence[Variable]
"""A recurrent layer's state: float32 matrices, each of shape (batch_size, num_units)."""


def combine_dueling_streams(value: Variable, advantages: Variable) -> Variable:
    """Q(s, a) = V(s) + A(s, a) - mean over a' of A(s, a'). Section 5.3 of the report.

    `value` has shape (batch_size, 1) and `advantages` (batch_size, num_actions).
    """
    return T.addbroadcast(value, 1) + advantages - advantages.mean(axis=1, keepdims=True)


def log_softmax(logits: Variable) -> Variable:
    """Return each row's log-probabilities. Subtracting the row's maximum keeps exp finite."""
    shifted = logits - theano.gradient.disconnected_grad(logits.max(axis=1, keepdims=True))
    return shifted - T.log(T.exp(shifted).sum(axis=1, keepdims=True))


class DuelingLayer(lasagne.layers.MergeLayer):
    """Merges a value stream and an advantage stream into Q-values."""

    def get_output_shape_for(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[1]

    def get_output_for(self, inputs: list[Variable], **_: Any) -> Variable:
        return combine_dueling_streams(*inputs)


class RecurrentCellLayer(lasagne.layers.Layer):
    """The base class of recurrent layers whose state is carried from one step to the next.

    A subclass defines `step`, and sets `state_count` if its state has more than one matrix. The
    layer's output is the first of them. Lasagne's own recurrent layers do not return their state,
    which acting must carry. The input is flattened to `num_inputs` columns.
    """

    state_count = 1

    def __init__(self, incoming: Layer, num_units: int, **kwargs: Any) -> None:
        super().__init__(incoming, **kwargs)
        self.num_inputs, self.num_units = math.prod(self.input_shape[1:]), num_units

    def step(self, input: Variable, state: RecurrentState) -> RecurrentState:
        """Return the state after `input`, float32 (batch_size, num_inputs)."""
        raise NotImplementedError(f"{type(self).__name__} must define step(input, state)")

    def step_from_zero_state(self, input: Variable) -> RecurrentState:
        """Return the state after a sequence's first input."""
        zeros = T.zeros((input.shape[0], self.num_units), "float32")
        return self.step(input, (zeros,) * self.state_count)

    def get_output_shape_for(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.num_units

    def get_output_for(
        self,
        input: Variable,
        sequence_length: int = 1,
        recurrent_states: dict[Layer, RecurrentState] | None = None,
        **_: Any,
    ) -> Variable:
        """Return the output after each row of `input`, shape (row_count, num_units).

        With `recurrent_states`, each row takes one step from this layer's entry, which is
        replaced by the next state. Otherwise, each `sequence_length` consecutive rows are a
        sequence that starts from the zero state, unrolled in the graph.
        """
        if input.ndim != 2:
            input = input.flatten(2)
        if recurrent_states is not None:
            recurrent_states[self] = self._check_state(self.step(input, recurrent_states[self]))
            return recurrent_states[self][0]
        width, time_steps = self.num_inputs, [input]
        if sequence_length > 1:
            sequences = input.reshape((-1, sequence_length * width))
            time_steps = T.split(sequences, [width] * sequence_length, sequence_length, axis=1)
        states = [self._check_state(self.step_from_zero_state(time_steps[0]))]
        for step_input in time_steps[1:]:
            states.append(self.step(step_input, states[-1]))
        return T.concatenate([state[0] for state in states], axis=1).reshape((-1, self.num_units))

    def _check_state(self, state: RecurrentState) -> RecurrentState:
        if not isinstance(state, tuple | list) or len(state) != self.state_count:
            raise TypeError(f"step must return a tuple of state_count={self.state_count} matrices")
        return state


class LSTMLayer(RecurrentCellLayer):
    """An LSTM without peepholes, whose state is (hidden, cell). Section 5.2 of the report.

    The incoming layer holds the input weights and biases of the four gates, so that one matrix
    product serves all time steps. It has 4 * num_units outputs.
    """

    state_count = 2

    def __init__(self, incoming: Layer, W: Any, **kwargs: Any) -> None:
        super().__init__(incoming, incoming.output_shape[1] // 4, **kwargs)
        self.W = self.add_param(W, (self.num_units, 4 * self.num_units), name="W")

    def step(self, input: Variable, state: RecurrentState | None) -> RecurrentState:
        """Return the state after one time step. None is the zero state, without its products."""
        gates = input if state is None else input + T.dot(state[0], self.W)
        input_gate, forget_gate, cell_input, output_gate = T.split(
            gates, [self.num_units] * 4, 4, axis=1
        )
        cell = T.nnet.sigmoid(input_gate) * T.tanh(cell_input)
        if state is not None:
            cell += T.nnet.sigmoid(forget_gate) * state[1]
        return T.nnet.sigmoid(output_gate) * T.tanh(cell), cell

    def step_from_zero_state(self, input: Variable) -> RecurrentState:
        return self.step(input, None)
