"""The named evaluation protocols: report, nature and sticky."""

from dataclasses import dataclass, replace
from typing import Any

from deep_q_rl.config.schema import ValidatedConfig, define_field, pop_fields, validate_value
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.errors import UserError

EVAL_EPSILON = 0.05
"""The probability of a random action, in every protocol and in the evaluation after each epoch."""
_FLAG_GROUP = "protocol overrides"


def _define_field(default: Any, help: str, **metadata: Any) -> Any:
    return define_field(default, _FLAG_GROUP, help, default_text="the protocol's", **metadata)


@dataclass(frozen=True)
class EvaluationProtocol(ValidatedConfig):
    """An evaluation's length and sources of randomness. The defaults are the report's."""

    # fmt: off
    games: int = _define_field(0, "minimum number of games", metavar="N", bounds=(0, 10**6))
    steps: int = _define_field(
        125_000, "finish every game that starts within this many steps", metavar="STEPS",
        bounds=(0, 10**9))
    epsilon: float = _define_field(
        EVAL_EPSILON, "probability of a random action", metavar="P", bounds=(0, 1))
    max_start_nullops: int = _define_field(
        30, "maximum no-op frames at the start of a game", metavar="FRAMES", bounds=(0, 10_000))
    repeat_action_probability: float = _define_field(
        0.0, "probability that a frame repeats the previous action", metavar="P", bounds=(0, 1))
    max_frames: int = _define_field(
        EnvConfig.max_frames, "truncate a game after this many frames", metavar="FRAMES",
        bounds=(1, 10**9))
    # fmt: on

    def apply_to(self, env_config: EnvConfig) -> EnvConfig:
        """Return `env_config` with this protocol's no-op starts, sticky actions and frame limit."""
        return replace(
            env_config,
            max_start_nullops=self.max_start_nullops,
            repeat_action_probability=self.repeat_action_probability,
            max_frames=self.max_frames,
            death_ends_episode=False,
        )


PROTOCOLS = {
    # Dwibedi and Vemula (2016).
    "report": EvaluationProtocol(),
    # Mnih et al. (2015): at most five minutes per game.
    "nature": EvaluationProtocol(games=30, steps=0, max_frames=18_000),
    # Sticky actions instead of no-op starts, as Machado et al. (2018) recommend.
    "sticky": EvaluationProtocol(
        games=30, steps=0, max_start_nullops=0, repeat_action_probability=0.25
    ),
}


def pop_protocol(name: str, overrides: dict[str, Any]) -> EvaluationProtocol:
    """Remove the protocol fields from `overrides`, and return protocol `name` with them applied."""
    protocol = PROTOCOLS[validate_value("--protocol", name, str, {"choices": PROTOCOLS})]
    protocol_overrides = pop_fields(EvaluationProtocol, overrides)
    if protocol_overrides.keys() & {"games", "steps"}:  # Either one replaces the protocol's length.
        protocol_overrides = {"games": 0, "steps": 0} | protocol_overrides
    protocol = replace(protocol, **protocol_overrides)
    if not protocol.games and not protocol.steps:
        raise UserError("--games and --steps are both 0; at least one must be positive")
    return protocol
