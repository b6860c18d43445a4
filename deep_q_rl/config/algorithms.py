"""The values of `--algorithm`. Importing this module does not load Theano."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Any

from deep_q_rl.networks.registry import ACTOR_CRITIC

DEFAULT_ALGORITHM = "dqn"


class Component(Flag):
    """A part of an algorithm. A setting applies only to algorithms that have its component."""

    REPLAY = auto()
    ROLLOUTS = auto()
    MINIBATCHES = auto()
    CLIPPED_SURROGATE = auto()


@dataclass(frozen=True)
class AlgorithmEntry:
    """What the package knows about an algorithm without building its agent.

    `agent_class` and `sampler_class` are "module:class" paths. `--prioritized` replaces the
    sampler. `defaults` replace a preset's settings. An asynchronous algorithm trains in worker
    processes that share their weights in main memory.
    """

    agent_class: str
    title: str
    components: Component = Component.REPLAY | Component.MINIBATCHES
    defaults: Mapping[str, Any] = field(default_factory=dict)
    sampler_class: str = "deep_q_rl.replay.samplers:UniformSampler"
    is_asynchronous: bool = False


_ON_POLICY_DEFAULTS = {
    "network": ACTOR_CRITIC,
    "initialiser": "orthogonal",
    "steps_per_epoch": 250_000,
    "test_length": 25_000,
}
# Mnih et al. (2016). docs/algorithms.md says which values the papers leave open.
_A3C_DEFAULTS = _ON_POLICY_DEFAULTS | {
    "epochs": 320,
    "num_envs": 16,
    "rollout_length": 5,
    "update_rule": "rmsprop",
    "learning_rate": 0.0001,
    "rms_decay": 0.99,
    "rms_epsilon": 1e-6,
    "max_gradient_norm": 40.0,
}
# Schulman et al. (2017), Table 5, but with the trunk and the value weight of their code.
_PPO_DEFAULTS = _ON_POLICY_DEFAULTS | {
    "trunk": "nature",
    "epochs": 40,
    "num_envs": 8,
    "batch_size": 256,
    "update_rule": "adam",
    "batch_accumulator": "mean",
    "learning_rate": 0.00025,
    "rms_epsilon": 1e-5,
    "max_gradient_norm": 0.5,
}

ALGORITHMS = {
    DEFAULT_ALGORITHM: AlgorithmEntry("deep_q_rl.agents.dqn:DQNAgent", "DQN"),
    "a3c": AlgorithmEntry(
        "deep_q_rl.agents.a3c:A3CAgent",
        "A3C",
        Component.ROLLOUTS,
        _A3C_DEFAULTS,
        is_asynchronous=True,
    ),
    "ppo": AlgorithmEntry(
        "deep_q_rl.agents.ppo:PPOAgent",
        "PPO",
        Component.ROLLOUTS | Component.MINIBATCHES | Component.CLIPPED_SURROGATE,
        _PPO_DEFAULTS,
    ),
}
