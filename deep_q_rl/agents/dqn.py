"""Deep Q-learning with experience replay: section 4 of the report."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from deep_q_rl.agents import losses
from deep_q_rl.agents.actor import Actor
from deep_q_rl.agents.base import InteractiveAgent, clip_reward
from deep_q_rl.agents.holdout import HOLDOUT_BATCH_SIZE, ReplayHoldoutSet
from deep_q_rl.agents.learner import Learner
from deep_q_rl.agents.optimizers import build_optimizer_updates
from deep_q_rl.agents.speculation import Speculation
from deep_q_rl.backend.linker import Backend, get_execution_path
from deep_q_rl.backend.ops import GatherFrames
from deep_q_rl.backend.random_streams import get_random_state_updates
from deep_q_rl.backend.theano_compat import T, theano
from deep_q_rl.config import Settings
from deep_q_rl.envs.atari_env import StepResult
from deep_q_rl.envs.vector_env import EnvIndex, count_envs
from deep_q_rl.errors import UserError
from deep_q_rl.networks.inference import InferenceFunction
from deep_q_rl.networks.network import Network
from deep_q_rl.networks.validation import wrap_builder_mismatch
from deep_q_rl.replay.batch import TransitionBatch
from deep_q_rl.replay.buffer import ReplayBuffer
from deep_q_rl.replay.compressed_frames import CompressedFrameView
from deep_q_rl.replay.samplers import create_sampler, sample_uniformly
from deep_q_rl.utils.seeding import RngStream, create_rng


def compute_epsilon(settings: Settings, step: int) -> float:
    """Section 6.1: epsilon is constant until learning starts, then decays linearly."""
    if not settings.epsilon_decay:
        return settings.epsilon_start
    fraction = (
        max(0, settings.schedule_step + step - settings.learning_starts) / settings.epsilon_decay
    )
    decrement = fraction * (settings.epsilon_start - settings.epsilon_min)
    return max(settings.epsilon_min, settings.epsilon_start - decrement)


class DQNLearner(Learner):
    """An update takes a `TransitionBatch`, and returns its loss and each row's TD error."""

    _num_index_fields = 2

    def __init__(self, network: Network, settings: Settings, backend: Backend) -> None:
        self.network, self._backend = network, backend
        self._sequence_length = sequence_length = settings.sample_sequence_length
        target_network = network
        if settings.has_target_network:
            target_network = Network(network.spec, initializer=None)
            target_network.set_weights(network.get_weights())
            sync_updates = list(zip(target_network.parameters, network.parameters, strict=True))
            self._sync_target_fn = backend.compile_function([], [], sync_updates)

        frames = T.tensor3("frames", "uint8")
        batch = TransitionBatch(*T.imatrices(2), *T.fvectors(4))
        states = GatherFrames()(frames, batch.frame_indices)
        next_states = GatherFrames()(frames, batch.next_frame_indices)

        q_values = network.get_q_values(states, sequence_length, is_training=True)
        next_q_values = target_network.get_q_values(next_states, sequence_length)
        next_values = next_q_values.max(axis=1)
        if settings.double:
            online_next_q_values = network.get_q_values(next_states, sequence_length)
            next_values = losses.compute_double_q_value(online_next_q_values, next_q_values)
        td_targets = losses.compute_td_target(batch.rewards, batch.discounts, next_values)
        td_errors = td_targets - losses.gather_action_values(q_values, batch.actions)
        per_sample_loss = batch.weights * losses.huber_loss(td_errors, settings.clip_delta)
        if settings.batch_accumulator == "sum":
            loss = per_sample_loss.sum() / sequence_length
        else:
            loss = per_sample_loss.mean()

        gradients = theano.grad(loss, network.trainable_parameters)
        if settings.rescale_trunk:  # Wang et al. (2016): both streams send gradients to the trunk.
            for index in range(len(network.trunk_parameters)):
                gradients[index] /= math.sqrt(2)
        updates = build_optimizer_updates(gradients, network.trainable_parameters, settings)
        updates.update(get_random_state_updates([loss]))
        self.update_function = backend.compile_function(
            [frames, *batch], [loss, td_errors], updates
        )
        self.state_variables = list(
            dict.fromkeys([*updates, *target_network.parameters, *network.parameters])
        )

    def set_state(self, state: Sequence[np.ndarray]) -> None:
        with wrap_builder_mismatch(self.network.spec, "the checkpoint"):
            super().set_state(state)

    def update_target_network(self) -> None:
        """Copy the online weights to the target network."""
        self._sync_target_fn()

    def get_q_values(self, states: np.ndarray) -> np.ndarray:
        """Return the Q-values of uint8 `states`, with each sequence in consecutive rows."""
        return np.asarray(self._q_function(states)[0])

    @functools.cached_property
    def _q_function(self) -> Any:
        states = T.tensor4("states", "uint8")
        q_values = self.network.get_q_values(states, self._sequence_length)
        return self._backend.compile_function([states], [q_values])


