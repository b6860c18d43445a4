"""register_network: names, validation, training, saving and recurrent cells."""

import functools
import json

import numpy as np
import pytest

import deep_q_rl
from deep_q_rl import RecurrentCellLayer, UserError, lasagne, register_network, theano
from deep_q_rl.agents.actor import Actor
from deep_q_rl.config import resolve_settings
from deep_q_rl.networks.diagnostics import NetworkProbe
from deep_q_rl.networks.inference import InferenceFunction
from deep_q_rl.networks.network import Network
from deep_q_rl.networks.registry import NETWORKS
from deep_q_rl.networks.spec import NetworkSpec
from deep_q_rl.networks.validation import validate_execution
from deep_q_rl.storage.overrides import build_settings

layers, T = lasagne.layers, theano.tensor
Dense = layers.DenseLayer
SHORT_RUN = {
    "epochs": 1, "steps_per_epoch": 40, "test_length": 0, "max_history": 100, "batch_size": 4,
    "replay_start_size": 20, "device": "cpu", "threads": 1, "observers": [],
}  # fmt: skip


def build_network(builder, recurrent=False):
    register_network("mine", recurrent=recurrent)(builder)
    return Network(NetworkSpec("mine", "custom", 3, 1, 6))


def make_states(count):
    return np.random.default_rng(0).integers(256, size=(count, 1, 6, 6), dtype=np.uint8)


def build_with_frozen_layer(input_layer, num_actions, num_units=5):
    frozen = Dense(input_layer, num_units, nonlinearity=lasagne.nonlinearities.tanh, name="frozen")
    frozen.params[frozen.W].remove("trainable")
    return Dense(frozen, num_actions, nonlinearity=None, name="output")


class FunctionLayer(layers.Layer):
    def __init__(self, incoming, function, name="mistake"):
        super().__init__(incoming, name=name)
        self.function = function

    def get_output_for(self, input, **_):
        return self.function(input)


class PythonOnlyOp(theano.graph.op.Op):
    itypes = otypes = (T.fmatrix,)

    def perform(self, *_):
        raise NotImplementedError

    def grad(self, inputs, output_grads):
        return output_grads


class ElmanLayer(RecurrentCellLayer):
    def __init__(self, incoming, num_units):
        super().__init__(incoming, num_units)
        self.U = self.add_param(lasagne.init.Normal(0.3), (self.num_inputs, num_units), "U")
        self.W = self.add_param(lasagne.init.Normal(0.5), (num_units, num_units), "W")

    def step(self, input, state):
        return (T.tanh(T.dot(input, self.U) + T.dot(state[0], self.W)),)


def test_dir_lists_the_api_and_version():
    assert {"load_agent", "register_network", "lasagne", "train", "__version__"} <= {
        name for name in dir(deep_q_rl) if getattr(deep_q_rl, name)
    }


@pytest.mark.parametrize("name", ["dqn", "ppo", "Pooled", "../x", "a\n", build_with_frozen_layer])
def test_invalid_or_built_in_name_is_rejected(name):
    with pytest.raises(UserError, match=r"built-in|lowercase"):
        register_network(name)


def test_only_the_same_function_or_a_notebook_cell_can_replace_a_name():
    register_network("mine")(build_with_frozen_layer)
    with pytest.raises(UserError, match="twice"):
        register_network("mine")(make_states)
    for _ in range(2):
        exec("def build(input_layer, num_actions): pass", cell := {"__name__": "__main__"})
        register_network("mine")(cell["build"])
        assert NETWORKS["mine"].builder is cell["build"]


@pytest.mark.parametrize(
    ("builder", "message"),
    [
        (lambda x, n: Dense(x, n + 1), r"'Q' \(DenseLayer\) has output shape \(None, 4\)"),
        (lambda x, n: None, "one Lasagne layer, not NoneType"),
        (lambda x, n: Dense(layers.Conv2DLayer(x, 2, 9), n), r"networks.py, line \d+: ValueError"),
        (lambda x, n: Dense(Dense(x, 2, np.zeros((36, 2))), n), "'dense1' .* dtype float64"),
        (lambda x, n: Dense(FunctionLayer(x, lambda y: y * np.ones(6)), n), "'mistake' .*float64"),
        (lambda x, n: Dense(FunctionLayer(x, lambda y: y.typo), n), "'mistake' .*AttributeError"),
        (lambda x, n: Dense(Dense(x, 2, name="a"), n, name="a"), "2 layers are named 'a'"),
        (lambda x, n: Dense(layers.InputLayer(x.shape), n), "second input"),
        (lambda x, n: ElmanLayer(x, n), "recurrent=True"),
    ],
)
def test_builder_mistake_is_rejected_in_one_line(builder, message):
    with pytest.raises(UserError, match=message) as error:
        build_network(builder)
    assert "\n" not in str(error.value)


