"""Runs the Numba kernels of a FusedConvDense inside a graph that NumPy evaluates."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from deep_q_rl.backend.cpu.execution_plan import ExecutionPlan, allocate_aligned
from deep_q_rl.backend.cpu.fused_conv import FrameView, FusedConvDensePlan, emit_block_dedup
from deep_q_rl.backend.cpu.thread_pool import WorkStealingPool
from deep_q_rl.backend.ops import FusedConvDense


class FusedConvRunner:
    """The forward and backward schedules for one shape of images. It is also the residuals.

    The schedules read `dense_weights` in place, and copies of the convolutions' parameters.
    """

    def __init__(
        self,
        op: FusedConvDense,
        pool: WorkStealingPool,
        image_shape: tuple[int, ...],
        parameters: Sequence[np.ndarray],
    ) -> None:
        self._pool, self._plan = pool, ExecutionPlan(pool.num_threads)
        self._dense_weights = op.split_parameters(parameters)[2]
        conv_parameters = parameters[: -len(self._dense_weights)]
        self._conv_buffers = [allocate_aligned(value.shape) for value in conv_parameters]
        self._descriptor = np.array([0, math.prod(image_shape[:2])], np.int64)
        blocks = emit_block_dedup(self._plan, FrameView(self._descriptor, image_shape), op.divisor)
        buffers = op.split_parameters([*self._conv_buffers, *self._dense_weights])
        self._fused_plan = FusedConvDensePlan(self._plan, blocks, op.strides, *buffers)
        self._forward_schedule = self._plan.build_schedule(self._plan.calls, pool)
        self._output_grads = [allocate_aligned(value.shape) for value in self._fused_plan.outputs]
        self._parameter_grads: list[np.ndarray] = []

    def is_bound_to(self, parameters: Sequence[np.ndarray]) -> bool:
        """Return whether `parameters` still has the dense weight buffers of the schedules."""
        pairs = zip(parameters[len(self._conv_buffers) :], self._dense_weights, strict=True)
        return all(weights is bound_weights for weights, bound_weights in pairs)

    def run_forward(self, images: np.ndarray, parameters: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the dense outputs, in buffers that the next call overwrites."""
        images = np.ascontiguousarray(images)
        self._descriptor[0] = images.ctypes.data
        for buffer, value in zip(self._conv_buffers, parameters, strict=False):
            buffer[...] = value
        self._forward_schedule()
        return self._fused_plan.outputs

    def run_backward(self, output_grads: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the parameters' gradients for the last forward pass."""
        if not self._parameter_grads:
            forward_count = len(self._plan.calls)
            self._parameter_grads = self._fused_plan.emit_backward(self._output_grads)
            backward_calls = self._plan.calls[forward_count:]
            self._backward_schedule = self._plan.build_schedule(backward_calls, self._pool)
        for buffer, grad in zip(self._output_grads, output_grads, strict=True):
            buffer[...] = grad
        self._backward_schedule()
        # A graph may differentiate the same forward pass twice.
        return [grad.copy() for grad in self._parameter_grads]


class FusedConvLowering:
    """The lowering rule of one FusedConvDense node. It caches a runner per shape of images."""

    def __init__(self, pool: WorkStealingPool) -> None:
        self._pool = pool
        self._runners: dict[tuple[int, ...], FusedConvRunner] = {}

    def __call__(self, node: Any, images: np.ndarray, *parameters: np.ndarray) -> list[Any]:
        runner = self._runners.get(images.shape)
        if not runner or not runner.is_bound_to(parameters):
            runner = FusedConvRunner(node.op, self._pool, images.shape, parameters)
            self._runners[images.shape] = runner
        return [runner, *runner.run_forward(images, parameters)]
