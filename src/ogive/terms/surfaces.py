"""Smooths whose prior has two scales: tensor products and Gaussian processes."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from ogive.formula.process_basis import ProcessBasis, compute_correlations
from ogive.formula.sites import compute_squared_distances
from ogive.numerics import Array, Integers
from ogive.numerics.weighted_matrix import WeightedMatrix
from ogive.priors.block import ParameterBlock
from ogive.terms.base import MIN_SD
from ogive.terms.smooth import SmoothTerm

MAX_LENGTH_RATIO = 1e30  # to the diameter, either way: its square must neither overflow nor underflow


@dataclass(frozen=True, kw_only=True)
class _EntrywiseTerm(SmoothTerm):
    """A smooth with a weight for each entry of its precision.

    A sum of two such smooths is not one of the same kind, so each level of an outcome reports its own scales.
    """

    is_exchangeable = False

    @property
    @abstractmethod
    def _entries(self) -> tuple[Integers, Integers]:
        """The row and the column of each weight."""

    @cached_property
    def precision(self) -> WeightedMatrix:
        count = len(self._entries[0])
        return WeightedMatrix(self.group_count, count, *self._entries, np.arange(count), np.ones(count))

    def compute_quadratic_forms(self, effects: Array) -> Array:
        (rows, columns), values = self._entries, effects[:, :, 0]
        return values.take(rows, axis=1) * values.take(columns, axis=1) * np.where(rows == columns, 1.0, 2.0)

    def multiply_precision(self, weights: Array, effects: Array) -> Array:
        return self.precision.multiply_vectors(weights, effects[:, :, 0])[:, :, None]

    def _compute_sds(self, free: Array) -> Array:
        return np.maximum(self.sds.bijector.forward(free[:, : len(self.sds)]), MIN_SD * self.units)

    def compute_root(self, free: Array) -> Array:
        """Return the factor by which the scales multiply a typical coefficient."""
        return np.exp(np.log(self._compute_sds(free)).mean(axis=1))[:, None, None]

    def compute_reported_log_prior(self, free: Array) -> Array:
        return np.sum([block.compute_value_log_density(x) for block, x in self.split_scales(free)], axis=0)

    def report_parameters(self, free: Array) -> Array:
        return np.hstack([block.bijector.forward(part) for block, part in self.split_scales(free)])

    def report_draws(self, root: Array, effects: Array) -> tuple[Array, Array]:
        return np.empty((0, len(root))), effects.transpose(1, 2, 0)


@dataclass(frozen=True, kw_only=True)
class TensorTerm(_EntrywiseTerm):
    """A coefficient's precision is the sum of its roughness along each margin over that margin's variance."""

    roughness: Array  # (margin, coefficient)

    @cached_property
    def _entries(self) -> tuple[Integers, Integers]:
        return np.arange(self.group_count), np.arange(self.group_count)

    @property
    def sd_indices(self) -> Integers:
        return self.first_scale + np.arange(len(self.sds))

    @property
    def initial_scales(self) -> Array:
        return self.sds.from_links(np.log(self.units / 2)[None])[0]

    def compute_loadings(self, columns: Array) -> Array:
        return np.ones(len(self.sds))

    def compute_precision_weights(self, free: Array) -> tuple[Array, Array]:
        weights = self._compute_sds(free) ** -2 @ self.roughness
        return weights, 0.5 * np.log(weights).sum(axis=1)

    def draw_effects(self, free: Array, rng: np.random.Generator) -> Array:
        weights = self.compute_precision_weights(free)[0]
        return rng.standard_normal(weights.shape) / np.sqrt(weights)


@dataclass(frozen=True, kw_only=True)
class ProcessTerm(_EntrywiseTerm):
    """Its effects are the values of a Gaussian process at the knots."""

    lengths: ParameterBlock
    interpolation: ProcessBasis
    diameter: float  # of the sites

    @property
    def blocks(self) -> list[ParameterBlock]:
        return [self.sds, self.lengths]

    @property
    def initial_scales(self) -> Array:
        # From a longer length, the optimisation can end where the noise explains the whole pattern.
        log_length = np.log(self.interpolation.kernel.lengths) @ self.interpolation.kernel.probabilities
        return np.append(super().initial_scales[:1], self.lengths.from_links(np.array([[log_length]])))

    @cached_property
    def _entries(self) -> tuple[Integers, Integers]:
        """In LAPACK's rectangular full packed order, which needs no copy to be inverted."""
        rows, columns = (lapack.dtrttf(x, uplo="L")[0] for x in np.indices(2 * (self.group_count,), float))
        return rows.astype(int), columns.astype(int)

    @cached_property
    def _squared_distances(self) -> Array:
        return compute_squared_distances(self.interpolation.knots, self.interpolation.knots)[self._entries]

    def _factorise_correlations(self, lengths: Array) -> Array:
        """Return the (length, entry) Cholesky factors of the knots' correlation matrix."""
        lengths = lengths.clip(self.diameter / MAX_LENGTH_RATIO, self.diameter * MAX_LENGTH_RATIO)
        matrices = compute_correlations(self._squared_distances, lengths[:, None])
        matrices[:, self._diagonal_indices] += self.interpolation.jitter
        for matrix in matrices:
            if lapack.dpftrf(self.group_count, matrix, "N", "L", overwrite_a=True)[1]:
                matrix[:] = np.nan
        return matrices

    @cached_property
    def _diagonal_indices(self) -> Integers:
        return np.flatnonzero(np.equal(*self._entries))

    def compute_precision_weights(self, free: Array) -> tuple[Array, Array]:
        # A finite difference in another scale, or a rejected proposal, repeats a length.
        lengths, indices = np.unique(self.lengths.bijector.forward(free[:, 1:])[:, 0], return_inverse=True)
        matrices, sds = self._factorise_correlations(lengths), self._compute_sds(free)
        log_determinants = np.log(matrices[:, self._diagonal_indices]).sum(axis=1)
        for matrix in matrices:
            lapack.dpftri(self.group_count, matrix, "N", "L", overwrite_a=True)
        weights = matrices[indices]
        weights *= sds**-2
        return weights, -log_determinants[indices] - self.group_count * np.log(sds[:, 0])

    def draw_effects(self, free: Array, rng: np.random.Generator) -> Array:
        effects, (rows, columns) = rng.standard_normal((len(free), self.group_count)), self._entries
        for noise, length in zip(effects, self.lengths.bijector.forward(free[:, 1:]), strict=True):
            noise[:] = np.bincount(rows, self._factorise_correlations(length)[0] * noise[columns])
        return effects * self._compute_sds(free)
