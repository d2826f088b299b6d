"""Weighted means and covariances as a triangular factor, which is more accurate than a Gram matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from ogive.numerics import Array
from ogive.numerics.threads import map_parallel, split_range


@dataclass(frozen=True)
class Moments:
    """`root.T @ root` is the matrix of sums of squares and products about `mean`."""

    count: float
    mean: Array
    root: Array
    absorbed_count: float = (
        0.0  # the degrees of freedom that were projected out of the rows, besides the mean
    )

    @classmethod
    def from_columns(cls, columns: Sequence[Array], weight: Array) -> Moments:
        """`columns` holds arrays of shape (column, row), which are stacked."""
        width = sum(len(part) for part in columns)
        if not len(weight):
            return cls(0.0, np.zeros(width), np.zeros((0, width)))

        def compute_block_moments(rows: slice) -> Moments:
            block, weights = np.concatenate([part[:, rows] for part in columns]), weight[rows]
            first = block[:, 0].copy()
            block -= first[:, None]  # so that a constant column has a variance of exactly zero
            count = weights.sum()
            shift = block @ weights / count
            block -= shift[:, None]
            if (weights != 1).any():
                block *= np.sqrt(weights)
            return cls(count, first + shift, compute_qr_factor(block.T))

        return cls.from_parts(
            map_parallel(compute_block_moments, split_range(len(weight), max(65536 // width, 8 * width)))
        )

    @classmethod
    def from_parts(cls, parts: Sequence[Moments]) -> Moments:
        """Return the moments of the union of the rows of `parts`."""
        parts = [part for part in parts if part.count] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        counts = np.array([part.count for part in parts])
        shifts = np.array([part.mean for part in parts]) - parts[0].mean
        shift = counts @ shifts / counts.sum()
        between = np.sqrt(counts)[:, None] * (shifts - shift)
        root = compute_qr_factor(np.concatenate([*(part.root for part in parts), between]))
        return cls(counts.sum(), parts[0].mean + shift, root)

    def select_columns(self, columns: slice | Sequence[int] | np.ndarray) -> Moments:
        return Moments(self.count, self.mean[columns], self.root[:, columns], self.absorbed_count)

    @property
    def free_count(self) -> float:
        """The number of independent observations that have the same likelihood."""
        return self.count - self.absorbed_count

    @property
    def sd(self) -> Array:
        return np.sqrt((self.root**2).sum(axis=0) / max(self.free_count - 1, 1))


def compute_qr_factor(matrix: Array) -> Array:
    """Return the R of the QR factorisation of `matrix`, which is overwritten."""
    size = min(matrix.shape)
    if not size:
        return matrix[:0]
    packed = lapack.dgeqrt(min(size, 4 + size // 16), matrix, overwrite_a=True)[0][:size]
    return np.where(np.arange(size)[:, None] <= np.arange(matrix.shape[1]), packed, 0)
