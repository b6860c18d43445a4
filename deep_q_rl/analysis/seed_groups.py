"""Groups the runs of one experiment, and selects one curve for each of its seeds."""

import itertools
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from deep_q_rl.analysis.continuations import (
    RunChain,
    build_chains,
    get_source_directory,
    join_chain,
)
from deep_q_rl.analysis.hyperparameters import get_group_hyperparameters
from deep_q_rl.analysis.labels import make_labels
from deep_q_rl.analysis.run_metrics import Curve, RunMetrics
from deep_q_rl.analysis.titles import get_method_titles
from deep_q_rl.config import Settings
from deep_q_rl.errors import UserError
from deep_q_rl.utils import formatting


@dataclass(frozen=True)
class SeedGroup:
    """The runs on one game that differ only in their seeds and lengths."""

    label: str
    runs: list[RunMetrics]  # Including the copies of a seed.
    chains: list[RunChain]  # The longest one of each seed.
    experiment_key: Hashable  # Equal for the groups that differ only in their game.

    @cached_property
    def seeds(self) -> list[RunMetrics]:
        """One run per seed, joined with its continuations."""
        return [join_chain(chain) for chain in self.chains]

    @property
    def first_run(self) -> RunMetrics:
        return self.chains[0][0]

    @property
    def last_eval_step(self) -> float:
        """The step of the longest seed's last evaluation, or 0 if there is none."""
        return max((curve.x[-1] for curve in self.get_curves("eval_score")), default=0)

    def format_label(self, seed_counts: Collection[int]) -> str:
        """Return the label with the range of `seed_counts`, the seeds behind each plotted point."""
        minimum, maximum = min(seed_counts), max(seed_counts)
        count_text = f"{minimum}\N{EN DASH}{maximum}" if minimum < maximum else maximum
        return self.label if maximum == 1 else f"{self.label} ({count_text} seeds)"

    @property
    def continuation_steps(self) -> list[int]:
        """The steps at which any seed continued from a saved network, in ascending order."""
        return sorted({step for seed in self.seeds for step in seed.continuation_steps})

    def get_curves(self, metric: str) -> list[Curve]:
        """Return each seed's curve in the RunMetrics field `metric`, omitting empty curves."""
        return [curve for seed in self.seeds if len((curve := getattr(seed, metric)).x)]


def group_seeds(runs: Sequence[RunMetrics], labels: Sequence[str] = ()) -> list[SeedGroup]:
    """Partition `runs` into seed groups, sorted by ROM and then by network.

    `labels` replace the default labels. There is either one per group, in the order of the
    groups' first runs, or one per run, and then runs with different labels share no group.
    """
    labels = [formatting.sanitize_text(label) for label in labels]
    if not all(label.strip() for label in labels):
        raise UserError("--label must not be empty")
    groups = _partition_runs(runs)
    if len(labels) == len(groups):
        groups = [replace(group, label=label) for group, label in zip(groups, labels, strict=True)]
    elif len(labels) == len(runs):
        groups = []
        for label in dict.fromkeys(labels):
            members = _partition_runs(
                [run for run, text in zip(runs, labels, strict=True) if text == label]
            )
            is_ambiguous = len(members) > len({group.first_run.rom for group in members})
            groups += [
                replace(group, label=f"{label}: {group.label}" if is_ambiguous else label)
                for group in members
            ]
    elif labels:
        raise UserError(
            f"--label is given {formatting.pluralize(len(labels), 'time')}; pass it once per run "
            f"({len(runs)}), or once per group ({len(groups)}) in this order: "
            f"{'; '.join(group.label for group in groups)}"
        )
    return sorted(groups, key=lambda group: _get_sort_key(group.first_run))


