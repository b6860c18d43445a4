"""Each network in examples/ trains and plays from the command line."""

from pathlib import Path

import numpy as np
import pytest

from deep_q_rl.cli import main
from deep_q_rl.storage.network_file import load_network

EXAMPLES_DIR = Path(__file__).parents[2] / "examples"
TRAIN_FLAGS = "-e 2 -s 33 -t 0 --max-history 100 --replay-start-size 24 --batch-size 2"


@pytest.mark.filterwarnings("ignore:stack:DeprecationWarning")  # In Lasagne's unroll_scan.
@pytest.mark.parametrize(
    ("name", "extra_flags"), [("pooled", ""), ("report-lstm", ""), ("gru", "--sequence-length 3")]
)
def test_example_trains_and_plays(tmp_path, capsys, name, extra_flags):
    def run_command(*arguments):
        module_path = EXAMPLES_DIR / f"{name.replace('-', '_')}.py"
        common_flags = "--import", module_path, "--device", "cpu", "--threads", 1
        assert main(list(map(str, [*arguments, *common_flags]))) == 0

    flags = f"{TRAIN_FLAGS} {extra_flags}".split()
    run_command("train", "--network", name, "--run-dir", tmp_path, *flags)
    first, second = (load_network(tmp_path / f"network_file_{epoch}.npz") for epoch in (1, 2))
    for index in 0, -2:
        assert not np.array_equal(first.weights[index], second.weights[index])
    run_command("watch", tmp_path, "--saliency", "--seconds", 0.1, "--video", tmp_path / "play.gif")
    output = capsys.readouterr().out.replace(str(tmp_path), "")
    assert f"({name}, 66 steps)" in output and "trunk" not in output


def test_sweep_estimates_a_custom_network(tmp_path, capsys):
    flags = f"--import={EXAMPLES_DIR / 'pooled.py'}", "--networks=pooled", f"--output={tmp_path}"
    assert main(["sweep", "--dry-run", *flags]) == 0
    assert "breakout_pooled_seed" in capsys.readouterr().out
