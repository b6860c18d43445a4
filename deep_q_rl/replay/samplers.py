"""Samplers, which select the replay buffer's samples for a minibatch."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from deep_q_rl.config import Settings
from deep_q_rl.replay.batch import TransitionBatch
from deep_q_rl.replay.buffer import ReplayBuffer
from deep_q_rl.replay.sum_tree import SumTree

_MAX_REJECTION_ROUNDS = 8
_CANDIDATES_PER_SAMPLE = 2  # In each round.
_PRIORITY_EPSILON = 1e-6  # Keeps every sample's probability above 0.


def _draw_candidates(
    buffer: ReplayBuffer, count: int, rng: np.random.Generator, lookahead_steps: int = 0
) -> np.ndarray:
    """Draw `count` indices uniformly from the filled length of every env's ring, valid or not."""
    filled_count = max(1, min(buffer.max_filled_count + lookahead_steps, buffer.capacity_per_env))
    indices = rng.integers(filled_count * buffer.num_envs, size=count)
    if buffer.num_envs > 1:
        indices += indices // filled_count * (buffer.capacity_per_env - filled_count)
    return indices


def sample_uniformly(
    buffer: ReplayBuffer, count: int, rng: np.random.Generator, lookahead_steps: int = 0
) -> TransitionBatch | None:
    """Draw `count` samples uniformly, with replacement. Return None if the buffer has none.

    `lookahead_steps` consumes `rng` as if each env had added that many more entries.
    """
    accepted = np.empty(0, np.int64)
    for _ in range(_MAX_REJECTION_ROUNDS):
        candidates = _draw_candidates(buffer, _CANDIDATES_PER_SAMPLE * count, rng, lookahead_steps)
        accepted = np.concatenate([accepted, candidates[buffer.is_valid_start[candidates]]])
        if len(accepted) >= count:
            return buffer.get_batch(accepted[:count])
    valid_indices = buffer.get_valid_indices()
    return buffer.get_batch(rng.choice(valid_indices, count)) if len(valid_indices) else None


class Sampler(ABC):
    """A sampling distribution over a replay buffer. A stateless one overrides only `sample`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @abstractmethod
    def sample(
        self, buffer: ReplayBuffer, rng: np.random.Generator, step: int
    ) -> TransitionBatch | None:
        """Draw `batch_size` samples for the update at `step`, or None if the buffer has none."""

    def sample_batches(
        self, buffer: ReplayBuffer, rng: np.random.Generator, steps: Sequence[int]
    ) -> list[TransitionBatch]:
        """Return the results of `sample` for each of `steps`, except those that are None."""
        return [batch for step in steps if (batch := self.sample(buffer, rng, step))]

    def predict(
        self, buffer: ReplayBuffer, rng: np.random.Generator, lookahead_steps: int
    ) -> TransitionBatch | None:
        """Return the likely result of `sample` after `lookahead_steps` more steps, if known.

        It must leave `rng` and the sampler unchanged. A wrong prediction costs only time.
        """
        return None

    def on_validity_change(self, index: Any, is_valid: Any) -> None:  # noqa: B027
        """Called with a buffer index and whether a sample starts there now, or arrays of those."""

    def update_priorities(self, td_errors: Any) -> None:  # noqa: B027
        """Receive `td_errors`, shape ([batch_count,] row_count), in the order of `sample` calls."""

    def get_state(self) -> dict[str, Any] | None:
        """Return what a checkpoint must store."""
        return None

    def set_state(self, state: Any) -> None:  # noqa: B027
        """Restore the result of `get_state`."""


class UniformSampler(Sampler):
    """The report's sampler: every valid sample is equally likely."""

    def sample(
        self, buffer: ReplayBuffer, rng: np.random.Generator, step: int
    ) -> TransitionBatch | None:
        return sample_uniformly(buffer, self.settings.batch_size, rng)

    def sample_batches(
        self, buffer: ReplayBuffer, rng: np.random.Generator, steps: Sequence[int]
    ) -> list[TransitionBatch]:
        """Draw the same batches as `sample` would, in one round of rejection if that suffices."""
        # The vectorized draw would bypass a subclass's own `sample`.
        if len(steps) > 1 and type(self).sample is UniformSampler.sample:
            count, rng_state = self.settings.batch_size, rng.bit_generator.state
            candidates = _draw_candidates(buffer, len(steps) * _CANDIDATES_PER_SAMPLE * count, rng)
            is_valid = buffer.is_valid_start[candidates].reshape(len(steps), -1)
            accepted = candidates[(is_valid & (is_valid.cumsum(1) <= count)).ravel()]
            if len(accepted) == len(steps) * count:
                return buffer.get_batch(accepted).split(len(steps))
            rng.bit_generator.state = rng_state
        return super().sample_batches(buffer, rng, steps)

    def predict(
        self, buffer: ReplayBuffer, rng: np.random.Generator, lookahead_steps: int
    ) -> TransitionBatch | None:
        if type(self).sample is not UniformSampler.sample:
            return None
        rng_state = rng.bit_generator.state
        batch = sample_uniformly(buffer, self.settings.batch_size, rng, lookahead_steps)
        rng.bit_generator.state = rng_state
        return batch


