"""Evaluates the report's claims on a set of runs."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from deep_q_rl.analysis.hyperparameters import get_group_hyperparameters
from deep_q_rl.analysis.report.differences import RECURRENT_NOTE, count_preset_differences
from deep_q_rl.analysis.run_metrics import Curve, RunMetrics
from deep_q_rl.analysis.seed_groups import SeedGroup, group_seeds
from deep_q_rl.analysis.titles import format_method_title, format_network_title, has_known_trunk
from deep_q_rl.config.schema import to_flag_name
from deep_q_rl.networks.spec import TRUNKS
from deep_q_rl.reference import report
from deep_q_rl.utils.statistics import estimate_over_seeds

AGREES, DISAGREES, UNDECIDED = "agrees", "disagrees", "not enough data"
AGREES_IN_PART = "agrees in part"
MIN_STEPS = 5 * report.STEPS_PER_EPOCH
_MIN_SEED_LENGTH_FRACTION = 0.9
_FIELDS_ALLOWED_TO_DIFFER = ("network", "trunk", "phi_length")

GENERAL_CRITERIA = (
    "The report gives no thresholds, so this page defines its own criteria. Each pair of networks "
    "is compared over the steps that those two reached, up to the report's "
    f"{report.NUM_EPOCHS} epochs. A seed that covers less than {_MIN_SEED_LENGTH_FRACTION:.0%} of "
    "those steps is omitted, and the comparison ends where the shortest other seed does. A verdict "
    f"requires both networks to have trained from scratch for {MIN_STEPS:,} steps, in epochs of at "
    f"most {report.STEPS_PER_EPOCH:,}, because early rankings are unreliable. With several seeds, "
    "it must hold over the whole uncertainty of the difference: the root sum of squares of the "
    "distances to the bounds in parentheses. A claim agrees if every pair does, and disagrees if "
    "any pair does. It agrees in part if some pairs agree and the others lack data."
)


def compute_final_score(scores: Curve, max_step: float) -> float:
    """Return the mean evaluation score over the last third of the steps up to `max_step`.

    If no evaluation falls in that range, interpolate the score at `max_step`.
    """
    final_scores = scores.y[(scores.x > max_step * 2 / 3) & (scores.x <= max_step)]
    return float(final_scores.mean() if len(final_scores) else np.interp(max_step, *scores))


def compute_mean_score_drop(scores: Curve, max_step: float) -> float:
    """Return 100 * mean(max(s[i] - s[i + 1], 0)) / mean(|s|), or NaN for fewer than two epochs.

    s is the score, interpolated at each of the report's epochs up to `max_step`.
    """
    epochs = np.arange(1, max_step // report.STEPS_PER_EPOCH + 1)
    epoch_scores = np.interp(epochs * report.STEPS_PER_EPOCH, *scores)
    if len(epoch_scores) < 2:
        return np.nan
    drops = np.maximum(-np.diff(epoch_scores), 0)
    return float(100 * drops.mean() / np.abs(epoch_scores).mean()) if drops.any() else 0.0


class Claim(NamedTuple):
    """A claim holds if `compare_fn(metric(a), factor * metric(b))` for all `network_pairs`."""

    statement: str
    criterion: str
    rom: str
    metric_fn: Callable[[Curve, float], float]
    metric_name: str
    network_pairs: tuple[tuple[str, str], ...]
    compare_fn: Callable[[float, float], bool] = operator.gt
    factor: float = 1
    value_format: str = "{:,.0f}"

    @property
    def networks(self) -> list[str]:
        """The networks in `network_pairs`, in the report's order."""
        return [
            name for name in report.NETWORKS if any(name in pair for pair in self.network_pairs)
        ]


