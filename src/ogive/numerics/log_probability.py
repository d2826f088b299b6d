"""Arithmetic on log probabilities, with forward propagation of their derivatives."""

from ogive.numerics.jit import compile_scalar
from ogive.numerics.special import exp, log_complement, one_minus_exp
from ogive.numerics.tuples import add_scaled, scale_tuple

# A log probability, its gradient in some parameters, and its curvature (minus the second derivative) in the
# first of them.
LogProbability = tuple[float, tuple[float, ...], float]


@compile_scalar
def multiply_probabilities(left: LogProbability, right: LogProbability) -> LogProbability:
    return left[0] + right[0], add_scaled(left[1], 1.0, right[1]), left[2] + right[2]


@compile_scalar
def divide_probabilities(left: LogProbability, right: LogProbability) -> LogProbability:
    return left[0] - right[0], add_scaled(left[1], -1.0, right[1]), left[2] - right[2]


@compile_scalar
def complement_probability(probability: LogProbability) -> LogProbability:
    value, gradient, curvature = probability
    odds = exp(value) / one_minus_exp(-value)
    slopes = scale_tuple(-odds, gradient)
    curvature = slopes[0] * (slopes[0] - gradient[0]) - odds * curvature if odds > 0 else 0.0
    return log_complement(value), slopes, curvature


@compile_scalar
def subtract_probabilities(larger: LogProbability, smaller: LogProbability) -> LogProbability:
    return multiply_probabilities(larger, complement_probability(divide_probabilities(smaller, larger)))
