"""The outcome as it is recorded: truncated, then censored, and with its transformation undone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from ogive.design.design import Block, Design
from ogive.design.limits import compute_truncation_bounds
from ogive.errors import OgiveError
from ogive.families import Distribution, Family
from ogive.families.partial_moments import OutcomeInterval, compute_log_probability
from ogive.formula.formula import list_variables
from ogive.numerics import Array
from ogive.numerics.partitions import Partitions
from ogive.numerics.quadrature import build_normal_rule
from ogive.numerics.quantiles import compute_row_quantiles, get_stratified_uniforms
from ogive.results.inverse import Inverse
from ogive.results.quantities import Quantity
from ogive.results.result import Result
from ogive.tables.cases import Cases

NO_LIMITS = (-np.inf, np.inf)
_SIDES = ("on the left", "on the right")  # as in `Record.censored`
# The rule for a moment that has no closed form, in normal scores of the outcome. Its error is below 1e-5 for
# a logistic function with a sigma up to 3. Beyond the radius, a probability is too near 1 to invert.
QUADRATURE_STEP, QUADRATURE_RADIUS = 0.5, 7.5
# With and without tail probabilities or quadrature. They keep an exact average within about a second.
TAIL_COST, CLOSED_FORM_COST = 10, 2
MIN_LOG_INVERTED_PROBABILITY = -20.0  # of the truncation bounds; the inverse CDF keeps 7 digits above it


@dataclass(frozen=True)
class ObservedMean(Quantity):
    inverse: Inverse
    censoring_limits: tuple[float, float] = NO_LIMITS  # on the modelled scale
    is_truncated: bool = False
    is_bounded: bool = False  # whether the recorded outcome has finite limits on both sides
    uses_family_curves = False

    @property
    def relative_cost(self) -> int:
        if self.is_truncated or self.censoring_limits != NO_LIMITS or not self.inverse.expansion:
            return TAIL_COST
        return 1 if self.uses_family_curves else CLOSED_FORM_COST

    def list_variables(self, design: Design) -> list[str]:
        left = design.formula.left
        return list_variables(filter(None, [left.lower_bound, left.upper_bound]))

    def add_bounds(self, design: Design, cases: Cases, block: Block) -> Block:
        if not self.is_truncated:
            return block
        left = design.formula.left
        lower, upper = compute_truncation_bounds(left, cases, design.states)
        label = (left.lower_bound or left.upper_bound or left.outcome).label
        cases.reject_rows(~(lower < upper), label, lower, "must leave a range within the bounds of trunc()")
        return replace(block, response=block.response._replace(lower_bound=lower, upper_bound=upper))

    def evaluate(self, distribution: Distribution, variance: Array | None = None) -> list[Array]:
        if variance is not None:
            sigma = np.sqrt(distribution.auxiliary[0] ** 2 + variance)
            distribution = replace(distribution, auxiliary=(np.broadcast_to(sigma, distribution.eta.shape),))
        return self._compute_moments(distribution, [1])

    def has_closed_form(self, family: Family) -> bool:
        """Normal noise in eta then adds to sigma². Truncation would apply within each group."""
        return _is_normal(family) and not self.is_truncated

    def list_divergent_parameters(self, family: Family) -> list[str]:
        if self.is_bounded:
            return []
        if not self.inverse.has_polynomial_growth:
            return [family.auxiliary[0].name]
        return [each.name for each in family.auxiliary if each.mean_diverges]

    def compute_width(self, distribution: Distribution) -> Array | float:
        response = distribution.response
        limits = np.concatenate([self.censoring_limits, response.lower_bound, response.upper_bound])
        width = distribution.family.compute_tail_width(
            distribution, np.abs(limits[np.isfinite(limits)]).max(initial=0)
        )
        return np.minimum(width, 1 / rate) if (rate := self.get_growth_rate(distribution.family)) else width

    def get_growth_rate(self, family: Family) -> float:
        if not (expansion := self.inverse.expansion):
            return super().get_growth_rate(family)
        return max(map(abs, expansion.terms)) * (expansion.is_exponential or super().get_growth_rate(family))

    def compute_variance(self, distribution: Distribution) -> Array:
        mean, mean_square = self._compute_moments(distribution, [1, 2])
        return np.maximum(mean_square - mean**2, 0)

    def compute_quantiles(self, distribution: Distribution, probabilities: Array) -> Array:
        family = distribution.family
        if family.kind.discrete and not self.is_truncated:
            is_decreasing = (self.inverse.slope or 0) < 0
            quantiles = distribution.compute_quantiles(1 - probabilities if is_decreasing else probabilities)
            return self._record_outcomes(quantiles)
        values = self._record_outcomes(self._simulate_by_row(distribution))
        if family.kind.discrete:
            return np.quantile(values, probabilities, axis=1, method="inverted_cdf")
        return compute_row_quantiles(values, probabilities)

    def simulate_outcomes(self, distribution: Distribution, rng: np.random.Generator) -> Array:
        return self._record_outcomes(distribution.simulate_truncated(rng))

    def _record_outcomes(self, values: Array) -> Array:
        return self.inverse.apply(values.clip(*self.censoring_limits))

    def _simulate_by_row(self, distribution: Distribution) -> Array:
        """Simulate modelled outcomes within the bounds. No row's values depend on the other rows."""
        if not self.is_truncated:
            return distribution.family.simulate_stratified(distribution)
        values, is_inverted = np.empty(distribution.eta.shape), np.zeros(len(distribution.eta), bool)
        if not distribution.family.kind.discrete:
            support = self._build_support(distribution)
            values = support.compute_inverse_cdf(get_stratified_uniforms(values.shape[1]))
            is_inverted = (support.log_probability > MIN_LOG_INVERTED_PROBABILITY).all(axis=1)
        for row in np.flatnonzero(~is_inverted):
            values[row] = distribution.select_rows([row]).simulate_truncated(np.random.default_rng(0))[0]
        return values

    def _build_support(self, distribution: Distribution) -> OutcomeInterval:
        """Return the outcomes that the truncation bounds allow."""
        response = distribution.response
        if self.is_truncated:
            low, high = distribution.to_half_open_interval(response.lower_bound, response.upper_bound)
        else:
            low, high = (np.full(len(distribution.eta), end) for end in NO_LIMITS)
        return OutcomeInterval(distribution, low, high, np.zeros(()))

    def _compute_moments(self, distribution: Distribution, orders: Sequence[int]) -> list[Array]:
        """Each is an integral between the censoring limits, plus a term for the probability at each limit."""
        support = self._build_support(distribution)
        low, high = (np.clip(limit, support.low, support.high) for limit in self.censoring_limits)
        uncensored = OutcomeInterval(distribution, low, high, support.log_probability)
        if self.censoring_limits == NO_LIMITS:
            vars(uncensored)["tails"] = support.tails
        moments = self._integrate_powers(uncensored, orders)
        for side, limit in enumerate(self.censoring_limits):
            if np.isfinite(limit):
                ends = (
                    (uncensored.tails[1], support.tails[1])
                    if side
                    else (support.tails[0], uncensored.tails[0])
                )
                probability = np.exp(compute_log_probability(*ends) - support.log_probability)
                value = self.inverse.apply(np.array(limit))
                moments = [each + value**k * probability for k, each in zip(orders, moments, strict=True)]
        return moments

    def _integrate_powers(self, interval: OutcomeInterval, orders: Sequence[int]) -> list[Array]:
        """Return the integral over `interval` of the recorded outcome to the power of each of `orders`."""
        if expansion := self.inverse.expansion:
            powers = [expansion.raise_to(order).terms for order in orders]
            exponents = set().union(*powers)
            if expansion.is_exponential and _is_normal(interval.distribution.family):
                moments = {rate: _compute_exponential_moment(interval, rate) for rate in exponents}
            elif not expansion.is_exponential and interval.has_closed_form and max(exponents) <= 2:
                moments = {order: interval.compute_moment(int(order)) for order in exponents}
            else:
                moments = {}
            if moments:
                return [
                    sum((value * moments[k] for k, value in each.items()), np.zeros(())) for each in powers
                ]
        nodes, weights = build_normal_rule(1, QUADRATURE_STEP, QUADRATURE_RADIUS)
        totals, draw_count = [np.zeros(()) for _ in orders], interval.distribution.eta.shape[1]
        for probability, weight in zip(ndtr(nodes[:, 0]), weights, strict=True):
            values = self.inverse.apply(interval.compute_inverse_cdf(np.full(draw_count, probability)))
            totals = [total + weight * values**k for k, total in zip(orders, totals, strict=True)]
        return [total * interval.scale_probability() for total in totals]


