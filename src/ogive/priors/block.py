"""A vector of parameters, with their priors and the bijector from their unconstrained coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ogive.bijectors.base import Bijector
from ogive.bijectors.constraints import Constraint, Positive
from ogive.errors import OgiveError
from ogive.numerics import Array
from ogive.priors.base import ScalarPrior
from ogive.text import format_list

# On the unconstrained scale. A posterior that is much wider would meet a limit as a steep barrier.
CLIP_WIDTH = 0.5
MAX_REJECTION_ROUNDS = 2000  # so the priors need about 1/2000 of their mass on values that are in order


@dataclass(frozen=True)
class ParameterBlock:
    """`free` arrays are (point, parameter), and `bijector` maps them to the parameters' values.

    The `constraint` is the bijector that applies if no prior has further limits. Far from those limits, the
    two agree.
    """

    names: Sequence[str]
    priors: Sequence[ScalarPrior]
    constraint: Constraint
    bijector: Bijector

    @classmethod
    def from_priors(
        cls,
        names: Sequence[str],
        priors: Sequence[ScalarPrior],
        constraint: Constraint,
        clip_width: Array | float = CLIP_WIDTH,
    ) -> ParameterBlock:
        low, high = np.reshape([prior.limits for prior in priors], (-1, 2)).T
        return cls(names, priors, constraint, constraint.restrict_range(low, high, clip_width))

    def __len__(self) -> int:
        return len(self.names)

    @property
    def is_restricted(self) -> bool:
        return self.bijector is not self.constraint

    @cached_property
    def constant_mask(self) -> np.ndarray:
        return np.array([prior.is_constant for prior in self.priors], bool)

    @cached_property
    def columns_by_prior(self) -> dict[ScalarPrior, list[int]]:
        columns: dict[ScalarPrior, list[int]] = {}
        for k, prior in enumerate(self.priors):
            columns.setdefault(prior, []).append(k)
        return columns

    def to_links(self, free: Array) -> Array:
        """Return the coordinates that the `constraint` alone would map to the same values."""
        return self.constraint.inverse(self.bijector.forward(free)) if self.is_restricted else free

    def from_links(self, links: Array) -> Array:
        """The inverse of `to_links`. A value beyond a limit is moved just inside it."""
        return self.bijector.inverse(self.constraint.forward(links)) if self.is_restricted else links

    def compute_log_density(self, free: Array) -> Array:
        """Return the log density of `free`, less `log_constant`."""
        if self.bijector == Positive():
            pairs = zip(self.priors, free.T, strict=True)
            return sum((prior.compute_log_density_of_log(x) for prior, x in pairs), np.zeros(len(free)))
        values, log_jacobian = self.bijector.transform(free)
        return self.evaluate_priors(values)[0] + log_jacobian

    def compute_value_log_density(self, free: Array) -> Array:
        """Return the log density of the values."""
        return self.compute_log_density(free) - self.bijector.transform(free)[1]

    def compute_gradient(self, free: Array, with_jacobian: bool = True) -> tuple[Array, Array]:
        """Return `compute_log_density` and its gradient."""
        values, log_jacobian = self.bijector.transform(free)
        log_density, gradient = self.evaluate_priors(values)
        gradient = self.bijector.pull_back(free, gradient, with_jacobian)
        return log_density + log_jacobian if with_jacobian else log_density, gradient

    def evaluate_priors(self, values: Array) -> tuple[Array, Array]:
        """Return the log density of the constrained `values`, which are within limits, and its gradient."""
        log_density, gradient = np.zeros(len(values)), np.empty(values.shape)
        for prior, columns in self.columns_by_prior.items():
            terms, gradient[:, columns] = prior.compute_log_density(values.T[columns].T)
            log_density += terms.sum(axis=1)
        return log_density, gradient

    @property
    def log_constant(self) -> float:
        """The log normalising constant of `compute_log_density`, apart from any condition of order."""
        total = sum(prior.log_constant - prior.compute_log_mass(*ends) for prior, *ends in self._ranges)
        if self.constant_mask.any() and not self.constraint.is_ordered:
            # A constant's coordinate has a normalised density, which the constraint's Jacobian only scales.
            links = self.to_links(np.zeros((1, len(self))))
            total -= np.log(
                self.constraint.pull_back(links, np.ones(links.shape))[0, self.constant_mask]
            ).sum()
        return float(total)

    @property
    def _ranges(self) -> list[tuple[ScalarPrior, float, float]]:
        ends = (np.broadcast_to(end, len(self)) for end in (self.constraint.lower, self.constraint.upper))
        return list(zip(self.priors, *ends, strict=True))

    def draw_values(self, count: int, rng: np.random.Generator) -> Array:
        """Return (draw, parameter) values from the priors."""
        accepted = []
        for _ in range(MAX_REJECTION_ROUNDS):
            columns = [prior.compute_truncated_quantile(rng.random(count), *x) for prior, *x in self._ranges]
            values = np.reshape(columns, (-1, count)).T
            is_valid = np.isfinite(values).all(axis=1)
            if self.constraint.is_ordered:
                for indices in self.columns_by_prior.values():  # exact, and avoids rejecting most draws
                    values[:, indices] = np.sort(values[:, indices])
                is_valid &= (np.diff(values) > 0).all(axis=1)
            accepted.append(values[is_valid])
            if sum(map(len, accepted)) >= count:
                return np.concatenate(accepted)[:count]
        raise OgiveError(
            f"The priors on {format_list(self.names)} have almost no mass on the allowed values."
        )

    def draw_free(self, count: int, rng: np.random.Generator) -> Array:
        # A vague prior's draws of a positive parameter can underflow to zero.
        return np.maximum(self.bijector.inverse(self.draw_values(count, rng)), np.finfo(float).min)
