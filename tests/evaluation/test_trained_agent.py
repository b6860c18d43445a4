"""deep_q_rl.load_agent, against a float64 NumPy forward pass and its finite differences."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import deep_q_rl
from deep_q_rl import UserError
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.networks.inspection import MAX_BATCH_SIZE
from deep_q_rl.networks.network import Network
from deep_q_rl.networks.spec import NetworkSpec
from deep_q_rl.storage.network_file import SavedNetwork, save_network

from helpers.devices import XLA

OBSERVATIONS = np.random.default_rng(0).integers(256, size=(3, 4, 84, 84), dtype=np.uint8)


def create_agent(directory, network, phi_length=4, device="cpu"):
    spec = NetworkSpec(network, "nips", 4, phi_length)
    env_config = EnvConfig("breakout", frame_skip=3, resize_method="crop", death_ends_episode=True)
    saved_network = SavedNetwork(spec, env_config, Network(spec).get_weights())
    save_network(directory / "network_file_1.npz", saved_network)
    return deep_q_rl.load_agent(directory, epoch=1, device=device, threads=1)


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    return create_agent(tmp_path_factory.mktemp("run"), "dueling")


def compute_reference_activations(weights, pixels):
    activations = {"input": (features := pixels)}
    for name, stride in ("conv1", 4), ("conv2", 2):
        filters, bias = weights[name]["W"], weights[name]["b"]
        windows = sliding_window_view(features, filters.shape[2:], (1, 2))[:, ::stride, ::stride]
        products = np.tensordot(filters, windows, [(1, 2, 3), (0, 3, 4)])
        activations[name] = features = np.maximum(products + bias[:, None, None], 0)
    for hidden_name, name in ("value_hidden", "value"), ("advantage_hidden", "advantages"):
        hidden = features.ravel() @ weights[hidden_name]["W"] + weights[hidden_name]["b"]
        activations[hidden_name] = np.maximum(hidden, 0)
        activations[name] = activations[hidden_name] @ weights[name]["W"] + weights[name]["b"]
    advantages = activations["advantages"]
    return activations | {"Q": activations["value"] + advantages - advantages.mean()}


@pytest.mark.parametrize("device", ["cpu", XLA])
def test_activations_and_saliency_match_numpy(tmp_path, device):
    agent = create_agent(tmp_path, "dueling", device=device)
    weights, pixels = agent.get_weights(), OBSERVATIONS[0] / 255
    expected, actual = (
        compute_reference_activations(weights, pixels),
        agent.get_activations(OBSERVATIONS[0]),
    )
    assert list(actual) == list(expected)
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-5)

    for layer, unit in ("value", 0), ("advantages", expected["Q"].argmax()):
        saliency = agent.compute_saliency(OBSERVATIONS[0], layer)
        for index in (0, 3, 70), (3, 41, 20), np.unravel_index(saliency.argmax(), pixels.shape):
            perturbed = pixels.copy()
            perturbed[index] += 1e-6
            difference = compute_reference_activations(weights, perturbed)[layer] - expected[layer]
            assert saliency[index] == pytest.approx(abs(difference[unit]) / 1e-6, rel=1e-3)


def test_batch_is_split_and_padded_without_changing_its_rows(agent):
    weights, indices = agent.get_weights(), np.arange(MAX_BATCH_SIZE + 3) % 3
    expected = np.array(
        [compute_reference_activations(weights, x / 255)["Q"] for x in OBSERVATIONS]
    )
    np.testing.assert_allclose(
        agent.get_q_values(OBSERVATIONS[indices]), expected[indices], atol=1e-5
    )
    assert agent.select_action(OBSERVATIONS[1]) == expected[1].argmax()
    assert {agent.select_action(OBSERVATIONS[1], epsilon=1) for _ in range(30)} == {0, 1, 2, 3}


def test_only_select_action_and_reset_state_change_the_recurrent_state(tmp_path):
    agent, frame = create_agent(tmp_path, "recurrent", phi_length=1), OBSERVATIONS[0, :1]
    initial_q_values = agent.get_q_values(frame)
    assert np.array_equal(agent.get_q_values(frame), initial_q_values)
    agent.select_action(frame, epsilon=1)
    assert not np.allclose(agent.get_q_values(frame), initial_q_values)
    agent.reset_state()
    assert np.array_equal(agent.get_q_values(frame), initial_q_values)


def test_actor_critic_has_a_policy_and_no_q_values(tmp_path):
    agent = create_agent(tmp_path, "actor-critic")
    assert len({agent.select_action(OBSERVATIONS[0]) for _ in range(30)}) > 1
    with pytest.raises(UserError, match="no Q-values"):
        agent.get_q_values(OBSERVATIONS)


def test_make_env_has_the_training_preprocessing_and_whole_games(agent):
    env = agent.make_env(max_start_nullops=0)
    assert env.env_config == EnvConfig("breakout", 3, resize_method="crop", max_start_nullops=0)
    assert env.observation_space.shape == agent.observation_shape


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("get_q_values", [OBSERVATIONS / 255], "uint8.* not float64"),
        ("get_q_values", [np.moveaxis(OBSERVATIONS, 1, -1)], "put the frames first"),
        ("get_q_values", [OBSERVATIONS[:0]], "empty"),
        ("select_action", [OBSERVATIONS], r"shape \(3, 4, 84, 84\)"),
        ("select_action", [(OBSERVATIONS[0], {})], "got tuple"),
        ("select_action", [OBSERVATIONS[0], 1.5], "epsilon must be from 0 to 1"),
        ("get_activations", [OBSERVATIONS, ["conv9"]], "the layers are input, conv1, conv2"),
        ("compute_saliency", [OBSERVATIONS[0], "conv1"], "one per action"),
        ("compute_saliency", [OBSERVATIONS[0], "Q", 4], "action must be from 0 to 3"),
    ],
)
def test_invalid_argument_is_rejected(agent, method, arguments, message):
    with pytest.raises(UserError, match=message):
        getattr(agent, method)(*arguments)
