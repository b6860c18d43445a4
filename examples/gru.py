"""A GRU (Cho et al., 2014) whose state is carried from one action to the next.

deep-q-rl train --import examples/gru.py --network gru
"""

from deep_q_rl import RecurrentCellLayer, lasagne, register_network, theano

layers, T = lasagne.layers, theano.tensor


class GRUCellLayer(RecurrentCellLayer):
    """Its input holds the input terms of the three gates, so one product serves all time steps."""

    def __init__(self, incoming, **kwargs):
        super().__init__(incoming, incoming.output_shape[1] // 3, **kwargs)
        self.W = self.add_param(lasagne.init.Orthogonal(), (self.num_units, self.num_inputs), "W")

    def step(self, input, state):
        (hidden,), sizes = state, [self.num_units] * 3
        input_reset, input_update, input_candidate = T.split(input, sizes, 3, axis=1)
        reset, update, candidate = T.split(T.dot(hidden, self.W), sizes, 3, axis=1)
        reset, update = T.nnet.sigmoid(input_reset + reset), T.nnet.sigmoid(input_update + update)
        candidate = T.tanh(input_candidate + reset * candidate)
        return (update * hidden + (1 - update) * candidate,)


@register_network("gru", recurrent=True)
def build_gru(input_layer, num_actions):
    orthogonal = lasagne.init.Orthogonal
    network = layers.Conv2DLayer(input_layer, 16, 8, stride=4, W=orthogonal("relu"))
    network = layers.Conv2DLayer(network, 32, 4, stride=2, W=orthogonal("relu"))
    network = layers.DenseLayer(network, 3 * 128, W=orthogonal(), nonlinearity=None, name="gates")
    network = GRUCellLayer(network, name="gru")
    return layers.DenseLayer(network, num_actions, W=orthogonal(), nonlinearity=None)
