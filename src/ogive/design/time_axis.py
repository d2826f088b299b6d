"""The times of a series, in steps."""

import re
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from ogive.design.summary import ColumnSummary
from ogive.errors import OgiveError
from ogive.formula.expression import Expression, States, Variable
from ogive.numerics import Array, Integers
from ogive.structures.series import TIME_TOLERANCE
from ogive.tables.cases import Cases
from ogive.tables.columns import Labels, as_number
from ogive.tables.dates import parse_days, parse_hours, parse_time_suffix
from ogive.text import format_count, format_list, quote_value

# With a longer median gap the times count as irregular, as a uniform prior on the correlation at one step
# would then put most of its mass on none between neighbouring rows.
MAX_STEPS_PER_GAP = 10
MAX_STEP_COUNT = 1e12  # across the times: beyond it, rounding error exceeds `TIME_TOLERANCE`
MIN_CODED_YEAR, MAX_CODED_YEAR = 1700, 2200  # outside them, a number such as 100101 is taken for no date
_DATE_CODE_FACTORS = {"YYYYMM": (100, 1), "YYYYMMDD": (1, 0)}  # the factor and addend that give YYYYMMDD
_PERIOD_CODES = {10: ("quarter", 4, 4), 100: ("week", 52, 53), 1000: ("day", 365, 366)}  # usual and most
_UNITS_PER_DAY = {"day": 1, "hour": 24, "minute": 1440, "second": 86400}


@dataclass(frozen=True)
class TimeAxis:
    """Its fields have JSON types. Dates that are whole months apart are measured in months."""

    unit: Literal["number", "hour", "day", "month", "level"]
    levels: list[str]
    origin: float = 0.0
    step: float = 1.0
    is_regular: bool = True  # whether all the fitted gaps are whole steps
    date_code: str = ""  # a key of `_DATE_CODE_FACTORS`, if the dates are written as numbers
    utc_offset: float | None = None  # in days, of a time that has none; if None, times are local clock times

    @classmethod
    def from_levels(cls, time: Expression, cases: Cases, states: States) -> TimeAxis:
        labels = time.evaluate_labels(cases, states)
        return cls("level", list(ColumnSummary.from_column(labels, cases.weight).categories))

    @classmethod
    def from_cases(
        cls, time: Expression, codes: Integers, cases: Cases, states: States, step: float | None
    ) -> TimeAxis:
        """`codes` identifies each row's series. Without a `step`, it is the longest that divides the gaps."""
        axis = cls._choose_unit(time, cases, states)
        if axis.unit == "day" and step is None and _are_monthly(axis.compute_times(time, cases, states)):
            axis = replace(axis, unit="month")
        local = axis._learn_step(time, codes, cases, states, step)
        column = time.evaluate_column(cases, states)
        if not (axis.unit == "day" and isinstance(column, Labels)):
            return local
        offsets = _parse_suffixes(column)[1]
        if np.isnan(offsets).any() or (local.is_regular and local.step >= 1):
            return local
        # Across a change of UTC offset, a logger keeps its elapsed interval, and a timetable its clock times.
        axis = replace(axis, utc_offset=float(offsets[np.argmax(local.compute_times(time, cases, states))]))
        elapsed = axis._learn_step(time, codes, cases, states, step)
        is_coarser = not elapsed.is_regular or local.step > elapsed.step * (1 + TIME_TOLERANCE)
        return local if local.is_regular and is_coarser else elapsed

    def _learn_step(
        self, time: Expression, codes: Integers, cases: Cases, states: States, step: float | None
    ) -> TimeAxis:
        times = self.compute_times(time, cases, states)
        differences = np.diff(np.unique(codes + 1j * times))
        gaps = differences.imag[differences.real == 0]
        if not len(gaps):
            return self
        step = step or _find_step(gaps)
        if np.ptp(times) > MAX_STEP_COUNT * step:
            raise OgiveError(
                f"{quote_value(time.label)} spans more than {MAX_STEP_COUNT:g} steps of {step:g}."
            )
        return replace(self, origin=float(times.min()), step=step, is_regular=_are_whole_steps(gaps, step))

    @classmethod
    def _choose_unit(cls, time: Expression, cases: Cases, states: States) -> TimeAxis:
        column = time.evaluate_column(cases, states)
        if not isinstance(column, Labels):
            is_day_count = re.fullmatch(r"days\([^()]*\)", time.label)
            return cls("day", []) if is_day_count else cls._from_numbers(time, np.asarray(column, float))
        axis = cls.from_levels(time, cases, states)
        if any(as_number(level) is not None for level in axis.levels) and not column.ordered:
            return cls._from_numbers(time, cases.to_numbers(column, time.label, dates=False))
        if not np.isnan([parse_days(level) for level in axis.levels]).all():
            return cls("day", [])
        hours = np.array([parse_hours(level) for level in axis.levels], float)
        if (np.diff(hours if column.ordered else np.sort(hours), prepend=-np.inf) > 0).all():
            return cls("hour", [])  # as for a timedelta column
        stems = {re.sub(r"\d+", "", level, count=1) for level in axis.levels}
        has_further_numbers = any(re.search(r"\d", stem) for stem in stems)  # as in a date or a duration
        if not column.ordered and (len(stems) > 1 or has_further_numbers) and len(axis.levels) > 2:
            raise OgiveError(
                f"The time {quote_value(time.label)} holds text whose order is unknown: "
                f"{format_list(map(quote_value, axis.levels), max_items=4)}. Give numbers, "
                f"days({time.source}) for dates, or the levels in order, as in C({time.source}, "
                "levels=['first', 'second', 'third'])."
            )
        if column.ordered:  # a level without rows is a gap
            return cls("level", list(column.names))
        return cls("level", sorted(axis.levels, key=lambda level: [*map(int, re.findall(r"\d+", level))]))

    @classmethod
    def _from_numbers(cls, time: Expression, values: Array) -> TimeAxis:
        """Numbers such as 202412 and 202501 are dates, if all of them are valid."""
        for code in _DATE_CODE_FACTORS:
            if not np.isnan(_decode_dates(values, code)).any():
                return cls("month" if code == "YYYYMM" else "day", [], date_code=code)
        for factor, (period, count, limit) in _PERIOD_CODES.items() if isinstance(time, Variable) else ():
            years, periods = np.divmod(values, factor)
            has_years = MIN_CODED_YEAR <= years.min() < years.max() < MAX_CODED_YEAR
            if has_years and np.isin(periods, range(1, limit + 1)).all():
                raise OgiveError(
                    f"{quote_value(time.label)} seems to join a year and a {period}, as in {values[0]:.0f}, "
                    f"so it jumps between years. Give dates, or {count} * floor({time.source} / {factor}) + "
                    f"{time.source} % {factor} as the time. If it is a plain number, give I({time.source})."
                )
        return cls("number", [])

    def compute_times(self, time: Expression, cases: Cases, states: States) -> Array:
        if self.unit == "level":
            labels = time.evaluate_labels(cases, states)
            values = cases.encode_labels(labels, time.label, self.levels, "fitted levels").codes.astype(float)
        elif self.unit == "hour":
            labels = time.evaluate_labels(cases, states)
            values = np.array([parse_hours(name) for name in labels.names], float)[labels.codes]
            cases.reject_rows(np.isnan(values), time.label, labels, "must be a duration, such as 30:15:00")
        else:
            column = time.evaluate_column(cases, states)
            values = time.check_finite(cases, cases.to_numbers(column, time.label, self.unit != "number"))
            if self.date_code:
                values = _decode_dates(values, self.date_code)
                requirement = f"must be a date written as {self.date_code}, as in the fitted rows"
                cases.reject_rows(np.isnan(values), time.label, column, requirement)
            elif self.unit == "day" and isinstance(column, Labels):
                fractions, offsets = _parse_suffixes(column)
                values = values + fractions
                values -= 0 if self.utc_offset is None else np.nan_to_num(offsets, nan=self.utc_offset)
        if self.unit == "month":
            values = _to_dates(values).astype("datetime64[M]").astype(float)
        return (values - self.origin) / self.step

    def describe_step(self, name: str) -> str:
        """Return text such as '2 units of age' or '1 month of date'."""
        step, noun = self.step, "unit" if self.unit == "number" else str(self.unit)
        if noun == "day":
            noun = next((unit for unit, count in _UNITS_PER_DAY.items() if step * count > 0.999), "second")
            step *= _UNITS_PER_DAY[noun]
        text = f"{step:.4g}"
        return f"{format_count(1, noun) if text == '1' else f'{text} {noun}s'} of {name}"


