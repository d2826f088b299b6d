"""Regression for a positive outcome whose spread grows in proportion to its mean."""

import math
from typing import ClassVar

import numpy as np
from scipy.special import gammainc, gammaincinv, polygamma

from ogive.families.base import SHAPE, Family
from ogive.families.distribution import Distribution
from ogive.families.kernels import FloatTuple, RowValues
from ogive.families.links import LOG_MEAN
from ogive.families.outcome import Response, ValidationRule, evaluate_positivity_rule
from ogive.families.poisson import Poisson
from ogive.numerics import Array
from ogive.numerics.incomplete_functions import compute_log_gamma_tail
from ogive.numerics.jit import compile_scalar
from ogive.numerics.quantiles import call_cached
from ogive.numerics.special import exp, log_rising_factorial, log_with_excess


@compile_scalar
def _evaluate_row(parameters: FloatTuple, response: FloatTuple) -> RowValues:
    eta, log_shape = parameters
    shape, log_ratio = exp(log_shape), log_with_excess(response[0], response[0] - 1) - eta
    ratio = exp(log_ratio)
    rising, digammas = log_rising_factorial(1.0, shape)
    log_gamma, digamma = rising - log_shape, digammas - 1 / shape - np.euler_gamma
    log_kernel = log_ratio - ratio + log_shape
    return (
        shape * log_kernel - log_gamma,
        (shape * (ratio - 1), shape * (log_kernel + 1 - digamma)),
        shape * ratio,
    )


@compile_scalar
def _evaluate_tail(parameters: FloatTuple, y: float, upper: bool) -> RowValues:
    shape, x = exp(parameters[1]), y * exp(parameters[1] - parameters[0])
    value, (d_x, d_shape), curvature = compute_log_gamma_tail(shape, x, upper, shape)
    return value, (-d_x, d_x + d_shape), curvature


class PositiveFamily(Family):
    """A positive outcome whose scale has a log link, and whose row function drops a term -log y."""

    def compute_baseline_terms(self, y: Array, trials: Array, offset: Array) -> tuple[Array, Array | float]:
        return y * np.exp(-offset), 1.0

    def compute_baseline(self, numerator: float, denominator: float) -> float:
        return math.log(numerator / denominator) if numerator else -math.inf

    def compute_log_constant(self, response: Response) -> Array:
        return -np.log(response.value)


class Gamma(PositiveFamily):
    name = "gamma"
    title_template = "Gamma regression"
    row_function, tail_function = staticmethod(_evaluate_row), staticmethod(_evaluate_tail)
    links = (LOG_MEAN,)
    auxiliary = (SHAPE,)
    log_concave = True
    remedies: ClassVar = {
        "spread": "the spread relative to the mean changes with {where}{over_time}: {formula}",
        "heavy tails": "the tails are too heavy for a gamma: model the outcome's log with family='student_t'",
        "skew": "the skew is not a gamma's: try family='lognormal' or 'weibull'",
    }

    def evaluate_rules(self, response: Response) -> list[ValidationRule]:
        return [evaluate_positivity_rule(response, " If the zeros are real, use family='hurdle_gamma'.")]

    @property
    def has_unimodal_likelihood(self) -> bool:
        """Its tail probabilities are not known to be log-concave in the shape."""
        return super().has_unimodal_likelihood and not self.limits.censored

    @property
    def count_family(self) -> Poisson:
        return Poisson("log")

    def compute_variance(self, distribution: Distribution) -> Array:
        return distribution.mean**2 / distribution.auxiliary[0]

    def compute_link_variance(self, distribution: Distribution) -> Array:
        return polygamma(1, distribution.auxiliary[0])

    def compute_partial_mean(self, distribution: Distribution, limit: float) -> Array:
        [shape] = distribution.auxiliary
        return distribution.mean * gammainc(shape + 1, shape * limit / distribution.mean)

    def compute_robust_variance(self, distribution: Distribution) -> Array:
        """Use the variance if the shape differs by row, as the quartiles are then too slow to compute."""
        return (
            super().compute_robust_variance(distribution)
            if distribution.auxiliary[0].ndim == 1
            else distribution.compute_variance()
        )

    def simulate_outcomes(self, distribution: Distribution, rng: np.random.Generator) -> Array:
        return (
            distribution.mean
            / distribution.auxiliary[0]
            * rng.standard_gamma(distribution.auxiliary[0], distribution.eta.shape)
        )

    def compute_inverse_cdf(self, distribution: Distribution, probabilities: Array) -> Array:
        return distribution.mean * (
            call_cached(gammaincinv, distribution.auxiliary[0], probabilities) / distribution.auxiliary[0]
        )

    def simulate_stratified(self, distribution: Distribution) -> Array:
        if distribution.auxiliary[0].ndim == 1:
            return super().simulate_stratified(distribution)
        return distribution.simulate_with_shared_noise()
