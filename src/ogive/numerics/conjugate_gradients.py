"""Sparse positive definite systems whose factorisation would be dense."""

from typing import Any, Protocol

import numpy as np

from ogive.numerics import Array

TOLERANCE = 1e-12  # for the squared norm of a residual, relative to that of its right side: six digits
MAX_ITERATIONS = 500  # crossed group terms need tens; this many cost about as much as a factorisation


class SymmetricOperator(Protocol):
    def diagonal(self) -> Any: ...

    def __matmul__(self, vector: Array, /) -> Any: ...


def solve_conjugate_gradients(
    matrix: SymmetricOperator,
    right_sides: Array,
    start: Array | None = None,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
) -> Array | None:
    """Solve for all the columns at once, with a diagonal preconditioner. Return None without convergence."""

    def multiply_rows(first: Array, second: Array) -> Array:
        return np.vecdot(first, second)[:, None]

    inverse_diagonal = 1 / matrix.diagonal()
    residual = right_sides.T.copy()  # each system is a contiguous row
    limit = tolerance * multiply_rows(residual, residual * inverse_diagonal)
    solution = np.zeros(residual.shape) if start is None else start.T * (limit > 0)
    solution = np.ascontiguousarray(solution)
    residual -= [matrix @ row for row in solution]
    direction = residual * inverse_diagonal
    norm = multiply_rows(residual, direction)
    for _ in range(max_iterations):
        if (norm <= limit).all():
            return solution.T
        product = np.array([matrix @ row for row in direction])
        step = norm / multiply_rows(direction, product).clip(1e-300)
        solution += step * direction
        residual -= step * product
        preconditioned = residual * inverse_diagonal
        previous, norm = norm, multiply_rows(residual, preconditioned)
        direction = preconditioned + norm / previous.clip(1e-300) * direction
    return None
