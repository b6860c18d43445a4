"""Stable-Baselines3's DQN and PPO, configured as its documentation does for Atari games."""

from typing import Any

from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack
from torch import nn

from deep_q_rl.config import Settings
from deep_q_rl.diagnostics.benchmark.pytorch_baseline import build_conv_trunk
from deep_q_rl.diagnostics.benchmark.timing import Workload
from deep_q_rl.networks.spec import TRUNKS, NetworkSpec

_LEARNING_STARTS, _STEPS_PER_CALL = 200, 64


def _make_vector_env(settings: Settings, num_envs: int) -> Any:
    env_id = f"{settings.rom.title().replace('_', '')}NoFrameskip-v4"
    return VecFrameStack(make_atari_env(env_id, num_envs, seed=0), settings.phi_length)


def _make_workload(model: Any) -> Workload:
    def train() -> int:
        start_step = model.num_timesteps
        model.learn(_STEPS_PER_CALL, reset_num_timesteps=False)
        return int(model.num_timesteps - start_step)

    return train


def make_sb3_dqn_workload(settings: Settings, device: str) -> Workload:
    """Return a workload that trains SB3's DQN, past its warm-up, and returns the step count."""
    model = DQN(
        "CnnPolicy",
        _make_vector_env(settings, 1),
        buffer_size=10_000,
        learning_starts=_LEARNING_STARTS,
        batch_size=settings.batch_size,
        train_freq=settings.update_frequency,
        exploration_initial_eps=settings.epsilon_start,
        exploration_final_eps=settings.epsilon_start,
        device=device,
    )
    return _make_workload(model.learn(_LEARNING_STARTS))


class _FeaturesExtractor(BaseFeaturesExtractor):
    """The convolutions and the dense layer of `spec.trunk`."""

    def __init__(self, observation_space: Any, spec: NetworkSpec) -> None:
        super().__init__(observation_space, hidden_units := TRUNKS[spec.trunk].hidden_units)
        trunk, feature_count = build_conv_trunk(spec)
        self.layers = nn.Sequential(
            trunk, nn.Flatten(), nn.Linear(feature_count, hidden_units), nn.ReLU()
        )

    def forward(self, states: Any) -> Any:
        return self.layers(states)


def make_sb3_ppo_workload(settings: Settings, spec: NetworkSpec, device: str) -> Workload:
    """Return a workload that trains SB3's PPO on the network `spec`, and returns the step count."""
    policy_kwargs = {
        "features_extractor_class": _FeaturesExtractor,
        "features_extractor_kwargs": {"spec": spec},
        "net_arch": [],
    }
    model = PPO(
        "CnnPolicy",
        _make_vector_env(settings, settings.num_envs),
        learning_rate=settings.learning_rate,
        n_steps=settings.rollout_length,
        batch_size=settings.batch_size,
        n_epochs=settings.passes,
        clip_range=settings.clip_range,
        ent_coef=settings.entropy_weight,
        vf_coef=settings.value_weight,
        max_grad_norm=settings.max_gradient_norm,
        policy_kwargs=policy_kwargs,
        device=device,
    )
    return _make_workload(model)
