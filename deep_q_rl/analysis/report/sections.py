"""Assembles the page from its text, tables and figures, one function per section."""

from collections.abc import Iterator, Sequence

from deep_q_rl.analysis import aggregation
from deep_q_rl.analysis.plots.figure_io import FigureOptions
from deep_q_rl.analysis.report import (
    across_games,
    authors_logs,
    claims,
    differences,
    figures,
    flicker_claim,
    plateau,
    prioritized,
    summary,
    tables,
)
from deep_q_rl.analysis.report.document import (
    Block,
    ClaimSummary,
    Document,
    FigureGroup,
    Heading,
    Paragraph,
    Section,
    Table,
)
from deep_q_rl.analysis.run_metrics import RunMetrics
from deep_q_rl.analysis.seed_groups import SeedGroup, group_by_game, list_duplicate_warnings
from deep_q_rl.analysis.titles import format_method_title, has_known_trunk
from deep_q_rl.evaluation.flicker_table import FlickerSeries
from deep_q_rl.reference import report
from deep_q_rl.utils import formatting

GroupsByRom = dict[str, list[SeedGroup]]
_DEFAULT_FIGURE_OPTIONS = FigureOptions()


def build_report(
    groups: Sequence[SeedGroup],
    flicker_series: Sequence[FlickerSeries] = (),
    figure_options: FigureOptions = _DEFAULT_FIGURE_OPTIONS,
) -> Document:
    """Build the page that compares `groups` with the report. Empty sections are omitted.

    `figure_options` apply to the side-by-side Figure 4.
    """
    groups_by_rom: GroupsByRom = {rom: [] for rom in report.GAMES} | group_by_game(groups)
    sorted_groups = [group for game_groups in groups_by_rom.values() for group in game_groups]
    sorted_runs = [run for group in sorted_groups for run in group.runs]
    claim_list = summary.build_claim_list(groups, flicker_series)
    open_blocks = {
        "Partial observability": _build_flicker_section(flicker_series),
        "Prioritized replay": _build_prioritized_section(groups),
        "What the authors' logs show": authors_logs.build_section(groups),
        "All our runs over the report's": _build_scores_section(groups_by_rom),
        "Across games": _build_across_games_section(groups),
    }
    folded_blocks = {
        "What was run": _build_coverage_section(sorted_groups),
        "How each claim is judged": _build_claims_section(groups, claim_list.claims[-1]),
        "Scores by step": _build_score_tables_section(groups, groups_by_rom),
        "The report's Figures 1 to 5": _build_figures_section(groups),
        "Metrics of each run": _build_metrics_section(sorted_groups, groups_by_rom),
        "Settings": _build_settings_section(sorted_runs),
        "Discrepancies between the report and its logs": _build_discrepancies_section(),
        "Published scores": _build_published_section(groups_by_rom),
    }
    sections = [
        Section(title, list(blocks), is_folded=title in folded_blocks)
        for title, blocks in (open_blocks | folded_blocks).items()
    ]
    introduction: list[Block] = [
        claim_list,
        FigureGroup([figures.build_side_by_side_figure(groups, figure_options)]),
        Paragraph(
            "The report is by Dwibedi and Vemula (2016). A verdict says whether our runs agree "
            "with its claim. A final score is the mean over the last third of the steps compared."
        ),
        *(Paragraph(warning, is_warning=True) for warning in list_warnings(sorted_groups)),
    ]
    return Document(
        summary.format_title(claim_list),
        introduction,
        [section for section in sections if section.blocks],
    )


def list_warnings(groups: Sequence[SeedGroup]) -> list[str]:
    """Return the warnings about runs that the page omits from its curves or claims."""
    runs = [run for group in groups for run in group.runs]
    return [*_list_missing_metadata(runs), *list_duplicate_warnings(groups)]


