"""Correlation within series, as the regression of each item on a window of its neighbours.

The windows are long enough to make that exact. Items whose windows have one pattern share a regression.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from ogive.errors import OgiveError
from ogive.numerics import Array, Integers
from ogive.numerics.weighted_matrix import WeightedMatrix

TIME_TOLERANCE = 0.02  # in steps: months as years with three decimals are in error by 0.012
MAX_ELIMINATION_COST = 3_000_000  # multiplications at each point: about a minute for a fit


class SeriesRows(NamedTuple):
    """Each item's series, and its time in steps."""

    codes: Integers
    times: Array

    def select_rows(self, rows: Any) -> SeriesRows:
        return SeriesRows(self.codes[rows], self.times[rows])

    @property
    def keys(self) -> np.ndarray:
        """Complex numbers, which NumPy sorts by series and then by time."""
        return self.codes + 1j * self.times


class SeriesCovariance(ABC):
    """The covariance of two items of one series. `values` are its (point, parameter) reported values."""

    invalidity: ClassVar[str]

    @property
    def time_tolerance(self) -> float:
        """The distance within which two times are the same."""
        return TIME_TOLERANCE

    @abstractmethod
    def find_invalid_values(self, values: Array) -> np.ndarray:
        """Return a mask of the points that give no valid covariance, for the reason `invalidity`."""

    @abstractmethod
    def find_window_starts(self, is_first: np.ndarray, gaps: Array) -> Integers:
        """For each sorted item, return the first one that a later item depends on, given those up to it.

        `is_first` marks the start of each series, and `gaps` are the times since the previous item.
        """

    @abstractmethod
    def compute_pair_keys(self, first: Array, second: Array) -> Array:
        """Return a number for each pair of times, which determines their covariance."""

    @abstractmethod
    def compute_covariances(self, values: Array, sigma: Array, keys: Array) -> Array:
        """Return the (key, point) covariances, given the (point,) values of the family's `sigma`."""


class _WindowGroup(NamedTuple):
    """The targets whose windows have one size."""

    targets: Integers
    neighbours: Integers  # (target, position in the window)
    patterns: Integers  # of each target
    key_indices: Integers  # (position, position, pattern); the target's own position is last


class Regression(NamedTuple):
    """The regressions of one `_WindowGroup`."""

    slopes: Array  # (position, pattern, point)
    variances: Array  # (pattern, point)

    @property
    def contrasts(self) -> Array:
        """The coefficients of the window and the target in the regression's residual."""
        return np.concatenate([-self.slopes, np.ones(self.variances.shape)[None]])


