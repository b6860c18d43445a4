"""Decides which graphs, and which part of any other graph, the Numba kernels run."""

from collections.abc import Mapping, Sequence
from typing import Any

from deep_q_rl.backend.cpu.dispatch import Lowering
from deep_q_rl.backend.cpu.kernels.vector_math import SCALAR_OP_TEMPLATES
from deep_q_rl.backend.linker import find_runtime_nodes
from deep_q_rl.backend.ops import Variable
from deep_q_rl.backend.rewrites import find_dependents, get_op_name
from deep_q_rl.backend.theano_compat import T, theano

_BOOLEAN_OP_NAMES = {"EQ", "NEQ", "LT", "LE", "GT", "GE", "DimShuffle"}


def _get_dtype(variable: Variable) -> str | None:
    return variable.dtype if isinstance(variable.type, T.TensorType) else None


def is_supported_by_kernels(graph: Any) -> bool:
    """Return whether CpuExecutable, which computes every value as float32, can run `graph`."""

    def is_supported_input(variable: Variable) -> bool:
        dtype = _get_dtype(variable)
        if dtype == "float32" or isinstance(variable, theano.compile.SharedVariable):
            return dtype == "float32"
        if dtype == "uint8":
            return bool(variable.ndim >= 2)
        return dtype == "int32" and all(
            client != "output" and (get_op_name(client.op), index) == ("GatherFrames", 1)
            for client, index in graph.clients[variable]
        )

    def is_supported_node(node: Any) -> bool:
        op_name, dtype = get_op_name(node.op), _get_dtype(node.outputs[0])
        if op_name == "GatherFrames":
            return all(variable in graph.inputs for variable in node.inputs)
        if op_name == "Dot" and any(variable.ndim != 2 for variable in node.inputs):
            return False
        if op_name == "MaxAndArgmax" and graph.clients[node.outputs[1]]:
            return False
        if dtype == "bool":
            return op_name in _BOOLEAN_OP_NAMES
        return op_name in lowerings and (dtype == "float32" or op_name == "FusedConvDense")

    lowerings = Lowering(graph).lowerings
    return (
        all(map(is_supported_input, graph.inputs))
        and all(_get_dtype(output) == "float32" for output in graph.outputs)
        and all(map(is_supported_node, find_runtime_nodes(graph)))
    )


def extract_update_graph(
    graph: Any, shared_variables: Sequence[Variable], updates: Mapping[Variable, Variable]
) -> tuple[Any, list[Variable]]:
    """Return a FunctionGraph of the elementwise nodes that only `updates` need, and its operands.

    Its inputs are `shared_variables`, then the operands: float32 variables that the rest of
    `graph` must compute.
    """
    non_constants = find_dependents(graph, graph.inputs, through_shapes=True)
    update_values = list(updates.values())
    update_clients = {
        ("output", index) for index, output in enumerate(graph.outputs) if output in update_values
    }
    nodes: dict[Any, None] = {}
    for node in reversed(graph.toposort()):
        if (
            get_op_name(node.op) in (*SCALAR_OP_TEMPLATES, "DimShuffle")
            and all(
                _get_dtype(variable) == "float32"
                for variable in (*node.outputs, *non_constants.intersection(node.inputs))
            )
            and all(
                client in update_clients or client[0] in nodes
                for client in graph.clients[node.outputs[0]]
            )
        ):
            nodes[node] = None

    used_variables = [*update_values, *(variable for node in nodes for variable in node.inputs)]
    operands = [
        variable
        for variable in dict.fromkeys(used_variables)
        if variable in non_constants
        and variable.owner not in nodes
        and variable not in shared_variables
    ]
    update_graph = theano.graph.fg.FunctionGraph(
        [*shared_variables, *operands],
        update_values,
        update_mapping=dict(enumerate(map(list(shared_variables).index, updates))),
    )
    return update_graph, operands
