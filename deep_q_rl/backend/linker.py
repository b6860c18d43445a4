"""Code shared by the backends: the Theano linker, the graph interpreter and the base classes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from deep_q_rl.backend.frame_store import FrameStore
from deep_q_rl.backend.ops import FusedConvDense, Variable
from deep_q_rl.backend.rewrites import (
    copy_aliased_outputs,
    find_dependents,
    fuse_summed_matmuls,
    get_op_name,
    simplify_flip_gradients,
)
from deep_q_rl.backend.theano_compat import RANDOM_STREAMS_CLASS, T, theano
from deep_q_rl.errors import UserError

LoweringRule = Callable[..., Any]
"""Maps an Apply node and its input values to its output value, or to a list of them."""

StorageCell = list[Any]
"""Theano's storage for one variable: a one-element list that holds its value."""

FUSED_PATH, GENERAL_PATH, MIXED_PATH = "fused", "general", "fused and general"


class UnsupportedGraphError(TypeError):
    """The graph has an Op, dtype or shape that the backend cannot execute.

    `variable` is the output of the unsupported node, `variable.owner`, if known. It belongs to
    Theano's copy of the graph, which keeps each variable's `name` and `tag`.
    """

    def __init__(self, message: str, variable: Variable = None) -> None:
        super().__init__(message)
        self.variable = variable


def check_op_options(node: Any) -> None:
    """Raise UnsupportedGraphError if no backend runs this variant of the node's Op."""
    op, op_name = node.op, get_op_name(node.op)
    if op_name.startswith("AbstractConv") and (op.convdim != 2 or op.num_groups > 1 or op.unshared):
        reason = "3-D, grouped and unshared convolutions are not supported"
    elif op_name == "Pool" and (op.ndim, node.inputs[0].ndim) != (2, 4):
        reason = "pooling is supported only over the last two axes of a 4-D tensor"
    elif "mrg_uniform" in op_name or isinstance(op, T.random.op.RandomVariable):
        reason = f"the Op {op_name} cannot be checkpointed: use {RANDOM_STREAMS_CLASS}"
    else:
        return
    raise UnsupportedGraphError(reason, node.outputs[-1])


def check_input_shapes(node: Any, arguments: Sequence[Any]) -> None:
    """Raise UnsupportedGraphError if the shapes of `arguments` are invalid for `node`.

    Theano differentiates on the assumption that only broadcastable axes are broadcast.
    """
    op = node.op
    if isinstance(op, T.Elemwise):
        is_valid = len(arguments) == 1 or all(
            len(
                {
                    value.shape[axis]
                    for variable, value in zip(node.inputs, arguments, strict=True)
                    if not variable.type.broadcastable[axis]
                }
            )
            <= 1
            for axis in range(node.outputs[0].ndim)
        )
    elif isinstance(op, T.basic.Dot):
        is_valid = arguments[0].shape[-1] == arguments[1].shape[0]
    elif isinstance(op, T.Join):
        is_valid = len({(*np.delete(value.shape, arguments[0]),) for value in arguments[1:]}) == 1
    elif isinstance(op, T.Split):
        is_valid = arguments[0].shape[arguments[1]] == arguments[2].sum()
    elif isinstance(op, FusedConvDense):
        image_shape, *parameter_shapes = (value.shape for value in arguments)
        is_valid = op.supports_shapes(image_shape[1:], parameter_shapes)
    else:
        return
    if not is_valid:
        shapes = ", ".join(str(value.shape) for value in arguments)
        hint = "; to broadcast an axis, use T.addbroadcast" * isinstance(op, T.Elemwise)
        raise UnsupportedGraphError(
            f"the Op {get_op_name(op)} has inputs of mismatched shapes {shapes}{hint}",
            node.outputs[0],
        )


def find_runtime_nodes(graph: Any) -> list[Any]:
    """Return the nodes that are not constant-folded, in topological order.

    They depend on more than the shapes of the inputs, or allocate a tensor of over two axes.
    """
    nodes = graph.toposort()
    large_allocations = [
        node.outputs[0]
        for node in nodes
        if get_op_name(node.op) == "Alloc" and node.outputs[0].ndim > 2
    ]
    runtime_variables = find_dependents(graph, [*graph.inputs, *large_allocations])
    return [node for node in nodes if node.outputs[0] in runtime_variables]


