import itertools
import json
from unittest.mock import Mock

import pytest

from deep_q_rl.cli import main
from deep_q_rl.config import resolve_settings
from deep_q_rl.diagnostics.benchmark import cases, timing
from deep_q_rl.diagnostics.benchmark.workloads import generate_random_steps
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.envs.spaces import get_network_spec


def test_throughput_is_units_per_second(monkeypatch):
    clock = [0.0]

    def run_workload(unit_count, seconds):
        clock[0] += seconds
        return unit_count

    workloads = {"slow": lambda: run_workload(4, 2), "fast": lambda: run_workload(1, 0.125)}
    throughputs = timing.measure_throughputs(workloads, seconds=3, clock=lambda: clock[0])
    assert throughputs == pytest.approx({"slow": 2, "fast": 8})


def test_benchmark_command_reports_every_metric(capsys):
    flags = "--networks dqn-nips ppo --seconds 0.01 --replay-steps 1000 --peers false --num-envs 2"
    assert main(["benchmark", "--device", "cpu", "--json", *flags.split()]) == 0
    dqn_result, ppo_result = json.loads(capsys.readouterr().out)["results"]
    assert ppo_result["network"] == "ppo"
    assert ppo_result["steps_per_second"] > 0
    assert (dqn_result["rom"], dqn_result["network"], dqn_result["trunk"]) == (
        "breakout",
        "dqn",
        "nips",
    )
    metric_names = "steps_per_second", "update_ms", "noise_update_ms", "acting_ms", "emulator_ms"
    assert all(dqn_result[name] > 0 for name in (*metric_names, "host_us"))


def test_benchmark_table_is_aligned_and_printed_row_by_row(monkeypatch, capsys):
    outputs, throughputs = [], iter([5.0, 123_456.0, 0.0123, 800.0])

    def run_fake_case(settings, *_):
        outputs.append(capsys.readouterr().out)
        return {"network": settings.network, "sb3_steps_per_second": next(throughputs)}

    monkeypatch.setattr(cases, "run_benchmark_case", run_fake_case)
    flags = "--roms pong space_invaders --networks dqn-nips recurrent --replay-steps 1000"
    assert main(["benchmark", "--device", "cpu", *flags.split()]) == 0
    preamble, *rows = [*outputs, capsys.readouterr().out]
    sb3_column_end = preamble.splitlines()[-1].index("SB3") + len("SB3")
    assert [row[:sb3_column_end].split()[-1] for row in rows] == ["5", "123,456", "0.0123", "800"]
    assert {len(row.rstrip()) for row in rows} == {len(preamble.splitlines()[-1])}


@pytest.mark.parametrize("network", ["dueling", "recurrent"])
def test_gpu_baseline_updates_every_four_steps(network, monkeypatch):
    pytest.importorskip("torch")
    from deep_q_rl.diagnostics.benchmark.cuda_graph_baseline import CudaGraphBaseline

    settings = resolve_settings(
        network=network, trunk="nips", num_envs=3, batch_size=2, update_frequency=4
    )
    trajectory = list(itertools.islice(generate_random_steps(EnvConfig("breakout")), 40))
    baseline = CudaGraphBaseline(get_network_spec(settings), settings, trajectory, "cpu", 1)
    monkeypatch.setattr(baseline, "_launch_update", update := Mock(wraps=baseline._launch_update))
    assert (baseline.train(), update.call_count) == (66, 17)
