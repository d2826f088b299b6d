"""Let a group's intercept absorb changes in the group's mean of the imputed columns.

The rows of a large group determine only the sum of the two. With the intercept held fixed, a predictor that
is missing for the whole group could barely move, and neither could its slope.
"""

from dataclasses import dataclass

import numpy as np

from ogive.bijectors.base import Bijector
from ogive.inference.laplace.hierarchical import HierarchicalPosterior
from ogive.model.layout import Parameters
from ogive.numerics import Array, Integers
from ogive.terms import GroupTerm

MIN_SD_RATIO = 1.3  # of the groups' sd to the standard error of one; below it, the prior holds an intercept


def list_absorbing_terms(target: object, values: Parameters) -> list[GroupTerm]:
    """Return the terms whose intercepts the data determine better than their prior, the coarsest first."""
    if not isinstance(target, HierarchicalPosterior):
        return []
    terms = [
        term
        for term in target.model.group_terms
        if term.is_exchangeable  # as `FreeIntercepts` moves each group on its own
        and not target.model.design.groupings[term.grouping_index].columns[0].parts
        and np.median(term.compute_root(values.scales[:, term.scale_slice])[:, 0, 0])
        > MIN_SD_RATIO * target.group_errors[term.first_scale]
    ]
    return sorted(terms, key=lambda term: term.group_count)


@dataclass(frozen=True)
class FreeIntercepts:
    """A term's intercepts in each chain, which an update of missing values may move."""

    term: GroupTerm
    effects: Array  # (chain, group, column): a view of the chains' effects
    precision: Array  # (chain, column): the intercept's row of the prior precision

    @classmethod
    def from_values(cls, term: GroupTerm, values: Parameters) -> FreeIntercepts:
        effects = values.effects[:, term.effect_slice].reshape(-1, term.group_count, term.width, copy=False)
        weights = term.compute_precision_weights(values.scales[:, term.scale_slice])[0]
        return cls(term, effects, weights[:, : term.width])

    def compute_log_prior_ratio(self, groups: Integers, shifts: Array) -> Array:
        """Return the log prior's change if the intercepts of `groups` move by (chain, group) `shifts`."""
        slopes = np.vecdot(self.effects[:, groups], self.precision[:, None])
        return np.asarray(-shifts * (slopes + self.precision[:, :1] * shifts / 2))


@dataclass(frozen=True)
class InterceptShear(Bijector):
    """Subtract from some effects the slopes of the imputed columns, times each chain's `means` of them.

    It applies to theta and the effects, with one point for each chain.
    """

    loadings: Array  # (column, unknown): the slopes, which depend on none of the `indices`
    indices: Integers
    means: Array  # (chain, column, index)

    def _add_shifts(self, values: Array, sign: int) -> Array:
        shifted = values.copy()
        shifted[:, self.indices] += sign * np.einsum("kc,kci->ki", values @ self.loadings.T, self.means)
        return shifted

    def transform(self, free: Array) -> tuple[Array, Array]:
        return self._add_shifts(free, -1), np.zeros(len(free))

    def inverse(self, values: Array) -> Array:
        return self._add_shifts(values, 1)

    def pull_back(self, free: Array, gradient: Array, with_jacobian: bool = False) -> Array:
        return gradient - np.einsum("ki,kci->kc", gradient[:, self.indices], self.means) @ self.loadings
