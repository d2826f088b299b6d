"""Rows of totals and other statistics, identified by their arithmetic."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ogive.numerics import Array, Integers
from ogive.tables.layout import Grid
from ogive.tables.numbers import convert_numbers

# Evidence is in powers of ten against a coincidence. A label alone is never enough.
_MIN_EVIDENCE, _LABEL_EVIDENCE, _BLANK_EVIDENCE = 4.5, 3.0, 1.0
_LABEL = r"(?i)total|totaal|gesamt|\b(sum|summ[ae]|all|overall|mean|average)\b|合計|合计|итого"
_MAX_CELLS, _MAX_COLUMNS = 500_000, 20  # to search, so that it takes little of the time of reading
_SHORT_SECTION_ROWS, _MAX_SECTION_ROWS = 50, 10_000  # rows that a subtotal sums; short ones are sought first
_STATISTIC_LABEL = re.compile(
    r"(?i)(means?|av(erage|g)|mittel(wert)?|moyenne|m[eé]dia(n[ae]?)?|promedio|s\.?d|std"
    r"|st(andar)?d?\.? ?dev.*|variance|m(in|ax)(imum)?|n|count|total|sum|平均)[.:]?"
)
_MAX_STATISTIC_ROWS = 8  # as many as a descriptive summary has
_FOOTER_ROWS = 5  # last rows, among which a grand total lies


def find_totals(grid: Grid, mark: str) -> tuple[list[int], bool]:
    """Return the indices of totals and subtotals, and whether the last row is only labelled like one."""
    if (count := len(grid.numbers)) < 3 or not (selected := _select_columns(grid, mark)):
        return [], False
    numbers = np.array([convert_numbers(grid.columns[k], mark) for k in selected]).T
    values = np.where(np.isfinite(numbers), numbers, 0)
    hints = np.float32(_BLANK_EVIDENCE) * _match_cells(grid.columns[0], r"^\s*$")  # from each row's text
    for column in grid.columns[:3]:
        hints[_match_cells(column, _LABEL)] = _LABEL_EVIDENCE
    indices, totals = np.arange(count), list[int]()
    # Each iteration removes one tier of totals, which are either below their rows or above them.
    while sums := _find_sums(values, hints) or [-1 - row for row in _find_sums(values[::-1], hints[::-1])]:
        totals += indices[sums].tolist()
        is_grand_total = sums == [len(indices) - 1]
        indices, values, hints = (np.delete(each, sums, axis=0) for each in (indices, values, hints))
        if is_grand_total:
            break
    if statistics := _find_statistics(grid, indices, numbers):
        return sorted(totals + statistics), False
    is_labelled = hints[-1] == _LABEL_EVIDENCE and indices[-1] > max(totals, default=0)
    if is_labelled and (values[-1] > 2 * np.abs(values[:-1]).max(axis=0)).any():
        return sorted([*totals, int(indices[-1])]), False  # the total of a longer table
    return sorted(totals), is_labelled


def _select_columns(grid: Grid, mark: str) -> list[int]:
    """Return numeric columns: first those whose first or last row stands out, and then the shortest."""
    edges = [pa.chunked_array(column[:20].chunks + column[-1:].chunks) for column in grid.columns]
    ends = np.array([convert_numbers(cells, mark) for cells in edges])
    numeric = np.flatnonzero(np.isnan(ends).mean(axis=1) < 0.5).tolist()
    sizes = np.abs(np.nan_to_num(ends, posinf=0, neginf=0))
    numeric.sort(key=lambda k: (sizes[k, [0, -1]].max() <= 2 * sizes[k, 1:-2].max(), grid.columns[k].nbytes))
    return numeric[: np.clip(_MAX_CELLS // len(grid.numbers), 1, _MAX_COLUMNS)]


def _find_statistics(grid: Grid, indices: Integers, numbers: Array) -> list[int]:
    """Return the last `indices`, if each holds one statistic of the others, such as the mean or the sd."""
    for size in range(min(_MAX_STATISTIC_ROWS, len(indices) - 2), 0, -1):
        # Data can also equal a minimum or a median, so the first such row must differ from all above it.
        first, previous = indices[-size], indices[-size - 1]
        [row] = grid.list_rows(slice(first, first + 1))
        cells = zip(grid.columns[:3], row.cells, strict=False)
        is_labelled = any(_STATISTIC_LABEL.fullmatch(x) and pc.index(c, x).as_py() == first for c, x in cells)
        is_first_gap = grid.numbers[previous] - grid.numbers[0] == previous < row.number - grid.numbers[0] - 1
        if not (is_labelled or is_first_gap or not (row.cells[0] or grid.columns[0][:first].null_count)):
            continue
        body, footer = np.ma.masked_invalid(numbers[indices[:-size]]), numbers[indices[-size:], None]
        statistics = [body.mean(0), body.std(0, ddof=1), body.std(0), body.var(0, ddof=1), body.count(0)]
        statistics += [np.ma.median(body, 0), body.min(0), body.max(0), body.sum(0)]
        # With a label, a value may be rounded to two digits. Without one, two cells must agree to four.
        matches = np.isclose(footer, np.ma.array(statistics).filled(np.nan), 0.02 if is_labelled else 5e-4)
        matches &= (matches | np.isnan(footer)).all(axis=2, keepdims=True)
        is_exceptional = is_labelled or (matches[:, :2] & (footer % 1 > 0)).sum() > 1
        if matches.any(axis=(1, 2)).all() and is_exceptional:
            return indices[-size:].tolist()
    return []


def _match_cells(column: pa.ChunkedArray, pattern: str) -> np.ndarray:
    """Return a mask of the matching cells, which is all false if so many match that it is a level."""
    matches = np.zeros(len(column), bool)
    for rows in slice(_MAX_SECTION_ROWS), slice(-_FOOTER_ROWS, None):
        matches[rows] = pc.match_substring_regex(column[rows].fill_null(""), pattern).to_numpy()
    return matches & (matches[:_MAX_SECTION_ROWS].mean() < 0.4)


def _find_sums(values: Array, hints: Array) -> list[int]:
    """Return each row that sums those since the previous sum. Two rows of a higher tier may intervene."""
    count, first = len(values), np.abs(values[:200])
    unit = np.gcd.reduce(np.rint(first.clip(0, 1e12) * 1e6).astype(np.int64)).clip(1) / 1e6  # of rounding
    typical = np.ma.median(np.ma.masked_equal(first, 0), axis=0).filled(np.inf)
    matches: list[int] = []

    def find_next_sum(start: int, span: int) -> int | None:
        last_rows = range(max(count - _FOOTER_ROWS, start + span), count) if span == _MAX_SECTION_ROWS else []
        if not len(rows := np.r_[start + 1 : min(start + span, count), last_rows].astype(int)):
            return None
        addends = np.add.reduceat(values[: rows[-1]], np.r_[start, rows[:-1]])
        totals, terms = addends.cumsum(axis=0), (np.abs(addends) > unit / 2).cumsum(axis=0)
        errors = np.abs(values[rows] - totals)
        # Rounding errors add up as the root of their number.
        agrees = errors <= unit * np.sqrt(rows - start)[:, None] / 2 + 1e-9 * np.abs(totals)
        # One or two numbers are easily matched by chance, and a series that doubles always is.
        informative = agrees & (terms + (hints[rows, None] == _LABEL_EVIDENCE) + bool(matches) >= 3)
        informative &= np.abs(values[rows] - 2 * addends) > 0.01 * np.abs(addends)
        for k in np.flatnonzero(informative.any(axis=1)):
            # The evidence is the digits that agree, and how far the sum exceeds a typical row.
            size, row = np.abs(totals[k]) * informative[k], rows[k]
            if hints[row] != _LABEL_EVIDENCE:
                # Terms of both signs can cancel to about one of them, whose digits are then no evidence.
                distance = np.fmin(size, np.abs(values[start:row] - totals[k]).min(axis=0))
                size = np.where((values[start:row] * totals[k] < 0).any(axis=0), distance, size)
            digits, multiples = size / np.fmax(errors[k], unit), size / typical
            by_column = np.unique(np.log10(digits.clip(1)).round(6))  # a rescaled column says no more
            evidence = hints[row] + by_column.sum() + np.log10(multiples.max(initial=1))
            if row < count - _FOOTER_ROWS:  # many rows were tried
                evidence -= np.log10(row - start)
            if multiples.max() < 10:  # an ordinary size, so each column that is no sum counts against it
                evidence -= np.count_nonzero(values[row][~agrees[k]])
            if evidence >= _MIN_EVIDENCE:
                return int(row)
        return None

    while True:
        start = matches[-1] + 1 if matches else 0
        spans = [_SHORT_SECTION_ROWS, _MAX_SECTION_ROWS][: 1 + (count - start > _SHORT_SECTION_ROWS)]
        candidates = (find_next_sum(start + skipped, span) for span in spans for skipped in range(3))
        if (row := next(filter(None, candidates), None)) is None:
            break
        matches.append(row)
    # Subtotals come in series. A lone one with no label is a coincidence.
    is_lone = len(matches) == 1 and matches[0] < count - _FOOTER_ROWS
    return [] if is_lone and not hints[matches[0]] else matches
