"""Summary statistics of a column, which can be merged across partitions."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ogive.numerics import Array
from ogive.numerics.moments import Moments
from ogive.tables.columns import NUMERAL, Column, Labels, as_labels, is_yes_or_no
from ogive.tables.table import fold_case, fold_width

MAX_OUTCOME_LEVELS = 100  # an outcome with more distinct numbers has no levels
MAX_DISCRETE_VALUES = 100  # with more distinct numbers, round numbers describe a predictor well enough
# In a longer column, a sample of the rows gives the common values. The stride is a prime above the number of
# values, so that it does not coincide with a cycle of them.
MAX_COUNTED_ROWS, SAMPLING_STRIDE = 500_000, 101


@dataclass(frozen=True)
class ColumnSummary:
    counts: dict[str, float] | None  # by label; None for numbers that were not counted
    is_text: bool = False
    is_declared: bool = False  # whether it is categorical, with the order of `counts`
    is_ordered: bool = False
    is_mixed: bool = False  # whether it is text in some partitions and numbers in others
    low: float = np.inf  # this and the next three describe the finite numbers
    high: float = -np.inf
    total: float = 0.0
    has_only_extremes: bool = True  # whether every number equals `low` or `high`
    is_finite: bool = True
    moments: Moments | None = None  # only where a transform needs them
    is_integer: bool = True  # this and `value_counts` may describe a sample
    value_counts: Mapping[float, float] | None = None  # for 1 to `MAX_DISCRETE_VALUES` distinct numbers

    @classmethod
    def from_column(cls, column: Column, weight: Array) -> ColumnSummary:
        if isinstance(column, Labels):
            return cls(column.count_levels(weight), True, column.declared, column.ordered)
        if not len(column):
            return cls({})
        low, high = float(column.min()), float(column.max())
        if not (math.isfinite(low) and math.isfinite(high)):
            is_finite = np.isfinite(column)
            return replace(
                cls.from_column(column[is_finite], weight[is_finite]), counts=None, is_finite=False
            )
        has_only_extremes = _has_few_initial_values(column, 2) and bool(
            ((column == low) | (column == high)).all()
        )
        stride = SAMPLING_STRIDE if len(column) > MAX_COUNTED_ROWS else 1
        sample = column[::stride]
        return cls(
            None,
            low=low,
            high=high,
            total=float(np.vdot(column, weight)),
            has_only_extremes=has_only_extremes,
            is_integer=np.array_equal(sample, np.rint(sample)),
            value_counts=_count_values(sample, weight[::stride]),
        )

    @classmethod
    def from_counted_values(cls, column: Column, weight: Array) -> ColumnSummary:
        """As `from_column`, but also count numbers that have at most `MAX_OUTCOME_LEVELS` values."""
        summary = cls.from_column(column, weight)
        if isinstance(column, Labels) or not _has_few_initial_values(column, MAX_OUTCOME_LEVELS):
            return summary
        if not summary.has_only_extremes and len(pd.unique(column)) > MAX_OUTCOME_LEVELS:
            return summary
        return replace(summary, counts=as_labels(column).count_levels(weight))

    @classmethod
    def from_partitions(cls, parts: Sequence[ColumnSummary]) -> ColumnSummary:
        # Ignore empty partitions, whose dtype is arbitrary.
        parts = [part for part in parts if part.counts is None or any(part.counts.values())] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        counts: Counter[str] = Counter()
        for part in parts:
            counts.update(part.counts or {})
        orders = [list(part.counts or ()) for part in parts if part.is_declared]
        declared_order = max(orders, key=len, default=[])
        has_order = len(declared_order) == len(counts)
        order = declared_order if has_order else sort_labels(counts)
        extremes = {end for part in parts if part.low <= part.high for end in (part.low, part.high)}
        moments = [part.moments for part in parts if part.moments]
        return cls(
            None if any(part.counts is None for part in parts) else {name: counts[name] for name in order},
            is_text=any(part.is_text for part in parts),
            is_declared=any(part.is_declared for part in parts),
            is_ordered=has_order and any(part.is_ordered for part in parts),
            is_mixed=len({part.is_text for part in parts}) > 1,
            low=min(part.low for part in parts),
            high=max(part.high for part in parts),
            total=sum(part.total for part in parts),
            has_only_extremes=all(part.has_only_extremes for part in parts) and len(extremes) <= 2,
            is_finite=all(part.is_finite for part in parts),
            moments=Moments.from_parts(moments) if moments else None,
            is_integer=all(part.is_integer for part in parts),
            value_counts=_merge_value_counts(parts),
        )

    @cached_property
    def levels(self) -> tuple[str, ...]:
        """The labels that occur, in their declared order, or else in numeric or alphabetical order."""
        present = [label for label, count in (self.counts or {}).items() if count]
        return tuple(present) if self.is_declared else sort_labels(present)

    @cached_property
    def categories(self) -> tuple[str, ...]:
        """The levels, with one spelling for those that differ only in width, or in the case of yes and no."""
        levels = self.levels
        if not "".join(levels).isascii():
            spellings = {fold_width(level): level for level in levels}
            present = set(levels)
            levels = tuple(key if key in present else level for key, level in spellings.items())
        if not is_yes_or_no(levels):
            return levels if self.is_declared or levels == self.levels else sort_labels(levels)
        ordered = levels if self.is_declared else sorted(levels, key=fold_case)
        return tuple({fold_case(level): level for level in ordered}.values())

    @property
    def is_constant(self) -> bool:
        """Whether the numbers differ by no more than the rounding in a result such as x + 1 - x."""
        return not self.is_text and self.is_finite and self.high - self.low <= 1e-15 * abs(self.high)

    @property
    def is_single_valued(self) -> bool:
        return len(self.categories) < 2 if self.is_text else self.is_constant


def sort_labels(labels: Iterable[str]) -> tuple[str, ...]:
    ordered = sorted(labels)
    if all(map(NUMERAL.fullmatch, ordered)):
        ordered.sort(key=float)
    return tuple(ordered)


def _count_values(column: np.ndarray, weight: Array) -> dict[float, float] | None:
    """Return the weight of each distinct number, unless there are more than `MAX_DISCRETE_VALUES`."""
    if not _has_few_initial_values(column, MAX_DISCRETE_VALUES):
        return None
    codes, values = pd.factorize(column)
    if len(values) > MAX_DISCRETE_VALUES:
        return None
    return dict(zip(map(float, values), np.bincount(codes, weight).tolist(), strict=True))


def _merge_value_counts(parts: Sequence[ColumnSummary]) -> Mapping[float, float] | None:
    counts: Counter[float] = Counter()
    for part in parts:
        counts.update(part.value_counts or {})
        if part.value_counts is None or len(counts) > MAX_DISCRETE_VALUES:
            return None
    return counts


def _has_few_initial_values(column: np.ndarray, max_count: int) -> bool:
    """Whether the first rows have at most `max_count` distinct values. This avoids most full counts."""
    return len(set(column[: 2 * max_count + 10].tolist())) <= max_count
