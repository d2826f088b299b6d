"""Linear regression."""

from typing import Any, ClassVar

import numpy as np
from scipy.special import ndtri

from ogive.families.base import SIGMA, Family
from ogive.families.distribution import Distribution
from ogive.families.kernels import FloatTuple, RowValues
from ogive.families.links import IDENTITY, LOG_MEAN, Link, evaluate_probit_tail
from ogive.numerics import Array
from ogive.numerics.jit import compile_scalar
from ogive.numerics.quantiles import call_cached
from ogive.numerics.special import LOG_ROOT_TWO_PI, exp


@compile_scalar
def _evaluate_row(parameters: FloatTuple, response: FloatTuple) -> RowValues:
    eta, log_sigma = parameters
    inverse = exp(-log_sigma)
    z = (response[0] - eta) * inverse
    return -0.5 * z * z - log_sigma - LOG_ROOT_TWO_PI, (z * inverse, z * z - 1), inverse**2


@compile_scalar
def _evaluate_tail(parameters: FloatTuple, y: float, upper: bool) -> RowValues:
    inverse = exp(-parameters[1])
    z = (y - parameters[0]) * inverse
    z = 1e100 if z > 1e100 else -1e100 if z < -1e100 else z
    value, d_z, curvature = evaluate_probit_tail(z, 0.0 if upper else 1.0)
    return value, (-d_z * inverse, -d_z * z), curvature * inverse**2


class Gaussian(Family):
    name = "gaussian"
    title_template = "{link} regression"
    row_function, tail_function = staticmethod(_evaluate_row), staticmethod(_evaluate_tail)
    links: ClassVar[tuple[Link, ...]] = (IDENTITY, LOG_MEAN)
    uses_sums_of_squares = location_scale = scaled_by_outcome = log_concave = True
    auxiliary: ClassVar[Any] = (SIGMA,)
    noun_phrase = "a normal"

    def get_initial_values(self, residual_sd: float) -> Array:
        return np.log([residual_sd])

    def get_sigma(self, distribution: Distribution) -> Array:
        return distribution.auxiliary[0]

    def compute_variance(self, distribution: Distribution) -> Array:
        return self.get_sigma(distribution) ** 2

    def simulate_outcomes(self, distribution: Distribution, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal(distribution.eta.shape)
        return self.compute_location(distribution.eta) + self.get_sigma(distribution) * noise

    def compute_inverse_cdf(self, distribution: Distribution, probabilities: Array) -> Array:
        noise = call_cached(ndtri, probabilities)
        return self.compute_location(distribution.eta) + self.get_sigma(distribution) * noise
