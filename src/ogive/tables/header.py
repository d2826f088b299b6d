"""Match a text file's header to the rows below it, where they differ in their number of cells."""

import re
from collections.abc import Sequence
from itertools import groupby, takewhile
from statistics import median

from ogive.errors import OgiveError
from ogive.tables.cells import MISSING_NUMBER
from ogive.tables.layout import Row
from ogive.tables.numbers import parse_number
from ogive.text import quote_value

_IDENTIFIER_NAME = re.compile(
    r"(?i)(.*[ _.])?id|n[or]?\.?|#|index|(row|obs|case|subj(ect)?|patient|participant)([ _.]?(id|no|nr))?"
)
_COUNTER_NAME = re.compile(r"(?i)^t$|time|day|week|month|year|trial|visit|period|wave|rank|order|step|dose")


def has_one_column(lines: Sequence[str], delimiter: str) -> bool:
    """Whether `delimiter` occurs only inside the cells of a single column, as in 1,5 or New York."""
    if delimiter != " ":
        return all(parse_number(line.strip()) for line in lines if delimiter in line)
    rows = [line.split() for line in lines]
    has_numbers = any(parse_number(cell) for row in rows[1:] for cell in row)
    return median(map(len, rows[len(rows) // 3 :])) == 1 or (len(rows[0]) == 1 and not has_numbers)


def is_aligned(lines: Sequence[str]) -> bool:
    """Whether a header and the numbers below it have equally many words, but different runs of tabs."""
    rows = [line.split() for line in lines]
    width = len(rows[2 * len(rows) // 3])
    starts = (k for k, row in enumerate(rows) if k and len(row) == width and any(map(parse_number, row)))
    table = list(takewhile(lambda line: len(line.split()) == width, lines[next(starts, len(rows)) - 1 :]))
    has_row_numbers = [line.split()[0] for line in table[1:3]] == ["1", "2"] and "\t" in table[0]
    patterns = {tuple(map(bool, line.strip().split("\t"))) for line in table}
    return len(patterns) > 1 and not has_row_numbers


def align_names(names: list[str], rows: Sequence[Row], may_omit_first: bool, origin: str) -> list[str]:
    """Return `names`, with an empty one in front if the header has no cell for a column of row names."""
    if names[0] == "#" and rows and all(len(row.cells) < len(names) for row in rows):  # as NumPy writes it
        return names[1:]
    if _holds_row_names(rows, len(names) + 1) and any(row.cells[len(names) :] > [""] for row in rows):
        return ["", *names] if may_omit_first else names
    # A header that ends in a delimiter has as many cells as its rows, so the last column may just be unnamed.
    is_last_filled = sum(bool(row.cells[-1]) for row in rows) > 0.9 * len(rows) > 1
    may_be_shifted = all(names[:-1]) and not names[-1]
    if not (may_be_shifted and is_last_filled and _holds_row_names(rows, len(names))):
        return names
    is_counter = [row.cells[0] for row in rows[:3]] in (["0", "1", "2"], ["1", "2", "3"])
    if _IDENTIFIER_NAME.fullmatch(names[0]):
        if not _can_be_identifiers([row.cells[1] for row in rows if len(row.cells) == len(names)]):
            return names
    elif may_omit_first and is_counter and not _COUNTER_NAME.search(names[0]):
        return ["", *names[:-1]]
    raise OgiveError(
        f"The header of {origin} ends in a delimiter, so {quote_value(names[0])} could name the first "
        "column or the second. Name the last column or, if the first holds row names, move the delimiter to "
        "the front."
    )


def _holds_row_names(rows: Sequence[Row], width: int) -> bool:
    """Whether most rows have `width` cells, of which the first are distinct words or distinct integers."""
    keys = [row.cells[0] for row in rows if len(row.cells) == width]
    is_distinct = len(set(keys)) == len(keys) > len(rows) / 2
    return is_distinct and all(key.isdigit() or not parse_number(key) for key in keys)


def _can_be_identifiers(cells: Sequence[str]) -> bool:
    """Whether `cells` are distinct, or repeat consecutively or cyclically as in repeated measures."""
    keys = [key for key, _ in groupby(cell for cell in cells if cell not in MISSING_NUMBER)]
    period = len(set(keys))
    return period > 1 and keys[period:] == keys[:-period]
