"""Elementwise fusion: Ops build lazy expressions, each emitted as one loop when materialized."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from deep_q_rl.backend.cpu import codegen
from deep_q_rl.backend.cpu.execution_plan import (
    ExecutionPlan,
    allocate_aligned,
    get_base_buffer_id,
    is_same_view,
)


@dataclass(eq=False)
class ElemwiseExpr:
    """A scalar Op applied to buffers, or to other expressions of the same shape.

    `client_count` is its number of uses in the graph. `buffer` is set once it is materialized.
    """

    op_name: str
    operands: list[Any]
    shape: tuple[int, ...]
    client_count: int = 1
    buffer: np.ndarray | None = None


Value = ElemwiseExpr | np.ndarray


def make_expr(
    plan: ExecutionPlan, op_name: str, operands: Iterable[Value], shape: Any
) -> ElemwiseExpr:
    """Return a lazy expression of `shape`, materializing the operands of other shapes."""
    shape = tuple(shape)
    # A fused operand of smaller shape would be recomputed for each element it is broadcast to.
    fused_operands = [
        operand
        if isinstance(operand, ElemwiseExpr) and operand.shape == shape
        else materialize(plan, operand)
        for operand in operands
    ]
    return ElemwiseExpr(op_name, fused_operands, shape)


def materialize(plan: ExecutionPlan, value: Value) -> np.ndarray:
    """Return the float32 buffer of `value`, emitting the loop that computes it if necessary."""
    if not isinstance(value, ElemwiseExpr):
        return np.asarray(value, np.float32)  # Converts constants. Buffers are float32 already.
    if value.buffer is None:
        result = allocate_aligned(value.shape)
        emit_fused_loop(plan, {value: result})
        value.buffer = result
    return value.buffer


def _toposort(roots: Iterable[ElemwiseExpr]) -> tuple[list[ElemwiseExpr], list[np.ndarray]]:
    """Return the unmaterialized expressions in topological order, and the buffers they read."""
    exprs: dict[ElemwiseExpr, None] = {}
    buffers: dict[int, np.ndarray] = {}

    def visit(value: Value) -> None:
        if not isinstance(value, ElemwiseExpr):
            buffers[id(value)] = value
        elif value.buffer is not None:
            visit(value.buffer)
        elif value not in exprs:
            for operand in value.operands:
                visit(operand)
            exprs[value] = None

    for root in roots:
        visit(root)
    return list(exprs), list(buffers.values())


def emit_fused_loop(plan: ExecutionPlan, destinations: Mapping[ElemwiseExpr, np.ndarray]) -> None:
    """Emit one loop that stores unmaterialized expressions of equal shape in their destinations.

    The loop also materializes the intermediate expressions that have clients outside it.
    """
    exprs, buffers = _toposort(destinations)
    value_numbers = {id(value): index for index, value in enumerate([*buffers, *exprs])}

    def get_value_number(value: Value) -> int:
        if isinstance(value, ElemwiseExpr) and value.buffer is not None:
            return value_numbers[id(value.buffer)]
        return value_numbers[id(value)]

    instructions = [(expr.op_name, [*map(get_value_number, expr.operands)]) for expr in exprs]
    stores = [(get_value_number(expr), buffer) for expr, buffer in destinations.items()]
    local_use_counts = Counter(id(operand) for expr in exprs for operand in expr.operands)
    for expr in exprs:
        if expr not in destinations and expr.client_count > local_use_counts[id(expr)]:
            expr.buffer = allocate_aligned(expr.shape)
            stores.append((value_numbers[id(expr)], expr.buffer))
    codegen.emit_elemwise_loop(plan, buffers, instructions, stores)


def emit_assignment(plan: ExecutionPlan, destination: np.ndarray, value: Value) -> None:
    """Emit `destination[...] = value`."""
    emit_fused_loop(plan, {make_expr(plan, "Identity", [value], destination.shape): destination})


def emit_inplace_updates(plan: ExecutionPlan, updates: list[tuple[np.ndarray, Value]]) -> None:
    """Emit the (buffer, new value) `updates` as a simultaneous assignment.

    Updates that read each other's buffers only elementwise are fused into one in-place loop.
    """
    destinations = {get_base_buffer_id(destination): destination for destination, _ in updates}

    def is_elementwise_read(buffer: np.ndarray, shape: tuple[int, ...]) -> bool:
        return buffer.shape == shape and is_same_view(
            buffer, destinations[get_base_buffer_id(buffer)]
        )

    assignments = {}
    for destination, value in updates:
        expr = make_expr(plan, "Identity", [value], destination.shape)
        aliased_inputs = [
            buffer for buffer in _toposort([expr])[1] if get_base_buffer_id(buffer) in destinations
        ]
        if not all(is_elementwise_read(buffer, destination.shape) for buffer in aliased_inputs):
            expr = make_expr(plan, "Identity", [materialize(plan, expr)], destination.shape)
        assignments[expr] = destination

    groups: list[tuple[set[int], dict[ElemwiseExpr, np.ndarray]]] = []
    for expr, destination in assignments.items():
        accessed_buffers = [destination, *_toposort([expr])[1]]
        buffer_ids = set(map(get_base_buffer_id, accessed_buffers)) & destinations.keys()
        members = {expr: destination}
        for other_ids, other_members in groups:
            if buffer_ids & other_ids:
                buffer_ids, members = buffer_ids | other_ids, other_members | members
        groups = [group for group in groups if not group[0] & buffer_ids] + [(buffer_ids, members)]
    for _, members in groups:
        emit_fused_loop(plan, members)
