"""Graph rewrites that every backend uses."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from deep_q_rl.backend.ops import FusedConvDense, Relu, Variable
from deep_q_rl.backend.theano_compat import T, theano


def fuse_convolutions(outputs: list[Variable]) -> list[Variable]:
    """Replace each chain of convolutions, and the matmuls that read it, by one FusedConvDense.

    A chain is fused only if that Op computes it exactly and nothing else reads its activations.
    Any other chain keeps Theano's ordinary Ops, for the general path. Either way the values are
    unchanged, and the ReLU of a feature map gets the derivative 0 at 0, where Lasagne's has 0.5.
    Call this before differentiating.
    """
    clients = defaultdict(list)
    for variable in theano.graph.basic.ancestors(outputs):
        dot_inputs = _match_op(variable, "Dot", 2)
        if (
            dot_inputs
            and variable.ndim == 2
            and (feature_maps := _match_flatten(dot_inputs[0])) is not None
        ):
            clients[feature_maps].append(variable)

    replacements: dict[Variable, Variable] = {}
    for features, matmuls in clients.items():
        other_variables = set(theano.graph.basic.ancestors(outputs, blockers=matmuls))
        if fused_outputs := _fuse_chain(features, matmuls, other_variables):
            replacements.update(zip(matmuls, fused_outputs, strict=True))
    if replacements:
        outputs = theano.clone(outputs, replace=replacements)
    return _rewrite_variables(outputs, _simplify_feature_maps)


def _fuse_chain(
    features: Variable, matmuls: list[Variable], other_variables: set[Variable]
) -> list[Variable] | None:
    """Return the fused equivalents of `matmuls`, or None if FusedConvDense does not apply."""
    convolutions: list[Any] = []
    parameters = [matmul.owner.inputs[1] for matmul in matmuls]
    while conv_match := _match_conv_relu(features):
        convolution, bias = conv_match
        features, filters = convolution.inputs
        convolutions.insert(0, convolution)
        parameters[:0] = filters, bias
    if (
        not convolutions
        or convolutions[0].outputs[0] in other_variables
        or not (scaling_match := _match_input_scaling(features))
        or not all(map(_is_float32_shared, parameters))
        or None in (image_shape := convolutions[0].op.imshp[1:])
    ):
        return None
    images, divisor = scaling_match
    fused_op = FusedConvDense(tuple(node.op.subsample[0] for node in convolutions), divisor)
    parameter_shapes = [parameter.get_value(borrow=True).shape for parameter in parameters]
    if not fused_op.supports_shapes(image_shape, parameter_shapes):
        return None
    for index, node in enumerate(convolutions):
        if node.op.filter_flip:
            parameters[2 * index] = parameters[2 * index][:, :, ::-1, ::-1]
    return list(fused_op(images, *parameters)[1:])


def _is_float32_shared(variable: Variable) -> bool:
    return (
        isinstance(variable, theano.compile.SharedVariable)
        and variable.dtype == "float32"
        and not any(variable.broadcastable)
    )


def _rewrite_variables(
    outputs: list[Variable], rewrite_fn: Callable[[Variable], Variable | None]
) -> list[Variable]:
    """Replace each variable for which `rewrite_fn` returns another, in topological order.

    Only the nodes that depend on a replaced variable are copied.
    """
    rewritten: dict[Variable, Variable] = {}
    for node in theano.graph.basic.io_toposort([], outputs):
        inputs = [rewritten.get(variable, variable) for variable in node.inputs]
        new_node = node if inputs == node.inputs else node.clone_with_new_inputs(inputs)
        for variable, new_variable in zip(node.outputs, new_node.outputs, strict=True):
            rewritten[variable] = rewrite_fn(new_variable) or new_variable
    return [rewritten.get(output, output) for output in outputs]


def _simplify_feature_maps(variable: Variable) -> Variable | None:
    """Return a cheaper equivalent of Lasagne's ReLU or of its "same" convolution, or None."""
    if (preactivation := _match_relu(variable)) and preactivation.ndim == 4:
        return Relu()(preactivation) if variable.type == preactivation.type else None
    return _match_same_convolution(variable)


def get_op_name(op: Any) -> str:
    """Return the class name of `op` or, for an Elemwise, of its scalar Op.

    A user-defined Op's name includes its module, so it never selects a built-in Op's lowering.
    """
    op_class = type(op.scalar_op if isinstance(op, T.Elemwise) else op)
    if op_class.__module__.startswith(("theano.", Relu.__module__)):
        return op_class.__name__
    return f"{op_class.__module__}.{op_class.__name__}"


