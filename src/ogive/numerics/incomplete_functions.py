"""The logs of the regularised incomplete gamma and beta functions, accurate far into either tail.

Each sums the smaller tail, by a series or continued fraction of Abramowitz and Stegun (1964), 6.5 and 26.5.
The derivatives in the shapes are summed along with it, as in Moore (1982), "Derivatives of the incomplete
gamma integral".
"""

import math

from ogive.numerics.jit import compile_scalar
from ogive.numerics.log_probability import LogProbability, complement_probability
from ogive.numerics.special import log, log_gamma, log_rising_factorial, log_with_excess

MAX_TERM_COUNT = 200_000  # a few times the square root of the parameters are needed
VALUE_TOLERANCE = 4e-15  # with a smaller one, rounding could prevent convergence
# At an integer shape a continued fraction terminates, but its derivative needs up to this many terms.
MAX_DERIVATIVE_TERM_COUNT, DERIVATIVE_TOLERANCE = 100, 1e-11
TINY = 1e-300


@compile_scalar
def _has_converged(k: int, factor: float, slope: float) -> bool:
    return not (
        abs(factor - 1) > VALUE_TOLERANCE
        or (k < MAX_DERIVATIVE_TERM_COUNT and abs(slope) > DERIVATIVE_TOLERANCE)
    )


@compile_scalar
def _sum_gamma_series(shape: float, x: float, d_shape: float) -> tuple[float, float]:
    """Return the sum of the series, and the derivative of its log."""
    term = total = 1 / shape
    rate, change = -term, -term * term
    for k in range(1, MAX_TERM_COUNT):
        inverse = 1 / (shape + k)
        term, rate = term * (x * inverse), rate - inverse
        total, change = total + term, change + rate * term
        if not term > VALUE_TOLERANCE * total:
            break
    return total, d_shape * change / total


@compile_scalar
def _evaluate_gamma_fraction(shape: float, x: float, d_shape: float) -> tuple[float, float]:
    """Return the continued fraction by Lentz's method, and its log derivative. Rates are log derivatives."""
    c_inverse, d = TINY, 1 / (x + 1 - shape)
    c_rate, d_rate = 0.0, d_shape * d
    total, slope = d, d_rate
    for k in range(1, MAX_TERM_COUNT):
        numerator, denominator = k * (shape - k), x + 1 - shape + 2 * k
        c_change = (k * d_shape - numerator * c_rate) * c_inverse - d_shape
        d_change = (k * d_shape + numerator * d_rate) * d - d_shape
        c, d = denominator + numerator * c_inverse, 1 / (denominator + numerator * d)
        c_inverse = 1 / c
        c_rate, d_rate = c_change * c_inverse, -d_change * d
        total, slope = total * (c * d), slope + (c_rate + d_rate)
        if _has_converged(k, c * d, c_rate + d_rate):
            break
    return total, slope


@compile_scalar
def compute_log_gamma_tail(shape: float, x: float, upper: bool, d_shape: float) -> LogProbability:
    """log P(X > x) if `upper`, or else log P(X <= x), for a gamma variable with rate 1.

    The gradient is in log x, and in a parameter with respect to which `shape` has derivative `d_shape`.
    """
    (logarithm, digamma), log_x = log_gamma(shape), log(x)
    if not 0 < x < math.inf:
        return 0.0 if upper == (x <= 0) else -math.inf, (0.0, 0.0), 0.0
    above = x >= shape + 1
    total, slope = (
        _evaluate_gamma_fraction(shape, x, d_shape) if above else _sum_gamma_series(shape, x, d_shape)
    )
    value, d_x = shape * log_x - x - logarithm + log(total), (-1 if above else 1) / total
    smaller = value, (d_x, d_shape * (log_x - digamma) + slope), d_x * (d_x - shape + x)
    return smaller if upper == above else complement_probability(smaller)


@compile_scalar
def _advance_lentz_state(
    state: tuple, numerator: float, change: float
) -> tuple[float, float, float, float, float]:
    """Return the next c, 1 / c, d and the log derivatives of c and d, for a partial denominator of 1."""
    _, c_inverse, d, c_rate, d_rate = state
    c_change, d_change = (change - numerator * c_rate) * c_inverse, (change + numerator * d_rate) * d
    c, d = 1 + numerator * c_inverse, 1 / (1 + numerator * d)
    c_inverse = 1 / c
    return c, c_inverse, d, c_change * c_inverse, -d_change * d


@compile_scalar
def _evaluate_beta_fraction(
    a: float, b: float, x: float, y: float, d_a: float, d_b: float
) -> tuple[float, float]:
    """Return the continued fraction, and the derivative of its log."""
    total = 1 / (y - (b - 1) * x / (a + 1))
    slope = total * x * (d_b - (b - 1) * d_a / (a + 1)) / (a + 1)
    odd = 1.0, 1.0, total, 0.0, slope
    for k in range(1, MAX_TERM_COUNT):
        middle = a + 2 * k
        inverse = 1 / ((middle - 1) * middle)
        term = k * (b - k) * x * inverse
        even = _advance_lentz_state(odd, term, (k * x * d_b - term * d_a * (2 * middle - 1)) * inverse)
        inverse = 1 / (middle * (middle + 1))
        term, change = -(a + k) * (a + b + k) * x * inverse, d_a * (a + b + k) + (a + k) * (d_a + d_b)
        odd = _advance_lentz_state(even, term, -(x * change + term * d_a * (2 * middle + 1)) * inverse)
        total *= even[0] * even[2] * odd[0] * odd[2]
        slope += (even[3] + even[4]) + (odd[3] + odd[4])
        if _has_converged(k, odd[0] * odd[2], odd[3] + odd[4]):
            break
    return total, slope


@compile_scalar
def compute_log_beta_tail(
    a: float, b: float, x: float, y: float, upper: bool, d_a: float, d_b: float
) -> LogProbability:
    """log P(X > x) if `upper`, or else log P(X <= x), for a beta variable. `y` is 1 - x without rounding.

    The gradient is in logit(x), and in a parameter for which the shapes have derivatives `d_a` and `d_b`.
    """
    # The log of the beta function, with no cancellation if one shape is huge.
    small, large, d_small, d_large = (a, b, d_a, d_b) if a < b else (b, a, d_b, d_a)
    gamma_small, rising = log_gamma(small), log_rising_factorial(large, small)
    d_log_beta = d_small * (gamma_small[1] - log_gamma(a + b)[1]) - d_large * rising[1]
    if not (x > 0 and y > 0):
        return 0.0 if upper == (x <= 0) else -math.inf, (0.0, 0.0), 0.0
    above = x * (b + 1) > y * (a + 1)
    if above:
        a, b, x, y, d_a, d_b = b, a, y, x, d_b, d_a
    total, slope = _evaluate_beta_fraction(a, b, x, y, d_a, d_b)
    log_x, log_y, d_x = log_with_excess(x, -y), log_with_excess(y, -x), a / total
    value = a * log_x + b * log_y - (gamma_small[0] - rising[0]) - log(d_x)
    d_shapes = d_a * (log_x - 1 / a) + d_b * log_y - d_log_beta + slope
    smaller = value, (-d_x if above else d_x, d_shapes), d_x * (d_x - a * y + b * x)
    return smaller if upper == above else complement_probability(smaller)
