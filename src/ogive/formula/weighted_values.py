"""The values that a transform learns from, over the whole table."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ogive.formula.sites import Sites
from ogive.numerics import Array
from ogive.numerics.moments import Moments
from ogive.numerics.partitions import InMemoryPartition, Partitions

MAX_SITE_COUNT = 4000  # over ten for each column of the largest basis


@dataclass(frozen=True)
class WeightedValues:
    """The fields come from the table scan. Each method takes another pass over `parts`.

    The values of several variables have shape (variable, row), and the other fields describe the first.
    """

    parts: Partitions[tuple[Array, Array]]  # values and weights
    moments: Moments
    low: float
    high: float

    @classmethod
    def from_arrays(cls, values: Array, weight: Array) -> WeightedValues:
        first = np.atleast_2d(values)[0]
        moments = Moments.from_columns([first[None]], weight)
        return cls(InMemoryPartition((values, weight)), moments, float(first.min()), float(first.max()))

    def find_sites(self) -> Sites:
        return collect_sites(self.parts)

    def compute_moments(self, compute_columns: Callable[[Array], Array]) -> Moments:
        return Moments.from_parts(
            self.parts.collect(lambda part: Moments.from_columns([compute_columns(part[0])], part[1]))
        )

    def find_distinct_values(self) -> Array:
        return np.unique(self._get_arrays()[0])

    def compute_quantiles(self, probabilities: Array) -> list[float]:
        """Return the quantiles, treating the weights as frequencies."""
        values, weight = self._get_arrays()
        order = np.argsort(values)
        cumulative_weights = np.cumsum(weight[order])
        position = probabilities * (cumulative_weights[-1] - 1)
        below = values[order[np.searchsorted(cumulative_weights, np.floor(position), "right")]]
        above = values[order[np.searchsorted(cumulative_weights, np.ceil(position), "right")]]
        return (below + (above - below) * (position % 1)).tolist()

    def _get_arrays(self) -> tuple[Array, Array]:
        if not isinstance(self.parts, InMemoryPartition):
            raise ValueError(
                "it needs quantiles, which a partitioned table cannot give; for a spline, give knots=[...]"
            )
        return self.parts.partition


def collect_sites(parts: Partitions[tuple[Array, Array]]) -> Sites:
    """Return the distinct points of all the `parts`, with neighbours merged if there are too many."""

    def merge_points(points: Array, weight: Array) -> Sites:
        return Sites(np.atleast_2d(points)[:, weight > 0], weight[weight > 0]).merge_neighbours(
            MAX_SITE_COUNT
        )

    sites = parts.collect(lambda part: merge_points(*part))
    return merge_points(*map(np.hstack, zip(*sites, strict=True))) if sites[1:] else sites[0]
