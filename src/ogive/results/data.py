"""The rows that a model was fitted to."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ogive.numerics import Integers
from ogive.numerics.partitions import InMemoryPartition, Partitions
from ogive.results.fingerprint import Fingerprint
from ogive.results.pickling import CollectedPartitions, copy_fitted_rows
from ogive.tables import Table, Use
from ogive.tables.cases import Cases
from ogive.tables.columns import Column, Labels
from ogive.tables.incomplete import CompletedCases, add_incomplete_columns, get_missing_masks
from ogive.tables.partitioned import Data, PartitionedSource, read_partitions
from ogive.tables.table import fold_case
from ogive.tables.table_list import TableList, TableVersions, check_same_rows
from ogive.text import quote_value

# Fitted rows times columns up to which a pickle holds a Dask DataFrame's rows instead of its tasks: 400 MB.
MAX_COLLECTED_VALUES = 25_000_000


@dataclass(frozen=True)
class FittedData:
    """The complete rows of the model's columns. `source` can supply more columns, but is never pickled."""

    cases: Partitions[Cases]
    source: Data | None
    uses: Mapping[str, Use]  # how the model's variables were read
    complete: Sequence[str] = ()  # other columns in which a row must be non-missing
    # The result of `get_row_keys` before pickling, which removes the dropped rows from the table.
    row_keys: Integers | None = None

    @classmethod
    def from_source(
        cls, source: Data, uses: Mapping[str, Use], weights: str | None, complete: Sequence[str] = ()
    ) -> FittedData:
        requested = dict(uses) if weights is None else {**uses, weights: uses.get(weights, Use("numbers"))}
        extra_uses = {name: Use() for name in complete if fold_case(name) not in map(fold_case, requested)}
        quoted_names = [f"{word} {quote_value(name)}" for name in extra_uses for word in ("Column", "column")]
        open_ended = [name for name, use in uses.items() if use.open_ended]
        imputed = [name for name, use in uses.items() if use.imputed]
        named = {fold_case(name) for name in [*complete, weights or ""]}
        required = [name for name in requested if name not in imputed or fold_case(name) in named]

        def select_complete_cases(table: Table) -> Cases:
            # A reader's note can quote a cell, and is saved with the fit.
            notes = [note for note in table.notes if not any(name in note for name in quoted_names)]
            cases = Cases.from_table(
                replace(table, notes=tuple(notes)), [*required, *extra_uses], weights, open_ended
            )
            if extra_uses:
                cases = replace(cases, columns={name: cases.columns[name] for name in required})
            return add_incomplete_columns(cases, imputed) if imputed else cases

        return cls(
            read_partitions(source, requested | extra_uses).map(select_complete_cases), source, uses, complete
        )

    @classmethod
    def from_tables(cls, read_table: Callable[[Data], FittedData], source: Data) -> FittedData:
        """Return `read_table(source)`. For a list of tables, the cases are those of every table."""
        if not isinstance(source, TableList):
            return read_table(source)
        tables = TableVersions[Data](source.sources[0], tuple(source.sources[1:])).map(read_table)
        cases = tables.map(lambda data: data.cases.collect(lambda cases: cases)[0])
        check_same_rows(cases.versions)
        return replace(tables.partition, cases=cases, source=source)

    @property
    def is_incomplete(self) -> bool:
        """Whether the cases must be completed before use, as `Result.data` does."""
        if not isinstance(cases := self.cases, InMemoryPartition) or isinstance(
            cases.partition, CompletedCases
        ):
            return False
        return isinstance(cases, TableVersions) or bool(get_missing_masks(cases.partition))

    @cached_property
    def completions(self) -> list[FittedData]:
        """The cache of `Result.data`, which copies of a result share."""
        return []

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the fitted rows of the model's columns, and no other part of the table."""
        cases, row_keys = self.cases, None
        if isinstance(cases, InMemoryPartition):
            cases, row_keys = cases.map(copy_fitted_rows), get_row_keys(cases.partition, self.row_keys)
        elif self._has_task_graph and self.row_count * len(self.uses) <= MAX_COLLECTED_VALUES:
            cases = CollectedPartitions(cases.collect(copy_fitted_rows))
        return FittedData, (cases, None, self.uses, self.complete, row_keys)

    @property
    def _has_task_graph(self) -> bool:
        """Whether the source is a Dask DataFrame, whose tasks can embed any of its data."""
        return isinstance(self.source, PartitionedSource) and self.source.frame is not None

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint.from_cases(self.cases)

    @cached_property
    def row_count(self) -> int:
        return sum(self.cases.collect(len))

    def count_table_rows(self) -> int:
        """As `row_count`, but a row that is repeated for imputation counts once."""
        return sum(self.cases.collect(lambda cases: len(np.unique(cases.table_positions))))

    def sample_rows(self, max_row_count: int) -> Cases:
        """Return an in-memory random sample of at most about `max_row_count` rows, with a fixed seed."""
        fraction = min(max_row_count / self.row_count, 1)

        def sample_rows(cases: Cases) -> Cases:
            indices = np.random.default_rng(0).choice(
                len(cases), math.ceil(fraction * len(cases)), replace=False
            )
            sample = cases.select_rows(np.sort(indices))
            return replace(
                sample, table=Table(sample.index), positions=None, missing_counts={}, incomplete_count=0
            )

        parts = [part for part in self.cases.collect(sample_rows) if len(part)]
        if len(parts) == 1:
            return parts[0]
        frame = pd.concat(
            pd.DataFrame({name: _decode_column(c) for name, c in part.columns.items()}) for part in parts
        )
        joined = Cases.from_table(Table(frame.index).replace_rows(frame), list(frame))
        return Cases(joined.columns, np.concatenate([part.weight for part in parts]), joined.table)


def get_row_keys(cases: Cases, saved_keys: Integers | None) -> Integers:
    """Return what identifies each row besides its index label: its position, if any label repeats."""
    if saved_keys is not None:
        return saved_keys[cases.table_positions]
    return cases.table_positions * (not cases.table.index.is_unique)


def _decode_column(column: Column) -> np.ndarray:
    return np.array(column.names, dtype=object)[column.codes] if isinstance(column, Labels) else column
