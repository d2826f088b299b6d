"""Choose the knots of a baseline hazard from the times of the events."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ogive.design.design import BASELINE_KEY, Design
from ogive.design.profiles import MIN_ROWS_PER_VALUE
from ogive.errors import OgiveError
from ogive.families import Family
from ogive.families.baseline_hazard import BaselineHazard, StratumKnots
from ogive.numerics import Array
from ogive.numerics.partitions import Partitions
from ogive.tables.cases import Cases
from ogive.text import format_count, quote_value

MAX_SAMPLED_ROWS = 2_000_000  # of a partitioned table, to hold in memory
# Segments between knots, for each cube root of the event count. With 1, a time-varying covariate was off
# by a third of a standard error in the Stanford heart transplant data.
SEGMENTS_PER_ROOT_EVENT = 1.5
MAX_SEGMENT_COUNT = 18  # reached at 1,700 events; more would only slow a fit
MAX_PARAMETER_COUNT = 500  # of all the baselines; each costs a pass over the rows in every Newton step
# With fewer on average, the strata's own parameters bias the slopes by more than a few percent.
MIN_EVENTS_PER_STRATUM = 10
MAX_UNCHECKED_STRATA = 5  # so few strata cannot bias a slope by much of its standard error
# The mean fraction of those at risk who share an event's time. Taking the times as exact would bias a log
# hazard ratio by about half of it.
MAX_TIED_FRACTION = 0.01
# A tied time with this fraction of the events, and this many, has its own knot, as visits can be irregular.
MIN_VISIT_FRACTION, MIN_VISIT_EVENTS = 0.03, 10
MAX_FIRST_GAP_RATIO = 3.0  # to the next gap. After a longer one, the first events are not spread from time 0
SHIFT_FRACTION = 0.25  # of the time to the first knot, so that the hazard can change fast before it


class _FollowUp(NamedTuple):
    """Each row's entry, and the ends of the interval of its event. `high` is infinite if it has none."""

    entry: Array
    low: Array
    high: Array
    cause: Array
    stratum: Array
    weight: Array
    gap: Array  # from `_compute_gaps`

    def select_rows(self, mask: np.ndarray) -> _FollowUp:
        return _FollowUp(*(field[mask] for field in self))

    @property
    def exit(self) -> Array:
        return np.where(self.high < np.inf, self.high, self.low)

    @property
    def span(self) -> float:
        return float(self.exit.max() - self.entry.min()) or 1.0


def learn_baseline(design: Design, family: Family, cases: Partitions[Cases]) -> Design:
    """Return `design` with the knots of the baseline hazards."""
    strata, label, cause_count = (
        design.strata_levels,
        design.formula.strata_label,
        len(family.predictor_names),
    )
    stride = math.ceil(sum(cases.collect(len)) / MAX_SAMPLED_ROWS)
    rows = _FollowUp(*np.hstack(cases.collect(partial(_sample_follow_up, design, family, stride))))
    event_count = float(rows.weight @ (rows.high < np.inf))
    if len(strata) > MAX_UNCHECKED_STRATA and event_count < MIN_EVENTS_PER_STRATUM * len(strata):
        raise OgiveError(
            f"{quote_value(label)} has {len(strata):,} levels for {format_count(event_count, 'event')}, but "
            f"a baseline hazard needs about {MIN_EVENTS_PER_STRATUM}. Let the levels share its shape, with a "
            "group term such as (1 | g), or merge them."
        )
    rows = rows._replace(gap=_compute_gaps(rows))
    min_gap = float(rows.gap[rows.gap > 0].min()) if rows.gap.any() else 0.0
    knots = [
        _choose_knots(rows.select_rows(rows.stratum == k), cause_count, min_gap)
        for k in range(len(strata) or 1)
    ]
    if (count := cause_count * sum(len(each.knots) for each in knots)) > MAX_PARAMETER_COUNT:
        raise OgiveError(
            f"The baseline hazards would have {count:,} parameters; the limit is {MAX_PARAMETER_COUNT}. Let "
            "the strata share their shape, with a group term such as (1 | g), or merge them."
        )
    baseline = BaselineHazard(tuple(knots), _round_extreme(rows.exit, rows.weight, rows.span, 1))
    return replace(design, states=design.states | {BASELINE_KEY: baseline.to_state()})


def _sample_follow_up(design: Design, family: Family, stride: int, cases: Cases) -> Array:
    """Return the fields of `_FollowUp`. The sample has each stratum's first entry and last exit."""
    response, zeros = (
        design.add_outcome(design.build_blank_response(cases, family), cases, family),
        np.zeros(len(cases)),
    )
    if np.isfinite(response.upper_bound).any():
        raise OgiveError(
            "With an upper bound in trunc(), the data do not determine a baseline hazard. Use "
            "family='weibull' or 'lognormal'."
        )
    entry = np.maximum(response.lower_bound, 0) if len(response.lower_bound) else zeros
    low, high = (
        (response.interval_lower, response.interval_upper)
        if len(response.interval_lower)
        else 2 * [response.value]
    )
    cause, stratum = (each if len(each) else zeros for each in (response.cause, response.stratum))
    rows = _FollowUp(entry, np.maximum(low, entry), high, cause, stratum, stride * cases.weight, zeros)
    is_kept = np.arange(len(zeros)) % stride == 0
    for key in (rows.entry, -rows.exit) if stride > 1 else ():
        order = np.lexsort([key, rows.stratum])
        is_kept[order[np.unique(rows.stratum[order], return_index=True)[1]]] = True
    return np.array(rows.select_rows(is_kept))


