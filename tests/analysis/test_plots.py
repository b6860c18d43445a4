"""plot-results, plot-filters, and the contents of the figures."""

import lzma
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from PIL import Image

from deep_q_rl.analysis.plots import curves, figure4, figure_io, filters
from deep_q_rl.analysis.plots.architectures import build_diagram_nodes
from deep_q_rl.analysis.plots.figure_io import FigureOptions
from deep_q_rl.analysis.plots.styles import NETWORK_COLORS
from deep_q_rl.analysis.report import figures
from deep_q_rl.analysis.run_metrics import Curve, RunMetrics
from deep_q_rl.analysis.seed_groups import group_seeds
from deep_q_rl.cli import main
from deep_q_rl.errors import UserError
from deep_q_rl.networks.network import Network
from deep_q_rl.networks.spec import NetworkSpec
from deep_q_rl.storage.network_file import SavedNetwork, load_network
from deep_q_rl.utils import system_info

from helpers.paths import DATA_DIR, SCRIPTS_DIR
from helpers.report import (
    RESULTS_2015,
    read_groups_from,
    read_run_metrics_from,
    set_network_name,
    write_2015_run,
    write_continuation,
    write_network,
    write_run,
)


def draw_panels(*paths):
    curves.draw_results(
        figure := Figure(layout="constrained"), group_seeds(read_run_metrics_from(*paths))
    )
    return {axes.get_title(): axes for axes in figure.axes}


def test_single_row_is_drawn_with_marker(tmp_path):
    run_dir = write_2015_run(tmp_path / "run", "\n".join(RESULTS_2015.splitlines()[:2]))
    panels = draw_panels(run_dir)
    (score_line,) = panels["Evaluation score"].lines
    (q_line,) = panels["Mean Q of holdout states"].lines
    assert score_line.get_xydata().tolist() == [[1, 40.25]]
    assert q_line.get_ydata() == pytest.approx([2.21251747651])
    assert score_line.get_markersize() > 0


def test_run_without_evaluations_plots_training_games(tmp_path):
    run_dir = write_run(tmp_path / "run", [])
    with (run_dir / "games.csv").open("a") as file:
        file.write("train,1,100000,150,2,0,,0.9,1.0\ntrain,1,200000,150,5,0,0.5,0.8,2.0\n")
    panels = draw_panels(run_dir / "results.csv")
    assert list(panels) == ["Training score", "Loss"]
    assert panels["Training score"].lines[0].get_xydata().tolist() == [[0.1, 2], [0.2, 5]]


def test_different_epoch_lengths_are_aligned_by_step(tmp_path):
    write_run(tmp_path / "long", [4])
    write_run(tmp_path / "short", [1, 2, 3, 4], steps_per_epoch=250_000, discount=0.9)
    lines = draw_panels(tmp_path)["Evaluation score"].lines
    assert [line.get_xdata()[-1] for line in lines] == [1e6, 1e6]


def test_group_curve_reaches_longest_seed_and_shows_seed_counts(tmp_path):
    for seed, scores in enumerate([[1, 10], [2, 20, 99], [6, 30]]):
        write_run(tmp_path / f"seed{seed}", scores, seed=seed, epochs=len(scores))
    axes = draw_panels(tmp_path)["Evaluation score"]
    assert axes.lines[0].get_xydata().tolist() == [[1, 3], [2, 20], [3, 99]]
    assert [(text.get_text(), text.xy) for text in axes.texts] == [
        ("n=3", (2, 20)),
        ("n=1", (3, 99)),
    ]
    (band,) = axes.collections[0].get_paths()
    assert set(map(tuple, band.vertices)) == {(1, 1), (1, 6), (2, 10), (2, 30)}


