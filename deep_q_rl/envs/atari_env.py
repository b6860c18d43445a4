"""An auto-resetting Atari environment with frame skip, no-op starts and sticky actions.

A game lasts until game over or `max_frames`. An episode is a game or, with `death_ends_episode`,
one life. Every `frame` is a preprocessed observation: uint8, shape (84, 84).
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ale_py
import numpy as np

from deep_q_rl.envs import roms
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.envs.preprocessing import preprocess_frame
from deep_q_rl.envs.score_overflow import unwrap_reward
from deep_q_rl.utils.seeding import RngStream, create_rng

_NOOP = ale_py.Action.NOOP
_MAX_RANDOM_FRAMES_BEFORE_RESET = 256
# The default of ale-py 0.12.1. ALE's commit e353e9ea derives the default from `random_seed`.
_SYSTEM_RANDOM_SEED = 4753849


class ResetSnapshot(NamedTuple):
    """A game's seed and the ALE state just before its reset. With the actions, they reproduce it.

    ALE restores a state exactly when a reset follows, but not in the middle of a game.
    """

    seed: int
    ale_state: bytes


class ResetResult(NamedTuple):
    """An episode's first frame. `snapshot` is set if the episode starts a new game."""

    frame: np.ndarray
    snapshot: ResetSnapshot | None


class GameStats(NamedTuple):
    """A full game's unclipped score, its length, and whether it reached `max_frames`."""

    score: int
    steps: int
    truncated: bool


class StepResult(NamedTuple):
    """The result of one action. `reward` is unclipped, and summed over the skipped frames.

    If the episode ended, `frame` is its last frame and `reset_result` starts the next episode.
    `game_stats` is set if the game ended too.
    """

    frame: np.ndarray
    reward: int
    terminated: bool
    reset_result: ResetResult | None
    game_stats: GameStats | None

    @property
    def truncated(self) -> bool:
        """Whether the episode ended in a non-terminal state, so that its value is bootstrapped."""
        return self.reset_result is not None and not self.terminated


def create_ale(env_config: EnvConfig, display_screen: bool = False) -> Any:
    """Return an ALEInterface with the ROM loaded."""
    ale = ale_py.ALEInterface()
    ale.setInt("random_seed", 0)
    ale.setInt("system_random_seed", _SYSTEM_RANDOM_SEED)
    # AtariEnv implements sticky actions itself, so that they depend on each game's seed.
    ale.setFloat("repeat_action_probability", 0)
    ale.setBool("color_averaging", env_config.color_averaging)
    ale.setBool("display_screen", display_screen)
    ale.loadROM(roms.get_rom_path(env_config.rom))
    return ale


class AtariEnv:
    """One emulator. An action is an index into `action_set`, ALE's minimal action set."""

    def __init__(self, env_config: EnvConfig, ale: Any = None) -> None:
        self.env_config = env_config
        self.ale = ale or create_ale(env_config)
        self.action_set = self.ale.getMinimalActionSet()
        self._initial_ale_state = self.ale.cloneState(include_rng=True)
        self._lives = 0
        self._screens = list(np.zeros((2, *self.ale.getScreenDims()), np.uint8))

    def reset(self, seed: int) -> ResetResult:
        """Start a game that depends only on `seed`, not on the emulator's earlier games."""
        self.ale.restoreState(self._initial_ale_state)
        # Some ROMs, such as Seaquest, derive their randomness from the previous game's state.
        rng = create_rng(seed, RngStream.PRE_RESET_ACTIONS)
        self.ale.reset_game()
        frame_count = rng.integers(_MAX_RANDOM_FRAMES_BEFORE_RESET)
        for action in rng.integers(len(self.action_set), size=frame_count):
            self.ale.act(self.action_set[action])
        return self._reset_game(seed)

    def restore_from_actions(self, snapshot: ResetSnapshot, actions: Sequence[int]) -> np.ndarray:
        """Replay `actions` from `snapshot`, and return the frame for the next action."""
        self.ale.restoreState(ale_py.ALEState(snapshot.ale_state))
        frame = self._reset_game(snapshot.seed).frame
        for action in actions:
            result = self.step(action)
            frame = (result.reset_result or result).frame
        return frame

    def step(self, action: int, on_episode_end: Callable[[], None] | None = None) -> StepResult:
        """Repeat `action` for `frame_skip` frames, and start the next episode if this one ends.

        `on_episode_end` is called before that reset, while `ale` is at the episode's last frame.
        """
        config = self.env_config
        self._step_count += 1
        reward = self._repeat_action(self.action_set[action], config.frame_skip)
        frame = self._get_observation()
        previous_lives, self._lives = self._lives, self.ale.lives()
        lost_life = self._lives < previous_lives
        terminated = self._is_game_over() or (config.death_ends_episode and lost_life)
        if not terminated and self._frame_count < config.max_frames:
            return StepResult(frame, reward, False, None, None)
        if on_episode_end:
            on_episode_end()
        if terminated and not self._is_game_over():
            reset_result = self._start_episode(None)
            if not self._is_game_over() and self._frame_count < config.max_frames:
                return StepResult(frame, reward, True, reset_result, None)
        game_stats = GameStats(self._score, self._step_count, not self._is_game_over())
        reset_result = self._reset_game(int(self._rng.integers(2**63)))
        return StepResult(frame, reward, terminated, reset_result, game_stats)

    def _reset_game(self, seed: int) -> ResetResult:
        """Reset with a random no-op start, or without one if the no-ops reach game over."""
        snapshot = ResetSnapshot(seed, self.ale.cloneState(include_rng=True).serialize())
        self._rng = np.random.default_rng(seed)
        for noop_count in (int(self._rng.integers(self.env_config.max_start_nullops + 1)), 0):
            self.ale.reset_game()
            self._score = self._step_count = self._frame_count = 0
            self._last_action = _NOOP
            self._repeat_action(_NOOP, noop_count)
            reset_result = self._start_episode(snapshot)
            if not self._is_game_over():
                break
        return reset_result

    def _start_episode(self, snapshot: ResetSnapshot | None) -> ResetResult:
        self._repeat_action(_NOOP, 2)  # Fills both screens of the max-pool.
        self._lives = self.ale.lives()
        return ResetResult(self._get_observation(), snapshot)

    def _repeat_action(self, ale_action: Any, frame_count: int) -> int:
        """Emulate `frame_count` frames, keep the last two screens, and return the total reward."""
        reward, repeat_probability = 0, self.env_config.repeat_action_probability
        for remaining_frames in range(frame_count, 0, -1):
            if not repeat_probability or self._rng.random() >= repeat_probability:
                self._last_action = ale_action
            reward += unwrap_reward(self.env_config.rom, self.ale.act(self._last_action))
            if remaining_frames <= 2:
                self._screens.reverse()
                self.ale.getScreenGrayscale(self._screens[0])
        self._frame_count += frame_count
        self._score += reward
        return reward

    def _get_observation(self) -> np.ndarray:
        """Preprocess the last two screens. The frame is blank with probability `flicker`."""
        frame = preprocess_frame(self._screens[0], self._screens[1], self.env_config.resize_method)
        if self.env_config.flicker and self._rng.random() < self.env_config.flicker:
            frame[:] = 0
        return frame

    def _is_game_over(self) -> bool:
        return bool(self.ale.game_over(with_truncation=False))
