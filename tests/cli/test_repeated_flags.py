import pytest

from deep_q_rl.cli import main


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("train -e 1 --epochs 2", "-e/--epochs: given twice, as 1 and as 2"),
        ("train --double false --double", "--double: given twice, as False and as True"),
        ("sweep -o a --output b", "--output: given twice, as a and as b"),
        ("sweep -o a --discount 0 --discount 0.9", "--discount: given twice, as 0.0 and as 0.9"),
        ("evaluate run --epoch 1 --epoch best", "--epoch: given twice, as 1 and as best"),
    ],
)
def test_flag_with_two_values_prints_one_error_line(command, expected_message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(command.split())
    (line,) = capsys.readouterr().err.splitlines()
    assert expected_message in line


def test_list_flag_accumulates_and_equal_values_are_accepted(monkeypatch):
    parsed_args = []
    monkeypatch.setattr("deep_q_rl.cli.benchmark.run", parsed_args.append)
    command = "benchmark --roms pong --threads 1 --roms enduro zaxxon --threads 1.0"
    assert main(command.split()) == 0
    (args,) = parsed_args
    assert (args.roms, args.threads) == (["pong", "enduro", "zaxxon"], 1)
