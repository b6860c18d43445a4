"""Detects a collapsed network: one whose output no longer depends on its input."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from deep_q_rl.backend.linker import Backend
from deep_q_rl.backend.theano_compat import T
from deep_q_rl.networks.network import Network

_MIN_Q_SPREAD = 1e-6  # Weights initialized with standard deviation 0.01 give about 2e-5.
_MIN_Q_SPREAD_WITH_DEAD_TRUNK = 1e-3
_MAX_ACTIVE_FRACTION_OF_DEAD_TRUNK = 0.02


class NetworkDiagnostics(NamedTuple):
    """Statistics of a network over a set of states.

    `active_fraction` is the fraction of the last ReLU convolution's units that are positive for
    at least one state, or None without such a layer. `q_spread` is the standard deviation of Q
    over the states, averaged over actions. For an actor-critic it is that of the critic's value.
    """

    active_fraction: float | None
    q_spread: float

    @property
    def is_collapsed(self) -> bool:
        """Whether Q is constant. Rewards are clipped to [-1, 1], so the limits are absolute."""
        if self.active_fraction is None:  # A linear network starts constant, and has no ReLUs.
            return False
        is_trunk_dead = self.active_fraction <= _MAX_ACTIVE_FRACTION_OF_DEAD_TRUNK
        return self.q_spread < (_MIN_Q_SPREAD_WITH_DEAD_TRUNK if is_trunk_dead else _MIN_Q_SPREAD)


class NetworkProbe:
    """Computes `NetworkDiagnostics` from a network's current weights."""

    def __init__(self, network: Network, backend: Backend, sequence_length: int) -> None:
        self._network, self._backend, self._sequence_length = network, backend, sequence_length

    def compute_diagnostics(self, state_batches: Iterable[np.ndarray]) -> NetworkDiagnostics | None:
        """Return the statistics over all batches, or None if the states are all equal.

        Each batch is uint8, shape (batch_size * sequence_length, phi_length, 84, 84). Q is read at
        each sequence's last step, because an LSTM's output varies with the step on any input.
        """
        q_values, activation_sums, states_differ = [], [], False
        for states in state_batches:
            last_steps = slice(self._sequence_length - 1, None, self._sequence_length)
            states_differ |= bool((states[last_steps] != states[-1]).any())
            batch_q_values, *batch_sums = map(np.asarray, self._probe_fn(states))
            q_values.append(batch_q_values[last_steps])
            activation_sums += batch_sums
        if not states_differ:
            return None
        q_spread = float(np.concatenate(q_values).std(axis=0, dtype=np.float64).mean())
        if not activation_sums:
            return NetworkDiagnostics(None, q_spread)
        return NetworkDiagnostics(float(np.any(activation_sums, axis=0).mean()), q_spread)

    @functools.cached_property
    def _probe_fn(self) -> Any:
        network, states = self._network, T.tensor4("states", "uint8")
        output_name = "value" if network.spec.is_actor_critic else "Q"
        outputs = network.get_outputs([output_name], states, self._sequence_length)
        if network.features:  # A separate graph, so that the output above stays on the fused path.
            (features,) = network.get_outputs(
                [network.features.name], states, self._sequence_length
            )
            outputs.append(features.sum(axis=0))
        return self._backend.compile_function([states], outputs)