_FINAL_SCORE_DEFINITION = (
    "The final score is the mean evaluation score over the last third of the steps compared."
)
CLAIMS = (
    Claim(
        "The three networks tie on Breakout",
        f"The lowest final score is at least 80% of the highest. {_FINAL_SCORE_DEFINITION}",
        "breakout",
        compute_final_score,
        "Final score",
        tuple(itertools.permutations(report.NETWORKS, 2)),
        operator.ge,
        0.8,
    ),
    Claim(
        "Dueling leads on Seaquest",
        f"Its final score is more than 10% above each of the others'. {_FINAL_SCORE_DEFINITION}",
        "seaquest",
        compute_final_score,
        "Final score",
        (("dueling", "dqn"), ("dueling", "recurrent")),
        factor=1.1,
    ),
    Claim(
        "Recurrent is steadier than DQN on Seaquest",
        "Its mean score drop is smaller. This is the mean decrease in evaluation score per "
        f"{report.STEPS_PER_EPOCH:,} steps, counting an increase as 0, as a percentage of the "
        "mean score.",
        "seaquest",
        compute_mean_score_drop,
        "Mean score drop",
        (("dqn", "recurrent"),),
        value_format="{:.1f}%",
    ),
)


class MetricSamples(NamedTuple):
    """The seeds of one network that a comparison uses, and the claim's metric for each seed."""

    group: SeedGroup
    seeds: list[RunMetrics]
    values: list[float]


class PairResult(NamedTuple):
    """The verdict on two networks, over their first `max_step` steps."""

    networks: tuple[str, str]
    verdict: str
    reason: str
    max_step: float
    samples: dict[str, MetricSamples]  # By network. A network with no eligible run is absent.

    @property
    def title(self) -> str:
        return " and ".join(map(format_method_title, self.networks))

    @property
    def has_values(self) -> bool:
        """Whether the metric is defined for every seed of both networks."""
        values = [value for samples in self.samples.values() for value in samples.values]
        return len(self.samples) == len(self.networks) and not np.isnan(values).any()


class ClaimResult(NamedTuple):
    """A verdict of `combine_verdicts`, with the comparisons that it is based on."""

    verdict: str
    pairs: list[PairResult]
    warnings: list[str]

    @property
    def reason(self) -> str:
        return " ".join(f"{pair.title}: {pair.verdict} ({pair.reason})." for pair in self.pairs)


class _Candidate(NamedTuple):
    """A group, and those of its seeds that are eligible for a claim."""

    group: SeedGroup
    seeds: list[RunMetrics]

    @property
    def last_step(self) -> float:
        """The step of the last evaluation of the longest seed."""
        return max(seed.eval_score.x[-1] for seed in self.seeds)


def evaluate_claim(claim: Claim, groups: Sequence[SeedGroup]) -> ClaimResult:
    """Apply GENERAL_CRITERIA and the claim's own criterion to the eligible runs in `groups`."""
    pairs = [
        _evaluate_pair(claim, networks, groups)
        for networks in itertools.combinations(claim.networks, 2)
        if set(networks) in map(set, claim.network_pairs)
    ]
    compared_pairs = [pair for pair in pairs if len(pair.samples) == len(pair.networks)]
    warnings = dict.fromkeys(text for pair in compared_pairs for text in _list_warnings(pair))
    verdict = combine_verdicts([pair.verdict for pair in pairs])
    return ClaimResult(verdict, pairs, list(filter(None, warnings)))


def combine_verdicts(verdicts: Sequence[str]) -> str:
    """Return the verdict on a claim whose independent comparisons have these `verdicts`."""
    return AGREES_IN_PART if set(verdicts) == {AGREES, UNDECIDED} else _conjoin_verdicts(verdicts)


def _conjoin_verdicts(verdicts: Sequence[str]) -> str:
    """Return the verdict on the conjunction of statements with these `verdicts`."""
    return min(verdicts, key=(DISAGREES, UNDECIDED, AGREES).index)


