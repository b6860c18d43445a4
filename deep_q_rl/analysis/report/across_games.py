"""Aggregates the human-normalized scores of each experiment over its games and seeds."""

from collections.abc import Hashable, Sequence

import numpy as np

from deep_q_rl.analysis.report.claims import compute_final_score, select_seeds
from deep_q_rl.analysis.report.document import Table
from deep_q_rl.analysis.run_metrics import RunMetrics
from deep_q_rl.analysis.seed_groups import SeedGroup
from deep_q_rl.reference.human import BASELINES, compute_human_normalized_score
from deep_q_rl.utils.formatting import format_game_title
from deep_q_rl.utils.statistics import bootstrap_interquartile_mean

DEFINITION = (
    "The interquartile mean of the human-normalized final scores of all games and seeds, with its "
    "95% bootstrap interval (Agarwal et al., 2021). A final score is the mean evaluation score "
    "over the last third of the steps that every game reached. Rows are comparable only if their "
    "games and steps are equal. Seeds are resampled within each game; if a game has only one seed, "
    "all scores are resampled together, so the interval includes the variance between games."
)


def build_table(groups: Sequence[SeedGroup]) -> Table:
    """Tabulate each experiment that was evaluated on several games with a human baseline."""
    groups_by_experiment: dict[Hashable, list[SeedGroup]] = {}
    for group in groups:
        if group.first_run.rom in BASELINES and group.get_curves("eval_score"):
            groups_by_experiment.setdefault(group.experiment_key, []).append(group)
    experiments = []
    for members in groups_by_experiment.values():
        if len({group.first_run.rom for group in members}) == len(members):
            experiments.append(members)
        else:  # Labels have split a game's runs, so they also decide which groups belong together.
            labels = dict.fromkeys(group.label for group in members)
            experiments += [[group for group in members if group.label == text] for text in labels]
    rows = filter(None, map(_format_row, experiments))
    header = ["Group", "Games (seeds)", "Steps", "Human-normalized score", "95% interval"]
    return Table(header, list(rows), (2, 3, 4))


def _format_row(groups: Sequence[SeedGroup]) -> list[str] | None:
    """Return the row of one experiment, or None if fewer than two games have common steps."""
    seeds_by_rom = {
        group.first_run.rom: [seed for seed in group.seeds if len(seed.eval_score.x)]
        for group in groups
    }
    last_steps = [max(seed.eval_score.x[-1] for seed in seeds) for seeds in seeds_by_rom.values()]
    max_step, seeds_by_rom = select_seeds(seeds_by_rom, min(last_steps))
    scores_by_rom = {
        rom: scores
        for rom, seeds in seeds_by_rom.items()
        if (scores := _compute_normalized_scores(seeds, max_step))
    }
    if len(scores_by_rom) < 2:
        return None
    strata = list(scores_by_rom.values())
    is_stratified = min(map(len, strata)) > 1
    center, lower, upper = bootstrap_interquartile_mean(
        strata if is_stratified else [np.concatenate(strata)]
    )
    return [
        " / ".join(dict.fromkeys(group.label for group in groups)),
        ", ".join(
            f"{format_game_title(rom)} ({len(scores)})" for rom, scores in scores_by_rom.items()
        ),
        f"{max_step:,.0f}",
        f"{center:,.1%}",
        f"{lower:,.1%} to {upper:,.1%}",
    ]


def _compute_normalized_scores(seeds: Sequence[RunMetrics], max_step: float) -> list[float]:
    """Return the human-normalized final score of each seed that was evaluated by `max_step`."""
    scores = (
        compute_human_normalized_score(seed.rom, compute_final_score(seed.eval_score, max_step))
        for seed in seeds
        if seed.eval_score.x[0] <= max_step
    )
    return [score.normalized for score in scores if score]
