"""Final scores from other papers. published.csv has a row per game and a column per method.

The numbers are those of the papers named here, as transcribed in seungjaeryanlee/rldb,
AI-metrics/AI-metrics and later papers.
"""

import csv
from importlib.resources import files
from typing import NamedTuple


class Method(NamedTuple):
    """A published method, with its training budget, evaluation protocol and citation."""

    name: str
    budget: str
    protocol: str
    source: str


_BUDGET_200M = "200M frames (50M steps)"
_BUDGET_40M = "40M frames (10M steps)"
_NO_OP_PROTOCOL = "Up to 30 no-ops at the start, no sticky actions"
_WANG = _BUDGET_200M, _NO_OP_PROTOCOL, "Wang et al. 2016, Table 2"
_HAUSKNECHT = "10M iterations", "Evaluations of 10 games", "Hausknecht and Stone 2015"
_SCHULMAN = _BUDGET_40M, "The last 100 training games", "Schulman et al. 2017, Table 6"

METHODS = {
    "dqn_2013": Method(
        "DQN, nips trunk",
        "10M frames, which may mean steps",
        "Epsilon 0.05",
        "Mnih et al. 2013, Table 1",
    ),
    "dqn": Method(
        "DQN, nature trunk",
        _BUDGET_200M,
        f"{_NO_OP_PROTOCOL}; epsilon 0.05; 30 games of at most 5 minutes; the best checkpoint",
        "Mnih et al. 2015, Extended Data Table 2",
    ),
    "dqn_wang": Method("DQN, nature trunk", *_WANG),
    "double_dqn": Method(
        "Double DQN, with DQN's settings", _BUDGET_200M, _NO_OP_PROTOCOL, "van Hasselt et al. 2016"
    ),
    "double_dqn_tuned": Method("Double DQN, tuned", *_WANG),
    "dueling": Method("Dueling, with double targets", *_WANG),
    "prioritized_rank": Method("Prioritized replay, by rank", *_WANG),
    "prioritized_dueling": Method("Prioritized dueling", *_WANG),
    "drqn": Method("Recurrent DQN", *_HAUSKNECHT),
    "dqn_hausknecht": Method("DQN", *_HAUSKNECHT),
    "a3c": Method(
        "A3C",
        "320M frames (80M steps)",
        f"{_NO_OP_PROTOCOL}; the best evaluation; mean of 3 seeds",
        "Fortunato et al. 2018, Table 3",
    ),
    "a2c": Method("A2C", *_SCHULMAN),
    "ppo": Method("PPO", *_SCHULMAN),
    "rainbow": Method("Rainbow", _BUDGET_200M, _NO_OP_PROTOCOL, "Hessel et al. 2018"),
}


def get_published_scores(rom: str) -> list[tuple[Method, float]]:
    """Return (method, score) for every method with a published score on `rom`."""
    csv_text = files(__package__).joinpath("published.csv").read_text("utf-8")
    return [
        (method, float(row[column]))
        for row in csv.DictReader(csv_text.splitlines())
        for column, method in METHODS.items()
        if row["game"] == rom and row[column]
    ]
