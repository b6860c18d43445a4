"""The page's title, and each claim's verdict with its two numbers."""

from collections.abc import Sequence

from deep_q_rl.analysis.report import claims, flicker_claim
from deep_q_rl.analysis.report.claims import AGREES, DISAGREES, UNDECIDED, Claim, PairResult
from deep_q_rl.analysis.report.document import ClaimList, ClaimSummary
from deep_q_rl.analysis.seed_groups import SeedGroup
from deep_q_rl.analysis.titles import format_method_title, format_step_count
from deep_q_rl.evaluation.flicker_table import FlickerSeries
from deep_q_rl.utils.statistics import estimate_over_seeds

_REPORT_TITLE = "Playing Games with Deep Reinforcement Learning"


def build_claim_list(
    groups: Sequence[SeedGroup], flicker_series: Sequence[FlickerSeries]
) -> ClaimList:
    """Summarize the claims that the report measured, followed by its claim about flicker."""
    summaries = [_summarize_claim(claim, groups) for claim in claims.CLAIMS]
    return ClaimList([*summaries, flicker_claim.summarize_claim(flicker_series)])


def format_title(claim_list: ClaimList) -> str:
    """Say "reproduced" only if each claim that the report measured agrees, and none disagrees."""
    *measured_verdicts, flicker_verdict = (claim.verdict for claim in claim_list.claims)
    is_reproduced = set(measured_verdicts) == {AGREES} and flicker_verdict != DISAGREES
    return f"{_REPORT_TITLE}{', reproduced' if is_reproduced else ': our runs beside the report'}"


def _summarize_claim(claim: Claim, groups: Sequence[SeedGroup]) -> ClaimSummary:
    result = claims.evaluate_claim(claim, groups)
    pairs = [pair for pair in result.pairs if pair.has_values]
    if not pairs:
        found_networks = {network for pair in result.pairs for network in pair.samples}
        titles = [
            format_method_title(name) for name in claim.networks if name not in found_networks
        ]
        evidence = f"No eligible {' or '.join(titles)} run has an evaluation yet."
        return ClaimSummary(
            claim.statement, result.verdict, evidence if titles else "Too few evaluations so far."
        )
    pair = min(pairs, key=lambda pair: _get_priority(claim, pair))
    values = ", ".join(
        f"{format_method_title(network)} {claim.value_format.format(value)}"
        for network, value in _get_centers(pair).items()
    )
    evidence = f"{claim.metric_name} at {format_step_count(pair.max_step)} steps: {values}."
    if result.verdict == claims.AGREES_IN_PART:
        titles = [other.title for other in result.pairs if other.verdict == UNDECIDED]
        evidence += f" Undecided: {'; '.join(titles)}."
    elif pair.verdict == UNDECIDED:
        is_short = pair.max_step < claims.MIN_STEPS
        minimum = format_step_count(claims.MIN_STEPS)
        evidence += f" A verdict needs {minimum}." if is_short else " Seeds vary too much."
    return ClaimSummary(claim.statement, result.verdict, evidence)


def _get_centers(pair: PairResult) -> dict[str, float]:
    """Return the metric of both networks by name, the higher first."""
    centers = {
        network: estimate_over_seeds(samples.values).center
        for network, samples in pair.samples.items()
    }
    return dict(sorted(centers.items(), key=lambda item: -item[1]))


def _get_priority(claim: Claim, pair: PairResult) -> tuple[int, float]:
    """Rank first the decided pair that is least favorable to `claim`, or else the longest pair."""
    if pair.verdict == UNDECIDED:
        return 2, -pair.max_step
    centers = _get_centers(pair)
    margin = min(
        centers[left] - claim.factor * centers[right]
        for left, right in claim.network_pairs
        if {left, right} == set(pair.networks)
    )
    return int(pair.verdict == AGREES), margin / (max(map(abs, centers.values())) or 1)
