"""Checks that speculative updates change no result, and that most of them are used."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from deep_q_rl.agents.speculation import Speculation
from deep_q_rl.backend import create_backend
from deep_q_rl.backend.theano_compat import T, theano

from helpers.toy_envs import MemoryCueEnv, train_agent


class NoiseEnv(MemoryCueEnv):
    """Every frame is new and every reward is 1, so overwritten samples differ only in frames."""

    def get_frame(self):
        return self.rng.integers(256, size=(20, 20), dtype=np.uint8)

    def apply_action(self, action):
        return 1, False, self.step_count == 40


def train(supports_speculation, **overrides):
    backend = create_backend("cpu", 2)
    backend.supports_speculation = supports_speculation
    overrides = {"steps_per_epoch": 400, "learning_rate": 0.001, "batch_size": 2, **overrides}
    return train_agent(NoiseEnv, backend, **overrides).get_state()


@settings(max_examples=4)
@given(
    max_history=st.sampled_from([30, 500]),
    update_frequency=st.sampled_from([1, 4, 16]),
    batch_size=st.integers(1, 2),
    n_step=st.integers(1, 3),
    seed=st.integers(0, 100),
)
@example(max_history=30, update_frequency=16, batch_size=1, n_step=1, seed=0)
def test_speculation_does_not_change_a_run(**overrides):
    overrides |= {"replay_start_size": 20, "steps_per_epoch": 100 * overrides["update_frequency"]}
    np.testing.assert_equal(train(True, **overrides), train(False, **overrides))


def test_speculation_does_not_change_a_fused_run():
    overrides = {"trunk": "nips", "update_frequency": 4, "steps_per_epoch": 150}
    np.testing.assert_equal(train(True, **overrides), train(False, **overrides))


def test_prediction_hit_rate_is_high(monkeypatch):
    outcomes, resolve = [], Speculation.resolve

    def record_outcome(self, batch):
        result = resolve(self, batch)
        outcomes.append(result is not batch)
        return result

    monkeypatch.setattr(Speculation, "resolve", record_outcome)
    train(True, update_frequency=4, steps_per_epoch=1000)
    assert 0.8 < np.mean(outcomes) < 1


@pytest.mark.parametrize("change", ["nothing", "argument", "update", "set_value"])
def test_speculative_results_are_used_only_for_the_same_inputs(cpu, change):
    matrix, weights = T.fmatrix(), theano.shared(np.eye(3, dtype=np.float32))
    product = T.dot(matrix, weights)
    function = cpu.compile_function([matrix], [product], [(weights, product)])
    double_weights = cpu.compile_function([], [], [(weights, 2 * weights)])
    argument = np.arange(9, dtype=np.float32).reshape(3, 3)
    function.fn.speculate([argument])
    np.testing.assert_array_equal(weights.get_value(), np.eye(3))
    if change == "argument":
        argument = argument + 1
    elif change == "update":
        double_weights()
    elif change == "set_value":
        weights.set_value(np.ones((3, 3), np.float32))
    expected = argument @ weights.get_value()
    np.testing.assert_array_equal(function(argument)[0], expected)
    np.testing.assert_array_equal(weights.get_value(), expected)