@dataclass(frozen=True)
class SortedSeries:
    """The items that others are regressed on."""

    covariance: SeriesCovariance
    items: SeriesRows

    @cached_property
    def _order(self) -> Integers:
        return np.lexsort((self.items.times, self.items.codes))

    @cached_property
    def _padded_order(self) -> Integers:
        return np.append(self._order, -1)

    @cached_property
    def _keys(self) -> np.ndarray:
        return self.items.keys[self._order]

    @cached_property
    def _limits(self) -> tuple[Integers, Integers]:
        """By sorted item: the start of a window that ends with it, and the stop of one that it starts."""
        starts, reversed_starts = (
            self.covariance.find_window_starts(steps.real != 0, steps.imag)
            for steps in (np.diff(keys, prepend=keys[:1] - 1) for keys in (self._keys, -self._keys[::-1]))
        )
        return np.append(starts, 0), np.append(len(starts) - reversed_starts[::-1], 0)

    @cached_property
    def _padded_codes(self) -> Array:
        return np.concatenate([[np.nan], self._keys.real, [np.nan]])

    def find_items(self, targets: SeriesRows) -> Integers:
        """Return the index of the item with each target's series and time, or -1."""
        left, right = self._locate_targets(targets)
        return np.where(left < right, self._padded_order[left], -1)

    def _locate_targets(self, targets: SeriesRows) -> list[Integers]:
        return [
            np.searchsorted(self._keys, targets.keys + 1j * self.covariance.time_tolerance * sign)
            for sign in (-1, 1)
        ]

    def build_windows(self, targets: SeriesRows, has_later: bool) -> Windows:
        """Regress `targets` on the earlier items of their series, and perhaps on the later ones too."""
        (left, right), (starts, stops) = self._locate_targets(targets), self._limits
        codes = self._padded_codes
        first = np.where(codes[left] == targets.codes, starts[left - 1], left)
        stop = np.where(has_later & (codes[right + 1] == targets.codes), stops[right], right)
        sizes, parts, cost = left - first + stop - right, [], 0
        for size in np.unique(sizes)[::-1].tolist():
            _check_cost(size**3)
            indices = np.flatnonzero(sizes == size)
            positions = first[indices, None] + np.arange(size)
            positions += (positions >= left[indices, None]) * (right - left)[indices, None]
            times = np.column_stack([self._keys.imag[positions], targets.times[indices]]).T
            relative = self.covariance.compute_pair_keys(times, times[-1])
            patterns = _number_patterns(np.where(times > times[-1], -relative, relative))
            times = times[:, np.unique(patterns, return_index=True)[1]]
            _check_cost(cost := cost + times.shape[1] * size**3)
            keys: Any = self.covariance.compute_pair_keys(times[:, None], times)
            parts.append(_WindowGroup(indices, self._order[positions], patterns, keys))
        keys = np.unique(np.concatenate([part.key_indices.ravel() for part in parts]))
        groups = [part._replace(key_indices=np.searchsorted(keys, part.key_indices)) for part in parts]
        return Windows(self.covariance, len(sizes), keys, groups)