def _list_missing_metadata(runs: Sequence[RunMetrics]) -> list[str]:
    """Return one warning per kind of metadata that runs without a settings.json lack."""
    epoch_warning = (
        f"Epochs are assumed to be {report.STEPS_PER_EPOCH:,} steps because --steps-per-epoch is "
        "not given"
    )
    run_names_by_warning = {
        epoch_warning: [
            run.name for run in runs if run.is_epoch_length_assumed and len(run.eval_score.x)
        ],
        "The game is unknown because --rom is not given": [run.name for run in runs if not run.rom],
        "The network is unknown because --network is not given": [
            run.name for run in runs if not run.network
        ],
    }
    return [
        f"{warning}, so the claims exclude: {', '.join(run_names)}"
        for warning, run_names in run_names_by_warning.items()
        if run_names
    ]


def _build_coverage_section(groups: Sequence[SeedGroup]) -> Iterator[Block]:
    run_count = sum(len(group.runs) for group in groups)
    yield Paragraph(
        "The report trained three networks on two Atari "
        f"games for {report.NUM_EPOCHS} epochs of {report.STEPS_PER_EPOCH:,} steps. A step is one "
        "action, repeated for four frames. This page was generated from "
        f"{formatting.pluralize(run_count, 'run')}, called ours. The table shows how much of each "
        "of the six experiments is covered."
    )
    yield tables.build_coverage_table(groups)


def _build_flicker_section(all_series: Sequence[FlickerSeries]) -> Iterator[Block]:
    if all_series:
        yield Paragraph(flicker_claim.BACKGROUND)
        yield FigureGroup([figures.build_flicker_figure(all_series)])
        yield flicker_claim.build_table(all_series)
        yield Paragraph(flicker_claim.DEFINITION)


def _build_prioritized_section(groups: Sequence[SeedGroup]) -> Iterator[Block]:
    if (table := prioritized.build_table(groups)).rows:
        yield Paragraph(
            "The report asks, as future work, how prioritized replay compares with the dueling "
            "network on Seaquest. It has no result to compare with."
        )
        yield table


def _build_score_tables_section(
    groups: Sequence[SeedGroup], groups_by_rom: GroupsByRom
) -> Iterator[Block]:
    yield Paragraph(
        "Mean evaluation score against training steps, so that runs with different epoch lengths "
        "are comparable. The report's numbers come from its authors' logs. A value over several "
        f"seeds, with its bounds in parentheses, is {aggregation.DEFINITION}. ≈ marks a value "
        "interpolated between two evaluations."
    )
    for rom, game_groups in groups_by_rom.items():
        if (table := tables.build_score_table(rom, game_groups)).rows:
            yield Heading(formatting.format_game_title(rom))
            yield table
    if (table := authors_logs.build_life_table(groups)).rows:
        yield Heading("Steps per life in Breakout training")
        yield table


def _build_scores_section(groups_by_rom: GroupsByRom) -> Iterator[Block]:
    for rom, groups in groups_by_rom.items():
        if not (score_figures := figures.build_score_figures(rom, groups)):
            continue
        yield Heading(formatting.format_game_title(rom))
        evaluated_runs = [group.first_run for group in groups if group.get_curves("eval_score")]
        if not evaluated_runs:
            yield Paragraph("None of our runs has been evaluated on this game.", is_warning=True)
        warnings = [claims.format_trunk_warning(evaluated_runs)]
        if rom in report.GAMES and any(
            run.trunk != report.LIKELY_TRUNK and has_known_trunk(run.network, run.trunk)
            for run in evaluated_runs
        ):
            warnings.append(
                f"The report's curves, including DQN's, appear to use the {report.LIKELY_TRUNK} "
                "trunk, so a run with another trunk is not directly comparable."
            )
        if any(warnings):
            yield Paragraph(" ".join(warnings).strip(), is_warning=True)
        yield FigureGroup(score_figures)


def _build_across_games_section(groups: Sequence[SeedGroup]) -> Iterator[Block]:
    if (table := across_games.build_table(groups)).rows:
        yield Paragraph(across_games.DEFINITION)
        yield table


