"""The log posterior of a model without group terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ogive.errors import emit_warning
from ogive.families import Family
from ogive.inference.surrogates.likelihood_surrogates import (
    LikelihoodSurrogate,
    Surrogate,
    build_shape_surrogate,
)
from ogive.inference.surrogates.stiff_rows import build_stiff_force, find_stiff_rows
from ogive.inference.surrogates.taylor_expansion import TaylorExpansion
from ogive.model.layout import Parameters
from ogive.model.likelihood import Likelihood
from ogive.model.prior import JointPrior
from ogive.numerics import Array, compute_squared_norms
from ogive.numerics.newton import QuadraticExpansion, compute_inverse_root
from ogive.numerics.partitions import InMemoryPartition
from ogive.numerics.threads import sum_parts
from ogive.priors import ScalarPrior
from ogive.samplers.base import AffineTransform, DynamicsSplit, Geometry, Target

MAX_IN_MEMORY_SIZE = 50_000_000
# On the link scale. Within a few such sds the likelihood can become flat, as it does for a large shape.
MIN_UNCERTAIN_SD = 0.4
MAX_UNCERTAIN_ROWS = 4  # for each auxiliary predictor, as they share the defensive proposals


def compute_auxiliary_powers(family: Family, priors: Sequence[ScalarPrior]) -> list[float]:
    """Return Box-Cox powers for tails, toward infinity or zero, with a flat likelihood and no limit."""
    return [
        -1 / 6
        if each.is_flat_at_infinity and prior.limits[1] == np.inf
        else each.is_flat_at_zero * (prior.limits[0] <= 0) / 3
        for each, prior in zip(family.scalar_parameters.values(), priors, strict=True)
    ]


@dataclass(frozen=True)
class Posterior(Target):
    likelihood: Likelihood
    prior: JointPrior
    expansion: TaylorExpansion | None = None
    surrogate_affine: AffineTransform | None = None  # about which the surrogates are built, lazily

    def to_parameters(self, points: Array) -> Parameters:
        return Parameters.from_population(points)

    def to_points(self, values: Parameters) -> Array:
        return values.population

    def compute_conditional_root(self, affine: AffineTransform) -> Array:
        """Return a root of the covariance of a point as theta varies."""
        return affine.covariance_root

    def evaluate_moves(self, start: Parameters, moves: Array) -> Array:
        """Return the log density at `start` plus each move, in the coordinates of the conditional root."""
        return self.compute_log_density(start.population + moves)

    def load_into_memory(self) -> Posterior:
        likelihood = self.likelihood
        if isinstance(likelihood.rows, InMemoryPartition):
            return self
        if likelihood.row_count * (likelihood.size + 3) <= MAX_IN_MEMORY_SIZE:
            return replace(
                self, likelihood=Likelihood.from_rows(likelihood.family, likelihood.collect_rows())
            )
        emit_warning(
            [
                "This posterior is far from Gaussian, so sampling will take a thousand or more passes over "
                "the table."
            ]
        )
        return self

    def compute_log_density(self, points: Array) -> Array:
        return self.likelihood.evaluate_points(
            self.prior.constrain_theta(points), 0
        ).value + self.prior.compute_log_density(points)

    def to_likelihood_affine(self, affine: AffineTransform) -> AffineTransform:
        """Convert `affine` to the constrained theta, in which the surrogates are built."""
        if not self.prior.bounds:
            return affine
        centre = self.prior.constrain_theta(affine.centre[None])
        precision = self.likelihood.expand_quadratic(centre).precision
        precision += self.prior.drop_non_normal().expand_quadratic(centre).precision
        return AffineTransform(centre[0], compute_inverse_root(precision))

    @cached_property
    def _surrogate(self) -> LikelihoodSurrogate:
        return LikelihoodSurrogate(
            self.likelihood,
            self.surrogate_affine and self.to_likelihood_affine(self.surrogate_affine),
            self.expansion,
        )

    @cached_property
    def _best_surrogate(self) -> Surrogate:
        return build_shape_surrogate(self.likelihood, self._surrogate.affine) or self._surrogate

    def estimate_log_density(self, points: Array, is_refinement: bool = False) -> tuple[Array, Array]:
        values, error_bound = self._best_surrogate.estimate_log_likelihood(
            self.prior.constrain_theta(points), is_refinement
        )
        return values + self.prior.compute_log_density(points), error_bound

    def approximate_log_density(self, points: Array) -> Array:
        """Use single precision where it applies. The `points` may be far from the mode."""
        if (single := self._surrogate.float32) is None:
            return self.compute_log_density(points)
        return single.estimate_log_likelihood(self.prior.constrain_theta(points))[
            0
        ] + self.prior.compute_log_density(points)

    def estimate_with_gradient(self, points: Array) -> tuple[Array, Array, Array]:
        if (single := self._surrogate.float32) is None:
            return super().estimate_with_gradient(points)
        values, error_bound, gradients = single.estimate_with_gradient(self.prior.constrain_theta(points))
        prior_values, prior_gradients = self.prior.compute_gradient(points)
        return values + prior_values, error_bound, self.prior.pull_back(points, gradients) + prior_gradients

    def compute_gradient(self, points: Array) -> tuple[Array, Array]:
        data = self.likelihood.evaluate_points(self.prior.constrain_theta(points), 1)
        values, gradients = self.prior.compute_gradient(points)
        gradients[:, : self.prior.size] += self.prior.pull_back(points, data.theta)
        gradients[:, self.prior.size :] += data.auxiliary
        return values + data.value, gradients

    def expand_quadratic(self, point: Array) -> QuadraticExpansion:
        """Use the Taylor expansion, if there is one."""
        data = (self.expansion or self.likelihood).expand_quadratic(self.prior.constrain_theta(point[None]))
        prior = self.prior.expand_quadratic(point[None], data.gradient)
        if self.prior.bounds:
            jacobian = self.prior.compute_jacobian(point)
            data = QuadraticExpansion(
                data.value, jacobian @ data.gradient, jacobian @ data.precision @ jacobian.T
            )
        return QuadraticExpansion(*sum_parts([data, prior]))

    def describe_geometry(self, affine: AffineTransform) -> Geometry:
        prior, size = self.prior, affine.dense_count
        powers = np.append(
            np.zeros(prior.size), compute_auxiliary_powers(self.likelihood.family, prior.auxiliary.priors)
        )
        # Against a prior's limit, the unconstrained posterior has an exponential tail.
        is_long = powers != 0
        is_long[prior.size :] |= prior.auxiliary.is_restricted & ~prior.auxiliary.constant_mask
        long_tails = [np.eye(size)[is_long], self.bounded_rows, *self._find_uncertain_predictors()]
        row_count = self.expansion.exact.row_count if self.expansion else self.likelihood.row_count
        return Geometry(
            size, np.vstack(long_tails), powers, row_count * (prior.size + 10) < 2000 and prior.size < 10
        )

    @cached_property
    def bounded_rows(self) -> Array:
        """The prior's `bounded_rows`, padded with zeros for the auxiliary parameters."""
        rows = self.prior.bounded_rows
        return np.hstack([rows, np.zeros((len(rows), len(self.prior.auxiliary)))])

    def _find_uncertain_predictors(self) -> list[Array]:
        """Return distinct rows' auxiliary predictors that the data barely bound, as functions of a point."""
        if not (
            self.surrogate_affine
            and self.likelihood.family.predicted_parameters
            and isinstance(self.likelihood.rows, InMemoryPartition)
        ):
            return []
        rows, root, predictors = self.likelihood.rows.partition, self.surrogate_affine.covariance_root, []
        for mask in rows.masks[1:]:
            loadings = rows.design[:, mask] @ root[:, np.flatnonzero(mask)].T
            for _ in range(MAX_UNCERTAIN_ROWS):
                index = compute_squared_norms(loadings).argmax()
                if (sd := np.linalg.norm(loadings[index])) < MIN_UNCERTAIN_SD:
                    break
                predictors.append(np.pad(rows.design[index] * mask, (0, len(root) - len(mask))))
                loadings -= np.outer(loadings @ loadings[index], loadings[index] / sd**2)
        return predictors

    def split_dynamics(self, points: Array, affine: AffineTransform) -> DynamicsSplit | None:
        """Separate the stiff rows from the rest. Their predictors must be linear in a point."""
        if self.prior.bounds:
            return None
        likelihood, family, stiff = self.likelihood, self.likelihood.family, None
        if (
            isinstance(likelihood.rows, InMemoryPartition)
            and family.is_basic_glm
            and not family.scaled_by_outcome
        ):
            rows = likelihood.rows.partition
            if len(stiff_indices := find_stiff_rows(family, rows, affine)):
                weight = rows.weight.copy()
                weight[stiff_indices] = 0
                likelihood = Likelihood.from_rows(family, rows._replace(weight=weight))
                stiff = partial(build_stiff_force, family, rows.select_rows(stiff_indices))
        return DynamicsSplit(
            likelihood.expand_quadratic(points).precision + self.prior.expand_quadratic(points).precision,
            stiff,
        )
