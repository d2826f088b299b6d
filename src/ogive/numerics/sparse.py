"""Sparse Cholesky factors of many matrices that share a pattern, vectorised across the matrices."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ogive.numerics import Array, Integers
from ogive.numerics import sparse_kernels as kernels
from ogive.numerics.simd import LANE_COUNT, allocate_lanes

_IN_ORDER = np.empty(0, np.int64)


class Summands(NamedTuple):
    """A matrix that is linear in some weights: each summand adds `value * weights[weight]` to `entry`."""

    entry: Integers
    weight: Integers
    value: Array

    @classmethod
    def from_parts(cls, parts: Sequence[tuple]) -> Summands:
        """Concatenate triples, whose members are broadcast together."""
        arrays = [np.broadcast_arrays(*part) for part in [(_IN_ORDER, 0, 0.0), *parts]]
        return cls(*map(np.concatenate, zip(*arrays, strict=True)))


@dataclass(frozen=True)
class SparsityPattern:
    """A lower triangle in compressed sparse column format. Each column starts with its diagonal entry."""

    starts: Integers
    rows: Integers
    dense_count: int  # the number of trailing rows that are full, so that their entries need no search
    is_complete: bool  # whether it has all the fill-in

    @classmethod
    def from_entries(
        cls, rows: Integers, columns: Integers, size: int, dense_count: int, operation_limit: float
    ) -> SparsityPattern:
        """Return the given entries of a matrix of order `size`, their fill-in, and `dense_count` full rows.

        Fill-in that would cost more than `operation_limit` is omitted, which makes the factors incomplete.
        """
        keys = np.unique(np.append(columns.astype(np.int64) * size + rows, np.arange(size) * (size + 1)))
        filled = _add_fill_in(keys, size, dense_count, operation_limit)
        columns, rows = np.divmod(keys if filled is None else filled, max(size, 1))
        total = size + dense_count
        border = np.arange(total)[:, None] * total + np.arange(size, total)
        keys = np.sort(np.append(columns * total + rows, border[border % total >= border // total]))
        is_full = np.bincount(keys % total, minlength=total) == np.arange(1, total + 1)
        full_count = int(np.logical_and.accumulate(is_full[::-1]).sum())  # fill-in can complete more rows
        return cls(
            np.searchsorted(keys, np.arange(total + 1) * total), keys % total, full_count, filled is not None
        )

    @cached_property
    def columns(self) -> Integers:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    @property
    def operation_count(self) -> float:
        """The multiplications in one factorisation."""
        return float(np.sum(np.diff(self.starts) ** 2.0) / 2)

    @cached_property
    def schedule(self) -> tuple[Integers, Integers, Integers, Integers]:
        """Each column's index in its panel, or -1; and the sparse rows' starts, entries and columns."""
        starts, rows, columns, lengths = self.starts, self.rows, self.columns, np.diff(self.starts)
        is_below, indices = rows > columns, np.arange(len(lengths))
        # A supernode is a run of columns, each of which has the rows below the previous one's diagonal.
        shifted = rows.take(np.arange(len(rows)) + lengths[columns] - 1, mode="clip")
        is_last = np.diff(lengths, append=1) != -1
        is_last[columns[is_below & (shifted != rows)]] = True
        ends = np.flatnonzero(is_last) + 1
        sizes = np.diff(ends, prepend=0)
        offsets = indices - np.repeat(ends - sizes, sizes)
        is_in_panel = offsets < np.repeat(sizes - sizes % kernels.PANEL_WIDTH, sizes)
        entries = np.flatnonzero(is_below & (rows < len(lengths) - self.dense_count))
        entries = entries[np.argsort(rows[entries], kind="stable")]
        row_starts = np.searchsorted(rows[entries], np.arange(len(starts)))
        return np.where(is_in_panel, offsets % kernels.PANEL_WIDTH, -1), row_starts, entries, columns[entries]

    def find_entry_indices(self, rows: Integers, columns: Integers) -> Integers:
        """Return the storage indices of these entries, or of their transposes if above the diagonal."""
        size, low, high = len(self.starts), np.minimum(rows, columns), np.maximum(rows, columns)
        return np.searchsorted(self.columns * size + self.rows, low.astype(np.int64) * size + high)


@dataclass(frozen=True)
class CholeskyFactors:
    """The Cholesky factors L of several matrices. Weights and vectors have one row for each matrix."""

    pattern: SparsityPattern
    summands: Summands
    shape: tuple[int, ...]  # of the weights
    values: Array  # (batch, entry, lane)

    @classmethod
    def from_weights(cls, pattern: SparsityPattern, summands: Summands, weights: Array) -> CholeskyFactors:
        batches = pack_vectors(weights)
        values = allocate_lanes(len(batches), len(pattern.rows))
        structure = pattern.starts, pattern.rows, pattern.dense_count, *pattern.schedule
        kernels.factorize_batches(*structure, *summands, batches, allocate_lanes(len(pattern.starts)), values)
        return cls(pattern, summands, weights.shape, values)

    @property
    def log_determinant(self) -> Array:
        kernels.sum_log_pivots(
            self.pattern.starts, self.values, out := np.empty((len(self.values), LANE_COUNT))
        )
        return out.ravel()[: self.shape[0]]

    def solve_triangular(self, vectors: Array, transposed: bool = False) -> Array:
        """Return L⁻¹ times `vectors`, or L⁻ᵀ times them if `transposed`."""
        return unpack_vectors(self.solve_in_place(pack_vectors(vectors), transposed))[: self.shape[0]]

    def solve_in_place(self, batches: Array, transposed: bool = False) -> Array:
        """Like `solve_triangular`, for a result of `pack_vectors`."""
        kernels.solve_batches(self.pattern.starts, self.pattern.rows, self.values, batches, transposed)
        return batches

    def pull_back(self, a: Array, b: Array, c: Array, d: Array) -> Array:
        """The gradient of a'Lb + c'Ld + log det L in the weights, at about twice the cost of factorising.

        Smith (1995), "Differentiation of the Cholesky algorithm".
        """
        pattern, batches = self.pattern, allocate_lanes(len(self.values), self.shape[1])
        vectors, d_entries = map(pack_vectors, (a, b, c, d)), allocate_lanes(len(pattern.rows))
        matrices = pattern.starts, pattern.rows, pattern.dense_count, *self.summands
        kernels.pull_back_batches(*matrices, self.values, *vectors, d_entries, batches)
        return unpack_vectors(batches)[: self.shape[0]]


def pack_vectors(vectors: Array, positions: Integers = _IN_ORDER, out: Array | None = None) -> Array:
    """Reshape `vectors` to (batch, element, lane), with their elements at any `positions` of `out`."""
    out = allocate_lanes(-(-len(vectors) // LANE_COUNT), vectors.shape[1]) if out is None else out
    kernels.copy_to_batches(np.ascontiguousarray(vectors, float), positions, out)
    return out


def unpack_vectors(batches: Array, positions: Integers = _IN_ORDER) -> Array:
    """Return a vector for each lane, of all the elements or those at `positions`."""
    vectors = np.empty(
        (LANE_COUNT * len(batches), batches.shape[1] if positions is _IN_ORDER else len(positions))
    )
    kernels.copy_from_batches(vectors, positions, batches)
    return vectors


def _add_fill_in(keys: Integers, size: int, dense_count: int, operation_limit: float) -> Integers | None:
    columns, rows = np.divmod(keys, max(size, 1))
    counts, order = np.bincount(columns[rows > columns], minlength=size), np.argsort(rows, kind="stable")
    operation_limit += ((counts[counts > 0] + dense_count) ** 2).sum()
    arguments = rows[order], columns[order], dense_count, float(operation_limit)
    if (count := kernels.trace_fill_in(*arguments, np.zeros((3, size), np.int64), keys[:0])) < 0:
        return None
    kernels.trace_fill_in(*arguments, np.zeros((3, size), np.int64), filled := np.empty(count, np.int64))
    return np.append(np.arange(size) * (size + 1), filled)
