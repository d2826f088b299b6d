"""A group term, such as (1 + x | g)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ogive.bijectors.constraints import Real
from ogive.errors import OgiveError
from ogive.numerics import Array, Integers
from ogive.priors import Constant, Prior, ScalarPrior
from ogive.priors.block import ParameterBlock
from ogive.priors.correlation import FisherZ
from ogive.terms.base import GaussianTerm
from ogive.text import format_list


def build_correlation_block(
    names: Sequence[str], pairs: Sequence[tuple[int, int]], width: int, prior: Prior
) -> ParameterBlock:
    """Return the inverse tanh of the partial correlations of `pairs`, under an LKJ or a constant `prior`."""
    low, high = prior.limits
    if prior.is_constant:
        if not -1 / (width - 1) < low < 1:
            raise OgiveError(
                f"{format_list(names)} cannot be {low:g}: the value must be above "
                f"{-1 / (width - 1):.3g} and below 1."
            )
        priors: list[ScalarPrior] = [Constant(np.arctanh(low / (1 + first * low))) for first, _ in pairs]
    elif (low, high) != prior.support and len(pairs) > 1:
        raise OgiveError(
            f"{prior} cannot limit {format_list(names)}: with three or more columns, each correlation's "
            "range depends on the others. Use lkj(eta) without limits, or constant(value)."
        )
    else:
        with np.errstate(divide="ignore"):  # a limit of ±1 maps to infinity
            lower, upper = np.arctanh([low, high])
        shapes = [prior.arguments["eta"] + (width - 2 - first) / 2 for first, _ in pairs]
        priors = [FisherZ(shape, lower=lower, upper=upper) for shape in shapes]
    return ParameterBlock.from_priors(names, priors, Real())


def apply_partial_correlations(root: Array, pairs: Sequence[tuple[int, int]], z: Array) -> None:
    """Convert a diagonal `root` of sds, in place, to a Cholesky factor of partial correlations tanh(z)."""
    for k, (column, row) in enumerate(pairs):
        root[:, row, column] = root[:, row, row] * np.tanh(z[:, k])
        root[:, row, row] /= np.cosh(z[:, k])


def compute_lkj_log_density(z: Array, eta: float) -> Array:
    return -2 * (eta - 1) * np.log(np.cosh(z)).sum(axis=1)


@dataclass(frozen=True, kw_only=True)
class GroupTerm(GaussianTerm):
    """Its scales describe the effects of the columns less `centre`."""

    grouping_index: int  # in `Design.groupings` and `Block.groups`
    pairs: Sequence[tuple[int, int]]
    correlations: ParameterBlock
    centre: Array
    eta: float  # of the LKJ prior

    @property
    def blocks(self) -> list[ParameterBlock]:
        return [self.sds, self.correlations] if self.pairs else [self.sds]

    @property
    def column_predictors(self) -> Integers:
        return np.full(self.width, self.predictor)

    @property
    def uncentring_matrix(self) -> Array:
        """The matrix that converts effects to those for the columns at zero."""
        matrix = np.eye(self.width)
        matrix[0] -= self.centre
        return matrix

    def build_columns(self, codes: Integers, matrix: Array) -> tuple[Integers, Array]:
        """Return, for each (column, row), the index of the effect that applies and what it multiplies."""
        indices = self.first_effect + codes * self.width + np.arange(self.width)[:, None]
        return indices.astype(np.int32), matrix - self.centre[:, None]

    def compute_loadings(self, columns: Array) -> Array:
        return (columns**2).mean(axis=1)

    def compute_root(self, free: Array) -> Array:
        root = super().compute_root(free)
        apply_partial_correlations(root, self.pairs, self._get_correlations(free))
        return root

    def _get_correlations(self, free: Array) -> Array:
        return self.correlations.bijector.forward(free[:, self.width : self.width + len(self.pairs)])

    def compute_reported_log_prior(self, free: Array) -> Array:
        lkj = compute_lkj_log_density(self._get_correlations(free), self.eta)
        return super().compute_reported_log_prior(free) + lkj

    def report_draws(self, root: Array, effects: Array) -> tuple[Array, Array]:
        """The sds, correlations and effects are for the columns at zero."""
        root = self.uncentring_matrix @ root
        sds = np.linalg.norm(root, axis=2)
        first, second = np.array(self.pairs, dtype=int).reshape(-1, 2).T
        correlations = (root[:, first] * root[:, second]).sum(axis=2) / (sds[:, first] * sds[:, second])
        return np.hstack([sds, correlations]).T, self.uncentring_matrix @ effects.transpose(1, 2, 0)
