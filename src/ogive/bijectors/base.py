"""The interface of a change of variables, and two ways to compose them. Arrays are (point, coordinate)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from ogive.numerics import Array


class Bijector(ABC):
    """A map from unconstrained coordinates, `free`, to the `values` that they represent."""

    @abstractmethod
    def transform(self, free: Array) -> tuple[Array, Array]:
        """Return the values, and each point's log Jacobian determinant."""

    @abstractmethod
    def inverse(self, values: Array) -> Array: ...

    @abstractmethod
    def pull_back(self, free: Array, gradient: Array, with_jacobian: bool = False) -> Array:
        """Convert a `gradient` in the values to one in `free`, plus the log Jacobian's if `with_jacobian`."""

    def forward(self, free: Array) -> Array:
        return self.transform(free)[0]


class ElementwiseBijector(Bijector):
    """An increasing function of each coordinate."""

    @abstractmethod
    def evaluate_elements(self, free: Array) -> tuple[Array, Array]:
        """Return each element's value, and the log of its derivative."""

    @abstractmethod
    def differentiate_elements(self, free: Array) -> tuple[Array | float, Array | float]:
        """Return each element's derivative, and the derivative of the log of that."""

    def transform(self, free: Array) -> tuple[Array, Array]:
        values, log_derivatives = self.evaluate_elements(free)
        return values, log_derivatives.sum(axis=1)

    def pull_back(self, free: Array, gradient: Array, with_jacobian: bool = False) -> Array:
        derivatives, jacobian_gradient = self.differentiate_elements(free)
        return gradient * derivatives + jacobian_gradient if with_jacobian else gradient * derivatives


@dataclass(frozen=True)
class ComposedBijector(Bijector):
    inner: Bijector
    outer: Bijector

    def transform(self, free: Array) -> tuple[Array, Array]:
        intermediate, inner_log_jacobian = self.inner.transform(free)
        values, outer_log_jacobian = self.outer.transform(intermediate)
        return values, inner_log_jacobian + outer_log_jacobian

    def inverse(self, values: Array) -> Array:
        return self.inner.inverse(self.outer.inverse(values))

    def pull_back(self, free: Array, gradient: Array, with_jacobian: bool = False) -> Array:
        gradient = self.outer.pull_back(self.inner.forward(free), gradient, with_jacobian)
        return self.inner.pull_back(free, gradient, with_jacobian)


@dataclass(frozen=True)
class DirectionalBijector(Bijector):
    """Apply `inner` to the linear functions `points @ rows.T - centres`.

    Row k of `directions` raises function k by 1 and leaves the others unchanged. It can move correlated
    coordinates too, which keeps a straight ridge straight. Both matrices may omit trailing coordinates.
    """

    inner: Bijector
    rows: Array
    directions: Array
    centres: Array | float = 0.0

    def transform(self, free: Array) -> tuple[Array, Array]:
        before = self.project_points(free)
        after, log_jacobian = self.inner.transform(before)
        return _add_to_leading(free, after - before, self.directions), log_jacobian

    def inverse(self, values: Array) -> Array:
        after = self.project_points(values)
        return _add_to_leading(values, self.inner.inverse(after) - after, self.directions)

    def pull_back(self, free: Array, gradient: Array, with_jacobian: bool = False) -> Array:
        along = gradient[:, : self.directions.shape[1]] @ self.directions.T
        change = self.inner.pull_back(self.project_points(free), along, with_jacobian) - along
        return _add_to_leading(gradient, change, self.rows)

    def project_points(self, points: Array) -> Array:
        # Stored by function, so that NumPy's loops run along the points.
        return (self.rows @ points[:, : self.rows.shape[1]].T).T - self.centres


def _add_to_leading(vectors: Array, factors: Array, matrix: Array) -> Array:
    result = np.array(vectors)
    change = (matrix.T @ factors.T).T if result.flags.f_contiguous else factors @ matrix
    result[:, : matrix.shape[1]] += change
    return result
