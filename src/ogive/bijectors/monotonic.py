"""A change of variables onto steps that all have one sign."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import erfcx, gammaln, log_ndtr

from ogive.bijectors.base import Bijector
from ogive.numerics import Array, Integers
from ogive.numerics.newton import FINITE_DIFFERENCE_STEP, build_difference_points

INVERSE_MARGIN = 0.1  # in widths: the size that `inverse` gives to a step of the wrong sign
MAX_INVERSE_ITERATIONS, INVERSE_TOLERANCE = 60, 1e-12  # Newton's method usually takes under 10
MIN_POSITION = -1e4  # in widths: further out, where the density is exp(-5e7), a ramp's digits cancel


class Ramps(NamedTuple):
    """The integral of the normal distribution function up to each position. It approaches max(x, 0)."""

    log_slopes: Array
    ratios: Array  # of the ramp to its slope
    hazards: Array  # the derivatives of `log_slopes`

    @classmethod
    def from_positions(cls, positions: Array) -> Ramps:
        positions = np.maximum(positions, MIN_POSITION)
        hazards = math.sqrt(2 / math.pi) / erfcx(-positions / math.sqrt(2))
        return cls(log_ndtr(positions), positions + hazards, hazards)

    @property
    def logs(self) -> Array:
        return self.log_slopes + np.log(self.ratios)


@dataclass(frozen=True)
class MonotonicSteps(Bijector):
    """Map consecutive runs of coordinates, one for each curve, to steps with the same mean and its sign.

    A step's fraction of the total is proportional to a ramp of its coordinate's deviation from that mean,
    plus the mean's size. So steps that are many `widths` above zero are linear in the coordinates, and a
    normal likelihood stays normal. As the mean crosses zero the fractions stay smooth, and every step changes
    sign. The map is singular there, so the log Jacobian is that of the fractions given the mean, with the
    constant of a Dirichlet(1) density: it is the log prior of all but one of each curve's deviations.
    """

    sizes: Integers  # by curve, the number of steps
    widths: Array  # by curve

    @cached_property
    def _curve_indices(self) -> Integers:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def _starts(self) -> Integers:
        return self.sizes.cumsum() - self.sizes

    @cached_property
    def _step_counts(self) -> Array:
        return self.sizes[self._curve_indices].astype(float)

    @cached_property
    def step_widths(self) -> Array:
        return self.widths[self._curve_indices]

    @cached_property
    def _log_constant(self) -> float:
        return float((gammaln(self.sizes) - (self.sizes - 1) * np.log(self.widths)).sum())

    def compute_means(self, values: Array) -> Array:
        """Return the mean of each element's curve."""
        return (np.add.reduceat(values, self._starts, axis=1) / self.sizes)[:, self._curve_indices]

    def compute_factors(self, free: Array) -> Array:
        """Return each step over its curve's average step."""
        return self._evaluate_curves(free)[2]

    def _compute_centres(self, means: Array) -> Array:
        """Return the mean position of a curve's ramps: a smooth absolute value of `means`, in widths."""
        return np.hypot(means / self.step_widths, 1) - 1

    def _evaluate_curves(self, free: Array) -> tuple[Array, Ramps, Array]:
        """Return the average steps, the ramps and the factors. A curve's largest position is not negative."""
        means = self.compute_means(free)
        ramps = Ramps.from_positions((free - means) / self.step_widths + self._compute_centres(means))
        heights = np.exp(ramps.log_slopes) * ramps.ratios
        return means, ramps, heights / self.compute_means(heights)

    def transform(self, free: Array) -> tuple[Array, Array]:
        means, ramps, factors = self._evaluate_curves(free)
        heights = np.exp(ramps.log_slopes) * ramps.ratios
        ratio_sums, height_sums = (np.add.reduceat(x, self._starts, axis=1) for x in (ramps.ratios, heights))
        by_curve = np.log(ratio_sums) - self.sizes * np.log(height_sums)
        return means * factors, ramps.log_slopes.sum(axis=1) + by_curve.sum(axis=1) + self._log_constant

    def pull_back(self, free: Array, gradient: Array, with_jacobian: bool = False) -> Array:
        means, ramps, factors = self._evaluate_curves(free)
        by_mean = self.compute_means(gradient * factors)
        by_position = factors / ramps.ratios * (means * (gradient - by_mean) - with_jacobian)
        if with_jacobian:
            ratio_sums = self._step_counts * self.compute_means(ramps.ratios)
            by_position += ramps.hazards + (1 - ramps.hazards * ramps.ratios) / ratio_sums
        centre_slopes = means / np.hypot(means, self.step_widths)
        return (
            by_mean + (by_position + (centre_slopes - 1) * self.compute_means(by_position)) / self.step_widths
        )

    def inverse(self, values: Array) -> Array:
        """A curve with a step that is zero or has the wrong sign is first moved inside the range."""
        means = self.compute_means(values)
        sizes, centres = np.sign(means) * values / self.step_widths, self._compute_centres(means)
        sizes = np.where(
            self.compute_means((sizes <= 0).astype(float)) > 0, np.maximum(sizes, INVERSE_MARGIN), sizes
        )
        factors = sizes / self.compute_means(sizes)
        positions, log_factors = centres * factors, np.log(factors)
        for _ in range(MAX_INVERSE_ITERATIONS):
            ramps = Ramps.from_positions(positions)
            moves = (log_factors - ramps.logs) * ramps.ratios
            moves -= ramps.ratios * self.compute_means(moves) / self.compute_means(ramps.ratios)
            positions += moves
            if not (np.abs(moves) > INVERSE_TOLERANCE * (1 + centres)).any():
                break
        return means + (positions - centres) * self.step_widths

    def estimate_precision(self, free: Array, gradient: Array) -> Array:
        """Return a positive substitute for the curvature that the map and its Jacobian add at one point.

        `gradient` is that of the rest of the log density, in the steps.
        """
        points = free + self.step_widths * build_difference_points(np.zeros(len(free)))
        slopes = self.pull_back(points, np.tile(gradient, (len(points), 1)), True) * self.step_widths
        curvature = (slopes[0] - slopes[1:]) / FINITE_DIFFERENCE_STEP
        # The prior has no curvature between its limits, but a step's sd is about the average step.
        sds = np.hypot(self.compute_means(free[None])[0] / self.step_widths, 2)
        values, vectors = np.linalg.eigh(np.nan_to_num(curvature + curvature.T) / 2 * np.outer(sds, sds))
        root = vectors * np.sqrt(np.maximum(values, 1)) / (sds * self.step_widths)[:, None]
        return root @ root.T
