"""A3C and PPO: their losses, and toy environments with known values."""

import contextlib

import numpy as np
import pytest

from deep_q_rl.agents.a3c import A3CLearner
from deep_q_rl.agents.actor import Actor
from deep_q_rl.agents.ppo import PPOLearner
from deep_q_rl.config import resolve_settings
from deep_q_rl.diagnostics.parity.inputs import generate_weights
from deep_q_rl.envs.vector_env import SyncVectorEnv
from deep_q_rl.networks.inference import InferenceFunction
from deep_q_rl.networks.network import Network, get_parameter_shapes
from deep_q_rl.networks.spec import NetworkSpec
from deep_q_rl.replay.rollout_buffer import RolloutBatch
from deep_q_rl.training.a3c_loop import A3CTrainingLoop
from deep_q_rl.training.factory import build_agent
from deep_q_rl.training.loop import TrainingLoop

from helpers.float64_reference import assert_stepped_by, compute_actor_critic_loss_and_gradients
from helpers.toy_envs import MatchingEnv, TerminatingEnv, TruncatingEnv, make_cue_frame

SMALL_SPEC = NetworkSpec("actor-critic", "nips", 2, 1, 20)


@pytest.mark.parametrize(
    ("algorithm", "learner_class", "clip_range"),
    [("a3c", A3CLearner, None), ("ppo", PPOLearner, 0.05)],
)
def test_losses_and_gradients_match_float64(backend, algorithm, learner_class, clip_range):
    """Halfway through annealing, the learning rate is 1 and PPO's clip range 0.05."""
    settings = resolve_settings(
        algorithm=algorithm, update_rule="sgd", learning_rate=2, max_gradient_norm=0
    )
    spec, rng = NetworkSpec("actor-critic", "nips", 5, 4, 36), np.random.default_rng(0)
    network, initial_weights = Network(spec), generate_weights(get_parameter_shapes(spec), 1)
    network.set_weights(initial_weights)
    frames = rng.integers(256, size=(30, 36, 36), dtype=np.uint8)
    frame_indices = rng.integers(30, size=(24, 4), dtype=np.int32)
    actions = rng.integers(5, size=24)
    policy = InferenceFunction(network, backend)
    log_policy, _ = policy.predict_policy_and_value(frames[frame_indices])
    # The ratios lie beyond each clip limit, and between the two.
    old_log_probs = log_policy[range(24), actions] + np.resize([-0.2, -0.02, 0, 0.2], 24)
    batch = RolloutBatch(
        frame_indices, *np.float32([actions, old_log_probs, *rng.normal(size=(2, 24))])
    )
    frame_store = backend.create_frame_store(frames)
    frame_store.mark_range_dirty(slice(0, 30))
    learner, progress_remaining = learner_class(network, settings, backend), np.array(0.5, "f4")
    _, loss = learner.update(frame_store, [(*batch, progress_remaining)])

    expected_loss, gradients = compute_actor_critic_loss_and_gradients(
        initial_weights, frames, batch, clip_range
    )
    assert float(loss) == pytest.approx(expected_loss, rel=1e-5)
    assert_stepped_by(initial_weights, network.get_weights(), gradients)


def test_actions_are_sampled_with_policy_probabilities(cpu):
    actor = Actor(InferenceFunction(Network(SMALL_SPEC), cpu), 1)
    actions = [actor.select_from_outputs([0], np.log([[0.2, 0.8]]))[0] for _ in range(4000)]
    assert np.mean(actions) == pytest.approx(0.8, abs=0.02)


def train_policy(algorithm, env_class, backend, **overrides):
    """Return the action probabilities and the values of the two cue frames after 6,000 steps."""
    overrides |= {"ppo": {"rollout_length": 16, "batch_size": 32}, "a3c": {}}[algorithm]
    # A3C's learning rate anneals only between reports. Short epochs let it reach 0 on any machine.
    epochs = 60 if algorithm == "a3c" else 1
    settings = resolve_settings(
        algorithm=algorithm, phi_length=1, epochs=epochs, steps_per_epoch=6000 // epochs,
        num_envs=4, learning_rate=0.002, **overrides,
    )  # fmt: skip
    agent = build_agent(settings, SMALL_SPEC, None, backend)
    if algorithm == "a3c":
        loop = A3CTrainingLoop(agent, env_class, 2)
    else:
        loop = TrainingLoop(agent, SyncVectorEnv(env_class))
    with contextlib.closing(loop):
        for epoch in range(1, epochs + 1):
            list(loop.iterate_epoch(epoch))
    assert agent.step_count == 6000
    states = np.array([[make_cue_frame(0)], [make_cue_frame(1)]])
    log_policy, values = agent.policy.predict_policy_and_value(states)
    return np.exp(log_policy), values


@pytest.mark.parametrize("algorithm", ["a3c", "ppo"])
@pytest.mark.parametrize(("discount", "is_solvable"), [(0.9, True), (0, False)])
def test_delayed_reward_is_learned_unless_discount_is_zero(cpu, algorithm, discount, is_solvable):
    probabilities, values = train_policy(
        algorithm, MatchingEnv, cpu, discount=discount, entropy_weight=0.3
    )
    success_probabilities = np.diag(probabilities)
    if is_solvable:
        assert success_probabilities.min() > 0.8  # The entropy bonus keeps it below 1.
    else:
        assert success_probabilities.mean() < 0.7
    np.testing.assert_allclose(values, discount * (2 * success_probabilities - 1), atol=0.2)


def test_ppo_bootstraps_on_truncation(cpu):
    def learn_value(base_class):
        class LargeFrameEnv(base_class):
            def get_frame(self):
                return make_cue_frame(0)

        _, values = train_policy("ppo", LargeFrameEnv, cpu, discount=0.9)
        return values[0]

    assert learn_value(TruncatingEnv) == pytest.approx(10, abs=0.2)
    assert learn_value(TerminatingEnv) < 4
