"""A network with padded convolutions, max-pooling and dropout.

deep-q-rl train --import examples/pooled.py --network pooled
"""

from deep_q_rl import lasagne, register_network

layers = lasagne.layers


@register_network("pooled")
def build_pooled(input_layer, num_actions):
    he_uniform = lasagne.init.HeUniform("relu")
    network = layers.Conv2DLayer(input_layer, 24, 8, stride=4, pad=2, W=he_uniform)  # 21 x 21
    network = layers.MaxPool2DLayer(network, 3, stride=2)  # 10 x 10
    network = layers.Conv2DLayer(network, 48, 3, pad="same", W=he_uniform)
    network = layers.MaxPool2DLayer(network, 2)  # 5 x 5
    network = layers.DenseLayer(network, 200, W=he_uniform)
    network = layers.DropoutLayer(network, p=0.1)
    return layers.DenseLayer(network, num_actions, nonlinearity=None)
