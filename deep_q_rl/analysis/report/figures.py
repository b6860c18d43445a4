"""Selects the page's figures and writes their captions."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from matplotlib.figure import Figure

from deep_q_rl.analysis import aggregation
from deep_q_rl.analysis.hyperparameters import get_group_hyperparameters
from deep_q_rl.analysis.plots import curves, figure4, figure_io, filters, screens
from deep_q_rl.analysis.plots.flicker import draw_flicker_scores
from deep_q_rl.analysis.report import claims, prioritized
from deep_q_rl.analysis.report.document import ReportFigure
from deep_q_rl.analysis.run_metrics import RunMetrics
from deep_q_rl.analysis.seed_groups import SeedGroup, group_by_game
from deep_q_rl.analysis.titles import format_method_title, has_known_trunk
from deep_q_rl.config import resolve_settings
from deep_q_rl.envs.spaces import get_network_spec
from deep_q_rl.errors import UserError
from deep_q_rl.evaluation.flicker_table import FlickerSeries
from deep_q_rl.reference import report
from deep_q_rl.storage.network_file import load_network, read_network_steps
from deep_q_rl.utils.formatting import format_game_title

_EARLY_FIGURE_MAX_STEPS = 4 * report.STEPS_PER_EPOCH
_INTERVAL_NOTE = "Vertical bars are 95% intervals over the games of one evaluation."
# The keys are fields of RunMetrics, and also the prefixes of the figures' file names.
_TRAINING_CAPTIONS = {
    "training_score": "Scores of full training games, averaged in equal-width bins of steps. "
    "Training explores more than evaluation does, so these scores tend to be lower.",
    "loss": "The square root of the minibatch loss, averaged in equal-width bins of steps.",
    "loss_by_episode": "Loss from learning.csv, which is indexed by episode and not by step.",
}


def shorten_labels(groups: Sequence[SeedGroup]) -> list[SeedGroup]:
    """Remove the report's trunk from the labels, so that a legend names only other trunks."""
    return [
        replace(group, label=group.label.replace(f", {report.LIKELY_TRUNK} trunk", "", 1))
        for group in groups
    ]


def _to_file_stem(rom: str) -> str:
    return re.sub(r"\W", "_", rom) or "unknown_game"


def _format_seeds_note(groups: Sequence[SeedGroup], metric: str = "eval_score") -> str:
    counts = [
        f"{seed_count} for {format_game_title(group.first_run.rom)} {group.label}"
        for group in shorten_labels(groups)
        if (seed_count := len(group.get_curves(metric))) > 1
    ]
    if not counts:
        return ""
    return (
        f" Thin lines are single seeds: {'; '.join(counts)}. The thick line and its band are "
        f"{aggregation.DEFINITION}. Where it has no band, it has one seed."
    )


def build_side_by_side_figure(
    groups: Sequence[SeedGroup], options: figure_io.FigureOptions
) -> ReportFigure:
    """Build Figure 4 with the report's logs on the left, and the claims' groups on the right."""
    panels = {rom: _select_panel_groups(rom, groups) for rom in report.GAMES}
    main_groups = [group for panel in panels.values() for group in panel.main]
    caption = (
        "Figure 4, redrawn from the authors' logs (left), and our runs on the same axes (right). "
        f"{_INTERVAL_NOTE} The authors logged only means."
    )
    if not (seeds_note := _format_seeds_note(main_groups)):
        seeds_note = " Each curve is one seed."
    caption += seeds_note
    if any(panel.secondary for panel in panels.values()):
        caption += " Runs that differ from a thick line only in --num-envs are also thin lines."
    for rom, panel in panels.items():
        for run in (group.first_run for group in panel.main):
            if run.trunk not in ("", report.LIKELY_TRUNK) and run.network in report.NETWORKS:
                caption += (
                    f" Our {format_game_title(rom)} {format_method_title(run.network)} has the "
                    f"{run.trunk} trunk, and the report's likely has the {report.LIKELY_TRUNK} one."
                )
    draw_fn = options.apply(partial(figure4.draw_side_by_side, panels=panels))
    return ReportFigure("figure4_side_by_side", caption, draw_fn)


