"""Monotonic effects: an average step, times fractions that have a Dirichlet(1) prior.

Bürkner and Charpentier (2020), "Modelling monotonic effects of ordinal predictors in Bayesian regression
models". The likelihood sees a factor with treatment contrasts, whose coefficients the prior restricts. The
average step is reported as the coefficient of a column of zeros, and has no coordinate of its own in theta.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ogive.bijectors.monotonic import MonotonicSteps
from ogive.design.coding import DesignColumn
from ogive.model.coordinates import Coordinates, PrincipalAxes
from ogive.model.layout import build_slices
from ogive.numerics import Array
from ogive.numerics.moments import Moments

NEGLIGIBLE_STEP = 0.01  # in standard errors: above what remains of a converged Newton step


class Curve(NamedTuple):
    """The column indices of one monotonic curve."""

    average: int
    levels: list[int]  # all but the lowest, in order

    def compute_steps(self, coefficients: Array) -> Array:
        """Return the differences between consecutive levels of `coefficients`, along axis 0."""
        return np.diff(coefficients[self.levels], axis=0, prepend=0)


def find_curves(columns: Sequence[DesignColumn]) -> list[Curve]:
    """A term has one curve for each column of the factors that its mo() interacts with."""
    indices: dict[tuple[object, ...], list[int]] = {}
    for k, column in enumerate(columns):
        if monotonic := column.monotonic_part:
            others = (part.name for part in column.parts if part is not monotonic)
            indices.setdefault((column.predictor, column.term, *others), []).append(k)
    return [Curve(average, levels) for average, *levels in indices.values()]


def build_curve_coordinates(
    curves: Sequence[Curve], moments: Moments, has_intercept: bool, free_constant: bool
) -> tuple[Moments, PrincipalAxes, Coordinates]:
    """In the returned moments an average step's column is the level's index, which scales its prior."""
    selection = np.delete(np.eye(len(moments.mean)), [curve.average for curve in curves], axis=0)
    axes = PrincipalAxes.from_moments(moments.select_columns(selection.any(axis=0)), has_intercept)
    mean, root = moments.mean.copy(), moments.root.copy()
    for average, levels in curves:
        scores = np.arange(1, len(levels) + 1)
        mean[average], root[:, average] = mean[levels] @ scores, root[:, levels] @ scores
    scored = Moments(moments.count, mean, root)
    axes = replace(
        axes,
        scale=np.where(selection.any(axis=0), axes.scale @ selection, np.where(scored.sd > 0, scored.sd, 1)),
        directions=axes.directions @ selection,
        constant=None if axes.constant is None else axes.constant @ selection,
    )
    coordinates = Coordinates.from_axes(axes, moments.mean, free_constant)
    basis = coordinates.basis.copy()
    for average, levels in curves:
        basis[average] = basis[levels[-1]] / len(levels)
    return scored, axes, replace(coordinates, basis=basis)


def restore_levels(coefficients: Array, columns: Sequence[DesignColumn], factors: Array) -> None:
    """Overwrite the levels' (column, draw) `coefficients` with sums of steps, which stay in order."""
    curves = find_curves(columns)
    for (average, levels), span in zip(curves, build_slices(len(x.levels) for x in curves), strict=True):
        coefficients[levels] = coefficients[average] * factors.T[span].cumsum(axis=0)


@dataclass(frozen=True)
class StepPrior:
    """The prior of every curve's steps, given its average step. Those steps are `rows @ theta`."""

    names: Sequence[str]  # of the average steps
    rows: Array
    bijector: MonotonicSteps
    ridge_rows: Array  # standardised `deviation_rows`: a normal stand-in where the steps are left free
    covariance_root: Array  # of theta, approximately: it sets how the other coefficients follow the steps

    @cached_property
    def deviation_rows(self) -> Array:
        """Each step minus its curve's average step."""
        return self.rows - self.bijector.compute_means(self.rows.T).T

    @cached_property
    def independent_rows(self) -> Array:
        """The `deviation_rows` without the last of each curve, which the others determine."""
        return self._drop_last_steps(self.deviation_rows)

    def _drop_last_steps(self, by_step: Array) -> Array:
        return np.delete(by_step, self.bijector.sizes.cumsum() - 1, axis=0)

    def is_monotonic(self, change: Array, theta: Array) -> bool:
        """Whether each step in `change` has the sign of its average step at `theta`, or is negligible."""
        signs = np.sign(self.bijector.compute_means((self.rows @ theta)[None])[0])
        steps = self.rows @ change
        return bool((np.abs(steps) - signs * steps < NEGLIGIBLE_STEP * self.bijector.step_widths).all())

    def build_shape_rows(self, theta: Array) -> Array:
        """Return rows that are zero at `theta`, and measure a change in a curve's shape in widths."""
        factors = self.bijector.compute_factors(self.bijector.inverse((self.rows @ theta)[None]))
        averages = self.rows - self.deviation_rows
        return (self.rows - factors.T * averages) / self.bijector.step_widths[:, None]

    def draw_deviations(self, theta: Array, rng: np.random.Generator) -> Array:
        """Return (draw, row) values of `independent_rows`, given the average steps in each row of `theta`."""
        sizes = rng.standard_exponential((len(theta), len(self.rows)))
        averages = self.bijector.compute_means(theta @ self.rows.T)
        return self._drop_last_steps((averages * (sizes / self.bijector.compute_means(sizes) - 1)).T).T
