import logging
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.signal import correlate

from deep_q_rl import backend as backend_package
from deep_q_rl.backend import create_backend
from deep_q_rl.backend.cpu.array_ops import emit_matmul
from deep_q_rl.backend.cpu.execution_plan import ExecutionPlan
from deep_q_rl.backend.theano_compat import T, theano
from deep_q_rl.backend.xla.conv import conv2d_nhwc
from deep_q_rl.errors import UserError
from deep_q_rl.utils import system_info

from helpers.devices import XLA
from helpers.toy_envs import MemoryCueEnv, make_agent, train_agent

SMALL_SETTINGS = {"trunk": "nips", "learning_rate": 0.01, "batch_size": 4, "update_frequency": 4}


@settings(max_examples=40)
@given(
    shape=st.tuples(*[st.integers(1, 150)] * 3),
    transpose_flags=st.tuples(st.booleans(), st.booleans()),
)
@example(shape=(1, 37, 256), transpose_flags=(False, False))  # Few rows: the thin kernel.
@example(shape=(8, 40, 256), transpose_flags=(True, False))
@example(shape=(20, 150, 8), transpose_flags=(False, False))  # Half of a vector of columns.
def test_matmul_matches_numpy_for_any_shape(shape, transpose_flags):
    rng, (row_count, depth, column_count) = np.random.default_rng(0), shape
    matrices = rng.normal(size=(row_count, depth)), rng.normal(size=(depth, column_count))
    variables = T.fmatrices(2)
    operands = [
        variable.T if is_transposed else variable
        for variable, is_transposed in zip(variables, transpose_flags, strict=True)
    ]
    matmul = create_backend("cpu", 2).compile_function(variables, [T.dot(*operands)])
    arguments = [
        np.float32(matrix.T if is_transposed else matrix)
        for matrix, is_transposed in zip(matrices, transpose_flags, strict=True)
    ]
    np.testing.assert_allclose(matmul(*arguments)[0], matrices[0] @ matrices[1], atol=1e-4)


@pytest.mark.parametrize("batch_size", [1, 8, 32])
def test_lstm_backward_matmul_does_not_copy_weights(batch_size):
    plan, weights = ExecutionPlan(num_threads=2), np.zeros((512, 2048), np.float32)
    emit_matmul(plan, np.zeros((batch_size, 2048), np.float32), weights.T)
    buffers = [value for value in plan.calls[-1].arguments if isinstance(value, np.ndarray)]
    assert any(np.shares_memory(buffer, weights) for buffer in buffers)


@settings(max_examples=15)
@given(
    filter_size=st.integers(1, 6),
    stride=st.integers(1, 4),
    margins=st.tuples(*[st.integers(0, 9)] * 2),
)
def test_xla_convolution_matches_scipy_for_any_shape(filter_size, stride, margins):
    rng = np.random.default_rng(0)
    height, width = filter_size + margins[0], filter_size + margins[1]
    images = rng.normal(size=(2, 3, height, width)).astype(np.float32)
    filters = rng.normal(size=(5, 3, filter_size, filter_size)).astype(np.float32)
    expected = [
        [correlate(image, weights, "valid")[0, ::stride, ::stride] for weights in filters]
        for image in images
    ]
    actual = jax.jit(conv2d_nhwc, static_argnums=2)(images.transpose(0, 2, 3, 1), filters, stride)
    np.testing.assert_allclose(actual.transpose(0, 3, 1, 2), expected, atol=1e-4)


def test_views_of_updated_variable_have_its_value_before_update(backend):
    initial_value = np.float32([[1, 2], [3, 4]])
    weights = theano.shared(initial_value)
    views = [weights.T, weights[1], T.split(weights, [1, 1], 2)[0], weights]
    function = backend.compile_function([], views, {weights: weights + 1})
    for value in (initial_value, initial_value + 1):
        expected = [value.T, value[1], value[:1], value]
        np.testing.assert_equal([np.asarray(output) for output in function()], expected)


def test_sigmoid_and_tanh_are_accurate_for_extreme_inputs(backend):
    x, values = T.fvector(), np.float32([-1e30, -200, -20, -1, -1e-3, 0, 0.5, 9, 200, 1e30, np.nan])
    sigmoid, tanh = backend.compile_function([x], [T.nnet.sigmoid(x), T.tanh(x)])(values)
    np.testing.assert_allclose(tanh, np.tanh(values), atol=3e-7)
    np.testing.assert_allclose(sigmoid, (1 + np.tanh(values / 2)) / 2, atol=3e-7)


