"""Summarise columns and expressions over the whole table, with many queries in each pass."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ogive.design.summary import ColumnSummary
from ogive.errors import OgiveError
from ogive.formula.expression import Expression, States
from ogive.numerics.moments import Moments
from ogive.numerics.partitions import Partitions
from ogive.tables.cases import Cases
from ogive.tables.columns import Labels
from ogive.tables.incomplete import get_missing_masks
from ogive.text import format_count, format_list, quote_value

Summariser = Callable[[Expression, Cases, States], ColumnSummary]
Query = tuple[Summariser, Expression]

MIN_ADVISED_FRACTION = 0.1  # of the rows: losing fewer widens an interval by about 5% or less
IMPUTATION_ADVICE = " To keep those that lack only predictors, give {}imputed tables."
NOT_IMPUTED_REMARK = (
    " Only predictors are imputed. Leaving out the other rows is valid if, given the predictors, whether a "
    "row lacks such a value is unrelated to its outcome."
)


def summarise_column(expression: Expression, cases: Cases, states: States) -> ColumnSummary:
    return ColumnSummary.from_column(expression.evaluate_column(cases, states), cases.weight)


def summarise_outcome(expression: Expression, cases: Cases, states: States) -> ColumnSummary:
    """Summarise the outcome. -inf is allowed, as it is an open end under interval censoring."""
    column = expression.evaluate_column(cases, states)
    if not isinstance(column, Labels):
        column = expression.restore_open_ends(column, cases, -np.inf) if expression.parts else column
        is_open = column == -np.inf
        expression.check_finite(cases, np.where(is_open, 0, column) if is_open.any() else column)
    return ColumnSummary.from_counted_values(column, cases.weight)


def summarise_labels(expression: Expression, cases: Cases, states: States) -> ColumnSummary:
    return ColumnSummary.from_column(expression.evaluate_labels(cases, states), cases.weight)


def summarise_with_moments(expression: Expression, cases: Cases, states: States) -> ColumnSummary:
    values = expression.evaluate_finite_numbers(cases, states)
    return replace(
        ColumnSummary.from_column(values, cases.weight),
        moments=Moments.from_columns([values[None]], cases.weight),
    )


class _PartitionScan(NamedTuple):
    """The result of scanning one partition."""

    summaries: list[ColumnSummary]
    total_weight: float
    table_row_count: int
    incomplete_count: int
    is_imputed: bool
    has_design: bool  # a sampling design, which impute= does not take
    missing_counts: Mapping[str, int]
    notes: Sequence[str]
    lost_order: frozenset[str]


@dataclass
class TableScan:
    cases: Partitions[Cases]
    states: States = field(default_factory=dict)
    summaries: dict[Query, ColumnSummary] = field(default_factory=dict)
    total_weight: float = 0.0  # the sum of the rows' weights
    notes: list[str] = field(default_factory=list)
    lost_order: frozenset[str] = frozenset()
    missing_note: str = ""  # the note on rows with missing values
    min_row_count: int = 2
    imputable: Collection[str] = ()  # the columns whose missing values `impute=` would keep

    def compute_summaries(self, queries: Iterable[Query]) -> None:
        """Compute the new `queries` in one pass, or two if a column's type differs between partitions."""
        pending = [query for query in dict.fromkeys(queries) if query not in self.summaries]
        if not pending:
            return
        parts = self.cases.collect(partial(_scan_partition, pending, dict(self.states)))
        if not self.summaries:
            self._count_rows(parts)
        for k, query in enumerate(pending):
            self.summaries[query] = ColumnSummary.from_partitions([part.summaries[k] for part in parts])
        mixed = [query for query in pending if self.summaries[query].is_mixed]
        self.compute_summaries((summarise_labels, expression) for _, expression in mixed)
        for summarise, expression in mixed:
            self.summaries[summarise, expression] = replace(
                self.summaries[summarise_labels, expression], is_mixed=True
            )

    def locate_first_row(self, expression: Expression, label: str) -> str:
        """Return the location of the first row with `label`. It takes a pass, so use it only for errors."""
        states = self.states

        def locate_in_partition(part: Cases) -> str:
            rows = np.flatnonzero(
                expression.evaluate_labels(part, states).recode([label], by_value=False).codes == 0
            )
            return part.locate_row(int(rows[0])) if len(rows) else ""

        return next(filter(None, self.cases.collect(locate_in_partition)), "the table")

    def reject_constant_from_missing(self, expression: Expression) -> None:
        """Raise if `expression` is constant only because rows with missing values were dropped."""
        if not self.missing_note:
            return
        states = self.states

        def summarise_all_rows(part: Cases) -> ColumnSummary:
            return summarise_column(expression, Cases.from_table(part.table, expression.variables), states)

        summary = ColumnSummary.from_partitions(self.cases.collect(summarise_all_rows))
        if not summary.is_single_valued:
            raise OgiveError(
                f"{self.missing_note} {quote_value(expression.label)} varies in the table, but has one "
                f"value in the {format_count(self.total_weight, 'row')} that remain. Fill in the missing "
                "values, or take the column that lacks them out of the formula."
            )

    def append_missing_note(self, error: OgiveError) -> OgiveError:
        """Return `error` followed by the note on missing values, which may have caused it."""
        return OgiveError(f"{error} {self.missing_note}".strip())

    def _count_rows(self, parts: Sequence[_PartitionScan]) -> None:
        self.total_weight = sum(part.total_weight for part in parts)
        self.notes = list(dict.fromkeys(note for part in parts for note in part.notes))
        self.lost_order = frozenset().union(*(part.lost_order for part in parts))
        missing: Counter[str] = Counter()
        for part in parts:
            missing.update(part.missing_counts)
        if missing:
            count = sum(part.incomplete_count for part in parts)
            rows, row_count = format_count(count, "row"), sum(part.table_row_count for part in parts)
            by_column = format_list(
                (f"{count:,} in {quote_value(name)}" for name, count in missing.items()), max_items=6
            )
            self.missing_note = f"Left out {rows} with missing values: {by_column}."
            percent = f"{count / row_count:.0%}" if count >= 0.01 * row_count else "under 1%"
            note = f"{self.missing_note} That is {percent} of the rows."
            recoverable_count = count - sum(x for name, x in missing.items() if name not in self.imputable)
            if parts[0].is_imputed:
                note += NOT_IMPUTED_REMARK
            elif recoverable_count >= MIN_ADVISED_FRACTION * row_count:
                note += IMPUTATION_ADVICE.format("impute=True (--impute), or " * (not parts[0].has_design))
            self.notes.append(note)
        if self.total_weight < self.min_row_count:
            message = (
                f"A fit needs at least {format_count(self.min_row_count, 'row')}, but has "
                f"{self.total_weight:.0f}."
            )
            raise OgiveError(" ".join([message, *self.notes]))


def _scan_partition(queries: Sequence[Query], states: States, cases: Cases) -> _PartitionScan:
    summaries = [summarise(expression, cases, states) for summarise, expression in queries]
    return _PartitionScan(
        summaries,
        float(cases.weight.sum()),
        len(cases.table.index),
        cases.incomplete_count,
        bool(get_missing_masks(cases)),
        cases.units is not None,
        cases.missing_counts,
        cases.table.notes,
        cases.table.lost_order,
    )
