"""The columns of gp(x), which interpolate a Gaussian process between its values at knots.

The coefficients are those values, so their prior is the exact covariance at any length. Only the variance
that the interpolation leaves at the rows is omitted. Times the rows' information, it bounds the divergence
from the exact posterior: Burt, Rasmussen and van der Wilk (2019), "Rates of convergence for sparse
variational Gaussian process regression".
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cho_solve

from ogive.formula.sites import Sites, compute_squared_distances
from ogive.formula.surface_basis import split_points
from ogive.numerics import Array

MAX_PROCESS_KNOT_COUNT = 300  # every proposal inverts the knots' covariance
MAX_KERNEL_LENGTH_COUNT = 16
# The nugget of the knots' correlation matrix: below this range its inverse is mostly rounding error.
MIN_JITTER, MAX_JITTER = 1e-11, 1e-4
JITTER_FRACTION = 0.2  # of the tolerated residual variance
MAX_RESIDUAL_THRESHOLD = 0.25  # so that even a coarse basis returns to the prior far from its knots
MIN_EXPONENT = -100.0  # a smaller correlation could lead to subnormal numbers, which are slow


def compute_correlations(squared_distances: Array, length: Array | float) -> Array:
    """Return the squared exponential kernel."""
    exponents = squared_distances * (-0.5 / np.square(length))
    return np.exp(np.maximum(exponents, MIN_EXPONENT, out=exponents), out=exponents)


class MixtureKernel(NamedTuple):
    """The correlation function, averaged over a distribution of the length."""

    lengths: Array
    probabilities: Array

    def evaluate(self, knots: Array, points: Array) -> Array:
        squares = compute_squared_distances(knots, points)
        return np.tensordot(self.probabilities, compute_correlations(squares, self.lengths[:, None, None]), 1)


@dataclass(frozen=True)
class ProcessBasis:
    """The best linear predictor of the process from the `knots`, under the `kernel`."""

    knots: Array  # (coordinate, knot)
    kernel: MixtureKernel
    jitter: float

    @classmethod
    def from_sites(
        cls, sites: Sites, kernel: MixtureKernel, tolerance: float, max_count: int
    ) -> ProcessBasis:
        """Add the worst predicted site as a knot until the mean residual variance is below `tolerance`."""
        jitter = float(np.clip(JITTER_FRACTION * tolerance, MIN_JITTER, MAX_JITTER))
        tolerance, probabilities = max(tolerance, 2 * jitter), sites.weight / sites.weight.sum()
        residuals, pivots = np.ones(len(probabilities)), list[int]()
        factor = np.empty((min(max_count, len(residuals)), len(residuals)))
        while len(pivots) < len(factor) and (len(pivots) < 2 or residuals @ probabilities > tolerance):
            pivot, count = int(np.argmax(residuals)), len(pivots)
            covariances = kernel.evaluate(sites.points[:, [pivot]], sites.points)[0]
            factor[count] = covariances - factor[:count, pivot] @ factor[:count]
            factor[count] /= np.sqrt(max(residuals[pivot], 0) + jitter)
            residuals -= factor[count] ** 2
            pivots.append(pivot)
        # Rounding to this step adds a residual variance well below the jitter.
        step = kernel.lengths.min() * np.sqrt(jitter)
        return cls(Sites(sites.points[:, pivots], sites.weight[pivots]).round_points(step), kernel, jitter)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> ProcessBasis:
        knots, kernel = (np.array(state[key], dtype=float) for key in ("knots", "kernel"))
        if knots.shape[1] > MAX_PROCESS_KNOT_COUNT or kernel.shape[1] > MAX_KERNEL_LENGTH_COUNT:
            raise ValueError(f"it is beyond the limit of {MAX_PROCESS_KNOT_COUNT} knots")
        if not (kernel[0].min() > 0 and 0 < state["jitter"] < 1 and 0 < state["threshold"] < 1):
            raise ValueError("a length, its jitter or its threshold is out of range")
        return cls(knots, MixtureKernel(*kernel), float(state["jitter"]))

    def to_state(self, sites: Sites) -> dict[str, Any]:
        """`threshold` is the residual variance above which a point is outside the region of the `sites`."""
        largest = self.compute_residual_variances(self.evaluate_columns(sites.points)).max()
        return {
            "knots": self.knots.tolist(),
            "kernel": np.array(self.kernel).tolist(),
            "jitter": self.jitter,
            "threshold": float(np.clip(2 * largest, 10 * self.jitter, MAX_RESIDUAL_THRESHOLD)),
        }

    def __len__(self) -> int:
        return self.knots.shape[1]

    @cached_property
    def _root(self) -> Array:
        return np.linalg.cholesky(self._compute_knot_covariance(self.kernel))

    def _compute_knot_covariance(self, kernel: MixtureKernel) -> Array:
        return kernel.evaluate(self.knots, self.knots) + self.jitter * np.eye(len(self))

    def evaluate_columns(self, points: Array) -> Array:
        covariances = (self.kernel.evaluate(self.knots, part) for part in split_points(points))
        return np.hstack([cho_solve((self._root, True), each, check_finite=False) for each in covariances])

    def compute_residual_variances(self, columns: Array) -> Array:
        """Return the fraction of the variance under `kernel` that each point's `columns` omit."""
        return 1 - np.hstack([np.square(self._root.T @ part).sum(axis=0) for part in split_points(columns)])

    def compute_error(self, sites: Sites, kernel: MixtureKernel) -> float:
        """Return the mean squared error of the interpolation at `sites`, if the process has `kernel`."""
        columns = self.evaluate_columns(sites.points)
        excess = self._compute_knot_covariance(kernel) @ columns - 2 * kernel.evaluate(
            self.knots, sites.points
        )
        return float(np.average(1 + (columns * excess).sum(axis=0), weights=sites.weight))


def build_uniform_basis(sites: Sites, count: int) -> ProcessBasis:
    """Return at most `count` knots that cover the `sites` evenly, for a length that is not yet known."""
    cells = sites.merge_neighbours(count)
    spacing = cells.spacing * (len(cells.weight) / count) ** (1 / len(sites.points))
    # The longer component makes the interpolation of a smooth process accurate too.
    kernel = MixtureKernel(spacing * np.array([1.0, 4.0]), np.array([0.05, 0.95]))
    return ProcessBasis.from_sites(sites, kernel, 1e-7, count)
