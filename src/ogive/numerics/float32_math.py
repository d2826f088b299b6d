"""The logistic and normal CDFs in single precision, factored so that many rows need only one log.

They fill twice as many vector lanes as `special`, with shorter polynomials. Every constant is a float32, as
any other type would promote the arithmetic to double precision.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy import float32, int32
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from ogive.numerics.jit import compile_scalar
from ogive.numerics.special import emit_bitcast, evaluate_polynomial

UNIT_ROUNDOFF = 2.0**-24
# The error in each log CDF is at most MAX_ERROR_ROUNDOFFS * UNIT_ROUNDOFF * (|value| + LOG_ERROR_OFFSET).
LOG_ERROR_OFFSET, MAX_ERROR_ROUNDOFFS = 0.15, 12

_ZERO, _HALF, _ONE = float32(0), float32(0.5), float32(1)
_LOG_TWO, _INVERSE_LOG_TWO = float32(math.log(2)), float32(1 / math.log(2))
_NORMAL_DENSITY_AT_ZERO = float32(1 / math.sqrt(2 * math.pi))
_ROUNDING_CONSTANT = float32(1.5 * 2**23 + 127)  # adding it leaves a rounded, biased exponent in the low bits
_MIN_EXPONENT = float32(-44)  # in base 2. Smaller slopes would produce slow subnormal numbers
_ROOT_HALF_BITS = int(float32(math.sqrt(0.5)).view(int32))
_PIVOT = float32(3)  # of the normal tail: where its polynomial needs the fewest terms


def _fit_polynomial(function: Callable[[Any], Any], degree: int, low: float, high: float) -> tuple[Any, ...]:
    series = Chebyshev.interpolate(function, degree, domain=(low, high))
    return tuple(series.convert(kind=Polynomial).coef.astype(float32))


def _compute_tail_interpolant(t: Any) -> Any:
    x = _PIVOT * (1 + t) / (1 - t)
    return 0.5 * erfcx(x / math.sqrt(2)) * (x + _PIVOT)


_EXP2 = _fit_polynomial(np.exp2, 5, -0.5, 0.5)
_LOG1P = _fit_polynomial(lambda x: np.log1p(x) / x, 7, math.sqrt(0.5) - 1, math.sqrt(2) - 1)
_TAIL = _fit_polynomial(_compute_tail_interpolant, 10, -1, 1)


@intrinsic
def _to_bits(typing_context: Any, value: Any = None) -> Any:
    return types.int32(types.float32), emit_bitcast


@intrinsic
def _from_bits(typing_context: Any, bits: Any = None) -> Any:
    return types.float32(types.int32), emit_bitcast


@compile_scalar
def _compute_negative_exp(x: Any) -> Any:
    """exp(-x) for x of 0 or more."""
    power = -x * _INVERSE_LOG_TWO
    power = _MIN_EXPONENT if power < _MIN_EXPONENT else power
    rounded = power + _ROUNDING_CONSTANT
    return evaluate_polynomial(_EXP2, power - (rounded - _ROUNDING_CONSTANT)) * _from_bits(
        int32(_to_bits(rounded) << 23)
    )


@compile_scalar
def log(x: Any) -> Any:
    power = int32(int32(_to_bits(x) - _ROOT_HALF_BITS) >> 23)
    excess = _from_bits(int32(_to_bits(x) - int32(power << 23))) - _ONE
    return float32(power) * _LOG_TWO + excess * evaluate_polynomial(_LOG1P, excess)


# A CDF is numerator / denominator * exp(-exponent). Each function returns those three and its log's slope.


@compile_scalar
def factor_logistic(x: Any) -> tuple[Any, Any, Any, Any]:
    small, is_positive = _compute_negative_exp(abs(x)), x > _ZERO
    return _ONE, _ONE + small, _ZERO if is_positive else -x, (small if is_positive else _ONE) / (_ONE + small)


@compile_scalar
def factor_normal_cdf(x: Any) -> tuple[Any, Any, Any, Any]:
    inverse, is_positive, exponent = _ONE / (abs(x) + _PIVOT), x > _ZERO, _HALF * x * x
    scaled, gaussian = (
        inverse * evaluate_polynomial(_TAIL, (abs(x) - _PIVOT) * inverse),
        _compute_negative_exp(exponent),
    )
    mass = _ONE - scaled * gaussian if is_positive else scaled
    return (
        mass,
        _ONE,
        _ZERO if is_positive else exponent,
        _NORMAL_DENSITY_AT_ZERO * (gaussian if is_positive else _ONE) / mass,
    )


# The slope of a log CDF is at most |value| plus this.
SLOPE_BOUND_OFFSETS = {factor_logistic: 0.0, factor_normal_cdf: 0.15}
