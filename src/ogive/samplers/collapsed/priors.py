"""Priors encoded for the kernels: one numeric row each, with the address of its compiled density."""

import inspect
from functools import cache
from typing import Any

import numpy as np
from numba import carray, float64, types

from ogive.bijectors.constraints import Constraint, Real
from ogive.numerics import Array
from ogive.numerics.jit import FunctionPointer, compile_routine, compile_scalar
from ogive.numerics.simd import LANE_COUNT, Lanes, exp, load_lanes, log, select_if_positive, store_lanes
from ogive.priors import ScalarPrior

# The columns of a row. The prior's three arguments come first, and its limits are on the sampler's scale.
ADDRESS, LOW, HIGH, SIGN, ORIGIN, INVERSE_RANGE = range(3, 9)
ROW_SIZE = 9

_DENSITIES = FunctionPointer(types.CPointer(float64), float64, float64, float64)
_call_density = _DENSITIES.call
LOG_KERNEL: Any = None
ARGUMENT_COUNT = 0


def _evaluate_in_place(pointer: Any, a: float, b: float, c: float) -> None:
    values = carray(pointer, LANE_COUNT)
    for lane in range(LANE_COUNT):
        values[lane] = LOG_KERNEL(values[lane], *(a, b, c)[:ARGUMENT_COUNT])[0]


@cache
def _compile_density(log_kernel: Any, argument_count: int) -> int:
    # The source keys the disk cache.
    inlined = compile_scalar(log_kernel, SOURCE=inspect.getsource(log_kernel))
    return _DENSITIES.compile_to_address(
        _evaluate_in_place, LOG_KERNEL=inlined, ARGUMENT_COUNT=argument_count
    )


def encode_prior(prior: ScalarPrior, constraint: Constraint | None = None, sign: float = 1.0) -> list[float]:
    """The sampler's coordinate is the inverse of `constraint`: the value, its log, or its log odds."""
    constraint, arguments, limits = constraint or Real(), prior.kernel_arguments, np.array(prior.limits)
    ends = np.array([constraint.lower, constraint.upper])
    is_inside = (limits > ends[0]) & (limits < ends[1])
    links = np.array([-np.inf, np.inf])
    links[is_inside] = constraint.inverse(limits[is_inside])
    address = _compile_density(type(prior).log_kernel, len(arguments))  # it is exact as a float
    return [*[*arguments, 0.0, 0.0, 0.0][:3], address, *links, sign, ends[0], 1 / (ends[1] - ends[0])]


@compile_routine
def compute_log_prior(priors: Array, row: int, x: Lanes, buffer: Array) -> Lanes:
    """Return the log density of the sampler's coordinate `x`, up to a constant."""
    value, log_jacobian = x, 0 * x
    if priors[row, ORIGIN] > -np.inf:
        value, log_jacobian = exp(x), x
        if priors[row, INVERSE_RANGE]:
            divisor = 1 + priors[row, INVERSE_RANGE] * value
            value, log_jacobian = value / divisor, x - 2 * log(divisor)
        value += priors[row, ORIGIN]
    store_lanes(buffer, 0, value)
    _call_density(int(priors[row, ADDRESS]), (buffer.ctypes, priors[row, 0], priors[row, 1], priors[row, 2]))
    density = priors[row, SIGN] * (load_lanes(buffer, 0) + log_jacobian)
    return select_if_positive(
        priors[row, LOW] - x, -np.inf, select_if_positive(x - priors[row, HIGH], -np.inf, density)
    )
