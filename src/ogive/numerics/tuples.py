"""Tuples of numbers inside a kernel, for any length that is known when it compiles.

They are emitted as straight-line code, since a loop would stop the caller's loop from being vectorised.
A `like` argument is any tuple of the required length.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_FASTMATH_FLAGS = ["contract", "reassoc", "nsz"]


def _get_float_tuple_type(count: int) -> Any:
    return types.UniTuple(types.float64, count) if count else types.Tuple(())


def _get_element_pointers(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Return pointers to `array[first + j, column]`, for each index j of the fourth argument.

    If `first` is a tuple, each of its elements starts an equal part of those pointers. An empty one is 0.
    """
    array_type, first_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    column = context.cast(builder, arguments[2], signature.args[2], types.intp)
    pairs: Any = [(arguments[1], first_type)]
    if isinstance(first_type, types.BaseTuple):
        pairs = zip(cgutils.unpack_tuple(builder, arguments[1], len(first_type)), first_type, strict=True)
    firsts = [context.cast(builder, *pair, types.intp) for pair in pairs] or [column.type(0)]
    length = len(signature.args[3]) // len(firsts)
    rows = [builder.add(first, first.type(j)) for first in firsts for j in range(length)]
    return [cgutils.get_item_pointer(context, builder, array_type, array, [row, column]) for row in rows]


@intrinsic
def load_tuple(_: Any, array: Any = None, first: Any = None, column: Any = None, like: Any = None) -> Any:
    """`array[first : first + len(like), column]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = [
            builder.load(pointer) for pointer in _get_element_pointers(context, builder, signature, arguments)
        ]
        return context.make_tuple(builder, signature.return_type, values)

    return _get_float_tuple_type(len(like))(array, first, column, like), emit


@intrinsic
def store_tuple(_: Any, array: Any = None, first: Any = None, column: Any = None, values: Any = None) -> Any:
    """The inverse of `load_tuple`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        for j, pointer in enumerate(_get_element_pointers(context, builder, signature, arguments)):
            builder.store(builder.extract_value(arguments[3], j), pointer)
        return context.get_dummy_value()

    return types.none(array, first, column, values), emit


@intrinsic
def accumulate_tuple(
    _: Any, array: Any = None, first: Any = None, column: Any = None, values: Any = None
) -> Any:
    """Add `values` to the elements that `load_tuple` reads, which may repeat."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        for j, pointer in enumerate(_get_element_pointers(context, builder, signature, arguments)):
            builder.store(
                builder.fadd(builder.load(pointer), builder.extract_value(arguments[3], j)), pointer
            )
        return context.get_dummy_value()

    return types.none(array, first, column, values), emit


@intrinsic
def add_scaled(_: Any, totals: Any = None, factor: Any = None, terms: Any = None) -> Any:
    """`totals + factor * terms`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = (cgutils.unpack_tuple(builder, arguments[k], len(totals)) for k in (0, 2))
        products = [builder.fmul(arguments[1], term, flags=_FASTMATH_FLAGS) for term in right]
        sums = [
            builder.fadd(total, each, flags=_FASTMATH_FLAGS)
            for total, each in zip(left, products, strict=True)
        ]
        return context.make_tuple(builder, signature.return_type, sums)

    return _get_float_tuple_type(len(totals))(totals, types.float64, terms), emit


@intrinsic
def scale_tuple(_: Any, factor: Any = None, terms: Any = None) -> Any:
    """`factor * terms`, where a factor of zero cancels even an infinite term."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        factor, terms = arguments[0], cgutils.unpack_tuple(builder, arguments[1])
        is_zero = builder.fcmp_ordered("==", factor, factor.type(0))
        products = [builder.select(is_zero, factor, builder.fmul(factor, term)) for term in terms]
        return context.make_tuple(builder, signature.return_type, products)

    return _get_float_tuple_type(len(terms))(types.float64, terms), emit


@intrinsic
def gather_elements(_: Any, first: Any = None, second: Any = None, indices: Any = None) -> Any:
    """Return the elements at `indices` of `first + second`. Constant indices have no run-time cost."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right, requested = (
            cgutils.unpack_tuple(builder, arguments[k], len(signature.args[k])) for k in range(3)
        )
        selected = [left[0]] * len(requested)
        for j, index in enumerate(requested):
            for k, value in enumerate(left + right):
                selected[j] = builder.select(
                    builder.icmp_signed("==", index, index.type(k)), value, selected[j]
                )
        return context.make_tuple(builder, signature.return_type, selected)

    return _get_float_tuple_type(len(indices))(first, second, indices), emit