def _select_panel_groups(rom: str, groups: Sequence[SeedGroup]) -> figure4.PanelGroups:
    """Select the claims' groups and prioritized DQN, or all of the game's if there are none."""
    game_groups = [
        group for group in groups if group.first_run.rom == rom and group.get_curves("eval_score")
    ]
    if not (selected_groups := claims.select_groups(rom, game_groups)):
        return figure4.PanelGroups(game_groups)
    main_groups = [
        replace(group, label=format_method_title(network))
        for network, group in selected_groups.items()
    ]
    if prioritized_group := prioritized.select_group(game_groups):
        main_groups.append(replace(prioritized_group, label="Prioritized DQN"))
    secondary_groups = [
        group
        for group in game_groups
        if (selected_group := selected_groups.get(group.first_run.network))
        and _differs_only_in_num_envs(group.first_run, selected_group.first_run)
    ]
    return figure4.PanelGroups(main_groups, secondary_groups)


def _differs_only_in_num_envs(run: RunMetrics, other_run: RunMetrics) -> bool:
    if not (run.settings and other_run.settings) or run.settings.nn_file:
        return False
    values, other_values = map(get_group_hyperparameters, (run.settings, other_run.settings))
    return [name for name in values if values[name] != other_values[name]] == ["num_envs"]


def build_flicker_figure(all_series: Sequence[FlickerSeries]) -> ReportFigure:
    """Plot the scores of `deep-q-rl flicker`."""
    caption = f"Each network's score as more of its frames are blank. {_INTERVAL_NOTE}"
    draw_fn = partial(draw_flicker_scores, all_series=all_series)
    is_wide = len({series[0].rom for series in all_series}) > 1
    return ReportFigure("flicker", caption, draw_fn, is_wide)


def build_numbered_figures(groups: Sequence[SeedGroup]) -> list[ReportFigure]:
    """Build the counterparts of the report's Figures 1 to 5."""
    from deep_q_rl.analysis.plots.architectures import draw_architectures  # Imports Theano.

    dqn_specs = [get_network_spec(resolve_settings(rom="breakout", network="dqn"))]
    variant_specs = [
        get_network_spec(resolve_settings(rom="seaquest", network=network))
        for network in ("recurrent", "dueling")
    ]
    plotted_groups = [
        group
        for group in groups
        if group.first_run.rom in report.GAMES and group.get_curves("eval_score")
    ]
    warnings = dict.fromkeys(
        claims.format_trunk_warning([group.first_run for group in game_groups])
        for game_groups in group_by_game(plotted_groups).values()
    )
    return [
        ReportFigure(
            "figure1_dqn",
            "Figure 1. The deep Q-network for Breakout, drawn from its Lasagne layers.",
            partial(draw_architectures, specs=dqn_specs),
            is_wide=True,
        ),
        ReportFigure(
            "figure2_recurrent_and_dueling",
            "Figure 2. The recurrent and dueling networks for Seaquest.",
            partial(draw_architectures, specs=variant_specs),
            is_wide=True,
        ),
        ReportFigure(
            "figure3_screens",
            "Figure 3. The two games, captured from the emulator under a random policy.",
            screens.draw_screens,
        ),
        ReportFigure(
            "figure4_mean_reward",
            "Figure 4. Mean evaluation score of all our runs. The x axis is in the report's "
            f"epochs, regardless of a run's epoch length. {_INTERVAL_NOTE}"
            f"{_format_seeds_note(plotted_groups)} {' '.join(filter(None, warnings))}".strip(),
            partial(figure4.draw_figure_4, groups=shorten_labels(groups)),
            is_wide=True,
        ),
        *build_filter_figures([run for group in groups for run in group.runs]),
    ]


