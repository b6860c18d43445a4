"""DQN's update, its extensions and its schedules."""

import numpy as np
import pytest

from deep_q_rl.agents.dqn import DQNLearner, compute_epsilon
from deep_q_rl.backend import create_backend
from deep_q_rl.config import Settings, resolve_settings
from deep_q_rl.diagnostics.parity.inputs import generate_weights
from deep_q_rl.networks.network import Network, get_parameter_shapes
from deep_q_rl.networks.spec import NetworkSpec
from deep_q_rl.replay.batch import TransitionBatch

from helpers.devices import XLA
from helpers.float64_reference import assert_stepped_by, loss_and_gradients
from helpers.toy_envs import ChainEnv, MemoryCueEnv, TruncatingEnv, make_agent, train_agent


def test_double_q_importance_weights_and_trunk_rescaling_match_float64(backend):
    settings = resolve_settings(
        network="dueling", double=True, rescale_trunk=True, update_rule="sgd", learning_rate=1
    )
    spec, rng = NetworkSpec("dueling", "nips", 5, frame_side=36), np.random.default_rng(0)
    online_weights, target_weights = (
        generate_weights(get_parameter_shapes(spec), seed) for seed in (1, 2)
    )
    network = Network(spec)
    network.set_weights(target_weights)
    learner = DQNLearner(network, settings, backend)
    network.set_weights(online_weights)
    frames = rng.integers(256, size=(30, 36, 36), dtype=np.uint8)
    frame_indices = rng.integers(30, size=(2, 9, 4), dtype=np.int32)
    actions = rng.integers(5, size=9).astype(np.float32)
    batch = TransitionBatch(*frame_indices, actions, *rng.random((3, 9), np.float32))
    frame_store = backend.create_frame_store(frames)
    frame_store.mark_range_dirty(slice(0, 30))
    loss, _ = learner.update(frame_store, [batch])

    arguments = online_weights, frames, batch, "dueling", "nips", 1, target_weights
    expected_loss, gradients = loss_and_gradients(*arguments, double=True)
    single_q_loss, _ = loss_and_gradients(*arguments, double=False)
    assert float(loss) == pytest.approx(expected_loss, rel=1e-5)
    assert float(loss) != pytest.approx(single_q_loss, rel=1e-3)
    gradients[:4] = [trunk_gradient / np.sqrt(2) for trunk_gradient in gradients[:4]]
    assert_stepped_by(online_weights, network.get_weights(), gradients)


def test_backends_agree_with_all_extensions_enabled(cpu):
    overrides = {
        "network": "dueling", "trunk": "nips", "double": True, "n_step": 2, "prioritized": True,
        "rescale_trunk": True, "max_gradient_norm": 0.5, "update_rule": "adam", "num_envs": 8,
        "learning_rate": 1e-4, "batch_size": 4, "update_frequency": 4, "steps_per_epoch": 120,
    }  # fmt: skip
    cpu_state, xla_state = (
        train_agent(MemoryCueEnv, backend, **overrides).learner.get_state()
        for backend in (cpu, create_backend(XLA, 2))
    )
    for cpu_array, xla_array in zip(cpu_state, xla_state, strict=True):
        np.testing.assert_allclose(cpu_array, xla_array, atol=1e-5)


def test_epsilon_is_constant_until_learning_starts_then_decays():
    steps = 0, 50_004, 550_004, 1_050_004, 10**7
    epsilons = [compute_epsilon(Settings(), step) for step in steps]
    assert epsilons == pytest.approx([0.9, 0.9, 0.5, 0.1, 0.1])


@pytest.mark.parametrize("num_envs", [1, 3, 8])
def test_update_schedules_are_counted_in_env_steps(cpu, num_envs):
    agent, iterations = make_agent(
        ChainEnv, cpu, update_frequency=4, freeze_interval=7, steps_per_epoch=100, num_envs=num_envs
    )
    events, original_update = [], agent.learner.update

    def record_update(frame_store, batches):
        events.extend(["update"] * len(batches))
        return original_update(frame_store, batches)

    agent.learner.update = record_update
    agent.learner.update_target_network = lambda: events.append("target update")
    list(iterations)
    assert events == [
        event
        for step in range(52, 101)
        for event, period in (("target update", 7), ("update", 4))
        if step % period == 0
    ]


def test_target_network_changes_only_at_freeze_interval(backend):
    agent, iterations = make_agent(
        TruncatingEnv, backend, update_frequency=4, freeze_interval=7, steps_per_epoch=100
    )
    change_steps, target_weights = [], agent.learner.get_state()[-1]
    for _ in iterations:
        previous_weights, target_weights = target_weights, agent.learner.get_state()[-1]
        if not np.array_equal(previous_weights, target_weights):
            change_steps.append(agent.step_count)
    assert change_steps == [56, 63, 70, 77, 84, 91, 98]
