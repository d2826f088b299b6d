"""A SIMD vector of eight floats for kernels, so that eight chains cost little more than one.

`Lanes` is an LLVM vector, with arithmetic. It is read from and written to the rows of a contiguous
(row, LANE_COUNT) array, with no bounds checks. Numba's own vectoriser skips loops this short.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from ogive.numerics import Array

LANE_COUNT = 8
Lanes = Any  # values exist only inside kernels

_VECTOR, _BITS = ir.VectorType(ir.DoubleType(), LANE_COUNT), ir.VectorType(ir.IntType(64), LANE_COUNT)


class _LanesType(types.Type):
    pass


_lanes = _LanesType("Lanes")


def allocate_lanes(*shape: int | np.integer) -> Array:
    """Return zeros with a last axis of `LANE_COUNT`, aligned so that each row fills one cache line."""
    size = math.prod(shape) * LANE_COUNT
    buffer = np.zeros(size + LANE_COUNT)
    start = -buffer.ctypes.data // 8 % LANE_COUNT
    return buffer[start : start + size].reshape(*shape, LANE_COUNT)


@register_model(_LanesType)
class _LanesDataModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _to_vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    """Return `value` if it is a vector, or else broadcast it to every lane."""
    if numba_type == _lanes:
        return value
    first = builder.insert_element(
        _VECTOR(ir.Undefined), context.cast(builder, value, numba_type, types.float64), ir.IntType(32)(0)
    )
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANE_COUNT)(None))


def _build_emitter(emit: Callable[..., Any]) -> Callable[..., Any]:
    def emit_on_vectors(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_to_vector(context, builder, *pair) for pair in pairs))

    return emit_on_vectors


def _register_operator(operation: Any, instruction: str) -> None:
    type_callable(operation)(lambda context: lambda a, b: _lanes if _lanes in (a, b) else None)
    emit = _build_emitter(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    for operand_types in (_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType):
        lower_builtin(operation, *operand_types)(emit)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _register_operator(getattr(operator, _name), _instruction)
    _register_operator(getattr(operator, f"i{_name}"), _instruction)


def _wrap_llvm_intrinsic(name: str) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        function_type = ir.FunctionType(_VECTOR, [_VECTOR])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.v{LANE_COUNT}f64"),
            [x],
        )

    return intrinsic(lambda typing_context, x: (_lanes(x), _build_emitter(emit)))


sqrt, exp, log, absolute = map(_wrap_llvm_intrinsic, ["sqrt", "exp", "log", "fabs"])


def _get_row_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    row = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [row])


@intrinsic
def load_lanes(typing_context: Any, array: Any = None, row: Any = None) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_get_row_pointer(context, builder, signature, values), align=8, typ=_VECTOR)

    return _lanes(array, row), emit


@intrinsic
def store_lanes(typing_context: Any, array: Any = None, row: Any = None, value: Any = None) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = _to_vector(context, builder, values[2], value)
        builder.store(vector, _get_row_pointer(context, builder, signature, values), align=8)

    return types.void(array, row, value), emit


@intrinsic
def add_to_lanes(typing_context: Any, array: Any = None, row: Any = None, value: Any = None) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer, vector = (
            _get_row_pointer(context, builder, signature, values),
            _to_vector(context, builder, values[2], value),
        )
        total = builder.fadd(builder.load(pointer, align=8, typ=_VECTOR), vector, flags=["contract"])
        builder.store(total, pointer, align=8)

    return types.void(array, row, value), emit


@intrinsic
def broadcast_scalar(typing_context: Any, number: Any = None) -> Any:
    """Return `number` in every lane."""
    return _lanes(number), _build_emitter(lambda builder, x: x)


@intrinsic
def select_if_positive(
    typing_context: Any, test: Any = None, chosen: Any = None, otherwise: Any = None
) -> Any:
    """Return `chosen` in the lanes where `test` > 0, and `otherwise` in the others, including NaN."""

    def emit(builder: Any, test: Any, chosen: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", test, _VECTOR(None)), chosen, otherwise)

    return _lanes(test, chosen, otherwise), _build_emitter(emit)


@intrinsic
def get_mantissa(typing_context: Any, x: Any = None) -> Any:
    """Return the mantissa, in [1, 2), of `x` > 0. With `get_exponent`, it keeps long products in range."""

    def emit(builder: Any, x: Any) -> Any:
        fraction = builder.and_(builder.bitcast(x, _BITS), _BITS([2**52 - 1] * LANE_COUNT))
        return builder.bitcast(builder.or_(fraction, _BITS([1023 << 52] * LANE_COUNT)), _VECTOR)

    return _lanes(x), _build_emitter(emit)


@intrinsic
def get_exponent(typing_context: Any, x: Any = None) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        biased = builder.lshr(builder.bitcast(x, _BITS), _BITS([52] * LANE_COUNT))
        # Only AVX-512 converts vectors of 64-bit integers, so read them as the low bits of 2⁵².
        shifted = builder.bitcast(builder.or_(biased, _BITS([1075 << 52] * LANE_COUNT)), _VECTOR)
        return builder.fsub(shifted, _VECTOR([2.0**52 + 1023] * LANE_COUNT))

    return _lanes(x), _build_emitter(emit)


@intrinsic
def sum_lanes(typing_context: Any, x: Any = None) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        return reduce(
            builder.fadd, (builder.extract_element(x, ir.IntType(32)(k)) for k in range(LANE_COUNT))
        )

    return types.float64(x), _build_emitter(emit)


@intrinsic
def draw_uniform(typing_context: Any, stream: Any = None) -> Any:
    """Draw from the open interval (0, 1). Each column of the uint64 `stream` is a state of NumPy's SFC64."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def shift_bits(x: Any, count: int) -> Any:
            return (builder.shl if count > 0 else builder.lshr)(x, _BITS([abs(count)] * LANE_COUNT))

        data = builder.bitcast(
            context.make_array(stream)(context, builder, values[0]).data, _BITS.as_pointer()
        )
        pointers = [builder.gep(data, [ir.IntType(64)(k)]) for k in range(4)]
        a, b, c, counter = (builder.load(pointer, align=8, typ=_BITS) for pointer in pointers)
        bits = builder.add(builder.add(a, b), counter)
        state = (
            builder.xor(b, shift_bits(b, -11)),
            builder.add(c, shift_bits(c, 3)),
            builder.add(builder.or_(shift_bits(c, 24), shift_bits(c, -40)), bits),
            builder.add(counter, _BITS([1] * LANE_COUNT)),
        )
        for pointer, value in zip(pointers, state, strict=True):
            builder.store(value, pointer, align=8)
        above_one = builder.or_(shift_bits(bits, -12), _BITS([1023 << 52] * LANE_COUNT))
        return builder.fsub(builder.bitcast(above_one, _VECTOR), _VECTOR([1 - 2.0**-53] * LANE_COUNT))

    return _lanes(stream), emit
