"""Newton's method for the mode of a log density."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ogive.numerics import Array

FINITE_DIFFERENCE_STEP = 1e-6  # for differentiating a gradient, in coordinates of order 1
MAX_CROSSED_COORDINATES = 8  # the mixed differences of more would be over four fifths of the evaluations
MAX_CROSSED_DISTANCE = 3.0  # sds per coordinate from a maximum, beyond which they barely improve a step
MAX_PREDICTED_GAIN = 100.0  # plus |log density|: bounds the predicted gain of a step after a failed one


class QuadraticExpansion(NamedTuple):
    """A log density's value and gradient at a point, and minus its Hessian."""

    value: float
    gradient: Array
    precision: Array


class NewtonStep(NamedTuple):
    """Newton's step from `origin`. `squared_decrement` is its squared length, in standard deviations."""

    origin: Array
    displacement: Array
    squared_decrement: float
    value: float
    covariance_root: Array  # a matrix F such that F.T @ F inverts the precision

    @property
    def target(self) -> Array:
        return self.origin + self.displacement


def compute_inverse_root(precision: Array) -> Array:
    """Return F such that F.T @ F inverts `precision`, with the sign of any negative eigenvalue reversed."""
    if not precision.size:  # LAPACK rejects a matrix of order 0
        return precision
    # A diagonal entry that is negligible relative to its row would overflow the scaled matrix.
    sizes = np.abs(precision)
    scale = 1 / np.sqrt(np.maximum(sizes.diagonal(), 1e-100 * sizes.max(axis=1, initial=0)) + 1e-250)
    scaled = precision * scale * scale[:, None]
    lower, failed = lapack.dpotrf(scaled, lower=True)
    if not failed:
        return lapack.dtrtri(lower, lower=True)[0] * scale
    values, vectors = np.linalg.eigh(scaled)
    return (vectors / np.sqrt(np.maximum(np.abs(values), 1e-12))).T * scale


def generate_newton_steps(
    expand: Callable[[Array], QuadraticExpansion],
    start: Array,
    max_evaluations: int = 200,
    max_step: float = np.inf,
) -> Iterator[NewtonStep]:
    """Yield Newton steps with backtracking, until none increases the value or after `max_evaluations`
    evaluations.

    No step changes a coordinate by more than `max_step`.
    """
    point, last, step_size = start, None, 1.0
    for _ in range(max_evaluations):
        value, gradient, precision = expand(point)
        is_finite = np.isfinite(value + gradient.sum() + precision.sum())
        if is_finite and (last is None or value >= last.value - 1e-13 * abs(last.value)):
            root = compute_inverse_root(precision)
            whitened = root @ gradient
            last = NewtonStep(point, whitened @ root, float(whitened @ whitened), value, root)
            step_size = (
                max_step / max(np.abs(last.displacement).max(), max_step) if max_step < np.inf else 1.0
            )
            yield last
        elif last is None or step_size * last.squared_decrement < 1e-9:
            return
        else:
            step_size *= 0.5 if is_finite and last.value - value < 10 * last.squared_decrement else 0.1
            # Where the curvature is near zero, a step can be too long for repeated factors of 0.1 to correct.
            step_size = min(step_size, (MAX_PREDICTED_GAIN + abs(last.value)) / last.squared_decrement)
        point = last.origin + step_size * last.displacement


def maximize_by_newton(
    expand: Callable[[Array], QuadraticExpansion],
    start: Array,
    tolerance: float = 1e-2,
    max_step: float = np.inf,
) -> NewtonStep | None:
    """Return the first step with `squared_decrement` < `tolerance`, or the last; None for a bad `start`."""
    step = None
    for step in generate_newton_steps(expand, start, max_step=max_step):
        if step.squared_decrement < tolerance:
            return step
    return step and step._replace(displacement=np.zeros_like(start))


def expand_by_finite_differences(
    log_density: Callable[[Array], Array], point: Array, steps: Array, batch_size: float = np.inf
) -> QuadraticExpansion:
    """Return the expansion of a low-dimensional `log_density` at `point`.

    The mixed derivatives are set to zero with more than `MAX_CROSSED_COORDINATES` coordinates, or far from
    the maximum if they need more than `batch_size` evaluations.
    """
    size, offsets = len(point), np.diag(steps)
    first, second = np.tril_indices(size if size <= MAX_CROSSED_COORDINATES else 0, -1)
    crossed = offsets[first] + offsets[second]
    points = point + np.concatenate([np.zeros((1, size)), offsets, -offsets, crossed, -crossed])
    values = log_density(points[: 2 * size + 1] if len(points) > batch_size else points)
    forward, backward = values[1 : 2 * size + 1].reshape(2, size) - values[0]
    slopes, curvatures = (forward - backward) / 2, -(forward + backward)
    if len(values) < len(points) and np.sum(slopes**2 / np.abs(curvatures)) < MAX_CROSSED_DISTANCE**2 * size:
        values = np.append(values, log_density(points[len(values) :]))
    precision = np.diag(curvatures)
    if len(values) == len(points):
        sums = (values[0] - values[2 * size + 1 :].reshape(2, -1)).sum(axis=0)
        precision[first, second] = precision[second, first] = (
            sums - curvatures[first] - curvatures[second]
        ) / 2
    return QuadraticExpansion(values[0], slopes / steps, precision / np.outer(steps, steps))


def build_difference_points(point: Array) -> Array:
    """Return `point`, then one copy for each coordinate, which is increased by `FINITE_DIFFERENCE_STEP`."""
    return point + FINITE_DIFFERENCE_STEP * np.eye(len(point) + 1, len(point), -1)


def make_semidefinite(weights: Array) -> Array:
    """Make each row's curvature matrix positive semidefinite: clip the diagonal and shrink the rest."""
    if len(weights) == 1:
        return np.maximum(weights, 0)
    roots, unit = np.sqrt(np.maximum(weights.diagonal(), 0)), np.eye(len(weights))
    sizes = roots[:, :, None] * roots[:, None]
    between = np.nan_to_num(weights.T / sizes, posinf=0, neginf=0) * (1 - unit)
    excess = np.maximum(-np.linalg.eigvalsh(between)[:, :1, None], 1)
    return (sizes * (unit + between / excess)).T
