"""The conversion of any table's cells to typed columns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import call
from pathlib import Path

import pandas as pd

from ogive.numerics.threads import map_parallel
from ogive.tables.cells import Cells, ColumnReader, Notation
from ogive.tables.numbers import MIN_PARALLEL_ROWS
from ogive.tables.options import ReadOptions
from ogive.tables.table import ColumnRequest, Table, Use, find_column

Selection = dict[str, tuple[int, Use]]  # each column's index and use, by the name that it is requested under
RawTable = tuple[list[Cells], Table, Notation | None]


class Source(ABC):
    """A table whose column names are known before its rows are read. An unnamed column's name is empty."""

    notes: Sequence[str] = ()  # choices that were made in opening it, which may explain a later error

    def __init__(self, names: list[str], options: ReadOptions, origin: str = "", path: Path | None = None):
        self.names, self.options, self.origin, self.path = names, options, origin, path

    @property
    def columns(self) -> list[str]:
        return [name for name in self.names if name]

    @abstractmethod
    def read_cells(self, selection: Selection) -> RawTable:
        """Return the selected columns' cells, a table of their rows and, for untyped cells, the notation."""

    def read(self, columns: ColumnRequest) -> Table:
        selection = self.select_columns(columns)
        return self.convert_cells(selection, self.read_cells(selection))

    def select_columns(self, columns: ColumnRequest) -> Selection:
        uses = columns if isinstance(columns, Mapping) else dict.fromkeys(columns, Use())
        return {name: (find_column(name, self.names, self.origin), use) for name, use in uses.items()}

    def convert_cells(self, selection: Selection, raw: RawTable) -> Table:
        cells, rows, notation = raw
        readers = [
            ColumnReader(name, use, self.options, notation, rows) for name, (_, use) in selection.items()
        ]
        tasks = list(map(partial, [reader.read for reader in readers], cells, strict=True))
        is_large = notation and len(rows.index) >= MIN_PARALLEL_ROWS
        columns = map_parallel(call, tasks) if is_large else list(map(call, tasks))
        notes = dict.fromkeys([*rows.notes, *(note for reader in readers for note in reader.notes)])
        return replace(rows, columns=dict(zip(selection, columns, strict=True)), notes=tuple(notes))

    def number_rows(self, row_count: int) -> Table:
        """Return a table of rows that are counted from 1, as the viewers of a binary file count them."""
        return Table(pd.RangeIndex(row_count), origin=self.origin, numbers=range(1, row_count + 1))
