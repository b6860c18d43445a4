"""Checks which graphs take the fused path, and checks that path against the general one."""

import numpy as np
import pytest

from deep_q_rl.agents.dqn import DQNLearner
from deep_q_rl.agents.optimizers import build_optimizer_updates
from deep_q_rl.agents.ppo import PPOAgent
from deep_q_rl.backend import create_backend
from deep_q_rl.backend.cpu import codegen
from deep_q_rl.backend.linker import (
    FUSED_PATH,
    GENERAL_PATH,
    MIXED_PATH,
    UnsupportedGraphError,
    get_execution_path,
)
from deep_q_rl.backend.ops import conv2d
from deep_q_rl.backend.rewrites import fuse_convolutions
from deep_q_rl.backend.theano_compat import T, lasagne, theano
from deep_q_rl.config import resolve_settings
from deep_q_rl.networks.inference import InferenceFunction
from deep_q_rl.networks.network import Network
from deep_q_rl.networks.spec import NetworkSpec

from helpers.devices import XLA

pytestmark = pytest.mark.usefixtures("unoptimized_xla")
layers, nonlinearities = lasagne.layers, lasagne.nonlinearities
IMAGES = np.random.default_rng(0).integers(256, size=(3, 2, 28, 20), dtype=np.uint8)
IMAGES[:, :, :12] = 0  # With zero biases, these pixels give ReLUs an input of exactly 0.


def build_network(first=None, second=None, num_units=128, nonlinearity=None, images=IMAGES):
    previous_rng = lasagne.random.get_rng()
    lasagne.random.set_rng(np.random.RandomState(0))
    layer = layers.InputLayer((None, *images.shape[1:]))
    first = {"num_filters": 16, "filter_size": 8, "stride": 4} | (first or {})
    second = {"num_filters": 48, "filter_size": 2} | (second or {})
    layer = layers.Conv2DLayer(layers.Conv2DLayer(layer, **first), **second)
    layer = layers.DenseLayer(layer, num_units, nonlinearity=nonlinearity)
    lasagne.random.set_rng(previous_rng)
    return layer


def get_outputs(output_layers, images):
    return fuse_convolutions(layers.get_output(output_layers, images / np.float32(255)))


def run_sgd(backend, network, dtype, image_batch=IMAGES):
    """Return the path, and the outputs and weight changes of two steps. float32 prevents fusion."""
    images, parameters = T.tensor4(dtype=dtype), layers.get_all_params(network)
    initial_weights = [np.array(parameter.get_value()) for parameter in parameters]
    (output,) = get_outputs([network], images)
    updates = lasagne.updates.sgd(T.sqr(output).sum(), parameters, 0.01)
    function = backend.compile_function([images], [output], updates)
    results = [function(batch.astype(dtype))[0] for batch in (image_batch, image_batch[::-1])]
    for parameter, weights in zip(parameters, initial_weights, strict=True):
        results.append(parameter.get_value() - weights)
        parameter.set_value(weights)
    return get_execution_path(function), results


@pytest.mark.parametrize(
    ("device", "options", "expected_path"),
    [
        ("cpu", {}, FUSED_PATH),
        ("cpu", {"first": {"convolution": conv2d}, "second": {"stride": 3}}, FUSED_PATH),
        ("cpu", {"nonlinearity": T.nnet.softsign}, MIXED_PATH),
        (XLA, {}, FUSED_PATH),
    ],
)
def test_fused_path_matches_general_path(cpu, device, options, expected_path):
    network = build_network(**options)
    general_path, expected_results = run_sgd(cpu, network, "float32")
    path, results = run_sgd(create_backend(device, 2), network, "uint8")
    assert (path, general_path) == (expected_path, GENERAL_PATH)
    for actual, expected in zip(results, expected_results, strict=True):
        assert np.linalg.norm(actual - expected) < 1e-4 * np.linalg.norm(expected)


@pytest.mark.parametrize(("channel_count", "filter_count"), [(5, 48), (8, 64)])
def test_fused_path_matches_general_path_beyond_one_sparsity_mask(cpu, channel_count, filter_count):
    images = np.random.default_rng(1).integers(256, size=(3, channel_count, 28, 20), dtype=np.uint8)
    images[:, :, :12] = 0
    network = build_network({"num_filters": filter_count}, {"num_filters": 16}, images=images)
    _, expected_results = run_sgd(cpu, network, "float32", images)
    path, results = run_sgd(cpu, network, "uint8", images)
    assert path == FUSED_PATH
    for actual, expected in zip(results, expected_results, strict=True):
        assert np.linalg.norm(actual - expected) < 1e-4 * np.linalg.norm(expected)


