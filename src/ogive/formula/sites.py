"""The distinct points at which a smooth's variables were observed."""

from functools import reduce
from typing import NamedTuple

import numpy as np
lazy from scipy.spatial import KDTree

from ogive.numerics import Array, Integers

CELL_BITS = 30  # for each coordinate: points within 1e-9 of the span are one site
# By shift, the masks that move each bit of an integer to twice its index.
BIT_SPREADING_MASKS = {shift: (2**64 - 1) // (2**shift + 1) for shift in (16, 8, 4, 2, 1)}
EXTENT_CELL_COUNT = 64  # enough to resolve each of a few clusters
EXTENT_MARGIN = 4.0  # so that the extent of randomly scattered sites is their diameter


class Sites(NamedTuple):
    points: Array  # (coordinate, site)
    weight: Array

    def compute_morton_codes(self) -> Integers:
        """Return integers in whose order most neighbours are close. Each bit halves a cell of a quadtree."""
        offsets, dimension = self.points - self.points.min(axis=1, keepdims=True), len(self.points)
        cells = (offsets / (offsets.max() or 1) * (2**CELL_BITS - 1)).astype(np.int64)
        if dimension == 1:
            return cells[0]
        for shift, mask in BIT_SPREADING_MASKS.items():
            cells = (cells | cells << shift) & mask
        return cells[0] | cells[1] << 1

    def merge_neighbours(self, max_count: int) -> Sites:
        """Return the centroids of the finest quadtree level that has at most `max_count` occupied cells."""
        if not len(self.weight):
            return self
        order = np.argsort(codes := self.compute_morton_codes(), kind="stable")
        gaps = codes[order[1:]] ^ codes[order[:-1]]
        merged_gap = int(np.sort(gaps)[-max_count]) if len(gaps) >= max_count else 0
        starts = np.flatnonzero(np.append(True, gaps >> merged_gap.bit_length()))
        weight, first = np.add.reduceat(self.weight[order], starts), self.points[:, order[starts]]
        deviations = self.points[:, order] - first.repeat(np.diff(starts, append=len(order)), axis=1)
        return Sites(
            first + np.add.reduceat(deviations * self.weight[order], starts, axis=1) / weight, weight
        )

    @property
    def spacing(self) -> float:
        """The median distance from a site to its nearest neighbour."""
        return float(np.median(KDTree(self.points.T).query(self.points.T, [2])[0]))

    @property
    def diameter(self) -> float:
        """The diagonal of the bounding box."""
        return float(np.linalg.norm(np.ptp(self.points, axis=1)))

    @property
    def extent(self) -> float:
        """The diameter, or a bound on that of the occupied region if the sites are in distant clusters."""
        cells, dimension = self.merge_neighbours(EXTENT_CELL_COUNT), len(self.points)
        occupied = cells.spacing * len(cells.weight) ** (1 / dimension) * dimension**0.5
        return min(self.diameter, float(EXTENT_MARGIN * occupied))

    def round_points(self, step: float) -> Array:
        """Return the distinct points on a lattice, so that a saved fit holds no row's coordinates."""
        return np.unique(np.round(self.points / step), axis=1) * step


def compute_squared_distances(knots: Array, points: Array) -> Array:
    """Return shape (knot, point), for two (coordinate, point) arrays."""
    return reduce(np.add, (np.subtract.outer(a, b) ** 2 for a, b in zip(knots, points, strict=True)))
