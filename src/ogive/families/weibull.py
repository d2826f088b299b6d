"""Regression for the time to an event. As in R's survreg, the linear predictor is the log of the scale."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
from scipy.special import gammainc, gammaln

from ogive.families.base import GUMBEL_SD, SHAPE
from ogive.families.distribution import Distribution
from ogive.families.gamma import PositiveFamily
from ogive.families.kernels import FloatTuple, RowValues
from ogive.families.links import LOG_MEAN
from ogive.families.outcome import Response, ValidationRule, evaluate_positivity_rule
from ogive.families.scales import Scale
from ogive.numerics import Array
from ogive.numerics.jit import compile_scalar
from ogive.numerics.log_probability import complement_probability
from ogive.numerics.special import exp


@compile_scalar
def _evaluate_row(parameters: FloatTuple, response: FloatTuple) -> RowValues:
    eta, log_shape = parameters
    shape = exp(log_shape)
    z = shape * (response[0] - eta)
    z = 700.0 if z > 700 else z  # otherwise `z - hazard` is NaN for an infinite z
    hazard = exp(z)
    return log_shape + z - hazard, (shape * (hazard - 1), 1 + z * (1 - hazard)), shape * shape * hazard


@compile_scalar
def _evaluate_tail(parameters: FloatTuple, log_y: float, upper: bool) -> RowValues:
    shape = exp(parameters[1])
    z = shape * (log_y - parameters[0])
    hazard = exp(z)
    above = -hazard, (shape * hazard, -z * hazard), shape * shape * hazard
    return above if upper else ((z, (-shape, z), 0.0) if z < -40 else complement_probability(above))


class Weibull(PositiveFamily):
    name = "weibull"
    title_template = "Weibull regression"
    links = (replace(LOG_MEAN, scale="log time", ratio_of="time"),)
    row_function, tail_function = staticmethod(_evaluate_row), staticmethod(_evaluate_tail)
    log_concave = True
    auxiliary = (
        SHAPE._replace(
            description="The shape is {estimate}: above 1 the hazard rises with time, and below 1 it falls.",
            affects_mean=True,
            mean_diverges=True,
        ),
    )
    noun_phrase = "a Weibull"
    remedies: ClassVar = {
        "spread": "the shape changes with {where}, so hazards are not proportional: {formula}",
        "heavy tails": "the tails are too heavy for a Weibull: try family='lognormal'",
        "skew": "the skew is not a Weibull's: try family='lognormal' or 'gamma'",
    }

    @property
    def main_scale(self) -> Scale:
        if self.has_one_predictor:
            return super().main_scale.to_time_scale()
        # Other quantiles move with the shape too.
        return Scale.from_subject("log time", "{outcome}", "Weibull scale")

    def compute_hazard_factor(self, auxiliary: Array) -> Array | None:
        return -auxiliary[0] if self.has_one_predictor else None

    def evaluate_rules(self, response: Response) -> list[ValidationRule]:
        return [
            evaluate_positivity_rule(
                response, " For an event before the first look, censor it on the left with cens()."
            )
        ]

    def transform_outcome(self, y: Array) -> Array:
        return np.log(y)

    def compute_mean(self, distribution: Distribution) -> Array:
        return self.link.apply_inverse(distribution.eta + gammaln(1 + 1 / distribution.auxiliary[0]))

    def compute_variance(self, distribution: Distribution) -> Array:
        inverse = 1 / distribution.auxiliary[0]
        return distribution.mean**2 * np.expm1(gammaln(1 + 2 * inverse) - 2 * gammaln(1 + inverse))

    def compute_link_variance(self, distribution: Distribution) -> Array:
        return (GUMBEL_SD / distribution.auxiliary[0]) ** 2

    def compute_partial_mean(self, distribution: Distribution, limit: float) -> Array:
        order, hazard = (
            1 + 1 / distribution.auxiliary[0],
            np.exp(distribution.auxiliary[0] * (np.log(limit) - distribution.eta)),
        )
        fraction = gammainc(order, hazard)
        # Where `fraction` underflows, `hazard` is far below `order`, and its series is nearly geometric.
        series = limit * hazard * np.exp(-hazard) / (order * (1 - hazard / (order + 1)))
        return np.where(
            fraction > 1e-300, np.exp(distribution.eta + gammaln(order) + np.log(fraction)), series
        )

    def simulate_outcomes(self, distribution: Distribution, rng: np.random.Generator) -> Array:
        return self.compute_inverse_cdf(distribution, rng.random(distribution.eta.shape))

    def compute_inverse_cdf(self, distribution: Distribution, probabilities: Array) -> Array:
        return self.link.apply_inverse(
            distribution.eta + np.log(-np.log1p(-probabilities)) / distribution.auxiliary[0]
        )
