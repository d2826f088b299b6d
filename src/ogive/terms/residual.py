"""Correlated residuals, as a term with scales and no effects. The likelihood applies its covariance."""

from dataclasses import dataclass

import numpy as np

from ogive.numerics import Array, Integers
from ogive.priors.block import ParameterBlock
from ogive.structures.autoregression import Autoregression
from ogive.structures.unstructured import Unstructured
from ogive.terms.base import GaussianTerm
from ogive.terms.group import apply_partial_correlations, compute_lkj_log_density


@dataclass(frozen=True, kw_only=True)
class ResidualTerm(GaussianTerm):
    """Its `sds` are those of the visits after the first, if they differ."""

    covariance: Autoregression | Unstructured
    correlations: ParameterBlock
    eta: float = 1.0  # of the LKJ prior
    group_count: int = 1
    width: int = 0
    predictor: int = 0
    is_exchangeable = False

    @property
    def blocks(self) -> list[ParameterBlock]:
        return [block for block in (self.sds, self.correlations) if block]

    @property
    def column_predictors(self) -> Integers:
        return np.empty(0, int)

    def compute_loadings(self, columns: Array) -> Array:
        return np.empty(0)

    def compute_root(self, free: Array) -> Array:
        return np.empty((len(free), 0, 0))

    def _get_correlations(self, free: Array) -> Array:
        return self.correlations.bijector.forward(free[:, len(self.sds) :])

    def report_parameters(self, free: Array) -> Array:
        if isinstance(covariance := self.covariance, Autoregression):
            return covariance.report_values(self._get_correlations(free))
        root = np.tile(np.eye(len(covariance.visits)), (len(free), 1, 1))
        apply_partial_correlations(root, covariance.pairs, self._get_correlations(free))
        correlations = (root @ root.mT)[:, *np.transpose(covariance.pairs)]
        return np.hstack([self.sds.bijector.forward(free[:, : len(self.sds)]), correlations])

    def compute_reported_log_prior(self, free: Array) -> Array:
        if isinstance(self.covariance, Autoregression):
            return self.correlations.compute_value_log_density(free)
        lkj = compute_lkj_log_density(self._get_correlations(free), self.eta)
        return super().compute_reported_log_prior(free) + lkj

    @property
    def initial_scales(self) -> Array:
        if isinstance(self.covariance, Autoregression):
            values = np.array([[each.initial_value for each in self.covariance.parameters]])
            return self.correlations.bijector.inverse(values)[0]
        sds, correlations = self.units[None] / 2, np.zeros((1, len(self.correlations)))
        return np.append(self.sds.bijector.inverse(sds), self.correlations.from_links(correlations))

    @property
    def vague_mask(self) -> np.ndarray:
        return np.empty(0, bool)
