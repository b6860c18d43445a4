"""What A3C and PPO share: the actor-critic update, and the collection of rollouts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from deep_q_rl.agents import losses
from deep_q_rl.agents.actor import Actor
from deep_q_rl.agents.base import Agent, InteractiveAgent, clip_reward
from deep_q_rl.agents.holdout import generate_random_play_batches
from deep_q_rl.agents.learner import Learner
from deep_q_rl.agents.optimizers import build_optimizer_updates
from deep_q_rl.backend.linker import Backend
from deep_q_rl.backend.ops import GatherFrames, Variable
from deep_q_rl.backend.theano_compat import T, theano
from deep_q_rl.config import Settings
from deep_q_rl.envs.atari_env import StepResult
from deep_q_rl.envs.vector_env import EnvIndex, count_envs
from deep_q_rl.networks.inference import InferenceFunction
from deep_q_rl.networks.network import Network
from deep_q_rl.replay.rollout_buffer import RolloutBatch, RolloutBuffer

PolicyLossFn = Callable[[Variable, RolloutBatch, Variable], Variable]
"""Maps the actions' log-probabilities, a symbolic batch and `progress_remaining` to losses."""


class ActorCriticLearner(Learner):
    """An update takes a `RolloutBatch`, then `progress_remaining`, which scales the learning rate.

    It returns the critic's loss, which like Q-learning's is half a squared error, and the total
    loss. The gradient is taken at `network`'s weights and applied to `trained_parameters`, and
    the network then takes their new values.
    """

    _num_index_fields = 1

    def __init__(
        self,
        network: Network,
        settings: Settings,
        backend: Backend,
        policy_loss_fn: PolicyLossFn,
        trained_parameters: list[Variable],
    ) -> None:
        self._backend = backend
        frames, progress_remaining = T.tensor3("frames", "uint8"), T.fscalar("progress_remaining")
        batch = RolloutBatch(T.imatrix(), *T.fvectors(4))
        states = GatherFrames()(frames, batch.frame_indices)

        log_policy, values = network.get_policy_and_value(states)
        log_probs = losses.gather_action_values(log_policy, batch.actions)
        policy_loss = policy_loss_fn(log_probs, batch, progress_remaining)
        value_loss, entropy = T.sqr(batch.returns - values), losses.entropy(log_policy)
        reduce_fn = T.sum if settings.batch_accumulator == "sum" else T.mean
        loss = reduce_fn(
            policy_loss + settings.value_weight * value_loss - settings.entropy_weight * entropy
        )

        gradients = theano.grad(loss, network.parameters)
        learning_rate = settings.learning_rate * progress_remaining
        updates = build_optimizer_updates(gradients, trained_parameters, settings, learning_rate)
        self.state_variables = list(updates)
        updates.update(zip(network.parameters, map(updates.get, trained_parameters), strict=True))
        self.update_function = backend.compile_function(
            [frames, *batch, progress_remaining], [reduce_fn(value_loss) / 2, loss], updates
        )


class ActorCriticAgent(Agent):
    """Logs the critic's mean value over states of random play in place of the mean Q."""

    def compute_mean_q(self) -> float:
        batches = self.get_holdout_batches()
        values = [self.policy.predict_policy_and_value(states)[1] for states in batches]
        return float(np.mean(values, dtype=np.float64))

    def get_holdout_batches(self) -> list[np.ndarray]:
        return generate_random_play_batches(self.policy, self.settings)


class OnPolicyAgent(ActorCriticAgent, InteractiveAgent):
    """Fills a rollout buffer with its environments in lockstep. A subclass defines `learn`."""

    def __init__(
        self, network: Network, settings: Settings, policy: InferenceFunction, learner: Learner
    ) -> None:
        super().__init__(network, settings, policy)
        self.learner, self.actor = learner, Actor(policy, settings.num_envs)
        self.rollout = RolloutBuffer(settings.rollout_length, settings.num_envs, network.spec)
        self._frame_store = policy.backend.create_frame_store(self.rollout.frames)

    def begin_episode(self, env_index: int, frame: np.ndarray) -> None:
        if position := self.rollout.position:
            self.rollout.end_episode(position - 1, env_index, self._predict_values()[env_index])
        self.actor.begin_episode(env_index, frame)

    def select_actions(self, env_indices: Sequence[int]) -> list[int]:
        rollout, position, states = self.rollout, self.rollout.position, self.actor.frame_stacks
        log_policy, rollout.values[position] = self.policy.predict_policy_and_value(states)
        self.policy.backend.park_threads()
        actions = self.actor.select_from_outputs(env_indices, log_policy)
        rollout.states[position], rollout.actions[position] = states, actions
        rollout.log_probs[position] = log_policy[env_indices, actions]
        return actions

    def observe(self, env_index: EnvIndex, action: Any, step: StepResult) -> None:
        self.step_count += count_envs(env_index)
        rollout = self.rollout
        rollout.rewards[rollout.position, env_index] = clip_reward(step.reward)
        self.actor.push_frame(env_index, step.frame)
        if step.reset_result:
            assert isinstance(env_index, int)
            bootstrap_value = 0 if step.terminated else self._predict_values()[env_index]
            rollout.end_episode(rollout.position, env_index, bootstrap_value)
            self.actor.begin_episode(env_index, step.reset_result.frame)
        if self.step_count % self.settings.num_envs == 0:
            rollout.position += 1

    def _predict_values(self) -> np.ndarray:
        return self.policy.predict_policy_and_value(self.actor.frame_stacks)[1]

    def _finish_rollout(self, gae_lambda: float) -> RolloutBatch:
        batch = self.rollout.compute_returns_and_advantages(
            self._predict_values(), self.settings.discount, gae_lambda
        )
        self._frame_store.mark_range_dirty(slice(0, batch.frame_indices.size))
        return batch

    def _update(self, batches: Sequence[RolloutBatch], global_step: int) -> list[Any]:
        """Update on each batch with the schedules at `global_step`. Return the critic's losses."""
        progress_remaining = np.array(1 - self.settings.get_anneal_fraction(global_step), "float32")
        arguments = [(*batch, progress_remaining) for batch in batches]
        return self.learner.update(self._frame_store, arguments)[:1]

    def get_state(self) -> dict[str, Any]:
        """Return the state without the learner's, which A3C's actor-learners share."""
        return {
            "actor": self.actor.get_state(),
            "rollout": self.rollout.get_state(),
            "steps": self.step_count,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.actor.set_state(state["actor"])
        self.rollout.set_state(state["rollout"])
        self.step_count = state["steps"]
