"""Random variables whose whole state is a small float32 array, which a checkpoint stores."""

from typing import Any

import numpy as np

from deep_q_rl.backend.ops import RandomSample, Variable
from deep_q_rl.backend.theano_compat import T, theano

_MAX_EXACT_INTEGER = 2**24  # float32 represents every integer up to this value.


class RandomStreams:
    """Replaces Theano's MRG_RandomStreams, in Lasagne's noise layers and in custom ones.

    Each method returns an independent random tensor of shape `size`. Its state is a shared
    variable that holds a two-word key and a two-word counter. Every call of a compiled function
    that uses the tensor increments the counter.
    """

    def __init__(self, seed: int = 0) -> None:
        self._key_rng = np.random.default_rng(seed)

    def uniform(
        self, size: Any, low: Any = 0.0, high: Any = 1.0, dtype: str = "float32"
    ) -> Variable:
        """Return samples of the uniform distribution on [low, high)."""
        return T.cast(low + (high - low) * self._create_samples("uniform", size), dtype)

    def normal(self, size: Any, avg: Any = 0.0, std: Any = 1.0, dtype: str = "float32") -> Variable:
        """Return normal samples with mean `avg` and standard deviation `std`."""
        return T.cast(avg + std * self._create_samples("normal", size), dtype)

    def binomial(self, size: Any, *, p: Any = 0.5, dtype: str = "int64") -> Variable:
        """Return samples that are 1 with probability `p`, and otherwise 0."""
        return T.cast(self._create_samples("uniform", size) < p, dtype)

    def _create_samples(self, distribution: str, size: Any) -> Variable:
        key = self._key_rng.integers(_MAX_EXACT_INTEGER, size=2)
        state = theano.shared(np.array([*key, 0, 0], np.float32), "random_state")
        increment, carry = np.array([[0, 0, 0, 1], [0, 0, 1, -_MAX_EXACT_INTEGER]], np.float32)
        state.default_update = state + T.switch(state[3] < _MAX_EXACT_INTEGER, increment, carry)
        return RandomSample(distribution)(state, T.as_tensor_variable(size, ndim=1))


def get_random_state_updates(outputs: list[Variable]) -> dict[Variable, Variable]:
    """Map the state of each random tensor that `outputs` depend on to its next value.

    Saving and restoring these shared variables reproduces all later samples.
    """
    return {
        variable: variable.default_update
        for variable in theano.graph.basic.graph_inputs(outputs)
        if hasattr(variable, "default_update")
    }
