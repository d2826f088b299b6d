"""The joint prior of the coefficients and the auxiliary parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
from scipy.linalg import orth, solve_triangular

from ogive.bijectors.base import Bijector, ComposedBijector, DirectionalBijector
from ogive.bijectors.constraints import Real
from ogive.model.monotonic import StepPrior
from ogive.numerics import Array
from ogive.numerics.moments import compute_qr_factor
from ogive.numerics.newton import FINITE_DIFFERENCE_STEP, QuadraticExpansion, build_difference_points
from ogive.priors import Flat, ScalarPrior
from ogive.priors.block import ParameterBlock
from ogive.priors.real import NormalMixture

DIRECTION_TOLERANCE = 1e-3  # a smaller component of a unit direction is an error in finding it
MAX_CLIPPED_STEP = 5.0  # in `clip_widths`: Newton's step far beyond a limit, where there is no curvature


@dataclass(frozen=True)
class JointPrior:
    """A point is the unconstrained theta, then the unconstrained auxiliary parameters.

    After `constrain_theta`, `normal_rows @ theta - normal_means` is standard normal, and
    `non_normal_rows @ theta` is the `coefficients` whose priors are not normal. The prior of any monotonic
    `steps` is the Jacobian of their bijector.
    """

    normal_rows: Array
    normal_means: Array
    non_normal_rows: Array
    coefficients: ParameterBlock
    clip_widths: Array  # of the `coefficients`
    auxiliary: ParameterBlock
    user_indices: Sequence[int] = ()  # the `normal_rows` that are the user's priors
    has_jacobian: bool = True  # False for a prior that is flat in the unconstrained auxiliary parameters
    steps: StepPrior | None = None

    @property
    def size(self) -> int:
        """The length of theta."""
        return self.normal_rows.shape[1]

    @property
    def non_normal_priors(self) -> Sequence[ScalarPrior]:
        return self.coefficients.priors

    @property
    def is_conditionally_normal(self) -> bool:
        """Whether theta is normal, given a precision for each of the `coefficients`."""
        return not self.bounds and all(isinstance(prior, NormalMixture) for prior in self.non_normal_priors)

    @cached_property
    def limit_bijector(self) -> DirectionalBijector | None:
        """It applies if any coefficient has limits. Correlated coefficients follow it."""
        if not self.coefficients.is_restricted:
            return None
        rows = self.non_normal_rows
        directions = _find_directions(rows, self.steps.independent_rows if self.steps else rows[:0])
        return DirectionalBijector(self.coefficients.bijector, rows, directions)

    @cached_property
    def step_bijector(self) -> DirectionalBijector | None:
        """It follows the `limit_bijector`, and changes neither the `coefficients` nor an average step."""
        if self.steps is None:
            return None
        rows, root = self.steps.rows, self.steps.covariance_root
        others = self.non_normal_rows[~np.isin(self.coefficients.names, self.steps.names)]
        directions = _find_directions(rows @ root.T, others @ root.T) @ root
        return DirectionalBijector(self.steps.bijector, rows, directions)

    @cached_property
    def bounds(self) -> Bijector | None:
        """The bijector of theta, if any coefficient has limits or is monotonic."""
        if self.limit_bijector and self.step_bijector:
            return ComposedBijector(self.limit_bijector, self.step_bijector)
        return self.limit_bijector or self.step_bijector

    @cached_property
    def stacked_rows(self) -> Array:
        """The linear functions of theta that have independent priors."""
        by_step = [self.steps.independent_rows] if self.steps else []
        return np.vstack([self.normal_rows, self.non_normal_rows, *by_step])

    @cached_property
    def bounded_rows(self) -> Array:
        """The linear functions of theta that are coefficients with limits, other than constants."""
        return self.non_normal_rows[
            np.array([each.has_limits and not each.is_constant for each in self.non_normal_priors], bool)
        ]

    def may_exclude(self, theta: Array) -> bool:
        """Whether the constrained `theta` may lie outside the prior's range."""
        return bool(self.limit_bijector or (self.steps and not self.steps.is_monotonic(theta, theta)))

    def constrain_theta(self, points: Array) -> Array:
        """Return `points` with theta constrained, as the likelihood requires."""
        return self.bounds.forward(points) if self.bounds else points

    def unconstrain_theta(self, points: Array) -> Array:
        return self.bounds.inverse(points) if self.bounds else points

    def pull_back(self, points: Array, gradients: Array) -> Array:
        """Convert `gradients` at the constrained theta to those at the `points`."""
        return self.bounds.pull_back(points, gradients) if self.bounds else gradients

    def compute_step_factors(self, theta: Array) -> Array:
        """Return each monotonic step over its average step, for each row of the unconstrained `theta`."""
        assert self.steps
        return self.steps.bijector.compute_factors(self._apply_limits(theta) @ self.steps.rows.T)

    def _apply_limits(self, theta: Array) -> Array:
        return self.limit_bijector.forward(theta) if self.limit_bijector else theta

    def compute_jacobian(self, point: Array) -> Array:
        """Return the (unconstrained, constrained) derivatives of `constrain_theta`."""
        return self.pull_back(point[None], np.eye(len(point))).T

    def to_nearly_flat(self, centre: Array, in_auxiliary: bool) -> JointPrior:
        """Return a flat prior on theta, plus a weak ridge penalty at `centre` for undetermined directions.

        A monotonic curve keeps about the shape that it has there, as one level alone cannot diverge.
        """
        rows = self.steps.build_shape_rows(centre) if self.steps else self.normal_rows[:0]
        flat = replace(self, normal_rows=rows, normal_means=rows @ centre, user_indices=(), steps=None)
        if in_auxiliary:
            auxiliary = replace(self.auxiliary, priors=[Flat()] * len(self.auxiliary))
            flat = replace(flat, auxiliary=auxiliary, has_jacobian=False)
        return flat.drop_non_normal().add_ridge_penalty(1e-6 * np.eye(self.size), centre)

    def build_user_rows(self) -> tuple[Array, Array]:
        """For the user's priors, `rows @ theta - centres` is the distance from each, in its widths."""
        widths = np.array([prior.width for prior in self.non_normal_priors])
        centres = np.array([prior.centre for prior in self.non_normal_priors])
        widths = np.where(widths < np.inf, widths, self.clip_widths)
        rows = np.vstack([self.non_normal_rows / widths[:, None], self.normal_rows[list(self.user_indices)]])
        return rows, np.append(centres / widths, self.normal_means[list(self.user_indices)])

    def widen_user_priors(self, mask: np.ndarray, factor: float) -> JointPrior:
        """Widen by `factor` the priors that `mask` selects from `build_user_rows`."""
        pairs = zip(self.non_normal_priors, mask, strict=False)
        coefficients = replace(
            self.coefficients,
            priors=[x.widen_scale(factor) if is_selected else x for x, is_selected in pairs],
        )
        factors = np.ones(len(self.normal_rows))
        factors[list(self.user_indices)] = np.where(mask[len(self.non_normal_priors) :], factor, 1)
        return replace(self._widen_normals(factors), coefficients=coefficients)

    def widen_defaults(self, factor: float) -> JointPrior:
        factors = np.full(len(self.normal_rows), factor, float)
        factors[list(self.user_indices)] = 1
        return self._widen_normals(factors)

    def _widen_normals(self, factors: Array) -> JointPrior:
        return replace(
            self, normal_rows=self.normal_rows / factors[:, None], normal_means=self.normal_means / factors
        )

    def restore_defaults_along(self, directions: Array, original: JointPrior) -> JointPrior:
        """Undo the widening of the `original` defaults in the span of the (direction, coordinate) array.

        The prior in that span is then as it was, and independent of the widened part.
        """
        first = len(self.user_indices)
        rows, means = original.normal_rows[first:], original.normal_means[first:]
        span = original.standardise_directions(directions)
        widened_root = np.linalg.lstsq(self.normal_rows[first:].T, rows.T, 1e-15)[0]
        root = compute_qr_factor(np.vstack([span.T, widened_root - widened_root @ span @ span.T]))
        solved = solve_triangular(root, np.column_stack([rows, means]), trans="T")
        normal = np.vstack([self.normal_rows[:first], solved[:, :-1]])
        return replace(
            self, normal_rows=normal, normal_means=np.append(self.normal_means[:first], solved[:, -1])
        )

    def standardise_directions(self, directions: Array) -> Array:
        """Return an orthonormal basis, in the defaults' standard normal coordinates, of the directions in
        their span that leave the user's priors unchanged."""
        defaults, user_rows = self.normal_rows[len(self.user_indices) :], self.build_user_rows()[0]
        span = orth(directions.T / np.linalg.norm(directions, axis=1), DIRECTION_TOLERANCE)
        if len(user_rows):
            _, singular_values, axes = np.linalg.svd(
                user_rows / np.linalg.norm(user_rows, axis=1, keepdims=True) @ span
            )
            span = span @ axes[np.count_nonzero(singular_values > DIRECTION_TOLERANCE) :].T
        return orth(defaults @ span)

    def drop_non_normal(self) -> JointPrior:
        """Return a prior without `bounds`. Any monotonic steps become free, under a ridge penalty."""
        empty = ParameterBlock.from_priors([], [], Real())
        prior = self.add_ridge_penalty(self.steps.ridge_rows, np.zeros(self.size)) if self.steps else self
        return replace(
            prior,
            non_normal_rows=self.non_normal_rows[:0],
            coefficients=empty,
            clip_widths=np.empty(0),
            steps=None,
        )

    def add_ridge_penalty(self, rows: Array, centre: Array) -> JointPrior:
        """Append the normal `rows`, with their mode at theta = `centre`."""
        return replace(
            self,
            normal_rows=np.vstack([self.normal_rows, rows]),
            normal_means=np.append(self.normal_means, rows @ centre),
        )

    def compute_log_density(self, points: Array) -> Array:
        theta = points[:, : self.size]
        constrained, log_jacobian = self.bounds.transform(theta) if self.bounds else (theta, 0.0)
        # By row, so that each step is one long loop.
        residuals = self.normal_rows @ constrained.T
        residuals -= self.normal_means[:, None]
        values = log_jacobian - 0.5 * np.einsum("ij,ij->j", residuals, residuals)
        if block := self.coefficients:
            values += block.evaluate_priors(block.bijector.forward((self.non_normal_rows @ theta.T).T))[0]
        return (
            values + self.auxiliary.compute_log_density(points[:, self.size :]) if self.auxiliary else values
        )

    def compute_gradient(self, points: Array) -> tuple[Array, Array]:
        theta, free = points[:, : self.size], points[:, self.size :]
        constrained, log_jacobian = self.bounds.transform(theta) if self.bounds else (theta, 0.0)
        residuals = self.normal_means - constrained @ self.normal_rows.T
        values = log_jacobian - 0.5 * np.einsum("ij,ij->i", residuals, residuals)
        gradients = residuals @ self.normal_rows
        if self.bounds:
            gradients = self.bounds.pull_back(theta, gradients, with_jacobian=True)
        if self.coefficients:
            terms, derivatives = self.coefficients.compute_gradient(theta @ self.non_normal_rows.T, False)
            values, gradients = values + terms, gradients + derivatives @ self.non_normal_rows
        if not self.auxiliary:
            return values, gradients
        auxiliary_values, auxiliary_gradients = self.auxiliary.compute_gradient(free, self.has_jacobian)
        return values + auxiliary_values, np.concatenate([gradients, auxiliary_gradients], axis=1)

    def compute_value_log_density(self, points: Array) -> Array:
        """Return the log density of the constrained theta and auxiliary parameters."""
        values = (
            self.compute_log_density(points) - self.auxiliary.bijector.transform(points[:, self.size :])[1]
        )
        return values - self.bounds.transform(points)[1] if self.bounds else values

    def compute_canonical_form(self, precisions: Array) -> tuple[Array, Array]:
        """Return theta's precision and precision @ mean, given the `precisions` of the non-normal priors."""
        weighted, centres = (
            self.non_normal_rows.T * precisions,
            np.array([prior.centre for prior in self.non_normal_priors]),
        )
        return (
            self._precision + weighted @ self.non_normal_rows,
            self.normal_means @ self.normal_rows + weighted @ centres,
        )

    def draw_canonical_form(self, theta: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the canonical form for precisions drawn given `theta`, if it `is_conditionally_normal`."""
        pairs = zip(
            cast(Sequence[NormalMixture], self.non_normal_priors), self.non_normal_rows @ theta, strict=True
        )
        return self.compute_canonical_form(np.array([prior.draw_precision(rng, x) for prior, x in pairs]))

    @cached_property
    def _precision(self) -> Array:
        return self.normal_rows.T @ self.normal_rows

    def expand_quadratic(self, points: Array, data_gradient: Array | None = None) -> QuadraticExpansion:
        """Return the expansion, averaged over the `points`.

        It includes the curvature from the `bounds` and `data_gradient`, the likelihood's gradient at the
        constrained theta.
        """
        values, gradients = self.compute_gradient(points)
        precision, size = np.zeros((points.shape[1], points.shape[1])), self.size
        precision[:size, :size] = self._precision
        if self.bounds:
            theta = points[:, :size].mean(axis=0)
            gradient = (
                self.normal_means - self.normal_rows @ self.bounds.forward(theta[None])[0]
            ) @ self.normal_rows
            if data_gradient is not None:
                gradient += data_gradient[:size]
            jacobian = self.compute_jacobian(theta)
            precision[:size, :size] = jacobian @ self._precision @ jacobian.T
            if self.steps and (bijector := self.step_bijector):
                limited = self._apply_limits(theta[None])
                curvature = self.steps.bijector.estimate_precision(
                    self.steps.rows @ limited[0], bijector.directions @ gradient
                )
                loadings, gradient = self.steps.rows, bijector.pull_back(limited, gradient[None], True)[0]
                if self.limit_bijector:
                    loadings = self.limit_bijector.pull_back(theta[None], loadings)
                precision[:size, :size] += loadings.T @ curvature @ loadings
        if self.limit_bijector:
            curvatures = self.compute_bound_curvatures(theta, self.limit_bijector.directions @ gradient)
            precision[:size, :size] += (self.non_normal_rows.T * curvatures) @ self.non_normal_rows
        else:
            for prior, rows in self.coefficients.columns_by_prior.items():
                typical = prior.estimate_precision(points[:, :size] @ self.non_normal_rows[rows].T).mean(
                    axis=0
                )
                precision[:size, :size] += (self.non_normal_rows[rows].T * typical) @ self.non_normal_rows[
                    rows
                ]
        if self.auxiliary:
            derivatives = self.auxiliary.compute_gradient(
                build_difference_points(points[:, size:].mean(axis=0)), self.has_jacobian
            )[1]
            precision[size:, size:] = (derivatives[0] - derivatives[1:]) / FINITE_DIFFERENCE_STEP
        return QuadraticExpansion(values.sum() / len(points), gradients.sum(axis=0) / len(points), precision)

    def compute_bound_curvatures(self, theta: Array, slopes: Array) -> Array:
        """Return the curvature in each unconstrained coefficient, if the rest of the density has `slopes`."""
        block, steps = self.coefficients, FINITE_DIFFERENCE_STEP * self.clip_widths
        free = self.non_normal_rows @ theta + np.outer([0, 1], steps)
        derivatives = block.bijector.pull_back(free, np.ones(free.shape))
        gradient, perturbed = block.compute_gradient(free)[1] + slopes * derivatives
        floor = np.abs(gradient) * (1 - derivatives[0]) / (MAX_CLIPPED_STEP * self.clip_widths)
        pairs = zip(block.priors, block.bijector.forward(free).T, strict=True)
        typical = np.array([prior.estimate_precision(x)[0] for prior, x in pairs]) * derivatives[0] ** 2
        has_limits = np.array([prior.has_limits for prior in block.priors])
        return np.maximum(typical, has_limits * np.maximum((gradient - perturbed) / steps, floor))


def _find_directions(rows: Array, fixed_rows: Array) -> Array:
    """Return the shortest move that raises each of `rows` by 1, and changes no other, nor `fixed_rows`."""
    stacked = np.vstack([rows, fixed_rows])
    lengths = np.linalg.norm(stacked, axis=1, keepdims=True)
    return (np.linalg.pinv(stacked / lengths).T / lengths)[: len(rows)]
