"""Baseline hazards whose log is a linear spline in the log of time, one for each stratum and cause.

Each segment is then part of a Weibull hazard. Its integral and inverse have closed forms, the hazard stays
positive, and the likelihood of exact times is log-concave. The hazard is 0 before a stratum's origin, and
constant from there to the first knot and after the last.

The parameters are each later stratum's level, and then the steps in the log hazard from knot to knot.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from ogive.families.hazard_kernels import SEGMENT_SIZE, compute_exprel, differentiate_exprel
from ogive.families.kernels import apply_function
from ogive.numerics import Array, Integers
from ogive.numerics.special import exp

MAX_DISTANCE = 600.0  # in log time: as good as infinite, but the cumulative hazard is finite


class StratumKnots(NamedTuple):
    """It has a segment before each knot, and one after the last."""

    origin: float
    shift: float  # added to the time since the origin, so that its log is finite
    knots: tuple[float, ...]
    # For each segment, the width of the interval that ends at a recorded time and holds its event. They are 0
    # unless many events are tied.
    resolutions: tuple[float, ...]
    log_rates: tuple[
        float, ...
    ]  # for each cause: its events over the time at risk, on which the prior centres


class Segments(NamedTuple):
    """Each segment's constants, as (segment, cause, draw) arrays, in the order that the kernels take them."""

    cumulative: Array
    scale: Array
    log_scale: Array
    power: Array


