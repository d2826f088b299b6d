"""Absorbed intercepts as effects, where other terms prevent their removal by the within transformation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ogive.numerics import Array, Integers
from ogive.numerics.weighted_matrix import WeightedMatrix
from ogive.terms.group import GroupTerm


@dataclass(frozen=True, kw_only=True)
class AbsorbedTerm(GroupTerm):
    """It has no scales, and zero precision except at `fixed_levels`.

    The likelihood does not depend on those, given the other levels and a flat intercept. So their normal
    prior makes the posterior proper, and affects nothing that is reported.
    """

    fixed_levels: Integers
    is_exchangeable = False

    @property
    def sd_indices(self) -> Integers:
        return np.empty(0, int)

    @property
    def initial_scales(self) -> Array:
        return np.empty(0)

    def compute_loadings(self, columns: Array) -> Array:
        return np.empty(0)

    def compute_root(self, free: Array) -> Array:
        return np.full((len(free), 1, 1), self.units[0])

    @cached_property
    def precision(self) -> WeightedMatrix:
        levels = self.fixed_levels
        return WeightedMatrix(self.group_count, 1, levels, levels, 0 * levels, np.ones(len(levels)))

    def compute_quadratic_forms(self, effects: Array) -> Array:
        return super().compute_quadratic_forms(effects[:, self.fixed_levels])

    def multiply_precision(self, weights: Array, effects: Array) -> Array:
        product = np.zeros(effects.shape)
        product[:, self.fixed_levels] = weights[:, None] * effects[:, self.fixed_levels]
        return product

    def report_draws(self, root: Array, effects: Array) -> tuple[Array, Array]:
        return np.empty((0, len(root))), effects.transpose(1, 2, 0)
