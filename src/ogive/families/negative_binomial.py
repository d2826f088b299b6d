"""Regression for counts that vary more than a Poisson's: variance = mean + mean² / shape."""

from typing import ClassVar

import numpy as np

from ogive.families.base import SHAPE
from ogive.families.bernoulli import Bernoulli
from ogive.families.distribution import Distribution
from ogive.families.kernels import FloatTuple, RowValues
from ogive.families.poisson import Poisson, draw_counts, get_log_tail_outside_support
from ogive.numerics import Array
from ogive.numerics.incomplete_functions import compute_log_beta_tail
from ogive.numerics.jit import compile_scalar
from ogive.numerics.special import exp, log1p, log_rising_factorial

WITH_RISING_FACTORIAL = True


def _evaluate_row(parameters: FloatTuple, response: FloatTuple) -> RowValues:
    eta, log_shape = parameters
    y, shape, log_odds = response[0], exp(log_shape), eta - log_shape
    odds = exp(log_odds)
    q = 1 / (1 + odds)
    p, logarithm = odds * q, log1p(odds)
    gammas, digammas = log_rising_factorial(shape, y) if WITH_RISING_FACTORIAL else (0.0, 0.0)
    d_eta = y * q - shape * p
    value = gammas + (y * log_odds if y > 0 else 0.0) - (shape + y) * logarithm
    return value, (d_eta, shape * (digammas - logarithm) - d_eta), (shape + y) * p * q


@compile_scalar
def _evaluate_tail(parameters: FloatTuple, y: float, upper: bool) -> RowValues:
    shape, odds = exp(parameters[1]), exp(parameters[0] - parameters[1])
    if not 0 <= y < np.inf:
        return get_log_tail_outside_support(y, upper), (0.0, 0.0), 0.0
    x, complement = 1 / (1 + odds), 1 / (1 + 1 / odds)
    value, (d_x, d_shape), curvature = compute_log_beta_tail(shape, y + 1, x, complement, upper, shape, 0.0)
    return value, (-d_x, d_x + d_shape), curvature


class NegativeBinomial(Poisson):
    name = "negative_binomial"
    title_template = "Negative binomial regression"
    row_function, tail_function = staticmethod(compile_scalar(_evaluate_row)), staticmethod(_evaluate_tail)
    reduced_row_function = staticmethod(compile_scalar(_evaluate_row, WITH_RISING_FACTORIAL=False))
    auxiliary = (SHAPE._replace(is_flat_at_infinity=True),)
    linear_in_outcome = log_concave = False
    concave_in_predictor = True
    noun_phrase = "a negative binomial"
    remedies: ClassVar = {
        "spread": "the overdispersion changes with {where}: {formula}",
        "overdispersion": "some counts are too far out even for a negative binomial: "
        "look for errors in the data, or a missing predictor or exposure",
        "underdispersion": "the counts vary less than this model expects: "
        "if they have an upper limit, try family='binomial'",
        "excess zeros": "there are too many zeros for a negative binomial: "
        "try family='zero_inflated_negative_binomial', 'zero_inflated_poisson' or "
        "'hurdle_negative_binomial'",
    }

    @property
    def trial_family(self) -> Bernoulli:
        return Bernoulli("logit")

    @property
    def higher_derivatives(self) -> None:
        return None

    def compute_variance(self, distribution: Distribution) -> Array:
        return distribution.mean + distribution.mean**2 / distribution.auxiliary[0]

    def compute_log_zero_probability(self, distribution: Distribution) -> Array:
        return -distribution.auxiliary[0] * np.log1p(distribution.mean / distribution.auxiliary[0])

    def simulate_outcomes(self, distribution: Distribution, rng: np.random.Generator) -> Array:
        [shape] = distribution.auxiliary
        return draw_counts(rng, distribution.mean / shape * rng.standard_gamma(shape, distribution.eta.shape))

    def compute_panjer_coefficients(self, distribution: Distribution) -> tuple[Array, Array]:
        probability = distribution.mean / (distribution.mean + distribution.auxiliary[0])
        return probability, probability * (distribution.auxiliary[0] - 1)
