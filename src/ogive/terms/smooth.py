"""A smooth, such as s(x)."""

from dataclasses import dataclass

import numpy as np

from ogive.design.smooths import SmoothColumns
from ogive.numerics import Array, Integers
from ogive.terms.base import GaussianTerm


@dataclass(frozen=True, kw_only=True)
class SmoothTerm(GaussianTerm):
    """The coefficients of a penalised basis. Each is a group of one effect, with a dense column."""

    basis: SmoothColumns

    @property
    def column_predictors(self) -> Integers:
        return np.full(self.group_count, self.predictor)

    def compute_loadings(self, columns: Array) -> Array:
        return np.ones(1)  # the basis is normalised to give this
