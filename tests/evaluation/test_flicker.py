"""deep-q-rl flicker"""

import csv

import numpy as np
import pytest
from PIL import Image

import deep_q_rl
from deep_q_rl.cli import main
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.errors import UserError
from deep_q_rl.evaluation import flicker_table
from deep_q_rl.evaluation.loader import LoadedModel
from deep_q_rl.networks.network import get_parameter_shapes
from deep_q_rl.networks.spec import NetworkSpec
from deep_q_rl.storage.network_file import SavedNetwork, save_network

from helpers.report import make_flicker_series, write_run


@pytest.fixture
def run_dir(tmp_path, monkeypatch):
    """A Freeway run whose network moves up, and takes the no-op action on a blank frame."""
    monkeypatch.chdir(tmp_path)
    run_dir = write_run(tmp_path / "=run", [], rom="freeway", prioritized=True)
    spec = NetworkSpec("dqn", "linear", 3, 1)
    weights = np.zeros(*get_parameter_shapes(spec), np.float32)
    weights[:, 1] = 1
    saved_network = SavedNetwork(spec, EnvConfig("freeway"), [weights], 1234)
    save_network(run_dir / "network_file_1.npz", saved_network)
    return run_dir


def test_scores_match_evaluate_and_are_reused(run_dir, tmp_path, monkeypatch):
    command = ["flicker", str(run_dir), "--games=2", "--max-frames=600", "--threads=1"]
    assert main([*command, "--flicker", "0.9"]) == 0
    assert main([*command, "--flicker", "0", "0.9"]) == 0
    table_path = tmp_path / "results" / "runs" / "flicker.csv"
    flickering_row, clear_row = flicker_table.read_rows(table_path)
    expected = deep_q_rl.evaluate(run_dir, games=2, max_frames=600, threads=1)
    assert clear_row.mean == expected.mean > 0
    assert clear_row.half_width == pytest.approx(expected.interval[1] - expected.mean, abs=1e-4)
    assert flickering_row[:10] == ("=run", "freeway", "dqn", "linear", 1234, 1, 0.9, 0, 0, 2)
    assert [cells[0] for cells in csv.reader(table_path.read_text().splitlines())][1] == "'=run"

    monkeypatch.setattr(LoadedModel, "build_network", lambda *_: pytest.fail("replayed"))
    assert main(["flicker", "--size", "4x3", "--output", "redrawn.png"]) == 0
    with Image.open("redrawn.png") as image:
        assert image.size == (800, 600)
    with pytest.raises(pytest.fail.Exception, match="replayed"):
        main([*command, "--flicker", "0", "--seed", "1"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "there is no flicker table"),
        ("=run --flicker 1", "less than 1, not 1"),
        ("=run --flicker nan", "less than 1, not nan"),
        ("=run --games 0", "--games must be at least 1"),
        ("=run -o scores.txt", "--output must end in"),
        ("=run missing.npz", "there is no network file missing.npz"),
        ("=run --table =run/results.csv", "is not a flicker table"),
    ],
)
def test_invalid_arguments_fail_before_any_game(run_dir, tmp_path, capsys, arguments, message):
    original_files = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    assert main(["flicker", *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == original_files


def test_table_round_trips_and_names_the_invalid_cell(tmp_path):
    (row,) = make_flicker_series("dqn", [-2.5], run="'a,\"b", training_steps=None, half_width=None)
    flicker_table.append_row(path := tmp_path / "flicker.csv", row)
    assert flicker_table.read_rows(path) == [row]
    path.write_text(path.read_text().replace("-2.5", "nan"))
    with pytest.raises(UserError, match="line 2: mean must be a finite number, not 'nan'"):
        flicker_table.read_rows(path)
