"""Compares prioritized replay with the report's networks on Seaquest, as its future work asks."""

from collections.abc import Sequence
from dataclasses import replace

from deep_q_rl.analysis.report import claims
from deep_q_rl.analysis.report.document import Table
from deep_q_rl.analysis.report.tables import format_over_seeds
from deep_q_rl.analysis.seed_groups import SeedGroup

ROM = "seaquest"


def select_group(groups: Sequence[SeedGroup]) -> SeedGroup | None:
    """Return the longest Seaquest DQN group whose only extension is prioritized replay."""
    candidates = [
        group
        for group in groups
        if (settings := group.first_run.settings)
        and (settings.rom, settings.method) == (ROM, "dqn")
        and settings.prioritized
        and not (settings.nn_file or replace(settings, prioritized=False).uses_extensions)
        and group.get_curves("eval_score")
    ]
    return max(candidates, key=lambda group: group.last_eval_step, default=None)


def build_table(groups: Sequence[SeedGroup]) -> Table:
    """Tabulate the final scores of `select_group` and of DQN and dueling, over common steps."""
    rows = []
    prioritized_group = select_group(groups)
    for network, group in claims.select_groups(ROM, groups).items():
        if prioritized_group is None or network == "recurrent":
            continue
        pair = {"prioritized": prioritized_group, network: group}
        max_step, seeds_by_key = claims.select_seeds(
            {
                key: [seed for seed in member.seeds if len(seed.eval_score.x)]
                for key, member in pair.items()
            },
            min(member.last_eval_step for member in pair.values()),
        )
        scores = (
            [claims.compute_metric(claims.compute_final_score, seed, max_step) for seed in seeds]
            for seeds in seeds_by_key.values()
        )
        cells = [format_over_seeds(values, show_count=True) for values in scores]
        rows.append([group.label, f"{max_step:,.0f}", *cells])
    header = [
        "Compared with",
        "Steps",
        "Final score of prioritized DQN",
        "Final score of the other",
    ]
    return Table(header, rows, (1, 2, 3))