@dataclass(frozen=True)
class BaselineHazard:
    strata: tuple[StratumKnots, ...]
    horizon: float  # the end of follow-up

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> BaselineHazard:
        """The inverse of `to_state`."""
        strata = (
            StratumKnots(float(origin), float(shift), *(tuple(map(float, part)) for part in parts))
            for origin, shift, *parts in state["strata"]
        )
        return cls(tuple(strata), float(state["horizon"]))

    def to_state(self) -> dict[str, Any]:
        return {"strata": list(map(list, self.strata)), "horizon": self.horizon}

    @property
    def cause_count(self) -> int:
        return len(self.strata[0].log_rates)

    @cached_property
    def resolutions(self) -> Array:
        return np.concatenate([each.resolutions for each in self.strata])

    @cached_property
    def _first_segments(self) -> Integers:
        return np.cumsum([0, *(len(each.knots) + 1 for each in self.strata)])

    @cached_property
    def _log_starts(self) -> Array:
        """The log of each segment's shifted start."""
        return np.concatenate(
            [np.log(np.subtract([x.origin, *x.knots], x.origin) + x.shift) for x in self.strata]
        )

    @cached_property
    def _widths(self) -> Array:
        """Each segment's length in log time. That of a last one, which has no end, is 0."""
        widths = np.diff(self._log_starts, append=0)
        widths[self._first_segments[1:] - 1] = 0
        return widths

    @cached_property
    def _earlier_segments(self) -> Array:
        return block_diag(*(np.tri(len(each.knots) + 1, k=-1) for each in self.strata))

    @cached_property
    def _loadings(self) -> tuple[Array, Array]:
        """The (segment, parameter) derivatives of a cause's log scales and powers."""
        starts, changes = [], []
        for each in self.strata:
            count = len(each.knots)
            at_knots = np.tri(count, count - 1, -1)
            starts.append((at_knots - at_knots.mean(axis=0))[[0, *range(count)]])
            changes.append(np.eye(count + 1, count - 1, -1))
        levels = np.eye(len(self.strata))[:, 1:].repeat(np.diff(self._first_segments), axis=0)
        slopes = block_diag(*changes) / np.where(self._widths > 0, self._widths, 1)[:, None]
        return np.hstack([levels, block_diag(*starts)]), np.hstack([0 * levels, slopes])

    @cached_property
    def _log_scale_centres(self) -> Array:
        log_rates = np.repeat([each.log_rates for each in self.strata], np.diff(self._first_segments), axis=0)
        return (log_rates + self._log_starts[:, None])[:, :, None]

    def build_segments(self, parameters: Array) -> Segments:
        """`parameters` is (parameter and cause, draw)."""
        shape = len(self._widths), self.cause_count, parameters.shape[1]
        by_cause, widths = parameters.reshape(-1, shape[1] * shape[2]), self._widths[:, None, None]
        log_scale, power = ((matrix @ by_cause).reshape(shape) for matrix in self._loadings)
        log_scale, power = log_scale + self._log_scale_centres, power + 1
        scale = apply_function(exp, log_scale)
        totals = scale * widths * apply_function(compute_exprel, power * widths)
        cumulative = self._earlier_segments @ totals.reshape(len(totals), -1)
        return Segments(cumulative.reshape(shape), scale, log_scale, power)

    def build_constants(self, parameters: Array) -> Array:
        """Return the kernels' (segment and cause and constant, draw) array."""
        return np.stack(self.build_segments(parameters), axis=2).reshape(-1, parameters.shape[1])

    def pull_back(self, parameters: Array, gradient: Array) -> Array:
        """Convert a `gradient` in `build_constants` to one in the `parameters`."""
        segments, widths = self.build_segments(parameters), self._widths[:, None, None]
        shape, exponents = segments.scale.shape, segments.power * widths
        by = Segments(*np.moveaxis(gradient.reshape(*shape[:2], SEGMENT_SIZE, -1), 2, 0))
        by_totals = self._earlier_segments.T @ by.cumulative.reshape(shape[0], -1)
        by_totals = by_totals.reshape(shape) * segments.scale * widths
        by_log_scale = by.log_scale + by_totals * apply_function(compute_exprel, exponents)
        by_power = by.power + by_totals * widths * apply_function(differentiate_exprel, exponents)
        pairs = zip(self._loadings, (by_log_scale, by_power), strict=True)
        first, second = (matrix.T @ part.reshape(shape[0], -1) for matrix, part in pairs)
        return (first + second).reshape(parameters.shape)

    def locate_times(self, times: Array, strata: Integers) -> tuple[Integers, Array]:
        """Return each time's segment, and its distance in log time from the start of that."""
        segments, shifted = np.empty(len(times), np.intp), np.empty(len(times))
        for code, rows in split_by_stratum(strata):
            origin, shift, knots, *_ = self.strata[code]
            segments[rows] = self._first_segments[code] + np.searchsorted(knots, times[rows])
            shifted[rows] = np.maximum(times[rows] - origin, 0) + shift
        return segments, np.minimum(np.log(shifted) - self._log_starts[segments], MAX_DISTANCE)

    def compute_log_shifted_times(self, times: Array, strata: Integers) -> Array:
        segments, distances = self.locate_times(times, strata)
        return self._log_starts[segments] + distances

    def accumulate_hazards(self, segments: Segments, times: Array, strata: Integers) -> Array:
        """Return the (cause, time, draw) cumulative hazards."""
        indices, distances = self.locate_times(times, strata)
        distances = distances[:, None, None]
        relative = apply_function(compute_exprel, segments.power[indices] * distances)
        return (segments.cumulative[indices] + segments.scale[indices] * distances * relative).swapaxes(0, 1)

    def invert_hazards(self, segments: Segments, hazards: Array, code: int) -> Array:
        """Return the times at which stratum `code` reaches the (cause, row, draw) cumulative `hazards`."""
        first, stop = self._first_segments[code : code + 2]
        indices = np.full(hazards.shape, first)
        for start in segments.cumulative[first + 1 : stop]:
            indices += start[:, None] <= hazards
        flat = (indices * len(hazards) + np.arange(len(hazards))[:, None, None]) * hazards.shape[2]
        flat += np.arange(hazards.shape[2])
        cumulative, scale, power = (
            x.take(flat) for x in (segments.cumulative, segments.scale, segments.power)
        )
        relative = (hazards - cumulative) / scale
        distances = np.where(power == 0, relative, np.log1p(np.maximum(power * relative, -1)) / power)
        stratum = self.strata[code]
        return apply_function(exp, self._log_starts[indices] + distances) - stratum.shift + stratum.origin

    def split_period(self, code: int, end: float, piece_count: int) -> Array:
        """Return times from 0 to `end` that split each segment of the stratum `code` evenly in log time."""
        origin, shift, knots, *_ = self.strata[code]
        edges = (
            np.unique(np.clip([0, origin, *knots, end], max(origin, 0), max(origin, end))) - origin + shift
        )
        fractions = np.arange(piece_count * (len(edges) - 1) + 1) / piece_count
        times = np.exp(np.interp(fractions, np.arange(len(edges)), np.log(edges))) + origin - shift
        return np.unique(np.clip([0, *times[:-1], end], 0, end))


def split_by_stratum(strata: Integers) -> list[tuple[int, Any]]:
    """Return each code that occurs, with an index of its rows."""
    codes = np.flatnonzero(np.bincount(strata)).tolist()
    return [(code, strata == code if codes[1:] else slice(None)) for code in codes]
