"""The statistics that detect a collapsed network."""

import numpy as np
import pytest

from deep_q_rl.networks.diagnostics import NetworkProbe
from deep_q_rl.networks.network import Network
from deep_q_rl.networks.spec import NetworkSpec

from helpers.frames import make_random_frames


def test_diagnostics_match_a_constructed_network(backend):
    """One filter is the brightness of its patch's first pixel, and the other 31 are dead."""
    network = Network(NetworkSpec("dqn", "nips", 2, 1, 36))
    weights = [np.zeros_like(array) for array in network.get_weights()]
    weights[0][0, 0, 0, 0] = weights[2][0, 0, 0, 0] = weights[4][0, 0] = 1
    weights[6][0] = 1, 3
    network.set_weights(weights)
    states = make_random_frames(12, 1, 36, 36)
    diagnostics = NetworkProbe(network, backend, 1).compute_diagnostics(np.split(states, 2))
    assert diagnostics.active_fraction == 1 / 32
    assert diagnostics.q_spread == pytest.approx(2 * np.std(states[:, 0, 0, 0] / 255), rel=1e-5)
    assert not diagnostics.is_collapsed


def test_lstm_on_a_dead_trunk_is_collapsed_although_q_varies_in_time(cpu):
    network = Network(NetworkSpec("recurrent", "nips", 2, 1, 36))
    weights = network.get_weights()
    weights[3][:] = -100
    network.set_weights(weights)
    probe = NetworkProbe(network, cpu, 3)
    diagnostics = probe.compute_diagnostics([make_random_frames(12, 1, 36, 36)])
    assert diagnostics.active_fraction == 0 and diagnostics.is_collapsed
    assert probe.compute_diagnostics([make_random_frames(1, 1, 36, 36).repeat(12, 0)]) is None
