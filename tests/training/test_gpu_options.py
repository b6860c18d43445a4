"""--precision, and the header's advice on a GPU."""

import json
import re

import jax
import numpy as np
import pytest

from deep_q_rl import UserError
from deep_q_rl.config import RuntimeOptions, resolve_settings
from deep_q_rl.networks.inference import InferenceFunction
from deep_q_rl.networks.network import Network
from deep_q_rl.networks.spec import NetworkSpec
from deep_q_rl.training import api, factory

from helpers.devices import XLA
from helpers.runs import resume, stop_after, train


@pytest.mark.parametrize(
    ("overrides", "expected"), [({}, "HIGHEST"), ({"precision": "tf32"}, "HIGH")]
)
def test_precision_reaches_every_matrix_product(overrides, expected):
    backend = factory.create_training_backend(XLA, RuntimeOptions(**overrides), print)
    network = Network(NetworkSpec("dqn", "nips", 2, 1, frame_side=20))
    executable = InferenceFunction(network, backend).function.fn
    weights = [cell[0] for cell in executable._readonly_cells]
    program = jax.jit(executable._trace_step).lower(
        [], weights, [np.zeros((1, 1, 20, 20), np.uint8)]
    )
    products = [line for line in program.as_text().splitlines() if "dot_general" in line]
    assert [re.findall(r"precision = \[(\w+)", line) for line in products] == [[expected]] * 4


def test_tf32_is_rejected_on_the_cpu_backend(tmp_path):
    with pytest.raises(UserError, match="--precision tf32 needs a GPU"):
        train(tmp_path / "run", precision="tf32")
    assert not (tmp_path / "run").exists()


def test_precision_is_recorded_and_kept_on_resuming(tmp_path, monkeypatch):
    stop_after(monkeypatch, 1)
    train(tmp_path, trunk="linear", device=XLA, precision="tf32")
    for overrides in {}, {"precision": "float32"}:
        stop_after(monkeypatch, 1)
        resume(tmp_path, **overrides)
    segments = json.loads((tmp_path / "settings.json").read_text())["sittings"]
    assert [segment["precision"] for segment in segments] == ["tf32", "tf32", "float32"]


@pytest.mark.parametrize(
    ("is_gpu", "num_envs", "has_advice"), [(True, 1, True), (True, 2, False), (False, 1, False)]
)
def test_header_advises_more_envs_on_a_gpu(tmp_path, cpu, is_gpu, num_envs, has_advice):
    cpu.is_gpu, lines = is_gpu, []
    settings = resolve_settings(num_envs=num_envs)
    api._log_run_header(settings, api.RunDirectory(tmp_path), cpu, "fused", lines.append)
    assert any("--num-envs 64" in line for line in lines) == has_advice
