"""Loading 2015 pickles, which data/files_2015/make_files.py generated with the 2015 libraries."""

import json
import lzma
import pickle
import sys

import numpy as np
import pytest

import deep_q_rl
from deep_q_rl.backend import create_backend
from deep_q_rl.cli import main
from deep_q_rl.errors import UserError
from deep_q_rl.networks.inference import InferenceFunction
from deep_q_rl.networks.network import Network
from deep_q_rl.networks.spec import MAX_NETWORK_BYTES, NetworkSpec
from deep_q_rl.storage import restricted_unpickler
from deep_q_rl.storage.network_file import (
    load_network,
    save_network,
)
from deep_q_rl.storage.network_selection import select_network_file

from helpers.paths import DATA_DIR

PICKLE_DIR = DATA_DIR / "files_2015"
SHORT_RUN = {"epochs": 1, "steps_per_epoch": 0, "test_length": 1, "threads": 1, "observers": []}


@pytest.fixture
def extract_pickle(tmp_path):
    def extract(name):
        path = tmp_path / "network_file_1.pkl"
        path.write_bytes(lzma.decompress((PICKLE_DIR / f"{name}.pkl.xz").read_bytes()))
        return path

    return extract


@pytest.mark.parametrize(
    ("name", "spec"),
    [
        ("nips", NetworkSpec("dqn", "nips", 4)),
        ("nature_gpu", NetworkSpec("dqn", "nature", 6)),
        ("dueling", NetworkSpec("dueling", "nature", 18)),
        ("dueling_value_last", NetworkSpec("dueling", "nips", 4)),
        ("linear_text", NetworkSpec("dqn", "linear", 3)),
    ],
)
def test_q_values_match_2015_libraries(extract_pickle, name, spec):
    saved_network = load_network(extract_pickle(name))
    assert (saved_network.spec, saved_network.env_config) == (spec, None)
    network = Network(spec)
    network.set_weights(saved_network.weights)
    states = np.random.RandomState(0).randint(0, 256, (2, 4, 84, 84)).astype(np.uint8)
    q_values, _ = InferenceFunction(network, create_backend("cpu", 1))(states, None)
    expected = np.array(json.loads((PICKLE_DIR / "q_values.json").read_text())[name])
    assert np.linalg.norm(q_values - expected) < 1e-4 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lstm", "LSTMLayer"),
        ("tanh", "nonlinearity tanh"),
        ("padded", r"pad \(1, 1\)"),
        ("narrow", r"hidden units \[100\]"),
        ("summed", "ElemwiseSumLayer"),
        ("two_trunks", "do not share their convolutions"),
    ],
)
def test_unsupported_network_is_rejected_with_reason(extract_pickle, name, message):
    with pytest.raises(UserError, match=f"cannot represent: .*{message}"):
        load_network(extract_pickle(name))


@pytest.mark.parametrize("protocol", [0, 2])
def test_pickled_globals_are_not_called(tmp_path, protocol):
    marker = tmp_path / "marker"

    class MarkerFileCreator:
        def __reduce__(self):
            return open, (str(marker), "w")

    (path := tmp_path / "network.pkl").write_bytes(pickle.dumps(MarkerFileCreator(), protocol))
    with pytest.raises(UserError, match=r"io\.open, not a learner"):
        load_network(path)
    assert not marker.exists()


def test_pickled_modules_are_not_imported(extract_pickle, tmp_path, monkeypatch):
    (tmp_path / "q_network.py").write_text("class DeepQLearner: pass")
    monkeypatch.syspath_prepend(tmp_path)
    assert load_network(extract_pickle("nips")).spec.trunk == "nips"
    assert "q_network" not in sys.modules


