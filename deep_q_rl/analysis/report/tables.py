"""Builds the page's tables."""

from collections.abc import Collection, Sequence

import numpy as np

from deep_q_rl.analysis.aggregation import sample_curves
from deep_q_rl.analysis.report.claims import Claim, ClaimResult
from deep_q_rl.analysis.report.differences import diff_settings
from deep_q_rl.analysis.report.document import Table
from deep_q_rl.analysis.report.plateau import find_plateau_step
from deep_q_rl.analysis.run_metrics import RunMetrics
from deep_q_rl.analysis.seed_groups import SeedGroup
from deep_q_rl.analysis.titles import format_method_title, format_network_title
from deep_q_rl.reference import report
from deep_q_rl.reference.human import BASELINES, compute_human_normalized_score
from deep_q_rl.reference.published import get_published_scores
from deep_q_rl.utils.formatting import (
    MISSING_VALUE,
    format_duration,
    format_game_title,
    format_score,
    pluralize,
    sanitize_text,
)
from deep_q_rl.utils.statistics import compute_mean_confidence_interval, estimate_over_seeds

_MAX_LISTED_EVALUATIONS = 16


def build_coverage_table(groups: Sequence[SeedGroup]) -> Table:
    """Tabulate the longest run without DQN extensions for each of the report's six experiments.

    A run and its continuations count as one run, and so do copies of a seed.
    """
    seeds = (seed for group in groups for seed in group.seeds)
    runs = [run for run in seeds if not (run.settings and run.settings.uses_extensions)]

    def format_cell(rom: str, network: str) -> str:
        step_counts = [run.end_step for run in runs if (run.rom, run.network) == (rom, network)]
        if not step_counts:
            return "no run"
        fraction = max(step_counts) / (report.NUM_EPOCHS * report.STEPS_PER_EPOCH)
        text = f"{max(step_counts):,} steps ({fraction:.1%})"
        return text if len(step_counts) == 1 else f"{text}, longest of {len(step_counts)} runs"

    return Table(
        ["Network", *map(format_game_title, report.GAMES)],
        [
            [format_method_title(network), *(format_cell(rom, network) for rom in report.GAMES)]
            for network in report.NETWORKS
        ],
    )


def build_score_table(rom: str, groups: Sequence[SeedGroup]) -> Table:
    """Tabulate the evaluation scores of `groups` and of the report, by training step.

    There is a row per epoch of the report and per evaluation of `groups`. If the evaluations
    exceed _MAX_LISTED_EVALUATIONS, only the last one of each group gets a row.
    """
    report_runs = [run for run in report.RUNS if run.rom == rom]
    groups = [group for group in groups if group.get_curves("eval_score")]
    curves_by_group = [group.get_curves("eval_score") for group in groups]
    last_steps = [max(curve.x[-1] for curve in curves) for curves in curves_by_group]
    last_report_epochs = [max(run.scores) for run in report_runs]
    last_epoch = max([0, *last_report_epochs, *np.divide(last_steps, report.STEPS_PER_EPOCH)])
    epochs = range(1, int(min(last_epoch, report.NUM_EPOCHS)) + 1)
    eval_steps = {step for curves in curves_by_group for curve in curves for step in curve.x}
    listed_steps = eval_steps if len(eval_steps) <= _MAX_LISTED_EVALUATIONS else last_steps
    rows = []
    for step in sorted({*listed_steps, *(epoch * report.STEPS_PER_EPOCH for epoch in epochs)}):
        epoch, remainder = divmod(int(step), report.STEPS_PER_EPOCH)
        report_scores = (None if remainder else run.scores.get(epoch) for run in report_runs)
        rows.append(
            [
                f"{step:,.0f}",
                *(format_score_at_step(group, step) for group in groups),
                *(MISSING_VALUE if y is None else format_score(y) for y in report_scores),
            ]
        )
    header = ["Steps", *(f"Ours: {group.label}" for group in groups)]
    header += [f"The report's {format_method_title(run.network)}" for run in report_runs]
    return Table(header, rows, range(len(header)))


def format_score_at_step(group: SeedGroup, step: float) -> str:
    """Format the group's evaluation score at `step`, with ≈ if any seed's is interpolated."""
    curves = group.get_curves("eval_score")
    (scores,) = sample_curves(curves, np.array([step]))
    if not len(scores := scores[~np.isnan(scores)]):
        return MISSING_VALUE
    text = format_over_seeds(scores, show_count=len(curves) > 1)
    is_interpolated = sum(step in curve.x for curve in curves) < len(scores)
    return f"≈ {text}" if is_interpolated else text


