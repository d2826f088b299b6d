"""Least squares on the indicator columns of two crossed factors, without forming those columns.

The major factor, which has more levels, is eliminated. That leaves the Laplacian of a graph on the minor
factor's levels, which has full rank once one level of each connected component is fixed: Abowd, Creecy and
Kramarz (2002), "Computing person and firm effects using linked longitudinal employer-employee data".
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve, solve_triangular
lazy from scipy.sparse.csgraph import connected_components
lazy from scipy.sparse.linalg import SuperLU, splu

from ogive.numerics import Array, Integers
from ogive.numerics.conjugate_gradients import solve_conjugate_gradients
from ogive.numerics.threads import split_range

MAX_DIRECT_LEVELS = 500  # of the minor factor; with more, a few iterative solutions cost less than a factor
MAX_DENSE_LEVELS = 5000  # its dense factor then takes 200 MB, and about a second
MAX_ITERATIONS = 2000  # a graph that needs more has long paths, so its sparse factor is small
# Squared relative residuals. The first lets a column that the factors span be told from one that they do not.
SOLUTION_TOLERANCE, NOISE_TOLERANCE = 1e-26, 1e-8
MIN_TOTAL = 1e-100  # for a level without rows, whose effect then has a very large error
BATCH_ELEMENT_COUNT = 2_000_000  # in a temporary array: 16 MB


@dataclass(frozen=True)
class Laplacian:
    """The normal equations of the minor levels that are not fixed, with the major levels eliminated."""

    table: sparse.csr_array  # (major level, free minor level): weights, without levels that link nothing
    totals: Array  # of each of those major levels, with its weight in the fixed minor levels

    @cached_property
    def _fractions(self) -> sparse.csr_array:
        return sparse.csr_array(self.table / self.totals[:, None])

    @cached_property
    def _minor_totals(self) -> Array:
        return self.table.sum(axis=0)

    @cached_property
    def _transpose(self) -> sparse.csc_array:
        return self.table.T

    def diagonal(self) -> Array:
        return self._minor_totals - (self.table * self._fractions).sum(axis=0)

    def __matmul__(self, vector: Array) -> Array:
        return self._minor_totals * vector - self._transpose @ (self._fractions @ vector)

    def compute_dense_root(self) -> Array:
        matrix = -(self.table.T @ self._fractions).toarray()
        matrix[np.diag_indices_from(matrix)] += self._minor_totals
        return np.linalg.cholesky(matrix)

    def solve_equations(self, right_sides: Array, tolerance: float) -> Array:
        """Return the solution for each column of `right_sides`. `tolerance` applies if it is iterative."""
        if len(right_sides) <= MAX_DIRECT_LEVELS:
            return cho_solve((self.compute_dense_root(), True), right_sides)
        if "_sparse_factor" not in vars(self):
            solution = solve_conjugate_gradients(self, right_sides, None, tolerance, MAX_ITERATIONS)
            if solution is not None:
                return solution
        padded = np.pad(right_sides, ((len(self.totals), 0), (0, 0)))
        return self._sparse_factor.solve(padded)[len(self.totals) :]

    @cached_property
    def _sparse_factor(self) -> SuperLU:
        major, minor = map(sparse.diags_array, (self.totals, self._minor_totals))
        matrix = sparse.block_array([[major, self.table], [self.table.T, minor]], format="csc")
        return splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})

    def draw_noise(self, count: int, rng: np.random.Generator) -> Array:
        """Return (level, draw) normal vectors whose precision is this matrix."""
        if (size := self.table.shape[1]) <= MAX_DENSE_LEVELS:
            noise = rng.standard_normal((size, count))
            return solve_triangular(self.compute_dense_root(), noise, trans="T", lower=True)
        # Regress simulated errors: one for each cell, and one for each major level's rows in fixed levels.
        cells, roots = self.table.tocoo(), np.sqrt(self.table.data)
        fixed_roots = np.sqrt((self.totals - self.table.sum(axis=1)).clip(0))
        draws = np.empty((size, count))
        for batch in split_range(count, BATCH_ELEMENT_COUNT // (len(roots) + size)):
            errors = roots * rng.standard_normal((batch.stop - batch.start, len(roots)))
            by_major = fixed_roots[:, None] * rng.standard_normal((len(fixed_roots), len(errors)))
            by_major += sum_by_level(cells.row, 1.0, errors, len(fixed_roots))
            right_sides = sum_by_level(cells.col, 1.0, errors, size) - self._fractions.T @ by_major
            draws[:, batch] = self.solve_equations(right_sides, NOISE_TOLERANCE)
        return draws


@dataclass(frozen=True)
class IndicatorSystem:
    """Effects are unique because the major ones have a weighted mean of zero, as the minor ones have within
    each connected component. A single factor is crossed with a minor factor of one level."""

    table: sparse.csr_array  # (major level, minor level): the sum of the rows' weights

    @cached_property
    def totals(self) -> tuple[Array, Array]:
        """The weight of each major level, and of each minor level. It is above zero, to allow division."""
        return self.table.sum(axis=1).clip(MIN_TOTAL), self.table.sum(axis=0).clip(MIN_TOTAL)

    @cached_property
    def components(self) -> list[Integers]:
        """The connected component of each major level, and of each minor level."""
        major_count, minor_count = self.table.shape
        if minor_count == 1:
            return [np.zeros(major_count, int), np.zeros(1, int)]
        starts, size = np.pad(self.table.indptr, (0, minor_count), "edge"), major_count + minor_count
        graph = sparse.csr_array((self.table.data, self.table.indices + major_count, starts), (size, size))
        return np.split(connected_components(graph, directed=False)[1], [major_count])

    @cached_property
    def _free_levels(self) -> Integers:
        """The minor levels, except the heaviest of each component."""
        order = np.argsort(-self.totals[1], kind="stable")
        return np.sort(np.delete(order, np.unique(self.components[1][order], return_index=True)[1]))

    @property
    def fixed_levels(self) -> list[Integers]:
        """Major and minor levels whose effects can be held at zero, if the model has an intercept too."""
        return [
            self.totals[0].argmax(keepdims=True),
            np.delete(np.arange(self.table.shape[1]), self._free_levels),
        ]

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(np.diff(self.table.indptr))) + len(self._free_levels)

    @cached_property
    def _fractions(self) -> sparse.csr_array:
        return sparse.csr_array(self.table / self.totals[0][:, None])

    def _build_laplacian(self) -> Laplacian:
        linking = np.flatnonzero(np.diff(self.table.indptr) > 1)
        return Laplacian(self.table[linking][:, self._free_levels], self.totals[0][linking])

    def _expand_minor(self, free_effects: Array) -> Array:
        effects = np.zeros((self.table.shape[1], free_effects.shape[1]))
        effects[self._free_levels] = free_effects
        return effects

    def centre_effects(self, major: Array, minor: Array) -> Array:
        """Centre the (level, column) effects in place. Return the mean that this takes from every row."""
        components, weight = self.components[1], self.totals[1]
        mean = (self.totals[0] @ major + weight @ minor) / weight.sum()
        means = np.zeros((max(each.max() for each in self.components) + 1, minor.shape[1]))
        np.add.at(means, components, minor * (weight / np.bincount(components, weight)[components])[:, None])
        minor -= means[components]
        for levels in split_range(len(major), BATCH_ELEMENT_COUNT // major.shape[1]):
            major[levels] += means[self.components[0][levels]] - mean
        return mean

    def solve_effects(self, major_sums: Array, minor_sums: Array) -> list[Array]:
        """Return each factor's (level, column) effects, from the columns' weighted sums in its levels."""
        reduced = (minor_sums - self._fractions.T @ major_sums)[self._free_levels]
        if len(reduced):
            reduced = self._build_laplacian().solve_equations(reduced, SOLUTION_TOLERANCE)
        minor = self._expand_minor(reduced)
        major = major_sums / self.totals[0][:, None] - self._fractions @ minor
        self.centre_effects(major, minor)
        return [major, minor]

    def draw_errors(self, count: int, rng: np.random.Generator) -> list[Array]:
        """Return each factor's (level, draw) errors of estimation, for observations of unit variance."""
        major, minor = rng.standard_normal((self.table.shape[0], count)), np.zeros((1, count))
        major /= np.sqrt(self.totals[0])[:, None]
        if self.table.shape[1] > 1:
            minor = self._expand_minor(self._build_laplacian().draw_noise(count, rng))
            for levels in split_range(len(major), BATCH_ELEMENT_COUNT // count):
                major[levels] -= self._fractions[levels] @ minor
        self.centre_effects(major, minor)
        return [major, minor]

    def compute_leverages(self) -> sparse.csr_array:
        """Return the leverage of one observation in each cell of `table`. It needs a dense factor."""
        table, free, size = self.table, self._free_levels, self.table.shape[1]
        covariance = np.zeros((size, size))
        covariance[np.ix_(free, free)] = cho_solve(
            (self._build_laplacian().compute_dense_root(), True), np.eye(len(free))
        )
        parts = []
        for levels in split_range(table.shape[0], BATCH_ELEMENT_COUNT // size):
            cells = self._fractions[levels].tocoo()
            products = (self._fractions[levels] @ covariance)[cells.row, cells.col]
            by_major = 1 / self.totals[0][levels] + np.bincount(cells.row, cells.data * products)
            parts.append(by_major[cells.row] - 2 * products + covariance.diagonal()[cells.col])
        return sparse.csr_array((np.concatenate(parts), table.indices, table.indptr), table.shape)


def sum_by_level(codes: Integers, weight: Array | float, columns: Iterable[Array], level_count: int) -> Array:
    """Return the (level, column) weighted sums of `columns`."""
    return np.column_stack([np.bincount(codes, weight * column, level_count) for column in columns])
