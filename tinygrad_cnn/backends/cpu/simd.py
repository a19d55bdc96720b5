"""A vector type for Numba: as many 32-bit lanes as one of this CPU's registers holds.

Kernels use vectors like scalars. Each function here emits one or two LLVM instructions, and LLVM
lowers them to AVX-512, AVX2, SSE or NEON. With NUMBA_BOUNDSCHECK=1, loads and stores are checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from tinygrad_cnn.backends.cpu.jit import jit_inline

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
# Every 64-bit Arm CPU has NEON, but on macOS LLVM reports no features at all.
_IS_ARM64 = cpu_target.target_context.codegen().magic_tuple()[0].startswith(("aarch64", "arm64"))
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
REGISTER_COUNT = 32 if LANES == 16 or _IS_ARM64 else 16
MAX_SUM_LENGTH = 256  # terms to add sequentially, since each can add 10⁻⁸ to the relative error
PREFETCH_DISTANCE = 1024  # in elements: one page, since hardware prefetching stops at page boundaries
_I32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, element: types.Type) -> None:
        self.element = element
        super().__init__(f"{element}x{LANES}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.element).get_value_type(), LANES))


MASK = Vector(types.boolean)


def _define_intrinsic(result: types.Type, arguments: tuple, emit: Callable) -> tuple:
    """Return what `@intrinsic` expects: a signature, and a function that emits the LLVM code."""
    return result(*arguments), lambda context, builder, signature, values: emit(context, builder, *values)


def _call_llvm(builder: Any, name: str, result: ir.Type, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def _create_int_vector(values: Any) -> ir.Constant:
    return ir.Constant(ir.VectorType(_I32, LANES), list(values))


def _emit_splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _I32(0))
    return builder.shuffle_vector(first, first, _create_int_vector([0] * LANES))


def _emit_mask(builder: Any, count: Any) -> Any:
    lanes = builder.select(builder.icmp_signed(">=", count, count.type(LANES)), count.type(LANES), count)
    return builder.icmp_signed("<", _create_int_vector(range(LANES)), _emit_splat(builder, builder.trunc(lanes, _I32)))


# Memory


def _emit_access(
    context: Any, builder: Any, numba_type: types.Array, array: Any, index: Any, count: Any, emit_transfer: Callable
) -> None:
    """Call `emit_transfer(pointer, mask)` for `count` lanes at `array[index]`. The mask is None for a full vector."""
    array = context.make_array(numba_type)(context, builder, array)
    is_full = builder.icmp_signed(">=", count, count.type(LANES))
    if config.BOUNDSCHECK:
        lanes = builder.select(is_full, count.type(LANES), count)
        with builder.if_then(builder.icmp_signed(">", lanes, lanes.type(0))):
            last = builder.add(index, builder.sub(lanes, lanes.type(1)))
            is_past_end = builder.icmp_signed(">=", last, array.nitems)
            with builder.if_then(builder.or_(cgutils.is_neg_int(builder, index), is_past_end)):
                context.call_conv.return_user_exc(builder, IndexError, ("vector out of bounds",))
    vector_type = context.get_value_type(Vector(numba_type.dtype))
    pointer = builder.bitcast(builder.gep(array.data, [index]), vector_type.as_pointer())
    mask = _emit_mask(builder, count)
    if LANES == 16:  # only with AVX-512 is a masked access as fast as a full one
        emit_transfer(pointer, mask)
        return
    with builder.if_else(is_full, likely=True) as (then, otherwise):
        with then:
            emit_transfer(pointer, None)
        with otherwise:
            emit_transfer(pointer, mask)


@intrinsic
def load(typing: Any, array: Any, index: Any, count: Any) -> tuple:
    """array[index : index + count], at most one vector of it. Lanes past `count` are zero."""

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        vector = context.get_value_type(Vector(array.dtype))
        result = cgutils.alloca_once(builder, vector)

        def emit_transfer(pointer: Any, mask: Any) -> None:
            if mask is None:
                builder.store(builder.load(pointer, align=4, typ=vector), result)
            else:
                name = f"llvm.masked.load.v{LANES}{vector.element.intrinsic_name}.p0"
                builder.store(_call_llvm(builder, name, vector, pointer, _I32(4), mask, vector(None)), result)

        _emit_access(context, builder, array, *values, emit_transfer)  # type: ignore[call-arg]
        return builder.load(result)

    return _define_intrinsic(Vector(array.dtype), (array, types.intp, types.intp), emit)


def _emit_partial_store(builder: Any, pointer: Any, count: Any, value: Any) -> None:
    """Store fewer than LANES lanes, one piece for each bit of `count`. AVX's masked store is slow on AMD CPUs."""
    count = builder.select(builder.icmp_signed(">", count, count.type(0)), count, count.type(0))
    pointer, size = builder.bitcast(pointer, value.type.element.as_pointer()), LANES
    while size := size // 2:
        low, high = (
            builder.shuffle_vector(value, value, ir.VectorType(_I32, size)(list(range(start, start + size))))
            for start in (0, size)
        )
        piece_size = builder.and_(count, count.type(size))
        has_piece = cgutils.is_not_null(builder, piece_size)
        with builder.if_then(has_piece):
            builder.store(low, builder.bitcast(pointer, low.type.as_pointer()), align=4)
        pointer, value = builder.gep(pointer, [piece_size]), builder.select(has_piece, high, low)


