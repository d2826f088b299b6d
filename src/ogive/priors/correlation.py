"""Priors for correlation matrices.

Lewandowski, Kurowicka and Joe (2009), "Generating random correlation matrices based on vines".
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from ogive.numerics import Array
from ogive.priors.base import Prior, ScalarPrior


@dataclass(frozen=True, repr=False)
class LKJ(Prior):
    """For a group term's correlations. 1 is uniform over correlation matrices; more favours weak ones."""

    eta: float
    name = "lkj"
    support = (-1.0, 1.0)


@dataclass(frozen=True, repr=False)
class FisherZ(ScalarPrior):
    """The inverse tanh of a symmetric beta variable on (-1, 1), such as a partial correlation under LKJ."""

    shape: float

    @staticmethod
    def log_kernel(x: Any, shape: float) -> tuple[Any, Any]:
        return -2 * shape * np.log(np.cosh(x)), -2 * shape * np.tanh(x)

    @property
    def log_constant(self) -> float:
        return -float(special.betaln(self.shape, 0.5))

    def compute_log_survival(self, x: float) -> float:
        return float(np.log(special.betainc(self.shape, self.shape, (1 - math.tanh(x)) / 2)))

    def compute_quantiles(self, probabilities: Array) -> Array:
        return special.logit(special.betaincinv(self.shape, self.shape, probabilities)) / 2


def list_index_pairs(size: int) -> list[tuple[int, int]]:
    """Return the index pairs of a matrix's correlations, in the order of their parameters."""
    return [(a, b) for b in range(size) for a in range(b)]
