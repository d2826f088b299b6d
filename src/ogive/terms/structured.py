"""A group term whose levels are correlated by a `Structure`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ogive.numerics import Array
from ogive.numerics.selected_inverse import SelectedInverse
from ogive.numerics.simd import LANE_COUNT
from ogive.numerics.sparse import CholeskyFactors
from ogive.numerics.threads import split_range
from ogive.numerics.weighted_matrix import WeightedMatrix
from ogive.priors.block import ParameterBlock
from ogive.structures.base import Structure
from ogive.terms.group import GroupTerm

MAX_FACTOR_ELEMENTS = 10_000_000  # in the factors of a batch of prior draws: 80 MB


@dataclass(frozen=True, kw_only=True)
class StructuredTerm(GroupTerm):
    """Its precision is the Kronecker product of the structure's and the columns'. Its groups are items."""

    structure: Structure
    parameters: ParameterBlock  # of the structure
    is_exchangeable = False

    @property
    def blocks(self) -> list[ParameterBlock]:
        return super().blocks + [self.parameters] * bool(self.parameters)

    def report_parameters(self, free: Array) -> Array:
        own = free[:, free.shape[1] - len(self.parameters) :]
        return self.structure.report_values(self.parameters.bijector.forward(own))

    def compute_reported_log_prior(self, free: Array) -> Array:
        own = free[:, free.shape[1] - len(self.parameters) :]
        return super().compute_reported_log_prior(free) + self.parameters.compute_value_log_density(own)

    @property
    def initial_scales(self) -> Array:
        values = np.array([[each.initial_value for each in self.structure.parameters]])
        return np.append(
            super().initial_scales[: self.width + len(self.pairs)], self.parameters.bijector.inverse(values)
        )

    def compute_loadings(self, columns: Array) -> Array:
        return super().compute_loadings(columns) * self.structure.variance

    @cached_property
    def precision(self) -> WeightedMatrix:
        inner, width = self.structure.precision, self.width
        first, second = np.indices((width, width)).reshape(2, -1, 1)
        is_kept = (inner.rows != inner.columns) | (first >= second)
        indices = (
            inner.weight_indices * width**2 + np.maximum(first, second) * width + np.minimum(first, second)
        )
        parts = inner.rows * width + first, inner.columns * width + second, indices, inner.values
        entries = (part[is_kept] for part in np.broadcast_arrays(*parts))
        return WeightedMatrix(inner.size * width, inner.weight_count * width**2, *entries)

    def compute_precision_weights(self, free: Array) -> tuple[Array, Array]:
        by_column, column_part = super().compute_precision_weights(free)
        by_item, item_part = self.structure.compute_weights(self.report_parameters(free))
        weights = by_item[:, :, None] * by_column[:, None]
        return weights.reshape(len(free), -1), column_part + self.width * item_part

    def compute_quadratic_forms(self, effects: Array) -> Array:
        return self.precision.compute_forms(effects.reshape(len(effects), -1))

    def multiply_precision(self, weights: Array, effects: Array) -> Array:
        return self.precision.multiply_vectors(weights, effects.reshape(len(effects), -1)).reshape(
            effects.shape
        )

    def draw_effects(self, free: Array, rng: np.random.Generator) -> Array:
        matrix = self.precision
        noise = rng.standard_normal((len(free), matrix.size))
        if not self.parameters:  # one factorisation serves every draw
            items = self.structure.draw_items(np.empty(0), noise.reshape(self.group_count, -1))
            effects = (
                items.reshape(self.group_count, len(free), -1).swapaxes(0, 1) @ self.compute_root(free).mT
            )
            return effects.reshape(noise.shape)
        ordered = SelectedInverse.from_entries(matrix.rows, matrix.columns, matrix.size)
        summands = ordered.summands._replace(weight=matrix.weight_indices, value=matrix.values)
        for draws in split_range(
            len(free), max(MAX_FACTOR_ELEMENTS // len(ordered.pattern.rows), LANE_COUNT)
        ):
            weights = self.compute_precision_weights(free[draws])[0]
            factors = CholeskyFactors.from_weights(ordered.pattern, summands, weights)
            noise[draws] = factors.solve_triangular(noise[draws], transposed=True)[:, ordered.order]
        return noise

    def report_draws(self, root: Array, effects: Array) -> tuple[Array, Array]:
        return super().report_draws(root, self.structure.report_items(effects))