def run_python_implementation(node: Any, *arguments: Any) -> list[Any]:
    """Return the values of `node.outputs`, computed by the Op's own `perform`."""
    storage_map = {
        variable: [value] for variable, value in zip(node.inputs, arguments, strict=True)
    }
    storage_map |= {output: [None] for output in node.outputs}
    compute_map = {variable: [False] for variable in storage_map}
    node.op.make_thunk(node, storage_map, compute_map, [], impl="py")()
    return [storage_map[output][0] for output in node.outputs]


class GraphInterpreter:
    """Evaluates a FunctionGraph with `lowerings`, which maps Op names to lowering rules.

    Nodes that depend only on constants and shapes are constant-folded by Theano's Python
    implementations, so lowering rules always receive shapes and indices as concrete numbers.
    Raises UnsupportedGraphError if any other node has no lowering rule.
    """

    def __init__(
        self, graph: Any, lowerings: Mapping[str, LoweringRule], backend_name: str
    ) -> None:
        self.graph = graph
        self._lowerings = lowerings
        self._nodes = graph.toposort()
        self._runtime_nodes = dict.fromkeys(find_runtime_nodes(graph))
        for node in self._runtime_nodes:
            if (op_name := get_op_name(node.op)) not in lowerings:
                raise UnsupportedGraphError(
                    f"the {backend_name} backend does not support the Op {op_name}", node.outputs[0]
                )

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        """Return the values of `graph.outputs`, given the values of `graph.inputs`."""
        values = dict(zip(self.graph.inputs, inputs, strict=True))

        def get_value(variable: Variable) -> Any:
            return (
                variable.data
                if isinstance(variable, theano.graph.basic.Constant)
                else values[variable]
            )

        for node in self._nodes:
            results = self._evaluate_node(node, [get_value(variable) for variable in node.inputs])
            results = results if isinstance(results, list) else [results]
            values.update(zip(node.outputs, results, strict=True))
        return [get_value(output) for output in self.graph.outputs]

    def _evaluate_node(self, node: Any, arguments: list[Any]) -> Any:
        op_name = get_op_name(node.op)
        if op_name == "Shape":
            return np.array(arguments[0].shape, np.int64)
        if node not in self._runtime_nodes:
            return run_python_implementation(node, *arguments)
        check_input_shapes(node, arguments)
        return self._lowerings[op_name](node, *arguments)


def get_subtensor_index(node: Any, bounds: Sequence[Any]) -> tuple[Any, ...]:
    """Return the NumPy index of a Subtensor or IncSubtensor node with scalar inputs `bounds`."""
    return tuple(T.subtensor.get_idx_list([None, *map(int, bounds)], node.op.idx_list))


def apply_dimshuffle(node: Any, value: Any) -> Any:
    """Apply a DimShuffle node to a NumPy or JAX array."""
    shape = [1 if axis == "x" else value.shape[axis] for axis in node.op.new_order]
    return value.transpose([*node.op.shuffle, *node.op.drop]).reshape(shape)


def apply_split(value: Any, axis: Any, sizes: Any) -> list[Any]:
    """Split a NumPy or JAX array along `axis` into slices of lengths `sizes`."""
    leading_slices = (slice(None),) * (int(axis) % value.ndim)
    stops = np.cumsum(sizes).tolist()
    return [
        value[(*leading_slices, slice(*bounds))] for bounds in zip([0, *stops], stops, strict=False)
    ]