@intrinsic
def store(typing: Any, array: Any, index: Any, count: Any, vector: Any) -> tuple:
    """array[index : index + count] = the first `count` lanes of the vector."""

    def emit(context: Any, builder: Any, target: Any, index: Any, count: Any, value: Any) -> None:
        def emit_transfer(pointer: Any, mask: Any) -> None:
            if mask is None:
                builder.store(value, pointer, align=4)
            elif LANES == 16:
                name = f"llvm.masked.store.v{LANES}{value.type.element.intrinsic_name}.p0"
                _call_llvm(builder, name, ir.VoidType(), value, pointer, _I32(4), mask)
            else:
                _emit_partial_store(builder, pointer, count, value)

        _emit_access(context, builder, array, target, index, count, emit_transfer)

    return _define_intrinsic(types.void, (array, types.intp, types.intp, Vector(array.dtype)), emit)


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> tuple:
    """Prefetch array[index]. This is only a hint, so `index` may be out of bounds."""

    def emit(context: Any, builder: Any, values: Any, index: Any) -> None:
        pointer = builder.gep(context.make_array(array)(context, builder, values).data, [index])
        _call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _I32(0), _I32(3), _I32(1))  # read, L1, data

    return _define_intrinsic(types.void, (array, types.intp), emit)


@jit_inline
def load_sequential(array: Any, index: int, count: int) -> Any:
    """`load`, with prefetching for a sequential pass over a large array."""
    prefetch(array, index + PREFETCH_DISTANCE)
    return load(array, index, count)


@jit_inline
def store_sequential(array: Any, index: int, count: int, vector: Any) -> None:
    """`store`, with the same prefetching."""
    prefetch(array, index + PREFETCH_DISTANCE)
    store(array, index, count, vector)


@jit_inline
def fill_zeros(array: Any, start: int, end: int) -> None:
    for index in range(start, end, LANES):
        store_sequential(array, index, end - index, splat(0.0))


@intrinsic
def splat(typing: Any, value: Any) -> tuple:
    """A vector with `value` in every lane."""
    element = types.float32 if isinstance(value, types.Float) else types.int32
    return _define_intrinsic(Vector(element), (element,), lambda _, builder, value: _emit_splat(builder, value))


@intrinsic(prefer_literal=True)
def allocate_locals(typing: Any, count: Any, like: Any) -> tuple:
    """`count` local variables of the type of `like`. Once the loops over them are unrolled, they are registers."""
    numba_type = types.unliteral(like)

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_data_type(numba_type), size=count.literal_value)

    return _define_intrinsic(types.CPointer(numba_type), (count, numba_type), emit)


# Arithmetic


def _call_lanewise(function: str, *operands: Vector) -> tuple:
    def emit(context: Any, builder: Any, *values: Any) -> Any:
        return _call_llvm(builder, f"llvm.{function}.v{LANES}f32", values[0].type, *values)

    return _define_intrinsic(operands[0], operands, emit)


fma = intrinsic(lambda typing, x, y, z: _call_lanewise("fmuladd", x, y, z))  # x * y + z
sqrt = intrinsic(lambda typing, x: _call_lanewise("sqrt", x))
fabs = intrinsic(lambda typing, x: _call_lanewise("fabs", x))
copysign = intrinsic(lambda typing, x, y: _call_lanewise("copysign", x, y))


@intrinsic
def where(typing: Any, mask: Any, x: Any, y: Any) -> tuple:
    return _define_intrinsic(x, (mask, x, y), lambda _, builder, *values: builder.select(*values))


