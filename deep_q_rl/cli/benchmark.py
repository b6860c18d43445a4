"""`deep-q-rl benchmark`: measure training throughput."""

import argparse
import itertools
import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from deep_q_rl.cli import flags
from deep_q_rl.config import RuntimeOptions, Settings, resolve_settings
from deep_q_rl.config.schema import ValidatedConfig, define_field
from deep_q_rl.diagnostics.benchmark import cases
from deep_q_rl.diagnostics.benchmark.workloads import generate_random_steps
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.envs.roms import resolve_rom_id
from deep_q_rl.storage.run_directory import get_package_versions
from deep_q_rl.training.factory import create_training_backend
from deep_q_rl.training.preflight import check_resources
from deep_q_rl.utils import system_info
from deep_q_rl.utils.formatting import format_table

_NETWORK_OVERRIDES: dict[str, dict[str, Any]] = {
    "dqn-nips": {"network": "dqn", "trunk": "nips"},
    "dqn-nature": {"network": "dqn", "trunk": "nature"},
    "dueling": {"network": "dueling"},
    "recurrent": {"network": "recurrent"},
    "ppo": {"algorithm": "ppo"},
}
_METRIC_TITLES = {
    "steps_per_second": "steps/s",
    "pytorch_steps_per_second": "PyTorch",
    "sb3_steps_per_second": "SB3",
    "update_ms": "update ms",
    "noise_update_ms": "on noise",
    "pytorch_update_ms": "PyTorch",
    "acting_ms": "act ms",
    "emulator_ms": "emulate ms",
    "host_us": "host us",
}
_HEADER = ["game", "network", "trunk", *_METRIC_TITLES.values()]
_MIN_METRIC_WIDTH = 8
_FLAG_GROUP = "workloads"


@dataclass(frozen=True)
class BenchmarkConfig(ValidatedConfig):
    """The scope of the benchmark. Each field is a flag and a key of the `--json` output."""

    # fmt: off
    seconds: float = define_field(
        6.0, _FLAG_GROUP, "measurement time per training loop", metavar="SECONDS",
        bounds=(0.01, 3600))
    replay_steps: int = define_field(
        20_000, _FLAG_GROUP, "random-policy steps that prefill the replay buffer", metavar="STEPS",
        bounds=(1000, 200_000))
    peers: bool = define_field(
        True, _FLAG_GROUP, "also time the PyTorch and Stable-Baselines3 baselines, if installed")
    # fmt: on


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that select the workloads, the device and the output format."""
    group = flags.add_flags(parser, BenchmarkConfig)[_FLAG_GROUP]
    group.add_argument(
        "--roms", nargs="+", default=["breakout"], metavar="GAME", help="games (default: breakout)"
    )
    group.add_argument(
        "--networks", nargs="+", default=_NETWORK_OVERRIDES, choices=_NETWORK_OVERRIDES,
        metavar="NAME", help=f"any of {', '.join(_NETWORK_OVERRIDES)} (default: all)",
    )  # fmt: skip
    flags.add_flags(parser, Settings, only=("batch_size", "num_envs"))
    flags.add_flags(parser, RuntimeOptions, only=("device", "precision", "threads"))
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    """Benchmark each network on each game, and print each row as soon as it is measured."""
    config = BenchmarkConfig(**flags.get_overrides(args, BenchmarkConfig))
    options = RuntimeOptions(**flags.get_overrides(args, RuntimeOptions))
    overrides = flags.get_overrides(args, Settings) | {"steps_per_epoch": 10**10}
    settings_per_rom = [
        [
            _build_settings(_NETWORK_OVERRIDES[name] | overrides, resolve_rom_id(rom), config)
            for name in args.networks
        ]
        for rom in args.roms
    ]
    all_settings = list(itertools.chain.from_iterable(settings_per_rom))
    check_resources(replace(all_settings[0], max_history=4 * config.replay_steps), options)

    def log(message: str) -> None:
        print(message, file=sys.stderr if args.json else sys.stdout, flush=True)

    backend = create_training_backend(options.device, options, log)
    log(f"Device: {backend.description}. Processor: {system_info.get_cpu_model()}.")
    with_baselines = config.peers and cases.has_baselines()
    if config.peers and not with_baselines:
        log('To time PyTorch and Stable-Baselines3 too, run pip install ".[bench]"')
    log(_format_row(_HEADER, all_settings))
    results = []
    for rom_settings in settings_per_rom:
        random_steps = generate_random_steps(EnvConfig.from_settings(rom_settings[0]))
        trajectory = list(itertools.islice(random_steps, config.replay_steps))
        for settings in rom_settings:
            result = cases.run_benchmark_case(
                settings, options, backend, trajectory, config.seconds, with_baselines
            )
            labels = settings.rom, result["network"], settings.trunk
            metric_cells = [_format_metric(result.get(name)) for name in _METRIC_TITLES]
            log(_format_row([*labels, *metric_cells], all_settings))
            results.append(result)
    if args.json:
        output = {name: getattr(all_settings[0], name) for name in ("batch_size", "num_envs")}
        output |= {"device": backend.description, "processor": system_info.get_cpu_model()}
        output |= vars(config) | {"versions": get_package_versions(), "results": results}
        print(json.dumps(output))


def _build_settings(overrides: dict[str, Any], rom: str, config: BenchmarkConfig) -> Settings:
    if "algorithm" in overrides:  # PPO keeps its tuned `batch_size` and `num_envs`.
        return resolve_settings(rom=rom, algorithm=overrides["algorithm"], steps_per_epoch=10**10)
    replay_overrides = {
        "replay_start_size": config.replay_steps,
        "max_history": 2 * config.replay_steps,
    }
    return resolve_settings(rom=rom, epsilon_start=0.1, **replay_overrides | overrides)


def _format_metric(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _format_row(cells: Sequence[str], all_settings: Iterable[Settings]) -> str:
    """Format one row. Placeholders for the unmeasured rows give every call the same widths."""
    blank_metrics = [" " * _MIN_METRIC_WIDTH] * len(_METRIC_TITLES)
    placeholder_rows = [
        [settings.rom, settings.network, settings.trunk, *blank_metrics]
        for settings in all_settings
    ]
    return format_table([cells, _HEADER, *placeholder_rows], str.rjust)[0]
