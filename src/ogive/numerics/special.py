"""Special functions without branches or library calls, so that LLVM vectorises the loops that use them."""

import math
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.polynomial import chebyshev
from scipy.special import erfcx

from ogive.numerics.jit import compile_scalar

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_ROUNDING_CONSTANT = 1.5 * 2.0**52 + 1023  # adding it leaves a rounded, biased exponent in the low bits
_TWO_TO_52_BITS = 0x4330000000000000
_ONE_BITS = 0x3FF0000000000000
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_TAIL_PIVOT = 5.0
_STIRLING_SHIFT = 8  # Stirling's series is accurate to 1e-14 for arguments of at least this


def _compute_tail_interpolant(t: Any) -> Any:
    x = _TAIL_PIVOT * (1 + t) / (1 - t)
    return 0.5 * erfcx(x / math.sqrt(2)) * (x + _TAIL_PIVOT)


_EXP = tuple(1 / math.factorial(k) for k in range(12))
_ATANH = tuple(2 / (2 * k + 1) for k in range(9))
_TAIL = tuple(chebyshev.cheb2poly(chebyshev.chebinterpolate(_compute_tail_interpolant, 19)).tolist())
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)
_STIRLING_SLOPE = tuple(-(2 * k + 1) * term for k, term in enumerate(_STIRLING))
_TRIGAMMA = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66)


def emit_bitcast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


@intrinsic
def _to_bits(typing_context: Any, value: Any = None) -> Any:
    return types.int64(types.float64), emit_bitcast


@intrinsic
def _from_bits(typing_context: Any, bits: Any = None) -> Any:
    return types.float64(types.int64), emit_bitcast


@intrinsic
def evaluate_polynomial(typing_context: Any, coefficients: Any = None, x: Any = None) -> Any:
    """Estrin's scheme for a tuple of coefficients, lowest first.

    It is emitted as straight-line code: a loop here can stop the caller's loop from being vectorised.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        terms, power, fused = cgutils.unpack_tuple(builder, arguments[0]), arguments[1], ["contract"]
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            joined = [
                builder.fadd(low, builder.fmul(high, power, flags=fused), flags=fused) for low, high in pairs
            ]
            terms, power = joined + terms[2 * len(joined) :], builder.fmul(power, power)
        return terms[0]

    return x(coefficients, x), emit


@compile_scalar
def exp(x: float) -> float:
    """Accurate to 1e-14. It is zero below -708 and infinite above 709."""
    rounded = x * (1 / math.log(2)) + _ROUNDING_CONSTANT
    power = rounded - _ROUNDING_CONSTANT
    value = evaluate_polynomial(_EXP, x - power * _LN2_HIGH - power * _LN2_LOW) * _from_bits(
        _to_bits(rounded) << 52
    )
    value = 0.0 if x < -708.0 else value
    return math.inf if x > 709.0 else value


@compile_scalar
def log_with_excess(x: float, excess: float) -> float:
    """The log of a positive, finite `x`. `excess` is x - 1 without rounding, for use where x is near 1."""
    biased = (_to_bits(x) + (_ONE_BITS - _ROOT_HALF_BITS)) >> 52 & 0x7FF
    power = _from_bits(biased | _TWO_TO_52_BITS) - (2.0**52 + 1023)
    fraction = excess if power == 0 else _from_bits(_to_bits(x) - (biased << 52) + _ONE_BITS) - 1
    ratio = fraction / (2 + fraction)
    return power * math.log(2) + ratio * evaluate_polynomial(_ATANH, ratio * ratio)


@compile_scalar
def _handle_log_limits(x: float, logarithm: float) -> float:
    logarithm = -math.inf if x < 2.3e-308 else logarithm
    return logarithm if x < math.inf else x


@compile_scalar
def log(x: float) -> float:
    """The log of x, which must not be negative."""
    return _handle_log_limits(x, log_with_excess(x, x - 1))


@compile_scalar
def log1p(x: float) -> float:
    return _handle_log_limits(1 + x, log_with_excess(1 + x, x))


@compile_scalar
def one_minus_exp(x: float) -> float:
    """1 - exp(-x) for x of 0 or more."""
    series = x * (1 - x * (1 / 2 - x * (1 / 6 - x * (1 / 24 - x * (1 / 120 - x * (1 / 720))))))
    return series if x < 0.02 else 1 - exp(-x)


@compile_scalar
def scaled_normal_tail(x: float) -> float:
    """P(Z > x) exp(x²/2) for x >= 0, which neither underflows nor loses precision."""
    inverse = 1 / (x + _TAIL_PIVOT)
    return inverse * evaluate_polynomial(_TAIL, 1 - 2 * _TAIL_PIVOT * inverse)


@compile_scalar
def normal_cdf(x: float) -> float:
    tail = scaled_normal_tail(abs(x)) * exp(-0.5 * x * x)
    return tail if x < 0 else 1 - tail


@compile_scalar
def _compute_stirling_terms(x: float) -> tuple[float, float, float, float]:
    """For z = x + 8: Stirling's correction and its slope; Γ(z) / (Γ(x) z⁸) and the slope of log Γ(z)/Γ(x)."""
    inverse = 1 / (x + _STIRLING_SHIFT)
    square = inverse * inverse
    # The factors x to x + 7 pair off from the ends: x(x + 7) plus 0, 6, 10 and 12.
    outer = x * inverse * ((x + 7) * inverse)
    inner = outer + 12 * square
    ends, middle = outer * inner, (outer + 6 * square) * (outer + 10 * square)
    product = ends * middle
    slope = (2 * x + 7) * inverse * inverse * ((outer + inner) * middle + 2 * (outer + 8 * square) * ends)
    correction = inverse * evaluate_polynomial(_STIRLING, square)
    return correction, square * evaluate_polynomial(_STIRLING_SLOPE, square), product, slope / product


