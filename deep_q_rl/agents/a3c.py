"""Asynchronous advantage actor-critic (Mnih et al., 2016). training/a3c_loop.py runs it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from deep_q_rl.agents.losses import policy_gradient_loss
from deep_q_rl.agents.on_policy import ActorCriticAgent, ActorCriticLearner, OnPolicyAgent
from deep_q_rl.backend.linker import Backend
from deep_q_rl.backend.ops import Variable
from deep_q_rl.backend.theano_compat import theano
from deep_q_rl.config import Settings
from deep_q_rl.envs.atari_env import StepResult
from deep_q_rl.envs.vector_env import EnvIndex
from deep_q_rl.networks.inference import InferenceFunction
from deep_q_rl.networks.network import Network
from deep_q_rl.replay.rollout_buffer import RolloutBatch


def _compute_policy_loss(log_probs: Variable, batch: RolloutBatch, _: Variable) -> Variable:
    return policy_gradient_loss(log_probs, batch.advantages)


class A3CLearner(ActorCriticLearner):
    """Applies the gradient of `network`, a process's local copy, to the global parameters."""

    def __init__(self, network: Network, settings: Settings, backend: Backend) -> None:
        self._network = network
        self._global_parameters = [theano.shared(array) for array in network.get_weights()]
        super().__init__(network, settings, backend, _compute_policy_loss, self._global_parameters)

    def attach_shared_memory(self, arrays: Sequence[np.ndarray]) -> None:
        """Keep `state_variables` in `arrays` from now on, which other processes update too."""
        for variable, array in zip(self.state_variables, arrays, strict=True):
            variable.set_value(array, borrow=True)
        self.sync_local_parameters()

    def sync_local_parameters(self) -> None:
        """Copy the global parameters to the local network."""
        self._network.set_weights(
            [parameter.get_value(borrow=True) for parameter in self._global_parameters]
        )


class A3CWorkerAgent(OnPolicyAgent):
    """The paper's Algorithm S3 in one environment: update on a full rollout or an episode's end."""

    global_step = 0
    """The step count of all actor-learners together, at the last synchronization."""
    _is_episode_done = False

    def observe(self, env_index: EnvIndex, action: Any, step: StepResult) -> None:
        super().observe(env_index, action, step)
        self._is_episode_done = step.reset_result is not None

    def learn(self) -> list[Any]:
        if not self.rollout.is_full and not self._is_episode_done:
            return []
        return self._update([self._finish_rollout(gae_lambda=1)], self.global_step)


class A3CAgent(ActorCriticAgent):
    """What the actor-learners share: the weights, the optimizer state and the step count."""

    def __init__(self, network: Network, settings: Settings, backend: Backend) -> None:
        super().__init__(network, settings, InferenceFunction(network, backend))
        self.learner = A3CLearner(network, settings, backend)

    def get_weights(self) -> list[np.ndarray]:
        self.learner.sync_local_parameters()
        return super().get_weights()

    def get_state(self) -> dict[str, Any]:
        return {"learner": self.learner.get_state(), "steps": self.step_count}

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore in place, because other processes may have mapped the arrays."""
        for variable, array in zip(self.learner.state_variables, state["learner"], strict=True):
            np.copyto(variable.get_value(borrow=True), array)
        self.learner.sync_local_parameters()
        self.step_count = state["steps"]
