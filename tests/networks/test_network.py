"""Parameter shapes, initial weights and the compiled forward pass."""

import numpy as np
import pytest

from deep_q_rl.networks.inference import InferenceFunction
from deep_q_rl.networks.network import Network, get_parameter_shapes
from deep_q_rl.networks.spec import NetworkSpec

from helpers.frames import make_random_frames


@pytest.mark.parametrize(
    ("spec", "parameter_count"),
    [
        (NetworkSpec("dqn", "nips", 4), 677_172),
        (NetworkSpec("dqn", "nature", 4), 1_686_180),
        (NetworkSpec("dueling", "nature", 18), 3_300_019),
        (NetworkSpec("actor-critic", "nips", 4), 677_429),
    ],
)
def test_parameter_counts_and_initial_weights(spec, parameter_count):
    weights = Network(spec).get_weights()
    assert [array.shape for array in weights] == get_parameter_shapes(spec)
    assert sum(array.size for array in weights) == parameter_count
    assert np.abs(weights[0]).max() == pytest.approx(np.sqrt(3 / 256), rel=0.01)
    assert (weights[1] == np.float32(0.1)).all()


def test_inference_uses_current_weights(backend):
    network = Network(NetworkSpec("dqn", "nips", 3, frame_side=36))
    policy, states = InferenceFunction(network, backend), make_random_frames(1, 4, 36, 36)
    initial_weights, initial_q_values = network.get_weights(), policy(states, None)[0]
    kernels = network.parameters[2]
    backend.compile_function([], [], [(kernels, 2 * kernels)])()
    updated_q_values = policy(states, None)[0]
    assert not np.allclose(updated_q_values, initial_q_values)
    assert np.array_equal(updated_q_values, InferenceFunction(network, backend)(states, None)[0])
    network.set_weights(initial_weights)
    assert np.array_equal(policy(states, None)[0], initial_q_values)
