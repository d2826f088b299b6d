"""Regression for a positive outcome whose log is normal. The linear predictor is the mean of that log."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
from scipy.special import log_ndtr

from ogive.families.base import SIGMA
from ogive.families.distribution import Distribution
from ogive.families.gaussian import Gaussian
from ogive.families.links import LOG_MEAN
from ogive.families.outcome import Response, ValidationRule, evaluate_positivity_rule
from ogive.families.scales import Scale
from ogive.numerics import Array


class LogNormal(Gaussian):
    name = "lognormal"
    title_template = "Lognormal regression"
    links = (replace(LOG_MEAN, scale="log"),)
    noun_phrase = "a lognormal"
    auxiliary = (
        SIGMA._replace(
            description="The log of {outcome} scatters about its fitted value with a sigma of {estimate}.",
            affects_mean=True,
            mean_diverges=True,
        ),
    )
    remedies: ClassVar = {
        "spread": "the spread of the outcome's log changes with {where}{over_time}: {formula}",
        "heavy tails": "the tails are too heavy for a lognormal: model its log with family='student_t'",
        "skew": "the outcome's log is skewed: try family='gamma' or 'weibull'",
    }

    @property
    def main_scale(self) -> Scale:
        return Scale.from_subject("log", "{outcome}", "mean" if self.has_one_predictor else "median")

    def evaluate_rules(self, response: Response) -> list[ValidationRule]:
        return [evaluate_positivity_rule(response, " If the zeros are real, use family='hurdle_lognormal'.")]

    def transform_outcome(self, y: Array) -> Array:
        return np.log(y)

    def compute_log_constant(self, response: Response) -> Array:
        return -np.log(response.value)

    def compute_mean(self, distribution: Distribution) -> Array:
        return self.link.apply_inverse(distribution.eta + distribution.auxiliary[0] ** 2 / 2)

    def compute_variance(self, distribution: Distribution) -> Array:
        return distribution.mean**2 * np.expm1(distribution.auxiliary[0] ** 2)

    def compute_link_variance(self, distribution: Distribution) -> Array:
        return distribution.auxiliary[0] ** 2

    def compute_partial_mean(self, distribution: Distribution, limit: float) -> Array:
        [sigma] = distribution.auxiliary
        return np.exp(
            distribution.eta + sigma**2 / 2 + log_ndtr((np.log(limit) - distribution.eta) / sigma - sigma)
        )

    def simulate_outcomes(self, distribution: Distribution, rng: np.random.Generator) -> Array:
        return np.exp(super().simulate_outcomes(distribution, rng))

    def compute_inverse_cdf(self, distribution: Distribution, probabilities: Array) -> Array:
        return np.exp(super().compute_inverse_cdf(distribution, probabilities))
