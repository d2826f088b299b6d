"""The columns that order the rows in time, and the series that they order.

The order of the table's rows is never used, as tables are often sorted by their outcome.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ogive.checking.time_names import TimeEvidence, split_words
from ogive.design.design import Block, Design
from ogive.design.series import SeriesDesign
from ogive.design.time_axis import TimeAxis
from ogive.errors import OgiveError
from ogive.formula.expression import Variable
from ogive.formula.formula import ROW_NAME_PATTERN, list_variables
from ogive.formula.functions import FUNCTIONS
from ogive.formula.tokens import format_column_name
from ogive.numerics import Array, Integers
from ogive.results.result import Result
from ogive.tables import Source, Use
from ogive.tables.cases import Cases
from ogive.tables.columns import Column, Labels, get_column_values, read_column
from ogive.tables.dates import parse_days

PERIODS_PER_YEAR = {"month": 12, "quarter": 4}
MIN_PAIR_COUNT = 10  # of adjacent rows; with fewer, no correlation is significant
MIN_UNIT_GAP_FRACTION = 0.5  # for times to count as evenly spaced; working days have 0.8
MIN_UNNAMED_LENGTH = 5  # of the mean series; a shorter run of even values is usually a treatment's levels
MIN_SHARED_TIMES = 12  # if rows share fewer times, the test for a curve has a bin for almost each
USUAL_PERIODS, MIN_CYCLE_COUNT = (4, 7, 12, 24, 52), 2.9  # in steps; with fewer cycles a season is noise
MAX_TIMELINES = 4  # each costs a pass over the scores, and some power
MAX_OTHER_TIMES, MAX_OTHER_COLUMNS = 3, 30  # columns that are read from outside the model, for speed
PREFIX_ROWS = 1000  # a repeat among these saves sorting all the rows


class Series(NamedTuple):
    source: str  # as `gr=` takes it; empty if all the rows form one series
    codes: Integers
    variables: frozenset[str] = frozenset()
    is_group: bool = False  # whether the model has a group term or absorbed intercepts for it
    has_intercepts: bool = False  # whether the model gives each series a level of its own

    @classmethod
    def from_row_count(cls, row_count: int) -> Series:
        return cls("", np.zeros(row_count, np.intp), has_intercepts=True)


@dataclass(frozen=True)
class Timeline:
    """A cell holds the rows of one series at one time. Cells are sorted by series and then by time."""

    name: str
    source: str  # of the time, in a formula
    variables: frozenset[str]  # those in `source`
    axis: TimeAxis
    times: Array  # of each row, in steps
    series: Series
    counts: Array  # each row's number of observations

    @classmethod
    def from_term(cls, term: SeriesDesign, design: Design, block: Block) -> Timeline:
        assert block.cases is not None
        *by, time = term.spec.factors
        rows, variables = term.compute_rows(block.cases, design.states), frozenset(list_variables(by))
        has_intercepts = not by or any(
            x.has_intercepts and x.variables == variables for x in _list_model_series(design, block)
        )
        series = Series(":".join(factor.source for factor in by), rows.codes, variables, True, has_intercepts)
        return cls(
            time.label, time.source, frozenset(time.variables), term.axis, rows.times, series, block.counts
        )

    @property
    def number_source(self) -> str:
        """The time as a term that needs numbers takes it."""
        if self.axis.date_code == "YYYYMM":
            return f"I(12 * floor(({self.source}) / 100) + ({self.source}) % 100)"
        if self.axis.unit == "hour":
            return f"hours({self.source})"
        is_bare_date = self.axis.unit in ("day", "month") and not self.source.startswith("days(")
        return f"days({self.source})" if is_bare_date else self.source

    @cached_property
    def _sorted_keys(self) -> tuple[np.ndarray, Integers]:
        return np.unique(self.series.codes + 1j * self.times, return_inverse=True)

    @property
    def cell_codes(self) -> Integers:
        return self._sorted_keys[1]

    @cached_property
    def cell_rows(self) -> Integers:
        """A row of each cell."""
        rows = np.empty(len(self.cell_times), np.intp)
        rows[self.cell_codes] = np.arange(len(self.cell_codes))
        return rows

    @cached_property
    def cell_series(self) -> Integers:
        return np.unique(self._sorted_keys[0].real, return_inverse=True)[1]

    @property
    def cell_times(self) -> Array:
        return self._sorted_keys[0].imag

    @property
    def has_repeats(self) -> bool:
        return bool(len(self.cell_times) < self.counts.sum())

    @property
    def mean_length(self) -> float:
        return len(self.cell_series) / (self.cell_series[-1] + 1)

    def find_pairs(self, lag: int = 1) -> Integers:
        """Return the cells that have another `lag` positions before them in their series."""
        return lag + np.flatnonzero(self.cell_series[lag:] == self.cell_series[:-lag])

    def list_seasons(self) -> Iterator[tuple[str, Integers]]:
        """Yield a term for each usual cycle that the times cover often enough, and each cell's phase."""
        axis, times, name = self.axis, self.cell_times, format_column_name(min(self.variables))
        values, span = axis.origin + axis.step * times, np.ptp(times) / MIN_CYCLE_COUNT
        if axis.unit == "month" and span * axis.step >= 12:
            month = f"{name} % 100" if axis.date_code == "YYYYMM" else f"month({name})"
            yield f"C({month})", np.rint(values).astype(int) % 12
        values += axis.utc_offset or 0
        for function, day_count in {"weekday": 7, "month": 365}.items() if axis.unit == "day" else ():
            if axis.step < day_count <= span * axis.step:
                yield f"C({function}({name}))", FUNCTIONS[function].compute(values + 1e-6).astype(int)
        steps = self.source if len(self.variables) == 1 else f"({self.source})"
        if axis.step != 1 or axis.origin % 1:
            factor = f"* {1 / axis.step:.8g}" if axis.step < 1 else f"/ {axis.step:.12g}"
            steps = f"round(({steps} {'-+'[axis.origin < 0]} {abs(axis.origin):.12g}) {factor})"
        for period in USUAL_PERIODS if axis.unit == "number" and axis.is_regular else ():
            if period <= span:
                yield f"C({steps} % {period})", np.rint(times).astype(int) % period

    @property
    def is_evenly_spaced(self) -> bool:
        later = self.find_pairs()
        gaps = self.cell_times[later] - self.cell_times[later - 1]
        return self.axis.is_regular and bool(np.mean(gaps < 1.5) >= MIN_UNIT_GAP_FRACTION)


