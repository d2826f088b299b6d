"""The interfaces of a target density and of a sampler."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ogive.numerics import MAX_NARROW_COLUMN_COUNT, Array, Integers

CHAIN_COUNT = 4


@dataclass(frozen=True)
class AffineTransform:
    """A map from standardised coordinates, in which a posterior is near a standard normal, to points.

    The leading coordinates are multiplied by `covariance_root`. Any others are only shifted.
    """

    centre: Array
    covariance_root: Array

    @property
    def dense_count(self) -> int:
        return len(self.covariance_root)

    @cached_property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.covariance_root)[1])

    def to_points(self, standardised: Array) -> Array:
        return self._multiply_leading(standardised, self.covariance_root) + self.centre

    def to_points_by_column(self, standardised: Array) -> Array:
        """Like `to_points`, but column-major for few coordinates, so that NumPy loops over the points."""
        if standardised.shape[1] > min(self.dense_count, MAX_NARROW_COLUMN_COUNT):
            return self.to_points(standardised)
        return (self.covariance_root.T @ standardised.T + self.centre[:, None]).T

    def to_standard(self, points: Array) -> Array:
        return self._multiply_leading(points - self.centre, self.inverse_root)

    @cached_property
    def inverse_root(self) -> Array:
        scale = np.abs(self.covariance_root).max(axis=0)
        return np.linalg.inv(self.covariance_root / scale) / scale[:, None]

    def pull_back(self, gradients: Array) -> Array:
        """Return `gradients` with respect to the standardised coordinates."""
        return self._multiply_leading(gradients, self.covariance_root.T)

    def compose_with(self, shift: Array, covariance_root: Array) -> AffineTransform:
        """Return the transform that applies `covariance_root` and `shift`, and then this transform."""
        return AffineTransform(self.to_points(shift[None])[0], covariance_root @ self.covariance_root)

    def to_dense(self) -> AffineTransform:
        """Return the same map, with every coordinate in `covariance_root`."""
        root = np.eye(len(self.centre))
        root[: self.dense_count, : self.dense_count] = self.covariance_root
        return AffineTransform(self.centre, root)

    def _multiply_leading(self, vectors: Array, matrix: Array) -> Array:
        if self.dense_count == vectors.shape[1]:
            return vectors @ matrix
        return np.concatenate(
            [vectors[:, : self.dense_count] @ matrix, vectors[:, self.dense_count :]], axis=1
        )


class Force(NamedTuple):
    """`add(data, points, value, gradient)` is a kernel that adds a log density and its gradient."""

    kernel: Any
    data: tuple

    def __call__(self, points: Array) -> tuple[Array, Array]:
        value, gradient = np.zeros(len(points)), np.zeros(points.shape)
        self.kernel(self.data, points, value, gradient)
        return value, gradient


class DynamicsSplit(NamedTuple):
    """A log density as a near-Gaussian part, with this precision, and a stiff part that is cheap."""

    precision: Array
    # Builds the stiff part in standardised coordinates.
    build_stiff: Callable[[AffineTransform], Force] | None


class Geometry(NamedTuple):
    """Known properties of a target, in the leading coordinates of an affine transform."""

    dimension: int  # the number of coordinates that are not known to be exactly standard normal
    # Linear functions along which the likelihood may become constant, as when a group sd could be zero.
    # The posterior then has a long, low-density tail, which a proposal can miss without any diagnostic.
    long_tails: Array
    powers: Array  # for a log coordinate, the Box-Cox power that shortens its tail; otherwise 0
    is_cheap: bool = False  # whether a few thousand more estimates are negligible in the cost of a fit


class Target(ABC):
    """A log density, up to a constant, of a batch of points with shape (point, coordinate).

    A subclass needs only the abstract methods. The others are optimisations.
    """

    @abstractmethod
    def compute_log_density(self, points: Array) -> Array: ...

    @abstractmethod
    def compute_gradient(self, points: Array) -> tuple[Array, Array]:
        """Return the log density, which must be exact, and its gradient, which need not be."""

    def to_parameters(self, points: Array) -> Any:
        """Return what the points represent. No sampler uses it."""
        return points

    def estimate_log_density(self, points: Array, is_refinement: bool = False) -> tuple[Array, Array]:
        """Return the log density, perhaps from a surrogate, and a rigorous bound on its error.

        `is_refinement` requests a tighter bound, for points whose first bound left acceptance undecided.
        """
        return self.compute_log_density(points), np.zeros(len(points))

    def estimate_with_gradient(self, points: Array) -> tuple[Array, Array, Array]:
        value, gradient = self.compute_gradient(points)
        return value, np.zeros(len(points)), gradient

    def load_into_memory(self) -> Target:
        """Return the same target, with its rows in memory if they fit."""
        return self

    def describe_geometry(self, affine: AffineTransform) -> Geometry:
        return Geometry(len(affine.centre), np.empty((0, affine.dense_count)), np.zeros(affine.dense_count))

    def split_dynamics(self, points: Array, affine: AffineTransform) -> DynamicsSplit | None:
        """Return the Gaussian and stiff parts near these typical `points`, or None if unknown."""
        return None


class RunStatistics(NamedTuple):
    """A sampler's statistics after tuning, in JSON types. A field that does not apply is None."""

    acceptance_rate: float | None = None
    step_size: float | None = None
    divergences: int | None = None

    @property
    def available_values(self) -> dict[str, float]:
        return {name: value for name, value in self._asdict().items() if value is not None}


class Sampler(ABC):
    name: str
    thin = 1  # the steps per kept draw that the sampler expects to need
    max_thin = 1  # the limit on `thin`, which bounds the run time
    accepted_count = proposed_count = 0

    @property
    def statistics(self) -> RunStatistics:
        return RunStatistics(self.accepted_count / self.proposed_count if self.proposed_count else None)

    @property
    def harmful_divergences(self) -> int:
        """The number of divergent transitions, if they are frequent enough to suggest a bias."""
        return self.statistics.divergences or 0

    @property
    def evaluation_cost(self) -> float:
        """The approximate cost of one transition, in log density evaluations. A sweep makes several."""
        return 5.0

    @abstractmethod
    def run_chains(self, length: int, thin: int) -> Array:
        """Continue each chain for `length` draws, `thin` steps apart: (chain, draw, coordinate)."""

    def retune_proposals(self, draws: Array) -> bool:
        """Adapt to the `draws` of an unconverged run, which are then discarded. Return False if unable."""
        return False

    def extend_run(self, draws: Array, thin: int, new_thin: int) -> Array:
        """Thin the last run's `draws` to `new_thin`, and continue until the draw count is restored."""
        kept = draws[:, ::-1][:, compute_thinned_indices(draws.shape[1], thin, new_thin)][:, ::-1]
        return np.concatenate([kept, self.run_chains(draws.shape[1] - kept.shape[1], new_thin)], axis=1)


def compute_thinned_indices(count: int, thin: int, new_thin: int) -> Integers:
    """Return the indices of the draws, among `count` spaced by `thin`, nearest to a spacing of `new_thin`."""
    return np.arange(0, count * thin, new_thin) // thin
