"""Regression for a yes/no outcome."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import betainc, betaln

from ogive.errors import OgiveError
from ogive.families.base import Family
from ogive.families.distribution import Distribution
from ogive.families.kernels import FloatTuple, RowValues
from ogive.families.kinds import BINARY
from ogive.families.links import CLOGLOG, LOG_RISK, LOGIT, PROBIT, RISK
from ogive.families.outcome import Outcome, Response
from ogive.numerics import Array
from ogive.numerics.jit import compile_scalar
from ogive.text import BINARY_LABEL_PAIRS, BOOLEANS_BY_TEXT, format_list, quote_value
lazy from ogive.families.matched import ConditionalBernoulli

LOG_UNDERFLOW_THRESHOLD = -700  # about the log of the smallest normal float
LOG_TAIL: Any = None


def _evaluate_row(parameters: FloatTuple, response: FloatTuple) -> RowValues:
    value, gradient, curvature = LOG_TAIL(parameters[0], response[0])
    return value, (gradient,), curvature


class Bernoulli(Family):
    name = "bernoulli"
    title_template = "{link} regression"
    links = (LOGIT, PROBIT, CLOGLOG, RISK, LOG_RISK)
    kind = BINARY
    is_single_trial = log_concave = True

    @classmethod
    def get_levels(cls, outcome: Outcome) -> tuple[str, ...]:
        """Return the reference level, then the event level."""
        name, values, event = quote_value(outcome.name), outcome.values, outcome.event
        if values is None:
            raise OgiveError(f"A yes/no outcome has two values, but {name} has over a hundred.")
        if len(values) > 2:
            locations = format_list(
                f"{quote_value(value)} ({outcome.locate_value(value)})" for value in values[:6]
            )
            raise OgiveError(
                f"A yes/no outcome has two values, but {name} has {len(values)}, first seen at {locations}. "
                "Use family='categorical', or for ordered levels family='ordinal'. Or compare with one of "
                f"them, as in I({outcome.source} == ...).{outcome.advice}"
            )
        pair = _find_boolean_labels(values)
        if event is None:
            if not pair:
                raise OgiveError(
                    f"{name} holds {format_list(map(quote_value, values))}. Say which counts as 1 with "
                    "event= (--event)."
                )
            return tuple(pair)
        choices = pair or list(values)
        matches = [value for value in choices if value.casefold() in _get_event_spellings(event)]
        if not matches:
            raise OgiveError(
                f"The event {quote_value(event)} is not among the values of {name}: {format_list(values)}."
            )
        event = event if event in choices else matches[0]
        return next((value for value in choices if value != event), f"not {event}"), event

    def with_strata(self, levels: tuple[str, ...]) -> Family:
        if self.link is not LOGIT:
            raise OgiveError(
                f"strata() needs link='logit', not {quote_value(self.link_name)}: under no other link does "
                "conditioning on a set's number of cases remove its intercept."
            )
        return ConditionalBernoulli(self.link_name, self.levels, strata=levels)

    @property
    def row_function(self) -> Any:
        return compile_scalar(_evaluate_row, LOG_TAIL=self.link.log_tail)

    @property
    def higher_derivatives(self) -> Callable[..., tuple[Array, Array]] | None:
        return self.link.higher_derivatives

    def get_latent_thresholds(self, auxiliary: Array) -> Array | None:
        return np.array([-np.inf, 0, np.inf]) if self.link is PROBIT else None

    def compute_baseline_terms(self, y: Array, trials: Array, offset: Array) -> tuple[Array, Array | float]:
        if self.link is LOG_RISK:
            return y, trials * np.exp(offset)
        return 0.5 * (self.link is RISK) - offset, 1.0

    def compute_baseline(self, numerator: float, denominator: float) -> float:
        if self.link is LOG_RISK:
            return math.log((numerator + 0.5) / (denominator + 1))
        return numerator / denominator

    def evaluate_row_function(self, distribution: Distribution) -> Array:
        """A row that was not fitted has its clipped probability, as in a prediction."""
        if self.link.is_bounded:
            distribution = replace(distribution, eta=distribution.eta.clip(*self.link.domain))
        return super().evaluate_row_function(distribution)

    def compute_log_constant(self, response: Response) -> Array:
        return np.where((response.value == 0) | (response.value == 1), 0, -np.inf)

    def compute_variance(self, distribution: Distribution) -> Array:
        return distribution.mean * (
            1 - distribution.mean / np.maximum(distribution.response.trials, 1)[:, None]
        )

    def simulate_outcomes(self, distribution: Distribution, rng: np.random.Generator) -> Array:
        return (rng.random(distribution.eta.shape) < distribution.mean).astype(float)

    def compute_log_tails(self, distribution: Distribution) -> tuple[Array, Array]:
        y, trials = distribution.response.value[:, None], distribution.response.trials[:, None]
        failure, success = (
            self.evaluate_row_function(distribution.with_outcome(outcome)) for outcome in (0, 1)
        )
        below = _compute_binomial_log_tail(trials - y, trials, failure, success)
        above = _compute_binomial_log_tail(y + 1, trials, success, failure)
        return np.where(y < trials, below, 0), np.where(y < trials, above, -np.inf)

    def compute_quantiles(self, distribution: Distribution, probabilities: Array) -> Array:
        return (1 - distribution.mean.mean(axis=1) < probabilities[:, None]).astype(float)


def _compute_binomial_log_tail(count: Array, trials: Array, log_success: Array, log_failure: Array) -> Array:
    """Return log P(successes >= `count`). Where that underflows, approximate it by a geometric series."""
    remaining = trials - count
    tail = np.log(betainc(count, remaining + 1, np.exp(log_success)))
    if not (tail < LOG_UNDERFLOW_THRESHOLD).any():
        return tail
    first_term = (
        count * log_success + remaining * log_failure - betaln(count + 1, remaining + 1) - np.log1p(trials)
    )
    ratio = remaining / (count + 1) * np.exp(log_success - log_failure)
    return np.where(tail < LOG_UNDERFLOW_THRESHOLD, first_term - np.log1p(-ratio), tail)


def _find_boolean_labels(values: tuple[str, ...]) -> list[str]:
    """Return the false and true labels as spelt in `values`, or [] if those are not a boolean pair."""
    by_casefold = {value.casefold(): value for value in values}
    labels = next((pair for pair in BINARY_LABEL_PAIRS if by_casefold.keys() <= set(pair)), ())
    return [by_casefold.get(label, label) for label in labels]


def _get_event_spellings(event: str) -> set[str]:
    """Return `event` casefolded, with any equivalent spelling: True and 1 are equal in Python."""
    folded = event.casefold()
    equivalents = ({word, str(int(truth))} for word, truth in BOOLEANS_BY_TEXT.items())
    return next((spellings for spellings in equivalents if folded in spellings), {folded})