@pytest.mark.parametrize("has_source", [True, False])
def test_continuation_is_marked_at_its_start_step(tmp_path, has_source):
    if has_source:
        write_run(tmp_path / "source", [1, 2])
    write_continuation(tmp_path / "continued", [3], tmp_path / "source", 2_000_000)
    axes = draw_panels(tmp_path)["Evaluation score"]
    curve, mark = axes.lines
    assert curve.get_xydata().tolist() == [[1, 1], [2, 2]] * has_source + [[3, 3]]
    assert list(mark.get_xdata()) == [2, 2]
    assert "continued" in axes.figure.legends[0].texts[-1].get_text()


def test_unknown_method_names_are_sorted_titled_and_colored():
    scores = Curve(np.array([10]), np.array([1.0]))
    runs = [
        RunMetrics(f"run{index}", "pong", network, "nips", 10, eval_score=scores)
        for index, network in enumerate(["", "noisy", "ppo", "c51", "dqn"])
    ]
    curves.draw_results(figure := Figure(layout="constrained"), group_seeds(runs))
    assert [text.get_text() for text in figure.legends[0].texts] == [
        "DQN, nips trunk (run4)",
        "PPO, nips trunk (run2)",
        "c51 (run3)",
        "noisy (run1)",
        "run0",
    ]
    assert len({line.get_color() for line in figure.axes[0].lines}) == len(runs)


def test_early_scores_legend_lists_only_visible_lines(tmp_path):
    groups = group_seeds(read_run_metrics_from(write_run(tmp_path / "run", [3, 8], rom="seaquest")))
    curves.draw_metric(
        full_figure := Figure(layout="constrained"), groups, "seaquest", "eval_score"
    )
    curves.draw_early_scores(early_figure := Figure(layout="constrained"), groups, "seaquest", 2e6)
    *visible_labels, dotted_label = (text.get_text() for text in full_figure.legends[0].texts)
    assert "past its figure" in dotted_label
    assert [text.get_text() for text in early_figure.legends[0].texts] == visible_labels


def test_figure_4_excludes_reference_curves(tmp_path):
    runs = read_run_metrics_from(write_run(tmp_path / "run", [3, 8], steps_per_epoch=250_000))
    figure4.draw_figure_4(figure := Figure(layout="constrained"), group_seeds(runs))
    breakout, seaquest = figure.axes
    assert [line.get_xydata().tolist() for line in breakout.lines] == [[[0.25, 3], [0.5, 8]]]
    assert not seaquest.lines
    assert "No Seaquest run" in seaquest.texts[0].get_text()


def list_segments(axes):
    collections = [item for item in axes.collections if isinstance(item, LineCollection)]
    return [segment.tolist() for item in collections for segment in item.get_segments()]


def test_each_evaluation_has_its_interval_over_games(tmp_path):
    write_run(tmp_path / "long", [20, 40], seed=1)
    write_run(tmp_path / "short", [30], seed=2, steps_per_epoch=500_000)
    # The two games score 1 more and 1 less than the mean. Student's t for two games is 12.706.
    expected = [[[x, y - 12.706], [x, y + 12.706]] for x, y in [(1e6, 20), (2e6, 40), (5e5, 30)]]
    actual = list_segments(draw_panels(tmp_path)["Evaluation score"])
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("scores", "suffix"), [([], ""), ([1], " (1\N{EN DASH}2 seeds)"), ([1, 2], " (2 seeds)")]
)
def test_legend_counts_only_the_seeds_behind_the_points(tmp_path, scores, suffix):
    write_run(tmp_path / "a", [1, 2], seed=1)
    write_run(tmp_path / "b", scores, seed=2)
    curves.draw_metric(figure := Figure(), read_groups_from(tmp_path), "breakout", "eval_score")
    assert figure.legends[0].texts[0].get_text() == f"DQN, nips trunk{suffix}"


def test_report_color_goes_to_longest_group_without_extensions(tmp_path):
    write_run(tmp_path / "a", [1, 2, 3], prioritized=True)
    write_run(tmp_path / "b", [1])
    write_run(tmp_path / "c", [1, 2], num_envs=64)
    line_styles = curves.assign_group_styles(read_groups_from(tmp_path))
    assert [style["color"] == NETWORK_COLORS["dqn"] for style in line_styles] == [0, 0, 1]


