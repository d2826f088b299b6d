"""The quadratic approximation of the log-likelihood. For a Gaussian outcome it is exact."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ogive.numerics import Array
from ogive.samplers.collapsed.state import CollapsedProblem, Quadratic


@dataclass(frozen=True)
class Curvature:
    """The negative Hessian: sparse among the group effects, and dense in the columns of the last block."""

    inner: sparse.csr_array
    border: Array  # (unknown, member of the last block)

    def multiply_vectors(self, vectors: Array) -> Array:
        effects, rest = np.split(vectors, [self.inner.shape[0]])
        return np.concatenate(
            [self.inner @ effects + self.border[: len(effects)] @ rest, self.border.T @ vectors]
        )


class SparseDesign:
    """The whole design, with its indexed columns as a sparse (predictor and row, unknown) matrix."""

    def __init__(self, problem: CollapsedProblem) -> None:
        rows, self.first = problem.rows, problem.blocks.first[-2]
        self.rows, (predictor_count, count) = rows, rows.offsets.shape
        columns = [rows.predictors == k for k in range(predictor_count)]
        starts = np.append(0, np.repeat(np.sum(columns, axis=1), count).cumsum())
        values, indices = (
            np.concatenate([field.compress(mask, axis=1).ravel() for mask in columns])
            for field in (rows.value, rows.effect)
        )
        self.by_row = sparse.csr_array(
            (values, indices, starts.astype(np.int32 if len(values) < 2**31 else np.int64)),
            (predictor_count * count, problem.blocks.first[-1]),
        )
        self.by_unknown = self.by_row.T.tocsr()

    def multiply_transposed(self, by_row: Array) -> Array:
        """Convert shape (predictor, row, ...) to (unknown, ...)."""
        out = self.by_unknown @ by_row.reshape(-1, *by_row.shape[2:])
        for predictor, start, stop in self.rows.spans:
            out[self.first + start : self.first + stop] += (
                self.rows.design[:, start:stop].T @ by_row[predictor]
            )
        return out

    def expand_squares(self, point: Array) -> Quadratic:
        rows = self.rows
        residuals = (
            rows.response[0] - rows.offsets[0] - self.by_row @ point - rows.design @ point[self.first :]
        )
        weighted = rows.weight * residuals
        gradient = self.multiply_transposed(weighted[None])
        return Quadratic(point, gradient, float(weighted @ residuals), float(rows.weight.sum()))

    def compute_curvature(self, weights: Array) -> Curvature:
        """Return the curvature, given that of each row as (predictor, predictor, row) `weights`."""
        first, (size, _, count) = self.first, weights.shape
        if size == 1:
            weighted = self.by_unknown.copy()
            weighted.data *= weights[0, 0, weighted.indices]
        else:
            indices = np.tile(np.arange(size * count).reshape(size, count).T.ravel(), size)
            weighted = self.by_unknown @ sparse.csr_array(
                (weights.mT.ravel(), indices, np.arange(0, weights.size + 1, size))
            )
        inner = weighted @ self.by_row
        cuts = slice(first + self.rows.design.shape[1], inner.shape[0])
        border = np.zeros((cuts.stop, cuts.stop - first))
        if cuts.start < cuts.stop:
            border[:, cuts.start - first :] = inner[:, cuts].toarray()
        for predictor, start, stop in self.rows.spans:
            images = self.multiply_transposed(
                weights[predictor, :, :, None] * self.rows.design[:, start:stop]
            )
            border[:, start:stop] = images
            border[first + start : first + stop, cuts.start - first :] = images[cuts].T
        inner.resize(first, first)
        return Curvature(inner, border)
