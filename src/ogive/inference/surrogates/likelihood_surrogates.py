"""Cheap estimates of the log-likelihood near its mode, each with a bound on its error."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from ogive.families import Family
from ogive.inference.surrogates import single_precision
from ogive.inference.surrogates.single_precision import SinglePrecision
from ogive.inference.surrogates.taylor_expansion import TaylorExpansion, should_expand
from ogive.model.likelihood import Likelihood
from ogive.model.rows import Rows
from ogive.numerics import Array
from ogive.numerics.rising_factorial import LogRisingFactorialSum
from ogive.samplers.base import AffineTransform

BoundedEstimate = tuple[Array, Array]  # the values, and bounds on their errors

MAX_ERROR_BOUND = 0.1  # an error bound that leaves about half of the Metropolis tests undecided
MIN_POINT_COUNT = 100  # to justify a second copy of the rows, in single precision
MIN_ROW_COUNT = 50  # with fewer, building the surrogates costs more than it saves
MAX_OUTCOME = 20_000  # a count's rising factorial has that many terms


@dataclass(frozen=True)
class LikelihoodSurrogate:
    """Selects the Taylor expansion or single precision, or the exact likelihood if neither applies."""

    likelihood: Likelihood
    affine: AffineTransform | None
    expansion: TaylorExpansion | None

    @classmethod
    def from_likelihood(cls, likelihood: Likelihood, affine: AffineTransform) -> LikelihoodSurrogate:
        is_tall = should_expand(likelihood)
        return cls(
            likelihood, affine, TaylorExpansion.from_likelihood(likelihood, affine) if is_tall else None
        )

    @cached_property
    def float32(self) -> SinglePrecision | None:
        """Unlike the expansion's, its bound holds however far the points are from the mode."""
        return SinglePrecision.from_likelihood(self.likelihood, self.affine) if self.affine else None

    def estimate_log_likelihood(self, points: Array, is_refinement: bool) -> BoundedEstimate:
        if not is_refinement:
            return (
                self.expansion.estimate_log_likelihood(points)
                if self.expansion
                else self._estimate_within(MAX_ERROR_BOUND, points)
            )
        if self.expansion is None or len(points) < MIN_POINT_COUNT:
            return self._estimate_within(0, points)
        return self._estimate_within(self.expansion.typical_error / 3, points)  # to decide most of the tests

    def _estimate_within(self, tolerance: float, points: Array) -> BoundedEstimate:
        if single_precision.estimate_typical_error(self.likelihood) < tolerance and self.float32:
            return self.float32.estimate_log_likelihood(points)
        return self.likelihood.evaluate_points(points, 0).value, np.zeros(len(points))


@dataclass(frozen=True)
class NegativeBinomialSurrogate:
    """A negative binomial row is y events and `shape` non-events, with log-odds eta - log shape.

    The remaining factor of its likelihood is a rising factorial of the shape.
    """

    events: LikelihoodSurrogate
    non_events: LikelihoodSurrogate  # weighted by the shape at the centre
    rising_factorial: LogRisingFactorialSum

    @classmethod
    def from_rows(
        cls, trials: Family, rows: Rows, affine: AffineTransform
    ) -> NegativeBinomialSurrogate | None:
        if not 0 < rows.y.max() <= MAX_OUTCOME:
            return None
        log_shape = affine.centre[-1]
        design = np.column_stack([rows.design, -np.ones(len(rows.y))])

        def build_surrogate(outcome: float, weight: Array) -> LikelihoodSurrogate:
            table = Rows.from_arrays(design, np.full(len(design), outcome), weight)._replace(
                offsets=rows.offsets
            )
            part = Likelihood.from_rows(trials, table if weight.all() else table.select_rows(weight > 0))
            return LikelihoodSurrogate.from_likelihood(part, affine)

        return cls(
            build_surrogate(1.0, rows.weight * rows.y),
            build_surrogate(0.0, rows.weight * np.exp(log_shape)),
            LogRisingFactorialSum.from_counts(rows.y, rows.weight, log_shape),
        )

    def estimate_log_likelihood(self, points: Array, is_refinement: bool) -> BoundedEstimate:
        events, non_events = (
            each.estimate_log_likelihood(points, is_refinement) for each in (self.events, self.non_events)
        )
        rising, ratio = (
            self.rising_factorial.estimate_sum(points[:, -1]),
            np.exp(points[:, -1] - self.rising_factorial.centre),
        )
        value, error_bound = (a + b + ratio * c for a, b, c in zip(rising, events, non_events, strict=True))
        return value, np.fmin(error_bound, np.inf)


@dataclass(frozen=True)
class GammaSurrogate:
    """A gamma row is `shape` Poisson counts of 1, with mean y / exp(eta), times a function of the shape."""

    counts: LikelihoodSurrogate  # weighted by the shape at the centre
    centre: float  # the log shape
    total_weight: float

    @classmethod
    def from_rows(cls, counts: Family, rows: Rows, affine: AffineTransform) -> GammaSurrogate | None:
        """Return None without a Taylor expansion, as the counts then cost nearly as much as the rows."""
        ones, log_shape = np.ones(len(rows.y)), affine.centre[-1]
        table = Rows.from_arrays(
            np.column_stack([-rows.design, 0 * ones]), ones, rows.weight * np.exp(log_shape)
        )
        part = Likelihood.from_rows(counts, table._replace(offsets=np.log(rows.y) - rows.offsets))
        surrogate = LikelihoodSurrogate.from_likelihood(part, affine)
        return cls(surrogate, log_shape, rows.weight.sum()) if surrogate.expansion else None

    def estimate_log_likelihood(self, points: Array, is_refinement: bool) -> BoundedEstimate:
        value, error_bound = self.counts.estimate_log_likelihood(points, is_refinement)
        shape, ratio = np.exp(points[:, -1]), np.exp(points[:, -1] - self.centre)
        constant = self.total_weight * (shape * points[:, -1] - gammaln(shape))
        return ratio * value + constant, np.fmin(ratio * error_bound + 1e-13 * np.abs(constant), np.inf)


Surrogate = LikelihoodSurrogate | NegativeBinomialSurrogate | GammaSurrogate


def has_surrogate(family: Family) -> bool:
    """Whether the family has an estimate that is cheaper than its likelihood, given enough rows."""
    return family.is_basic_glm and bool(
        family.higher_derivatives or family.trial_family or family.count_family
    )


def build_shape_surrogate(likelihood: Likelihood, affine: AffineTransform | None) -> Surrogate | None:
    """Return the surrogate of a family with a shape, or None if none applies or would be faster."""
    family = likelihood.family
    if not (affine and family.is_basic_glm and likelihood.is_in_memory) or family.restricted_bijector:
        return None
    if likelihood.row_count < MIN_ROW_COUNT:
        return None
    if trials := family.trial_family:
        return NegativeBinomialSurrogate.from_rows(trials, likelihood.collect_rows(), affine)
    if counts := family.count_family:
        return GammaSurrogate.from_rows(counts, likelihood.collect_rows(), affine)
    return None
