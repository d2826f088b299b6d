"""A mixture of Gaussians in a few dimensions, fitted by expectation-maximisation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ogive.numerics import Array, Integers, compute_squared_norms

EM_ITERATION_COUNT = 12  # a proposal needs no convergence
PRIOR_COUNT = 4.0  # pseudo-points in each component, with the pooled covariance, so that none is singular


@dataclass(frozen=True)
class GaussianMixture:
    """Component k is `means[k] + roots[k] @ z`, for standard normal z. Points are (point, coordinate)."""

    weights: Array
    means: Array
    roots: Array  # lower triangular

    @classmethod
    def from_sample(cls, points: Array, component_count: int, rng: np.random.Generator) -> GaussianMixture:
        """Start from the seeds of k-means++ (Arthur and Vassilvitskii, 2007), which favour the tails."""
        distances = [compute_squared_norms(points - points.mean(axis=0))]
        for _ in range(component_count - 1):
            totals = np.min(distances, axis=0).cumsum()
            seed = points[totals.searchsorted(totals[-1] * rng.random())]
            distances.append(compute_squared_norms(points - seed))
        mixture = cls._from_responsibilities(points, np.eye(component_count)[:, np.argmin(distances, axis=0)])
        for _ in range(EM_ITERATION_COUNT):
            mixture = cls._from_responsibilities(points, mixture.compute_responsibilities(points))
        return mixture

    @classmethod
    def _from_responsibilities(cls, points: Array, responsibilities: Array) -> GaussianMixture:
        counts = responsibilities.sum(axis=1) + 1e-9
        means = responsibilities @ points / counts[:, None]
        deviations = np.ascontiguousarray(points.T) - means[:, :, None]
        scatter = (deviations * responsibilities[:, None]) @ deviations.mT
        pooled = scatter.sum(axis=0) / len(points)
        pooled += 1e-9 * (1 + pooled.trace()) * np.eye(len(pooled))
        counts += PRIOR_COUNT
        covariances = (scatter + PRIOR_COUNT * pooled) / counts[:, None, None]
        return cls(counts / counts.sum(), means, np.linalg.cholesky(covariances))

    @property
    def dimension(self) -> int:
        return self.means.shape[1]

    @cached_property
    def inverse_roots(self) -> Array:
        return np.linalg.inv(self.roots)

    def compute_responsibilities(self, points: Array) -> Array:
        """Return the (component, point) probabilities of each point's component."""
        return self._evaluate_points(points)[1]

    def draw_labels(self, points: Array, rng: np.random.Generator) -> Integers:
        """Draw each point's component, given the point."""
        return (self.compute_responsibilities(points).cumsum(axis=0)[:-1] < rng.random(len(points))).sum(
            axis=0
        )

    def compute_gradient(self, points: Array) -> tuple[Array, Array]:
        """Return the log density, up to a constant, and its gradient."""
        value, responsibilities, z = self._evaluate_points(points)
        return value, -(self.inverse_roots.mT @ (z * responsibilities[:, None])).sum(axis=0).T

    def draw_t_points(self, count: int, df: float, rng: np.random.Generator) -> Array:
        """Draw from the mixture with Student's t in place of each Gaussian."""
        labels = rng.choice(len(self.weights), count, p=self.weights)
        z = rng.standard_normal((count, self.dimension)) * np.sqrt(df / rng.chisquare(df, (count, 1)))
        return self.means[labels] + np.matvec(self.roots[labels], z)

    def compute_t_log_density(self, points: Array, df: float) -> Array:
        """Return the log density of `draw_t_points`, up to a constant."""
        drops = (df + self.dimension) / 2 * np.log1p(self._standardise_points(points)[1] / df)
        return np.logaddexp.reduce(self._log_peaks - drops)

    @cached_property
    def _log_peaks(self) -> Array:
        return (np.log(self.weights) - np.log(self.roots.diagonal(0, 1, 2)).sum(axis=1))[:, None]

    def _standardise_points(self, points: Array) -> tuple[Array, Array]:
        """Return z, with shape (component, coordinate, point), and its squared norms."""
        z = self.inverse_roots @ (np.ascontiguousarray(points.T) - self.means[:, :, None])
        return z, np.einsum("kcp,kcp->kp", z, z)

    def _evaluate_points(self, points: Array) -> tuple[Array, Array, Array]:
        """Return the log density, the (component, point) responsibilities, and z."""
        z, squares = self._standardise_points(points)
        logs = self._log_peaks - squares / 2
        ratios = np.exp(np.maximum(logs - (largest := logs.max(axis=0)), -100))  # subnormal numbers are slow
        return largest + np.log(total := ratios.sum(axis=0)), ratios / total, z
