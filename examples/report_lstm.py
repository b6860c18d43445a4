"""The recurrent network as the report's authors wrote it in their code.

It reads four stacked frames through the nature trunk and its dense layer, then takes one step of
a 512-unit LSTM. Every sequence has that one step, so the LSTM carries no state between actions,
and the network trains like a feed-forward one. `--network recurrent` follows the report's text.

deep-q-rl train --import examples/report_lstm.py --network report-lstm
"""

from deep_q_rl import lasagne, register_network

layers = lasagne.layers


@register_network("report-lstm")
def build_report_lstm(input_layer, num_actions):
    initializers = {"W": lasagne.init.HeUniform(), "b": lasagne.init.Constant(0.1)}
    network = layers.Conv2DLayer(input_layer, 32, 8, stride=4, **initializers)
    network = layers.Conv2DLayer(network, 64, 4, stride=2, **initializers)
    network = layers.Conv2DLayer(network, 64, 3, stride=1, **initializers)
    network = layers.DenseLayer(network, 512, **initializers)
    network = layers.ReshapeLayer(network, (-1, 1, 512))  # (batch_size, sequence_length, 512)
    network = layers.LSTMLayer(network, 512, unroll_scan=True)
    return layers.DenseLayer(network, num_actions, nonlinearity=None, **initializers)
