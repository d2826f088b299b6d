"""The independence sampler's proposal."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from ogive.numerics import MAX_NARROW_COLUMN_COUNT, Array, Integers, compute_squared_norms
from ogive.samplers.base import AffineTransform, Geometry, Target

# Defensive proposals (Hesterberg, 1995): the fraction stretched along each long tail, and along all.
DEFENSIVE_FRACTION, MAX_DEFENSIVE_FRACTION = 0.05, 0.15
DEFENSIVE_SCALE = 4.0  # so that they reach 8 sds as often as the others reach 2
MAX_GUIDING_ERROR = 3.0  # in log density. The actual error is usually a small fraction of its bound
NEGLIGIBLE_LOG_WEIGHT = 3.0  # below the median: such a proposal is seldom accepted


class ProposalBatch(NamedTuple):
    """Proposals in standardised coordinates. `log_weight` is accurate to `error_bound`."""

    standardised: Array
    log_proposal: Array
    log_weight: Array
    error_bound: Array

    def select_proposals(self, indices: Integers) -> ProposalBatch:
        return ProposalBatch(
            take_points(self.standardised, indices), *(field.take(indices) for field in self[1:])
        )


def take_points(points: Array, indices: Integers) -> Array:
    """Return the rows of `points` at `indices`, in the same memory order."""
    return points.T.take(indices, axis=1).T if points.flags.f_contiguous else points.take(indices, axis=0)


@dataclass(frozen=True)
class Proposal:
    """Student's t with unit covariance in the leading standardised coordinates, and normal in the rest.

    A few draws are stretched along one of the `geometry`'s long tails.

    A skewed proposal selects a draw or its reflection in proportion to their densities, which gives it
    the posterior's asymmetry: Pozza, Durante and Szabo (2024), "Skew-symmetric approximations of
    posterior distributions".
    """

    affine: AffineTransform
    df: float
    geometry: Geometry
    is_skewed: bool = False

    def draw_batch(self, target: Target, rng: np.random.Generator, count: int) -> ProposalBatch:
        if not self.is_skewed:
            return self.compute_weights(target, self.draw_points(rng, count))
        return self.select_from_pairs(
            self.compute_weights(target, self.draw_points(rng, count), mirrored=True), rng
        )

    def draw_points(self, rng: np.random.Generator, count: int) -> Array:
        size = len(self.affine.centre)
        standardised = (
            rng.standard_normal((size, count)).T
            if size <= MAX_NARROW_COLUMN_COUNT
            else rng.standard_normal((count, size))
        )
        leading = standardised[:, : self.affine.dense_count]
        leading *= np.sqrt((self.df - 2) / rng.chisquare(self.df, count))[:, None]
        if len(self._tail_axes):
            stretched = np.flatnonzero(rng.random(count) < self._defensive_fraction)
            axes = self._tail_axes[rng.integers(len(self._tail_axes), size=len(stretched))]
            leading[stretched] += (
                (DEFENSIVE_SCALE - 1) * (leading[stretched] * axes).sum(axis=1, keepdims=True) * axes
            )
        return standardised

    def compute_log_density(self, z: Array) -> Array:
        """Return the log density in standardised coordinates, before any skewing."""
        size = self.affine.dense_count
        value = self.compute_t_log_density(z[:, :size], self.df)
        return value - 0.5 * compute_squared_norms(z[:, size:]) if z.shape[1] > size else value

    def compute_t_log_density(self, leading: Array, df: Any, width: Any = 1.0) -> Array:
        """The t is scaled by `width`. Column vectors of `df` and `width` give one output row per entry."""
        size, squared_scale = self.affine.dense_count, (df - 2) * width**2
        power, distance = (df + size) / 2, squared_scale + compute_squared_norms(leading)
        value = gammaln(power) - gammaln(df / 2) + df / 2 * np.log(squared_scale) - power * np.log(distance)
        if len(self._tail_axes):
            changes = (DEFENSIVE_SCALE**-2 - 1) * (self._tail_axes @ leading.T) ** 2
            # The stretched densities, relative to the unstretched one.
            relative = sum(np.exp(np.minimum(-power * np.log1p(row / distance), 700)) for row in changes)
            value += np.log(
                1
                - self._defensive_fraction
                + self._defensive_fraction / DEFENSIVE_SCALE * relative / len(self._tail_axes)
            )
        return value

    @property
    def _defensive_fraction(self) -> float:
        return min(DEFENSIVE_FRACTION * len(self._tail_axes), MAX_DEFENSIVE_FRACTION)

    @cached_property
    def _tail_axes(self) -> Array:
        axes = self.geometry.long_tails @ self.affine.covariance_root.T
        return axes / np.sqrt(compute_squared_norms(axes))[:, None]

    @property
    def covariance(self) -> Array:
        """The covariance of the leading coordinates."""
        stretching = self._defensive_fraction * (DEFENSIVE_SCALE**2 - 1) / max(len(self._tail_axes), 1)
        return np.eye(self.affine.dense_count) + stretching * self._tail_axes.T @ self._tail_axes

    def compute_weights(self, target: Target, z: Array, mirrored: bool = False) -> ProposalBatch:
        """Return the draws with their log weights, followed by their reflections if `mirrored`."""
        log_proposal = self.compute_log_density(z)
        if mirrored:
            z, log_proposal = (np.concatenate([z, -z]), np.concatenate([log_proposal] * 2))
        points = self.affine.to_points_by_column(z)
        values, error_bound = target.estimate_log_density(points)
        if mirrored and error_bound.max() > MAX_GUIDING_ERROR:
            # These weights guide the pilot and the choice within a pair, so a low estimate would hide a tail.
            log_weights = np.fmax(values - log_proposal, -np.inf)
            is_relevant = ~(log_weights + error_bound < np.median(log_weights) - NEGLIGIBLE_LOG_WEIGHT)
            for evaluate in (
                partial(target.estimate_log_density, is_refinement=True),
                partial(Target.estimate_log_density, target),
            ):
                is_imprecise = is_relevant & (error_bound > MAX_GUIDING_ERROR)
                if len(indices := np.flatnonzero(is_imprecise)):
                    values[indices], error_bound[indices] = evaluate(points[indices])
        return ProposalBatch(z, log_proposal, np.fmax(values - log_proposal, -np.inf), error_bound)

    @staticmethod
    def select_from_pairs(pairs: ProposalBatch, rng: np.random.Generator) -> ProposalBatch:
        first, second = pairs.log_weight.reshape(2, -1)
        # Clipping keeps both members possible, in case the weights are inaccurate estimates.
        probability = 1 / (1 + np.exp(np.fmin(np.fmax(second - first, -6), 6)))
        flipped = rng.random(len(first)) > probability
        selected = pairs.select_proposals(np.arange(len(first)) + len(first) * flipped)
        tilt = np.log(2 * np.abs(probability - flipped))
        return selected._replace(
            log_proposal=selected.log_proposal + tilt, log_weight=selected.log_weight - tilt
        )
