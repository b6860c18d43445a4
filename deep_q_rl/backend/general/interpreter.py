"""Evaluates a graph node by node, and frees each value after its last use."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from deep_q_rl.backend.general.dispatch import NumpyLowering
from deep_q_rl.backend.linker import check_input_shapes
from deep_q_rl.backend.ops import Variable
from deep_q_rl.backend.theano_compat import theano


class NumpyInterpreter:
    """Computes `outputs` from `inputs`. Nodes that depend on no input run once, on construction."""

    def __init__(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], lowering: NumpyLowering
    ) -> None:
        self._inputs, self._outputs = inputs, outputs
        self._constants = {
            variable: variable.data
            for variable in theano.graph.basic.ancestors(outputs)
            if isinstance(variable, theano.graph.basic.Constant)
        }
        rules = {}
        for node in theano.graph.basic.io_toposort(inputs, outputs):
            rule = lowering.get_rule(node)
            if all(variable in self._constants for variable in node.inputs):
                _evaluate_node(node, rule, self._constants)
            else:
                rules[node] = rule

        self._steps, live_variables = [], set(outputs)
        for node, rule in reversed(rules.items()):
            dead_variables = {*node.inputs, *node.outputs} - live_variables
            live_variables |= dead_variables
            self._steps.append((node, rule, dead_variables))
        self._steps.reverse()

    def __call__(self, arguments: Sequence[np.ndarray]) -> list[Any]:
        """Return the outputs' values, which may be views of `arguments` or of reused buffers."""
        values = self._constants | dict(zip(self._inputs, arguments, strict=True))
        for node, rule, dead_variables in self._steps:
            _evaluate_node(node, rule, values)
            for variable in dead_variables:
                del values[variable]
        return [values[output] for output in self._outputs]


def _evaluate_node(node: Any, rule: Any, values: dict[Variable, Any]) -> None:
    arguments = [values[variable] for variable in node.inputs]
    check_input_shapes(node, arguments)
    results = rule(node, *arguments)
    values.update(
        zip(node.outputs, results if isinstance(results, list) else [results], strict=True)
    )