def find_dependents(
    graph: Any, sources: Iterable[Variable], through_shapes: bool = False
) -> set[Variable]:
    """Return `sources` and the variables of `graph` that depend on their values.

    If `through_shapes`, include the variables that depend only on their shapes.
    """
    dependents = set(sources)
    for node in graph.toposort():
        is_followed = through_shapes or get_op_name(node.op) != "Shape"
        if is_followed and dependents.intersection(node.inputs):
            dependents.update(node.outputs)
    return dependents


def _match_op(
    variable: Variable, op_name: str, input_count: int | None = None
) -> list[Variable] | None:
    """Return the inputs of the node that computes `variable`, if its Op is named `op_name`."""
    node = variable.owner
    is_match = node and get_op_name(node.op) == op_name and input_count in (None, len(node.inputs))
    return node.inputs if is_match else None


def get_constant_value(variable: Variable) -> float | None:
    """Return the value of a scalar constant, or None if `variable` is not one."""
    try:
        return float(T.get_scalar_constant_value(variable))
    except T.NotScalarConstantError:
        return None


def _match_scalar(variable: Variable) -> float | None:
    """Return the value of a constant that is broadcast along every axis."""
    return get_constant_value(variable) if all(variable.broadcastable) else None


def _is_shape_prefix(variable: Variable, tensor: Variable) -> bool:
    """Return whether `variable` is `tensor.shape` or `tensor.shape[:stop]`."""
    if (inputs := _match_op(variable, "Subtensor")) and inputs[0].ndim == 1:
        (index,) = variable.owner.op.idx_list
        return index.start is None and index.step is None and _is_shape_prefix(inputs[0], tensor)
    return _match_op(variable, "Shape") == [tensor]


def _is_axis_length(variable: Variable, tensor: Variable, axis: int) -> bool:
    """Return whether `variable` is `tensor.shape[axis]`."""
    inputs = _match_op(variable, "Subtensor", 2)
    return bool(
        inputs
        and (variable.ndim, inputs[0].ndim) == (0, 1)
        and _is_shape_prefix(inputs[0], tensor)
        and get_constant_value(inputs[1]) == axis
    )


def _match_flatten(variable: Variable) -> Variable | None:
    """Match DenseLayer's reshape of a 4-D tensor to (batch_size, -1). Return that tensor."""
    if (
        (reshape_inputs := _match_op(variable, "Reshape"))
        and reshape_inputs[0].ndim == 4
        and (shape := _match_op(reshape_inputs[1], "MakeVector", 2))
        and _is_axis_length(shape[0], reshape_inputs[0], 0)
        and get_constant_value(shape[1]) == -1
    ):
        return reshape_inputs[0]
    return None


def _match_relu(variable: Variable) -> Variable | None:
    """Match Lasagne's ReLU, 0.5 (x + |x|). Return x."""
    if (
        (factors := _match_op(variable, "Mul", 2))
        and _match_scalar(factors[0]) == 0.5
        and (terms := _match_op(factors[1], "Add", 2))
        and _match_op(terms[1], "Abs") == [terms[0]]
    ):
        return terms[0]
    return None


def _match_convolution(variable: Variable, border_mode: str) -> Any:
    """Return the node of a convolution without dilation, groups or unshared filters."""
    if not _match_op(variable, "AbstractConv2d"):
        return None
    op = variable.owner.op
    options = op.border_mode, op.filter_dilation, op.num_groups, op.unshared
    return variable.owner if options == (border_mode, (1, 1), 1, False) else None


def _match_conv_relu(variable: Variable) -> tuple[Any, Variable] | None:
    """Match ReLU(unpadded convolution + bias), with equal strides. Return (its node, bias)."""
    if (
        (preactivation := _match_relu(variable))
        and variable.dtype == "float32"
        and (terms := _match_op(preactivation, "Add", 2))
        and (convolution := _match_convolution(terms[0], "valid"))
        and len(set(convolution.op.subsample)) == 1
        and (bias_inputs := _match_op(terms[1], "DimShuffle"))
        and tuple(terms[1].owner.op.new_order) == ("x", 0, "x", "x")
    ):
        return convolution, bias_inputs[0]
    return None


