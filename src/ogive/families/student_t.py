"""Linear regression with heavy tails, which is robust to outliers."""

import math
from typing import ClassVar

import numpy as np
from scipy.special import stdtrit

from ogive.bijectors.constraints import Positive
from ogive.families.base import SIGMA, AuxiliaryParameter, Family
from ogive.families.distribution import Distribution
from ogive.families.kernels import FloatTuple, RowValues
from ogive.families.links import IDENTITY, LOG_MEAN
from ogive.numerics import Array
from ogive.numerics.incomplete_functions import compute_log_beta_tail
from ogive.numerics.jit import compile_scalar
from ogive.numerics.log_probability import complement_probability
from ogive.numerics.quantiles import call_cached
from ogive.numerics.special import exp, log, log_rising_factorial, log_with_excess

MAX_TAIL_DF = 1e6  # above it the tail is normal, and rounding stops its continued fraction converging


@compile_scalar
def _evaluate_row(parameters: FloatTuple, response: FloatTuple) -> RowValues:
    eta, log_sigma, log_excess_df = parameters
    df, residual = 1 + exp(log_excess_df), response[0] - eta
    precision = exp(-2 * log_sigma) / df
    square = residual**2 * precision
    shrink, logarithm = 1 / (1 + square), log_with_excess(1 + square, square)
    gammas, digammas = log_rising_factorial(0.5 * df, 0.5)
    weight = (df + 1) * shrink
    value = gammas - log_sigma - 0.5 * log(df * math.pi) - 0.5 * (df + 1) * logarithm
    d_sigma = weight * square - 1
    d_df = 0.5 * (df - 1) * (digammas - logarithm + d_sigma * (1 / df))
    return value, (weight * precision * residual, d_sigma, d_df), weight * precision * (1 - square) * shrink


@compile_scalar
def _evaluate_tail(parameters: FloatTuple, y: float, upper: bool) -> RowValues:
    eta, log_sigma, log_excess_df = parameters[0], parameters[1], min(parameters[2], math.log(MAX_TAIL_DF))
    df, z = 1 + exp(log_excess_df), (y - eta) * exp(-log_sigma)
    x, one_minus_x = df / (df + z * z), 1 / (1 + df / (z * z))
    two_sided, (d_x, d_shape), _ = compute_log_beta_tail(
        df / 2, 0.5, x, one_minus_x, False, (df - 1) / 2, 0.0
    )
    value, d_df = two_sided - math.log(2), d_shape + d_x * (df - 1) / df
    density, score, _ = _evaluate_row((eta, log_sigma, log_excess_df), (y,))
    d_eta = (1 if z > 0 else -1) * exp(density - value)
    gradient = d_eta, d_eta * (y - eta), d_df if log_excess_df == parameters[2] else 0.0
    outer_tail = value, gradient, d_eta * (d_eta - score[0])
    return outer_tail if upper == (z > 0) else complement_probability(outer_tail)


# The prior is that of Juárez and Steel (2010). With one degree of freedom or fewer, the outcome has no mean.
DF = AuxiliaryParameter("df", "gamma(2, 0.1)", constraint=Positive(1.0), is_flat_at_infinity=True)


class StudentT(Family):
    name = "student_t"
    title_template = "Robust {link} regression"
    row_function, tail_function = staticmethod(_evaluate_row), staticmethod(_evaluate_tail)
    links = (IDENTITY, LOG_MEAN)
    heavy_tailed = location_scale = scaled_by_outcome = True
    auxiliary = (SIGMA, DF)
    remedies: ClassVar = {
        "heavy tails": "some outliers are too far out even for a Student-t: look for errors in the data"
    }

    def get_initial_values(self, residual_sd: float) -> Array:
        """Six degrees of freedom, at which sigma is 0.8 of the sd."""
        return np.log([0.8 * residual_sd, 5.0])

    def compute_variance(self, distribution: Distribution) -> Array:
        sigma, df = distribution.auxiliary
        return np.where(df > 2, sigma**2 * df / (df - 2), np.inf)

    def simulate_outcomes(self, distribution: Distribution, rng: np.random.Generator) -> Array:
        return self.compute_location(distribution.eta) + distribution.auxiliary[0] * rng.standard_t(
            distribution.auxiliary[1], distribution.eta.shape
        )

    def compute_inverse_cdf(self, distribution: Distribution, probabilities: Array) -> Array:
        return self.compute_location(distribution.eta) + distribution.auxiliary[0] * call_cached(
            stdtrit, distribution.auxiliary[1], probabilities
        )
