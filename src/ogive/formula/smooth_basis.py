"""The penalised columns of s(x): cubic splines whose roughness is the sum of their coefficients' squares.

Wood (2017), "Generalized additive models", sections 5.3 and 5.8. A curve is given by its values at the
knots, and its roughness is the integral of its squared second derivative.
"""

from typing import Any

import numpy as np

from ogive.formula.weighted_values import WeightedValues
from ogive.numerics import Array

MIN_KNOT_SPACING = 1e-9  # closer values, relative to the range, are merged to limit rounding error


def select_knots(data: WeightedValues, max_count: int, period: float | None) -> Array:
    """Return at most `max_count` knots, at evenly spaced quantiles of the distinct values."""
    span, values = period or data.high - data.low, data.find_distinct_values()
    if period:
        values = np.sort(np.append(_wrap_periodic(values, data.low, period), data.low + period))
    values = values[np.append(True, np.diff(values) > MIN_KNOT_SPACING * span)]
    is_cyclic = bool(period)  # the last quantile then repeats the first knot
    knots = np.quantile(values, np.linspace(0, 1, min(max_count + is_cyclic, len(values))))
    return knots[: len(knots) - is_cyclic]


def learn_basis(data: WeightedValues, knots: Array, period: float | None) -> dict[str, Any]:
    """Return the state of a basis that is orthogonal over the fitted rows, also to the unpenalised terms.

    The columns' mean squares sum to 1, so the coefficients' sd is the curve's typical distance from a line.
    """
    breakpoints = np.append(knots, knots[0] + period) if period else knots
    position = (breakpoints - breakpoints[0]) / (breakpoints[-1] - breakpoints[0])
    values = _compute_unit_roughness_basis(np.diff(position), cyclic=bool(period))

    def compute_columns(x: Array) -> Array:
        return np.vstack(
            [
                (x - breakpoints[0]) / (breakpoints[-1] - breakpoints[0]),
                evaluate_splines(x, knots, values, period),
            ]
        )

    moments = data.compute_moments(compute_columns)
    line, curves = moments.root[:, 0], moments.root[:, 1:]
    slopes = np.zeros(values.shape[1]) if period else line @ curves / (line @ line)
    values = values - moments.mean[1:] - np.outer(position[: len(knots)] - moments.mean[0], slopes)
    _, singular_values, right_vectors = np.linalg.svd(curves - np.outer(line, slopes))
    values = values @ right_vectors.T * np.sqrt(moments.count) / np.linalg.norm(singular_values)
    signs = np.where(values[0] + values[1] / 2 < 0, -1, 1)  # the SVD's signs are arbitrary
    return {"knots": knots.tolist(), "values": (values * signs).tolist(), "period": period}


def evaluate_splines(x: Array, knots: Array, values: Array, period: float | None) -> Array:
    """Map (knot, curve) `values` to shape (curve, row). Extrapolation is periodic or linear."""
    if period:
        x, knots = _wrap_periodic(x, knots[0], period), np.append(knots, knots[0] + period)
    position, breakpoints = ((array - knots[0]) / (knots[-1] - knots[0]) for array in (x, knots))
    widths = np.diff(breakpoints)
    differences, band = _build_continuity_matrices(widths, cyclic=bool(period))
    curvatures = np.linalg.solve(band, differences @ values)
    if period:
        values, curvatures = (np.vstack([array, array[0]]) for array in (values, curvatures))
    else:
        curvatures = np.pad(curvatures, ((1, 1), (0, 0)))

    left = np.clip(np.searchsorted(breakpoints, position) - 1, 0, len(widths) - 1)
    width, rows = widths[left], np.arange(len(x))
    fraction = (position - breakpoints[left]) / width
    weights = np.zeros((2, len(breakpoints), len(x)))
    for knot, linear_weight in (left, 1 - fraction), (left + 1, fraction):
        clipped = np.clip(linear_weight, 0, 1)
        weights[0, knot, rows] = linear_weight
        weights[1, knot, rows] = (
            (clipped * clipped * (3 * linear_weight - 2 * clipped) - linear_weight) * width**2 / 6
        )
    return np.vstack([values, curvatures]).T @ weights.reshape(2 * len(breakpoints), len(x))


def _wrap_periodic(x: Array, start: float, period: float) -> Array:
    return start + (x - start) % period


def _build_continuity_matrices(widths: Array, cyclic: bool) -> tuple[Array, Array]:
    """Return D and B: slopes are continuous at the inner knots if D @ values = B @ second derivatives."""
    identity = np.eye(len(widths) + (not cyclic))
    starts, stops = identity[: len(widths)], np.roll(identity, -1, axis=0)[: len(widths)]
    steps, sums = stops - starts, stops + starts
    differences = -(steps.T / widths) @ steps
    band = (sums.T * widths) @ sums / 4 + (steps.T * widths) @ steps / 12
    return (differences, band) if cyclic else (differences[1:-1], band[1:-1, 1:-1])


def _compute_unit_roughness_basis(widths: Array, cyclic: bool) -> Array:
    """Return the (knot, curve) values of curves whose second derivatives are orthonormal."""
    differences, band = _build_continuity_matrices(widths, cyclic)
    _, singular_values, right_vectors = np.linalg.svd(np.linalg.solve(np.linalg.cholesky(band), differences))
    rank = len(widths) - 1
    return right_vectors[:rank].T / singular_values[:rank]
