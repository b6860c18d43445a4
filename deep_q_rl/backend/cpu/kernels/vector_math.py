"""Theano's scalar Ops on SIMD vectors. Booleans are 0.0 and 1.0.

NaN inputs propagate, except that `minimum` and `maximum` ignore a NaN in their second operand.
"""

from typing import Any

from llvmlite import ir

from deep_q_rl.backend.cpu.kernels.simd import (
    LANES,
    call_llvm,
    fma,
    jit_inline,
    same_type_intrinsic,
    splat,
)


def _make_binary_op(instruction: str) -> Any:
    return same_type_intrinsic(lambda builder, a, b: getattr(builder, instruction)(a, b))


def _call_vector_intrinsic(builder: Any, name: str, a: Any, *other_operands: Any) -> Any:
    return call_llvm(builder, f"llvm.{name}.v{a.type.count}f32", a.type, a, *other_operands)


def _make_unary_op(name: str) -> Any:
    return same_type_intrinsic(lambda builder, a: _call_vector_intrinsic(builder, name, a))


def _make_comparison(predicate: str) -> Any:
    """Return an intrinsic for `a predicate b`. As in IEEE 754, only != holds for a NaN."""
    compare = ir.IRBuilder.fcmp_unordered if predicate == "!=" else ir.IRBuilder.fcmp_ordered
    return same_type_intrinsic(
        lambda builder, a, b: builder.uitofp(compare(builder, predicate, a, b), a.type)
    )


def _make_min_max(predicate: str) -> Any:
    """Return an intrinsic that selects b where `a predicate b` holds, and otherwise a."""
    return same_type_intrinsic(
        lambda builder, a, b: builder.select(builder.fcmp_ordered(predicate, a, b), b, a)
    )


add, sub, mul, truediv = map(_make_binary_op, ("fadd", "fsub", "fmul", "fdiv"))
sqrt, absolute, log = map(_make_unary_op, ("sqrt", "fabs", "log"))
power = same_type_intrinsic(lambda builder, a, b: _call_vector_intrinsic(builder, "pow", a, b))
eq, neq, lt, le, gt, ge = map(_make_comparison, ("==", "!=", "<", "<=", ">", ">="))
maximum, minimum = map(_make_min_max, "<>")
neg = same_type_intrinsic(lambda builder, a: builder.fneg(a))


@same_type_intrinsic
def switch(builder: Any, condition: Any, a: Any, b: Any) -> Any:
    """Select `a` in the lanes where `condition` is nonzero, and `b` in the others."""
    return builder.select(builder.fcmp_unordered("!=", condition, condition.type(None)), a, b)


@same_type_intrinsic
def _shift_into_exponent(builder: Any, a: Any) -> Any:
    """Shift the low bits of each lane into the float32 exponent field."""
    int_type = ir.VectorType(ir.IntType(32), a.type.count)
    shifted = builder.shl(builder.bitcast(a, int_type), int_type([23] * a.type.count))
    return builder.bitcast(shifted, a.type)


@jit_inline
def _broadcast(scalar: float) -> Any:
    return splat(scalar, LANES)


@jit_inline
def exp(x: Any) -> Any:
    """Return exp(x) = 2**n * exp(r), with x clamped to [-87, 88].

    Range reduction gives |r| <= ln(2) / 2, where a degree-7 Taylor series has float32 precision.
    """
    x = minimum(maximum(x, _broadcast(-87.0)), _broadcast(88.0))
    # Adding this constant rounds to the integer n, and leaves n + 127 in the low mantissa bits.
    rounding_bias = _broadcast(1.5 * 2**23 + 127)
    biased_exponent = fma(x, _broadcast(1.4426950408889634), rounding_bias)
    n = sub(biased_exponent, rounding_bias)
    # r = x - n ln(2), with ln(2) split into a high and a low part.
    r = fma(n, _broadcast(2.12194440e-4), fma(n, _broadcast(-0.693359375), x))
    series = _broadcast(1.0)
    for order in range(7, 0, -1):
        series = fma(mul(r, _broadcast(1.0 / order)), series, _broadcast(1.0))
    return mul(series, _shift_into_exponent(biased_exponent))


@jit_inline
def sigmoid(x: Any) -> Any:
    """Return 1 / (1 + exp(-x))."""
    return truediv(_broadcast(1.0), add(_broadcast(1.0), exp(neg(x))))


@jit_inline
def tanh(x: Any) -> Any:
    """Return tanh(x) = 2 sigmoid(2x) - 1."""
    return fma(_broadcast(2.0), sigmoid(add(x, x)), _broadcast(-1.0))


SCALAR_OP_TEMPLATES = {
    "Add": "add({0}, {1})",
    "Sub": "sub({0}, {1})",
    "Mul": "mul({0}, {1})",
    "TrueDiv": "truediv({0}, {1})",
    "Neg": "neg({0})",
    "Sqr": "mul({0}, {0})",
    "Sqrt": "sqrt({0})",
    "Abs": "absolute({0})",
    "Sgn": "sub(gt({0}, zeros(LANES)), lt({0}, zeros(LANES)))",
    "Exp": "exp({0})",
    "Log": "log({0})",
    "Pow": "power({0}, {1})",
    "Clip": "minimum(maximum({0}, {1}), {2})",
    "Tanh": "tanh({0})",
    "ScalarSigmoid": "sigmoid({0})",
    "ScalarMaximum": "maximum({0}, {1})",
    "ScalarMinimum": "minimum({0}, {1})",
    "EQ": "eq({0}, {1})",
    "NEQ": "neq({0}, {1})",
    "LT": "lt({0}, {1})",
    "LE": "le({0}, {1})",
    "GT": "gt({0}, {1})",
    "GE": "ge({0}, {1})",
    "Switch": "switch({0}, {1}, {2})",
    "Identity": "{0}",
}
"""Maps the name of a scalar Op to the format string of its expression in generated loops."""
