"""What text files and sheets share: a header near the top, and rows below it that are not all data."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cache, partial
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd

from ogive.errors import OgiveError
from ogive.tables.cells import Notation
from ogive.tables.layout import Grid, Row, count_remarks, find_header, is_unit_row
from ogive.tables.numbers import infer_marks, parse_number
from ogive.tables.options import ReadOptions, format_option
from ogive.tables.source import RawTable, Selection, Source
from ogive.tables.table import Table, compose_text
from ogive.tables.totals import find_totals
from ogive.text import escape_controls, format_count, format_list, quote_value

_EDGE_ROW_COUNT = 30  # at each end of the table, which are searched for units and remarks
_MARK_ROW_COUNT, _MARK_CELL_COUNT = 5000, 50  # the first distinct cells, which show a column's decimal mark


class GridSource(Source):
    """Its rows are the same whichever columns are read."""

    unit: str  # what the user calls a row of this file: "line" or "row"
    delimiter = ""
    numeric_cells: frozenset[str] = frozenset()

    def __init__(self, head: list[Row], options: ReadOptions, origin: str, path: Path | None) -> None:
        """`head` holds the first non-empty rows, starting at `options.header` if that is given."""
        name = escape_controls(origin)
        if options.header and (not head or head[0].number != options.header):
            raise OgiveError(f"There are no column names in {self.unit} {options.header} of {name}.")
        if not head:
            raise OgiveError(f"{name} is empty.")
        self.header, *self.head = head[0 if options.header else find_header(head) :]
        if not options.header and all(map(parse_number, self.header.filled)):
            raise OgiveError(
                f"{name} seems to have no header: {self.unit} {self.header.number} holds only numbers. Add "
                f"the names or, if these are the names, say {format_option('header', self.header.number)}."
            )
        names = [compose_text(" ".join(cell.splitlines())) for cell in self.header.cells]
        super().__init__(names, options, origin, path)

    @abstractmethod
    def read_body(self) -> Grid:
        """Return every row below the header."""

    def read_cells(self, selection: Selection) -> RawTable:
        grid, notes, origin = (
            self.read_body().drop_empty_rows(),
            list(self.notes),
            escape_controls(self.origin),
        )

        def drop_with_note(indices: Sequence[int], content: str) -> Grid:
            if indices:
                [first], numbers = grid.list_rows(slice(indices[0], indices[0] + 1)), grid.numbers[indices]
                notes.append(
                    f"Left out {format_count(len(numbers), self.unit)} of {content} in {origin}: "
                    f"{quote_value(first.filled[0])} in {self.unit} {format_list(numbers.tolist())}."
                )
            return grid.drop_rows(indices)

        if len(self.columns) > 1:
            top = grid.list_rows(slice(_EDGE_ROW_COUNT))
            units = list(takewhile(lambda k: is_unit_row(top[k], top[k + 1 :]), range(len(top))))
            grid = drop_with_note(units, "units or descriptions")
            bottom = grid.list_rows(slice(-_EDGE_ROW_COUNT, None))
            count = count_remarks(top[len(units) :], bottom, len(self.names))
            grid = drop_with_note(range(len(grid.numbers) - count, len(grid.numbers)), "remarks")
        notation = Notation(self.delimiter, cache(partial(self._infer_marks, grid)), self.numeric_cells)
        mark = self.options.decimal or max(notation.infer_marks(), default=".")
        totals, is_doubtful = find_totals(grid, mark)
        if is_doubtful:
            notes.append(
                f"The last {self.unit} of {origin} is labelled like a total, but is not the sum of the "
                "others, so it counts as data."
            )
        grid = drop_with_note(totals, "totals or statistics")
        self._reject_ragged_rows(grid)
        rows = Table(pd.RangeIndex(len(grid.numbers)), tuple(notes), self.origin, self.unit, grid.numbers)
        return [grid.columns[index] for index, _ in selection.values()], rows, notation

    def _infer_marks(self, grid: Grid) -> set[str]:
        """Return the decimal marks that the numeric columns imply."""
        marks: set[str] = set()
        for column in grid.columns:
            cells = set(column[:_MARK_ROW_COUNT].unique().drop_null()[:_MARK_CELL_COUNT].to_pylist())
            numbers = [
                parse_number(c.strip()) for c in cells - self.numeric_cells if any(map(str.isdigit, c))
            ]
            if 2 * numbers.count(None) < len(numbers):
                marks |= infer_marks(numbers)
        return marks

    def _reject_ragged_rows(self, grid: Grid) -> None:
        required_count = max(index for index, name in enumerate(self.names) if name) + 1
        ragged = [number for number, count in grid.cell_counts.items() if count < required_count]
        if extra_columns := grid.columns[len(self.names) :]:
            ragged += Grid(extra_columns, grid.numbers).drop_empty_rows().numbers[:1].tolist()
        if ragged and len(lines := grid.numbers[np.isin(grid.numbers, ragged)]):
            cells = format_count(grid.count_cells(lines[0]), "cell")
            raise OgiveError(
                f"Line {lines[0]} of {escape_controls(self.origin)} has {cells}, but the header in line "
                f"{self.header.number} has {len(self.names)}. Correct it or, if the file is right, give an "
                f"option such as {format_option('header', 3)} or {format_option('delimiter', ';')}."
            )