def test_side_by_side_figure_shares_axes_and_keeps_the_report_on_the_left(tmp_path):
    write_run(tmp_path / "gpu", [400] * 6, num_envs=64)
    write_run(tmp_path / "cpu", [7, 8])
    write_run(tmp_path / "tuned", [9], discount=0.9)
    write_run(tmp_path / "prioritized", [5], rom="seaquest", prioritized=True)
    write_run(tmp_path / "dueling", [6], rom="seaquest", network="dueling")
    report_figure = figures.build_side_by_side_figure(read_groups_from(tmp_path), FigureOptions())
    report_figure.draw_fn(figure := Figure())
    left, right, seaquest_left, seaquest_right = figure.axes
    assert (left.get_xlim(), left.get_ylim()) == (right.get_xlim(), right.get_ylim())
    assert left.get_ylim()[1] > 412
    assert left.lines[0].get_xydata()[[0, -1]].tolist() == [[1, 40], [11, 266.7]]
    assert list_segments(left)[1] == [[3, 158.1], [4, 158.1]]
    assert [list(line.get_ydata()) for line in right.lines] == [[400] * 6, [7, 8]]
    assert len({line.get_color() for line in [*left.lines, *right.lines]}) == 1
    assert [len(line.get_xdata()) for line in seaquest_left.lines] == [12, 12, 12]
    assert [line.get_label() for line in seaquest_right.lines] == ["Dueling", "Prioritized DQN"]


@pytest.mark.parametrize("size", [(3.25, 4), (9, 3)])
def test_legend_fits_the_requested_size(tmp_path, size):
    groups = read_groups_from(write_run(tmp_path / "run", [1], rom="seaquest"))
    options = FigureOptions(size, "My title")
    draw_fn = options.apply(
        lambda figure: curves.draw_metric(figure, groups, "seaquest", "eval_score")
    )
    with figure_io._use_style():
        draw_fn(figure := Figure())
        figure.draw_without_rendering()
    (legend,) = figure.legends
    box = legend.get_window_extent().transformed(figure.transFigure.inverted())
    assert (tuple(figure.get_size_inches()), figure.get_suptitle()) == (size, "My title")
    assert len(legend.texts) == 5
    assert box.width < 1 and box.height < 0.25


@pytest.mark.parametrize("size", ["6", "0x4", "nanx4", "6x4x2", "1000x4"])
def test_invalid_size_is_rejected(capsys, size):
    with pytest.raises(SystemExit):
        main(["plot-results", "run", "--size", size])
    assert "must be WIDTHxHEIGHT" in capsys.readouterr().err


def test_script_escapes_label_and_plots_unregistered_network_without_theano(tmp_path):
    name = r"_$\frac{$ <b> $x^2$"
    run_dir, output_path = write_run(tmp_path / "run", [1, 2]), tmp_path / "new" / "plot.svg"
    set_network_name(run_dir, "pooled")
    command = [sys.executable, "-X", "importtime", SCRIPTS_DIR / "plot_results.py", "--label", name]
    process = subprocess.run(
        [*command, run_dir / "results.csv", "--output", output_path], capture_output=True, text=True
    )
    assert process.returncode == 0
    assert "matplotlib" in process.stderr
    assert "theano" not in process.stderr
    assert name.replace("<b>", "&lt;b&gt;") in output_path.read_text()


def test_tiled_filters_have_row_per_filter_and_column_per_frame():
    weights = np.zeros((3, 4, 8, 8))
    weights[1, 2, 0, 5] = 7
    image = filters.tile_filters(weights)
    assert image.shape == (3 * 9 - 1, 4 * 9 - 1)
    assert np.argwhere(image == 1).tolist() == [[9, 2 * 9 + 5]]
    assert filters.select_highest_variance_filters(weights)[0] == (1, 2)


