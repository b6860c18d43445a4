"""The losses of Q-learning (sections 4.1 and 4.3 of the report), A3C and PPO.

Q-values and log-policies have shape (batch_size, num_actions). All other arguments, and every
result, have shape (batch_size,).
"""

from deep_q_rl.backend.ops import Variable
from deep_q_rl.backend.theano_compat import T, theano


def compute_td_target(rewards: Variable, discounts: Variable, next_values: Variable) -> Variable:
    """y = r + discount * max over a' of Q(s', a'; target weights). No gradient flows through y.

    `discounts` is 0 after a terminal transition.
    """
    return theano.gradient.disconnected_grad(rewards + discounts * next_values)


def compute_double_q_value(online_q_values: Variable, target_q_values: Variable) -> Variable:
    """Q(s', argmax over a' of Q(s', a'; online weights); target weights).

    Van Hasselt et al. (2016). Tied actions are averaged.
    """
    max_q_values = online_q_values.max(axis=1, keepdims=True)
    is_greedy = T.eq(online_q_values, max_q_values).astype("float32")
    return (is_greedy * target_q_values).sum(axis=1) / is_greedy.sum(axis=1)


def gather_action_values(values: Variable, actions: Variable) -> Variable:
    """Return values[row, actions[row]] for each row. `actions` is float32."""
    all_actions = T.arange(values.shape[1]).astype("float32")
    return (values * T.eq(all_actions, actions.dimshuffle(0, "x"))).sum(axis=1)


def huber_loss(td_errors: Variable, clip_delta: float) -> Variable:
    """(y - Q(s, a))^2 / 2, continued linearly beyond `clip_delta` unless that is 0.

    Clipping the TD error itself would zero the gradient of large errors. This bounds it instead.
    """
    if not clip_delta:
        return 0.5 * T.sqr(td_errors)
    linear_part = clip_delta * (abs(td_errors) - clip_delta / 2)
    return T.switch(abs(td_errors) <= clip_delta, 0.5 * T.sqr(td_errors), linear_part)


def entropy(log_policy: Variable) -> Variable:
    """-sum over a of pi(a | s) log pi(a | s), in nats."""
    return -(T.exp(log_policy) * log_policy).sum(axis=1)


def policy_gradient_loss(log_probs: Variable, advantages: Variable) -> Variable:
    """-log pi(a | s) * A (Mnih et al., 2016)."""
    return -log_probs * advantages


def clipped_surrogate_loss(
    log_probs: Variable, old_log_probs: Variable, advantages: Variable, clip_range: Variable
) -> Variable:
    """-min(r * A, clip(r, 1 - clip_range, 1 + clip_range) * A) (Schulman et al., 2017).

    r is the probability ratio pi(a | s) / pi_old(a | s), and `clip_range` is a scalar.
    """
    ratio = T.exp(log_probs - old_log_probs)
    # The clipped term is the smaller only where it is flat. T.minimum would count ties twice.
    clipped = T.clip(ratio, 1 - clip_range, 1 + clip_range) * advantages
    clipped = theano.gradient.disconnected_grad(clipped)
    return -T.switch(ratio * advantages <= clipped, ratio * advantages, clipped)
