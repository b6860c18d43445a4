"""Checks updates against the float64 reference, on frames that exercise patch deduplication."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deep_q_rl.agents.dqn import DQNLearner
from deep_q_rl.backend import create_backend
from deep_q_rl.backend.cpu import fused_conv
from deep_q_rl.config import resolve_settings
from deep_q_rl.diagnostics.parity import inputs
from deep_q_rl.networks.inference import InferenceFunction
from deep_q_rl.networks.network import Network
from deep_q_rl.networks.spec import NetworkSpec
from deep_q_rl.replay.batch import TransitionBatch

from helpers.devices import XLA
from helpers.float64_reference import assert_stepped_by, loss_and_gradients

ACTION_COUNT, FRAME_COUNT = 5, 12
FRAME_PATTERNS = ["constant", "repeated", "nearly repeated", "tiled", "random"]


def make_frames(pattern, frame_size, rng):
    random_frames = rng.integers(256, size=(FRAME_COUNT, frame_size, frame_size), dtype=np.uint8)
    if pattern == "random":
        return random_frames
    if pattern == "constant":
        return np.full_like(random_frames, rng.choice([0, 90]))
    if pattern == "tiled":
        return np.tile(random_frames[:, :4, :4], (1, frame_size // 4, frame_size // 4))
    frames = np.repeat(random_frames[:1], FRAME_COUNT, axis=0)
    for frame in frames if pattern == "nearly repeated" else ():
        frame[tuple(rng.integers(frame_size, size=2))] ^= 128
    return frames


class GradientChecker:
    """Measures the gradient as the weight change of one SGD step with learning_rate=1."""

    def __init__(self, network, trunk, device="cpu", num_threads=2, frame_size=52, batch_size=7):
        overrides = {"sequence_length": 3} if network == "recurrent" else {}
        self.settings = resolve_settings(
            network=network, trunk=trunk, update_rule="sgd", learning_rate=1, freeze_interval=0,
            batch_size=batch_size, **overrides,
        )  # fmt: skip
        spec = NetworkSpec(network, trunk, ACTION_COUNT, self.settings.phi_length, frame_size)
        self.network = Network(spec)
        self.backend = create_backend(device, num_threads)
        self.learner = DQNLearner(self.network, self.settings, self.backend)

    def check_gradients(self, pattern, seed):
        rng, spec = np.random.default_rng(seed), self.network.spec
        frames = make_frames(pattern, spec.frame_side, rng)
        sequence_length = self.settings.sample_sequence_length
        row_count = self.settings.batch_size * sequence_length
        index_shape = 2, row_count, self.settings.phi_length
        batch = TransitionBatch(
            *rng.integers(FRAME_COUNT, size=index_shape, dtype=np.int32),
            rng.integers(0, ACTION_COUNT, row_count).astype("f4"),
            rng.integers(-1, 2, row_count).astype("f4"),
            0.99 * (1 - rng.integers(2, size=row_count).astype("f4")),
            (np.arange(row_count) % 5 != 2).astype("f4"),
        )
        initial_weights = inputs.generate_weights(self.network.get_parameter_shapes(), seed)
        self.network.set_weights(initial_weights)
        frame_store = self.backend.create_frame_store(frames)
        frame_store.mark_range_dirty(slice(0, FRAME_COUNT))
        loss, _ = self.learner.update(frame_store, [batch])
        expected_loss, expected_gradients = loss_and_gradients(
            initial_weights, frames, batch, spec.network, spec.trunk, sequence_length
        )
        assert float(loss) == pytest.approx(expected_loss, rel=1e-5)
        assert_stepped_by(initial_weights, self.network.get_weights(), expected_gradients)


get_gradient_checker = functools.cache(GradientChecker)


@pytest.mark.parametrize("pattern", FRAME_PATTERNS)
@pytest.mark.parametrize(
    ("network", "trunk"), [("dqn", "nips"), ("dueling", "nature"), ("recurrent", "nips")]
)
@settings(max_examples=4)
@given(seed=st.integers(0, 2**31))
def test_gradients_match_float64_reference(network, trunk, pattern, seed):
    get_gradient_checker(network, trunk).check_gradients(pattern, seed)


@pytest.mark.parametrize("pattern", FRAME_PATTERNS)
def test_gradients_match_with_hash_collisions(pattern, monkeypatch):
    monkeypatch.setattr(fused_conv, "HASH_MULTIPLIER", 0)  # Every key hashes to 0.
    GradientChecker("dueling", "nature").check_gradients(pattern, 1)


@pytest.mark.parametrize("num_threads", [1, 3, 11])
def test_gradients_match_for_any_thread_count(num_threads):
    checker = GradientChecker("dueling", "nature", num_threads=num_threads)
    checker.check_gradients("nearly repeated", 2)


@pytest.mark.parametrize(("batch_size", "frame_size"), [(1, 84), (150, 36)])
def test_gradients_match_for_extreme_batch_sizes(batch_size, frame_size):
    checker = GradientChecker("dqn", "nature", frame_size=frame_size, batch_size=batch_size)
    checker.check_gradients("random", 3)


def test_recurrent_gradients_match_with_column_blocking():
    checker = GradientChecker("recurrent", "nature", frame_size=44, batch_size=23)
    checker.check_gradients("nearly repeated", 4)


@pytest.mark.parametrize("device", ["cpu", XLA])
def test_linear_network_gradients_match(device):
    GradientChecker("dqn", "linear", device).check_gradients("random", 5)


def test_recurrent_gradients_match_on_xla():
    GradientChecker("recurrent", "nips", XLA).check_gradients("random", 6)


@pytest.mark.parametrize("network", ["dueling", "recurrent"])
def test_outputs_are_bitwise_independent_of_the_batch(network):
    spec = NetworkSpec(network, "nature", ACTION_COUNT, 1 if network == "recurrent" else 4, 52)
    model, rng = Network(spec, initializer=None), np.random.default_rng(0)
    model.set_weights(inputs.generate_weights(model.get_parameter_shapes(), 0))
    policy = InferenceFunction(model, create_backend("cpu", 2))
    frames = make_frames("nearly repeated", spec.frame_side, rng)
    states = frames[rng.integers(FRAME_COUNT, size=(16, spec.phi_length))]
    lstm_state = rng.normal(size=(16, *policy.lstm_state_shape)).astype(np.float32)
    expected, _ = policy(states, lstm_state)
    for batch_size in (1, 8):
        actual, _ = policy(states[-batch_size:], lstm_state[-batch_size:])
        np.testing.assert_array_equal(actual, expected[-batch_size:])
