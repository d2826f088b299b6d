"""Zero-inflated and hurdle families, each implemented once as a wrapper of a base family.

The density is the base family's times a weight, and the remaining probability is at zero.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ogive.bijectors.constraints import UnitInterval
from ogive.families.base import AuxiliaryParameter, Family
from ogive.families.counts import CountFamily
from ogive.families.distribution import Distribution
from ogive.families.gamma import Gamma
from ogive.families.kernels import FloatTuple, RowValues
from ogive.families.lognormal import LogNormal
from ogive.families.negative_binomial import NegativeBinomial
from ogive.families.outcome import Response, ValidationRule
from ogive.families.poisson import Poisson
from ogive.families.scales import Scale
from ogive.numerics import Array
from ogive.numerics.jit import compile_scalar
from ogive.numerics.log_probability import complement_probability, divide_probabilities
from ogive.numerics.quantiles import get_stratified_uniforms
from ogive.numerics.special import exp, log_with_excess, softplus
from ogive.numerics.tuples import add_scaled, scale_tuple

MIN_LOG_RATE = -200.0  # below it, log P(y | y > 0) is linear in eta, and P(y > 0) would underflow

ROW: Any = None
TAIL: Any = None
ZERO = 0.0  # as the base family transforms it
ZERO_TRUNCATED = False


def _evaluate_inflated_row(parameters: FloatTuple, response: FloatTuple) -> RowValues:
    """Lambert (1992), "Zero-inflated Poisson regression"."""
    value, gradient, curvature = ROW(parameters[:-1], response)
    log_odds, is_zero = parameters[-1], response[0] == 0
    # The softplus of the log-odds, and for a zero that of `value` less the log-odds, share one log.
    is_base_likelier = not is_zero or value > log_odds
    odds, ratio = exp(-abs(log_odds)), exp(-abs(value - log_odds)) if is_zero else 0.0
    inverse = 1 / (1 + odds)
    zi = (1.0 if log_odds > 0 else odds) * inverse
    weight = (1.0 if is_base_likelier else ratio) / (1 + ratio)  # P(the row is from the base family)
    largest = (value if is_base_likelier else log_odds) - (log_odds if log_odds > 0 else 0.0)
    curvature = weight * curvature - weight * (1 - weight) * gradient[0] * gradient[0] if weight > 0 else 0.0
    # The base family's may be infinite.
    gradient = scale_tuple(weight, gradient if weight > 0 else parameters[:-1])
    gradient = gradient + (1 - weight - zi,)  # noqa: RUF005
    return largest + log_with_excess((1 + ratio) * inverse, (ratio - odds) * inverse), gradient, curvature


def _evaluate_hurdle_row(parameters: FloatTuple, response: FloatTuple) -> RowValues:
    """Cragg (1971), "Some statistical models for limited dependent variables"; Mullahy (1986) for counts."""
    log_odds, is_zero = parameters[-1], response[0] == ZERO
    normaliser, hu = softplus(log_odds)
    eta = 0.0 if is_zero else parameters[0]  # a zero does not constrain eta, which may overflow
    clipped = MIN_LOG_RATE if ZERO_TRUNCATED and eta < MIN_LOG_RATE else eta
    inner = (clipped,) + parameters[1:-1]  # noqa: RUF005
    value, gradient, curvature = ROW(inner, (1.0 if is_zero else response[0],))
    if ZERO_TRUNCATED:
        value, gradient, curvature = divide_probabilities(
            (value, gradient, curvature), complement_probability(ROW(inner, (0.0,)))
        )
        value += (response[0] - 1) * (eta - clipped)
    gradient = add_scaled(gradient, -1.0 if is_zero else 0.0, gradient) + (is_zero - hu,)  # noqa: RUF005
    return (log_odds if is_zero else value) - normaliser, gradient, 0.0 if is_zero else curvature


def _evaluate_tail(parameters: FloatTuple, y: float, upper: bool) -> RowValues:
    base, (normaliser, probability) = TAIL(parameters[:-1], y, True), softplus(parameters[-1])
    value, gradient, curvature = (
        divide_probabilities(base, TAIL(parameters[:-1], 0.0, True)) if ZERO_TRUNCATED else base
    )
    above = value - normaliser, gradient + (-probability,), curvature  # noqa: RUF005
    above = (0.0, scale_tuple(0.0, parameters), 0.0) if y < ZERO else above
    return above if upper else complement_probability(above)


class ExcessZeroFamily(Family):
    """The last auxiliary parameter is the probability of an excess zero."""

    base: ClassVar[type[Family]]
    zero_parameter: ClassVar[AuxiliaryParameter]
    row_template: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "base" in vars(cls):
            base = cls.base
            cls.links, cls.kind = base.links, base.kind
            # Under zero truncation, a count's shape affects the mean.
            others = [x._replace(affects_mean=x.affects_mean or cls.zero_truncated) for x in base.auxiliary]
            cls.auxiliary = (*others, cls.zero_parameter)
            cls.scaled_by_outcome, cls.title_template = (
                base.scaled_by_outcome,
                cls.title_template.format(base.title_template),
            )
            cls.main_part_label = "in the count part" if base.kind.discrete else "where it is above zero"
            varying = f"the probability of {cls.zero_parameter.subject} changes with {{where}}: {{formula}}"
            cls.remedies = base.remedies | cls._build_additional_remedies() | {"zero probability": varying}

    @classmethod
    def _build_additional_remedies(cls) -> dict[str, str]:
        if not cls.base.kind.discrete:
            other = next(name for name in ("hurdle_gamma", "hurdle_lognormal") if name != cls.name)
            remedy = f"above zero is not this model's: try family={other!r}"
            return {"heavy tails": f"the upper tail {remedy}", "skew": f"the skew {remedy}"}
        alternative = cls.name.replace("poisson", "negative_binomial")
        advice = (
            "look for a missing predictor or exposure"
            if alternative == cls.name
            else f"try family={alternative!r}"
        )
        remedies = {"excess zeros": f"there are too many zeros even for this model: {advice}"}
        if alternative != cls.name:
            remedies["overdispersion"] = (
                f"the counts are too spread out for this model: try family={alternative!r}"
            )
        return remedies

    @cached_property
    def base_family(self) -> Family:
        return self.base(
            self.link_name,
            predicted_parameters=tuple(set(self.predicted_parameters) - {self.zero_parameter.name}),
        )

    @property
    def title(self) -> str:
        return super().title.replace("poisson", "Poisson")

    @property
    def main_scale(self) -> Scale:
        link, subject, ratio_of, *_ = self.base_family.main_scale
        heading = "count part" if self.kind.discrete else "above zero"
        return Scale.from_subject(link, f"{subject} {self.main_part_label}", ratio_of, heading)

    @property
    def _template_globals(self) -> dict[str, Any]:
        with np.errstate(divide="ignore"):
            zero = float(self.transform_outcome(np.zeros(1))[0])
        return {"ZERO": zero, "ZERO_TRUNCATED": self.zero_truncated}

    @property
    def row_function(self) -> Any:
        return self._wrap_row_function(self.base_family.row_function)

    @property
    def reduced_row_function(self) -> Any:
        return (base := self.base_family.reduced_row_function) and self._wrap_row_function(base)

    def _wrap_row_function(self, base: Any) -> Any:
        return compile_scalar(type(self).row_template, ROW=base, **self._template_globals)

    @property
    def tail_function(self) -> Any:
        return compile_scalar(_evaluate_tail, TAIL=self.base_family.tail_function, **self._template_globals)

    def evaluate_rules(self, response: Response) -> list[ValidationRule]:
        if self.kind.discrete:
            return self.base_family.evaluate_rules(response)
        return [ValidationRule(response.value < 0, "cannot be negative")]

    def transform_outcome(self, y: Array) -> Array:
        return self.base_family.transform_outcome(y)

    def get_scaling_mask(self, y: Array) -> Any:
        return self.kind.discrete or y > 0

    def compute_baseline_terms(self, y: Array, trials: Array, offset: Array) -> tuple[Array, Array | float]:
        return self.base_family.compute_baseline_terms(y, trials, offset)

    def compute_baseline(self, numerator: float, denominator: float) -> float:
        return self.base_family.compute_baseline(numerator, denominator)

    def get_initial_values(self, residual_sd: float) -> Array:
        """Start with a probability of 1/3 for an excess zero."""
        return np.append(self.base_family.get_initial_values(residual_sd), -math.log(2))

    def compute_log_constant(self, response: Response) -> Array:
        return np.where(response.value > 0, self.base_family.compute_log_constant(response), 0)

    def _get_base_distribution(self, distribution: Distribution) -> Distribution:
        eta = np.maximum(distribution.eta, MIN_LOG_RATE) if self.zero_truncated else distribution.eta
        return replace(distribution, family=self.base_family, eta=eta, auxiliary=distribution.auxiliary[:-1])

    def _compute_base_weight(self, distribution: Distribution, base: Distribution) -> Array:
        weight = 1 - distribution.auxiliary[-1]
        if self.zero_truncated and isinstance(self.base_family, Poisson):
            return weight / np.maximum(-np.expm1(self.base_family.compute_log_zero_probability(base)), 1e-300)
        return weight

    def compute_mean(self, distribution: Distribution) -> Array:
        base = self._get_base_distribution(distribution)
        return self._compute_base_weight(distribution, base) * base.mean

    @property
    def has_marginal_curves(self) -> bool:
        """The mean of a zero-truncated count is not proportional to exp(eta)."""
        return not self.zero_truncated

    def compute_tail_width(self, distribution: Distribution, value: float) -> Array | float:
        return self.base_family.compute_tail_width(self._get_base_distribution(distribution), value)

    def compute_partial_mean(self, distribution: Distribution, limit: float) -> Array:
        base = self._get_base_distribution(distribution)
        return self._compute_base_weight(distribution, base) * self.base_family.compute_partial_mean(
            base, limit
        )

    def compute_variance(self, distribution: Distribution) -> Array:
        base = self._get_base_distribution(distribution)
        return distribution.mean * (
            base.compute_variance() / np.maximum(base.mean, 1e-300) + base.mean - distribution.mean
        )

    def compute_robust_variance(self, distribution: Distribution) -> Array:
        """Both quartiles may be zero."""
        return np.maximum(distribution.compute_variance(), 1e-12 if self.kind.discrete else 1e-300)

    def simulate_outcomes(self, distribution: Distribution, rng: np.random.Generator) -> Array:
        base, rows = self._get_base_distribution(distribution), len(distribution.eta)
        from_base = rng.random(distribution.eta.shape) >= distribution.auxiliary[-1]
        if self.zero_truncated:
            values = base.simulate_between(rng, np.zeros(rows), np.full(rows, np.inf), from_base)
        else:
            values = base.simulate_outcomes(rng)
        return np.where(from_base, values, 0)

    def compute_log_tails(self, distribution: Distribution) -> tuple[Array, Array]:
        """On a log scale, the kernel cannot distinguish a negative outcome from zero."""
        (below, above), negative = (
            super().compute_log_tails(distribution),
            distribution.response.value[:, None] < 0,
        )
        return np.where(negative, -np.inf, below), np.where(negative, 0, above)

    def compute_inverse_cdf(self, distribution: Distribution, probabilities: Array) -> Array:
        rescaled = (probabilities - distribution.auxiliary[-1]) / (1 - distribution.auxiliary[-1])
        return np.where(
            rescaled > 0,
            self.base_family.compute_inverse_cdf(
                self._get_base_distribution(distribution), np.atleast_2d(rescaled)
            ),
            0,
        )

    def simulate_stratified(self, distribution: Distribution) -> Array:
        """Select the zeros with permuted uniforms, so that the base family's draws remain stratified."""
        uniforms = np.random.default_rng(1).permutation(get_stratified_uniforms(distribution.eta.shape[1]))
        return np.where(
            uniforms < distribution.auxiliary[-1],
            0,
            self.base_family.simulate_stratified(self._get_base_distribution(distribution)),
        )

    def compute_quantiles(self, distribution: Distribution, probabilities: Array) -> Array:
        if isinstance(self.base_family, CountFamily):
            base = self._get_base_distribution(distribution)
            return self.base_family.compute_mixture_quantiles(
                distribution, base, self._compute_base_weight(distribution, base), probabilities
            )
        return super().compute_quantiles(distribution, probabilities)