def _evaluate_pair(
    claim: Claim, networks: tuple[str, str], groups: Sequence[SeedGroup]
) -> PairResult:
    candidates = _select_candidates(claim.rom, networks, groups)
    last_steps = [candidate.last_step for candidate in candidates.values()]
    max_step, seeds_by_network = select_seeds(
        {network: candidate.seeds for network, candidate in candidates.items()},
        min([*last_steps, report.NUM_EPOCHS * report.STEPS_PER_EPOCH]),
    )
    samples = {
        network: MetricSamples(
            candidates[network].group,
            seeds,
            [compute_metric(claim.metric_fn, seed, max_step) for seed in seeds],
        )
        for network, seeds in seeds_by_network.items()
    }
    verdict, reason = UNDECIDED, f"compared over the first {max_step:,.0f} steps"
    if missing_networks := [network for network in networks if network not in samples]:
        reason = f"no eligible run of {' or '.join(map(format_method_title, missing_networks))}"
    elif max_step < MIN_STEPS:
        reason += f", of the {MIN_STEPS:,} that a verdict requires"
    else:
        verdict = _conjoin_verdicts(
            [
                _compare_samples(claim, samples[left], samples[right])
                for left, right in claim.network_pairs
                if {left, right} == set(networks)
            ]
        )
        if verdict == UNDECIDED:
            reason += ", but the variance between seeds is too high"
    return PairResult(networks, verdict, reason, max_step, samples)


def select_seeds(
    seeds_by_key: Mapping[str, Sequence[RunMetrics]], max_step: float
) -> tuple[float, dict[str, list[RunMetrics]]]:
    """Omit the seeds whose evaluations end well before `max_step`, which the longest ones reach.

    Return the step, at most `max_step`, that all remaining seeds reached, and those seeds.
    """
    min_step = max(_MIN_SEED_LENGTH_FRACTION * max_step, MIN_STEPS if max_step >= MIN_STEPS else 0)
    selection = {
        key: [seed for seed in seeds if seed.eval_score.x[-1] >= min_step]
        for key, seeds in seeds_by_key.items()
    }
    last_steps = [seed.eval_score.x[-1] for seeds in selection.values() for seed in seeds]
    return min([*last_steps, max_step]), selection


def _compare_samples(claim: Claim, left: MetricSamples, right: MetricSamples) -> str:
    """Return the verdict on `compare_fn(left, factor * right)`, given both uncertainties."""
    left_center, left_lower, left_upper = estimate_over_seeds(left.values)
    right_center, right_lower, right_upper = claim.factor * np.array(
        estimate_over_seeds(right.values)
    )
    difference = left_center - right_center
    lower = difference - math.hypot(left_center - left_lower, right_upper - right_center)
    upper = difference + math.hypot(left_upper - left_center, right_center - right_lower)
    if claim.compare_fn(lower, 0):
        return AGREES
    return UNDECIDED if claim.compare_fn(upper, 0) else DISAGREES


def compute_metric(
    metric_fn: Callable[[Curve, float], float], run: RunMetrics, max_step: float
) -> float:
    """Apply `metric_fn` to the run's scores, or return NaN if they start after `max_step`."""
    return metric_fn(run.eval_score, max_step) if run.eval_score.x[0] <= max_step else np.nan


def build_reference_groups() -> list[SeedGroup]:
    """Wrap the authors' logs as seed groups, to evaluate them separately by the same criteria."""
    groups = []
    for run in report.RUNS:
        epochs, scores = np.array(list(run.scores.items())).T
        metadata = run.rom, run.network, report.LIKELY_TRUNK, report.STEPS_PER_EPOCH
        curve = Curve(epochs * report.STEPS_PER_EPOCH, scores)
        groups += group_seeds([RunMetrics("the authors' log", *metadata, eval_score=curve)])
    return groups


def _is_eligible(run: RunMetrics) -> bool:
    return (
        len(run.eval_score.x) > 0
        and 0 < run.steps_per_epoch <= report.STEPS_PER_EPOCH
        and run.eval_score.x[0] <= MIN_STEPS
        and not run.is_epoch_length_assumed
        and not (run.settings and (run.settings.nn_file or run.settings.uses_extensions))
    )


def select_groups(rom: str, groups: Sequence[SeedGroup]) -> dict[str, SeedGroup]:
    """Return the group that stands for each of the report's networks on `rom`, if it has one."""
    candidates = _select_candidates(rom, report.NETWORKS, groups)
    return {network: candidate.group for network, candidate in candidates.items()}