def _match_same_convolution(variable: Variable) -> Variable | None:
    """Match Conv2DLayer's pad="same", a cropped full convolution. Return a padded equivalent."""
    if (
        not (inputs := _match_op(variable, "Subtensor", 5))
        or not (convolution := _match_convolution(inputs[0], "full"))
        or convolution.op.subsample != (1, 1)
        or variable.ndim != 4
    ):
        return None
    op, (images, filters) = convolution.op, convolution.inputs
    index = T.subtensor.get_idx_list(inputs, variable.owner.op.idx_list)
    if len(index) != 4 or index[:2] != (slice(None), slice(None)):
        return None
    padding = []
    for axis in (2, 3):
        start, stop, size = index[axis].start, index[axis].stop, op.kshp[axis]
        if not (
            size
            and start
            and stop
            and get_constant_value(start) == (offset := (size - 1) // 2)
            and (stop_inputs := _match_op(stop, "ScalarFromTensor"))
            and (terms := _match_op(stop_inputs[0], "Add", 2))
            and _is_axis_length(terms[0], images, axis)
            and get_constant_value(terms[1]) == offset
        ):
            return None
        padding.append((int(size - 1 - offset), int(offset)))
    padded = T.nnet.conv2d(
        images, filters, op.imshp, op.kshp, tuple(padding), filter_flip=op.filter_flip
    )
    return T.patternbroadcast(padded, variable.broadcastable)


def _match_input_scaling(variable: Variable) -> tuple[Variable, int] | None:
    """Match uint8 input images divided by a positive integer. Return (images, divisor)."""
    if (
        (division_inputs := _match_op(variable, "TrueDiv"))
        and (images := division_inputs[0]).dtype == "uint8"
        and (type(images) is T.TensorVariable)
        and (images.owner is None or _match_op(images, "GatherFrames"))
        and (divisor := _match_scalar(division_inputs[1]))
        and divisor.is_integer()
        and divisor > 0
    ):
        return images, int(divisor)
    return None


def _match_sum_of_matmuls(variable: Variable) -> list[tuple[Variable, Variable]] | None:
    """Match a sum of terms a.T @ b. Return the (a, b) of each term."""
    if (dot_inputs := _match_op(variable, "Dot")) and (
        dimshuffle_inputs := _match_op(dot_inputs[0], "DimShuffle")
    ):
        is_transpose = dot_inputs[0].owner.op.new_order == (1, 0) and dot_inputs[1].ndim == 2
        return [(dimshuffle_inputs[0], dot_inputs[1])] if is_transpose else None
    term_matches = [_match_sum_of_matmuls(term) for term in _match_op(variable, "Add") or []]
    if not term_matches or None in term_matches:
        return None
    return [pair for pairs in term_matches for pair in pairs or []]


def fuse_summed_matmuls(graph: Any) -> None:
    """Rewrite a1.T @ b1 + a2.T @ b2 + ... as one matmul, which writes its large result once.

    Such a sum is the gradient of a weight matrix that an unrolled loop uses at every time step.
    """
    for node in reversed(graph.toposort()):
        is_sum = node in graph.apply_nodes and get_op_name(node.op) == "Add"
        if is_sum and (pairs := _match_sum_of_matmuls(node.outputs[0])):
            if any(any(operand.broadcastable) for pair in pairs for operand in pair):
                continue
            lhs, rhs = (T.concatenate(operands) for operands in zip(*pairs, strict=True))
            graph.replace(node.outputs[0], T.dot(lhs.T, rhs), reason="fuse_summed_matmuls")


def copy_aliased_outputs(graph: Any) -> None:
    """Copy each output that is a view of an updated shared variable.

    Theano omits that copy, because its updates replace buffers. The CPU backend's are in place.
    """
    updated_inputs = {graph.inputs[index] for index in graph.update_mapping.values()}
    for index, output in enumerate(graph.outputs):
        base = output
        while base.owner and (getattr(base.owner.op, "view_map", None) or _match_op(base, "Split")):
            base = base.owner.inputs[0]
        if base in updated_inputs and index not in graph.update_mapping:
            graph.change_input("output", index, theano.compile.ops.deep_copy_op(output))


def simplify_flip_gradients(graph: Any) -> None:
    """Rewrite the gradient of filters[:, :, ::-1, ::-1], an increment of zeros, as a flip."""
    flip_index = (slice(None),) * 2 + (slice(None, None, -1),) * 2
    for node in graph.toposort():
        if (
            (inputs := _match_op(node.outputs[0], "IncSubtensor", 4))
            and _match_op(inputs[1], "FusedConvDenseGrad")
            and get_constant_value(inputs[0]) == 0
        ):
            steps = [None, *map(get_constant_value, inputs[2:])]
            if T.subtensor.get_idx_list(steps, node.op.idx_list) == flip_index:
                graph.replace(node.outputs[0], inputs[1][flip_index], reason="simplify_flip")
