"""Plays games with a saved network, recording the screen and the network's outputs at each step."""

from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from deep_q_rl.envs.atari_env import AtariEnv, create_ale
from deep_q_rl.evaluation.loader import LoadedModel, LogFn
from deep_q_rl.evaluation.protocols import EvaluationProtocol
from deep_q_rl.video.saliency import overlay_saliency

FRAMES_PER_SECOND = 60
VALUE_HISTORY_STEPS = 150
_SALIENCY_TITLES = {
    "Q": "Saliency of the largest Q(s, a)",
    "policy": "Saliency of the most probable action",
    "value": "Saliency of the value V(s)",
    "advantages": "Saliency of the largest advantage",
}


class StepRecord(NamedTuple):
    """The game and the network's outputs just before `action`.

    `screen` is RGB: uint8, shape (height, width, 3). `q_values` has shape (num_actions,), and
    holds log-probabilities for an actor-critic. `value` is V(s), if the network has that output.
    `value_history` is V(s), or else max Q(s, a), of the latest steps, ending with this one.
    `saliency_overlays` has an image like `screen` for each of the recorder's `saliency_titles`.
    """

    screen: np.ndarray
    step: int
    score: int
    q_values: np.ndarray
    value: float | None
    action: int
    value_history: tuple[float, ...]
    saliency_overlays: tuple[np.ndarray, ...] = ()


class _RgbCaptureAle:
    """An ALEInterface proxy that keeps RGB copies of the last two screens that AtariEnv read."""

    def __init__(self, ale: Any) -> None:
        self._ale = ale
        self._screens: list[tuple[np.ndarray, np.ndarray]] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ale, name)

    def getScreenGrayscale(self, gray_screen: np.ndarray) -> None:
        self._ale.getScreenGrayscale(gray_screen)
        self._screens = [*self._screens[-1:], (gray_screen.copy(), self._ale.getScreenRGB())]

    def get_max_pooled_screen(self) -> np.ndarray:
        """Max-pool the RGB screens by luminance, to keep sprites drawn on alternate frames."""
        (previous_gray, previous_rgb), (current_gray, current_rgb) = self._screens
        return np.where((previous_gray > current_gray)[..., None], previous_rgb, current_rgb)


class EpisodeRecorder:
    """Plays the same games as `evaluate` does with the same seed and protocol."""

    def __init__(
        self,
        model: LoadedModel,
        protocol: EvaluationProtocol,
        log_fn: LogFn,
        saliency: bool = False,
    ) -> None:
        self._model, self._protocol, self._log_fn = model, protocol, log_fn
        env_config = protocol.apply_to(model.env_config)
        self._ale = _RgbCaptureAle(create_ale(env_config))
        self._env = AtariEnv(env_config, self._ale)
        self.action_names = [action.name for action in self._env.action_set]
        self.screen_shape = self._ale.getScreenDims()
        self._network, self._backend = model.build_network(log_fn)
        output_names = ["value", "advantages"] if self._network.is_dueling else ["Q"]
        if self._network.spec.is_actor_critic:
            output_names = ["value", "policy"]
        self._has_value = "value" in output_names
        self._saliency_layers = output_names if saliency else []
        self.saliency_titles = [_SALIENCY_TITLES[name] for name in self._saliency_layers]

    def iterate_steps(self, num_games: int, skip_count: int = 0) -> Iterator[StepRecord]:
        """Yield a record for each step of `num_games` games, after the first `skip_count` steps.

        Each final score is logged.
        """
        from deep_q_rl.agents.actor import Actor
        from deep_q_rl.evaluation.evaluator import derive_game_seed
        from deep_q_rl.networks.inference import InferenceFunction
        from deep_q_rl.networks.inspection import NetworkInspector

        policy = InferenceFunction(self._network, self._backend)
        actor, inspector = Actor(policy, 1), NetworkInspector(self._network, self._backend)
        resize_method = self._model.env_config.resize_method
        for game_index in range(num_games):
            seed = derive_game_seed(self._model.seed, game_index)
            actor.seed(0, seed)
            actor.begin_episode(0, self._env.reset(seed).frame)
            game_stats, step_count, score = None, 0, 0
            value_history: deque[float] = deque(maxlen=VALUE_HISTORY_STEPS)
            while not game_stats:
                # The actor skips the forward pass for a random action, but every step is shown.
                states, recurrent_state = actor.frame_stacks, actor.lstm_state.copy()
                q_values, value = policy(states, recurrent_state)[0][0], None
                if self._has_value:
                    value = inspector.compute_outputs(("value",), states, recurrent_state)[0].item()
                (action,) = actor.select_actions([0], self._protocol.epsilon)
                self._backend.park_threads()
                value_history.append(float(q_values.max()) if value is None else value)
                if (skip_count := skip_count - 1) < 0:
                    screen, greedy_action = self._ale.get_max_pooled_screen(), q_values.argmax()
                    saliency_maps = [
                        inspector.compute_saliency(name, greedy_action, states[0], recurrent_state)
                        for name in self._saliency_layers
                    ]
                    overlays = tuple(
                        overlay_saliency(screen, saliency, resize_method)
                        for saliency in saliency_maps
                    )
                    history = tuple(value_history)
                    yield StepRecord(
                        screen, step_count, score, q_values, value, action, history, overlays
                    )
                result = self._env.step(action)
                actor.push_frame(0, result.frame)
                game_stats = result.game_stats
                step_count += 1
                score += result.reward
            suffix = ", truncated" if game_stats.truncated else ""
            self._log_fn(
                f"Game {game_index + 1}: score {game_stats.score:,} in {step_count:,} steps{suffix}"
            )