@pytest.mark.parametrize("num_envs", [1, 8])
def test_xla_steady_state_has_no_recompilation_or_weight_transfer(num_envs, caplog, monkeypatch):
    agent, iterations = make_agent(
        MemoryCueEnv, create_backend(XLA, 2), num_envs=num_envs, epsilon_start=0.1, **SMALL_SETTINGS
    )
    while agent.step_count < 200:
        next(iterations)
    donated_buffer = agent.network.parameters[0].get_value(borrow=True)
    uploads, losses = [], []
    monkeypatch.setattr(jax, "device_put", lambda *args, **_: uploads.append(args))
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        while agent.step_count < 400:
            losses += next(iterations).losses
        assert not caplog.records
        jax.jit(lambda: 0)()
        assert caplog.records, "positive control: a compilation must produce a log record"
    assert not uploads
    assert donated_buffer.is_deleted()
    assert all(
        isinstance(parameter.get_value(borrow=True), jax.Array)
        for parameter in agent.network.parameters
    )
    assert {loss.size for loss in losses if isinstance(loss, jax.Array)} >= {max(1, num_envs // 4)}


@pytest.mark.parametrize(
    "available_bytes", [10**12, 0], ids=["device_frame_store", "host_frame_store"]
)
def test_cpu_and_xla_training_results_match(cpu, available_bytes, monkeypatch):
    monkeypatch.setattr(system_info, "get_available_memory_bytes", lambda: available_bytes)
    xla = create_backend(XLA, 2)
    if xla.is_gpu and not available_bytes:
        monkeypatch.setattr("deep_q_rl.backend.xla.backend._RESERVED_DEVICE_BYTES", 10**12)
    cpu_agent, xla_agent = (
        train_agent(
            MemoryCueEnv, backend, num_envs=8, steps_per_epoch=200, max_history=96, **SMALL_SETTINGS
        )
        for backend in (cpu, xla)
    )
    assert ("on the host" in xla.description) == (available_bytes == 0)
    for cpu_array, xla_array in zip(
        cpu_agent.learner.get_state(), xla_agent.learner.get_state(), strict=True
    ):
        np.testing.assert_allclose(cpu_array, xla_array, atol=1e-5)


def test_auto_device_falls_back_to_cpu_without_jax_plugin(monkeypatch):
    monkeypatch.setattr(backend_package, "has_jax_plugin", lambda: False)
    monkeypatch.setattr(backend_package, "_has_nvidia_gpu", lambda: True)
    messages = []
    assert create_backend("auto", 1, messages.append).description == "CPU, 1 thread"
    assert ".[gpu]" in messages[0]
    with pytest.raises(UserError, match=r"\.\[gpu\]"):
        create_backend("gpu", 1)


def test_import_ignores_user_theano_config_and_restores_global_state(tmp_path):
    (tmp_path / "theanorc").write_text("[global]\ndevice = cuda\nfloatX = float64\n")
    script = """
import collections, os, sys, numpy
from deep_q_rl.backend import create_backend
from deep_q_rl.diagnostics.parity.check import compute_relative_errors, load_cases
errors = compute_relative_errors(load_cases()[0], create_backend("cpu", 1))
assert max(errors.values()) < 1e-4
assert not {"int", "cast", "product"} & vars(numpy).keys()
assert not {"jax", "numpy.distutils"} & sys.modules.keys()
assert os.environ["THEANO_FLAGS"] == "device=gpu,cxx=/none,mode=Bad"
"""
    conflicting_env = {
        "THEANO_FLAGS": "device=gpu,cxx=/none,mode=Bad",
        "THEANORC": str(tmp_path / "theanorc"),
    }
    result = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | conflicting_env, capture_output=True
    )
    assert (result.returncode, result.stderr) == (0, b"")


def test_nan_is_unequal_to_itself(backend):
    x = T.fvector()
    function = backend.compile_function([x], [T.neq(x, x).astype("float32")])
    assert np.asarray(function(np.array([1, np.nan], np.float32))[0]).tolist() == [0, 1]