@pytest.mark.parametrize("update_rule", ["deepmind_rmsprop", "adam"])
def test_optimizer_is_fused_into_dense_gradient(cpu, update_rule, monkeypatch):
    sites = []
    fuse_epilogues = codegen.fuse_epilogues

    def record_sites(plan, outputs):
        fuse_epilogues(plan, outputs)
        sites.extend(plan.epilogue_sites)

    monkeypatch.setattr(codegen, "fuse_epilogues", record_sites)
    network, images = build_network(), T.tensor4(dtype="uint8")
    parameters, settings = layers.get_all_params(network), resolve_settings(update_rule=update_rule)
    gradients = theano.grad(T.sqr(get_outputs([network], images)[0]).sum(), parameters)
    updates = build_optimizer_updates(gradients, parameters, settings)
    cpu.compile_function([images], [], updates)(IMAGES)
    assert [site.epilogue_task.any() for site in sites] == [True]


@pytest.mark.parametrize(
    "options",
    [
        {"second": {"pad": "full", "convolution": conv2d}},
        {"second": {"stride": (1, 2), "convolution": conv2d}},
        {"second": {"pad": "same"}},
        {"second": {"pad": 1}},
        {"second": {"filter_size": (2, 4)}},
        {"second": {"filter_size": 3}},
        {"second": {"num_filters": 24}},
        {"second": {"num_filters": 128}},
        {"second": {"b": None}},
        {"second": {"untie_biases": True}},
        {"second": {"nonlinearity": nonlinearities.leaky_rectify}},
        {"second": {"nonlinearity": lambda x: T.mul(0.5, x + abs(x), 3)}},
        {"second": {"nonlinearity": lambda x: 0.5 * T.add(x, abs(x), 1)}},
        {"first": {"stride": 2}},
        {"num_units": 100},
    ],
)
def test_near_matches_take_general_path(cpu, options):
    network, images = build_network(**options), T.tensor4(dtype="uint8")
    function = cpu.compile_function([images], get_outputs([network], images))
    assert get_execution_path(function) == GENERAL_PATH
    assert function(IMAGES)[0].shape == (3, network.num_units)


@pytest.mark.parametrize(
    ("transform_fn", "weight_shape"), [(lambda x: x, (720,)), (lambda x: x > 0, (720, 128))]
)
def test_vector_weights_and_binary_features_take_general_path(cpu, transform_fn, weight_shape):
    images = T.tensor4(dtype="uint8")
    features = layers.get_output(build_network().input_layer, images / np.float32(255))
    weights = np.random.default_rng(0).normal(size=weight_shape).astype(np.float32)
    output = T.dot(transform_fn(features).flatten(2), theano.shared(weights))
    (actual,) = cpu.compile_function([images], fuse_convolutions([output]))(IMAGES)
    (feature_values,) = cpu.compile_function([images], [features])(IMAGES)
    expected = transform_fn(feature_values).reshape(3, -1) @ weights
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_intermediate_outputs_compile_and_have_gradients(cpu):
    network, images = build_network(), T.tensor4(dtype="uint8")
    output, features = get_outputs([network, network.input_layer], images)
    function = cpu.compile_function(
        [images], [output, features, theano.grad(output.sum(), features)]
    )
    output, features, feature_grad = function(IMAGES)
    weights = network.W.get_value()
    np.testing.assert_allclose(features.reshape(3, -1) @ weights, output, atol=1e-5)
    np.testing.assert_allclose(feature_grad[0].ravel(), weights.sum(1), atol=1e-5)


def test_fused_op_rejects_images_that_mismatch_dense_rows(backend):
    images = T.tensor4(dtype="uint8")
    function = backend.compile_function([images], get_outputs([build_network()], images))
    with pytest.raises(UnsupportedGraphError, match=r"FusedConvDense.*\(3, 2, 24, 20\)"):
        function(IMAGES[:, :, :24])


@pytest.mark.parametrize(
    "overrides",
    [
        {"trunk": "linear", "update_rule": "rmsprop", "momentum": 0.9},
        {"network": "dueling", "double": True, "max_gradient_norm": 10, "rescale_trunk": True},
        {"network": "recurrent", "sequence_length": 2},
        {"algorithm": "ppo"},
    ],
)
def test_built_in_networks_take_fused_path(cpu, overrides):
    settings = resolve_settings(**overrides)
    spec = NetworkSpec(settings.network, settings.trunk, 3, settings.phi_length, 36)
    network = Network(spec, initializer=None)
    if settings.is_on_policy:
        learner = PPOAgent(network, settings, cpu).learner
    else:
        learner = DQNLearner(network, settings, cpu)
    functions = learner.update_function, InferenceFunction(network, cpu).function
    assert set(map(get_execution_path, functions)) == {FUSED_PATH}
