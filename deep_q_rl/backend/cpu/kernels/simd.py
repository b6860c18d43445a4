"""Numba intrinsics for SIMD vectors, pointer arithmetic and bit manipulation.

A vector is LLVM's generic <width x float>, which LLVM maps to the target's registers. Only the
vector widths below depend on the CPU, and they are tuned for speed.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model

_CPU_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
LANES = 16
"""Number of float32 elements in a cache line, and in the narrowest vector that kernels use."""
TILE_COLUMNS = 64 if "+avx512f" in _CPU_FEATURES else 16
"""Width of a GEMM tile: six accumulators and one operand of this width fit in registers."""
GRAD_VECTOR_WIDTH = 128 if "+avx512f" in _CPU_FEATURES else 32
"""Width in the dense backward pass: two such vectors fit in registers, leaving some free."""
FORWARD_VECTOR_WIDTH = 128 if "+avx512f" in _CPU_FEATURES else 64
"""Width in the dense forward pass: one such vector fits in registers and saturates the FMAs."""

_F32, _I32, _I64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)

# Decorators for functions that only kernels call. jit_noinline leaves inlining to LLVM.
jit_inline: Any = numba.njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True)
jit_noinline: Any = numba.njit(error_model="numpy", no_cpython_wrapper=True)


class Vector(types.Type):
    """The Numba type of a SIMD vector of `width` float32 lanes."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(name=f"Vector{width}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Vector) -> None:
        super().__init__(manager, vector_type, ir.VectorType(_F32, vector_type.width))


