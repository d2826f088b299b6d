"""Maximise a regression's log-likelihood plus a normal log prior by BFGS, for any family.

The line search is the weak Wolfe search of Lewis and Overton (2013), "Nonsmooth optimization via quasi-Newton
methods". It both lengthens and shortens a step, so the first inverse Hessian need not have the right scale.
"""

import math
from typing import NamedTuple

import numpy as np

from ogive.numerics import Array, Integers
from ogive.numerics.jit import compile_kernel
from ogive.numerics.tiles import call_tile
from ogive.numerics.vectors import dot

ARMIJO_FRACTION, WOLFE_FRACTION = 1e-4, 0.9  # the usual values for a quasi-Newton method
MAX_LINE_SEARCH_TRIALS = 30  # enough to shorten a step by a factor of 1e20
MAX_FIRST_STEP = (
    2.0  # in `scales`, for a line search's first trial: a longer one can overshoot into a flat region
)
GRADIENT_TOLERANCE = (
    30.0  # in `tolerance` per scale. In a flat region the gains are small, but the gradient is not
)


class Objective(NamedTuple):
    """A point is the coefficients, then the constants of the row function."""

    tile: int  # the address of the loop that sums log-likelihoods and stores their gradients
    columns: Array  # (coefficient, row)
    predictor_indices: Integers  # of each coefficient
    offsets: Array
    response: Array
    weight: Array
    prior_precision: Array
    prior_shift: Array  # the precision times the prior mean
    scales: Array  # for each coordinate, a change that would matter even in one row


@compile_kernel
def _compute_max_ratio(vector: Array, scales: Array) -> float:
    largest = 0.0
    for j in range(len(vector)):
        largest = max(largest, abs(vector[j]) / scales[j])
    return largest


@compile_kernel
def evaluate_objective(objective: Objective, point: Array, gradient: Array) -> float:
    """Return the value at `point`, and fill `gradient`."""
    columns, size = objective.columns, len(objective.columns)
    eta, value = np.zeros(objective.offsets.shape), np.zeros(1)
    constants, d_constants = np.empty((len(point) - size, 1)), np.zeros((len(point) - size, 1))
    for j in range(size):
        predictor, coefficient = objective.predictor_indices[j], point[j]
        for i in range(eta.shape[1]):
            eta[predictor, i] += coefficient * columns[j, i]
    for j in range(size, len(point)):
        constants[j - size, 0] = point[j]
    rows = objective.offsets, objective.response, objective.weight, 0
    call_tile(objective.tile, (eta, *rows, constants, value, d_constants, eta))
    for j in range(len(point)):
        penalty = dot(objective.prior_precision[j], point)
        value[0] += point[j] * (objective.prior_shift[j] - penalty / 2)
        derivative = (
            dot(columns[j], eta[objective.predictor_indices[j]]) if j < size else d_constants[j - size, 0]
        )
        gradient[j] = derivative + objective.prior_shift[j] - penalty
    return value[0] if math.isfinite(value[0] + dot(gradient, gradient)) else -math.inf


@compile_kernel
def maximize_objective(
    objective: Objective, point: Array, first_inverse_hessian: Array, tolerance: float, max_iterations: int
) -> float:
    """Update `point` in place, until two steps in turn gain less than `tolerance`, at a small gradient."""
    size, work, inverse_hessian = len(point), np.empty((6, len(point))), first_inverse_hessian.copy()
    gradient, direction, trial, trial_gradient = work[0], work[1], work[2], work[3]
    change, scaled_change = work[4], work[5]
    value, last_gain = evaluate_objective(objective, point, gradient), math.inf
    for _ in range(max_iterations if value > -math.inf else 0):
        for j in range(size):
            direction[j] = dot(inverse_hessian[j], gradient)
        slope, low, high = dot(direction, gradient), 0.0, math.inf
        step = min(1.0, MAX_FIRST_STEP / _compute_max_ratio(direction, objective.scales))
        trial_value = trial_slope = -math.inf
        for _ in range(MAX_LINE_SEARCH_TRIALS):
            for j in range(size):
                trial[j] = point[j] + step * direction[j]
            trial_value = evaluate_objective(objective, trial, trial_gradient)
            trial_slope = dot(direction, trial_gradient)
            if not trial_value >= value + ARMIJO_FRACTION * step * slope:
                high = step
            elif trial_slope > WOLFE_FRACTION * slope:
                low = step
            else:
                break
            step = 4 * low if high == math.inf else (low + high) / 2 if low else high / 5
        else:
            return value
        gain, value = trial_value - value, trial_value
        for j in range(size):
            change[j] = gradient[j] - trial_gradient[j]
            point[j], gradient[j] = trial[j], trial_gradient[j]
            direction[j] *= step
        if max(gain, last_gain) < tolerance:
            for j in range(size):
                trial[j] = gradient[j] * objective.scales[j] ** 2
            if _compute_max_ratio(trial, objective.scales) < GRADIENT_TOLERANCE * tolerance:
                break
        last_gain, curvature = gain, step * (slope - trial_slope)
        for j in range(size):
            scaled_change[j] = dot(inverse_hessian[j], change) / curvature
        factor = (1 + dot(change, scaled_change)) / curvature
        for j in range(size):
            left, right = factor * direction[j] - scaled_change[j], direction[j]
            for k in range(size):
                inverse_hessian[j, k] += left * direction[k] - right * scaled_change[k]
    return value
