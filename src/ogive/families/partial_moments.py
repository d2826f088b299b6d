"""The probability of an interval of outcomes, and the moments of the outcome within it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, singledispatch
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, log_expit, poch

from ogive.families.base import Family
from ogive.families.beta import Beta
from ogive.families.distribution import Distribution
from ogive.families.excess_zeros import ExcessZeroFamily
from ogive.families.gamma import Gamma
from ogive.families.gaussian import Gaussian
from ogive.families.lognormal import LogNormal
from ogive.families.poisson import Poisson
from ogive.families.student_t import StudentT
from ogive.families.weibull import Weibull
from ogive.numerics import Array


class LogTails(NamedTuple):
    """log P(outcome <= value) and log P(outcome > value). Each broadcasts to (row, draw)."""

    below: Array
    above: Array

    @classmethod
    def from_distribution(cls, distribution: Distribution, value: Array) -> LogTails:
        """Each row's `value` may be infinite, or outside the support."""
        return _evaluate_within_support(
            distribution.family, value, lambda inner: distribution.with_outcome(inner).compute_log_tails()
        )


def _evaluate_within_support(
    family: Family, value: Array, compute_log_tails: Callable[[Array], tuple[Array, Array]]
) -> LogTails:
    minimum, maximum = family.get_support()
    is_inner = (value > -np.inf) & (value >= minimum) & (value < maximum)
    outer = np.where(value[:, None] < maximum, [[[-np.inf]], [[0.0]]], [[[0.0]], [[-np.inf]]])
    if not is_inner.any():
        return LogTails(*outer)
    tails = compute_log_tails(np.where(is_inner, value, value[is_inner][0]))
    return LogTails(*(tails if is_inner.all() else np.where(is_inner[:, None], tails, outer)))


def compute_log_probability(start: LogTails, end: LogTails) -> Array:
    """Return the log probability between two values, from whichever tail has the higher precision."""
    if (start.below == -np.inf).all():
        return end.below
    if (end.above == -np.inf).all():
        return start.above
    uses_lower_tail = end.below < start.above
    larger = np.where(uses_lower_tail, end.below, start.above)
    smaller = np.where(uses_lower_tail, start.below, end.above)
    return np.where(smaller < larger, larger + np.log(-np.expm1(smaller - larger)), -np.inf)


@dataclass(frozen=True)
class OutcomeInterval:
    """The outcomes in (`low`, `high`] in each row.

    Probabilities and moments are divided by exp(`log_normaliser`) in logs, as both terms may underflow.
    """

    distribution: Distribution
    low: Array
    high: Array
    log_normaliser: Array

    @cached_property
    def tails(self) -> tuple[LogTails, LogTails]:
        low, high = (LogTails.from_distribution(self.distribution, end) for end in (self.low, self.high))
        return low, high

    @cached_property
    def log_probability(self) -> Array:
        return compute_log_probability(*self.tails)

    def scale_probability(self, log_factor: Array | float = 0.0) -> Array:
        """Return the normalised probability of the interval, times exp(`log_factor`)."""
        return np.exp(log_factor + (self.log_probability - self.log_normaliser))

    def replace_parameters(self, eta: Array, *auxiliary: Array) -> OutcomeInterval:
        return replace(self, distribution=replace(self.distribution, eta=eta, auxiliary=auxiliary))

    @property
    def has_closed_form(self) -> bool:
        """Whether `compute_moment` applies to the family."""
        return _compute_moment.dispatch(type(self.distribution.family)) is not _compute_moment.dispatch(
            object
        )

    def compute_moment(self, order: int) -> Array:
        """Return the integral of outcome ** `order` over the interval. `order` is 0, 1 or 2."""
        return _compute_moment(self.distribution.family, self, order) if order else self.scale_probability()

    def compute_inverse_cdf(self, probabilities: Array) -> Array:
        """Return the quantiles of a continuous outcome within the interval, at each draw's probability."""
        if (self.log_probability != 0).any():
            probabilities = np.exp(self.tails[0].below) + np.exp(self.log_probability) * probabilities
            probabilities = probabilities.clip(np.finfo(float).tiny, 1 - np.finfo(float).epsneg)
        values = self.distribution.family.compute_inverse_cdf(self.distribution, probabilities)
        return values.clip(self.low[:, None], self.high[:, None])


# For a positive outcome, y ** order times the density is proportional to another density of the same or a
# related family, so a partial moment is the whole moment times a probability of that distribution.


@singledispatch
def _compute_moment(family: Family, interval: OutcomeInterval, order: int) -> Array:
    raise NotImplementedError(family.name)


