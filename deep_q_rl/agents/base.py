"""The interface between a run and an agent of any algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from deep_q_rl.agents.actor import Actor
from deep_q_rl.backend.linker import get_execution_path
from deep_q_rl.config import Settings
from deep_q_rl.envs.atari_env import StepResult
from deep_q_rl.envs.vector_env import EnvIndex
from deep_q_rl.networks.inference import InferenceFunction
from deep_q_rl.networks.network import Network

if TYPE_CHECKING:
    from deep_q_rl.replay.compressed_frames import CompressedFrameView


def clip_reward(reward: float | np.ndarray) -> float | np.ndarray:
    """Clip rewards to [-1, 1], as Mnih et al. (2015) do for learning."""
    return reward.clip(-1, 1) if isinstance(reward, np.ndarray) else max(-1, min(1, reward))


class Agent(ABC):
    """What the trainer evaluates, logs and checkpoints. `step_count` counts training steps.

    A registered agent class is constructed as `AgentClass(network, settings, backend)`.
    """

    def __init__(self, network: Network, settings: Settings, policy: InferenceFunction) -> None:
        self.network, self.settings, self.policy = network, settings, policy
        self.step_count = 0

    @property
    def epsilon(self) -> float:
        """The current probability of a random action."""
        return 0.0

    @property
    def execution_path(self) -> str:
        """Whether the backend runs the network on its fused path, its general path, or both."""
        return get_execution_path(self.policy.function)

    def get_weights(self) -> list[np.ndarray]:
        """Return copies of the newest weights."""
        return self.network.get_weights()

    @abstractmethod
    def compute_mean_q(self) -> float | None:
        """Return the mean value of a fixed set of holdout states, or None before there is one."""

    @abstractmethod
    def get_holdout_batches(self) -> Iterable[np.ndarray]:
        """Return the states of `compute_mean_q`, as uint8 batches."""

    def sample_probe_batches(self) -> Iterable[np.ndarray]:
        """Return uint8 batches of states for a collapse check between evaluations, or none."""
        return []

    @abstractmethod
    def get_state(self) -> dict[str, Any]:
        """Return all but the replay frames. "learner" lists the arrays that updates change."""

    @abstractmethod
    def set_state(self, state: dict[str, Any]) -> None:
        """Restore the result of `get_state`."""

    @property
    def replay_frame_bytes(self) -> int:
        """The current size of the replay buffer's compressed frames."""
        return 0

    def get_replay_frame_views(self) -> list["CompressedFrameView"]:
        """Return the views that a checkpoint writes, or fills after `set_state`."""
        return []

    def on_replay_restored(self) -> None:  # noqa: B027
        """Called after a checkpoint has filled the views of `get_replay_frame_views`."""

    def check_replay_has_samples(self) -> None:  # noqa: B027
        """Raise a UserError if an epoch has ended with no valid sample in the replay buffer."""


class InteractiveAgent(Agent):
    """An agent that `TrainingLoop` drives: select actions, step, observe, learn.

    With `overlaps_update_with_env_step`, `learn` may run while the environments step.
    """

    actor: Actor
    overlaps_update_with_env_step = False

    @abstractmethod
    def begin_episode(self, env_index: int, frame: np.ndarray) -> None:
        """Start an episode at `frame`, uint8 (84, 84). An unfinished one is thereby truncated."""

    @abstractmethod
    def select_actions(self, env_indices: Sequence[int]) -> Iterable[int]:
        """Return an action for each of `env_indices`. Iterating may wait for the device."""

    @abstractmethod
    def observe(self, env_index: EnvIndex, action: Any, step: StepResult) -> None:
        """Record the result of `action`, a list for a slice of envs, and increase `step_count`."""

    @abstractmethod
    def learn(self) -> list[Any]:
        """Make the updates that are due, and return their losses."""
