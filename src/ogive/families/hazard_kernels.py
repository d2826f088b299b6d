"""The compiled parts of a proportional hazards model, whose baseline `baseline_hazard` describes.

A row has up to three times: its own, its entry, and the end of the interval that holds its event. Each time
has a segment of the baseline, and a distance into that segment. The response is those segments' indices into
the constants, and then `RESPONSE_SIZE` parts: the three distances, the cause (0 if censored), and 1 if the
event lies in the interval. The parameters are each cause's predictor, and then `SEGMENT_SIZE` constants for
each time and cause.
"""

from functools import cache
from typing import Any

import numpy as np

from ogive.families.kernels import FloatTuple, RowKernel, RowValues
from ogive.numerics import Array
from ogive.numerics.jit import compile_kernel, compile_scalar
from ogive.numerics.special import evaluate_polynomial, exp, log
from ogive.numerics.tuples import add_scaled, gather_elements

# The cumulative hazard at a segment's start, its scale, the log of that, and its power. The scale's part of
# a gradient is counted in its log's.
SEGMENT_SIZE = 4
RESPONSE_SIZE = 5
SERIES_LIMIT = 0.03  # below it six terms are exact to 1e-12, and above it so is the closed form
_EXPREL = (1.0, 1 / 2, 1 / 6, 1 / 24, 1 / 120, 1 / 720)
_EXPREL_SLOPE = (1 / 2, 1 / 3, 1 / 8, 1 / 30, 1 / 144, 1 / 840)

# Placeholders for the globals that specialise the templates.
CAUSES: Any = None
EARLIER_CAUSES: Any = None
OWN_CAUSE: Any = None
CAUSE_CODE = 1.0
PARAMETER_INDICES = GRADIENT_INDICES = (0,)
HAS_ENTRY = HAS_INTERVALS = False

# A cause's terms of the log-likelihood, and its hazard in the row's interval, each with its derivatives.
type CauseValues = tuple[RowValues, tuple[float, FloatTuple, float]]


@compile_scalar
def compute_exprel(x: float) -> float:
    """(exp(x) - 1) / x."""
    return evaluate_polynomial(_EXPREL, x) if abs(x) < SERIES_LIMIT else (exp(x) - 1) / x


@compile_scalar
def differentiate_exprel(x: float) -> float:
    return (
        evaluate_polynomial(_EXPREL_SLOPE, x) if abs(x) < SERIES_LIMIT else (exp(x) - compute_exprel(x)) / x
    )


@compile_scalar
def _accumulate_hazard(segment: FloatTuple, distance: float) -> tuple[float, FloatTuple]:
    """Return the cumulative baseline hazard, and its gradient in the `segment`."""
    cumulative, scale, _, power = segment
    part = scale * distance * compute_exprel(power * distance)
    return cumulative + part, (1.0, 0.0, part, scale * distance**2 * differentiate_exprel(power * distance))


def _evaluate_cause(parameters: FloatTuple, response: FloatTuple) -> CauseValues:
    own = gather_elements(parameters, (), PARAMETER_INDICES)
    distance, entry_distance, end_distance, cause, is_interval = response[-5:]
    eta, rate, zeros = own[0], exp(own[0]), (0.0, 0.0, 0.0, 0.0)
    at_time, by_time = _accumulate_hazard(own[1:5], distance)
    at_entry, by_entry = _accumulate_hazard(own[5:9], entry_distance) if HAS_ENTRY else (0.0, zeros)
    at_end, by_end = _accumulate_hazard(own[9:], end_distance) if HAS_INTERVALS else (0.0, zeros)
    exposure, is_event = rate * (at_time - at_entry), 1.0 if cause == CAUSE_CODE else 0.0
    is_exact, gap, inverse_gap, log_event = is_event, 0.0, 0.0, own[3] + own[4] * distance
    if HAS_INTERVALS:
        is_exact = is_event * (1 - is_interval)
        gap = max(at_end - at_time, 0.0) if is_interval > 0 else 0.0
        inverse_gap = 1 / gap if is_event * is_interval > 0 else 0.0
        log_event = log(gap) if is_interval > 0 else log_event
    gradient = (
        (is_event - exposure,)  # noqa: RUF005
        + add_scaled((0.0, 0.0, is_exact, is_exact * distance), -rate - inverse_gap, by_time)
        + add_scaled(zeros, rate, by_entry)
        + add_scaled(zeros, inverse_gap, by_end)
    )
    by_gap = (
        (rate * gap,)  # noqa: RUF005
        + add_scaled(zeros, -rate * is_interval, by_time)
        + zeros
        + add_scaled(zeros, rate * is_interval, by_end)
    )
    value = (eta + log_event if is_event > 0 else 0.0) - exposure
    return (value, gradient, exposure), (rate * gap, by_gap, rate * gap)


