"""The outcome column's description, and its numeric encoding."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ogive.errors import OgiveError
from ogive.numerics import Array
from ogive.text import format_list, quote_value


class Response(NamedTuple):
    """Each row's outcome data. A field that applies to no row is empty, as `value` is for new rows."""

    value: Array
    trials: Array
    interval_lower: Array = np.empty(0)  # with `interval_upper`, inclusive limits that differ if censored
    interval_upper: Array = np.empty(0)
    lower_bound: Array = np.empty(0)  # with `upper_bound`, the truncation bounds
    upper_bound: Array = np.empty(0)
    error: Array = np.empty(0)  # its known standard error
    cause: Array = np.empty(0)  # of an event, as an index in `Family.causes`
    stratum: Array = np.empty(0)  # its index in `Family.strata`, or a higher one for a new stratum

    def select_rows(self, rows: Any) -> Response:
        return Response(*(part[rows] if len(part) else part for part in self))

    @property
    def censored(self) -> np.ndarray:
        return (
            self.interval_lower < self.interval_upper
            if len(self.interval_lower)
            else np.zeros(len(self.value), bool)
        )

    @property
    def is_limited(self) -> bool:
        return bool(len(self.interval_lower) or len(self.lower_bound))

    def drop_limits(self) -> Response:
        return Response(self.value, self.trials, error=self.error, stratum=self.stratum)

    def drop_outcome(self) -> Response:
        """Return only what is known of a new row."""
        return Response(np.empty(0), self.trials, stratum=self.stratum)


class ValidationRule(NamedTuple):
    """A family's requirement on the outcome, and the rows that violate it."""

    is_violated: Any  # a boolean for each row
    requirement: str
    remedy: str = ""


def evaluate_positivity_rule(response: Response, remedy: str) -> ValidationRule:
    """`remedy` is given only for uncensored zeros, as it cannot correct the other violations."""
    is_negative, is_zero = response.value < 0, response.value == 0
    if is_negative.any():
        return ValidationRule(is_negative, "must be above zero")
    if (is_censored_zero := is_zero & response.censored).any():
        limit_remedy = " A left-censored row holds its upper limit, such as the time of the first visit."
        return ValidationRule(is_censored_zero, "must be above zero", limit_remedy)
    return ValidationRule(is_zero, "must be above zero", remedy)


def to_half_open(minimum: Array, maximum: Array, discrete: bool) -> tuple[Array, Array]:
    """Convert the interval [`minimum`, `maximum`] to one (low, high] that holds the same outcomes."""
    if discrete:
        return np.where(minimum > 0, np.ceil(minimum) - 1, -np.inf), np.floor(maximum)
    return np.where(minimum == 0, -1e-300, minimum), maximum  # zero itself may have a probability


class Limits(NamedTuple):
    """The censoring and truncation that the formula declares."""

    censored: bool = False
    truncated: bool = False
    two_sided: bool = False  # whether an interval or the bounds can have two finite ends
    has_intervals: bool = False  # whether a row can be censored otherwise than on the right


@dataclass(frozen=True)
class Outcome:
    """A description of the outcome column and the user's options, which a family validates and encodes."""

    name: str
    source: str  # the name as a formula must spell it
    values: tuple[str, ...] | None  # the distinct values, if they are few
    numeric: bool
    ordered: bool  # whether `values` are in an order that the user gave, or that of numbers
    has_trials: bool
    event: str | None
    locate_value: Callable[[str], str]  # describes the location of a value's first occurrence
    advice: str = ""  # appended to errors about non-numeric values
    causes: tuple[str, ...] = ()  # of the events, if there are competing ones

    def require_numbers(self, family: str) -> None:
        if self.event is not None:
            advice = " In Surv(), compare the status with that value, as in Surv(time, status == 1)."
            raise OgiveError(
                f"event= belongs to family='bernoulli', not {quote_value(family)}."
                + advice * (family in ("cox", "weibull"))
            )
        if not self.numeric:
            values = self.values or ("",)
            raise OgiveError(
                f"The {family} family needs numbers, but {quote_value(self.name)} holds "
                f"{format_list(values)}: {quote_value(values[-1])} is in "
                f"{self.locate_value(values[-1])}.{self.advice}"
            )