def _build_claims_section(
    groups: Sequence[SeedGroup], flicker_summary: ClaimSummary
) -> Iterator[Block]:
    yield Paragraph(claims.GENERAL_CRITERIA)
    for claim in claims.CLAIMS:
        result = claims.evaluate_claim(claim, groups)
        reference_result = claims.evaluate_claim(claim, claims.build_reference_groups())
        yield Heading(claim.statement, result.verdict)
        yield Paragraph(f"Criterion: {claim.criterion}")
        yield Paragraph(result.reason)
        if (table := tables.build_evidence_table(claim, result)).rows:
            yield table
        for warning in result.warnings:
            yield Paragraph(warning, is_warning=True)
        reference_values = dict.fromkeys(
            f"{format_method_title(network)} {claim.value_format.format(*samples.values)} over "
            f"{pair.max_step:,.0f} steps"
            for pair in reference_result.pairs
            for network, samples in pair.samples.items()
        )
        yield Paragraph(
            "The same criterion on the authors' logs, which likely all use the "
            f"{report.LIKELY_TRUNK} trunk: {reference_result.verdict}. "
            f"{claim.metric_name}: {'; '.join(reference_values)}."
        )
    yield Heading(flicker_summary.statement, flicker_summary.verdict)
    yield Paragraph(f"{flicker_claim.BACKGROUND} The command is deep-q-rl flicker.")
    yield Paragraph(f"Criterion: {flicker_claim.CRITERION}")
    yield Paragraph(flicker_summary.evidence)


def _build_figures_section(groups: Sequence[SeedGroup]) -> Iterator[Block]:
    yield FigureGroup(figures.build_numbered_figures(groups))


def _build_metrics_section(
    groups: Sequence[SeedGroup], groups_by_rom: GroupsByRom
) -> Iterator[Block]:
    if not groups:
        return
    yield Paragraph(
        "These are the metrics of a second paper, the anonymous “Playing Atari Game with Deep "
        "Reinforcement Learning”. Its results specify no game, protocol or hardware, so they "
        "cannot be compared with ours."
    )
    yield tables.build_metrics_table(groups)
    yield Paragraph(
        "Average episode reward is that of the last evaluation, with the 95% confidence interval "
        "over its games. Agent / human is the second paper's ratio, and is omitted where the human "
        "score is negative. Human-normalized is the standard (agent \N{MINUS SIGN} random) / "
        "(human \N{MINUS SIGN} random). Times are wall time and include evaluation; the report "
        f"gives 3 to 5 days on a GPU per game. {plateau.DEFINITION}"
    )
    training_figures = [
        figure
        for rom, game_groups in groups_by_rom.items()
        for figure in figures.build_training_figures(rom, game_groups)
    ]
    if training_figures:
        yield FigureGroup(training_figures)


def _build_settings_section(runs: Sequence[RunMetrics]) -> Iterator[Block]:
    if runs:
        yield Paragraph(
            "How each run differs from the report. The report's values are those of its text "
            "and, where the text omits one, of its authors' code."
        )
        if any(run.settings and run.network == "recurrent" for run in runs):
            yield Paragraph(differences.RECURRENT_NOTE)
        yield tables.build_settings_table(runs)


def _build_discrepancies_section() -> Iterator[Block]:
    yield Paragraph("The causes are unknown. The logs and code are in vvanirudh/Atari-DeepRL.")
    yield Table(["Subject", "The report", "The authors' logs and code"], report.DISCREPANCIES)


def _build_published_section(groups_by_rom: GroupsByRom) -> Iterator[Block]:
    yield Paragraph(
        "Training budgets and evaluation protocols differ between rows and from ours, so these "
        "scores indicate scale and are not a ranking."
    )
    for rom in groups_by_rom:
        if (table := tables.build_published_table(rom)).rows:
            yield Heading(formatting.format_game_title(rom))
            yield table