def make_intrinsic(infer_return_type: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that turns `emit_ir(builder, *values)` into a Numba intrinsic.

    `infer_return_type` maps the argument types to the return type. Integers are passed as int64,
    except that a last parameter named `width` must be a literal and is passed as a Python int.
    """

    def decorator(emit_ir: Callable[..., Any]) -> Any:
        parameter_names = emit_ir.__code__.co_varnames[1 : emit_ir.__code__.co_argcount]

        def resolve_types(*argument_types: Any) -> Any:
            has_width = parameter_names[-1:] == ("width",)
            if has_width and not isinstance(argument_types[-1], types.IntegerLiteral):
                return None
            literals = [argument_types[-1].literal_value] if has_width else []
            value_count = len(argument_types) - len(literals)
            value_types = [
                types.int64 if isinstance(argument_type, types.Integer) else argument_type
                for argument_type in argument_types[:value_count]
            ]

            def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
                result = emit_ir(builder, *values[:value_count], *literals)
                return context.get_dummy_value() if result is None else result

            return_type = infer_return_type(*value_types, *literals)
            return return_type(*value_types, *argument_types[value_count:]), generate_code

        # Numba reads the arity from the signature, so the typer cannot take *args.
        typers_by_arity = (
            lambda _: resolve_types(),
            lambda _, a: resolve_types(a),
            lambda _, a, b: resolve_types(a, b),
            lambda _, a, b, c: resolve_types(a, b, c),
        )
        return intrinsic(prefer_literal=True)(typers_by_arity[len(parameter_names)])

    return decorator


same_type_intrinsic = make_intrinsic(lambda first_type, *_: first_type)
void_intrinsic = make_intrinsic(lambda *_: types.void)
int64_intrinsic = make_intrinsic(lambda *_: types.int64)
_vector_intrinsic = make_intrinsic(lambda *arguments: Vector(arguments[-1]))


def call_llvm(builder: Any, name: str, return_type: Any, *arguments: Any) -> Any:
    """Emit a call to the LLVM intrinsic or C function `name`, declaring it if necessary."""
    signature = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _shuffle(builder: Any, vector: Any, lane_indices: Any) -> Any:
    lane_indices = list(lane_indices)
    shuffle_mask = ir.VectorType(_I32, len(lane_indices))(lane_indices)
    return builder.shuffle_vector(vector, vector, shuffle_mask)


def _broadcast(builder: Any, scalar: Any, width: int) -> Any:
    single_lane = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _I32(0))
    return _shuffle(builder, single_lane, [0] * width)


def _as_vector_ptr(builder: Any, pointer: Any, width: int) -> Any:
    return builder.bitcast(pointer, ir.VectorType(_F32, width).as_pointer())


def _emit_lane_mask(builder: Any, lane_count: Any) -> Any:
    lane_indices = ir.VectorType(_I32, LANES)(list(range(LANES)))
    limit = _broadcast(builder, builder.trunc(lane_count, _I32), LANES)
    return builder.icmp_signed("<", lane_indices, limit)


def _emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return call_llvm(builder, f"llvm.fmuladd.v{a.type.count}f32", a.type, a, b, c)


def _pack_bitmask(builder: Any, lane_flags: Any) -> Any:
    return builder.zext(builder.bitcast(lane_flags, ir.IntType(lane_flags.type.count)), _I64)


@same_type_intrinsic
def _offset_pointer(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.gep(pointer, [offset])


@overload(operator.iadd, strict=False)
@overload(operator.add, strict=False)
def _overload_pointer_add(pointer: Any, offset: Any) -> Any:
    if isinstance(pointer, types.CPointer) and isinstance(offset, types.Integer):
        return lambda pointer, offset: _offset_pointer(pointer, offset)
    return None


def _make_pointer_cast(numba_type: Any, llvm_type: Any) -> Any:
    """Return an intrinsic that casts an int64 address or a pointer to this element type."""

    @make_intrinsic(lambda _: types.CPointer(numba_type))
    def cast_pointer(builder: Any, address: Any) -> Any:
        emit_cast = builder.inttoptr if address.type == _I64 else builder.bitcast
        return emit_cast(address, llvm_type.as_pointer())

    return cast_pointer


as_float32_ptr = _make_pointer_cast(types.float32, _F32)
as_int32_ptr = _make_pointer_cast(types.int32, _I32)
as_int64_ptr = _make_pointer_cast(types.int64, _I64)
as_uint8_ptr = _make_pointer_cast(types.uint8, ir.IntType(8))


@make_intrinsic(lambda vector_type: types.literal(vector_type.width))
def get_width(builder: Any, vector: Any) -> Any:
    """Return the number of lanes, as a literal."""
    return _I64(vector.type.count)


@_vector_intrinsic
def zeros(builder: Any, width: int) -> Any:
    """Return a vector of `width` zeros."""
    return ir.VectorType(_F32, width)(None)


@_vector_intrinsic
def splat(builder: Any, scalar: Any, width: int) -> Any:
    """Broadcast a float32 or float64 `scalar` to `width` float32 lanes."""
    float32_scalar = scalar if scalar.type == _F32 else builder.fptrunc(scalar, _F32)
    return _broadcast(builder, float32_scalar, width)


@_vector_intrinsic
def load(builder: Any, pointer: Any, width: int) -> Any:
    """Load `width` floats. `pointer` needs only 4-byte alignment."""
    return builder.load(_as_vector_ptr(builder, pointer, width), align=4)


@void_intrinsic
def store(builder: Any, pointer: Any, vector: Any) -> None:
    """Store all lanes of `vector`. `pointer` needs only 4-byte alignment."""
    builder.store(vector, _as_vector_ptr(builder, pointer, vector.type.count), align=4)


@make_intrinsic(lambda *_: Vector(LANES))
def _llvm_masked_load(builder: Any, pointer: Any, lane_count: Any) -> Any:
    vector_type = ir.VectorType(_F32, LANES)
    vector_ptr = _as_vector_ptr(builder, pointer, LANES)
    arguments = vector_ptr, _I32(4), _emit_lane_mask(builder, lane_count), vector_type(None)
    return call_llvm(builder, f"llvm.masked.load.v{LANES}f32.p0", vector_type, *arguments)


@void_intrinsic
def _llvm_masked_store(builder: Any, pointer: Any, vector: Any, lane_count: Any) -> None:
    vector_ptr = _as_vector_ptr(builder, pointer, LANES)
    arguments = vector, vector_ptr, _I32(4), _emit_lane_mask(builder, lane_count)
    call_llvm(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), *arguments)


@jit_inline
def load_masked(pointer: Any, lane_count: int) -> Any:
    """Load min(lane_count, LANES) floats. The remaining lanes are zero, and are not read."""
    return load(pointer, LANES) if lane_count >= LANES else _llvm_masked_load(pointer, lane_count)


@jit_inline
def store_masked(pointer: Any, vector: Any, lane_count: int) -> None:
    """Store the first min(lane_count, LANES) lanes of `vector`."""
    if lane_count >= LANES:
        store(pointer, vector)
    else:
        _llvm_masked_store(pointer, vector, lane_count)


@same_type_intrinsic
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c."""
    return _emit_fma(builder, a, b, c)


@make_intrinsic(lambda *_: Vector(LANES))
def fma_reduce(builder: Any, a: Any, b: Any, accumulator: Any) -> Any:
    """Return `accumulator`, LANES wide, plus each LANES-wide slice of a * b."""
    for start in range(0, a.type.count, LANES):
        lane_indices = range(start, start + LANES)
        a_slice, b_slice = _shuffle(builder, a, lane_indices), _shuffle(builder, b, lane_indices)
        accumulator = _emit_fma(builder, a_slice, b_slice, accumulator)
    return accumulator


@make_intrinsic(lambda _: types.float32)
def reduce_add(builder: Any, vector: Any) -> Any:
    """Return the sum of all lanes, by pairwise reduction."""
    while half_width := vector.type.count // 2:
        low_lanes, high_lanes = range(half_width), range(half_width, 2 * half_width)
        vector = builder.fadd(
            _shuffle(builder, vector, low_lanes), _shuffle(builder, vector, high_lanes)
        )
    return builder.extract_element(vector, _I32(0))


@int64_intrinsic
def get_differing_lanes(builder: Any, a: Any, b: Any) -> Any:
    """Return a bitmask of the lanes in which `a` and `b` differ bitwise."""
    int_type = ir.VectorType(_I32, a.type.count)
    lane_flags = builder.icmp_unsigned(
        "!=", builder.bitcast(a, int_type), builder.bitcast(b, int_type)
    )
    return _pack_bitmask(builder, lane_flags)


@int64_intrinsic
def get_nonzero_lanes(builder: Any, vector: Any) -> Any:
    """Return a bitmask of the lanes that are nonzero or NaN."""
    return _pack_bitmask(builder, builder.fcmp_unordered("!=", vector, vector.type(None)))


@int64_intrinsic
def count_trailing_zeros(builder: Any, mask: Any) -> Any:
    """Return the index of the lowest set bit. The result is undefined if `mask` is 0."""
    return builder.cttz(mask, ir.IntType(1)(1))


@int64_intrinsic
def popcount(builder: Any, mask: Any) -> Any:
    """Return the number of set bits."""
    return builder.ctpop(mask)


@void_intrinsic
def prefetch(builder: Any, pointer: Any) -> None:
    """Prefetch a cache line into the L2 cache. An invalid address does not fault."""
    address = builder.bitcast(pointer, cgutils.voidptr_t)
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(2), _I32(1))
