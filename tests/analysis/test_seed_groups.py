"""Discovery, grouping, continuations, labels and estimates over seeds."""

import numpy as np
import pytest
from scipy import stats

from deep_q_rl.analysis.aggregation import aggregate_curves
from deep_q_rl.analysis.run_metrics import Curve
from deep_q_rl.analysis.seed_groups import group_seeds, list_duplicate_warnings
from deep_q_rl.utils.statistics import estimate_over_seeds

from helpers.report import (
    read_groups_from,
    read_run_metrics_from,
    write_2015_run,
    write_continuation,
    write_run,
)


def list_seed_names(groups):
    return [[seed.name for seed in group.seeds] for group in groups]


def test_runs_are_found_at_any_depth_and_once(tmp_path):
    for name in "a", "a/nested", "sweep/runs/b", ".venv/hidden":
        write_run(tmp_path / name, [1])
    (tmp_path / "sweep" / "cycle").symlink_to(tmp_path)
    (tmp_path / "z_link").symlink_to(tmp_path / "a")
    assert [run.name for run in read_run_metrics_from(tmp_path)] == ["a", "nested", "b"]


def test_each_seed_counts_once_by_its_longest_run(tmp_path):
    for name, scores in ("a", [1]), ("b", [1, 2, 3]), ("c", [1, 2]):
        write_run(tmp_path / name, scores)
    groups = read_groups_from(tmp_path)
    assert list_seed_names(groups) == [["b"]]
    assert groups[0].label == "DQN, nips trunk"
    assert list_duplicate_warnings(groups)[0].endswith("omit: a, c")


def test_copies_of_2015_run_count_once(tmp_path):
    for name in "breakout_a", "breakout_b":
        write_2015_run(tmp_path / name)
    runs = read_run_metrics_from(tmp_path, network=["dqn"], trunk=["nips"])
    assert list_seed_names(group_seeds(runs)) == [["breakout_a"]]


@pytest.mark.parametrize("method", [{}, {"prioritized": True}, {"algorithm": "ppo"}])
def test_lengths_do_not_separate_groups(tmp_path, method):
    lengths = [{}, {"epochs": 1}, {"steps_per_epoch": 80_000}, {"test_length": 10}]
    for seed, overrides in enumerate(lengths):
        write_run(tmp_path / str(seed), [1], seed=seed, **overrides, **method)
    assert list_seed_names(read_groups_from(tmp_path)) == [["0", "1", "2", "3"]]


def test_only_a_chosen_anneal_length_separates_groups(tmp_path):
    write_run(tmp_path / "a", [1], prioritized=True, seed=1, epochs=1)
    write_run(tmp_path / "extended", [1], prioritized=True, seed=2, epochs=2, anneal_steps=10**6)
    write_run(tmp_path / "tuned", [1], prioritized=True, seed=3, epochs=1, anneal_steps=500)
    assert list_seed_names(read_groups_from(tmp_path)) == [["a", "extended"], ["tuned"]]


@pytest.mark.parametrize("parent_name", ["", "before_move"])
def test_continuations_join_their_source(tmp_path, parent_name):
    write_run(tmp_path / "a", [1, 2, -1])
    parent_dir = tmp_path / parent_name
    write_continuation(tmp_path / "b", [3], parent_dir / "a", 2_000_000, steps_per_epoch=500_000)
    write_continuation(tmp_path / "c", [4], parent_dir / "b", 2_500_000)
    (group,) = groups = read_groups_from(tmp_path)
    (curve,) = group.get_curves("eval_score")
    assert np.array(curve).tolist() == [[1e6, 2e6, 2.5e6, 3.5e6], [1, 2, 3, 4]]
    assert group.continuation_steps == [2_000_000, 2_500_000]
    assert [run.steps for run in group.runs] == [3_000_000, 500_000, 1_000_000]
    assert (np.diff(group.get_curves("training_score")[0].x) > 0).all()
    assert list_duplicate_warnings(groups) == []


