from unittest import mock

import numpy as np
import pytest

from deep_q_rl import register_network
from deep_q_rl.agents.dqn import DQNLearner
from deep_q_rl.backend.linker import MIXED_PATH, get_execution_path
from deep_q_rl.backend.random_streams import RandomStreams, get_random_state_updates
from deep_q_rl.backend.theano_compat import T, lasagne, theano
from deep_q_rl.config import resolve_settings
from deep_q_rl.networks.network import Network
from deep_q_rl.networks.registry import NETWORKS
from deep_q_rl.networks.spec import NetworkSpec

pytestmark = pytest.mark.usefixtures("unoptimized_xla")
layers = lasagne.layers


def test_dropout_and_noise_have_specified_distributions_and_gradients(backend):
    x, input_layer = T.fmatrix(), layers.InputLayer((None, 200))
    noise_layers = layers.DropoutLayer(input_layer, 0.2), layers.GaussianNoiseLayer(input_layer, 3)
    dropped, noisy = layers.get_output(noise_layers, x)
    function = backend.compile_function([x], [dropped, noisy, theano.grad(dropped.sum(), x)])
    dropped, noisy, gradient = map(np.asarray, function(np.ones((500, 200), np.float32)))
    assert np.unique(dropped) == pytest.approx([0, 1.25])
    assert (dropped == 0).mean() == pytest.approx(0.2, abs=0.01)
    assert (noisy.mean(), noisy.std()) == pytest.approx((1, 3), abs=0.06)
    np.testing.assert_allclose(gradient, dropped)


def test_samples_depend_on_seed_draw_and_call(backend):
    first_rng, second_rng = RandomStreams(1), RandomStreams(2)
    outputs = [rng.uniform((8,)) for rng in (first_rng, first_rng, second_rng, RandomStreams(1))]
    function = backend.compile_function([], outputs)
    samples = np.array([function(), function()])
    np.testing.assert_array_equal(samples[:, 0], samples[:, 3])
    assert len(np.unique(samples[:, :3])) == 2 * 3 * 8


def test_axis_of_constant_length_one_is_broadcast(cpu):
    x = T.fmatrix()
    function = cpu.compile_function([x], [x * RandomStreams().uniform((x.shape[0], 1))])
    (output,) = function(np.ones((2, 3), np.float32))
    assert (output == output[:, :1]).all()
    assert output[0, 0] != output[1, 0]


def test_theano_random_stream_is_rejected_with_alternative():
    with pytest.raises(NotImplementedError, match=r"use deep_q_rl.*\.RandomStreams"):
        T.random.utils.RandomStream(1)


def test_restored_state_reproduces_samples_beyond_float32_integer_range(cpu):
    output = RandomStreams(0).normal((2,))
    function, (state,) = cpu.compile_function([], [output]), get_random_state_updates([output])
    saved_state = np.float32([5, 6, 0, 2**24 - 2])
    runs = []
    for _ in range(2):
        state.set_value(saved_state)
        runs.append(np.array([function()[0] for _ in range(6)]))
    np.testing.assert_array_equal(*runs)
    assert len(np.unique(runs[0])) == 12


def build_dropout_network(layer, num_actions):
    layer = layers.DenseLayer(layers.Conv2DLayer(layer, 16, 8, stride=4), 128)
    return layers.DenseLayer(layers.dropout(layer), num_actions, nonlinearity=None)


@mock.patch.dict(NETWORKS)
def test_dropout_applies_only_to_training_pass_and_resumes_exactly(cpu):
    register_network("dropout")(build_dropout_network)
    settings = resolve_settings(network="dropout", update_rule="sgd", learning_rate=0.01)
    spec = NetworkSpec("dropout", settings.trunk, 2, 1, 20)
    learner, resumed = (DQNLearner(Network(spec, seed=seed), settings, cpu) for seed in (0, 1))
    assert get_execution_path(learner.update_function) == MIXED_PATH
    frames = np.random.default_rng(0).integers(256, size=(4, 20, 20), dtype=np.uint8)
    indices, zeros = np.arange(4, dtype=np.int32)[:, None], np.zeros(4, np.float32)

    def compute_td_errors(learner, discount, weight):
        fields = indices, indices, zeros, zeros, zeros + discount, zeros + weight
        return learner.update_function(frames, *fields)[1]

    # With weight=0 the weights stay constant, so only the masks can change the errors.
    q_values, state = learner.get_q_values(frames[indices]), learner.get_state()
    negated_q_values = compute_td_errors(learner, discount=0, weight=0)
    assert (negated_q_values != compute_td_errors(learner, discount=0, weight=0)).all()
    np.testing.assert_array_equal(learner.get_q_values(frames[indices]), q_values)
    learner.set_state(state)
    td_targets = compute_td_errors(learner, discount=1, weight=0) - negated_q_values
    np.testing.assert_allclose(td_targets, q_values.max(axis=1), atol=1e-6)

    learner.get_q_values(frames[indices])  # Caches a copy of the filters, which updates invalidate.
    resumed.set_state(learner.get_state())
    for _ in range(2):
        np.testing.assert_array_equal(*(compute_td_errors(x, 1, 1) for x in (learner, resumed)))
    np.testing.assert_array_equal(*(x.get_q_values(frames[indices]) for x in (learner, resumed)))
    assert (learner.get_q_values(frames[indices]) != q_values).all()