@pytest.mark.parametrize(
    ("corrupt_fn", "message"),
    [
        (lambda data: b"", "ends before its STOP opcode"),
        (lambda data: data[: len(data) // 2], "corrupt"),
        (lambda data: b"<html>Not found</html>", "byte 1 is not a Python 2 pickle opcode"),
        (lambda data: b"Nr\xff\xff\xff\x7f.", "memo index 2,147,483,647 exceeds"),
        (lambda data: pickle.dumps([1, 2], 2), "root object is list, not a learner"),
    ],
)
def test_corrupt_pickle_raises_one_line_error(extract_pickle, corrupt_fn, message):
    path = extract_pickle("nature_gpu")
    path.write_bytes(corrupt_fn(path.read_bytes()))
    with pytest.raises(UserError, match=message) as exc_info:
        load_network(path)
    assert str(path) in str(exc_info.value) and "\n" not in str(exc_info.value)


def test_pickle_size_limits_are_enforced(extract_pickle, monkeypatch):
    path = extract_pickle("nips")
    monkeypatch.setattr(restricted_unpickler, "MAX_GLOBALS", 10)
    with pytest.raises(UserError, match="limit of 10 classes"):
        load_network(path)
    monkeypatch.setattr(restricted_unpickler, "MAX_OPCODES", 1000)
    with pytest.raises(UserError, match="limit of 1,000 opcodes"):
        load_network(path)
    with path.open("wb") as file:
        file.truncate(MAX_NETWORK_BYTES + 1)
    with pytest.raises(UserError, match="limit of 256 MB"):
        load_network(path)


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("layout", "CF")
def test_decode_array_handles_byte_order_and_layout(byte_order, layout):
    array = np.arange(6).reshape(2, 3).astype(f"{byte_order}f8", order=layout)
    reconstruct_fn, arguments, (*header, contents) = array.__reduce__()

    class Python2Array:
        def __reduce__(self):
            return reconstruct_fn, arguments, (*header, contents.decode("latin1"))

    stub = restricted_unpickler.load_stubs(pickle.dumps(Python2Array(), 2))
    assert restricted_unpickler.decode_array(stub).tolist() == [[0, 1, 2], [3, 4, 5]]


def test_latest_pickle_is_selected_by_epoch_number(tmp_path):
    for epoch in (2, 10, 9):
        (tmp_path / f"network_file_{epoch}.pkl").touch()
    assert select_network_file(tmp_path).name == "network_file_10.pkl"


@pytest.mark.parametrize(
    "command", [["evaluate"], ["watch", "--video=a.gif"], ["train", "--nn-file"]]
)
@pytest.mark.parametrize(
    ("flags", "missing_flag"),
    [(["--rom", "breakout"], "--resize-method"), (["--resize-method", "crop"], "--rom")],
)
def test_pickle_requires_rom_and_resize_method(
    extract_pickle, capsys, command, flags, missing_flag
):
    assert main([*command, str(extract_pickle("nips")), *flags]) == 1
    assert f"specify {missing_flag}" in capsys.readouterr().err


def test_training_from_pickle_saves_weights_and_env_config(extract_pickle, tmp_path):
    path, run_dir = extract_pickle("dueling"), tmp_path / "run"
    with pytest.raises(UserError, match="has num_actions 18, not 4"):
        deep_q_rl.train(
            nn_file=path, rom="breakout", resize_method="crop", run_dir=run_dir, **SHORT_RUN
        )
    deep_q_rl.train(
        nn_file=path, rom="seaquest", resize_method="crop", run_dir=run_dir, **SHORT_RUN
    )
    saved_network = load_network(run_dir / "network_file_1.npz")
    assert (saved_network.env_config.rom, saved_network.env_config.resize_method) == (
        "seaquest",
        "crop",
    )
    np.testing.assert_equal(saved_network.weights, load_network(path).weights)


def test_pickle_and_npz_evaluate_identically(extract_pickle, tmp_path):
    path = extract_pickle("nips")
    save_network(tmp_path / "copy.npz", load_network(path))
    overrides = {
        "rom": "Breakout",
        "resize_method": "crop",
        "games": 2,
        "max_frames": 800,
        "threads": 1,
    }
    pickle_result = deep_q_rl.evaluate(path, **overrides)
    npz_result = deep_q_rl.evaluate(tmp_path / "copy.npz", **overrides)
    assert (pickle_result.rom, pickle_result.resize_method) == ("breakout", "crop")
    assert pickle_result.training_steps is None
    assert pickle_result.scores == npz_result.scores
    assert pickle_result.game_steps == npz_result.game_steps
