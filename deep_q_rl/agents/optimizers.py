"""The optimizers: Lasagne's, and the centered RMSProp that it lacks."""

from collections import OrderedDict
from typing import Any

import numpy as np

from deep_q_rl.backend.ops import Variable
from deep_q_rl.backend.theano_compat import T, lasagne, theano
from deep_q_rl.config import Settings

Updates = OrderedDict[Variable, Variable]
"""The new value of each shared variable."""


def deepmind_rmsprop(
    gradients: list[Variable],
    parameters: list[Variable],
    learning_rate: Any,
    rho: float,
    epsilon: float,
) -> Updates:
    """Centered RMSProp (Mnih et al., 2015).

    w -= learning_rate * g / sqrt(E[g^2] - E[g]^2 + epsilon), where E is an exponential moving
    average with decay `rho` that starts at 0.
    """
    updates = Updates()
    for parameter, gradient in zip(parameters, gradients, strict=True):
        shape = parameter.get_value(borrow=True).shape
        mean, mean_square = (theano.shared(np.zeros(shape, np.float32)) for _ in range(2))
        updates[mean] = rho * mean + (1 - rho) * gradient
        updates[mean_square] = rho * mean_square + (1 - rho) * T.sqr(gradient)
        variance = updates[mean_square] - T.sqr(updates[mean])
        updates[parameter] = parameter - learning_rate * gradient / T.sqrt(variance + epsilon)
    return updates


def build_optimizer_updates(
    gradients: list[Variable],
    parameters: list[Variable],
    settings: Settings,
    learning_rate: Any = None,
) -> Updates:
    """Return the updates of the parameters and of the optimizer state.

    A `learning_rate`, which may be symbolic, replaces that of `settings`.
    """
    if learning_rate is None:
        learning_rate = settings.learning_rate
    if settings.max_gradient_norm:
        gradients = lasagne.updates.total_norm_constraint(gradients, settings.max_gradient_norm)
    arguments = gradients, parameters, learning_rate
    decay, epsilon = settings.rms_decay, settings.rms_epsilon
    updates: Updates
    if settings.update_rule == "sgd":
        updates = lasagne.updates.sgd(*arguments)
    elif settings.update_rule == "adam":
        updates = lasagne.updates.adam(*arguments, beta2=decay, epsilon=epsilon)
    elif settings.update_rule == "deepmind_rmsprop":
        updates = deepmind_rmsprop(*arguments, decay, epsilon)
    else:
        updates = getattr(lasagne.updates, settings.update_rule)(*arguments, decay, epsilon)
    if settings.momentum:
        updates = lasagne.updates.apply_momentum(updates, parameters, settings.momentum)
    return updates