class DQNAgent(InteractiveAgent):
    """Acts epsilon-greedily, stores transitions, and updates on a schedule counted in steps."""

    overlaps_update_with_env_step = True

    def __init__(self, network: Network, settings: Settings, backend: Backend) -> None:
        super().__init__(network, settings, InferenceFunction(network, backend))
        self.learner = DQNLearner(network, settings, backend)
        self.actor = Actor(self.policy, settings.num_envs)
        self.sampler = create_sampler(settings)
        self.replay = ReplayBuffer(
            settings.replay_capacity,
            settings.phi_length,
            settings.sample_sequence_length,
            settings.num_envs,
            network.spec.frame_side,
            settings.n_step,
            settings.discount,
            create_frame_store=backend.create_frame_store,
            on_validity_change=self.sampler.on_validity_change,
        )
        self._last_update_step = settings.learning_starts
        self._rng = create_rng(settings.seed, RngStream.MINIBATCHES)
        self._holdout = ReplayHoldoutSet(settings)
        # Several envs step in subprocesses, which leave no thread idle.
        self._should_speculate = backend.supports_speculation and settings.num_envs == 1
        self._speculation: Speculation | None = None

    @property
    def epsilon(self) -> float:
        return compute_epsilon(self.settings, self.step_count)

    @property
    def execution_path(self) -> str:
        return get_execution_path(self.learner.update_function)

    def begin_episode(self, env_index: int, frame: np.ndarray) -> None:
        self.actor.begin_episode(env_index, frame)
        self.replay.begin_episode(env_index, frame)

    def select_actions(self, env_indices: Sequence[int]) -> Iterable[int]:
        return self.actor.select_actions_async(env_indices, self.epsilon)

    def observe(self, env_index: EnvIndex, action: Any, step: StepResult) -> None:
        self.step_count += count_envs(env_index)
        self.replay.add(env_index, action, clip_reward(step.reward), step.terminated, step.frame)
        self.actor.observe_step(env_index, step)
        if step.reset_result:
            self.replay.begin_episode(env_index, step.reset_result.frame)

    def learn(self) -> list[Any]:
        """Make the target network and gradient updates of every step since the last call."""
        settings, batch_losses = self.settings, []
        has_target_network = settings.has_target_network
        update_steps: list[int] = []
        for step in range(self._last_update_step + 1, self.step_count + 1):
            self._last_update_step = step
            if has_target_network and step % settings.freeze_interval == 0:
                batch_losses += self._run_updates(update_steps)
                self.learner.update_target_network()
                update_steps = []
            if step % settings.update_frequency == 0:
                update_steps.append(step)
        return batch_losses + self._run_updates(update_steps)

    def _run_updates(self, steps: Sequence[int]) -> list[Any]:
        """Sample a minibatch for each of `steps`, update on them, and return the losses.

        A launch has one batch or a full group, so that only two shapes are compiled.
        """
        batches = self.sampler.sample_batches(self.replay, self._rng, steps) if steps else []
        group_size = max(1, self.settings.num_envs // self.settings.update_frequency)
        if batches and self._speculation:
            batches[0], self._speculation = self._speculation.resolve(batches[0]), None
        batch_losses = []
        while batches:
            launch_size = group_size if len(batches) >= group_size else 1
            loss, td_errors = self.learner.update(self.replay.frame_store, batches[:launch_size])
            batch_losses.append(loss)
            self.sampler.update_priorities(td_errors)
            del batches[:launch_size]
        if batch_losses and self._should_speculate:
            self._speculate()
        return batch_losses

    def _speculate(self) -> None:
        if batch := self.sampler.predict(self.replay, self._rng, self.settings.update_frequency):
            self._speculation = Speculation(self.learner, self.replay, batch)

    def compute_mean_q(self) -> float | None:
        self._holdout.sample_once(self.replay, self.step_count)
        return self._holdout.compute_mean_q(self.learner.get_q_values)

    def get_holdout_batches(self) -> Iterator[np.ndarray]:
        return self._holdout.iterate_batches()

    def sample_probe_batches(self) -> Iterator[np.ndarray]:
        rng = create_rng(self.settings.seed, RngStream.PROBE_STATES, self.step_count)
        is_learning = self.step_count > self.settings.learning_starts
        if is_learning and (batch := sample_uniformly(self.replay, HOLDOUT_BATCH_SIZE, rng)):
            yield self.replay.frames[batch.frame_indices]

    def check_replay_has_samples(self) -> None:
        settings = self.settings
        if self.step_count > settings.learning_starts and not self.replay.count_valid_indices():
            raise UserError(
                f"the replay buffer has no valid transition after {self.step_count:,} steps: every "
                f"episode is shorter than --phi-length {settings.phi_length}; lower --phi-length "
                "or --frame-skip"
            )

    @property
    def replay_frame_bytes(self) -> int:
        return self.replay.frames.encoded_bytes

    def get_replay_frame_views(self) -> list[CompressedFrameView]:
        return self.replay.get_frame_views()

    def on_replay_restored(self) -> None:
        for filled_slice in self.replay.get_filled_slices():
            self.replay.frame_store.mark_range_dirty(filled_slice)

    def get_state(self) -> dict[str, Any]:
        return {
            "learner": self.learner.get_state(),
            "actor": self.actor.get_state(),
            "replay": self.replay.get_state(),
            "steps": self.step_count,
            "learned_until": self._last_update_step,
            "rng": self._rng.bit_generator.state,
            "held_out": self._holdout.arrays,
            "priorities": self.sampler.get_state(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._speculation = None
        self.learner.set_state(state["learner"])
        self.actor.set_state(state["actor"])
        self.replay.set_state(state["replay"])
        self.step_count, self._last_update_step = state["steps"], state["learned_until"]
        self._rng.bit_generator.state = state["rng"]
        self._holdout.arrays = state["held_out"]
        self.sampler.set_state(state.get("priorities"))  # Version 1 has no such key.
