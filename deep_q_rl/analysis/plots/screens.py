"""Emulator screenshots: Figure 3 of the report."""

import numpy as np
from matplotlib.figure import Figure

from deep_q_rl.envs.atari_env import AtariEnv
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.reference import report
from deep_q_rl.utils import formatting

# Steps of the seeded random policy at which the ball, or some fish, are visible.
_CAPTURE_STEPS = {"breakout": 100, "seaquest": 300}


def capture_screen(rom: str, step_count: int) -> np.ndarray:
    """Return the RGB screen, uint8 (height, width, 3), after `step_count` seeded random actions."""
    env = AtariEnv(EnvConfig(rom))
    env.reset(seed=0)
    for action in np.random.default_rng(0).integers(len(env.action_set), size=step_count):
        env.step(int(action))
    return env.ale.getScreenRGB()


def draw_screens(figure: Figure) -> None:
    """Draw a screenshot of each of the report's games."""
    figure.set_size_inches(5.2, 3.6)
    for axes, rom in zip(figure.subplots(1, 2), report.GAMES, strict=True):
        axes.imshow(capture_screen(rom, _CAPTURE_STEPS[rom]), interpolation="none")
        axes.set_title(formatting.format_game_title(rom))
        axes.set_axis_off()
