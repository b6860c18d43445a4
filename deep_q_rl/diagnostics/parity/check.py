"""Runs six updates per case, and compares the results with the reference values.

Each case of expected.json names its `source`. The authors' learner is vvanirudh/Atari-DeepRL
(e3ab7c6) on Python 2.7 and Theano 0.8.2. It lacks the report's recurrent network, so that case
comes from PyTorch's LSTM, through tests/diagnostics/generate_recurrent_parity.py.
"""

import importlib.resources
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from deep_q_rl.agents.dqn import DQNLearner
from deep_q_rl.backend.linker import Backend
from deep_q_rl.config import Settings
from deep_q_rl.diagnostics.parity import inputs
from deep_q_rl.networks.network import Network
from deep_q_rl.networks.spec import NetworkSpec
from deep_q_rl.replay.batch import TransitionBatch

TOLERANCE = 1e-4
Case = dict[str, Any]


def load_cases() -> list[Case]:
    """Read expected.json: the network, settings, seed and reference values of each case."""
    path = importlib.resources.files("deep_q_rl.diagnostics.parity") / "expected.json"
    return list(json.loads(path.read_text()))


def compute_relative_errors(case: Case, backend: Backend) -> dict[str, float]:
    """Run `case`, and return ||actual - expected|| / ||expected|| (L2 norms) for each output."""
    return {
        name: float(np.linalg.norm(np.subtract(actual, case[name])) / np.linalg.norm(case[name]))
        for name, actual in _run_case(case, backend).items()
    }


def _generate_batches(case: Case, discount: float) -> Iterator[tuple[np.ndarray, TransitionBatch]]:
    """Yield each update's frames, shape (frame_count, 84, 84), and the batch that indexes them."""
    is_recurrent = case["network"] == "recurrent"
    generate_fn = (
        inputs.generate_sequence_minibatches if is_recurrent else inputs.generate_minibatches
    )
    for frames, *columns in generate_fn(len(case["losses"]), case["num_actions"], case["seed"]):
        actions, rewards, terminals, *mask = (
            column.astype(np.float32).ravel() for column in columns
        )
        indices = np.arange(frames[..., 0, 0].size, dtype=np.int32).reshape(frames.shape[:2])
        batch = TransitionBatch(
            indices[:, :-1].reshape(len(actions), -1),
            indices[:, 1:].reshape(len(actions), -1),
            actions,
            rewards,
            (1 - terminals) * discount,
            mask[0] if mask else np.ones_like(rewards),
        )
        yield frames.reshape(-1, *frames.shape[2:]), batch


def _run_case(case: Case, backend: Backend) -> dict[str, Any]:
    """Return the losses, one state's Q-values before and after, and each weight change's norm."""
    overrides = dict(case["settings"])
    target_update_period = overrides.pop("target_copy_every_updates")
    settings = Settings(network=case["network"], freeze_interval=target_update_period, **overrides)
    network = Network(
        NetworkSpec(case["network"], case["trunk"], case["num_actions"], settings.phi_length)
    )
    initial_weights = inputs.generate_weights(case["shapes"], case["seed"])
    network.set_weights(initial_weights)
    learner = DQNLearner(network, settings, backend)

    batches = list(_generate_batches(case, settings.discount))
    first_frames, first_batch = batches[0]
    probe_states = first_frames[first_batch.frame_indices[: settings.sample_sequence_length]]
    q_before = learner.get_q_values(probe_states)[-1]
    losses: list[float] = []
    for update_index, (frames, batch) in enumerate(batches):
        if target_update_period and update_index % target_update_period == 0:
            learner.update_target_network()
        frame_store = backend.create_frame_store(frames)
        frame_store.mark_range_dirty(slice(0, len(frames)))
        losses.append(float(learner.update(frame_store, [batch])[0]))
    weight_changes = map(np.subtract, network.get_weights(), initial_weights)
    return {
        "q_before": q_before,
        "losses": losses,
        "q_after": learner.get_q_values(probe_states)[-1],
        "change_norms": [np.linalg.norm(change.astype(np.float64)) for change in weight_changes],
    }