class PrioritizedSampler(Sampler):
    """Proportional prioritized replay (Schaul et al., 2016).

    A sample's priority is (its mean absolute TD error + epsilon) ** alpha, and a new sample gets
    the maximum so far. TD errors are read only at the next `sample`, so a GPU can work meanwhile.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        entry_count = settings.replay_capacity // settings.num_envs * settings.num_envs
        self._tree, self._max_priority = SumTree(entry_count), 1.0
        self._pending_validity: dict[int, bool] = {}
        self._pending_samples: list[tuple[np.ndarray, np.ndarray]] = []  # Indices and masks.
        self._pending_errors: list[Any] = []

    def sample(
        self, buffer: ReplayBuffer, rng: np.random.Generator, step: int
    ) -> TransitionBatch | None:
        """Draw one sample from each of `batch_size` equal strata of the total priority.

        Its importance weight is probability ** -beta, divided by the batch's largest weight.
        """
        self._apply_pending_updates()
        if not (total := self._tree.total):
            return None
        count, initial_beta = self.settings.batch_size, self.settings.importance_start
        beta = initial_beta + (1 - initial_beta) * self.settings.get_anneal_fraction(step)
        indices = self._tree.query((np.arange(count) + rng.random(count)) * (total / count))
        batch, priorities = buffer.get_batch(indices), self._tree.leaves[indices]
        mask = batch.weights.reshape(count, -1)
        self._pending_samples.append((indices, mask))
        importance_weights = ((priorities.min() / priorities) ** beta).astype(np.float32)
        return batch._replace(weights=(mask * importance_weights[:, None]).ravel())

    def on_validity_change(self, index: Any, is_valid: Any) -> None:
        self._pending_validity.update(np.broadcast(index, is_valid))

    def update_priorities(self, td_errors: Any) -> None:
        self._pending_errors.append(td_errors)

    def _apply_pending_updates(self) -> None:
        for error_batches in self._pending_errors:
            batch_shape = self._pending_samples[0][1].shape
            for td_errors in np.asarray(error_batches).reshape(-1, *batch_shape):
                indices, mask = self._pending_samples.pop(0)
                mean_errors = (np.abs(td_errors) * mask).sum(1, np.float64) / mask.sum(1)
                if np.isfinite(mean_errors).all():  # Otherwise the loss is about to stop the run.
                    alpha = self.settings.priority_exponent
                    priorities = (mean_errors + _PRIORITY_EPSILON) ** alpha
                    self._tree.set(indices, priorities)
                    self._max_priority = max(self._max_priority, float(priorities.max()))
        self._pending_errors.clear()
        if self._pending_validity:  # Last, because a sample may have been overwritten since.
            indices, is_valid = map(np.array, zip(*self._pending_validity.items(), strict=True))
            self._tree.set(indices, self._max_priority * is_valid)
            self._pending_validity.clear()

    def get_state(self) -> dict[str, Any]:
        self._apply_pending_updates()
        return {"leaves": self._tree.leaves, "highest": self._max_priority}

    def set_state(self, state: dict[str, Any]) -> None:
        self._tree.set_all(state["leaves"])
        self._max_priority = state["highest"]


def create_sampler(settings: Settings) -> Sampler:
    """Return the algorithm's sampler, or the prioritized one with `--prioritized`."""
    if settings.prioritized:
        return PrioritizedSampler(settings)
    sampler: Sampler = pkgutil.resolve_name(settings.algorithm_entry.sampler_class)(settings)
    return sampler
