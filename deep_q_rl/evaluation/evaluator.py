"""Evaluates a policy over full games, in parallel, with the scores of a sequential evaluation."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Generator, Iterator

from deep_q_rl.agents.actor import Actor
from deep_q_rl.envs.atari_env import AtariEnv, GameStats, ResetResult, StepResult
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.envs.vector_env import SubprocVectorEnv, SyncVectorEnv
from deep_q_rl.evaluation.protocols import EVAL_EPSILON
from deep_q_rl.networks.inference import InferenceFunction
from deep_q_rl.utils.seeding import SeedStream, derive_seed

_ENVS_PER_WORKER = 8
_MIN_STEPS_PER_WORKER = 4000
_SCHEDULING_INTERVAL = 100  # Iterations. Scheduling is linear in the number of games.
_INITIAL_LENGTH_ESTIMATE = 1500  # Steps per game, until one has finished.


def derive_game_seed(seed: int, game_index: int) -> int:
    """Return the seed of the env and the actor for game `game_index` of an evaluation."""
    return derive_seed(seed, SeedStream.EVALUATION_GAME, game_index)


class Evaluator:
    """Plays at least `games` games, and finishes every game that starts within `steps` steps.

    Game n depends only on `seed` and n, and is included if a sequential evaluation would include
    it. The scores therefore do not depend on the number of parallel envs.

    `finished_games` maps a game index to its stats. Restoring it resumes an interrupted evaluation.
    """

    def __init__(
        self,
        policy: InferenceFunction,
        seed: int,
        steps: int = 0,
        games: int = 0,
        epsilon: float = EVAL_EPSILON,
    ) -> None:
        self._policy, self._seed, self._epsilon = policy, seed, epsilon
        self._step_budget, self._min_games = steps, games
        self.finished_games: dict[int, GameStats] = {}
        # Both describe only the games in progress.
        self._game_by_env: dict[int, int] = {}
        self._steps_by_game: dict[int, int] = {}

    @property
    def steps_played(self) -> int:
        """The total length of the finished games and the games in progress."""
        finished_steps = sum(game.steps for game in self.finished_games.values())
        return finished_steps + sum(self._steps_by_game.values())

    def get_completed_games(self) -> list[GameStats] | None:
        """Return the included games by index, or None while one of them is unfinished."""
        games = []
        for game_index in self._iterate_included_games(min_length=0):
            if game_index not in self.finished_games:
                return None
            games.append(self.finished_games[game_index])
        return games

    def run(self, env_config: EnvConfig, max_workers: int) -> Generator[None, None, None]:
        """Create the envs and run `iterate_steps`. A lost life does not end an episode."""
        env_config = dataclasses.replace(env_config, death_ends_episode=False)
        worker_limit = max(self._min_games, self._step_budget // _MIN_STEPS_PER_WORKER)
        num_workers = min(max_workers, worker_limit)
        num_envs = max(1, num_workers * _ENVS_PER_WORKER)
        env_fn = functools.partial(AtariEnv, env_config)
        vector_env = (
            SubprocVectorEnv(env_fn, num_envs, num_workers)
            if num_workers > 1
            else SyncVectorEnv(env_fn)
        )
        with contextlib.closing(vector_env):
            yield from self.iterate_steps(vector_env, num_envs)

    def iterate_steps(self, vector_env: SyncVectorEnv, num_envs: int) -> Iterator[None]:
        """Play the unfinished games on `num_envs` envs, yielding after each batch of requests.

        Two groups of envs alternate, so that one's emulation overlaps the other's inference.
        """
        self._game_by_env, self._steps_by_game = {}, {}
        env_groups = range(num_envs // 2), range(num_envs // 2, num_envs)
        groups = [
            (env_group, Actor(self._policy, len(env_group)))
            for env_group in env_groups
            if env_group
        ]
        for _ in groups:
            vector_env.call_async({})
        for iteration, (env_group, actor) in enumerate(itertools.cycle(groups)):
            finished_count = len(self.finished_games)
            for env_index, result in vector_env.call_wait().items():
                self._record_result(env_index, result, actor, env_group.index(env_index))
            has_game_finished = len(self.finished_games) > finished_count
            should_schedule = has_game_finished or iteration % _SCHEDULING_INTERVAL < len(groups)
            if should_schedule:
                if self.get_completed_games() is not None:
                    return
                self._cancel_excluded_games(env_group)
            requests = self._make_step_requests(env_group, actor)
            if should_schedule:
                requests |= self._start_games(env_group, actor)
            vector_env.call_async(requests)
            yield

    def _iterate_included_games(self, min_length: int) -> Iterator[int]:
        """Yield the indices of the games that a sequential evaluation would include.

        An unfinished game is assumed to last max(its steps so far, `min_length`) steps. With
        `min_length=0` this yields every game that can still be included, and may not terminate.
        """
        game_index = start_step = 0
        while game_index < self._min_games or start_step < self._step_budget:
            yield game_index
            if game_index in self.finished_games:
                start_step += self.finished_games[game_index].steps
            else:
                start_step += max(self._steps_by_game.get(game_index, 0), min_length)
            game_index += 1

    def _cancel_excluded_games(self, env_group: range) -> None:
        """Cancel the games in `env_group` that are certain to start after the step budget."""
        game_count = max(self._steps_by_game, default=-1) + 1
        candidates = set(itertools.islice(self._iterate_included_games(min_length=0), game_count))
        for env_index in self._game_by_env.keys() & env_group:
            if self._game_by_env[env_index] not in candidates:
                self._release_env(env_index)

    def _start_games(self, env_group: range, actor: Actor) -> dict[int, tuple[str, int]]:
        """Assign idle envs the next games that are likely to be included. Return their requests."""
        lengths = [game.steps for game in self.finished_games.values()]
        mean_length = round(sum(lengths) / len(lengths)) if lengths else _INITIAL_LENGTH_ESTIMATE
        idle_envs = [env_index for env_index in env_group if env_index not in self._game_by_env]
        unstarted_games = (
            game_index
            for game_index in self._iterate_included_games(mean_length)
            if game_index not in self.finished_games and game_index not in self._steps_by_game
        )
        requests = {}
        for env_index, game_index in zip(idle_envs, unstarted_games, strict=False):
            self._game_by_env[env_index], self._steps_by_game[game_index] = game_index, 0
            game_seed = derive_game_seed(self._seed, game_index)
            actor.seed(env_group.index(env_index), game_seed)
            requests[env_index] = "reset", game_seed
        return requests

    def _make_step_requests(self, env_group: range, actor: Actor) -> dict[int, tuple[str, int]]:
        """Select an action for each game in progress in `env_group`."""
        env_indices = [env_index for env_index in env_group if env_index in self._game_by_env]
        if not env_indices:
            return {}
        actions = actor.select_actions(list(map(env_group.index, env_indices)), self._epsilon)
        self._policy.backend.park_threads()
        return {index: ("step", action) for index, action in zip(env_indices, actions, strict=True)}

    def _record_result(
        self, env_index: int, result: ResetResult | StepResult, actor: Actor, index_in_group: int
    ) -> None:
        if isinstance(result, ResetResult):
            actor.begin_episode(index_in_group, result.frame)
            return
        actor.push_frame(index_in_group, result.frame)
        game_index = self._game_by_env[env_index]
        self._steps_by_game[game_index] += 1
        if result.game_stats:
            self.finished_games[game_index] = result.game_stats
            self._release_env(env_index)

    def _release_env(self, env_index: int) -> None:
        del self._steps_by_game[self._game_by_env.pop(env_index)]
