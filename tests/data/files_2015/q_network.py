"""A learner that pickles in the same way as the 2015 program's. For Python 2.7."""

import lasagne
import numpy as np
import theano
import theano.tensor as T
from lasagne import layers


class Conv2DDNNLayer(layers.Conv2DLayer):
    """Has the name and the flip_filters of Lasagne's cuDNN layer, which needs a GPU to import."""

    def __init__(self, incoming, flip_filters, **arguments):
        layers.Conv2DLayer.__init__(self, incoming, **arguments)
        self.flip_filters = flip_filters

    def get_output_for(self, images, **_):
        kernels = self.W if self.flip_filters else self.W[:, :, ::-1, ::-1]
        convolved = T.nnet.conv2d(images, kernels, subsample=self.stride)
        return self.nonlinearity(convolved + self.b.dimshuffle("x", 0, "x", "x"))


class JoinStreams(layers.MergeLayer):
    def get_output_shape_for(self, shapes):
        return max(shapes)

    def get_output_for(self, streams, **_):
        value, advantages = streams if self.input_shapes[0][1] == 1 else streams[::-1]
        return T.addbroadcast(value, 1) + advantages - advantages.mean(axis=1, keepdims=True)


class DeepQLearner:
    """An old-style class, with a random generator and compiled functions beside its layers."""

    def __init__(self, l_out, trains=False):
        self.l_out = l_out
        self.rng = np.random.RandomState(0)
        states, targets = T.tensor4("states"), T.matrix("targets")
        q_values = layers.get_output(l_out, states / np.float32(255))
        self._q_vals = theano.function([states], q_values, name="q_vals")
        if trains:
            loss = T.sum((q_values - targets) ** 2)
            updates = lasagne.updates.rmsprop(loss, layers.get_all_params(l_out), 0.0002)
            self._train = theano.function([states, targets], loss, updates=updates, name="train")
