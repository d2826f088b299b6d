"""Vector operations that BLAS lacks, or for kernels, where calling it would cost more than the arithmetic."""

from ogive.numerics import Array
from ogive.numerics.jit import compile_kernel


@compile_kernel
def dot(left: Array, right: Array) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@compile_kernel
def add_scaled_rows(out: Array, scales: Array, matrix: Array) -> None:
    """Add each row of `matrix`, times its scale, to `out`. NumPy would take two passes and a temporary."""
    for row in range(len(out)):
        scale = scales[row]
        for i in range(out.shape[1]):
            out[row, i] += scale * matrix[row, i]