def _select_candidates(
    rom: str, networks: Sequence[str], groups: Sequence[SeedGroup]
) -> dict[str, _Candidate]:
    """Select one group for each of the `networks` that has an eligible seed.

    In order of priority, prefer: a seed of at least MIN_STEPS, a trunk that the networks share,
    more steps up to MIN_STEPS, the fewest differences from the report preset, more steps, and
    more seeds.
    """
    candidates_by_network: dict[str, list[_Candidate]] = {}
    for network in networks:
        candidates = [
            _Candidate(group, seeds)
            for group in groups
            if (group.first_run.rom, group.first_run.network) == (rom, network)
            and (seeds := list(filter(_is_eligible, group.seeds)))
        ]
        long_candidates = [
            candidate for candidate in candidates if candidate.last_step >= MIN_STEPS
        ]
        if candidates:
            candidates_by_network[network] = long_candidates or candidates
    trunk_sets = [
        {candidate.group.first_run.trunk for candidate in candidates}
        for candidates in candidates_by_network.values()
    ]
    shared_trunks = [trunk for trunk in TRUNKS if all(trunk in trunks for trunks in trunk_sets)]

    def get_last_shared_step(trunk: str) -> float:
        return min(
            max(
                candidate.last_step
                for candidate in candidates
                if candidate.group.first_run.trunk == trunk
            )
            for candidates in candidates_by_network.values()
        )

    def get_sort_key(candidate: _Candidate) -> tuple[float, ...]:
        run, last_step = candidate.seeds[0], candidate.last_step
        return (
            run.trunk != max(shared_trunks, key=get_last_shared_step, default=None),
            -min(last_step, MIN_STEPS),
            count_preset_differences(run.settings) if run.settings else np.inf,
            -last_step,
            -len(candidate.seeds),
        )

    return {
        network: min(candidates, key=get_sort_key)
        for network, candidates in candidates_by_network.items()
    }


def format_trunk_warning(runs: Sequence[RunMetrics]) -> str:
    """Return a warning if the trunks of `runs` differ or are unknown, and else an empty string."""
    runs = [run for run in runs if has_known_trunk(run.network, run.trunk)]
    titles = dict.fromkeys(format_network_title(run.network, run.trunk) for run in runs)
    trunks = {run.trunk for run in runs}
    if len(runs) < 2 or (len(trunks) == 1 and "" not in trunks):
        return ""
    verb = "may differ" if "" in trunks else "differ"
    return f"The trunks {verb} ({'; '.join(titles)}), which alone could explain a score difference."


def _list_warnings(pair: PairResult) -> Iterator[str]:
    """Yield what else could explain the result of `pair`. A warning may be empty."""
    runs = [samples.seeds[0] for samples in pair.samples.values()]
    yield format_trunk_warning(runs)
    if any(run.settings and run.network == "recurrent" for run in runs):
        yield RECURRENT_NOTE
    hyperparameters = [get_group_hyperparameters(run.settings) for run in runs if run.settings]
    if differing_flags := [
        to_flag_name(name)
        for name in (hyperparameters[0] if hyperparameters else ())
        if name not in _FIELDS_ALLOWED_TO_DIFFER
        and len({values[name] for values in hyperparameters}) > 1
    ]:
        yield (
            f"The {pair.title} runs also differ in {', '.join(differing_flags)}, so they do not "
            "compare the architectures alone."
        )
    for network, (group, seeds, _) in pair.samples.items():
        title = format_method_title(network)
        if len(seeds) < len(group.seeds):
            yield (
                f"The comparison over {pair.max_step:,.0f} steps omits "
                f"{len(group.seeds) - len(seeds)} of the {len(group.seeds)} {title} seeds, as too "
                "short or not eligible."
            )
        if len(seeds) == 1 and pair.verdict != UNDECIDED:
            yield "A network with a single seed may owe its rank to variance between seeds."
        for seed in seeds:
            if steps := [f"{step:,}" for step in seed.continuation_steps if step < pair.max_step]:
                yield (
                    f"The run {seed.name} continued from saved weights, with a new optimizer state "
                    f"and a refilled replay buffer, at step {' and '.join(steps)}."
                )
