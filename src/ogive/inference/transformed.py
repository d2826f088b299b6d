"""A posterior after a nonlinear change of variables."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ogive.bijectors.base import Bijector, DirectionalBijector
from ogive.bijectors.tails import SoftBoxCox
from ogive.model.layout import Parameters
from ogive.numerics import Array
from ogive.samplers.base import AffineTransform, DynamicsSplit, Geometry, Target

TRAJECTORY_BEND = 3.0  # of `SoftBoxCox`. With 2 or 4, an effective draw costs a fifth more
PROPOSAL_BEND = 10.0  # with 3, a fifth of the pilots for a rare zero inflation fail


class Reparameterisation(NamedTuple):
    """A bijector, with its consequences for the sampler and notes for the user."""

    bijector: Bijector
    long_tails: Sequence[Array] = ()  # linear functions of the coordinates that may still have a long tail
    normalised_count: int = 0  # the number of coordinates that it makes standard normal
    notes: Sequence[str] = ()
    keeps_stiff_rows: bool = False  # whether it leaves the coefficients nearly unchanged


@dataclass(frozen=True)
class TransformedTarget(Target):
    base: Any  # a `Target`
    change: Reparameterisation

    def to_parameters(self, points: Array) -> Parameters:
        return self.base.to_parameters(self.change.bijector.forward(points))

    def to_points(self, values: Parameters) -> Array:
        return self.change.bijector.inverse(self.base.to_points(values))

    def compute_log_density(self, points: Array) -> Array:
        values, log_jacobian = self.change.bijector.transform(points)
        return self.base.compute_log_density(values) + log_jacobian

    def compute_gradient(self, points: Array) -> tuple[Array, Array]:
        values, log_jacobian = self.change.bijector.transform(points)
        log_density, gradients = self.base.compute_gradient(values)
        return log_density + log_jacobian, self.change.bijector.pull_back(points, gradients, True)

    def estimate_log_density(self, points: Array, is_refinement: bool = False) -> tuple[Array, Array]:
        values, log_jacobian = self.change.bijector.transform(points)
        log_density, error_bound = self.base.estimate_log_density(values, is_refinement)
        return log_density + log_jacobian, error_bound

    def estimate_with_gradient(self, points: Array) -> tuple[Array, Array, Array]:
        values, log_jacobian = self.change.bijector.transform(points)
        log_density, error_bound, gradients = self.base.estimate_with_gradient(values)
        return (
            log_density + log_jacobian,
            error_bound,
            self.change.bijector.pull_back(points, gradients, True),
        )

    def describe_geometry(self, affine: AffineTransform) -> Geometry:
        geometry = self.base.describe_geometry(affine)
        long_tails = np.vstack([*self.change.long_tails, geometry.long_tails])
        dimension = geometry.dimension - self.change.normalised_count
        return Geometry(
            dimension, long_tails, geometry.powers, geometry.is_cheap and self.change.keeps_stiff_rows
        )

    def split_dynamics(self, points: Array, affine: AffineTransform) -> DynamicsSplit | None:
        split = self.change.keeps_stiff_rows and self.base.split_dynamics(
            self.change.bijector.forward(points), affine
        )
        return split if split and split.build_stiff else None

    def load_into_memory(self) -> TransformedTarget:
        return replace(self, base=self.base.load_into_memory())


def shorten_tails(target: Target, affine: AffineTransform, is_for_proposals: bool = False) -> Target:
    """Apply the Box-Cox powers in the geometry of `target`."""
    bijector = build_box_cox(target.describe_geometry(affine).powers, affine, is_for_proposals)
    return (
        TransformedTarget(target, Reparameterisation(bijector, keeps_stiff_rows=True)) if bijector else target
    )


def build_box_cox(powers: Array, affine: AffineTransform, is_for_proposals: bool) -> Bijector | None:
    """For trajectories, the other coordinates follow each log by regression. A proposal fits better if they
    level off along with the likelihood.
    """
    if not len(indices := np.flatnonzero(powers)):
        return None
    directions: Any = np.linalg.lstsq(affine.covariance_root[:, indices], affine.covariance_root)[0]
    directions *= not is_for_proposals
    directions[:, indices] = np.eye(len(indices))
    rows = np.eye(indices[-1] + 1)[indices]
    return DirectionalBijector(
        SoftBoxCox(powers[indices], PROPOSAL_BEND if is_for_proposals else TRAJECTORY_BEND),
        rows,
        directions,
        affine.centre[indices],
    )