class RescaledMean(ObservedMean):
    """The inverse is affine and there are no limits, so the family's own mean and variance serve."""

    uses_family_curves = True
    evaluate, has_closed_form, compute_width = (
        Quantity.evaluate,
        Quantity.has_closed_form,
        Quantity.compute_width,
    )

    def combine_curves(self, curves: Sequence[Array], is_slope: bool = False) -> Sequence[Array]:
        return [(self.inverse.slope or 0) * curves[0] if is_slope else self.inverse.apply(curves[0])]

    def compute_variance(self, distribution: Distribution) -> Array:
        return (self.inverse.slope or 0) ** 2 * distribution.compute_variance()


class ObservedMedian(ObservedMean):
    """For an outcome that has no mean. It is symmetric about eta, with or without normal group effects."""

    ignores_group_variance = True

    def evaluate(self, distribution: Distribution, variance: Array | None = None) -> list[Array]:
        return [self._record_outcomes(distribution.eta)]

    def depends_on(self, family: Family, parameter: str) -> bool:
        return False

    def list_divergent_parameters(self, family: Family) -> list[str]:
        return []

    def compute_variance(self, distribution: Distribution) -> Array:
        return np.full(distribution.eta.shape, np.inf)


def _is_normal(family: Family) -> bool:
    return family.location_scale and family.has_linear_mean and not family.heavy_tailed


