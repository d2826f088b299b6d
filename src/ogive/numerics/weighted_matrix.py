"""A symmetric sparse matrix that is a weighted sum of fixed ones."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ogive.numerics import Array, Integers
from ogive.numerics.bins import build_indicator


class _StackedRows(NamedTuple):
    """The nonzero rows of all the Q[k], in order of k."""

    matrix: sparse.csr_array
    rows: Integers
    weight_indices: Integers
    sum_by_row: sparse.csr_array
    sum_by_weight: sparse.csr_array


@dataclass(frozen=True)
class WeightedMatrix:
    """sum(weights[k] * Q[k]). Each element adds a value to one Q[k], at (row, column) and its transpose.

    Weights and vectors have one row for each point.
    """

    size: int
    weight_count: int
    rows: Integers
    columns: Integers
    weight_indices: Integers
    values: Array

    @classmethod
    def from_matrices(cls, matrices: list[sparse.sparray]) -> WeightedMatrix:
        """`matrices` are the symmetric Q[k]."""
        parts = [sparse.coo_array(sparse.tril(matrix)) for matrix in matrices]
        rows, columns, values = map(np.concatenate, zip(*((*x.coords, x.data) for x in parts), strict=True))
        indices = np.repeat(np.arange(len(parts)), [part.nnz for part in parts])
        return cls(matrices[0].shape[0], len(parts), rows, columns, indices, values)

    @cached_property
    def _stacked(self) -> _StackedRows:
        mirrored = self.rows != self.columns
        rows, columns, indices, values = (
            np.append(first, second[mirrored])
            for first, second in [
                (self.rows, self.columns),
                (self.columns, self.rows),
                (self.weight_indices, self.weight_indices),
                (self.values, self.values),
            ]
        )
        keys, inverse = np.unique(indices.astype(np.int64) * self.size + rows, return_inverse=True)
        indices, rows = np.divmod(keys, self.size)
        matrix = sparse.csr_array((values, (inverse, columns)), (len(keys), self.size))
        return _StackedRows(
            matrix,
            rows,
            indices,
            _build_indicator(rows, self.size),
            _build_indicator(indices, self.weight_count),
        )

    def compute_forms(self, vectors: Array) -> Array:
        """Return the (point, k) quadratic forms of the Q[k]."""
        stacked, transposed = self._stacked, np.ascontiguousarray(vectors.T)
        products = stacked.matrix @ transposed
        products *= transposed[stacked.rows]
        return (stacked.sum_by_weight @ products).T

    def multiply_vectors(self, weights: Array, vectors: Array) -> Array:
        stacked = self._stacked
        products = stacked.matrix @ vectors.T
        products *= np.ascontiguousarray(weights.T)[stacked.weight_indices]
        return (stacked.sum_by_row @ products).T

    def to_sparse(self, weights: Array) -> sparse.csr_array:
        """Return the matrix for one vector of `weights`."""
        stacked = self._stacked
        return (stacked.sum_by_row * weights[stacked.weight_indices]).tocsr() @ stacked.matrix

    def to_dense(self, weights: Array) -> Array:
        """As `to_sparse`, without the overhead that would dominate for a small matrix."""
        values = self.values * weights[self.weight_indices]
        half = np.bincount(self.rows * self.size + self.columns, values, self.size**2).reshape(self.size, -1)
        return half + half.T - np.diag(half.diagonal())

    def append_identity(self, size: int) -> WeightedMatrix:
        """Return the matrix with a further diagonal block: an identity of `size`, with a further weight."""
        diagonal = self.size + np.arange(size)
        pairs = zip(
            (self.rows, self.columns, self.weight_indices, self.values),
            (diagonal, diagonal, np.full(size, self.weight_count), np.ones(size)),
            strict=True,
        )
        parts: list[Any] = [np.append(*pair) for pair in pairs]
        return WeightedMatrix(self.size + size, self.weight_count + 1, *parts)

    def repeat_diagonally(self, count: int) -> WeightedMatrix:
        rows, columns = (
            (self.size * np.arange(count)[:, None] + x).ravel() for x in (self.rows, self.columns)
        )
        indices, values = np.tile(self.weight_indices, count), np.tile(self.values, count)
        return WeightedMatrix(count * self.size, self.weight_count, rows, columns, indices, values)

    def project_onto(self, basis: sparse.csr_array) -> WeightedMatrix:
        """Return the matrix whose parts are basis' Q[k] basis."""
        stacked, size = self._stacked, basis.shape[1]
        left = basis[stacked.rows]
        offsets = size * np.repeat(stacked.weight_indices, np.diff(left.indptr))
        keys, inverse = np.unique(offsets + left.indices, return_inverse=True)
        transposed = sparse.csc_array((left.data, inverse, left.indptr), (len(keys), left.shape[0]))
        product = (transposed.tocsr() @ (stacked.matrix @ basis)).tocoo()
        (indices, rows), columns = np.divmod(keys[product.row], size), product.col
        is_lower = rows >= columns
        parts = (part[is_lower] for part in (rows, columns, indices, product.data))
        return WeightedMatrix(size, self.weight_count, *parts)


def _build_indicator(indices: Integers, size: int) -> sparse.csr_array:
    return build_indicator(indices[:, None], np.ones(len(indices)), size).tocsr()
