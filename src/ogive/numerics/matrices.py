"""Matrix views and products inside a kernel, with no size checks. Numba's own take far longer to compile."""

from typing import Any

from numba import types
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic
lazy from numba.np import arrayobj, linalg

from ogive.numerics.lowering import disable_reference_counts


@intrinsic
def view_as_matrix(_: Any, buffer: Any = None, row_count: Any = None, column_count: Any = None) -> Any:
    """`buffer[: row_count * column_count].reshape(row_count, column_count)`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = context.make_array(buffer)(context, builder, arguments[0])
        matrix = context.make_array(signature.return_type)(context, builder)
        strides = [builder.mul(arguments[2], source.itemsize), source.itemsize]
        arrayobj.populate_array(matrix, source.data, arguments[1:], strides, source.itemsize, source.meminfo)
        return impl_ret_borrowed(context, builder, signature.return_type, matrix._getvalue())

    return (buffer.copy(ndim=2)(buffer, types.intp, types.intp), emit) if buffer.layout == "C" else None


@intrinsic
def multiply_matrices(_: Any, left: Any = None, right: Any = None, out: Any = None) -> Any:
    """`np.dot(left, right, out)`, for contiguous matrices."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        linalg.ensure_blas()
        context = disable_reference_counts(context)
        context.compile_internal = lambda *_: None  # Numba compiles only its size checks with this
        linalg.dot_3_mm(context, builder, out(left, right, out), arguments)
        return context.get_dummy_value()

    is_supported = out.layout == "C" and all(
        (each.ndim, each.dtype) == (2, out.dtype) and each.is_contig for each in (left, right, out)
    )
    return (types.none(left, right, out), emit) if is_supported else None
