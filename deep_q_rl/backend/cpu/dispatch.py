"""Lowers each supported Theano Op to kernel calls in an execution plan.

Every computed value is float32, with booleans as 0 and 1. uint8 inputs must be images, and int32
inputs must be frame indices. `is_supported_by_kernels` checks these and the other preconditions.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from deep_q_rl.backend import linker
from deep_q_rl.backend.cpu import array_ops, fusion
from deep_q_rl.backend.cpu.execution_plan import ExecutionPlan, allocate_aligned
from deep_q_rl.backend.cpu.fused_conv import FrameView, FusedConvDensePlan, emit_block_dedup
from deep_q_rl.backend.cpu.fusion import ElemwiseExpr, Value
from deep_q_rl.backend.cpu.jit import Float32Ptr, Int32Ptr, Int64Ptr
from deep_q_rl.backend.cpu.kernels.simd import as_uint8_ptr
from deep_q_rl.backend.cpu.kernels.vector_math import SCALAR_OP_TEMPLATES
from deep_q_rl.backend.linker import LoweringRule
from deep_q_rl.backend.rewrites import get_constant_value, get_op_name


@dataclass
class IndexBuffer:
    """An int32 input, which is valid only as the `frame_indices` of GatherFrames."""

    buffer: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.buffer.shape


def _cast_frames_kernel(
    task_index: int, scratch: Float32Ptr, descriptor: Int64Ptr, frame_indices: Int32Ptr,
    frame_count: int, pixel_count: int, destination: Float32Ptr,
) -> None:  # fmt: skip
    """Gather uint8 frames into `destination`, float32 (frame_count, pixel_count)."""
    for index in range(frame_count):
        frame_index = min(max(frame_indices[index], 0), descriptor[1] - 1)
        frame = as_uint8_ptr(descriptor[0]) + frame_index * pixel_count
        for pixel in range(pixel_count):
            destination[index * pixel_count + pixel] = frame[pixel]


class Lowering:
    """The lowering rules of one graph, by Op name. They emit calls into the current `plan`."""

    plan: ExecutionPlan

    def __init__(self, graph: Any) -> None:
        self._clients = graph.clients
        self.lowerings: dict[str, LoweringRule] = {
            **dict.fromkeys(SCALAR_OP_TEMPLATES, self._lower_elemwise),
            **dict.fromkeys(("ViewOp", "DisconnectedGrad", "Rebroadcast"), self._lower_view),
            **dict.fromkeys(("Second", "DeepCopyOp", "Cast"), self._copy_last_operand),
            "Pow": self._lower_pow,
            "Alloc": self._lower_alloc,
            "DimShuffle": lambda node, value: linker.apply_dimshuffle(
                node, self.materialize(value)
            ),
            "Subtensor": self._lower_subtensor,
            "Split": lambda _, value, axis, sizes: linker.apply_split(
                self.materialize(value), axis, sizes
            ),
            "Reshape": lambda _, value, shape: self._as_contiguous(value).reshape(shape),
            "Join": self._lower_join,
            "Sum": self._lower_sum,
            "MaxAndArgmax": self._lower_max,
            "Dot": self._lower_dot,
            "GatherFrames": self._lower_gather_frames,
            "FusedConvDense": self._lower_fused_conv,
            "FusedConvDenseGrad": self._lower_fused_conv_grad,
        }

    def materialize(self, value: Any) -> np.ndarray:
        """Return the float32 buffer of `value`, emitting the calls that compute it if necessary."""
        return fusion.materialize(self.plan, self._as_float(value))

    def _as_contiguous(self, value: Any) -> np.ndarray:
        return array_ops.emit_contiguous_copy(self.plan, self.materialize(value))

    def _as_float(self, value: Any) -> Any:
        if not isinstance(value, FrameView):
            return value
        result, pixel_count = allocate_aligned(value.shape), math.prod(value.shape[-2:])
        arguments = value.descriptor, value.indices, value.indices.size, pixel_count, result
        self.plan.add_call(_cast_frames_kernel, *arguments, writes=[result])
        return result

    def _make_expr(self, node: Any, op_name: str, operands: Any, shape: Any) -> ElemwiseExpr:
        expr = fusion.make_expr(self.plan, op_name, map(self._as_float, operands), shape)
        expr.client_count = len(self._clients[node.outputs[0]])
        return expr

    def _lower_elemwise(self, node: Any, *operands: Any) -> ElemwiseExpr:
        op_name, shape = get_op_name(node.op), _get_broadcast_shape(operands)
        while len(operands) > 2 and op_name in ("Add", "Mul"):
            binary_expr = fusion.make_expr(
                self.plan, op_name, map(self._as_float, operands[:2]), shape
            )
            operands = binary_expr, *operands[2:]
        return self._make_expr(node, op_name, operands, shape)

    def _copy_last_operand(self, node: Any, *operands: Any) -> ElemwiseExpr:
        return self._make_expr(node, "Identity", operands[-1:], _get_broadcast_shape(operands))

    def _lower_view(self, _: Any, value: Value) -> Value:
        return value

    def _lower_pow(self, node: Any, base: Any, exponent: Any) -> ElemwiseExpr:
        if get_constant_value(node.inputs[1]) == 2:  # A general power is a slow library call.
            return self._make_expr(node, "Sqr", [base], base.shape)
        return self._lower_elemwise(node, base, exponent)

    def _lower_alloc(self, node: Any, value: Any, *shape: Any) -> ElemwiseExpr:
        return self._make_expr(node, "Identity", [value], map(int, shape))

    def _lower_subtensor(self, node: Any, value: Any, *bounds: Any) -> np.ndarray:
        return self.materialize(value)[(*linker.get_subtensor_index(node, bounds), ...)]

    def _lower_join(self, _: Any, axis: Any, *values: Any) -> np.ndarray:
        sizes, shape = [value.shape[axis] for value in values], list(values[0].shape)
        shape[axis] = sum(sizes)
        result = allocate_aligned(shape)
        for destination, value in zip(linker.apply_split(result, axis, sizes), values, strict=True):
            fusion.emit_assignment(self.plan, destination, self._as_float(value))
        return result

    def _lower_sum(self, node: Any, value: Any) -> np.ndarray:
        axes = range(len(value.shape)) if node.op.axis is None else node.op.axis
        return array_ops.emit_reduction(self.plan, self.materialize(value), axes, is_maximum=False)

    def _lower_max(self, node: Any, value: Any) -> list[Any]:
        buffer = self.materialize(value)
        return [array_ops.emit_reduction(self.plan, buffer, node.op.axis, is_maximum=True), None]

    def _lower_dot(self, _: Any, a: Any, b: Any) -> np.ndarray:
        return array_ops.emit_matmul(self.plan, self.materialize(a), self.materialize(b))

    def _lower_gather_frames(self, _: Any, frames: FrameView, indices: IndexBuffer) -> FrameView:
        return FrameView(frames.descriptor, (*indices.shape, *frames.shape[1:]), indices.buffer)

    def _lower_fused_conv(self, node: Any, images: FrameView, *parameters: Any) -> list[Any]:
        divisor = node.op.divisor
        if divisor not in images.blocks_by_divisor:  # Several networks may read the same images.
            images.blocks_by_divisor[divisor] = emit_block_dedup(self.plan, images, divisor)
        blocks = images.blocks_by_divisor[divisor]
        buffers = [self._as_contiguous(parameter) for parameter in parameters]
        fused_plan = FusedConvDensePlan(
            self.plan, blocks, node.op.strides, *node.op.split_parameters(buffers)
        )
        return [fused_plan, *fused_plan.outputs]

    def _lower_fused_conv_grad(
        self, _: Any, fused_plan: FusedConvDensePlan, *output_grads: Any
    ) -> list[np.ndarray]:
        return fused_plan.emit_backward([self._as_contiguous(grad) for grad in output_grads])


def _get_broadcast_shape(operands: Any) -> tuple[int, ...]:
    return np.broadcast_shapes(*(operand.shape for operand in operands))