def test_parameter_that_the_target_network_would_share_is_rejected():
    weights = theano.shared(np.zeros((36, 3), np.float32))
    network = build_network(lambda x, n: Dense(x, n, weights))
    with pytest.raises(UserError, match="created outside the builder"):
        Network(network.spec)


@pytest.mark.parametrize(
    ("function", "message"), [(PythonOnlyOp(), "cannot run"), (lambda x: x[:, :1], "outputs shape")]
)
def test_layer_that_fails_on_the_backend_is_named(cpu, function, message):
    network = build_network(lambda x, n: Dense(FunctionLayer(Dense(x, 2), function), n))
    with pytest.raises(UserError, match=f"layer 'mistake' .*{message}"):
        validate_execution(network, cpu)


@pytest.mark.parametrize(
    "overrides",
    [{"trunk": "nips"}, {"initialiser": "he"}, {"network": "dqn", "trunk": "custom"}],
)
def test_flag_that_the_network_would_ignore_is_rejected(overrides):
    register_network("mine")(build_with_frozen_layer)
    assert resolve_settings(network="mine", preset="fast").trunk == "custom"
    with pytest.raises(UserError, match=f"--{list(overrides)[-1]} "):
        resolve_settings(**{"network": "mine"} | overrides)


def test_run_saves_frozen_weights_and_reports_a_changed_or_missing_builder(tmp_path):
    register_network("mine")(build_with_frozen_layer)
    first = deep_q_rl.train(run_dir=tmp_path / "first", network="mine", seed=1, **SHORT_RUN).run_dir
    # With another seed, only the checkpoint can supply the frozen weights on resuming.
    second = tmp_path / "second"
    deep_q_rl.train(run_dir=second, nn_file=first, seed=2, freeze_interval=0, **SHORT_RUN)
    deep_q_rl.resume(second, epochs=2, observers=[])
    before, after = (
        deep_q_rl.load_agent(path, threads=1).get_weights() for path in (first, second)
    )
    assert list(after) == ["frozen", "output"]
    assert np.array_equal(before["frozen"]["W"], after["frozen"]["W"])
    assert not np.array_equal(before["frozen"]["b"], after["frozen"]["b"])
    assert json.loads((first / "settings.json").read_text())["settings"]["trunk"] == "custom"
    assert build_settings({"network": "dueling"}, {}, first).trunk == "nature"

    register_network("mine")(functools.partial(build_with_frozen_layer, num_units=6))
    for load_fn in deep_q_rl.load_agent, deep_q_rl.resume:
        with pytest.raises(UserError, match=r"does not match the builder .*shape .*5.* .*6"):
            load_fn(second)
    del NETWORKS["mine"]
    with pytest.raises(UserError, match=r"--network mine .* --import"):
        deep_q_rl.load_agent(second)


def test_stacked_cells_carry_their_state_like_a_numpy_loop(backend):
    network = build_network(lambda x, n: ElmanLayer(ElmanLayer(x, 5), n), recurrent=True)
    states, (U1, W1, U2, W2) = make_states(3), network.get_weights()
    first, second, expected = np.zeros(5), np.zeros(3), []
    for state in states:
        first = np.tanh(state.ravel() / 255 @ U1 + first @ W1)
        second = np.tanh(first @ U2 + second @ W2)
        expected.append(second)

    policy = InferenceFunction(network, backend)
    recurrent_state = np.zeros((1, *policy.lstm_state_shape), np.float32)
    for state, expected_q_values in zip(states, expected, strict=True):
        q_values, recurrent_state = policy(state[None], recurrent_state)
        np.testing.assert_allclose(q_values[0], expected_q_values, atol=1e-5)
    actor = Actor(policy, 1)
    for state in states:
        actor.push_frame(0, state[0])
        (action,) = actor.select_actions([0], epsilon=0)
    assert action == second.argmax()
    np.testing.assert_allclose(actor.lstm_state[0], [first, [*second, 0, 0]], atol=1e-5)
    symbolic_states = T.tensor4(dtype="uint8")
    unroll_fn = backend.compile_function(
        [symbolic_states], [network.get_q_values(symbolic_states, 3)]
    )
    np.testing.assert_allclose(unroll_fn(states)[0], expected, atol=1e-5)


def test_diagnostics_read_the_last_relu_convolution(cpu):
    def build(input_layer, num_actions):
        biases = np.array([100, -100, -100, -100], np.float32)
        convolution = layers.Conv2DLayer(input_layer, 4, 3, pad=1, b=biases)
        return Dense(layers.MaxPool2DLayer(convolution, 2), num_actions, nonlinearity=None)

    diagnostics = NetworkProbe(build_network(build), cpu, 1).compute_diagnostics([make_states(4)])
    assert diagnostics.active_fraction == 1 / 4 and not diagnostics.is_collapsed