def _compute_gaps(rows: _FollowUp) -> Array:
    """Return for each exact event the time since the previous one, or zeros if few events are tied.

    A tied event lies somewhere in that gap: Prentice and Gloeckler (1978), "Regression analysis of grouped
    survival data with application to breast cancer data".
    """
    is_exact, gaps = rows.low == rows.high, np.zeros(len(rows.low))
    times, indices = np.unique(rows.high[is_exact], return_inverse=True)
    counts = np.bincount(indices, rows.weight[is_exact])
    entered, exited = (
        np.bincount(positions, rows.weight, len(times) + 1)[:-1].cumsum()
        for positions in (times.searchsorted(rows.entry), times.searchsorted(rows.exit, "right"))
    )
    if counts @ ((counts - 1) / (entered - exited)) > MAX_TIED_FRACTION * counts.sum():
        first = times[0] - rows.entry.min()
        second = times[1] - times[0] if len(times) > 1 else rows.span
        first = first if 0 < first <= MAX_FIRST_GAP_RATIO * second else second
        gaps[is_exact] = np.append(first, np.diff(times))[indices]
    return gaps


def _choose_knots(rows: _FollowUp, cause_count: int, min_gap: float) -> StratumKnots:
    events = rows.select_rows(rows.high < np.inf)
    starts, is_exact = events.low - events.gap, events.low == events.high
    span = rows.span
    origin, end = (
        _round_extreme(rows.entry, rows.weight, span, -1),
        _round_extreme(rows.exit, rows.weight, span, 1),
    )
    origin = min(origin, starts[events.high == origin].min(initial=origin))  # for tied events at time 0
    middles = (np.maximum(starts, origin) + events.high) / 2
    inner = _select_inner_knots(middles, events.weight, cause_count, bool((starts < events.high).any()))
    # One interval cannot determine both the knot in its middle and one at its end.
    has_own_knot = np.isin(middles, inner) & (starts < events.high)
    ends = [origin] * (not (starts[has_own_knot] <= origin).any())
    ends += [end] * bool(end > np.max([origin, *inner, events.high[has_own_knot].max(initial=origin)]))
    knots = np.unique([*ends, *_round_between(inner[inner > origin], origin, origin + span + min_gap)])

    resolutions = np.full(len(knots) + 1, np.inf)
    np.minimum.at(resolutions, np.searchsorted(knots, events.high[is_exact]), events.gap[is_exact])
    counts = np.bincount(events.cause.astype(int), events.weight, cause_count)
    exposure = rows.weight @ (rows.exit - rows.entry) or span
    return StratumKnots(
        float(origin),
        SHIFT_FRACTION * float(knots[knots > origin].min(initial=origin + span) - origin),
        tuple(knots.tolist()),
        tuple(np.where(resolutions < np.inf, resolutions, min_gap).tolist()),
        tuple(np.log((counts + 0.5) / exposure).round(1).tolist()),
    )


def _select_inner_knots(times: Array, weight: Array, cause_count: int, has_visits: bool) -> Array:
    """Return quantiles of the event `times`. They are denser at both ends, where a hazard changes most."""
    distinct, indices = np.unique(times, return_inverse=True)
    counts, total = np.bincount(indices, weight), weight.sum()
    segment_count = min(round(SEGMENTS_PER_ROOT_EVENT * (total / cause_count) ** (1 / 3)), MAX_SEGMENT_COUNT)
    probabilities = np.sin(np.pi / 2 * np.arange(1, segment_count) / max(segment_count, 1)) ** 2
    is_knot = has_visits & (counts >= max(MIN_VISIT_FRACTION * total, MIN_VISIT_EVENTS))
    is_knot[np.searchsorted(counts.cumsum(), total * probabilities)] = True
    return distinct[is_knot]


def _round_between(times: Array, low: float, high: float) -> list[float]:
    """Round each time as coarsely as its neighbours allow, so that a saved fit holds no row's own time."""
    gaps = np.diff([low, *times, high])
    nearest = np.where(gaps[1:] > 0, np.minimum(gaps[:-1], gaps[1:]), gaps[:-1])
    return [round(float(x), -math.floor(math.log10(gap / 4))) for x, gap in zip(times, nearest, strict=True)]


def _round_extreme(times: Array, weight: Array, span: float, sign: int) -> float:
    """Return the largest time, or for a negative `sign` the smallest. Unless rows share it, round it down."""
    extreme = float(sign * (sign * times).max())
    if weight @ (times == extreme) >= MIN_ROWS_PER_VALUE:
        return extreme
    digits = -math.floor(math.log10(span / 20))
    return round(math.floor(extreme * 10.0**digits) / 10.0**digits, digits)