class ZeroInflated(ExcessZeroFamily):
    title_template = "Zero-inflated {}"
    row_template = _evaluate_inflated_row
    zero_exposure_is_empty = True
    zero_parameter = AuxiliaryParameter(
        "zi",
        "beta(1, 1)",
        "the probability of an extra zero",
        "The probability of an extra zero, beyond those of the count part, is {estimate}.",
        UnitInterval(),
        affects_mean=True,
        is_flat_at_zero=True,
        subject="an extra zero",
    )


class Hurdle(ExcessZeroFamily):
    title_template = "Hurdle {}"
    row_template = _evaluate_hurdle_row
    zero_parameter = AuxiliaryParameter(
        "hu",
        "beta(1, 1)",
        "the probability of zero",
        "The probability that {outcome} is zero is {estimate}.",
        UnitInterval(),
        affects_mean=True,
        subject="a zero",
    )

    @property
    def has_unimodal_likelihood(self) -> bool:
        """Without limits, the likelihood factorises into a logistic regression and the positive part."""
        return self.base_family.has_unimodal_likelihood and not any(self.limits)


class ZeroInflatedPoisson(ZeroInflated):
    name, base = "zero_inflated_poisson", Poisson


class ZeroInflatedNegativeBinomial(ZeroInflated):
    name, base = "zero_inflated_negative_binomial", NegativeBinomial


class HurdlePoisson(Hurdle):
    name, base = "hurdle_poisson", Poisson
    zero_truncated = True


class HurdleNegativeBinomial(Hurdle):
    name, base = "hurdle_negative_binomial", NegativeBinomial
    zero_truncated = True


class HurdleGamma(Hurdle):
    name, base = "hurdle_gamma", Gamma


class HurdleLogNormal(Hurdle):
    name, base = "hurdle_lognormal", LogNormal