def _partition_runs(runs: Sequence[RunMetrics]) -> list[SeedGroup]:
    """Return the groups with their default labels, in the order of their first runs."""
    all_chains = build_chains(runs)
    experiment_keys = _get_experiment_keys([chain[0] for chain in all_chains], runs)
    chains_by_key: dict[tuple[str, Hashable], list[RunChain]] = {}
    for chain, key in zip(all_chains, experiment_keys, strict=True):
        chains_by_key.setdefault((chain[0].rom, key), []).append(chain)
    groups = [
        SeedGroup("", [chain[-1] for chain in chains], _select_longest_chains(chains), key)
        for (_, key), chains in chains_by_key.items()
    ]
    labels = make_labels(
        [group.first_run for group in groups], [len(group.chains) for group in groups]
    )
    return [replace(group, label=label) for group, label in zip(groups, labels, strict=True)]


def _get_experiment_values(settings: Settings) -> dict[str, Any]:
    return get_group_hyperparameters(settings) | {"rom": None}


def _get_experiment_keys(
    runs: Sequence[RunMetrics], all_runs: Sequence[RunMetrics]
) -> list[Hashable]:
    """Return a key per run, which is equal for runs that differ only in game, seed and lengths.

    `runs` are the first runs of chains, so a continuation among them is not joined to its source.
    It is not a sample of training from scratch: its key also has the hyperparameters of that
    source, or an empty tuple if the source is not in `all_runs`.
    """
    keys: list[Hashable] = []
    aliases: dict[Hashable, Hashable] = {}
    runs_by_path = {run.path: run for run in all_runs}
    for run in runs:
        if run.settings:
            values = _get_experiment_values(run.settings)
            if run.continuation_steps:
                source = runs_by_path.get(get_source_directory(run.settings))
                source_values = (
                    source and source.settings and _get_experiment_values(source.settings)
                )
                values["source"] = tuple((source_values or {}).values())
            keys.append(tuple(values.values()))
            # Resuming with more --epochs keeps anneal_steps, which then is no longer the default.
            resumed_values = values | {"anneal_steps": run.settings.anneal_steps}
            if values["anneal_steps"] is None:
                aliases[tuple(resumed_values.values())] = keys[-1]
        elif run.rom and run.network and run.trunk:
            keys.append((run.network, run.trunk, run.is_epoch_length_assumed))
        else:
            keys.append(run.name)
    return [aliases.get(key, key) for key in keys]


def _select_longest_chains(chains: Sequence[RunChain]) -> list[RunChain]:
    """Return the longest chain of each seed, preferring one that has evaluations."""
    chains_by_seed: dict[Hashable, list[RunChain]] = {}
    for chain in chains:
        chains_by_seed.setdefault(_get_seed_key(chain[0]), []).append(chain)

    def get_rank(chain: RunChain) -> tuple[bool, int, int]:
        evaluation_count = sum(len(run.eval_score.x) for run in chain)
        return evaluation_count > 0, chain[-1].end_step - chain[0].start_step, evaluation_count

    return [max(copies, key=get_rank) for copies in chains_by_seed.values()]


def _get_seed_key(run: RunMetrics) -> Hashable:
    """Return the seed. The 2015 program recorded none, but equal seeds log equal evaluations."""
    if run.settings:
        return run.settings.seed
    return (run.eval_score.y[0], run.mean_q.y[0]) if len(run.mean_q.y) else run.name


def _get_sort_key(run: RunMetrics) -> tuple[str, bool, int, str]:
    """Order networks as the registries do, then others by name, then unspecified ones."""
    ranks = {method: rank for rank, method in enumerate(get_method_titles())}
    return run.rom, not run.network, ranks.get(run.network, len(ranks)), run.network


def group_by_game(groups: Sequence[SeedGroup]) -> dict[str, list[SeedGroup]]:
    """Index `groups` by ROM id. They must be sorted by ROM, as `group_seeds` returns them."""
    return {
        rom: list(members)
        for rom, members in itertools.groupby(groups, lambda group: group.first_run.rom)
    }


def list_duplicate_warnings(groups: Sequence[SeedGroup]) -> list[str]:
    """Return a warning that names the runs that repeat another run's seed, if there are any."""
    counted_names = {run.name for group in groups for chain in group.chains for run in chain}
    names = [run.name for group in groups for run in group.runs if run.name not in counted_names]
    if not names:
        return []
    return [f"Each seed counts once, by its longest run, so the curves omit: {', '.join(names)}"]
