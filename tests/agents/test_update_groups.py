"""A group of updates in one launch, whose target pass XLA batches before the scan."""

import numpy as np
import pytest

from deep_q_rl.agents.dqn import DQNLearner
from deep_q_rl.backend import create_backend
from deep_q_rl.backend.xla import backend as xla_backend
from deep_q_rl.backend.xla.scan_hoisting import find_hoistable_variables
from deep_q_rl.config import resolve_settings
from deep_q_rl.networks.network import Network
from deep_q_rl.networks.spec import NetworkSpec
from deep_q_rl.replay.batch import TransitionBatch

from helpers.devices import XLA

ROW_COUNT = 4


def make_learner(trunk, **overrides):
    settings = resolve_settings(trunk=trunk, update_rule="sgd", learning_rate=0.003, **overrides)
    network = Network(NetworkSpec("dqn", trunk, 2, 4, frame_side=20))
    return DQNLearner(network, settings, create_backend(XLA, 1))


@pytest.mark.parametrize(
    ("overrides", "expected_ndims"),
    [
        ({"freeze_interval": 100}, [1]),  # The TD targets.
        ({"freeze_interval": 100, "double": True}, [2]),  # The target network's Q-values.
        ({"freeze_interval": 0}, []),
    ],
)
def test_only_the_target_pass_is_hoisted(overrides, expected_ndims):
    graph = make_learner("linear", **overrides).update_function.maker.fgraph
    assert [variable.ndim for variable in find_hoistable_variables(graph)] == expected_ndims


def test_group_equals_consecutive_updates(monkeypatch):
    monkeypatch.setattr(xla_backend, "_MAX_HOISTED_ROWS", 2 * ROW_COUNT)  # Passes of 2, 2 and 1.
    rng, learner = np.random.default_rng(0), make_learner("nips", double=True)
    frame_store = xla_backend.HostFrameStore(rng.integers(256, size=(30, 20, 20), dtype=np.uint8))
    batches = [
        TransitionBatch(
            *rng.integers(30, size=(2, ROW_COUNT, 4), dtype=np.int32),
            rng.integers(2, size=ROW_COUNT).astype(np.float32),
            *rng.random((3, ROW_COUNT), np.float32),
        )
        for _ in range(5)
    ]
    initial_state = learner.get_state()
    expected_errors = [learner.update(frame_store, [batch])[1] for batch in batches]
    expected_state = learner.get_state()

    learner.set_state(initial_state)
    np.testing.assert_allclose(learner.update(frame_store, batches)[1], expected_errors, atol=1e-5)
    for actual, expected in zip(learner.get_state(), expected_state, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-6)
