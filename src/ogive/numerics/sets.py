"""Sums over sets of contiguous rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ogive.numerics import Array, Integers


@dataclass(frozen=True)
class RowSets:
    """Consecutive sets with `sizes` rows. The first axis of every array argument indexes the rows or sets."""

    sizes: Integers

    @classmethod
    def from_codes(cls, codes: np.ndarray) -> RowSets:
        """Each run of equal `codes` is a set."""
        starts = np.flatnonzero(np.diff(codes, prepend=np.nan))
        return cls(np.diff(starts, append=len(codes)))

    @classmethod
    def from_countdown(cls, countdown: Array) -> RowSets:
        return cls(np.diff(np.flatnonzero(countdown == 1), prepend=-1))

    @cached_property
    def starts(self) -> Integers:
        return np.cumsum(self.sizes) - self.sizes

    @property
    def codes(self) -> Integers:
        """The index of each row's set."""
        return self.repeat_values(np.arange(len(self.sizes)))

    @property
    def countdown(self) -> Array:
        """For each row, the number of rows from it to the end of its set, both included."""
        return self.repeat_values(self.starts + self.sizes) - np.arange(self.sizes.sum(), dtype=float)

    def sum_rows(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts)

    def repeat_values(self, values: np.ndarray) -> np.ndarray:
        """Give each row the value of its set."""
        return np.repeat(values, self.sizes, axis=0)

    def find_varying(self, values: np.ndarray) -> np.ndarray:
        """Return whether `values` differ within each set."""
        return np.logical_or.reduceat(values != self.repeat_values(values[self.starts]), self.starts)

    def subtract_means(self, values: Array, weight: Array) -> Array:
        """Centre (row, column) `values` within each set. A constant column becomes exactly zero."""
        values = values - self.repeat_values(values[self.starts])
        totals = np.maximum(self.sum_rows(weight), 1e-300)[:, None]
        return values - self.repeat_values(self.sum_rows(values * weight[:, None]) / totals)

    def align_slices(self, slices: list[slice]) -> list[slice]:
        """Move the ends of consecutive `slices` forward to the ends of sets, and omit the empty ones."""
        edges = np.append(self.starts, self.sizes.sum())
        stops = np.unique(edges[edges.searchsorted([each.stop for each in slices])]).tolist()
        return list(map(slice, [0, *stops], stops, strict=False))
