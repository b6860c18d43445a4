"""The training environment behind Gymnasium's API."""

from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from deep_q_rl.config import Settings
from deep_q_rl.config.schema import validate_value
from deep_q_rl.envs.atari_env import AtariEnv, ResetResult
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.envs.roms import resolve_rom_id
from deep_q_rl.errors import UserError
from deep_q_rl.networks.spec import FRAME_SIZE

_FRAMES_PER_SECOND = 60


class GymnasiumEnv(gymnasium.Env, gymnasium.utils.EzPickle):
    """An AtariEnv with frame stacking and explicit resets.

    An observation is uint8, of shape (phi_length, 84, 84), oldest frame first. An action is an
    index into ALE's minimal action set. Rewards are unclipped. `info` has `lives`, and on a game's
    last step also `game_score`. A pickled copy has the configuration, but not the game's state.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012 (Gymnasium's convention)

    def __init__(
        self,
        env_config: EnvConfig,
        phi_length: int = Settings.phi_length,
        render_mode: str | None = None,
    ) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise UserError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}")
        gymnasium.utils.EzPickle.__init__(self, env_config, phi_length, render_mode)
        self.env_config, self.render_mode = env_config, render_mode
        self.metadata = self.metadata | {"render_fps": _FRAMES_PER_SECOND / env_config.frame_skip}
        self.spec = EnvSpec(
            f"deep_q_rl/{env_config.rom}",
            f"{__name__}:GymnasiumEnv",
            kwargs={"env_config": env_config, "phi_length": phi_length, "render_mode": render_mode},
        )
        self._env = AtariEnv(env_config)
        self.ale = self._env.ale
        self._frame_stack = np.zeros((phi_length, FRAME_SIZE, FRAME_SIZE), np.uint8)
        self.observation_space = gymnasium.spaces.Box(0, 255, self._frame_stack.shape, np.uint8)
        self.action_space = gymnasium.spaces.Discrete(len(self._env.action_set))
        self._has_reset = False
        # Set between an episode's last step and `reset`, when AtariEnv is in the next episode.
        self._pending_reset: ResetResult | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode, and return a stack of copies of its first frame.

        Without `seed`, a finished episode is followed by the same one as in training: with
        `death_ends_episode`, the game's next life. Any other call starts a new game.
        """
        super().reset(seed=seed)
        if seed is None and self._pending_reset:
            reset_result = self._pending_reset
        else:
            game_seed = int(self.np_random.integers(2**63)) if seed is None else seed
            reset_result = self._env.reset(game_seed)
        self._has_reset, self._pending_reset = True, None
        self._frame_stack[:] = reset_result.frame
        return self._frame_stack.copy(), {"lives": self.ale.lives()}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Repeat `action` for `frame_skip` frames."""
        if not self._has_reset or self._pending_reset:
            raise gymnasium.error.ResetNeeded("no episode is running: call reset() before step()")
        if not self.action_space.contains(action):
            max_action = len(self._env.action_set) - 1
            raise UserError(f"action must be an integer from 0 to {max_action}, not {action!r}")
        result = self._env.step(int(action), self._save_final_state)
        self._pending_reset = result.reset_result
        self._frame_stack[:-1], self._frame_stack[-1] = self._frame_stack[1:], result.frame
        info = {"lives": self._final_lives if self._pending_reset else self.ale.lives()}
        if result.game_stats:
            info["game_score"] = result.game_stats.score
        observation = self._frame_stack.copy()
        return observation, float(result.reward), result.terminated, result.truncated, info

    def render(self) -> Any:
        """Return the screen as uint8 (height, 160, 3), or None if `render_mode` is None."""
        if self.render_mode is None:
            gymnasium.logger.warn("render() returns None without render_mode='rgb_array'")
            return None
        return self._final_screen.copy() if self._pending_reset else self.ale.getScreenRGB()

    def get_action_meanings(self) -> list[str]:
        """Return each action's name, such as NOOP or FIRE."""
        return [action.name for action in self._env.action_set]

    def _save_final_state(self) -> None:
        self._final_screen, self._final_lives = self.ale.getScreenRGB(), self.ale.lives()


def make_env(rom: str, *, render_mode: str | None = None, **settings: Any) -> GymnasiumEnv:
    """Return a Gymnasium environment of the game `rom`, with the training preprocessing.

    `settings` may hold `phi_length` and the fields of EnvConfig. The defaults are those of `train`,
    except that `death_ends_episode` is false, so that an episode is a whole game.
    """
    valid_names = sorted({*EnvConfig.get_setting_names(), "max_frames", "phi_length"} - {"rom"})
    for name in settings.keys() - valid_names:
        raise UserError(f"make_env has no setting {name!r}; it accepts {', '.join(valid_names)}")
    max_frames = settings.pop("max_frames", EnvConfig.max_frames)
    max_frames = validate_value("max_frames", max_frames, int, {"bounds": (1, 10**12)})
    settings.setdefault("death_ends_episode", False)
    validated = Settings(rom=resolve_rom_id(str(rom)), **settings)
    env_config = replace(EnvConfig.from_settings(validated), max_frames=max_frames)
    return GymnasiumEnv(env_config, validated.phi_length, render_mode)
