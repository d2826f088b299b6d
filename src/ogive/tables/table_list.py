"""A list of tables that hold the same rows, with different imputations."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ogive.errors import OgiveError
from ogive.numerics.partitions import InMemoryPartition
from ogive.tables.cases import Cases
from ogive.tables.columns import get_column_values
from ogive.tables.incomplete import concatenate_columns
from ogive.tables.source import RawTable, Selection, Source
from ogive.text import format_list, quote_value

MAX_TABLE_COUNT = 1000  # ten times what even 100% of missing information calls for
IMPUTATION_COLUMNS = ".imp", "_mi_m", "Imputation_", "_Imputation_"  # of mice, Stata, SPSS and SAS


@contextmanager
def locate_table_errors(index: int) -> Iterator[None]:
    """Add the number of the table at `index` to an error about it."""
    try:
        yield
    except OgiveError as error:
        raise OgiveError(f"In table {index + 1} of the list: {error}") from None


@dataclass(frozen=True)
class TableVersions[Piece](InMemoryPartition[Piece]):
    """A pass reads the first table's piece, and `map` applies to every table's."""

    others: tuple[Piece, ...]

    @property
    def versions(self) -> tuple[Piece, ...]:
        return self.partition, *self.others

    def map[Result](self, function: Callable[[Piece], Result]) -> TableVersions[Result]:
        first, others = function(self.partition), []
        for index, piece in enumerate(self.others, 1):
            with locate_table_errors(index):
                others.append(function(piece))
        return TableVersions(first, tuple(others))


class TableList(Source):
    """Where only one table is needed, as for new rows, a list is an error."""

    def __init__(self, sources: Sequence[Source]) -> None:
        if len(sources) > MAX_TABLE_COUNT:
            raise OgiveError(f"{len(sources):,} tables are beyond the limit of {MAX_TABLE_COUNT:,}.")
        super().__init__(sources[0].names, sources[0].options)
        self.sources, self.notes = sources, sources[0].notes
        for number, source in enumerate(sources[1:], 2):
            if unshared := sorted(set(self.columns) ^ set(source.columns)):
                raise OgiveError(
                    f"Imputed tables must have the same columns, but only one of tables 1 and {number} has "
                    f"{format_list(map(quote_value, unshared))}."
                )

    def read_cells(self, selection: Selection) -> RawTable:
        raise OgiveError("This takes one table, not a list of them.")


def list_stacked_table_notes(source: Any) -> list[str]:
    """Return a note if one table has the column that numbers several imputed ones."""
    return [
        f"The table has the column {quote_value(name)}. If it holds several imputed tables, they were "
        "fitted as independent rows, so the intervals are far too narrow. Pass them as a list, or as "
        "separate files."
        for name in source.columns
        if name in IMPUTATION_COLUMNS and not isinstance(source, TableList)
    ]


def check_same_rows(tables: Sequence[Cases]) -> None:
    for number, cases in enumerate(tables[1:], 2):
        if len(cases.table.index) != (row_count := len(tables[0].table.index)):
            raise OgiveError(
                f"Imputed tables must have the same rows, but table 1 has {row_count:,} and table {number} "
                f"has {len(cases.table.index):,}. To fit different rows together, join them in one table."
            )
        if len(unshared := np.setxor1d(tables[0].table_positions, cases.table_positions)):
            raise OgiveError(
                f"Imputed tables must have the same rows, but {tables[0].table.locate_row(unshared[0])} can "
                f"be fitted in only one of tables 1 and {number}. Is a value still missing there?"
            )


@dataclass(frozen=True, kw_only=True)
class StackedCases(Cases):
    table_count: int


def stack_tables(tables: Sequence[Cases]) -> Cases:
    """Return the rows of all `tables`, with the total weight of one, from which to learn a common design."""
    first = tables[0]
    stacked = first.select_rows(np.tile(np.arange(len(first)), len(tables)))
    columns = {name: concatenate_columns([x.columns[name] for x in tables]) for name in first.columns}
    weight = np.concatenate([cases.weight for cases in tables]) / len(tables)
    return StackedCases(**vars(replace(stacked, columns=columns, weight=weight)), table_count=len(tables))


def split_tables(cases: Cases) -> list[Cases]:
    """The inverse of `stack_tables`. Any other `cases` are one table."""
    if not isinstance(cases, StackedCases):
        return [cases]
    rescaled = replace(cases, weight=np.rint(cases.weight * cases.table_count))
    return [rescaled.select_rows(rows) for rows in np.split(np.arange(len(cases)), cases.table_count)]


def find_differing_cells(tables: Sequence[Cases]) -> dict[str, Any]:
    """Return a mask of the cells that differ between `tables`, for each column that has any."""
    masks = {}
    for name in tables[0].columns:
        stacked = concatenate_columns([cases.columns[name] for cases in tables])
        values = get_column_values(stacked).reshape(len(tables), -1)
        masks[name] = ((values != values[0]) & ~pd.isna(values)).any(axis=0)
    return {name: mask for name, mask in masks.items() if mask.any()}
