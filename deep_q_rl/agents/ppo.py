"""Proximal policy optimization (Schulman et al., 2017)."""

from typing import Any

import numpy as np

from deep_q_rl.agents.losses import clipped_surrogate_loss
from deep_q_rl.agents.on_policy import ActorCriticLearner, OnPolicyAgent
from deep_q_rl.backend.linker import Backend
from deep_q_rl.backend.ops import Variable
from deep_q_rl.config import Settings
from deep_q_rl.networks.inference import InferenceFunction
from deep_q_rl.networks.network import Network
from deep_q_rl.replay.rollout_buffer import RolloutBatch
from deep_q_rl.utils.seeding import RngStream, create_rng


class PPOLearner(ActorCriticLearner):
    """Minimizes the clipped surrogate loss, whose clip range anneals with the learning rate."""

    def __init__(self, network: Network, settings: Settings, backend: Backend) -> None:
        def compute_policy_loss(
            log_probs: Variable, batch: RolloutBatch, progress_remaining: Variable
        ) -> Variable:
            clip_range = settings.clip_range * progress_remaining
            return clipped_surrogate_loss(log_probs, batch.log_probs, batch.advantages, clip_range)

        super().__init__(network, settings, backend, compute_policy_loss, network.parameters)


class PPOAgent(OnPolicyAgent):
    """The paper's Algorithm 1: `passes` epochs of minibatch updates on each full rollout."""

    def __init__(self, network: Network, settings: Settings, backend: Backend) -> None:
        learner = PPOLearner(network, settings, backend)
        super().__init__(network, settings, InferenceFunction(network, backend), learner)

    def learn(self) -> list[Any]:
        if not self.rollout.is_full:
            return []
        settings = self.settings
        rollout_batch = self._finish_rollout(settings.gae_lambda)
        row_count = len(rollout_batch.actions)
        rng = create_rng(settings.seed, RngStream.MINIBATCHES, self.step_count)
        minibatches = [
            _make_normalized_minibatch(rollout_batch, rows)
            for _ in range(settings.passes)
            for rows in rng.permutation(row_count).reshape(-1, settings.batch_size)
        ]
        return self._update(minibatches, self.step_count - row_count)

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"learner": self.learner.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.learner.set_state(state["learner"])


def _make_normalized_minibatch(rollout_batch: RolloutBatch, rows: np.ndarray) -> RolloutBatch:
    """Return `rows` of the rollout, with advantages of mean 0 and standard deviation 1."""
    batch = RolloutBatch(*(field[rows] for field in rollout_batch))
    if len(rows) == 1:
        return batch
    centered = batch.advantages - batch.advantages.mean()
    return batch._replace(advantages=centered / (centered.std() + np.float32(1e-8)))
