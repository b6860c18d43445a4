"""Prints the recurrent case of the parity check's expected.json, computed by PyTorch in float64.

Needs the `bench` extra. It shares only the seeded inputs with the package: the LSTM, the handling
of padding, the Huber loss, the gradients and Adam are PyTorch's.
"""

import copy
import json

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from deep_q_rl.diagnostics.parity import inputs

NUM_ACTIONS, SEED, UPDATE_COUNT = 6, 4, 6
SETTINGS = {
    "batch_accumulator": "sum",
    "clip_delta": 1.0,
    "discount": 0.99,
    "learning_rate": 0.0001,
    "phi_length": 1,
    "rms_decay": 0.999,
    "rms_epsilon": 1e-8,
    "sequence_length": 10,
    "target_copy_every_updates": 4,
    "update_rule": "adam",
}


def pack_sequences(padded, lengths):
    return pack_padded_sequence(padded, lengths, batch_first=True, enforce_sorted=False)


class RecurrentNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(
            *(nn.Conv2d(1, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU()),
            *(nn.Conv2d(64, 64, 3, 1), nn.ReLU(), nn.Flatten()),
        )
        self.lstm, self.head = nn.LSTM(3136, 512), nn.Linear(512, NUM_ACTIONS)
        self.lstm.bias_hh_l0.requires_grad_(False).zero_()  # The report's LSTM has one bias.

    def get_lasagne_parameters(self):
        """Return views of the trained parameters, in Lasagne's order and layout."""
        lstm, head = self.lstm, self.head
        views = lstm.weight_ih_l0.T, lstm.bias_ih_l0, lstm.weight_hh_l0.T, head.weight.T, head.bias
        return [parameter.detach() for parameter in (*self.trunk.parameters(), *views)]

    def forward(self, frames, lengths):
        """Return the Q-values of the unpadded steps, in packed order."""
        features = self.trunk(frames.reshape(-1, 1, 84, 84) / 255).unflatten(0, frames.shape[:2])
        return self.head(self.lstm(pack_sequences(features, lengths))[0].data)


def round_values(values):
    return [float(f"{value:.7g}") for value in values]


def compute_case():
    torch.set_default_dtype(torch.float64)
    network = RecurrentNetwork()
    shapes = [list(parameter.shape) for parameter in network.get_lasagne_parameters()]
    initial_weights = list(map(torch.from_numpy, inputs.generate_weights(shapes, SEED)))
    for parameter, weights in zip(network.get_lasagne_parameters(), initial_weights, strict=True):
        parameter.copy_(weights)
    beta2 = SETTINGS["rms_decay"]
    optimizer = torch.optim.Adam(network.parameters(), SETTINGS["learning_rate"], (0.9, beta2))
    batches = [
        [torch.from_numpy(array.astype(np.float64)) for array in batch]
        for batch in inputs.generate_sequence_minibatches(UPDATE_COUNT, NUM_ACTIONS, SEED)
    ]
    probe_inputs = batches[0][0][:1, :-1], [SETTINGS["sequence_length"]]
    q_before, losses = network(*probe_inputs)[-1].tolist(), []
    for update_index, (frames, *columns, mask) in enumerate(batches):
        if update_index % SETTINGS["target_copy_every_updates"] == 0:
            target_network = copy.deepcopy(network).requires_grad_(False)
        lengths = mask.sum(1).long()
        actions, rewards, terminals = (pack_sequences(column, lengths).data for column in columns)
        next_values = target_network(frames[:, 1:], lengths).amax(1)
        td_targets = rewards + SETTINGS["discount"] * (1 - terminals) * next_values
        q_values = network(frames[:, :-1], lengths).gather(1, actions.long()[:, None])[:, 0]
        loss = nn.functional.huber_loss(q_values, td_targets, "sum", SETTINGS["clip_delta"])
        loss = loss / SETTINGS["sequence_length"]
        optimizer.zero_grad()
        loss.backward()
        # Lasagne adds epsilon before the bias correction, and PyTorch after it.
        bias_correction = (1 - beta2 ** (update_index + 1)) ** 0.5
        optimizer.param_groups[0]["eps"] = SETTINGS["rms_epsilon"] / bias_correction
        optimizer.step()
        losses.append(loss.item())
    weight_changes = map(torch.sub, network.get_lasagne_parameters(), initial_weights)
    return {
        "source": "PyTorch's LSTM",
        "network": "recurrent",
        "trunk": "nature",
        "num_actions": NUM_ACTIONS,
        "seed": SEED,
        "settings": SETTINGS,
        "shapes": shapes,
        "q_before": round_values(q_before),
        "losses": round_values(losses),
        "q_after": round_values(network(*probe_inputs)[-1].tolist()),
        "change_norms": round_values(change.norm().item() for change in weight_changes),
    }


if __name__ == "__main__":
    fields = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in compute_case().items())
    print(" {\n" + ",\n".join(fields) + "\n }")
