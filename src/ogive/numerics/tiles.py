"""The function pointer through which kernels sum the log-likelihoods of a tile of rows, for any family."""

from numba import float64, intp

from ogive.numerics.jit import FunctionPointer

VECTOR, MATRIX, STRIDED_MATRIX = float64[::1], float64[:, ::1], float64[:, :]
READ_VECTOR, READ_MATRIX = VECTOR.copy(readonly=True), MATRIX.copy(readonly=True)

# The arguments are those of `families.kernels._sum_tile`.
TILE_POINTER = FunctionPointer(
    MATRIX, READ_MATRIX, READ_MATRIX, READ_VECTOR, intp, STRIDED_MATRIX, VECTOR, STRIDED_MATRIX, MATRIX
)
call_tile = TILE_POINTER.call
