"""Rows of cells in a text file or sheet, and which of them are names, units or remarks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ogive.numerics import Integers
from ogive.tables.cells import MISSING_NUMBER
from ogive.tables.numbers import BEYOND_LIMIT, is_mostly_numeric, parse_number

HEAD_ROW_COUNT = 100  # rows that are searched for the header: few files have more lines of notes above it


class Row(NamedTuple):
    """Stripped cells, and the number of the line or row where they start in the file."""

    number: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def width(self) -> int:
        """The number of columns that it could name. Row names have no name of their own."""
        return len(self.filled) + (not self.cells[0])

    @property
    def has_numbers(self) -> bool:
        return any(cell in ("NA", "NaN") or parse_number(cell) for cell in self.cells)


@dataclass(frozen=True)
class Grid:
    columns: list[pa.ChunkedArray]  # of strings, with null for an empty cell
    numbers: Integers  # of each row's line or row in the file
    cell_counts: dict[int, int] = field(default_factory=dict)  # by number, for the rows that were padded
    default_cell_count: int | None = None

    def count_cells(self, number: int) -> int:
        return self.cell_counts.get(number, self.default_cell_count or len(self.columns))

    def slice_rows(self, rows: slice) -> Grid:
        return replace(self, columns=[column[rows] for column in self.columns], numbers=self.numbers[rows])

    def drop_rows(self, indices: Any) -> Grid:
        if not len(indices) or min(indices) == len(self.numbers) - len(indices):
            return self.slice_rows(slice(len(self.numbers) - len(indices)))  # which copies nothing
        mask = np.isin(np.arange(len(self.numbers)), indices, invert=True)
        return replace(self, columns=[each.filter(mask) for each in self.columns], numbers=self.numbers[mask])

    def drop_empty_rows(self) -> Grid:
        indices = np.arange(len(self.numbers))
        for column in self.columns:
            cells = column if len(indices) == len(column) else column.take(indices)
            indices = indices[pc.utf8_is_space(cells).fill_null(True).to_numpy()]
            if not len(indices):
                break
        return self.drop_rows(indices)

    def list_rows(self, rows: slice) -> list[Row]:
        columns = [column[rows].to_pylist() for column in self.columns]
        return [
            Row(number, [(cell or "").strip() for cell in cells[: self.count_cells(number)]])
            for number, *cells in zip(self.numbers[rows].tolist(), *columns, strict=True)
        ]


def find_header(rows: Sequence[Row]) -> int:
    """Return the index of the header in `rows`: the first row that is as wide as the table."""
    # The upper quartile of the last rows, so that neither gaps nor prose above the table set the width.
    widths = sorted(row.width for row in (rows[len(rows) // 3 :] if len(rows) > 20 else rows))
    table_width = widths[(3 * len(widths) - 2) // 4]
    index = next(index for index, row in enumerate(rows) if row.width >= table_width)
    if rows[index].has_numbers:  # this may be data already, under a header that leaves some columns unnamed
        above = [k for k in range(index) if 2 * rows[k].width > table_width and not rows[k].has_numbers]
        index = max(reversed(above), key=lambda k: rows[k].width, default=index)
    # Prose, export details or group names can be as wide as the table. The following rows identify them.
    for below in range(index + 1, len(rows) - 1):
        before, row, after = rows[below - 1 : below + 2]
        if row.has_numbers and after.has_numbers and len(row.cells) == len(after.cells):
            break
        is_prose = len(before.cells) != len(row.cells) or before.filled[-1].endswith((".", ":"))
        is_under_groups = below == index + 1 and 2 * len(set(before.filled)) <= len(before.filled)
        is_separate = is_prose or is_under_groups or before.number + 1 < row.number
        fits = len(after.cells) - len(row.cells) in (0, 1) and row.width >= table_width - is_prose
        if is_separate and fits and after.has_numbers and not row.has_numbers:
            index = below
    return index


def _collect_columns(rows: Sequence[Row]) -> list[set[str]]:
    return [set(cells) for cells in zip_longest(*(row.cells for row in rows), fillvalue="")]


def is_unit_row(row: Row, below: Sequence[Row]) -> bool:
    """Whether `row` has words or dashes above columns of numbers, and no word that the rows `below` have."""
    pairs = [(cell, column) for cell, column in zip(row.cells, _collect_columns(below), strict=False) if cell]
    if row.cells == list(map(str, range(1, len(row.cells) + 1))) and len(below) > 2 < len(row.cells):
        return not all(is_mostly_numeric(column - MISSING_NUMBER) for _, column in pairs)  # column numbers
    if row.has_numbers or len(below) < 3 or any(cell in column for cell, column in pairs):
        return False
    return any(is_mostly_numeric(column - MISSING_NUMBER) for _, column in pairs)


def count_remarks(top: Sequence[Row], bottom: Sequence[Row], width: int) -> int:
    """Return how many of the `bottom` rows are remarks, in a table of this `width` and these `top` rows."""
    columns, count = [column - MISSING_NUMBER for column in _collect_columns(top)], 0
    for index, row in reversed(list(enumerate(bottom))):
        text = " ".join(row.filled)
        is_long = text.count(" ") > 2 and not is_mostly_numeric(row.filled)
        is_prose = len(row.cells) == 1 or is_long or re.search(r"^[*#]|:( |$)", text)
        if is_prose and not parse_number(text) and (len(row.filled) == 1 or len(row.cells) != width):
            count = len(bottom) - index
        elif row.has_numbers and len(row.filled) > 1:
            break
        elif not row.has_numbers and not any(map(BEYOND_LIMIT.fullmatch, row.cells)):
            # A single word among numbers, such as 'refused', is data unless its row stands apart.
            pairs = zip(row.cells, columns, strict=False)
            words = [
                cell for cell, column in pairs if cell not in MISSING_NUMBER and is_mostly_numeric(column)
            ]
            is_apart = not row.cells[0] or row.number > bottom[index - 1].number + 1 or ": " in text
            if words and (is_apart or " " in "".join(words)):
                count = len(bottom) - index
    return count
