"""A mode of the posterior, with the Gaussian approximation there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ogive.inference.transformed import Reparameterisation
from ogive.model.layout import Parameters
from ogive.model.model import Model
from ogive.numerics import Array
from ogive.samplers.base import AffineTransform

DIFFERENCE_STEP_SDS = 1e-3  # in sds: small enough that any reparameterisation is linear
MAX_CONDITION_NUMBER = 1e14  # of a covariance root: above it, the inverse is rounding error


@dataclass(frozen=True)
class Mode:
    """`target.to_parameters` converts the points of `affine` to the model's parameters."""

    target: Any
    affine: AffineTransform
    change: Reparameterisation | None = None  # already included in `target`

    def to_parameters(self, standardised: Array) -> Parameters:
        return self.target.to_parameters(self.affine.to_points(standardised))

    @cached_property
    def centre(self) -> Parameters:
        return self.target.to_parameters(self.affine.centre[None])

    @cached_property
    def log_mass(self) -> float:
        """The log posterior mass around the mode, by Laplace's approximation."""
        return float(self.target.compute_log_density(self.affine.centre[None])[0]) + self.affine.log_volume

    @property
    def is_degenerate(self) -> bool:
        """Whether its optimisation ended where the likelihood overflows, so its approximation is unusable."""
        if not np.isfinite(self.log_mass):
            return True
        root = self.top_level.covariance_root
        scaled = root / np.abs(root).max(axis=0)
        return not (np.isfinite(scaled).all() and np.linalg.cond(scaled) < MAX_CONDITION_NUMBER)

    @property
    def difference_points(self) -> Parameters:
        """The centre, then a step of `DIFFERENCE_STEP_SDS` along each dense axis of `affine`."""
        return self.to_parameters(
            DIFFERENCE_STEP_SDS * np.eye(self.affine.dense_count + 1, len(self.affine.centre), -1)
        )

    @cached_property
    def top_level(self) -> AffineTransform:
        """The approximation for all the parameters but the group effects."""
        values = self.difference_points.top_level
        return AffineTransform(values[0], (values[1:] - values[0]) / DIFFERENCE_STEP_SDS)

    def compute_distance(self, other: Mode) -> float:
        """Return the Mahalanobis distance between the centres, under the narrower approximation."""
        pairs = (self.top_level, other.top_level), (other.top_level, self.top_level)
        return max(float(np.linalg.norm(a.to_standard(b.centre[None]))) for a, b in pairs)


ModeOptimiser = Callable[[Model, Parameters], Mode | None]  # from a start; None on failure
