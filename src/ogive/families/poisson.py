"""Regression for counts and rates."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import gammaln

from ogive.families.counts import CountFamily
from ogive.families.distribution import Distribution
from ogive.families.kernels import FloatTuple, RowValues
from ogive.families.links import LOG_RATE
from ogive.families.outcome import Response
from ogive.numerics import Array
from ogive.numerics.incomplete_functions import compute_log_gamma_tail
from ogive.numerics.jit import compile_scalar
from ogive.numerics.special import exp


def draw_counts(rng: np.random.Generator, rate: Array) -> Array:
    """NumPy simulates no rate above 1e18, where a count equals its rate to nine digits."""
    return np.where(rate > 1e18, rate, rng.poisson(np.fmin(rate, 1e18)))


@compile_scalar
def _evaluate_row(parameters: FloatTuple, response: FloatTuple) -> RowValues:
    eta, y = parameters[0], response[0]
    mean = exp(eta)
    return (y * eta if y > 0 else 0.0) - mean, (y - mean,), mean


@compile_scalar
def get_log_tail_outside_support(y: float, upper: bool) -> float:
    """Return the log tail probability at a negative or infinite `y`."""
    return 0.0 if upper == (y < 0) else -math.inf


@compile_scalar
def _evaluate_tail(parameters: FloatTuple, y: float, upper: bool) -> RowValues:
    if not 0 <= y < math.inf:
        return get_log_tail_outside_support(y, upper), (0.0,), 0.0
    value, gradient, curvature = compute_log_gamma_tail(y + 1, exp(parameters[0]), not upper, 0.0)
    return value, gradient[:1], curvature


def _compute_higher_derivatives(
    eta: Array, y: Array, gradient: Array, curvature: Array, radius: Array
) -> tuple[Array, Array]:
    return -curvature, np.exp(eta + radius)


class Poisson(CountFamily):
    name = "poisson"
    title_template = "Poisson regression"
    row_function, tail_function = staticmethod(_evaluate_row), staticmethod(_evaluate_tail)
    links = (LOG_RATE,)
    noun_phrase = "a Poisson"
    zero_exposure_is_empty = linear_in_outcome = log_concave = True

    @property
    def higher_derivatives(self) -> Callable[..., tuple[Array, Array]] | None:
        return _compute_higher_derivatives

    def compute_baseline_terms(self, y: Array, trials: Array, offset: Array) -> tuple[Array, Array | float]:
        return y, np.exp(offset)

    def compute_baseline(self, numerator: float, denominator: float) -> float:
        return math.log((numerator + 0.5) / denominator)

    def compute_log_constant(self, response: Response) -> Array:
        return -gammaln(response.value + 1)

    def compute_variance(self, distribution: Distribution) -> Array:
        return distribution.mean

    def compute_log_zero_probability(self, distribution: Distribution) -> Array:
        return -distribution.mean

    def simulate_outcomes(self, distribution: Distribution, rng: np.random.Generator) -> Array:
        return draw_counts(rng, distribution.mean)

    def compute_panjer_coefficients(self, distribution: Distribution) -> tuple[Array, Array]:
        return np.zeros(distribution.eta.shape), distribution.mean
