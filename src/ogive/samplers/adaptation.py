"""Adaptation of the step sizes and the affine transform of Hamiltonian Monte Carlo."""

import math
from dataclasses import dataclass

import numpy as np

from ogive.numerics import Array
from ogive.samplers.base import AffineTransform, Target

ADAPTATION_GAIN = 0.25  # from 0.1 to 0.6 the cost is the same within 10%
MAX_LOG_CHANGE = 0.25  # in the log step size: letting it grow by 0.7 costs 15% more
HALF_STEP_PROBABILITY = 0.1  # of half the step size; with 0, the worst case costs a third more
PRIOR_DRAW_COUNT = 10  # pseudo-draws from the previous transform; with 0, the worst case costs 40% more


@dataclass
class StepSize:
    """A step size adapted toward an acceptance rate. Averaging over many chains reduces the noise."""

    size: float
    target_rate: float

    def draw_step_count(self, time: float, rng: np.random.Generator) -> int:
        """Return the step count for `time`, sometimes doubled so that chains can leave high curvature."""
        return math.ceil(time / self.size * (2 if rng.random() < HALF_STEP_PROBABILITY else 1))

    def adapt_size(self, errors: Array, mask: np.ndarray | slice = slice(None)) -> None:
        errors = np.fmin(np.abs(errors[mask]), np.inf)
        if len(errors):
            # By detailed balance this averages to the acceptance rate, and it is less noisy.
            rejection_rate = 1 - np.mean(2 / (1 + np.exp(errors)))
            change = ADAPTATION_GAIN * math.log((1 - self.target_rate) / max(rejection_rate, 1e-3))
            self.size = float(
                np.clip(self.size * math.exp(np.clip(change, -MAX_LOG_CHANGE, MAX_LOG_CHANGE)), 1e-4, 2)
            )

    def reduce_step_size(self) -> None:
        self.size, self.target_rate = self.size / 2, 1 - (1 - self.target_rate) / 4


def draw_starts(target: Target, affine: AffineTransform, count: int, rng: np.random.Generator) -> Array:
    """Return draws from `affine`, shrunk toward its centre until their log density is typical."""
    position = rng.standard_normal((count, len(affine.centre)))
    min_value = target.compute_log_density(affine.centre[None])[0] - position.shape[1] - 3
    for _ in range(30):
        is_low = ~(target.compute_log_density(affine.to_points(position)) > min_value)
        if not is_low.any():
            break
        position[is_low] *= 0.6
    return affine.to_points(position)


def refit_affine(affine: AffineTransform, positions: Array, gradients: Array) -> AffineTransform:
    """Return a transform fitted to a sample, which is given in the standardised coordinates of `affine`.

    The geometric mean of the positions' covariance and the gradients' precision is exact for a Gaussian
    from few draws, as in nutpie. It is too narrow near a steep drop in the log density, so directions
    in which the sample variance exceeds its sampling error are then widened.
    """
    count, dimension = len(positions), affine.dense_count
    leading = positions[:, :dimension] - positions[:, :dimension].mean(axis=0)
    forces = gradients[:, :dimension] - gradients[:, :dimension].mean(axis=0)
    covariance, information = (
        (x.T @ x + PRIOR_DRAW_COUNT * np.eye(dimension)) / (count + PRIOR_DRAW_COUNT)
        for x in (leading, forces)
    )
    covariance_root = compute_geometric_mean_root(covariance, information)
    standardised = leading @ np.linalg.inv(covariance_root)
    values, vectors = np.linalg.eigh(standardised.T @ standardised / count)
    max_eigenvalue = (1 + math.sqrt(2 * dimension / count)) ** 2
    widths = np.sqrt(np.where(values > max_eigenvalue, values - (max_eigenvalue - 1) / 2, 1.0))
    return affine.compose_with(positions.mean(axis=0), (vectors * widths).T @ covariance_root)


def compute_geometric_mean_root(covariance: Array, information: Array) -> Array:
    """Return R such that R'R is the geometric mean of `covariance` and the inverse of `information`."""
    root = _compute_matrix_power(covariance, 0.5)
    return _compute_matrix_power(root @ information @ root, -0.25) @ root


def _compute_matrix_power(matrix: Array, power: float) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-14 * values[-1]) ** power) @ vectors.T