def find_timelines(result: Result, block: Block, names: list[str], is_exhaustive: bool) -> list[Timeline]:
    """Return the timelines of the variables `names`.

    If `is_exhaustive`, also use the table's other columns, and times that several rows of a series share.
    """
    assert block.cases is not None
    finder, timelines = _TimelineFinder(result, block, block.cases, is_exhaustive), list[Timeline]()
    for time in finder.list_times(names):
        with suppress(OgiveError):  # `ar` would reject the column too
            for timeline in finder.find_timelines(time):
                if not any(np.array_equal(timeline.cell_codes, x.cell_codes) for x in timelines):
                    timelines.append(timeline)
        if len(timelines) >= MAX_TIMELINES:
            break
    return timelines


class _Time(NamedTuple):
    name: str
    source: str
    variables: frozenset[str]
    column: Column
    evidence: TimeEvidence
    is_modelled: bool


@dataclass(frozen=True)
class _TimelineFinder:
    result: Result
    block: Block
    cases: Cases
    is_exhaustive: bool

    def list_times(self, names: list[str]) -> list[_Time]:
        design, times = self.result.design, {}
        others = sorted(
            filter(TimeEvidence.from_name, self._other_names), key=TimeEvidence.from_name, reverse=True
        )
        for name in [*names, *others[:MAX_OTHER_TIMES]]:
            use = design.formula.variable_uses.get(name) or Use(
                "dates" if "date" in split_words(name) else None
            )
            if name in (columns := self.cases.columns if name in names else self._read_columns({name: use})):
                is_date = use.kind == "dates" and _has_dates(columns[name])
                source = ("days({})" if is_date else "{}").format(format_column_name(name))
                evidence = TimeEvidence.from_name(name, design.profiles.get(name))
                times[name.lower()] = _Time(
                    name, source, frozenset([name]), columns[name], evidence, name in names
                )
        for name, count in PERIODS_PER_YEAR.items():
            if (
                "year" in times
                and name in times
                and (joined := _join_times(times["year"], times[name], count))
            ):
                times["year"] = joined
                del times[name]
        return list(times.values())

    def find_timelines(self, time: _Time) -> Iterator[Timeline]:
        values, cases = get_column_values(time.column), replace(self.cases, columns={time.name: time.column})

        def build_timeline(series: Series) -> Timeline:
            axis = TimeAxis.from_cases(Variable(time.name), series.codes, cases, {}, None)
            times = axis.compute_times(Variable(time.name), cases, {})
            return Timeline(time.name, time.source, time.variables, axis, times, series, self.block.counts)

        single = Series.from_row_count(len(values))
        modelled = [
            x
            for x in _list_model_series(self.result.design, self.block)
            if time.variables.isdisjoint(x.variables)
        ]
        groups = [x for x in modelled if x.is_group]
        if self._is_distinct(single.codes, values):
            distinct = [single, *groups]
        else:
            distinct = [
                x for x in (modelled if time.evidence else groups) if self._is_distinct(x.codes, values)
            ]
            if (
                not distinct
                and time.evidence
                and self.is_exhaustive
                and 2 * len(np.unique(values)) <= len(values)
            ):
                distinct = [x for x in self._other_series if self._is_distinct(x.codes, values)]
            # The series with the fewest levels are the longest.
            distinct = sorted(distinct, key=lambda x: (not x.is_group, x.codes.max()))[:1]
        yield from (plausible := [x for x in map(build_timeline, distinct) if _is_plausible(x, time)])
        if self.is_exhaustive and time.evidence == TimeEvidence.CALENDAR and (time.is_modelled or plausible):
            for timeline in map(build_timeline, [single] if distinct else [single, *groups[:1]]):
                if MIN_SHARED_TIMES <= len(timeline.cell_times) < len(values):
                    yield timeline

    def _is_distinct(self, codes: Integers, values: np.ndarray) -> bool:
        """Whether no two observations have the same code and value."""
        return bool(self.block.counts.max() <= 1) and all(
            np.diff(np.sort(codes[rows] + 1j * values[rows])).all()
            for rows in (slice(PREFIX_ROWS), slice(None))
        )

    @cached_property
    def _other_names(self) -> list[str]:
        if not self.is_exhaustive or not isinstance(source := self.result.data.source, Source):
            return []
        used = {name.casefold() for name in self.cases.columns}
        names = (name for name in source.columns if not ROW_NAME_PATTERN.fullmatch(name))
        return [name for name in names if name.casefold() not in used]

    @cached_property
    def _other_series(self) -> list[Series]:
        names = sorted(self._other_names, key=lambda name: "id" not in split_words(name))
        columns = self._read_columns(dict.fromkeys(names[:MAX_OTHER_COLUMNS], Use("labels")))
        series = [_build_series(name, column) for name, column in columns.items()]
        return [x for x in series if 2 * (x.codes.max() + 1) <= len(x.codes)]

    def _read_columns(self, uses: Mapping[str, Use]) -> dict[str, Column]:
        """Return the fitted rows of the columns in which none is missing, unless the table has changed."""
        source = self.result.data.source
        if not uses or not isinstance(source, Source):
            return {}
        try:
            table = source.read(uses)
        except OgiveError:  # the model does not need these columns to be readable
            return {}
        if not table.index.equals(self.cases.table.index):
            return {}
        rows = self.cases.table_positions
        complete = (name for name, cells in table.columns.items() if not cells.isna().to_numpy()[rows].any())
        return {name: read_column(table.columns[name])[rows] for name in complete}


