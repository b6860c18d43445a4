"""Runs one benchmark case: one network on one game."""

import contextlib
import importlib.util
from typing import Any

from deep_q_rl.backend.linker import Backend
from deep_q_rl.config import RuntimeOptions, Settings
from deep_q_rl.diagnostics.benchmark.host_overhead import measure_host_microseconds
from deep_q_rl.diagnostics.benchmark.timing import Workload, measure_throughputs
from deep_q_rl.diagnostics.benchmark.workloads import (
    DQNWorkload,
    Trajectory,
    generate_random_steps,
    make_ppo_workload,
)
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.envs.spaces import get_network_spec
from deep_q_rl.networks.spec import NetworkSpec
from deep_q_rl.training import factory


def has_baselines() -> bool:
    """Return whether both PyTorch and Stable-Baselines3 are installed."""
    return all(map(importlib.util.find_spec, ("torch", "stable_baselines3")))


def run_benchmark_case(
    settings: Settings,
    options: RuntimeOptions,
    backend: Backend,
    trajectory: Trajectory,
    seconds: float,
    with_baselines: bool,
) -> dict[str, Any]:
    """Return the case's labels and metrics, under the keys of `benchmark --json`.

    Each training loop is timed for `seconds` and reported in steps per second. Each component
    is timed for a fifth of that and reported in milliseconds per update or step, except for
    `host_us`, the main process's CPU microseconds per step.
    """
    spec = get_network_spec(settings)
    agent = factory.build_agent(settings, spec, None, backend)
    random_steps = generate_random_steps(EnvConfig.from_settings(settings))
    labels = {name: getattr(settings, name) for name in ("rom", "network", "trunk")}
    with contextlib.closing(factory.make_vector_env(settings, options)) as vector_env:
        if settings.is_on_policy:
            loops = {"steps_per_second": make_ppo_workload(agent, vector_env)}
            if with_baselines:
                from deep_q_rl.diagnostics.benchmark.sb3_baseline import make_sb3_ppo_workload

                device = _configure_torch(options, backend)
                loops["sb3_steps_per_second"] = make_sb3_ppo_workload(settings, spec, device)
            return labels | {"network": "ppo"} | measure_throughputs(loops, seconds)
        workload = DQNWorkload(agent, vector_env, trajectory)
        loops = {"steps_per_second": workload.train}
        components: dict[str, Workload] = {"update_ms": workload.update, "acting_ms": workload.act}
        components["emulator_ms"] = lambda: len([next(random_steps)])
        if with_baselines:
            _add_baselines(loops, components, spec, settings, trajectory, options, backend)
        metrics = measure_throughputs(loops, seconds)
        throughputs = measure_throughputs(components, seconds / 5)
        workload.replace_frames_with_noise()
        throughputs |= measure_throughputs({"noise_update_ms": workload.update}, seconds / 5)
    metrics |= {name: 1000 / throughput for name, throughput in throughputs.items()}
    metrics["host_us"] = measure_host_microseconds(
        settings, spec, backend, trajectory, options.threads, seconds / 5
    )
    return labels | metrics


def _add_baselines(
    loops: dict[str, Workload],
    components: dict[str, Workload],
    spec: NetworkSpec,
    settings: Settings,
    trajectory: Trajectory,
    options: RuntimeOptions,
    backend: Backend,
) -> None:
    from deep_q_rl.diagnostics.benchmark.cuda_graph_baseline import CudaGraphBaseline
    from deep_q_rl.diagnostics.benchmark.pytorch_baseline import PyTorchBaseline
    from deep_q_rl.diagnostics.benchmark.sb3_baseline import make_sb3_dqn_workload

    device = _configure_torch(options, backend)
    baseline = (
        CudaGraphBaseline(spec, settings, trajectory, device, options.threads)
        if backend.is_gpu
        else PyTorchBaseline(spec, settings, trajectory)
    )
    loops["pytorch_steps_per_second"] = baseline.train
    components["pytorch_update_ms"] = baseline.update
    if (settings.network, settings.trunk) == ("dqn", "nature"):  # SB3's only Atari Q-network.
        loops["sb3_steps_per_second"] = make_sb3_dqn_workload(settings, device)


def _configure_torch(options: RuntimeOptions, backend: Backend) -> str:
    """Set PyTorch's thread count, and return the PyTorch device that matches `backend`."""
    import torch

    torch.set_num_threads(options.threads)
    return "cuda" if backend.is_gpu else "cpu"
