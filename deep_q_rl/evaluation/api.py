"""Evaluates a saved network, for both `deep-q-rl evaluate` and the Python API."""

import contextlib
import os
import sys
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from deep_q_rl.evaluation.loader import LoadedModel
from deep_q_rl.evaluation.protocols import PROTOCOLS, EvaluationProtocol, pop_protocol
from deep_q_rl.reference.human import compute_human_normalized_score
from deep_q_rl.utils.statistics import compute_mean_confidence_interval


@dataclass(frozen=True)
class EvaluationResult:
    """An evaluation's scores and configuration. docs/evaluating.md describes the fields."""

    network_file: str
    network: str
    trunk: str
    training_steps: int | None
    rom: str
    resize_method: str
    frame_skip: int
    color_averaging: bool
    flicker: float
    protocol_name: str
    protocol_changed: bool
    protocol: EvaluationProtocol
    seed: int
    mean: float
    interval: tuple[float, float] | None
    human_normalised: float | None
    human_ratio: float | None
    truncated_games: int
    scores: list[int]
    game_steps: list[int]


def log_to_stderr(message: str) -> None:
    """Print `message` to stderr, since stdout is reserved for the result."""
    print(message, file=sys.stderr)


def evaluate(
    network: str | os.PathLike[str], protocol: str = "report", **overrides: Any
) -> EvaluationResult:
    """Play full games with a network file, or with the newest weights in a run directory.

    `protocol` is "report", "nature" or "sticky". `overrides` are the flags of
    `deep-q-rl evaluate` as keywords, such as games=10 or epoch="best".
    Invalid input raises a UserError.
    """
    resolved_protocol = pop_protocol(protocol, overrides)
    model = LoadedModel.load(network, log_to_stderr, **overrides)
    # These import Theano, which is slow, so they follow the validation.
    from deep_q_rl.evaluation.evaluator import Evaluator
    from deep_q_rl.networks.inference import InferenceFunction

    policy = InferenceFunction(*model.build_network(log_to_stderr))
    env_config, step_budget = resolved_protocol.apply_to(model.env_config), resolved_protocol.steps
    evaluator = Evaluator(
        policy, model.seed, step_budget, resolved_protocol.games, resolved_protocol.epsilon
    )
    with (
        contextlib.closing(evaluator.run(env_config, model.threads)) as iterations,
        tqdm(total=step_budget or None, unit=" steps", leave=False, disable=None) as progress,
    ):
        for _ in iterations:
            if not progress.disable:
                progress.set_postfix_str(f"{len(evaluator.finished_games)} games", refresh=False)
                step_count = min(evaluator.steps_played, progress.total or sys.maxsize)
                progress.update(step_count - progress.n)

    games = evaluator.get_completed_games() or []
    scores = [game.score for game in games]
    mean, margin = compute_mean_confidence_interval(scores)
    normalized_score = compute_human_normalized_score(env_config.rom, mean)
    return EvaluationResult(
        network_file=str(model.path),
        network=policy.spec.network,
        trunk=policy.spec.trunk,
        training_steps=model.saved_network.known_steps,
        rom=env_config.rom,
        resize_method=env_config.resize_method,
        frame_skip=env_config.frame_skip,
        color_averaging=env_config.color_averaging,
        flicker=env_config.flicker,
        protocol_name=protocol,
        protocol_changed=resolved_protocol != PROTOCOLS[protocol],
        protocol=resolved_protocol,
        seed=model.seed,
        mean=mean,
        interval=None if margin is None else (mean - margin, mean + margin),
        human_normalised=normalized_score.normalized if normalized_score else None,
        human_ratio=normalized_score.ratio if normalized_score else None,
        truncated_games=sum(game.truncated for game in games),
        scores=scores,
        game_steps=[game.steps for game in games],
    )