@compile_scalar
def log_rising_factorial(x: float, steps: float) -> tuple[float, float]:
    """log Γ(x + steps) - log Γ(x) and its slope in x, with no cancellation when x is huge."""
    low, low_slope, low_product, low_sum = _compute_stirling_terms(x)
    high, high_slope, high_product, high_sum = _compute_stirling_terms(x + steps)
    z = x + _STIRLING_SHIFT
    growth = log1p(steps / z)
    value = (x + steps - 0.5) * growth + steps * (log(z) - 1) + high - low - log(high_product / low_product)
    slope = growth + 0.5 * steps / (z * (z + steps)) + high_slope - low_slope - high_sum + low_sum
    return value, slope


@compile_scalar
def log_gamma(x: float) -> tuple[float, float]:
    """log Γ(x), and its derivative."""
    correction, derivative, product, shift_sum = _compute_stirling_terms(x)
    z = x + _STIRLING_SHIFT
    logarithm = log(z)
    value = (x - 0.5) * logarithm - z + LOG_ROOT_TWO_PI + correction - log(product)
    return value, logarithm - 0.5 / z + derivative - shift_sum


@compile_scalar
def trigamma(x: float) -> float:
    inverse = 1 / (x + _STIRLING_SHIFT)
    total = inverse * (1 + inverse / 2 + inverse**2 * evaluate_polynomial(_TRIGAMMA, inverse**2))
    for k in range(_STIRLING_SHIFT):
        total += 1 / ((x + k) ** 2 + 1e-300)
    return total


@compile_scalar
def log_complement(x: float) -> float:
    """log(1 - exp(x)), accurate both near 0 and for very negative x. It is -inf for x >= 0."""
    probability, complement = exp(x), one_minus_exp(-x)
    return _handle_log_limits(complement, log_with_excess(complement, -probability))


@compile_scalar
def softplus(x: float) -> tuple[float, float]:
    """log(1 + exp(x)), and its derivative, the logistic function."""
    small = exp(-abs(x))
    return (x if x > 0 else 0.0) + log_with_excess(1 + small, small), (1.0 if x > 0 else small) / (1 + small)
