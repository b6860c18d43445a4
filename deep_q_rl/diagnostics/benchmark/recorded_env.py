"""An environment that replays recorded steps, at almost no cost."""

import itertools
from collections.abc import Sequence

from deep_q_rl.envs.atari_env import ResetResult, ResetSnapshot, StepResult


class RecordedEnv:
    """Cycles through `steps`, from index `seed % len(steps)`, and ignores the actions."""

    def __init__(self, steps: Sequence[StepResult]) -> None:
        self._steps = steps

    def reset(self, seed: int) -> ResetResult:
        start = seed % len(self._steps)
        self._iterator = itertools.islice(itertools.cycle(self._steps), start, None)
        return ResetResult(next(self._iterator).frame, ResetSnapshot(seed, b""))

    def step(self, action: int) -> StepResult:
        return next(self._iterator)