def _compute_exponential_moment(interval: OutcomeInterval, rate: float) -> Array:
    """Return the integral of exp(`rate` y) for a normal y, which is that of a normal with a shifted mean."""
    if not rate:
        return interval.scale_probability()
    eta, [sigma] = interval.distribution.eta, interval.distribution.auxiliary
    shift = rate * sigma**2
    return interval.replace_parameters(eta + shift, sigma).scale_probability(rate * (eta + shift / 2))


def choose_observed_quantity(result: Result, inverse: Inverse) -> ObservedMean:
    """Return the mean of the recorded outcome or, if that does not exist, its median."""
    family, limits = result.family, _find_censoring_limits(result)
    is_truncated = family.limits.truncated
    if inverse.slope is not None and limits == NO_LIMITS and not is_truncated:
        return RescaledMean(inverse)
    if family.has_known_errors or (inverse.slope is None and family.kind.discrete):
        raise OgiveError(
            "outcome='observed' cannot undo the transformation of a count, or of an outcome with se(). "
            "Transform the draws of predict_draws."
        )
    # A bound of trunc() that differs by row is taken to be finite.
    left, (minimum, maximum) = result.design.formula.left, family.get_support()
    has_bounds = [bool(left.lower_bound), bool(left.upper_bound)]
    ends = np.array([max(limits[0], minimum), min(limits[1], maximum)])
    is_bounded = not inverse.is_singular and bool((np.isfinite(inverse.apply(ends)) | has_bounds).all())
    if inverse.is_singular or family.heavy_tailed:
        has_mean = inverse.slope is not None
    else:
        has_mean = inverse.has_polynomial_growth or (_is_normal(family) and inverse.expansion is not None)
    if has_mean or is_bounded:
        return ObservedMean(inverse, limits, is_truncated, is_bounded)
    if is_truncated or not (family.location_scale and family.has_linear_mean):
        raise OgiveError(
            f"Under this {family.name} model the recorded outcome need not have a mean, so "
            "outcome='observed' has no result. Model the column itself, as with family='lognormal' or "
            "'gamma' if it is positive."
        )
    return ObservedMedian(inverse, limits)


def _find_censoring_limits(result: Result) -> tuple[float, float]:
    """Return the lower and upper limit at which every row would be censored."""
    counts = result.record.censored
    if result.family.limits.censored and not counts:
        raise OgiveError(
            "outcome='observed' takes the censoring limit from the outcomes, which this fit lacks."
        )
    if not (censored_kinds := {kind for kind, count in counts.items() if count}):
        return NO_LIMITS
    limits = result.record.censoring_limits
    if not censored_kinds <= limits.keys() and not counts["to an interval"]:  # the record may omit a limit
        limits = find_common_limits(result.build_blocks())
    if censored_kinds <= limits.keys():
        return limits.get(_SIDES[0], -np.inf), limits.get(_SIDES[1], np.inf)
    reason = "some are censored to an interval" if counts["to an interval"] else "they share no common limit"
    advice = "Leave out outcome= for the mean without censoring."
    if result.family.get_support()[0] == 0 and not result.family.kind.discrete:
        advice += " For the mean up to one limit, give means or effects restricted_to= (--restricted-to)."
    raise OgiveError(
        "outcome='observed' needs the limit at which any row would be censored, but the fitted rows do not "
        f"show it: {reason}. {advice}"
    )


def find_common_limits(blocks: Partitions[Block]) -> dict[str, float]:
    """Return the limit of each side whose censored rows share one, beyond which no row lies."""
    extremes = np.array(blocks.collect(_find_extremes))
    innermost, outermost = extremes[..., 0].min(axis=0), extremes[..., 1].max(axis=0)
    limits = zip(_SIDES, (innermost * [-1, 1]).tolist(), innermost == outermost, strict=True)
    return {side: limit for side, limit, is_common in limits if is_common}


def _find_extremes(block: Block) -> Array:
    """Return for each side the least censored value and the greatest value, both negated on the left."""
    response = block.response
    sides = (
        (-response.value, response.interval_lower == -np.inf),
        (response.value, response.interval_upper == np.inf),
    )
    return np.array(
        [[y[is_censored].min(initial=np.inf), y.max(initial=-np.inf)] for y, is_censored in sides]
    )
