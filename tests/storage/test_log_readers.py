"""Reading logs: in the logger's format, re-exported by spreadsheets, and corrupt."""

import csv
import io
import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deep_q_rl.analysis.run_metrics import compute_binned_mean
from deep_q_rl.errors import UserError
from deep_q_rl.storage import csv_reader
from deep_q_rl.storage.log_reader import read_log

from helpers.report import RESULTS_2015, read_run_metrics_from, write_2015_run, write_run

HEADER = "epoch,num_episodes,total_reward,reward_per_epoch,mean_q"
GERMAN_RESULTS = RESULTS_2015.replace(",", ";").replace(".", ",")
RESULTS_LINES = RESULTS_2015.splitlines()


def parse_log_text(directory, text):
    (path := directory / "log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_log(path)[1]


@pytest.mark.parametrize(
    "text",
    [
        RESULTS_2015,
        "\ufeff" + RESULTS_2015.replace("\n", "\r\n"),
        RESULTS_2015.replace("\n", "\r").rstrip(),
        GERMAN_RESULTS,
        "sep=;\n" + GERMAN_RESULTS.replace("1234,", "1.234,").replace("12650", "12.650"),
        GERMAN_RESULTS.replace("1234,", "1\N{NARROW NO-BREAK SPACE}234,").replace(
            "-", "\N{MINUS SIGN}"
        ),
        RESULTS_2015.replace("1234.66666667", '"1,234.66666667"'),
        RESULTS_2015.replace(HEADER, HEADER.title().replace("_", " ")),
        "Score per epoch,,,,\n,,,,\nepoch\n" + RESULTS_2015.replace("\n2,", "\n,,,,\n\n2,") + "\n",
        "R\xe9sultats\n".encode("cp1252") + RESULTS_2015.encode(),
        "\n".join([RESULTS_LINES[0], *reversed(RESULTS_LINES[1:])]),
        "\n".join(f",{line},note" for line in RESULTS_LINES),
        RESULTS_2015.replace(",", " , "),
    ],
)
def test_spreadsheet_export_parses_to_original_values(tmp_path, text):
    table = parse_log_text(tmp_path, text)
    assert table.epoch.tolist() == [1, 2, 4]
    assert table.total_reward.tolist() == [4830, 12650, 3704]
    assert table.reward_per_epoch.tolist() == pytest.approx([40.25, 158.125, 1234.66666667])
    assert table.mean_q.tolist() == pytest.approx([2.21251747651, -0.5, 4.99565037105])


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    scores=st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=5),
    column_order=st.permutations(range(3)),
    delimiter=st.sampled_from(",;\t"),
    decimal_mark=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_values_round_trip_through_any_csv_dialect(
    tmp_path_factory, scores, column_order, delimiter, decimal_mark, quoting
):
    rows = [["EPOCH", "Reward_Per_Epoch", "mean_q"]]
    rows += [
        [str(epoch), f"{score:.12}".replace(".", decimal_mark), f"0{decimal_mark}5"]
        for epoch, score in enumerate(scores, 1)
    ]
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting)
    writer.writerows([row[index] for index in column_order] for row in rows)
    table = parse_log_text(tmp_path_factory.mktemp("log"), text.getvalue())
    assert table.reward_per_epoch.tolist() == pytest.approx(scores)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RESULTS_2015.replace("158.125", "oops"), "line 3: reward_per_epoch must be a number"),
        ("Title\n\n" + GERMAN_RESULTS.replace("158,125", "#REF!"), "line 5: reward_per_epoch"),
        (RESULTS_2015.replace("158.125", "nan"), "line 3: reward_per_epoch"),
        (RESULTS_2015.replace("158.125", "1e999"), "line 3: reward_per_epoch"),
        (RESULTS_2015.replace("158.125", "15\0\0"), "line 3: reward_per_epoch"),
        (RESULTS_2015.replace("158.125", "158,125"), "line 3: the header has 5 cells"),
        (RESULTS_2015.replace("\n1,", "\n0,1,"), "line 2: the header has 5 cells"),
        (RESULTS_2015 + "5,10,2", "line 5: the header has 5 cells and this row has 3"),
        (RESULTS_2015.replace("\n2,", "\n2.5,"), "line 3: epoch must be a non-negative integer"),
        (RESULTS_2015.replace("\n4,", "\n2,"), "line 4: duplicate epoch 2"),
        (GERMAN_RESULTS.replace("40,25", "40.25"), "line 2: reward_per_epoch"),
        ("epoch;reward_per_epoch;mean_q\n1;1.234;2\n", "line 2: .* is ambiguous"),
        (RESULTS_2015.replace("mean_q", "q"), "line 1: the header has no column mean_q"),
        (RESULTS_2015.replace("total_reward", "epoch"), "line 1: two columns are named epoch"),
        ("", "no header row"),
        (RESULTS_2015.encode("utf-16"), "UTF-8"),
    ],
)
def test_corrupt_log_error_includes_line_number(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        parse_log_text(tmp_path, text)


def test_delimiter_resolves_ambiguous_decimal_mark(tmp_path):
    for text in "1,1.234,2\n\n", "1;1,234;2\n":
        header = text[1].join(["epoch", "reward_per_epoch", "mean_q"])
        assert parse_log_text(tmp_path, f"{header}\n{text}").reward_per_epoch.tolist() == [1.234]


def test_nan_mean_q_does_not_discard_scores(tmp_path):
    table = parse_log_text(tmp_path, RESULTS_2015.replace("-0.5", "nan"))
    assert table.mean_q.isna().tolist() == [False, True, False]
    assert table.reward_per_epoch.iloc[1] == 158.125


def test_oversized_file_is_rejected(tmp_path):
    (path := tmp_path / "results.csv").touch()
    os.truncate(path, csv_reader.MAX_BYTES + 1)
    with pytest.raises(UserError, match="256 MB"):
        read_log(path)


def test_run_metrics_are_indexed_by_training_step(tmp_path):
    run_dir = write_run(tmp_path / "run", [10, 30], rom="pong", steps_per_epoch=250_000)
    (run,) = read_run_metrics_from(run_dir)
    assert (run.rom, run.network, run.trunk, run.steps) == ("pong", "dqn", "nips", 500_000)
    assert np.array(run.eval_score).tolist() == [[250_000, 500_000], [10, 30]]
    assert run.training_score.x.tolist() == [125_000, 250_000, 375_000, 500_000]
    assert run.training_score.y.tolist() == [5, 5, 15, 15]
    assert (run.last_eval_scores, run.seconds) == ((29, 31), 1200)

    games_path = run_dir / "games.csv"
    games_path.write_text(games_path.read_text().replace(",", ";").replace(".", ",").upper())
    (localized_run,) = read_run_metrics_from(games_path)
    assert np.array_equal(localized_run.loss, run.loss)
    assert localized_run.last_eval_scores == run.last_eval_scores

    (run_dir / "settings.json").unlink()
    assert read_run_metrics_from(run_dir)[0].steps_per_epoch == 250_000


def test_2015_run_metadata_comes_from_directory_name_and_flags(tmp_path):
    first_dir = write_2015_run(tmp_path / "space_invaders_05-28-17-09_0p00025_0p99")
    second_dir = write_2015_run(tmp_path / "unnamed")
    runs = read_run_metrics_from(
        first_dir / "results.csv", second_dir, steps_per_epoch=[50_000], network=["dqn", "dueling"]
    )
    assert [(run.rom, run.network) for run in runs] == [("space_invaders", "dqn"), ("", "dueling")]
    assert runs[0].eval_score.x.tolist() == [50_000, 100_000, 200_000]
    assert runs[0].loss_by_episode.y.tolist() == [0.5, 0.25]
    assert not runs[0].is_epoch_length_assumed
    assert read_run_metrics_from(first_dir)[0].is_epoch_length_assumed
    with pytest.raises(UserError, match="--network is given 3 times"):
        read_run_metrics_from(first_dir, second_dir, network=["dqn"] * 3)


def test_discovered_runs_are_deduplicated_and_uniquely_named(tmp_path):
    for name in "a/run", "b/run", "b/other":
        write_2015_run(tmp_path / name)
    runs = read_run_metrics_from(tmp_path / "a", tmp_path / "b", tmp_path / "a/run/results.csv")
    assert [run.name for run in runs] == ["a/run", "other", "b/run"]
    (empty_directory := tmp_path / "empty").mkdir()
    with pytest.raises(UserError, match="contains no run"):
        read_run_metrics_from(empty_directory)
    with pytest.raises(UserError, match="absent does not exist"):
        read_run_metrics_from(tmp_path / "absent")


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 10**9), min_size=1, max_size=300))
def test_binned_mean_preserves_linear_function(steps):
    x, y = compute_binned_mean(np.array(steps), 3.0 * np.array(steps) + 1)
    assert len(x) <= 100
    assert (np.diff(x) > 0).all()
    assert y == pytest.approx(3 * x + 1)
