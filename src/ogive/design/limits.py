"""Each row's censoring interval, truncation bounds and known standard error."""

import numpy as np

from ogive.design.status import INTERVAL, LEFT, RIGHT, compute_kinds, get_status
from ogive.errors import OgiveError
from ogive.families import Family, Response
from ogive.formula.expression import States
from ogive.formula.left_side import LeftSide
from ogive.numerics import Array, Integers
from ogive.tables.cases import Cases
from ogive.text import format_list, quote_value

MIN_STANDARD_ERROR = 1e-100  # the precision of a smaller one overflows in sums of squares


def apply_limits(
    left: LeftSide, response: Response, cases: Cases, states: States, family: Family
) -> Response:
    """Add the limits in `left` to the response, and validate it. An interval's value is a closed end."""
    y = response.value
    if get_status(left):
        lower_end, upper_end = compute_intervals(left, y, compute_kinds(left, cases, states), cases, states)
        lower_end, upper_end = _open_ends(lower_end, upper_end, family.get_support())
        y = np.where((lower_end == -np.inf) & (upper_end < np.inf), upper_end, y)
        response = response._replace(value=y, interval_lower=lower_end, interval_upper=upper_end)
    left.outcome.check_finite(cases, y)
    if left.lower_bound or left.upper_bound:
        lower, upper = compute_truncation_bounds(left, cases, states)
        if left.start:
            requirement = (
                f"must be after {quote_value(left.start.label)}, the start of the row's time at risk"
            )
            remedy = " If both were on one day, add half a day to the end." * bool((y >= lower).all())
            cases.reject_rows(y <= lower, left.outcome.label, y, requirement, remedy)
        is_within = (lower <= y) & (y <= upper) & (lower < upper)
        cases.reject_rows(~is_within, left.outcome.label, y, "must lie within the bounds of trunc()")
        response = response._replace(lower_bound=lower, upper_bound=upper)
    if left.cause and family.causes:
        codes = left.cause.evaluate_labels(cases, states).recode(family.causes).codes
        is_unknown = (codes >= len(family.causes)) & ~response.censored
        requirement = f"must be one of the fitted causes ({format_list(family.causes)}), or censored"
        cases.reject_rows(
            is_unknown, left.cause.label, left.cause.evaluate_labels(cases, states), requirement
        )
        response = response._replace(cause=codes * ~response.censored * 1.0)
    if left.error:
        error = np.array(left.error.evaluate_finite_numbers(cases, states))
        requirement = "is a standard error, so it must be above zero"
        cases.reject_rows(error < MIN_STANDARD_ERROR, left.error.label, error, requirement)
        response = response._replace(error=error)
    return response


def compute_intervals(
    left: LeftSide, y: Array, kinds: Integers, cases: Cases, states: States
) -> tuple[Array, Array]:
    """Return the lower and upper end of each row's outcome. They are equal if it is uncensored."""
    lower_end, upper_end = np.where(kinds == LEFT, -np.inf, y), np.where(kinds == RIGHT, np.inf, y)
    if not (is_interval := kinds == INTERVAL).any():
        return lower_end, upper_end
    if left.interval_end is None:
        raise OgiveError(
            "Rows that are censored to an interval, which 2 or 'interval' marks, need its upper end: "
            "cens(kind, upper). If 1 marks the censored rows and 2 the events, write Surv(time, status)."
        )
    ends = left.interval_end.restore_open_ends(
        left.interval_end.evaluate_numbers(cases, states), cases, np.inf
    )
    y = np.where(is_interval, left.outcome.restore_open_ends(y, cases, -np.inf), y)
    lower_end = np.where(kinds == LEFT, -np.inf, y)
    requirement = f"must be a number of at least {quote_value(left.outcome.label)}"
    cases.reject_rows(is_interval & ~(y <= ends), left.interval_end.label, ends, requirement)
    return lower_end, np.where(is_interval, ends, upper_end)


def find_uninformative_rows(
    left: LeftSide, kinds: Integers, cases: Cases, states: States, support: tuple[float, float]
) -> np.ndarray:
    """Return a mask of the censored rows whose interval covers every possible outcome."""
    intervals = compute_intervals(left, left.outcome.evaluate_numbers(cases, states), kinds, cases, states)
    (lower_end, upper_end), (lower, upper) = (
        _open_ends(*intervals, support),
        compute_truncation_bounds(left, cases, states),
    )
    # A recorded value outside the bounds is not covered here, so that `apply_limits` rejects it.
    covers_upper = (upper_end == np.inf) | (upper_end == upper) | ((kinds == INTERVAL) & (upper_end > upper))
    return (
        (lower_end < upper_end)
        & (lower < upper)
        & ((lower_end == -np.inf) | (lower_end == lower))
        & covers_upper
    )


def _open_ends(lower_end: Array, upper_end: Array, support: tuple[float, float]) -> tuple[Array, Array]:
    """Replace a censored row's end that is an end of the `support` with an infinite one."""
    is_censored = lower_end < upper_end
    return (
        np.where(is_censored & (lower_end == support[0]), -np.inf, lower_end),
        np.where(is_censored & (upper_end == support[1]), np.inf, upper_end),
    )


def compute_truncation_bounds(left: LeftSide, cases: Cases, states: States) -> tuple[Array, Array]:
    lower, upper = (
        np.full(len(cases), default) if bound is None else np.array(bound.evaluate_numbers(cases, states))
        for bound, default in ((left.lower_bound, -np.inf), (left.upper_bound, np.inf))
    )
    return lower, upper
