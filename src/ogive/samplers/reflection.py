"""Motion in straight lines inside a polytope, with reflection at its faces.

It is reversible and preserves volume and kinetic energy, so it can replace the position update of a leapfrog
step: Neal (2011), "MCMC using Hamiltonian dynamics".
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ogive.numerics import Array, Integers
from ogive.numerics.jit import compile_kernel

# In one step, plus one for each coordinate. More occur only under a metric that is far too wide.
MAX_REFLECTIONS = 100


class Polytope(NamedTuple):
    """The points for which `matrix @ point` lies between `lower` and `upper`."""

    matrix: sparse.csr_array
    lower: Array
    upper: Array

    def select_constraints(self, indices: Integers) -> Polytope:
        return Polytope(self.matrix[indices], self.lower[indices], self.upper[indices])

    def compute_slacks(self, point: Array) -> Array:
        """Return each constraint's distance from its nearer limit, which is negative if it is violated."""
        values = self.matrix @ point
        return np.minimum(values - self.lower, self.upper - values)

    def advance_points(
        self,
        chains: Integers,
        points: Array,
        velocities: Array,
        kicks: Array,
        times: Array,
        covariance: Array,
        impulses: Array,
    ) -> None:
        """Add `kicks` to the momenta of `chains`, and then move their `points` for `times`, in place.

        `covariance` is the inverse of the mass matrix. Each constraint's impulse is added to `impulses`.
        After too many reflections a point becomes NaN.
        """
        constraints = self.matrix.indptr, self.matrix.indices, self.matrix.data, self.lower, self.upper
        normal = np.empty(points.shape[1])
        _advance_points(*constraints, chains, points, velocities, kicks, times, covariance, impulses, normal)


@compile_kernel
def _advance_points(
    starts: Integers,
    columns: Integers,
    entries: Array,
    lower: Array,
    upper: Array,
    chains: Integers,
    points: Array,
    velocities: Array,
    kicks: Array,
    times: Array,
    covariance: Array,
    impulses: Array,
    normal: Array,
) -> None:
    size = points.shape[1]
    for chain in chains:
        point, velocity, remaining = points[chain], velocities[chain], times[chain]
        for i in range(size):
            for j in range(size):
                velocity[i] += covariance[i, j] * kicks[chain, j]
        for _ in range(MAX_REFLECTIONS + size):
            time, face, face_rate = remaining, -1, 0.0
            for i in range(len(lower)):
                value = rate = 0.0
                for k in range(starts[i], starts[i + 1]):
                    value += entries[k] * point[columns[k]]
                    rate += entries[k] * velocity[columns[k]]
                slack = upper[i] - value if rate > 0 else value - lower[i]
                if rate != 0 and slack < time * abs(rate):
                    time, face, face_rate = max(slack, 0.0) / abs(rate), i, rate
            for j in range(size):
                point[j] += time * velocity[j]
                normal[j] = 0.0
            remaining -= time
            if face < 0:
                break
            variance = 0.0
            for k in range(starts[face], starts[face + 1]):
                for j in range(size):
                    normal[j] += entries[k] * covariance[columns[k], j]
            for k in range(starts[face], starts[face + 1]):
                variance += entries[k] * normal[columns[k]]
            impulse = 2 * face_rate / variance
            impulses[face] += abs(impulse)
            for j in range(size):
                velocity[j] -= impulse * normal[j]
        if remaining > 0:
            point[0] = np.nan
