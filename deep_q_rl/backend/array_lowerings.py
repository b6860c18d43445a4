"""The lowering rules that NumPy and JAX share. `xp` is either `numpy` or `jax.numpy`."""

import functools
import math
from collections.abc import Callable
from typing import Any

from deep_q_rl.backend import linker
from deep_q_rl.backend.rewrites import get_op_name

_ARRAY_FUNCTION_NAMES = {
    "Sub": "subtract", "TrueDiv": "true_divide", "IntDiv": "floor_divide", "Mod": "mod",
    "Pow": "power", "Neg": "negative", "Inv": "reciprocal", "Sqr": "square", "Sqrt": "sqrt",
    "Abs": "abs", "Sgn": "sign", "Ceil": "ceil", "Floor": "floor", "Trunc": "trunc",
    "RoundHalfToEven": "rint", "Exp": "exp", "Exp2": "exp2", "Expm1": "expm1", "Log": "log",
    "Log2": "log2", "Log10": "log10", "Log1p": "log1p", "Sin": "sin", "Cos": "cos", "Tan": "tan",
    "ArcSin": "arcsin", "ArcCos": "arccos", "ArcTan": "arctan", "Sinh": "sinh", "Cosh": "cosh",
    "Tanh": "tanh", "ArcSinh": "arcsinh", "ArcTanh": "arctanh", "Clip": "clip",
    "ScalarMaximum": "maximum", "ScalarMinimum": "minimum", "EQ": "equal", "NEQ": "not_equal",
    "LT": "less", "LE": "less_equal", "GT": "greater", "GE": "greater_equal", "IsNan": "isnan",
    "IsInf": "isinf", "AND": "bitwise_and", "OR": "bitwise_or", "XOR": "bitwise_xor",
    "Invert": "invert", "Switch": "where",
}  # fmt: skip
_VIEW_OP_NAMES = (
    "ViewOp", "DisconnectedGrad", "ZeroGrad", "ConsiderConstant", "GradClip", "GradScale",
    "Rebroadcast",
)  # fmt: skip


def get_scalar_functions(xp: Any, special: Any) -> dict[str, Callable[..., Any]]:
    """Map the names of scalar Ops to array functions. `special` is SciPy's or JAX's module."""
    return {
        **{op_name: getattr(xp, name) for op_name, name in _ARRAY_FUNCTION_NAMES.items()},
        "Add": lambda *terms: functools.reduce(xp.add, terms),
        "Mul": lambda *factors: functools.reduce(xp.multiply, factors),
        "ScalarSigmoid": special.expit,
        "ScalarSoftplus": lambda value: xp.logaddexp(value, 0),
        "ScalarSoftsign": lambda value: value / (1 + abs(value)),
        "Erf": special.erf,
        "Second": lambda template, value: xp.broadcast_arrays(template, value)[1],
        "Identity": lambda value: value,
        "Cast": lambda value: value,
    }


def make_elemwise_lowering(
    xp: Any, function: Callable[..., Any], node: Any, dtype: Any
) -> linker.LoweringRule:
    """Return a rule that applies `function`, the scalar Op of `node`, with a result of `dtype`."""
    # Uncast, small integers would overflow in a sum, and NumPy would compute on them in float16.
    needs_cast = node.outputs[0].dtype != "bool" and get_op_name(node.op) not in (
        "Second",
        "Switch",
    )

    def lower_elemwise(_: Any, *operands: Any) -> Any:
        if needs_cast:
            operands = tuple(xp.asarray(value, dtype) for value in operands)
        return xp.asarray(function(*operands), dtype)

    return lower_elemwise


def get_array_lowerings(xp: Any) -> dict[str, linker.LoweringRule]:
    """Return the rules of the views, reductions and softmaxes, by Op name."""

    def lower_max_and_argmax(node: Any, value: Any) -> list[Any]:
        axes = tuple(node.op.axis)
        maximum = value.max(axes)
        reduced_size = math.prod(value.shape[axis] for axis in axes)
        rows = xp.moveaxis(value, axes, range(-len(axes), 0))
        return [maximum, rows.reshape(*maximum.shape, reduced_size).argmax(-1)]

    def lower_log_softmax(_: Any, logits: Any) -> Any:
        shifted = logits - logits.max(1, keepdims=True)
        return shifted - xp.log(xp.exp(shifted).sum(1, keepdims=True))

    def lower_softmax_grad(_: Any, output_grad: Any, output: Any) -> Any:
        return output * (output_grad - (output_grad * output).sum(1, keepdims=True))

    return {
        **dict.fromkeys(_VIEW_OP_NAMES, lambda _, value: value),
        "DeepCopyOp": lambda _, value: xp.copy(value),
        "Alloc": lambda _, value, *shape: xp.broadcast_to(value, tuple(map(int, shape))),
        "DimShuffle": linker.apply_dimshuffle,
        "Subtensor": lambda node, value, *bounds: value[linker.get_subtensor_index(node, bounds)],
        "Split": lambda _, value, axis, sizes: linker.apply_split(value, axis, sizes),
        "Reshape": lambda _, value, shape: value.reshape(shape.tolist()),
        "Join": lambda _, axis, *values: xp.concatenate(values, int(axis)),
        "MakeVector": lambda node, *scalars: xp.asarray(scalars, node.op.dtype),
        "Sum": lambda node, value: value.sum(node.op.axis),
        "Prod": lambda node, value: value.prod(node.op.axis),
        "MaxAndArgmax": lower_max_and_argmax,
        "LogSoftmax": lower_log_softmax,
        "Softmax": lambda node, logits: xp.exp(lower_log_softmax(node, logits)),
        "SoftmaxGrad": lower_softmax_grad,
        "Relu": lambda _, value: xp.maximum(value, 0),
        "GatherFrames": lambda _, frames, indices: xp.take(frames, indices, axis=0, mode="clip"),
    }
