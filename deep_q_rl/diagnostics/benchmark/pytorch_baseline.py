"""DQN training in PyTorch, optimized with channels-last layers and fused Adam.

It does the arithmetic of learning and none of the bookkeeping, which biases the timing toward it.
"""

import copy
from typing import Any

import numpy as np
import torch
from torch import nn

from deep_q_rl.config import Settings
from deep_q_rl.diagnostics.benchmark.workloads import Trajectory, generate_random_steps
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.networks.spec import TRUNKS, NetworkSpec


def build_conv_trunk(spec: NetworkSpec) -> tuple[Any, int]:
    """Return the convolution and ReLU layers of `spec.trunk`, and their flattened output size."""
    trunk, channel_count = nn.Sequential(), spec.phi_length
    for filter_count, kernel_size, stride in TRUNKS[spec.trunk].conv_layers:
        convolution = nn.Conv2d(channel_count, filter_count, kernel_size, stride)
        trunk.extend([convolution, nn.ReLU(inplace=True)])
        channel_count = filter_count
    return trunk, trunk(torch.zeros(1, *spec.state_shape)).numel()


class _QNetwork(nn.Module):
    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__()
        self.lstm = None
        self.trunk, feature_count = build_conv_trunk(spec)
        hidden_units, num_actions = TRUNKS[spec.trunk].hidden_units, spec.num_actions
        if spec.is_recurrent:
            self.lstm = nn.LSTM(feature_count, hidden_units, batch_first=True)
            self.streams = nn.ModuleList([nn.Linear(hidden_units, num_actions)])
        else:
            output_sizes = (num_actions, 1) if spec.network == "dueling" else (num_actions,)
            self.streams = nn.ModuleList(
                nn.Sequential(
                    nn.Linear(feature_count, hidden_units),
                    nn.ReLU(),
                    nn.Linear(hidden_units, output_size),
                )
                for output_size in output_sizes
            )

    def forward(self, states: Any, sequence_length: int = 1) -> Any:
        """Map uint8 `states`, shape (batch, phi_length, 84, 84), to Q, (batch, num_actions)."""
        features = self.trunk(states.contiguous(memory_format=torch.channels_last) / 255).flatten(1)
        if self.lstm:
            sequences = features.unflatten(0, (-1, sequence_length))
            features = self.lstm(sequences)[0].flatten(0, 1)
        if len(self.streams) == 1:
            return self.streams[0](features)
        advantages, values = (stream(features) for stream in self.streams)
        return values + advantages - advantages.mean(1, keepdim=True)


class PyTorchLearner:
    """An online network, a target network and Adam. No method synchronizes with the device.

    `frame_offsets`, shape (sequence_length, phi_length + 1), are the indices of a sample's frames
    relative to its first. `is_capturable` allows `update` inside a CUDA graph.
    """

    def __init__(
        self, spec: NetworkSpec, settings: Settings, device: str, is_capturable: bool = False
    ) -> None:
        self._discount, self._online_network = settings.discount, _QNetwork(spec)
        self._target_network = copy.deepcopy(self._online_network)
        for network in self._online_network, self._target_network:
            network.to(device, memory_format=torch.channels_last)
        self._optimizer = torch.optim.Adam(
            self._online_network.parameters(), 1e-4, fused=True, capturable=is_capturable
        )
        self.frame_offsets = np.add.outer(
            range(settings.sample_sequence_length), range(settings.phi_length + 1)
        )

    def select_actions(self, states: Any) -> Any:
        """Return the greedy action of each of the uint8 `states`."""
        with torch.no_grad():
            return self._online_network(states).argmax(1)

    def update(self, samples: Any) -> Any:
        """Return the loss of an update on `samples`, (batch, *frame_offsets.shape, 84, 84)."""
        frames, sequence_length = samples.flatten(0, 1), samples.shape[1]
        with torch.no_grad():
            next_q_values = self._target_network(frames[:, 1:], sequence_length)
        q_values = self._online_network(frames[:, :-1], sequence_length)
        loss = nn.functional.huber_loss(q_values[:, 0], self._discount * next_q_values.amax(1) + 1)
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        return loss.detach()


class PyTorchBaseline:
    """The CPU baseline: the counterparts of `DQNWorkload.train` and `update`, with one env."""

    def __init__(self, spec: NetworkSpec, settings: Settings, trajectory: Trajectory) -> None:
        self._settings, self._is_recurrent = settings, spec.is_recurrent
        self._learner = PyTorchLearner(spec, settings, "cpu")
        self._frames = np.stack([step.frame for _, step in trajectory])
        self._random_steps = generate_random_steps(EnvConfig.from_settings(settings))
        self._rng = np.random.default_rng(0)

    def train(self) -> int:
        """Run `update_frequency` epsilon-greedy steps and one update. Return the step count."""
        state = self._frames[: self._settings.phi_length]
        for _ in range(self._settings.update_frequency):
            state[:-1], state[-1] = state[1:], next(self._random_steps)[1].frame
            if self._rng.random() >= self._settings.epsilon_start or self._is_recurrent:
                self._learner.select_actions(torch.from_numpy(state[None]))
        self.update()
        return self._settings.update_frequency

    def update(self) -> int:
        """Sample one minibatch and run one gradient update. Return the update count, 1."""
        offsets = self._learner.frame_offsets
        starts = self._rng.integers(
            len(self._frames) - offsets.max(), size=(self._settings.batch_size, 1, 1)
        )
        self._learner.update(torch.from_numpy(self._frames[starts + offsets]))
        return 1
