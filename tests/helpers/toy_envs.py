"""Small environments with known optimal values, and DQN agents that train on them."""

import numpy as np

from deep_q_rl.agents.dqn import DQNAgent
from deep_q_rl.config import resolve_settings
from deep_q_rl.envs.atari_env import GameStats, ResetResult, ResetSnapshot, StepResult
from deep_q_rl.envs.vector_env import SyncVectorEnv
from deep_q_rl.networks.network import Network
from deep_q_rl.networks.spec import NetworkSpec
from deep_q_rl.training.loop import TrainingLoop


class ToyEnv:
    """An auto-resetting environment with two actions and the interface of `AtariEnv`.

    A subclass defines `get_frame()`, and `apply_action(action)`, which returns (reward,
    terminated, truncated).
    """

    frame_size = 4

    def reset(self, seed):
        self.rng = np.random.default_rng(seed)
        return self._start_episode()

    def step(self, action):
        reward, terminated, truncated = self.apply_action(action)
        self.step_count, self.score = self.step_count + 1, self.score + reward
        frame, game_stats = self.get_frame(), GameStats(self.score, self.step_count, truncated)
        if terminated or truncated:
            return StepResult(frame, reward, terminated, self._start_episode(), game_stats)
        return StepResult(frame, reward, False, None, None)

    def sample_initial_state(self):
        """Called at the start of each episode."""

    def _start_episode(self):
        self.step_count = self.score = 0
        self.sample_initial_state()
        return ResetResult(self.get_frame(), ResetSnapshot(0, b""))


def make_one_hot_frame(pixel_index):
    """Return a 4x4 frame with one white pixel."""
    return (255 * (np.arange(16) == pixel_index)).astype(np.uint8).reshape(4, 4)


def make_cue_frame(cue):
    """Return a 20x20 frame whose top half (`cue` 0) or bottom half (`cue` 1) is white."""
    frame = np.zeros((20, 20), np.uint8)
    frame[10 * cue : 10 * cue + 10] = 255
    return frame


class ChainEnv(ToyEnv):
    """Three states in a row. Leaving on the left has reward 0.7, and on the right 1."""

    def sample_initial_state(self):
        self.position = self.rng.integers(3)

    def get_frame(self):
        return make_one_hot_frame(self.position)

    def apply_action(self, action):
        self.position += 2 * action - 1
        return {-1: 0.7, 3: 1.0}.get(self.position, 0), self.position in (-1, 3), False


class TruncatingEnv(ToyEnv):
    """Every step has reward 1, and the episode is truncated after five."""

    terminates = False

    def get_frame(self):
        return make_one_hot_frame(0)

    def apply_action(self, action):
        is_last_step = self.step_count == 4
        return 1, is_last_step and self.terminates, is_last_step


class TerminatingEnv(TruncatingEnv):
    """Every step has reward 1, and the episode terminates after five."""

    terminates = True


class MemoryCueEnv(ToyEnv):
    """The first frame shows which action is rewarded at the seventh."""

    frame_size = 20

    def sample_initial_state(self):
        self.cue = self.rng.integers(2)

    def get_frame(self):
        frame = make_cue_frame(self.cue) if self.step_count == 0 else np.zeros((20, 20), np.uint8)
        frame[:, 8:12] = 255 * (self.step_count == 6)
        return frame

    def apply_action(self, action):
        is_last_step = self.step_count == 6
        return is_last_step * (1 if action == self.cue else -1), is_last_step, False


class MatchingEnv(MemoryCueEnv):
    """The first frame shows which action is rewarded, one step after it is taken."""

    def get_frame(self):
        return np.zeros((20, 20), np.uint8) if self.step_count else make_cue_frame(self.cue)

    def apply_action(self, action):
        if self.step_count == 0:
            self.first_action = action
            return 0, False, False
        return 1 if self.first_action == self.cue else -1, True, False


def make_agent(env_class, backend, **overrides):
    """Return a DQN agent, and an iterator that trains it on `env_class` for one epoch."""
    settings = resolve_settings(**{
        "trunk": "linear", "phi_length": 1, "epsilon_start": 1, "epsilon_decay": 0, "epochs": 1,
        "steps_per_epoch": 3000, "max_history": 500, "replay_start_size": 50, "update_rule": "sgd",
        "batch_accumulator": "mean", "learning_rate": 0.3, "update_frequency": 1,
        "freeze_interval": 25, **overrides,
    })  # fmt: skip
    spec = NetworkSpec(
        settings.network, settings.trunk, 2, settings.phi_length, env_class.frame_size
    )
    agent = DQNAgent(Network(spec), settings, backend)
    return agent, TrainingLoop(agent, SyncVectorEnv(env_class)).iterate_epoch(1)


def train_agent(env_class, backend, **overrides):
    """Return the agent of `make_agent` after its epoch."""
    agent, iterations = make_agent(env_class, backend, **overrides)
    list(iterations)
    return agent