@dataclass(frozen=True)
class Windows:
    """The neighbours of some targets. The precision methods need each item regressed on the earlier ones."""

    covariance: SeriesCovariance
    target_count: int
    keys: Array
    groups: list[_WindowGroup]

    @classmethod
    def from_items(cls, covariance: SeriesCovariance, items: SeriesRows) -> Windows:
        return SortedSeries(covariance, items).build_windows(items, has_later=False)

    def compute_covariances(self, values: Array, sigma: Array | None = None) -> Array:
        sigma = np.ones(len(values)) if sigma is None else sigma
        return self.covariance.compute_covariances(values, sigma, self.keys)

    def compute_regressions(self, covariances: Array) -> list[Regression]:
        regressions = []
        for group in self.groups:
            last = _eliminate_window(covariances[group.key_indices])
            regressions.append(Regression(last[:-1], last[-1]))
        return regressions

    @cached_property
    def neighbours(self) -> Integers:
        """The distinct items that are in any window."""
        return np.unique(np.concatenate([group.neighbours.ravel() for group in self.groups]))

    def predict_targets(self, covariances: Array, neighbour_values: Array) -> tuple[Array, Array]:
        """Return the targets' (target, point) means and variances, given the values of `neighbours`."""
        means, variances = np.zeros((2, self.target_count, covariances.shape[1]))
        for group, (slopes, variance) in zip(self.groups, self.compute_regressions(covariances), strict=True):
            variances[group.targets] = variance[group.patterns]
            for slope, items in zip(
                slopes, np.searchsorted(self.neighbours, group.neighbours).T, strict=True
            ):
                means[group.targets] += slope[group.patterns] * neighbour_values[items]
        return means, variances

    def simulate_items(self, covariances: Array, order: Integers, rng: np.random.Generator) -> Array:
        """Return (item, point) draws of all the items, which `order` sorts by series and time."""
        values, steps = rng.standard_normal((self.target_count, covariances.shape[1])), {}
        for group, (slopes, variance) in zip(self.groups, self.compute_regressions(covariances), strict=True):
            values[group.targets] *= np.sqrt(variance)[group.patterns]
            for target, items, pattern in zip(group.targets, group.neighbours, group.patterns, strict=True):
                steps[target] = items, slopes[:, pattern]
        for target in order:
            items, slopes = steps[target]
            values[target] += np.einsum("wp,wp->p", slopes, values[items])
        return values

    def compute_distances(self, items: SeriesRows, targets: SeriesRows) -> Array:
        """Return the time from each target that has neighbours among the `items` to one of them."""
        pairs = (items.times[x.neighbours[:, :1]] - targets.times[x.targets, None] for x in self.groups)
        return np.concatenate([each.ravel() for each in pairs])

    @cached_property
    def precision(self) -> WeightedMatrix:
        """The sum over the items of their regressions' squared residuals, each over its variance."""
        parts, count = [], 0
        for group in self.groups:
            items, pattern_count = np.vstack([group.neighbours.T, group.targets]), group.key_indices.shape[2]
            first, second = np.tril_indices(len(items))
            indices = count + pattern_count * np.arange(len(first))[:, None] + group.patterns
            parts.append((items[first].ravel(), items[second].ravel(), indices.ravel()))
            count += pattern_count * len(first)
        rows, columns, indices = map(np.concatenate, zip(*parts, strict=True))
        return WeightedMatrix(self.target_count, count, rows, columns, indices, np.ones(len(rows)))

    @cached_property
    def _pattern_counts(self) -> list[Integers]:
        return [np.bincount(group.patterns) for group in self.groups]

    @cached_property
    def _triangles(self) -> list[tuple[Integers, Integers]]:
        return [np.tril_indices(len(group.key_indices)) for group in self.groups]

    def compute_weights(self, covariances: Array) -> tuple[Array, Array]:
        """Return the (point, k) weights of `precision`, and half its log determinant."""
        weights, log_determinant = [], np.zeros(covariances.shape[1])
        regressions = self.compute_regressions(covariances)
        for each, counts, (first, second) in zip(
            regressions, self._pattern_counts, self._triangles, strict=True
        ):
            contrasts = each.contrasts
            weights.append(
                ((contrasts / each.variances)[first] * contrasts[second]).reshape(-1, len(log_determinant))
            )
            log_determinant -= counts @ np.log(each.variances)
        return np.concatenate(weights).T, log_determinant / 2

    def pull_back(self, covariances: Array, by_weights: Array) -> Array:
        """Convert a gradient in the weights to one in `covariances`, and add half the log determinant's."""
        gradient, start = np.zeros(covariances.shape), 0
        regressions = self.compute_regressions(covariances)
        parts = zip(self.groups, regressions, self._pattern_counts, self._triangles, strict=True)
        for group, each, counts, lower in parts:
            contrasts, matrices = each.contrasts, covariances[group.key_indices]
            by_outer, stop = np.zeros(matrices.shape), start + len(lower[0]) * len(counts)
            by_outer[lower], start = by_weights.T[start:stop].reshape(-1, *each.variances.shape), stop
            by_contrast = ((by_outer + by_outer.swapaxes(0, 1)) * contrasts).sum(axis=1) / each.variances
            by_variance = -((by_contrast * contrasts).sum(axis=0) + counts[:, None]) / (2 * each.variances)
            matrices[:, -1] = by_contrast
            left = by_variance * contrasts
            left[:-1] -= _eliminate_window(matrices)[:-1]
            np.add.at(gradient, group.key_indices, left[:, None] * contrasts)
        return gradient


def _check_cost(cost: int) -> None:
    if cost > MAX_ELIMINATION_COST:
        raise OgiveError(
            "The series have too many patterns of gaps: the regressions on earlier rows would take over "
            f"{MAX_ELIMINATION_COST:,} operations for each draw. Use ar() with a lower p, or fewer visits."
        )


def _number_patterns(keys: Array) -> Integers:
    """Return one number for each distinct column of `keys`."""
    numbers = np.zeros(keys.shape[1], np.intp)
    for row in keys:
        numbers = pd.factorize(numbers + 1j * row)[0]
    return numbers


def _eliminate_window(matrices: Array) -> Array:
    """Apply Gauss-Jordan elimination in place to all but the last of the leading two axes' positions.

    Return the last column: the window's solution, and then the Schur complement.
    """
    for k in range(len(matrices) - 1):
        row = matrices[k, k + 1 :] / matrices[k, k]
        matrices[:, k + 1 :] -= matrices[:, k, None] * row
        matrices[k, k + 1 :] = row
    return matrices[:, -1]