def _get_network_steps(run: RunMetrics) -> int:
    """Return the training steps of the run's saved network, which can be fewer than its logs'."""
    path = run.network_file
    return read_network_steps(path) if path and path.suffix == ".npz" else run.end_step


def build_filter_figures(runs: Sequence[RunMetrics]) -> list[ReportFigure]:
    """Build Figure 5 from the most trained Breakout DQN network, or else the closest match."""
    failure_reason = "No run has saved a convolutional network."
    candidates = []
    for run in runs:
        if run.network_file is None or run.trunk == "linear":
            continue
        if run.settings and not has_known_trunk(run.settings.network, run.trunk):
            failure_reason = "No run has saved a built-in convolutional network."
            continue
        candidates.append(run)
    candidates.sort(
        key=lambda run: (run.rom != "breakout", run.network != "dqn", -_get_network_steps(run))
    )
    for run in candidates:
        assert run.network_file
        try:
            filters.get_first_layer_filters(network := load_network(run.network_file))
        except UserError:
            if run.settings:
                raise
            # Some networks of the 2015 program are unsupported, but their logs are still used.
            failure_reason = (
                f"The network of {run.name} cannot be drawn; plot-filters prints the error."
            )
            continue
        rom_note = (
            "" if run.rom == "breakout" else " The report's are from Breakout; these are not."
        )
        return [
            ReportFigure(
                "figure5_filters",
                f"Figure 5. The four first-layer filters of {run.name} with the highest variance, "
                f"from black at the minimum weight to white at the maximum.{rom_note}",
                partial(filters.draw_highest_variance_filters, network=network),
            ),
            ReportFigure(
                "figure5_all_filters",
                "All first-layer filters of the same network, each on its own gray scale.",
                partial(filters.draw_all_filters, network=network),
            ),
        ]

    def draw_placeholder(figure: Figure) -> None:
        figure.set_size_inches(5.2, 1.2)
        figure_io.draw_placeholder(figure.subplots(), "No trained network with filters")

    return [ReportFigure("figure5_filters", f"Figure 5. {failure_reason}", draw_placeholder)]


def build_score_figures(rom: str, groups: Sequence[SeedGroup]) -> list[ReportFigure]:
    """Plot the evaluation scores on `rom` with the report's, and a zoomed view for short runs."""
    last_steps = [curve.x[-1] for group in groups for curve in group.get_curves("eval_score")]
    caption = "No run has an evaluation to plot."
    if last_steps:
        caption = f"Solid lines are our runs. {_INTERVAL_NOTE}{_format_seeds_note(groups)}"
    if rom in report.GAMES:
        caption += " Dashed lines are the report's, one run each."
    elif not last_steps:
        return []
    groups = shorten_labels(groups)
    name = f"scores_{_to_file_stem(rom)}"
    draw_fn = partial(curves.draw_metric, groups=groups, rom=rom, metric="eval_score")
    figures = [ReportFigure(name, caption, draw_fn)]
    max_step = max(last_steps, default=0)
    if rom in report.GAMES and 0 < max_step < _EARLY_FIGURE_MAX_STEPS:
        caption = "The same curves, over the steps that our runs cover."
        if max_step < report.STEPS_PER_EPOCH:
            caption += f" The report's first evaluation is later, at {report.STEPS_PER_EPOCH:,}."
        draw_fn = partial(curves.draw_early_scores, groups=groups, rom=rom, max_step=max_step)
        figures.append(ReportFigure(f"{name}_early", caption, draw_fn))
    return figures


def build_training_figures(rom: str, groups: Sequence[SeedGroup]) -> list[ReportFigure]:
    """Plot the training scores and losses on `rom`, where the logs have them."""
    return [
        ReportFigure(
            f"{metric}_{_to_file_stem(rom)}",
            caption + _format_seeds_note(groups, metric),
            partial(curves.draw_metric, groups=shorten_labels(groups), rom=rom, metric=metric),
        )
        for metric, caption in _TRAINING_CAPTIONS.items()
        if metric in curves.get_available_metrics(groups)
    ]
