"""Times one DQN update on the general path, beside the same network in PyTorch.

Both use one thread, Adam, a target network and the same minibatch of 32 Seaquest states. The
figures are CPU milliseconds: the median of updates that alternate between the two.

    uv run --extra bench python docs/benchmark_general_path.py
"""

import copy
import itertools
import statistics
import time

import numpy as np
import torch
from torch import nn

from deep_q_rl import lasagne, register_network
from deep_q_rl.agents.dqn import DQNLearner
from deep_q_rl.backend import create_backend
from deep_q_rl.backend.linker import GENERAL_PATH, get_execution_path
from deep_q_rl.config import resolve_settings
from deep_q_rl.diagnostics.benchmark.workloads import generate_random_steps
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.networks.network import Network
from deep_q_rl.networks.spec import NetworkSpec
from deep_q_rl.replay.batch import TransitionBatch

BATCH_SIZE, NUM_ACTIONS, NUM_UNITS, REPEAT_COUNT = 32, 18, 200, 15
# Each block is (num_filters, filter_size, stride, pad, pool_size, pool_stride).
NETWORKS = {
    "strided": [(24, 8, 4, 2, 3, 2), (48, 3, 1, "same", 2, 2)],
    "unstrided": [(16, 5, 1, "same", 2, 2), (32, 3, 1, "same", 2, 2), (32, 3, 1, "same", 2, 2)],
}


def make_lasagne_update(name, frames, indices):
    @register_network(name)
    def build_network(layer, num_actions):
        for *conv_options, pool_size, pool_stride in NETWORKS[name]:
            layer = lasagne.layers.Conv2DLayer(layer, *conv_options)
            layer = lasagne.layers.MaxPool2DLayer(layer, pool_size, pool_stride)
        layer = lasagne.layers.dropout(lasagne.layers.DenseLayer(layer, NUM_UNITS), p=0.1)
        return lasagne.layers.DenseLayer(layer, num_actions, nonlinearity=None)

    settings = resolve_settings(
        network=name, update_rule="adam", learning_rate=1e-4, freeze_interval=1000, double=False
    )
    network = Network(NetworkSpec(name, settings.trunk, NUM_ACTIONS))
    update_fn = DQNLearner(network, settings, create_backend("cpu", 1)).update_function
    assert get_execution_path(update_fn) == GENERAL_PATH
    ones = np.ones(BATCH_SIZE, np.float32)
    batch = TransitionBatch(indices, indices + 1, 0 * ones, ones, 0.99 * ones, ones)
    return lambda: update_fn(frames, *batch)


def make_pytorch_update(name, frames, indices):
    network = nn.Sequential()
    for *conv_options, pool_size, pool_stride in NETWORKS[name]:
        convolution = nn.LazyConv2d(*conv_options)
        network.extend([convolution, nn.ReLU(inplace=True), nn.MaxPool2d(pool_size, pool_stride)])
    network.extend([nn.Flatten(), nn.LazyLinear(NUM_UNITS), nn.ReLU(), nn.Dropout(0.1)])
    network.append(nn.Linear(NUM_UNITS, NUM_ACTIONS))
    network(torch.zeros(1, 4, 84, 84))  # Initializes the lazy layers.
    network.to(memory_format=torch.channels_last)
    target_network = copy.deepcopy(network).eval()
    optimizer = torch.optim.Adam(network.parameters(), 1e-4, fused=True)

    def get_states(offset):
        states = torch.from_numpy(frames[indices + offset])
        return states.contiguous(memory_format=torch.channels_last) / 255

    def update():
        with torch.no_grad():
            td_targets = 1 + 0.99 * target_network(get_states(1)).amax(1)
        optimizer.zero_grad()
        nn.functional.huber_loss(network(get_states(0))[:, 0], td_targets).backward()
        optimizer.step()

    return update


def measure_milliseconds(update_fn):
    start_time = time.process_time()
    update_fn()
    return 1000 * (time.process_time() - start_time)


def main():
    torch.set_num_threads(1)
    steps = generate_random_steps(EnvConfig.from_settings(resolve_settings(rom="seaquest")))
    frames = np.stack([step.frame for _, step in itertools.islice(steps, 10 * BATCH_SIZE)])
    indices = np.int32(10 * np.arange(BATCH_SIZE)[:, None] + np.arange(4))
    for name in NETWORKS:
        update_fns = [
            make(name, frames, indices) for make in (make_lasagne_update, make_pytorch_update)
        ]
        repeats = [[*map(measure_milliseconds, update_fns)] for _ in range(1 + REPEAT_COUNT)]
        general_ms, pytorch_ms = map(statistics.median, zip(*repeats[1:], strict=True))
        print(
            f"{name}: general path {general_ms:.1f} ms, PyTorch {pytorch_ms:.1f} ms, "
            f"speed ratio {pytorch_ms / general_ms:.2f}"
        )


if __name__ == "__main__":
    main()