@_compute_moment.register
def _compute_symmetric_moment(family: Gaussian | StudentT, interval: OutcomeInterval, order: int) -> Array:
    """With density f, z f(z) is the derivative of -(1 + z² / df) f(z) / (1 - 1 / df). A normal has df = ∞."""
    distribution = interval.distribution
    centre, sigma = distribution.mean, distribution.auxiliary[0]
    inverse_df = 1 / distribution.auxiliary[1] if family.heavy_tailed else 0.0
    first = second = np.zeros(())
    for sign, end in (1, interval.low), (-1, interval.high):
        if (is_finite := np.isfinite(end)).any():
            value = np.where(is_finite, end, 0)
            z, log_density = (
                (value[:, None] - centre) / sigma,
                distribution.with_outcome(value).compute_log_likelihood(),
            )
            log_term = np.where(is_finite[:, None], log_density - interval.log_normaliser, -np.inf)
            term = sign * sigma * (1 + inverse_df * z**2) * np.exp(log_term)
            first, second = first + term, second + z * term
    probability, first = interval.scale_probability(), sigma * first / (1 - inverse_df)
    if order == 1:
        return centre * probability + first
    second = sigma**2 * (probability + second) / (1 - 2 * inverse_df)
    is_infinite = np.isinf(interval.high - interval.low)[:, None] & (inverse_df >= 0.5)
    return np.where(is_infinite, np.inf, centre**2 * probability + 2 * centre * first + second)


@_compute_moment.register
def _compute_lognormal_moment(family: LogNormal, interval: OutcomeInterval, order: int) -> Array:
    eta, [sigma] = interval.distribution.eta, interval.distribution.auxiliary
    biased = interval.replace_parameters(eta + order * sigma**2, sigma)
    return biased.scale_probability(order * eta + (order * sigma) ** 2 / 2)


@_compute_moment.register
def _compute_gamma_moment(family: Gamma, interval: OutcomeInterval, order: int) -> Array:
    eta, [shape] = interval.distribution.eta, interval.distribution.auxiliary
    biased = interval.replace_parameters(eta + np.log1p(order / shape), shape + order)
    return biased.scale_probability(order * eta + np.log1p((order - 1) / shape))


@_compute_moment.register
def _compute_count_moment(family: Poisson, interval: OutcomeInterval, order: int) -> Array:
    """Sum the factorial moments, as y² = y + y (y - 1). A negative binomial has the gamma's parameters."""
    total = np.zeros(())
    for k in range(1, order + 1):
        shifted = replace(interval, low=interval.low - k, high=interval.high - k)
        if interval.distribution.auxiliary:
            total = total + _compute_moment.dispatch(Gamma)(family, shifted, k)
        else:
            total = total + shifted.scale_probability(k * interval.distribution.eta)
    return total


@_compute_moment.register
def _compute_weibull_moment(family: Weibull, interval: OutcomeInterval, order: int) -> Array:
    """The cumulative hazard has a gamma distribution, whose mean is set so that the end falls at 1."""
    distribution = interval.distribution
    eta, [shape] = distribution.eta, distribution.auxiliary
    gamma_shape = 1 + order / shape

    def compute_log_tails(end: Array) -> tuple[Array, Array]:
        log_mean = np.log(gamma_shape) - shape * (np.log(end)[:, None] - eta)
        gamma = Distribution(Gamma("log"), log_mean, (gamma_shape,), distribution.response)
        return gamma.with_outcome(1.0).compute_log_tails()

    tails = (
        _evaluate_within_support(family, end, compute_log_tails) for end in (interval.low, interval.high)
    )
    return np.exp(
        order * eta + gammaln(gamma_shape) + compute_log_probability(*tails) - interval.log_normaliser
    )


@_compute_moment.register
def _compute_beta_moment(family: Beta, interval: OutcomeInterval, order: int) -> Array:
    eta, [phi] = interval.distribution.eta, interval.distribution.auxiliary
    a = phi * interval.distribution.mean
    biased = interval.replace_parameters(np.log((a + order) / phi) - log_expit(-eta), phi + order)
    return biased.scale_probability() * poch(a, order) / poch(phi, order)


@_compute_moment.register
def _compute_mixture_moment(family: ExcessZeroFamily, interval: OutcomeInterval, order: int) -> Array:
    """The excess zeros add nothing to a moment."""
    base = family._get_base_distribution(interval.distribution)
    log_weight = np.log(family._compute_base_weight(interval.distribution, base))
    low = interval.low if family.kind.discrete else np.where(interval.low > 0, interval.low, -np.inf)
    return OutcomeInterval(base, low, interval.high, interval.log_normaliser - log_weight).compute_moment(
        order
    )