class Executable(ABC):
    """A compiled graph, called by Theano's Function. It applies shared variable updates itself."""

    need_update_inputs = False

    def __init__(self, graph: Any, input_cells: list[StorageCell]) -> None:
        for node in graph.toposort():
            check_op_options(node)
        self.input_cells = input_cells
        self.shared_mask = [
            isinstance(variable, theano.compile.SharedVariable) for variable in graph.inputs
        ]
        self.argument_cells = [
            cell
            for cell, is_shared in zip(input_cells, self.shared_mask, strict=True)
            if not is_shared
        ]
        self.update_mapping: dict[int, int] = graph.update_mapping  # Output index: input index.
        self._op_names = {get_op_name(node.op) for node in graph.apply_nodes}

    @property
    def execution_path(self) -> str:
        """FUSED_PATH, GENERAL_PATH, or MIXED_PATH if a part of the graph takes each."""
        if not self._uses_general_path():
            return FUSED_PATH
        return MIXED_PATH if FusedConvDense.__name__ in self._op_names else GENERAL_PATH

    def _uses_general_path(self) -> bool:
        return "AbstractConv2d" in self._op_names

    def __call__(self) -> list[Any]:
        return self.run() + [None] * len(self.update_mapping)

    @abstractmethod
    def run(self) -> list[Any]:
        """Execute the graph on `input_cells`, and return the outputs that are not updates."""

    def speculate(self, arguments: Sequence[Any]) -> None:  # noqa: B027
        """Hint that the next call will have these very arrays, unmodified, as its arguments.

        Idle threads may then start the part that changes no shared variable. No result changes.
        """


def get_execution_path(function: Any) -> str:
    """Return the `execution_path` of a result of `Backend.compile_function`."""
    executable: Executable = function.fn
    return executable.execution_path


class _Linker(theano.link.basic.Linker):
    def __init__(self, link_fn: Callable[[Any, list[StorageCell]], Executable]) -> None:
        super().__init__(allow_gc=False)
        self._link_fn = link_fn

    def accept(self, fgraph: Any, **_: Any) -> "_Linker":
        self.fgraph = fgraph
        return self

    def make_thunk(self, input_storage: list[StorageCell], **_: Any) -> tuple[Any, ...]:
        container_class = theano.link.basic.Container
        inputs = zip(self.fgraph.inputs, input_storage, strict=True)
        return (
            self._link_fn(self.fgraph, input_storage),
            [container_class(variable, cell) for variable, cell in inputs],
            [container_class(variable, [None]) for variable in self.fgraph.outputs],
        )


class Backend(ABC):
    """Compiles and executes Theano graphs. It contains no reinforcement learning logic."""

    description: str
    is_gpu = False
    supports_speculation = False  # Whether `Executable.speculate` has idle threads to use.

    @abstractmethod
    def link(self, graph: Any, input_cells: list[StorageCell]) -> Executable:
        """Create the Executable of a FunctionGraph whose inputs are stored in `input_cells`."""

    def set_precision(self, precision: str) -> None:
        """Select a precision other than float32. Raise UserError if the backend has none."""
        raise UserError(
            f"--precision {precision} needs a GPU, but the device is the CPU; "
            "use --precision float32"
        )

    def compile_function(
        self, inputs: list[Variable], outputs: list[Variable], updates: Any = None
    ) -> Any:
        """Compile a `theano.function` for this backend.

        The function does not validate its arguments: they must be arrays of the declared types.
        """
        graph_opt = theano.graph.opt
        optimizer = graph_opt.SeqOptimizer(
            graph_opt.MergeOptimizer(),
            graph_opt.optimizer(fuse_summed_matmuls),
            graph_opt.optimizer(simplify_flip_gradients),
            graph_opt.optimizer(copy_aliased_outputs),
        )
        mode = theano.Mode(linker=_Linker(self.link), optimizer=optimizer)
        function = theano.function(
            inputs, outputs, updates=updates, mode=mode, on_unused_input="ignore"
        )
        function.trust_input = True  # Theano's validation would copy device arrays to the host.
        return function

    def scan_function(self, function: Any, non_sequence: Any, *sequences: np.ndarray) -> list[Any]:
        """Call `function(non_sequence, *step_inputs)` along the leading axis of `sequences`.

        Returns each output of `function`, stacked along a new leading axis.
        """
        step_outputs = [
            function(non_sequence, *step_inputs) for step_inputs in zip(*sequences, strict=True)
        ]
        return [np.stack(output) for output in zip(*step_outputs, strict=True)]

    def create_frame_store(self, frames: np.ndarray) -> FrameStore:
        """Create a FrameStore for `frames`, uint8 (frame_count, height, width)."""
        return FrameStore(frames)

    def park_threads(self) -> None:  # noqa: B027
        """Stop worker threads from spinning until the next call, to free the CPUs."""

    def get_padded_batch_size(self, batch_size: int, max_batch_size: int) -> int:
        """Return the size to pad a batch to. Padding limits the number of shapes to compile."""
        return max_batch_size
