"""The section on what the authors' logs show about their Figure 4, and its two tables."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from deep_q_rl.analysis.aggregation import aggregate_curves
from deep_q_rl.analysis.plots.lives import draw_steps_per_life
from deep_q_rl.analysis.report import claims, figures, tables
from deep_q_rl.analysis.report.document import (
    Block,
    FigureGroup,
    Heading,
    Paragraph,
    ReportFigure,
    Table,
)
from deep_q_rl.analysis.seed_groups import SeedGroup
from deep_q_rl.reference import report
from deep_q_rl.utils.formatting import MISSING_VALUE, format_score


def build_section(groups: Sequence[SeedGroup]) -> Iterator[Block]:
    """Yield each finding with its evidence, and our runs beside it where there are any."""
    breakout_groups = claims.select_groups("breakout", groups)
    yield Heading("The Breakout epochs were probably 1.5M to 2M steps")
    yield Paragraph(report.BREAKOUT_EPOCH_FINDING)
    if "dqn" in breakout_groups and (table := build_epoch_table(breakout_groups["dqn"])).rows:
        yield table
    yield Heading("Steps per life, a check that needs no epochs")
    yield Paragraph(f"{report.STEPS_PER_LIFE_METHOD} {_compare_steps_per_life(breakout_groups)}")
    if life_groups := _select_life_groups(groups):
        caption = (
            f"Each point is the mean over {report.LIFE_BIN_STEPS:,} training steps. Ours is the "
            f"mean length of the games in games.csv, divided by their {report.BREAKOUT_LIVES} "
            "lives. The authors' epsilon starts at 1.0, and that of the report's text at 0.9."
        )
        draw_fn = partial(draw_steps_per_life, groups=figures.shorten_labels(life_groups))
        yield FigureGroup([ReportFigure("steps_per_life_breakout", caption, draw_fn)])
    yield Heading("The plotted recurrent run had four stacked frames, and probably no memory")
    yield Paragraph(report.RECURRENT_FINDING)


def build_epoch_table(group: SeedGroup) -> Table:
    """Tabulate the report's Breakout scores beside those of `group`, for each epoch length."""
    epoch_lengths = report.STEPS_PER_EPOCH, *report.LIKELY_BREAKOUT_EPOCH_STEPS
    rows = [
        [
            str(epoch),
            format_score(score),
            *(tables.format_score_at_step(group, epoch * length) for length in epoch_lengths),
        ]
        for epoch, score in report.BREAKOUT_RUN.scores.items()
        if epoch * epoch_lengths[1] <= group.last_eval_step
    ]
    header = ["Epoch", "The report's DQN"]
    header += [f"Our DQN at {length / 1e6:g}M steps per epoch" for length in epoch_lengths]
    return Table(header, rows, range(len(header)))


def build_life_table(groups: Sequence[SeedGroup]) -> Table:
    """Tabulate the steps per life of the authors' run and of ours. It has no rows without ours."""
    life_groups = _select_life_groups(groups)
    columns = [report.BREAKOUT_STEPS_PER_LIFE, *map(_get_steps_per_life, life_groups)]
    margin = report.LIFE_BIN_STEPS // 2
    rows = [
        [
            f"{step - margin:,} to {step + margin:,}",
            *(
                format_score(column[step]) if step in column else MISSING_VALUE
                for column in columns
            ),
        ]
        for step in (report.BREAKOUT_STEPS_PER_LIFE if life_groups else ())
    ]
    header = ["Steps", "The report's DQN", *(f"Ours: {group.label}" for group in life_groups)]
    return Table(header, rows, range(len(header)))


def _select_life_groups(groups: Sequence[SeedGroup]) -> list[SeedGroup]:
    selected_groups = claims.select_groups("breakout", groups).values()
    return [group for group in selected_groups if group.get_curves("steps_per_life")]


def _get_steps_per_life(group: SeedGroup) -> dict[int, float]:
    aggregate = aggregate_curves(group.get_curves("steps_per_life"))
    return dict(zip(aggregate.x.tolist(), aggregate.center.tolist(), strict=True))


def _compare_steps_per_life(groups_by_network: Mapping[str, SeedGroup]) -> str:
    """Describe our DQN's last bin and its largest relative difference from the authors' run."""
    group = groups_by_network.get("dqn")
    if group is None or not group.get_curves("steps_per_life"):
        return "None of our Breakout DQN runs can be compared with it."
    actual, expected = _get_steps_per_life(group), report.BREAKOUT_STEPS_PER_LIFE
    steps = list(actual)
    extreme_step = steps[np.argmax([abs(actual[step] / expected[step] - 1) for step in steps])]
    return (
        f"Around step {steps[-1]:,}, a life lasts {expected[steps[-1]]:.0f} steps in their run and "
        f"{actual[steps[-1]]:.0f} in our DQN's. The largest relative difference is around step "
        f"{extreme_step:,}: {expected[extreme_step]:.0f} against our {actual[extreme_step]:.0f}."
    )
