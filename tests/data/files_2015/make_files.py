"""Writes the pickles in this folder, and the Q-values that the old libraries get from them.

Run it here, with Python 2.7, Theano 0.8.2, Lasagne 0.1 and xz:

    THEANO_FLAGS=floatX=float32,cxx=,traceback.limit=0 python make_files.py
"""

import json
import subprocess
import sys
import types

import cPickle
import numpy as np
from lasagne import layers, nonlinearities
from q_network import Conv2DDNNLayer, DeepQLearner, JoinStreams

NIPS = [(16, 8, 4), (32, 4, 2)]
NATURE = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]
RANDOM = np.random.RandomState(2015)


def screens():
    return layers.InputLayer((None, 4, 84, 84))


def trunk(sizes, kind=layers.Conv2DLayer, **arguments):
    layer = screens()
    for filters, size, stride in sizes:
        layer = kind(layer, num_filters=filters, filter_size=size, stride=stride, **arguments)
    return layer


def stream(features, hidden, outputs, **arguments):
    below = layers.DenseLayer(features, hidden, **arguments)
    return layers.DenseLayer(below, outputs, nonlinearity=None)


def fill(l_out):
    """Weights repeat with a prime period, so that they compress but have no symmetry."""
    for each in layers.get_all_params(l_out):
        shape = each.get_value().shape
        fan_in = np.prod(shape[1:]) if len(shape) == 4 else shape[0]
        period = RANDOM.uniform(-1, 1, 211) * np.sqrt(6.0 / fan_in)
        each.set_value(np.resize(period, shape).astype("float32"))
    return l_out


def move_to_gpu(l_out):
    """Wrap each array in the call with which Theano's GPU arrays pickle themselves."""
    home = sys.modules["theano.sandbox.cuda.type"] = types.ModuleType("theano.sandbox.cuda.type")

    def CudaNdarray_unpickler(array):
        return array

    CudaNdarray_unpickler.__module__ = home.__name__
    home.CudaNdarray_unpickler = CudaNdarray_unpickler
    on_gpu = type("OnGpu", (), {"__reduce__": lambda it: (CudaNdarray_unpickler, (it.array,))})
    for each in layers.get_all_params(l_out):
        wrapped = on_gpu()
        wrapped.array, each.container.storage[0] = each.get_value(), wrapped


def save(name, learner, protocol=2):
    with open(name + ".pkl", "wb") as file:
        cPickle.dump(learner, file, protocol)
    subprocess.check_call(["xz", "-9", "--force", name + ".pkl"])


def readable():
    flipped = trunk(NATURE, Conv2DDNNLayer, flip_filters=True)
    plain = trunk(NIPS)
    return [
        ("nips", stream(trunk(NIPS), 256, 4)),
        ("nature_gpu", stream(trunk(NATURE, Conv2DDNNLayer, flip_filters=False), 512, 6)),
        ("dueling", JoinStreams([stream(flipped, 512, 1), stream(flipped, 512, 18)])),
        ("dueling_value_last", JoinStreams([stream(plain, 256, 4), stream(plain, 256, 1)])),
        ("linear_text", layers.DenseLayer(screens(), 3, b=None, nonlinearity=None)),
    ]


def unreadable():
    dense = layers.DenseLayer(trunk(NIPS), 8)
    lstm = layers.LSTMLayer(layers.ReshapeLayer(dense, (-1, 4, 8)), 8)
    shared = trunk(NIPS)
    summed = [stream(shared, 256, 1), stream(shared, 256, 1)]
    return [
        ("lstm", layers.DenseLayer(layers.SliceLayer(lstm, -1, 1), 4, nonlinearity=None)),
        ("tanh", stream(trunk(NIPS), 256, 4, nonlinearity=nonlinearities.tanh)),
        ("padded", stream(trunk(NIPS, pad=1), 256, 4)),
        ("narrow", stream(trunk(NIPS), 100, 4)),
        ("summed", layers.ElemwiseSumLayer(summed)),
        ("two_trunks", JoinStreams([stream(trunk(NIPS), 256, 1), stream(trunk(NIPS), 256, 4)])),
    ]


def main():
    sys.setrecursionlimit(10000)
    states = np.random.RandomState(0).randint(0, 256, (2, 4, 84, 84)).astype("float32")
    q_values_by_name = {}
    for name, l_out in readable():
        learner = DeepQLearner(fill(l_out), trains=name == "nips")
        q_values_by_name[name] = learner._q_vals(states).tolist()
        if name.endswith("gpu"):
            del learner._q_vals  # Pickling it would inspect the wrapped arrays.
            move_to_gpu(l_out)
        save(name, learner, 0 if name.endswith("text") else 2)
    for name, l_out in unreadable():
        save(name, types.InstanceType(DeepQLearner, {"l_out": fill(l_out)}))
    with open("q_values.json", "w") as file:
        file.write(json.dumps(q_values_by_name, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
