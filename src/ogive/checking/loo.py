"""Leave-one-out cross-validation, streamed over the rows."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd

from ogive.checking.loo_predictive import Expectation, estimate_left_out
from ogive.checking.predicted_rows import compute_cdf_ranges, thin_weighted_draws
from ogive.checking.validation import HeldOutRows, Validation
from ogive.errors import emit_warning
from ogive.families import Distribution
from ogive.numerics import Array, Integers
from ogive.numerics.intervals import DEFAULT_INTERVAL
from ogive.results.point_estimates import Estimates, get_tail_index
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.results.tails import has_light_tailed_mean
from ogive.text import format_count
lazy from ogive.checking.absorbed import LeftOutDistribution
lazy from ogive.families.matched import split_set_totals

MAX_RESAMPLED_DRAWS = 4000  # quadrature nodes and pooled refits multiply the draws, but not their information


@dataclass(frozen=True, repr=False, eq=False)
class Loo(Validation):
    """How well a model predicts each row when it is left out. Matched sets take the place of rows.

    Attributes:
        p_eff: The effective number of parameters: the log density in sample minus the elpd. It can exceed the
            number of rows if the fit almost interpolates them, as with a group effect for each row.
        pareto_k: Each row's Pareto k, or its leverage if that is higher. Above 0.7, importance sampling is
            unreliable.
        refitted: The rows that were therefore refitted exactly.
        unreliable: Such rows that were not.
        weight: The observations in each row.
    """

    p_eff: float
    pareto_k: pd.Series
    refitted: pd.Index
    unreliable: pd.Index
    weight: Array

    @classmethod
    def _from_result(cls, result: Result, refits: int | None) -> Self:
        result.require_posterior("loo")
        result.require_exact_posterior(
            "loo", "Use cross_validate(), which leaves out whole clusters and weights its scores."
        )
        rows = estimate_left_out(result, Predictor.from_result(result), refits)
        notes = rows.describe_unreliable("The estimate is unreliable, and probably too high,")
        emit_warning(notes)
        held_out, log_density = _LooRows(result, refits), rows.log_density
        if sets := held_out.sets:
            log_density = split_set_totals(sets, held_out.observations.weight, log_density)
        return cls(
            notes,
            held_out,
            log_density,
            float(rows.weight @ (rows.in_sample_log_density - rows.log_density)),
            pd.Series(rows.pareto_k, rows.index, name="pareto_k"),
            rows.index[rows.refitted],
            rows.index[rows.unreliable],
            rows.weight,
        )

    def __repr__(self) -> str:
        unit = "set" if self._rows.sets else "row"
        lines = [
            *self._format_elpd(f"Leave-one-{'set-' * (unit == 'set')}out elpd"),
            f"Effective number of parameters: {self.p_eff:,.1f}.",
        ]
        if self.p_eff > self.weight.sum():
            lines.append(
                f"That exceeds the number of {unit}s, so it is not a count: the fit almost interpolates "
                "them, which inflates their density in sample. The elpd does not use that density."
            )
        if len(self.refitted):
            lines.append(
                f"Refitted exactly for {format_count(len(self.refitted), unit)} with a high Pareto k."
            )
        return "\n".join(lines + self.notes)


@dataclass(frozen=True)
class _LooRows(HeldOutRows):
    result: Result
    refits: int | None

    @property
    def caption(self) -> str:
        return f"Each row is predicted with {'its set' if self.sets else 'that row'} left out."

    @property
    def curves(self) -> Array:
        return self._expectations if self.result.family.kind.by_level else self._expectations[:1]

    def estimate_cdf_ranges(self) -> Array:
        if any(self.result.family.limits):  # whose scores need no mean, which can be an integral
            return self._estimate(_predict_cdf_ranges, "scores")
        return self._expectations[1:]

    def summarise_predictions(self) -> Array:
        tail_index = get_tail_index(has_light_tailed_mean(self.result))
        return self._estimate(partial(_summarise_predictions, tail_index), "predictions")

    @cached_property
    def _expectations(self) -> Array:
        return self._estimate(_predict_outcomes, "scores")

    def _estimate(self, expectation: Expectation, subject: str) -> Array:
        rows = estimate_left_out(self.result, Predictor.from_result(self.result), self.refits, expectation)
        emit_warning(rows.describe_unreliable(f"The {subject} are unreliable, and probably too good,"))
        return rows.expectations


def _average_draws(values: Array, weights: Array) -> Array:
    """Reduce the draw axis. A value may overflow at a quadrature node whose weight is zero."""
    return np.einsum("rd,rd->r", weights, np.where(weights > 0, values, 0))


def _predict_outcomes(distribution: Distribution, log_weights: Array) -> Array:
    """Return the expected curves, followed by the CDF ranges unless the curves determine them."""
    weights = np.exp(log_weights)
    curves = np.array([_average_draws(curve, weights) for curve in distribution.compute_curves()])
    if distribution.family.levels:
        return curves
    return np.vstack([curves, _predict_cdf_ranges(distribution, log_weights)])


def _predict_cdf_ranges(distribution: Distribution, log_weights: Array) -> Array:
    return compute_cdf_ranges(*thin_weighted_draws(distribution, log_weights))


def _summarise_predictions(tail_index: float, distribution: Distribution, log_weights: Array) -> Array:
    """As `HeldOutRows.summarise_predictions`. Means use the weights, and quantiles use resampled draws."""
    weights = np.exp(log_weights)
    if isinstance(distribution, LeftOutDistribution):
        distribution = distribution.simulate_effects()
    distribution = replace(distribution, response=distribution.response.drop_outcome())
    (rows, draws), interval = _resample_draws(weights), DEFAULT_INTERVAL
    if distribution.family.kind.by_level:
        by_level = (
            [_average_draws(curve, weights), *interval.compute_bounds(curve[rows, draws])]
            for curve in distribution.compute_curves()
        )
        return np.vstack([*by_level, np.zeros(len(weights))])
    mean, sd, median, lower, upper = Estimates.from_draws(
        distribution.mean[rows, draws], interval, tail_index
    )
    mean = np.where(np.isnan(mean), np.nan, _average_draws(distribution.mean, weights))
    variance = np.broadcast_to(distribution.compute_variance(), weights.shape)
    outcome_sd = np.sqrt(sd**2 + variance[rows, draws].mean(axis=-1))
    eta, *auxiliary = (
        x[rows, draws] if x.ndim > 1 else x[draws] for x in (distribution.eta, *distribution.auxiliary)
    )
    resampled = Distribution(distribution.family, eta, tuple(auxiliary), distribution.response)
    outcome_bounds = interval.compute_bounds_from_quantiles(resampled.compute_quantiles)
    return np.array([mean, sd, lower, upper, outcome_sd, *outcome_bounds, median])


def _resample_draws(weights: Array) -> tuple[Integers, Integers]:
    """Return the indices of equally weighted draws for each row, by systematic resampling."""
    count = min(weights.shape[1], MAX_RESAMPLED_DRAWS)
    cumulative = np.cumsum(np.where(weights > 0, weights, 1e-300), axis=1)
    repeats = np.diff(np.rint(cumulative / cumulative[:, -1:] * count), axis=1, prepend=0)
    return np.divmod(
        np.repeat(np.arange(weights.size), repeats.astype(np.intp).ravel()).reshape(-1, count),
        weights.shape[1],
    )