@intrinsic
def interleave(typing: Any, x: Any, y: Any) -> tuple:
    """x0 y0 x1 y1 x2 y2 ..., as two vectors."""
    order = [lane // 2 + LANES * (lane % 2) for lane in range(2 * LANES)]
    pair = types.UniTuple(x, 2)

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        halves = [builder.shuffle_vector(*values, _create_int_vector(half)) for half in (order[:LANES], order[LANES:])]
        return context.make_tuple(builder, pair, halves)

    return _define_intrinsic(pair, (x, y), emit)


def _define_operator(python_operator: Callable, result: Vector | None, emit: Callable) -> None:
    """Implement `python_operator` for two vectors of one type."""

    @type_callable(python_operator)
    def typing(context: Any) -> Callable:
        return lambda x, y: (result or x) if isinstance(x, Vector) and x == y else None

    lower_builtin(python_operator, Vector, Vector)(lambda _, builder, __, values: emit(builder, *values))


def _build_comparison(symbol: str) -> Callable:
    def emit(builder: Any, x: Any, y: Any) -> Any:
        if x.type.element == _I32:
            return builder.icmp_signed(symbol, x, y)
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, x, y)

    return emit


_define_operator(operator.add, None, ir.IRBuilder.fadd)
_define_operator(operator.sub, None, ir.IRBuilder.fsub)
_define_operator(operator.mul, None, ir.IRBuilder.fmul)
_define_operator(operator.truediv, None, ir.IRBuilder.fdiv)
_define_operator(operator.or_, None, ir.IRBuilder.or_)
_define_operator(operator.and_, None, ir.IRBuilder.and_)
_define_operator(operator.gt, MASK, _build_comparison(">"))
_define_operator(operator.le, MASK, _build_comparison("<="))
_define_operator(operator.eq, MASK, _build_comparison("=="))
_define_operator(operator.ne, MASK, _build_comparison("!="))


def _define_reduction(x: Vector, operation: str, fastmath_flag: str, *start: Any) -> tuple:
    """Reduce a vector. `fastmath_flag` lets LLVM reduce it as a tree, not sequentially."""

    def emit(context: Any, builder: Any, value: Any) -> Any:
        result = _call_llvm(builder, f"llvm.vector.reduce.{operation}.v{LANES}f32", ir.FloatType(), *start, value)
        result.fastmath.add(fastmath_flag)
        return result

    return _define_intrinsic(types.float32, (x,), emit)


reduce_add = intrinsic(lambda typing, x: _define_reduction(x, "fadd", "reassoc", ir.FloatType()(-0.0)))
reduce_max = intrinsic(lambda typing, x: _define_reduction(x, "fmax", "nnan"))  # no lane may be NaN


@intrinsic
def mask_first_lanes(typing: Any, count: Any) -> tuple:
    """A mask of the lanes that `load` would fill."""
    return _define_intrinsic(MASK, (types.intp,), lambda _, builder, count: _emit_mask(builder, count))


@intrinsic
def nonzero(typing: Any, integers: Any) -> tuple:
    return _define_intrinsic(MASK, (integers,), lambda _, builder, x: builder.icmp_unsigned("!=", x, x.type(None)))


@intrinsic
def pack_bits(typing: Any, mask: Any) -> tuple:
    """An integer whose bit i is lane i of the mask."""

    def emit(context: Any, builder: Any, lanes: Any) -> Any:
        return builder.zext(builder.bitcast(lanes, ir.IntType(LANES)), ir.IntType(64))

    return _define_intrinsic(types.uint64, (mask,), emit)


@intrinsic
def get_lane(typing: Any, x: Any, index: Any) -> tuple:
    return _define_intrinsic(x.element, (x, types.intp), lambda _, builder, *values: builder.extract_element(*values))


@intrinsic
def count_trailing_zeros(typing: Any, bits: Any) -> tuple:
    """The index of the lowest set bit of a non-zero integer."""
    return _define_intrinsic(types.intp, (types.uint64,), lambda _, builder, x: builder.cttz(x, cgutils.true_bit))


@intrinsic
def ldexp(typing: Any, x: Any, exponent: Any) -> tuple:
    """x·2ⁿ, for integers n from -250 to 250."""

    def emit(context: Any, builder: Any, x: Any, n: Any) -> Any:
        if LANES == 16:  # with a full mask and the current rounding mode
            name = "llvm.x86.avx512.mask.scalef.ps.512"
            return _call_llvm(builder, name, x.type, x, n, x, ir.IntType(16)(-1), _I32(4))
        shifted = builder.bitcast(builder.fadd(n, n.type([1.5 * 2**23] * LANES)), ir.VectorType(_I32, LANES))
        integer = builder.sub(shifted, _create_int_vector([0x4B400000] * LANES))  # subtracts the bits of 1.5·2²³
        half = builder.ashr(integer, _create_int_vector([1] * LANES))
        for part in (half, builder.sub(integer, half)):  # 2ⁿ itself may overflow
            bits = builder.shl(builder.add(part, _create_int_vector([127] * LANES)), _create_int_vector([23] * LANES))
            x = builder.fmul(x, builder.bitcast(bits, x.type))
        return x

    return _define_intrinsic(x, (x, exponent), emit)
