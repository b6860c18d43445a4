"""deep_q_rl.load_results."""

import pytest

from deep_q_rl import UserError, load_results

from helpers.report import set_network_name, write_2015_run, write_continuation, write_run


def test_one_row_per_evaluation_with_differing_settings(tmp_path):
    write_run(tmp_path / "sweep" / "a", [1, 2], seed=1)
    run_dir = write_run(tmp_path / "b", [5], rom="pong", seed=2, learning_rate=0.001)
    set_network_name(run_dir, "pooled")
    table = load_results(str(tmp_path / "sweep"), run_dir)
    assert table.drop(columns="group").to_dict("list") == {
        "run": ["a", "a", "b"],
        "rom": ["breakout", "breakout", "pong"],
        "network": ["dqn", "dqn", "pooled"],
        "seed": [1, 1, 2],
        "epoch": [1, 2, 1],
        "step": [1_000_000, 2_000_000, 1_000_000],
        "score": [1, 2, 5],
        "mean_q": [0.1, 0.2, 0.1],
        "is_duplicate": [False] * 3,
        "trunk": ["nips", "nips", "custom"],
        "initialiser": ["he", "he", "custom"],
        "learning_rate": [0.00025, 0.00025, 0.001],
    }
    assert table.group.iloc[-1] == "pooled, learning rate 0.001"
    assert table.step.dtype == table.seed.dtype == "int64"


def test_rows_that_plots_omit_are_marked_as_duplicates(tmp_path):
    write_run(tmp_path / "a", [1, -1])
    write_run(tmp_path / "copy", [1])
    write_continuation(tmp_path / "b", [2, 3], tmp_path / "a", 1_000_000)
    table = load_results(tmp_path).query("not is_duplicate")
    assert table[["run", "epoch", "step", "score"]].to_numpy().tolist() == [
        ["a", 1, 1_000_000, 1],
        ["b", 1, 2_000_000, 2],
        ["b", 2, 3_000_000, 3],
    ]


def test_unrecorded_values_are_missing(tmp_path):
    write_run(tmp_path / "unevaluated", [])
    assert load_results(tmp_path).score.tolist() == []
    write_2015_run(tmp_path / "seaquest_old")
    table = load_results(tmp_path)
    assert (table.epoch.tolist(), set(table.rom)) == ([1, 2, 4], {"seaquest"})
    assert table[["network", "seed", "step"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("paths", "message"),
    [([], "one or more paths"), ([["a", "b"]], "separate arguments"), (["absent"], "not exist")],
)
def test_invalid_paths_are_rejected(paths, message):
    with pytest.raises(UserError, match=message):
        load_results(*paths)
