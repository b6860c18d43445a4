"""Lowers Elemwise nodes to NumPy."""

from typing import Any

import numpy as np
import scipy.special

from deep_q_rl.backend.array_lowerings import get_scalar_functions, make_elemwise_lowering
from deep_q_rl.backend.linker import LoweringRule
from deep_q_rl.backend.ops import Variable
from deep_q_rl.backend.rewrites import get_op_name
from deep_q_rl.backend.theano_compat import theano

SCALAR_FUNCTIONS = get_scalar_functions(np, scipy.special)
_BINARY_UFUNCS = {"Add": np.add, "Mul": np.multiply}
_ALLOCATING_OP_NAMES = ("AbstractConv2d", "AbstractConv2d_gradInputs", "MaxPoolGrad")


def _is_overwritable(variable: Variable, clients: Any) -> bool:
    """Return whether `variable` is allocated on every call, and only one node reads its value."""
    if not variable.owner or get_op_name(variable.owner.op) not in _ALLOCATING_OP_NAMES:
        return False
    # A constant is computed only once, and cached.
    inputs = theano.graph.basic.graph_inputs([variable])
    if all(isinstance(value, theano.graph.basic.Constant) for value in inputs):
        return False
    value_clients = [
        node for node, _ in clients[variable] if node == "output" or get_op_name(node.op) != "Shape"
    ]
    return len(value_clients) == 1


def _expand_bias(bias: np.ndarray, feature_maps: np.ndarray) -> np.ndarray:
    """Repeat `bias` over one image, in the layout of `feature_maps`, for a long inner loop."""
    expanded = np.empty_like(feature_maps[:1], bias.dtype)
    expanded[...] = bias
    return expanded


def make_elemwise_rule(node: Any, clients: Any) -> LoweringRule:
    """Return the rule of an Elemwise in SCALAR_FUNCTIONS. `clients` is the FunctionGraph's."""
    op_name, output = get_op_name(node.op), node.outputs[0]

    def lower_inplace(_: Any, feature_maps: np.ndarray, operand: np.ndarray) -> Any:
        if len(operand) == 1 < len(feature_maps):
            operand = _expand_bias(operand, feature_maps)
        return _BINARY_UFUNCS[op_name](feature_maps, operand, out=feature_maps)

    is_inplace = (
        op_name in _BINARY_UFUNCS
        and len(node.inputs) == 2
        and node.inputs[0].type == output.type
        and _is_overwritable(node.inputs[0], clients)
    )
    if is_inplace:
        return lower_inplace
    return make_elemwise_lowering(np, SCALAR_FUNCTIONS[op_name], node, np.dtype(output.dtype))
