"""The networks and losses in float64, differentiated by JAX. No code is shared with deep_q_rl."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

STRIDES = {"nips": (4, 2), "nature": (4, 2, 1), "linear": ()}


def _conv2d(images, kernels, stride):
    size = kernels.shape[-1]
    patch_indices = np.arange(0, images.shape[-1] - size + 1, stride)[:, None] + np.arange(size)
    return jnp.einsum("ncyixj,fcij->nfyx", images[:, :, patch_indices][..., patch_indices], kernels)


def _forward(weights, states, network, trunk, sequence_length):
    """Return the Q-values, or an actor-critic's log-policy and values."""
    weights, features = list(weights), states / 255.0
    for stride in STRIDES[trunk]:
        kernels, biases, *weights = weights
        features = jnp.maximum(_conv2d(features, kernels, stride) + biases[:, None, None], 0)
    features = features.reshape(len(features), -1)

    def apply_mlp(hidden_weights, hidden_biases, output_weights, output_biases):
        hidden = jnp.maximum(features @ hidden_weights + hidden_biases, 0)
        return hidden @ output_weights + output_biases

    if trunk == "linear":
        return features @ weights[0]
    if network == "dqn":
        return apply_mlp(*weights)
    if network == "actor-critic":
        logits, values = apply_mlp(*weights[:4]), apply_mlp(*weights[:2], *weights[4:])
        return jax.nn.log_softmax(logits), values[:, 0]
    if network == "dueling":
        values, advantages = apply_mlp(*weights[:4]), apply_mlp(*weights[4:])
        return values + advantages - advantages.mean(1, keepdims=True)
    return _unroll_lstm(features.reshape(-1, sequence_length, features.shape[1]), *weights)


def _unroll_lstm(
    sequences, input_weights, gate_biases, hidden_weights, output_weights, output_biases
):
    hidden = cell = jnp.zeros((len(sequences), len(hidden_weights)))
    outputs = []
    for step in range(sequences.shape[1]):
        gates = sequences[:, step] @ input_weights + hidden @ hidden_weights + gate_biases
        input_gate, forget_gate, cell_input, output_gate = jnp.split(gates, 4, axis=1)
        cell = jax.nn.sigmoid(forget_gate) * cell
        cell += jax.nn.sigmoid(input_gate) * jnp.tanh(cell_input)
        hidden = jax.nn.sigmoid(output_gate) * jnp.tanh(cell)
        outputs.append(hidden @ output_weights + output_biases)
    return jnp.stack(outputs, 1).reshape(-1, len(output_biases))


@functools.partial(jax.jit, static_argnums=(4, 5, 6, 7))
@jax.value_and_grad
def _dqn_loss(weights, target_weights, frames, batch, network, trunk, sequence_length, double):
    forward = functools.partial(
        _forward, network=network, trunk=trunk, sequence_length=sequence_length
    )
    q_values = forward(weights, frames[batch.frame_indices])
    next_states, rows = frames[batch.next_frame_indices], np.arange(len(q_values))
    next_q_values = forward(target_weights, next_states)
    next_actions = (forward(weights, next_states) if double else next_q_values).argmax(1)
    td_targets = batch.rewards + batch.discounts * next_q_values[rows, next_actions]
    errors = jnp.abs(td_targets - q_values[rows, batch.actions.astype(int)])
    huber_losses = jnp.where(errors <= 1, errors * errors / 2, errors - 0.5)
    return (batch.weights * huber_losses).sum() / sequence_length


@functools.partial(jax.jit, static_argnums=(3,))
@jax.value_and_grad
def _actor_critic_loss(weights, frames, batch, clip_range):
    log_policy, values = _forward(weights, frames[batch.frame_indices], "actor-critic", "nips", 1)
    log_probs = log_policy[np.arange(len(values)), batch.actions.astype(int)]
    entropy, value_loss = -(jnp.exp(log_policy) * log_policy).sum(1), (batch.returns - values) ** 2
    if clip_range is None:
        return (-log_probs * batch.advantages + 0.5 * value_loss - 0.01 * entropy).sum()
    ratio = jnp.exp(log_probs - batch.log_probs)
    clipped_ratio = jnp.where(
        batch.advantages > 0, jnp.minimum(ratio, 1 + clip_range), jnp.maximum(ratio, 1 - clip_range)
    )
    return (-clipped_ratio * batch.advantages + 0.5 * value_loss - 0.01 * entropy).mean()


def _call_in_float64(loss_fn, *arguments):
    def upcast(leaf):
        needs_upcast = getattr(leaf, "dtype", None) in (np.float32, np.uint8)
        return leaf.astype(np.float64) if needs_upcast else leaf

    with jax.enable_x64(True):
        loss, gradients = loss_fn(*jax.tree.map(upcast, arguments))
        return float(loss), [np.asarray(gradient) for gradient in gradients]


def loss_and_gradients(weights, frames, batch, network, trunk, steps=1, target=None, double=False):
    """Return DQN's summed Huber loss (delta 1) on a `TransitionBatch`, and its gradients.

    `steps` is the sequence length, and `target` the target network's weights.
    """
    static_arguments = network, trunk, steps, double
    return _call_in_float64(_dqn_loss, weights, target or weights, frames, batch, *static_arguments)


def compute_actor_critic_loss_and_gradients(weights, frames, batch, clip_range):
    """Return PPO's loss on a `RolloutBatch` and its gradients, or A3C's if `clip_range` is None."""
    return _call_in_float64(_actor_critic_loss, weights, frames, batch, clip_range)


def assert_stepped_by(before, after, gradients):
    """Assert that the weights `after` are those `before` minus `gradients`."""
    for old, new, gradient in zip(before, after, gradients, strict=True):
        # float32 rounding in the update, and in sums that cancel.
        rounding_error = 1e-7 * np.linalg.norm(old) + 2e-6
        tolerance = 2e-5 * np.linalg.norm(gradient) + rounding_error
        assert np.linalg.norm(old - new - gradient) <= tolerance