def _parse_suffixes(labels: Labels) -> Array:
    """Return each row's fraction of a second and UTC offset, as `parse_time_suffix` does."""
    return np.array([*map(parse_time_suffix, labels.names)]).reshape(-1, 2)[labels.codes].T


def _decode_dates(values: Array, code: str) -> Array:
    """Return days since 1970, or NaN for a number that is no date in the format `code`."""
    factor, addend = _DATE_CODE_FACTORS[code]
    numbers, days = values * factor + addend, np.full(len(values), np.nan)
    is_valid = (
        (numbers > 1e4 * MIN_CODED_YEAR) & (numbers < 1e4 * MAX_CODED_YEAR) & (values == values.round())
    )
    if is_valid.any():
        distinct, inverse = np.unique(numbers[is_valid].astype(np.int64), return_inverse=True)
        dates = pd.to_datetime(distinct.astype(str), format="%Y%m%d", errors="coerce")
        days[is_valid] = (dates - pd.Timestamp(0)).days.to_numpy(float)[inverse]
    return days


def _to_dates(days: Array) -> np.ndarray:
    return np.floor(days).astype(np.int64).astype("datetime64[D]")


def _are_monthly(days: Array) -> bool:
    """Whether the dates are all on one day of the month, or all on its last."""
    dates = _to_dates(days)
    offsets = (each - each.astype("datetime64[M]") for each in (dates, dates + np.timedelta64(1, "D")))
    return not np.ptp(days % 1) and any(not np.ptp(each.astype(int)) for each in offsets)


def _are_whole_steps(gaps: Array, step: float) -> bool:
    counts = np.maximum(np.rint(gaps / step), 1)
    return bool(np.abs(gaps / step - counts).max() < TIME_TOLERANCE)


def _find_step(gaps: Array) -> float:
    """Return the longest step that divides the `gaps`, or their median if they are irregular."""
    median = float(np.median(gaps))
    for divisor in range(1, int(MAX_STEPS_PER_GAP * gaps.min() / median * (1 + TIME_TOLERANCE)) + 1):
        step = gaps.min() / divisor
        for limit in MAX_STEPS_PER_GAP, np.inf:  # the short gaps average out rounding error for the long ones
            counts = np.rint(gaps / step)
            step = gaps[counts <= limit].sum() / counts[counts <= limit].sum()
        if _are_whole_steps(gaps, step):
            return float(f"{step:.12g}")
    return median