def test_continuation_joins_no_run_but_its_source(tmp_path):
    write_run(tmp_path / "scratch", [1, 2, 3])
    write_run(tmp_path / "transfer", [7], nn_file="pong.npz")
    write_continuation(tmp_path / "transfer2", [8, 9, 9], tmp_path / "transfer", 1_000_000)
    write_continuation(tmp_path / "tuned", [5], tmp_path / "scratch", 3_000_000, discount=0.9)
    groups = read_groups_from(tmp_path)
    assert list_seed_names(groups) == [["scratch"], ["transfer + transfer2"], ["tuned"]]
    assert groups[2].get_curves("eval_score")[0].x.tolist() == [4_000_000]


@pytest.mark.parametrize(
    ("all_overrides", "expected"),
    [
        ([{}, {"learning_rate": 0.001}], ["learning rate 0.00025", "learning rate 0.001"]),
        ([{"n_step": 3}, {"n_step": 3, "prioritized": True}], ["", "prioritized"]),
        ([{}, {"death_ends_episode": False}], ["", "no death ends episode"]),
        ([{}, {"update_rule": "adam"}], ["update rule deepmind_rmsprop", "update rule adam"]),
        ([{}, {"preset": "fast"}, {"network": "recurrent"}], ["", "fast preset", ""]),
        ([{}, {"network": "dueling", "n_step": 3}, {"algorithm": "ppo"}], ["", "n step 3", ""]),
        ([{}, {"nn_file": "/home/me/pong.npz"}], ["", "from pong.npz"]),
        (
            [{}, {"discount": 0.9}, {"n_step": 3}, {"max_history": 60_000}],
            ["", "discount 0.9", "n step 3", "max history 60,000"],
        ),
    ],
)
def test_labels_name_the_settings_that_differ(tmp_path, all_overrides, expected):
    for index, overrides in enumerate(all_overrides):
        write_run(tmp_path / str(index), [], **overrides)
    labels = [group.label for group in read_groups_from(tmp_path)]
    assert [label.partition(" trunk")[2].removeprefix(", ") for label in labels] == expected


def test_labels_apply_per_group_or_per_run_in_argument_order(tmp_path):
    paths = [write_run(tmp_path / "a", [1], network="dueling")]
    paths += [write_run(tmp_path / name, [1]) for name in "bc"]
    for labels, expected in ("XY", {"X": "a", "Y": "b"}), ("XYZ", {"X": "a", "Y": "b", "Z": "c"}):
        groups = read_groups_from(*paths, labels=list(labels))
        assert {group.label: group.first_run.name for group in groups} == expected


def test_up_to_three_seeds_give_mean_and_range():
    assert estimate_over_seeds([1, 2, 9]) == (4, 1, 9)


@pytest.mark.parametrize("seed_count", [4, 7, 30])
def test_more_seeds_give_interquartile_mean_and_bootstrap_interval(seed_count):
    values = np.random.default_rng(1).lognormal(size=seed_count)
    center, *interval = estimate = estimate_over_seeds(values)
    expected_interval = stats.bootstrap(
        [values],
        lambda sample, axis: stats.trim_mean(sample, 0.25, axis=axis),
        method="percentile",
        random_state=1,
    ).confidence_interval
    assert center == pytest.approx(stats.trim_mean(values, 0.25))
    assert interval == pytest.approx(list(expected_interval), rel=0.1)
    assert estimate_over_seeds(values[::-1]) == estimate


def test_binned_curves_of_equal_length_cover_every_point():
    x = np.arange(10, 100, 10)
    aggregate = aggregate_curves([Curve(x - 2, x * 0 + 1), Curve(x + 2, x * 0 + 3)], is_binned=True)
    assert (set(aggregate.seed_counts), set(aggregate.center)) == ({2}, {2})


def test_unjoined_continuations_are_grouped_by_source_experiment(tmp_path):
    write_run(tmp_path / "scratch", [1])
    for name, discount, seed in ("a", 0.8, 123456), ("b", 0.9, 123456), ("c", 0.9, 2):
        source_dir = write_run(tmp_path / name, [1], discount=discount, seed=seed)
        write_continuation(tmp_path / f"from_{name}", [2, 3], source_dir, 1_000_000, seed=seed)
    groups = read_groups_from(tmp_path)
    expected_names = [["a"], ["b", "c"], ["from_a"], ["from_b", "from_c"], ["scratch"]]
    assert list_seed_names(groups) == expected_names
    assert ["continued" in group.label for group in groups] == [False, False, True, True, False]
