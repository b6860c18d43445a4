"""The layers after the convolutions: the report's Figures 1 and 2, and an actor-critic.

A head builder takes the last convolution, the trunk's hidden width, the number of actions and the
initializers. It returns the output layer, named "Q", of shape (batch_size, num_actions).
"""

from deep_q_rl.backend.theano_compat import lasagne
from deep_q_rl.networks.initializers import Initializers
from deep_q_rl.networks.layers import DuelingLayer, Layer, LSTMLayer, log_softmax

DenseLayer = lasagne.layers.DenseLayer


def build_relu_layer(
    incoming: Layer, num_units: int, initializers: Initializers, name: str = "hidden"
) -> Layer:
    """Return a dense layer with ReLU activations."""
    return DenseLayer(incoming, num_units, initializers.relu, initializers.bias, name=name)


def build_linear_layer(
    incoming: Layer, num_units: int, initializers: Initializers, name: str
) -> Layer:
    """Return a dense layer without a nonlinearity."""
    return DenseLayer(incoming, num_units, initializers.linear, initializers.bias, None, name=name)


def build_dqn_head(
    features: Layer, hidden_units: int, num_actions: int, initializers: Initializers
) -> Layer:
    """Section 5.1: one hidden layer, then a Q-value for each action."""
    hidden = build_relu_layer(features, hidden_units, initializers)
    return build_linear_layer(hidden, num_actions, initializers, "Q")


def build_recurrent_head(
    features: Layer, hidden_units: int, num_actions: int, initializers: Initializers
) -> Layer:
    """Section 5.2: an LSTM replaces the hidden layer."""
    gate_inputs = build_linear_layer(features, 4 * hidden_units, initializers, "gates")
    lstm = LSTMLayer(gate_inputs, initializers.linear, name="LSTM")
    return build_linear_layer(lstm, num_actions, initializers, "Q")


def build_dueling_head(
    features: Layer, hidden_units: int, num_actions: int, initializers: Initializers
) -> Layer:
    """Section 5.3: one stream for the state's value, and one for each action's advantage."""
    value_hidden = build_relu_layer(features, hidden_units, initializers, "value_hidden")
    value = build_linear_layer(value_hidden, 1, initializers, "value")
    advantage_hidden = build_relu_layer(features, hidden_units, initializers, "advantage_hidden")
    advantages = build_linear_layer(advantage_hidden, num_actions, initializers, "advantages")
    return DuelingLayer([value, advantages], name="Q")


def build_actor_critic_head(
    features: Layer, hidden_units: int, num_actions: int, initializers: Initializers
) -> list[Layer]:
    """Mnih et al. (2016): return a log-policy and a state value that share one hidden layer."""
    hidden = build_relu_layer(features, hidden_units, initializers)
    policy = DenseLayer(
        hidden, num_actions, initializers.policy, initializers.bias, log_softmax, name="policy"
    )
    return [policy, build_linear_layer(hidden, 1, initializers, "value")]