def _add_cause(parameters: FloatTuple, response: FloatTuple) -> CauseValues:
    """Sum the values and join the gradients. The curvatures are those of the first cause."""
    (terms, gap), (own, own_gap) = EARLIER_CAUSES(parameters, response), OWN_CAUSE(parameters, response)
    return (terms[0] + own[0], terms[1] + own[1], terms[2]), (
        gap[0] + own_gap[0],
        gap[1] + own_gap[1],
        gap[2],
    )


def _evaluate_row(parameters: FloatTuple, response: FloatTuple) -> RowValues:
    """An interval's probability is split among the causes in proportion to their hazards in it."""
    (value, gradient, curvature), (gap, by_gap, first_gap) = CAUSES(parameters, response)
    if HAS_INTERVALS:
        fraction = compute_exprel(-gap)  # the interval's probability, over its hazard
        slope = -differentiate_exprel(-gap) / fraction
        second = 1 / 12 if gap < SERIES_LIMIT else (1 - exp(-gap) / fraction**2) / gap**2
        value, gradient = value + log(fraction), add_scaled(gradient, slope, by_gap)
        curvature -= first_gap * (slope + second * first_gap)
    return value, gather_elements(gradient, (), GRADIENT_INDICES), curvature


@cache
def build_hazard_kernel(cause_count: int, has_entry: bool, has_intervals: bool) -> RowKernel:
    flags, index_count = (
        {"HAS_ENTRY": has_entry, "HAS_INTERVALS": has_intervals},
        1 + has_entry + has_intervals,
    )
    size = cause_count * (1 + index_count * SEGMENT_SIZE)
    # For each cause, the parameters of its predictor and three times. An absent time repeats the first.
    segments = np.arange(cause_count, size).reshape(index_count, cause_count, SEGMENT_SIZE)
    times = segments[[0, int(has_entry), has_intervals * (index_count - 1)]]
    indices = np.column_stack([np.arange(cause_count), *times])
    causes = None
    for code, own_indices in enumerate(indices.tolist(), 1):
        own = compile_scalar(
            _evaluate_cause, PARAMETER_INDICES=tuple(own_indices), CAUSE_CODE=float(code), **flags
        )
        causes = compile_scalar(_add_cause, EARLIER_CAUSES=causes, OWN_CAUSE=own) if causes else own
    first_positions = tuple(np.unique(indices, return_index=True)[1].tolist())
    row = compile_scalar(_evaluate_row, CAUSES=causes, GRADIENT_INDICES=first_positions, **flags)
    mask = tuple(k < cause_count for k in range(size))
    return RowKernel(row, mask, index_count + RESPONSE_SIZE, index_count)


@compile_kernel
def integrate_survival(
    rates: Array, increments: Array, measures: Array, survivals: Array, average: Array, out: Array
) -> None:
    """Add each row's survival, integrated against each measure, to the (measure, row, draw) array `out`.

    The (cause, row, draw) `rates` multiply the (cause, piece, draw) `increments` of the baseline hazards.
    Those and the (measure, piece, draw) `measures` are taken as uniform within a piece. The `survivals` are
    advanced to the end of the last piece, and `average` is a buffer.
    """
    for i in range(rates.shape[1]):
        survival = survivals[i]
        for piece in range(increments.shape[1]):
            for k in range(len(survival)):
                average[k] = 0.0
            for cause in range(len(rates)):
                for k in range(len(survival)):
                    average[k] -= rates[cause, i, k] * increments[cause, piece, k]
            for k in range(len(survival)):
                exponent = average[k]
                average[k] = survival[k] * compute_exprel(exponent)
                survival[k] *= exp(exponent)
            for j in range(len(measures)):
                for k in range(len(survival)):
                    out[j, i, k] += average[k] * measures[j, piece, k]
