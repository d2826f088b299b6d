"""Regression for a proportion. Ferrari and Cribari-Neto (2004), "Beta regression for modelling rates"."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
from scipy.special import betainc, betaincinv, logit, polygamma

from ogive.families.base import SHAPE, Family
from ogive.families.distribution import Distribution
from ogive.families.kernels import FloatTuple, RowValues
from ogive.families.links import LOGIT
from ogive.families.outcome import Response, ValidationRule
from ogive.families.scales import Scale
from ogive.numerics import Array
from ogive.numerics.incomplete_functions import compute_log_beta_tail
from ogive.numerics.jit import compile_scalar
from ogive.numerics.newton import FINITE_DIFFERENCE_STEP
from ogive.numerics.special import exp, log_gamma, softplus, trigamma

PHI = SHAPE._replace(name="phi", scale="a precision", subject="the precision phi")


MAX_LOG_ODDS = 300.0  # beyond it the log-likelihood is linear in eta, and a shape's square would underflow


@compile_scalar
def compute_beta_shapes(parameters: FloatTuple) -> tuple[float, float, float]:
    """Return the shapes a and b, and the derivative of a with respect to eta."""
    magnitude = abs(parameters[0])
    phi, odds = exp(parameters[1]), exp(-MAX_LOG_ODDS if magnitude > MAX_LOG_ODDS else -magnitude)
    larger = 1 / (1 + odds)
    mean, complement = (larger, odds * larger) if parameters[0] > 0 else (odds * larger, larger)
    return phi * mean, phi * complement, phi * mean * complement


@compile_scalar
def assemble_beta_row(
    parameters: FloatTuple, value: float, gradient: FloatTuple, curvatures: FloatTuple
) -> RowValues:
    """Apply the chain rule. `gradient` is in (a, b, a + b), and `curvatures` is in (a, b)."""
    a, b, slope = compute_beta_shapes(parameters)
    d_eta = slope * (gradient[0] - gradient[1])
    curvature = slope * slope * (curvatures[0] + curvatures[1]) - d_eta * (b - a) / (a + b)
    excess = abs(parameters[0]) - MAX_LOG_ODDS
    value -= abs(d_eta) * excess if excess > 0 else 0.0
    return value, (d_eta, a * gradient[0] + b * gradient[1] + (a + b) * gradient[2]), curvature


@compile_scalar
def _evaluate_row(parameters: FloatTuple, response: FloatTuple) -> RowValues:
    a, b, _ = compute_beta_shapes(parameters)
    log_y, log_complement = response
    gamma_a, gamma_b, gamma_sum = log_gamma(a), log_gamma(b), log_gamma(exp(parameters[1]))
    value = gamma_sum[0] - gamma_a[0] - gamma_b[0] + (a - 1) * log_y + (b - 1) * log_complement
    return assemble_beta_row(
        parameters,
        value,
        (log_y - gamma_a[1], log_complement - gamma_b[1], gamma_sum[1]),
        (trigamma(a), trigamma(b)),
    )


@compile_scalar
def _differentiate_tail_in_eta(
    parameters: FloatTuple, x: float, complement: float, upper: bool
) -> tuple[float, float]:
    a, b, slope = compute_beta_shapes(parameters)
    value, gradient, _ = compute_log_beta_tail(a, b, x, complement, upper, slope, -slope)
    return value, gradient[1]


@compile_scalar
def _evaluate_tail(parameters: FloatTuple, log_odds: float, upper: bool) -> RowValues:
    (a, b, _), x, complement = compute_beta_shapes(parameters), softplus(log_odds)[1], softplus(-log_odds)[1]
    value, d_eta = _differentiate_tail_in_eta(parameters, x, complement, upper)
    shifted = _differentiate_tail_in_eta(
        (parameters[0] + FINITE_DIFFERENCE_STEP, parameters[1]), x, complement, upper
    )[1]
    return (
        value,
        (d_eta, compute_log_beta_tail(a, b, x, complement, upper, a, b)[1][1]),
        (d_eta - shifted) / FINITE_DIFFERENCE_STEP,
    )


class Beta(Family):
    name = "beta"
    title_template = "Beta regression"
    links = (replace(LOGIT, log_tail=None),)
    row_function, tail_function = staticmethod(_evaluate_row), staticmethod(_evaluate_tail)
    response_size = 2
    auxiliary = (PHI,)
    noun_phrase = "a beta"
    remedies: ClassVar = {
        "spread": "the precision changes with {where}: {formula}",
        "heavy tails": "the tails are too heavy for a beta: model the log-odds with family='student_t'",
        "skew": "the skew is not a beta's: model the log-odds with family='gaussian'",
    }

    @property
    def main_scale(self) -> Scale:
        return Scale.from_subject("log-odds", "the mean {outcome}", "odds")

    def evaluate_rules(self, response: Response) -> list[ValidationRule]:
        y = response.value
        boundary_remedy = (
            " A beta has no chance of exactly 0 or 1. For successes out of trials, use "
            "family='beta_binomial'."
        )
        return [
            ValidationRule(
                (y < 0) | (y > 1), "must be a proportion between 0 and 1", " Divide a percentage by 100."
            ),
            ValidationRule((y == 0) | (y == 1), "must lie strictly between 0 and 1", boundary_remedy),
        ]

    def transform_outcome(self, y: Array) -> Array:
        return logit(np.clip(y, 0, 1))

    def build_row_response(self, response: Response) -> Array:
        return np.array([np.log(response.value), np.log1p(-response.value)])

    def compute_variance(self, distribution: Distribution) -> Array:
        return distribution.mean * (1 - distribution.mean) / (1 + distribution.auxiliary[0])

    def compute_link_variance(self, distribution: Distribution) -> Array:
        return polygamma(1, _compute_shape_arrays(distribution)).sum(axis=0)

    def compute_partial_mean(self, distribution: Distribution, limit: float) -> Array:
        a, b = _compute_shape_arrays(distribution)
        return distribution.mean * betainc(a + 1, b, min(limit, 1))

    def compute_robust_variance(self, distribution: Distribution) -> Array:
        return np.maximum(distribution.compute_variance(), 1e-300)

    def compute_inverse_cdf(self, distribution: Distribution, probabilities: Array) -> Array:
        return betaincinv(*_compute_shape_arrays(distribution), probabilities)

    def simulate_outcomes(self, distribution: Distribution, rng: np.random.Generator) -> Array:
        return draw_proportions(distribution, rng)

    def simulate_stratified(self, distribution: Distribution) -> Array:
        return distribution.simulate_with_shared_noise()


def _compute_shape_arrays(distribution: Distribution) -> list[Array]:
    return [
        np.maximum(distribution.auxiliary[0] * LOGIT.apply_inverse(eta), 1e-300)
        for eta in (distribution.eta, -distribution.eta)
    ]


def draw_proportions(distribution: Distribution, rng: np.random.Generator) -> Array:
    a, b = _compute_shape_arrays(distribution)
    return rng.beta(a, b)
