"""The loss functions on their own. The learners' tests check them against float64."""

import numpy as np
import pytest

from deep_q_rl.agents.losses import huber_loss
from deep_q_rl.backend.theano_compat import T, theano


@pytest.mark.parametrize(
    ("clip_delta", "expected"), [(1, [-1, -1, 0.5, 1, 1]), (0, [-5, -1, 0.5, 1, 5])]
)
def test_huber_loss_bounds_the_gradient(backend, clip_delta, expected):
    td_errors = T.fvector()
    gradient = theano.grad(huber_loss(td_errors, clip_delta).sum(), td_errors)
    gradient_fn = backend.compile_function([td_errors], [gradient])
    assert np.asarray(gradient_fn(np.float32([-5, -1, 0.5, 1, 5]))[0]).tolist() == expected