def format_over_seeds(values: Collection[float], show_count: bool = False) -> str:
    """Format `estimate_over_seeds(values)`, as in "20.0 (10.0 to 30.0; 3 seeds)".

    A NaN among `values` gives MISSING_VALUE.
    """
    center, lower, upper = estimate_over_seeds(list(values))
    if np.isnan(list(values)).any():
        return MISSING_VALUE
    details = [f"{format_score(lower)} to {format_score(upper)}"] if len(values) > 1 else []
    details += [pluralize(len(values), "seed")] if show_count else []
    return f"{format_score(center)} ({'; '.join(details)})" if details else format_score(center)


def build_evidence_table(claim: Claim, result: ClaimResult) -> Table:
    """Tabulate the claim's metric for both networks of each comparison, with the seeds used."""
    rows = [
        [
            pair.title,
            f"{pair.max_step:,.0f}",
            group.label,
            format_over_seeds(values),
            ", ".join(str(seed.settings.seed) if seed.settings else seed.name for seed in seeds),
        ]
        for pair in result.pairs
        if len(pair.samples) == len(pair.networks)
        for group, seeds, values in pair.samples.values()
    ]
    metric_header = claim.metric_name + ", %" * claim.value_format.endswith("%")
    return Table(["Comparison", "Steps", "Network", metric_header, "Seeds"], rows, (1, 3))


def build_metrics_table(groups: Sequence[SeedGroup]) -> Table:
    """Tabulate each run's last and best scores, human-relative scores and training times."""
    header = ["Run", "Group", "Steps", "Average episode reward", "Best evaluation"]
    header += ["Agent / human", "Human-normalized", "Training time", "Time to plateau"]
    rows = [
        [
            run.name,
            group.label,
            f"{run.start_step:,} to {run.end_step:,}" if run.start_step else f"{run.steps:,}",
            *_format_score_cells(run),
            *_format_time_cells(run),
        ]
        for group in groups
        for run in group.runs
    ]
    return Table(header, rows, range(2, len(header)))


def _format_score_cells(run: RunMetrics) -> list[str]:
    if not len(scores := run.eval_score.y):
        return ["no evaluation yet", MISSING_VALUE, MISSING_VALUE, MISSING_VALUE]
    half_width = (
        compute_mean_confidence_interval(run.last_eval_scores)[1] if run.last_eval_scores else None
    )
    cells = [format_score(scores[-1], half_width), format_score(scores.max())]
    if (relative_score := compute_human_normalized_score(run.rom, scores[-1])) is None:
        return [*cells, MISSING_VALUE, MISSING_VALUE]
    # Dividing by a negative human score would give a worse agent a higher ratio.
    ratio = f"{relative_score.ratio:,.1%}" if BASELINES[run.rom].human > 0 else MISSING_VALUE
    return [*cells, ratio, f"{relative_score.normalized:,.1%}"]


def _format_time_cells(run: RunMetrics) -> list[str]:
    total_time = "not logged" if run.seconds is None else format_duration(run.seconds)
    if isinstance(plateau_step := find_plateau_step(run.eval_score), str):
        return [total_time, plateau_step]
    if not len(run.eval_seconds.x):
        return [total_time, f"{plateau_step:,.0f} steps"]
    plateau_time = format_duration(np.interp(plateau_step, *run.eval_seconds))
    return [total_time, f"{plateau_time}, {plateau_step:,.0f} steps"]


def build_settings_table(runs: Sequence[RunMetrics]) -> Table:
    """Tabulate each run's differences from the report, its seed and its hardware."""
    rows = []
    for run in runs:
        differences, seed = "Unknown: the run has no settings.json.", MISSING_VALUE
        if run.settings:
            lines = (
                f"{flag} {run_value} (report: {report_value})"
                for flag, run_value, report_value in diff_settings(run.settings)
            )
            differences, seed = ";\n".join(lines) or "None.", str(run.settings.seed)
        hardware = dict.fromkeys(
            sanitize_text(f"{segment.get('backend')}, {segment.get('processor')}")
            for segment in run.segments
        )
        title = f"{format_game_title(run.rom)}; {format_network_title(run.network, run.trunk)}"
        rows.append([run.name, title, differences, seed, "; ".join(hardware) or MISSING_VALUE])
    return Table(["Run", "Game and network", "Differences", "Seed", "Hardware"], rows, (3,))


def build_published_table(rom: str) -> Table:
    """Tabulate the published scores on `rom`, then its random and human baselines."""
    rows = [
        [method.name, format_score(score), method.budget, method.protocol, method.source]
        for method, score in get_published_scores(rom)
    ]
    if rom in BASELINES:
        rows += [
            [name, format_score(score), MISSING_VALUE, "No-op starts", "Wang et al. 2016, Table 2"]
            for name, score in zip(("Random policy", "Human"), BASELINES[rom], strict=True)
        ]
    return Table(["Method", "Score", "Training budget", "Protocol", "Source"], rows, (1,))
