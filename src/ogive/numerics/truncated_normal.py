"""Truncated normal draws by the inverse CDF, on the log scale for accuracy far into a tail."""

import math

import numpy as np
from numpy.polynomial.polynomial import polyfit
from scipy.special import ndtri_exp

from ogive.numerics import Array
from ogive.numerics.jit import compile_kernel, compile_scalar
from ogive.numerics.special import (
    LOG_ROOT_TWO_PI,
    evaluate_polynomial,
    exp,
    log_with_excess,
    scaled_normal_tail,
)

# With r = sqrt(-2 log p), the initial estimate of the quantile is r minus a polynomial in 1 / sqrt(r).
_NODES = np.linspace(0.01, (2 * math.log(2)) ** -0.25, 60)
_INITIAL_ESTIMATE_COEFFICIENTS = tuple(polyfit(_NODES, _NODES**-2 + ndtri_exp(-0.5 * _NODES**-4), 7).tolist())


@compile_scalar
def log_cdf(x: float) -> float:
    scaled = scaled_normal_tail(abs(x))
    tail = scaled * exp(-0.5 * x * x)
    value = log_with_excess(1 - tail if x > 0 else scaled, -tail if x > 0 else scaled - 1)
    return value if x > 0 else value - 0.5 * x * x


@compile_scalar
def _compute_upper_quantile(log_tail: float) -> float:
    """Solve log P(Z > x) = `log_tail` for x >= 0, by an initial estimate and one step of Halley's method."""
    radius = math.sqrt(-2 * log_tail)
    x = abs(radius - evaluate_polynomial(_INITIAL_ESTIMATE_COEFFICIENTS, 1 / math.sqrt(radius)))
    scaled = scaled_normal_tail(x)
    mills = scaled * math.exp(LOG_ROOT_TWO_PI)
    residual = log_with_excess(scaled, scaled - 1) - 0.5 * x * x - log_tail
    return x + residual * mills / (1 + 0.5 * residual * (1 - x * mills))


@compile_kernel
def compute_truncated_normal_quantiles(
    lower: Array, upper: Array, uniforms: Array, bounded_below: bool, out: Array
) -> None:
    """Write to `out` the quantiles at `uniforms` (overwritten) of a standard normal in (`lower`, `upper`).

    Reflect limits that both lie far above zero first. Short loops allow instruction-level parallelism.
    """
    if bounded_below:
        for i in range(len(out)):
            below = exp(log_cdf(lower[i] if lower[i] > -1e100 else -1e100) - log_cdf(upper[i]))
            uniforms[i] += (1 - uniforms[i]) * below
    for i in range(len(out)):
        # The log of the smaller of the probabilities below and above the draw, and which of them it is.
        x, uniform = upper[i], uniforms[i]
        scaled = scaled_normal_tail(abs(x))
        tail = scaled * exp(-0.5 * x * x)
        below = uniform * (1 - tail if x > 0 else scaled)
        is_high = below > 0.5
        out[i] = (1 - uniform + uniform * tail if is_high else below) + 1e-300
        uniforms[i] = 1.0 if is_high else -1.0
    for i in range(len(out)):
        out[i] = log_with_excess(out[i], out[i] - 1) - (0.0 if upper[i] > 0 else 0.5 * upper[i] ** 2)
    for i in range(len(out)):
        out[i] = uniforms[i] * _compute_upper_quantile(out[i])
