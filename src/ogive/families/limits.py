"""Censoring and truncation, for any family that has a `tail_function`.

That takes (parameters, y, upper) and returns log P(outcome > y) if `upper`, or else log P(outcome <= y), with
the derivatives of a row function; y is transformed. A censored row's likelihood is the probability of its
interval, and a truncated row's is divided by that of its bounds.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ogive.families.kernels import FloatTuple, RowKernel, RowValues
from ogive.families.outcome import Response, to_half_open
from ogive.numerics import Array
from ogive.numerics.jit import compile_scalar
from ogive.numerics.log_probability import divide_probabilities, subtract_probabilities
from ogive.numerics.tuples import scale_tuple

MIN_LOG_TRUNCATION_PROBABILITY = -1e10  # below it, dividing by the probability leaves only rounding error

# Placeholders for the globals that specialise the templates.
ROW: Any = None
TAIL: Any = None
INTERVAL: Any = None
CENSORED = TRUNCATED = TWO_SIDED = False


def build_limit_columns(response: Response, discrete: bool, transform: Callable[[Array], Array]) -> Array:
    """Return the last four response parts: the censoring interval (empty if exact) and truncation bounds."""

    def transform_interval(minimum: Array, maximum: Array) -> Array:
        low, high = map(transform, to_half_open(minimum, maximum, discrete))
        return np.array([np.fmax(low, -np.inf), np.fmin(high, np.inf)])  # a negative limit has no log

    columns = np.zeros((4, len(response.value)))
    if len(response.interval_lower):
        columns[:2] = transform_interval(response.interval_lower, response.interval_upper)
    if len(response.lower_bound):
        columns[2:] = transform_interval(response.lower_bound, response.upper_bound)
        columns[:2] = columns[:2].clip(*columns[2:])
    columns[:2, ~response.censored] = 0
    return columns


def _evaluate_interval(parameters: FloatTuple, low: float, high: float) -> RowValues:
    """log P(low < outcome <= high)."""
    upper = low > -math.inf
    log_tail = TAIL(parameters, low if upper else high, upper)
    if TWO_SIDED and upper and high < math.inf:
        if log_tail[0] > -math.log(2):  # work in whichever tail is smaller
            return subtract_probabilities(TAIL(parameters, high, False), TAIL(parameters, low, False))
        return subtract_probabilities(log_tail, TAIL(parameters, high, True))
    return log_tail if upper or high < math.inf else (0.0, scale_tuple(0.0, parameters), 0.0)


def _evaluate_row(parameters: FloatTuple, response: FloatTuple) -> RowValues:
    low, high, lower_bound, upper_bound = response[-4:]
    term = INTERVAL(parameters, low, high) if CENSORED and low < high else ROW(parameters, response[:-4])
    if TRUNCATED:
        normaliser = INTERVAL(parameters, lower_bound, upper_bound)
        value, gradient, curvature = divide_probabilities(term, normaliser)
        return value if normaliser[0] > MIN_LOG_TRUNCATION_PROBABILITY else -math.inf, gradient, curvature
    return term


@cache
def build_limited_kernel(
    base: RowKernel, tail: Any, censored: bool, truncated: bool, two_sided: bool
) -> RowKernel:
    interval = compile_scalar(_evaluate_interval, TAIL=tail, TWO_SIDED=two_sided)
    row = compile_scalar(
        _evaluate_row, ROW=base.row_function, INTERVAL=interval, CENSORED=censored, TRUNCATED=truncated
    )
    return base._replace(row_function=row, response_size=base.response_size + 4)


def _evaluate_tail_row(parameters: FloatTuple, response: FloatTuple) -> RowValues:
    return TAIL(parameters, response[0], response[1] > 0)


@cache
def get_tail_kernel(tail: Any) -> RowKernel:
    """Its response is y, and 1 for the upper tail."""
    return RowKernel(compile_scalar(_evaluate_tail_row, TAIL=tail), (), 2)
