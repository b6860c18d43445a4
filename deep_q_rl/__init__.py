"""DQN, recurrent DQN and dueling DQN on Atari games, in Theano and Lasagne."""

import importlib
from typing import TYPE_CHECKING, Any

from deep_q_rl.errors import UserError

if TYPE_CHECKING:
    from deep_q_rl.analysis.dataframe import load_results
    from deep_q_rl.backend.theano_compat import lasagne, theano
    from deep_q_rl.envs.gymnasium_env import make_env
    from deep_q_rl.evaluation.api import EvaluationResult, evaluate
    from deep_q_rl.evaluation.trained_agent import TrainedAgent, load_agent
    from deep_q_rl.networks.custom import register_network
    from deep_q_rl.networks.layers import DuelingLayer, RecurrentCellLayer
    from deep_q_rl.training.api import TrainResult, resume, train
    from deep_q_rl.training.observer import Observer

__all__ = [
    "DuelingLayer",
    "EvaluationResult",
    "Observer",
    "RecurrentCellLayer",
    "TrainResult",
    "TrainedAgent",
    "UserError",
    "evaluate",
    "lasagne",
    "load_agent",
    "load_results",
    "make_env",
    "register_network",
    "resume",
    "theano",
    "train",
]

# Imported on first use, so that plots and env subprocesses load only what they need.
_LAZY_EXPORTS = {
    "DuelingLayer": "networks.layers",
    "Observer": "training.observer",
    "RecurrentCellLayer": "networks.layers",
    "TrainResult": "training.api",
    "TrainedAgent": "evaluation.trained_agent",
    "EvaluationResult": "evaluation.api",
    "evaluate": "evaluation.api",
    "load_results": "analysis.dataframe",
    "make_env": "envs.gymnasium_env",
    "lasagne": "backend.theano_compat",
    "load_agent": "evaluation.trained_agent",
    "register_network": "networks.custom",
    "resume": "training.api",
    "theano": "backend.theano_compat",
    "train": "training.api",
}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version(__name__)
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY_EXPORTS[name]}"), name)
