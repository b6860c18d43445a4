"""Lowers Theano Ops to NumPy. An Op without a rule here runs its own `perform`."""

import functools
from typing import Any

import numpy as np

from deep_q_rl.backend import linker
from deep_q_rl.backend.array_lowerings import get_array_lowerings
from deep_q_rl.backend.cpu.thread_pool import WorkStealingPool
from deep_q_rl.backend.general import conv, elemwise, pooling
from deep_q_rl.backend.general.fused_conv import FusedConvLowering
from deep_q_rl.backend.general.parallel import ChunkExecutor
from deep_q_rl.backend.linker import LoweringRule, UnsupportedGraphError
from deep_q_rl.backend.rewrites import get_op_name
from deep_q_rl.backend.theano_compat import T, theano

_MATMUL_CHUNK_COLUMNS = 256


def _lower_sum(node: Any, value: np.ndarray) -> Any:
    """Sum one axis at a time: the inner loops are longer, and the rounding errors smaller."""
    value = np.asarray(value, node.outputs[0].dtype)
    if node.op.axis is None:
        return value.sum()
    for axis in sorted(node.op.axis, key=lambda axis: -abs(value.strides[axis])):
        value = value.sum(axis, keepdims=True)
    return value.squeeze(tuple(node.op.axis))


def _lower_inc_subtensor(node: Any, value: np.ndarray, update: Any, *bounds: Any) -> np.ndarray:
    result = np.empty_like(update, value.dtype, shape=value.shape)  # Keeps the memory layout.
    result[...] = value
    if node.op.set_instead_of_inc:
        result[linker.get_subtensor_index(node, bounds)] = update
    else:
        result[linker.get_subtensor_index(node, bounds)] += update
    return result


def _lower_dot(executor: ChunkExecutor, _: Any, a: np.ndarray, b: np.ndarray) -> Any:
    if a.ndim != 2 or b.ndim != 2:
        return np.dot(a, b)
    # BLAS requires a unit stride along one axis, which broadcast and reversed views lack.
    a, b = (value if value.flags.forc else np.ascontiguousarray(value) for value in (a, b))
    result = np.empty((len(a), b.shape[1]), np.result_type(a, b))
    chunk_size = max(_MATMUL_CHUNK_COLUMNS, -(-b.shape[1] // 16))
    executor.map_chunks(
        lambda columns: np.matmul(a, b[:, columns], out=result[:, columns]), b.shape[1], chunk_size
    )
    return result


def _lower_random_sample(node: Any, state: np.ndarray, shape: np.ndarray) -> np.ndarray:
    rng = np.random.default_rng(state.astype(np.uint32))
    sample_fn: Any = rng.random if node.op.distribution == "uniform" else rng.standard_normal
    return np.asarray(sample_fn(shape.tolist(), np.float32))


class NumpyLowering:
    """Selects the lowering rule of each node of `graph`."""

    def __init__(self, graph: Any, executor: ChunkExecutor, pool: WorkStealingPool) -> None:
        self._clients, self._pool = graph.clients, pool
        parallel_rules: dict[str, LoweringRule] = {
            "Dot": _lower_dot,
            "AbstractConv2d": conv.convolve,
            "AbstractConv2d_gradInputs": conv.compute_input_grad,
            "AbstractConv2d_gradWeights": conv.compute_filter_grad,
            "Pool": pooling.pool,
            "MaxPoolGrad": pooling.compute_max_pool_grad,
            "AveragePoolGrad": pooling.compute_average_pool_grad,
        }
        self._rules: dict[str, LoweringRule] = {
            **get_array_lowerings(np),
            **{name: functools.partial(rule, executor) for name, rule in parallel_rules.items()},
            "Shape": lambda _, value: np.array(value.shape, np.int64),
            "ScalarFromTensor": lambda _, value: value[()],
            "Sum": _lower_sum,
            "IncSubtensor": _lower_inc_subtensor,
            "RandomSample": _lower_random_sample,
            "FusedConvDenseGrad": lambda _, runner, *grads: runner.run_backward(grads),
        }

    def get_rule(self, node: Any) -> LoweringRule:
        """Return the rule of `node`. Raises UnsupportedGraphError if it has no implementation."""
        op, op_name = node.op, get_op_name(node.op)
        if isinstance(op, T.Elemwise) and op_name in elemwise.SCALAR_FUNCTIONS:
            return elemwise.make_elemwise_rule(node, self._clients)
        if op_name == "FusedConvDense":
            return FusedConvLowering(self._pool)
        if op_name == "MaxAndArgmax" and not self._clients[node.outputs[1]]:
            return lambda node, value: [value.max(node.op.axis), None]
        if op_name in self._rules:
            return self._rules[op_name]
        if type(op).perform.__module__ == theano.graph.op.__name__:  # A base class raises.
            raise UnsupportedGraphError(
                f"the CPU backend does not support the Op {op_name}, which has no perform method",
                node.outputs[0],
            )
        return linker.run_python_implementation
