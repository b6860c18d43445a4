"""Each optimizer against its formula in float64."""

import numpy as np
import pytest

from deep_q_rl.agents.optimizers import build_optimizer_updates
from deep_q_rl.backend.theano_compat import T, theano
from deep_q_rl.config import Settings

GRADIENTS = np.random.default_rng(0).normal(size=(8, 21))


def run_optimizer(backend, settings):
    """Return the weights, initially 1, after one update with each row of `GRADIENTS`."""
    weights, gradient_input = theano.shared(np.ones(21, np.float32)), T.fvector()
    updates = build_optimizer_updates([gradient_input], [weights], settings)
    update_fn = backend.compile_function([gradient_input], [], updates)
    for gradient in GRADIENTS:
        update_fn(gradient.astype(np.float32))
    return weights.get_value(borrow=True)


@pytest.mark.parametrize("momentum", [0, 0.9])
@pytest.mark.parametrize("optimizer", ["sgd", "rmsprop", "deepmind_rmsprop"])
def test_sgd_and_rmsprop_match_their_formulas(backend, optimizer, momentum):
    settings = Settings(update_rule=optimizer, momentum=momentum, learning_rate=0.1, rms_decay=0.8)
    expected, mean, mean_square, velocity = np.ones(21), 0, 0, 0
    for gradient in GRADIENTS:
        mean, mean_square = 0.8 * mean + 0.2 * gradient, 0.8 * mean_square + 0.2 * gradient**2
        squared_scale = {
            "sgd": 1,
            "rmsprop": mean_square + 0.01,
            "deepmind_rmsprop": mean_square - mean**2 + 0.01,
        }[optimizer]
        velocity = momentum * velocity - 0.1 * gradient / np.sqrt(squared_scale)
        expected += velocity
    np.testing.assert_allclose(run_optimizer(backend, settings), expected, atol=1e-5)


@pytest.mark.parametrize("optimizer", ["adam", "adadelta"])
def test_adam_and_adadelta_match_their_papers(backend, optimizer):
    settings = Settings(update_rule=optimizer, learning_rate=0.1, rms_decay=0.8, rms_epsilon=1e-4)
    expected, mean, mean_square, mean_square_delta = np.ones(21), 0, 0, 0
    for step, gradient in enumerate(GRADIENTS, 1):
        mean, mean_square = 0.9 * mean + 0.1 * gradient, 0.8 * mean_square + 0.2 * gradient**2
        if optimizer == "adam":
            bias_correction = np.sqrt(1 - 0.8**step) / (1 - 0.9**step)
            delta = bias_correction * mean / (np.sqrt(mean_square) + 1e-4)
        else:
            delta = gradient * np.sqrt((mean_square_delta + 1e-4) / (mean_square + 1e-4))
            mean_square_delta = 0.8 * mean_square_delta + 0.2 * delta**2
        expected -= 0.1 * delta
    np.testing.assert_allclose(run_optimizer(backend, settings), expected, atol=1e-5)


@pytest.mark.parametrize("max_norm", [3, 1000])
def test_gradients_are_clipped_by_global_norm(backend, max_norm):
    settings = Settings(update_rule="sgd", learning_rate=1, max_gradient_norm=max_norm)
    gradients = [
        np.random.default_rng(size).normal(size=size).astype("f4") for size in (300_001, 7)
    ]
    parameters = [theano.shared(np.zeros_like(gradient)) for gradient in gradients]
    gradient_inputs = T.fvectors(2)
    updates = build_optimizer_updates(gradient_inputs, parameters, settings)
    backend.compile_function(gradient_inputs, [], updates)(*gradients)
    scale = min(1, max_norm / np.linalg.norm(np.concatenate(gradients).astype(float)))
    for parameter, gradient in zip(parameters, gradients, strict=True):
        np.testing.assert_allclose(parameter.get_value(borrow=True), -scale * gradient, rtol=1e-5)