@pytest.mark.parametrize(("network", "trunk"), [("dqn", "nature"), ("recurrent", "nips")])
def test_plot_filters_uses_latest_network(tmp_path, network, trunk):
    (tmp_path / "network_file_9.npz").write_text("an earlier epoch, never opened")
    write_network(tmp_path / "network_file_10.npz", network, trunk)
    assert main(["plot-filters", str(tmp_path), "--output", str(tmp_path / "filters.png")]) == 0
    with Image.open(tmp_path / "filters.png") as image:
        assert len(image.convert("L").getcolors()) > 200


def test_filters_of_unregistered_network_are_drawn_if_it_starts_with_a_convolution():
    spec = NetworkSpec("pooled", "custom", 4)
    weights = np.random.default_rng(0).random((3, 4, 2, 5))
    filters.draw_all_filters(figure := Figure(), SavedNetwork(spec, None, [weights]))
    (axes,) = figure.axes
    assert figure.get_suptitle() == "First-layer filters: pooled"
    assert list(axes.get_xticks()) == [2, 8, 14, 20]
    assert list(axes.get_yticks()) == [0.5, 3.5, 6.5]
    with pytest.raises(UserError, match="pooled has no filters"):
        filters.get_first_layer_filters(SavedNetwork(spec, None, [np.zeros((28224, 4))]))


def test_filters_of_2015_network_are_drawn(tmp_path):
    archive_path = DATA_DIR / "files_2015" / "nips.pkl.xz"
    run_dir = write_2015_run(tmp_path / "breakout_old")
    (run_dir / "network_file_4.pkl").write_bytes(lzma.decompress(archive_path.read_bytes()))
    filters.draw_all_filters(
        figure := Figure(), load_network(read_run_metrics_from(run_dir)[0].network_file)
    )
    assert figure.get_suptitle() == "First-layer filters: DQN, nips trunk"
    assert len(figure.axes) == 2


def test_diagram_nodes_match_layers():
    dueling = build_diagram_nodes(Network(NetworkSpec("dueling", "nature", 18)))
    assert [node.shape for node in dueling] == [
        *[(4, 84, 84), (32, 20, 20), (64, 9, 9), (64, 7, 7)],
        *[(512,), (1,), (512,), (18,), (18,)],
    ]
    assert [node.input_indices for node in dueling[4:]] == [(3,), (4,), (3,), (6,), (5, 7)]
    recurrent = build_diagram_nodes(Network(NetworkSpec("recurrent", "nips", 4, 1)))
    assert [node.title for node in recurrent[2:]] == ["Convolution", "LSTM", "Q-values"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("plot-results current", "--output FILE.png"),
        ("plot-results current -o current/results.csv", "must end in .png"),
        ("plot-results empty -o a.png", "nothing to plot yet"),
        ("plot-results current legacy -o a.png", "pass --steps-per-epoch"),
        ("plot-results current -s 5 -o a.png", "no settings.json"),
        ("plot-results legacy -s 0 -o a.png", "--steps-per-epoch must be from 1"),
        ("plot-results legacy --rom brekout -o a.png", "unknown game"),
        ("plot-results current --label a --label b -o a.png", "once per group (1) in this order"),
        ("plot-results current --label= -o a.png", "--label must not be empty"),
        ("plot-results current --metric loss_by_episode -o a.png", "has no data"),
        ("plot-filters current -o a.png", "no network_file_N.npz"),
        ("plot-filters linear.npz -o a.png", "no filters"),
    ],
)
def test_invalid_arguments_print_one_error_line_and_write_nothing(
    tmp_path, monkeypatch, capsys, command, message
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(system_info, "has_display", lambda: False)
    write_run(tmp_path / "current", [1], steps_per_epoch=250_000)
    write_run(tmp_path / "empty", [])
    write_2015_run(tmp_path / "legacy")
    write_network(tmp_path / "linear.npz", trunk="linear")
    original_files = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == original_files
