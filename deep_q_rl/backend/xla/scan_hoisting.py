"""Finds the nodes of a scan's body that can run before the scan, batched over its iterations."""

from typing import Any

from deep_q_rl.backend.ops import Variable
from deep_q_rl.backend.rewrites import find_dependents
from deep_q_rl.backend.theano_compat import T, theano


def find_hoistable_variables(graph: Any) -> list[Variable]:
    """Return the outputs of the subgraph that applies read-only shared variables to arguments.

    That subgraph reads no shared variable that `graph` updates, so no iteration's result depends
    on an earlier iteration. In a DQN update it is the target network's forward pass.
    """
    updated_inputs = {graph.inputs[index] for index in graph.update_mapping.values()}
    shared_inputs = {
        variable for variable in graph.inputs if isinstance(variable, theano.compile.SharedVariable)
    }
    sequential = find_dependents(graph, updated_inputs)
    hoistable = find_dependents(graph, shared_inputs) - sequential
    hoistable &= find_dependents(graph, set(graph.inputs) - shared_inputs)
    return list(
        dict.fromkeys(
            variable
            for node in graph.toposort()
            if node.outputs[0] in sequential
            for variable in node.inputs
            if variable in hoistable and isinstance(variable.type, T.TensorType)
        )
    )