def _list_model_series(design: Design, block: Block) -> list[Series]:
    """Return the main formula's groupings, and then its factors."""
    assert block.cases is not None
    series = dict[str, Series]()
    for grouping, (labels, _) in zip(design.groupings, block.groups, strict=True):
        source, variables = ":".join(x.source for x in grouping.by), frozenset(list_variables(grouping.by))
        if not (
            grouping.predictor or grouping.series or (source in series and series[source].has_intercepts)
        ):
            series[source] = Series(source, labels.codes, variables, True, not grouping.columns[0].parts)
    for name in list_variables(factor for term in design.formula.right_sides[""].terms for factor in term):
        if design.profiles[name].levels or design.profiles[name].two_valued:
            factor = _build_series(name, block.cases.columns[name])._replace(has_intercepts=True)
            series.setdefault(factor.source, factor)
    return list(series.values())


def _has_dates(column: Column) -> bool:
    return isinstance(column, Labels) and not all(np.isnan(parse_days(name)) for name in column.names)


def _join_times(year: _Time, period: _Time, count: int) -> _Time | None:
    """Return one time from a year and a month or quarter, if those count from 1 to `count`."""
    if (
        isinstance(year.column, Labels)
        or isinstance(period.column, Labels)
        or np.ptp(period.column) != count - 1
    ):
        return None
    source, column = f"{count} * {year.source} + {period.source}", count * year.column + period.column
    is_modelled = year.is_modelled or period.is_modelled
    return _Time(source, source, year.variables | period.variables, column, year.evidence, is_modelled)


def _is_plausible(timeline: Timeline, time: _Time) -> bool:
    """Whether to test a timeline without repeats. The less its name tells, the more its spacing must."""
    series = timeline.series
    if len(timeline.find_pairs()) < MIN_PAIR_COUNT or (
        series.has_intercepts and not len(timeline.find_pairs(2))
    ):
        return False
    if not time.evidence:
        return timeline.is_evenly_spaced and timeline.mean_length >= MIN_UNNAMED_LENGTH
    if time.is_modelled and (time.evidence == TimeEvidence.CALENDAR or series.is_group):
        return True
    # Outside the model, an uneven `time` is often another outcome, such as a survival or reaction time.
    return timeline.is_evenly_spaced or timeline.axis.unit == "day"


def _build_series(name: str, column: Column) -> Series:
    codes = np.unique(get_column_values(column), return_inverse=True)[1]
    return Series(format_column_name(name), codes, frozenset([name]))
