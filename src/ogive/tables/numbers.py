"""Numbers as people write them, and the decimal mark that they imply."""

import re
from collections.abc import Collection, Iterable, Set
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ogive.numerics.threads import map_parallel

MIN_PARALLEL_ROWS = 100_000  # fewer are converted in a few milliseconds
_TYPOGRAPHY = str.maketrans(  # minus signs, narrow spaces, an apostrophe, and full-width forms
    "\u2212\u2013\u00a0\u202f\u2009\u2019" + "".join(chr(ord(char) + 0xFEE0) for char in "0123456789.,+-%"),
    "--   '0123456789.,+-%",
)
_UNIT = "R\\$|US\\$|[$€£¥₹₩₽]"
# An accountant's (1.50) or 1.50- is negative; a bare (1) or 2- is more likely a code or a grade.
_ACCOUNTANTS_MINUS = re.compile(r"\((.*[.,].*)\)|(.*[.,].*\d)-")
_PARTS = re.compile(
    rf"([+-]?)(?:({_UNIT}) ?(-?))?([\d.,](?:[\d., ']*[\d.,])?)([eE][+-]?\d{{1,4}})?(?: ?(%|{_UNIT}))?",
    re.ASCII,
)
_PLAIN = re.compile(r"-?\d+\.(\d{4,}|\d\d?)", re.ASCII)  # it cannot hold a thousands separator
# How laboratories report a value that is censored at a detection limit.
BEYOND_LIMIT = re.compile(
    r"(?i)[<>≤≥]=? ?(-?[\d.,]+(e-?\d+)?|[lu]?lo[dq]|m?dl)|b[dq]l|blo?q|n\.?d\.?"
    r"|(not |non-?|un)detect\w*|(below|above) .*(limit|detection|lo[dq]).*"
)
_INFINITY = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE | re.ASCII)


def _compile_digits(mark: str, other: str) -> re.Pattern[str]:
    thousands = rf"[1-9]\d{{0,2}}([{other} '])\d{{3}}(\1\d{{3}})*"
    lakhs = r"|[1-9]\d?(,\d\d)+,\d{3}" if mark == "." else ""
    fraction = r"\.\d*" if mark == "." else r",\d+"
    return re.compile(rf"(?:\d+|{thousands}{lakhs})(?:{fraction})?|[{mark}]\d+")


_DIGITS = {".": _compile_digits(".", ","), ",": _compile_digits(",", ".")}
_TO_POINT = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}


class Number(NamedTuple):
    """A cell that is a number under at least one decimal mark."""

    readings: dict[str, str]  # its spelling for `float`, under each mark that fits
    unit: str = ""  # the percent or currency sign that it had

    @property
    def is_ambiguous(self) -> bool:
        return len(set(self.readings.values())) > 1


def parse_number(cell: str) -> Number | None:
    """Return the number in a stripped cell, if that is what it holds."""
    if _PLAIN.fullmatch(cell):  # the commonest form, in a fifth of the time
        return Number({".": cell})
    if not cell.isascii():
        cell = cell.translate(_TYPOGRAPHY)
    if negative := _ACCOUNTANTS_MINUS.fullmatch(cell):
        cell = "-" + (negative[1] or negative[2])
    if not (parts := _PARTS.fullmatch(cell)):
        return Number(dict.fromkeys(_DIGITS, cell)) if _INFINITY.fullmatch(cell) else None
    sign, before, inner_sign, digits, exponent, after = parts.groups("")
    if (sign and inner_sign) or (before and after):
        return None
    if after == "%":
        exponent = f"e{int(exponent[1:] or 0) - 2}"
    sign = (sign + inner_sign).strip("+")
    readings = {
        mark: sign + digits.translate(_TO_POINT[mark]) + exponent
        for mark, pattern in _DIGITS.items()
        if pattern.fullmatch(digits)
    }
    if before in ("$", "US$", "£") and "," in digits and "." in readings:
        readings.pop(",", None)
    return Number(readings, before or after) if readings else None


def is_mostly_numeric(cells: Collection[str]) -> bool:
    return bool(cells) and 2 * sum(1 for cell in cells if parse_number(cell)) >= len(cells)


def infer_marks(numbers: Iterable[Number | None]) -> set[str]:
    """Return the marks that these numbers need: 1.5 and 1,234.5 need the point, while 1,234 allows either."""
    return {mark for number in numbers if number and len(number.readings) == 1 for mark in number.readings}


def has_bytes(cells: pa.ChunkedArray, text: bytes) -> bool:
    """Search the raw buffers, ten times as fast as by cell. They may include cells that were sliced off."""
    return any(text in bytes(chunk.buffers()[2] or b"") for chunk in getattr(cells, "chunks", [cells]))


def cast_numbers(cells: pa.ChunkedArray, mark: str, missing: Set[str]) -> pa.ChunkedArray | None:
    """Return floats, if every cell is `missing` or a plain number with this decimal `mark`."""
    if mark == ",":
        if has_bytes(cells, b"."):
            return None
        cells = pc.replace_substring(cells, ",", ".")
    # Most columns have no padding and no word for a missing value. Searching for those takes as long again.
    with suppress(pa.ArrowInvalid):
        return cells.cast(pa.float64())
    cells = pc.utf8_trim_whitespace(cells)
    with suppress(pa.ArrowInvalid):
        return pc.if_else(pc.is_in(cells, pa.array(missing)), None, cells).cast(pa.float64())
    return None


def convert_numbers(cells: pa.ChunkedArray, mark: str) -> np.ndarray:
    """Return floats, with NaN for each cell that is not a number."""

    def convert_chunk(chunk: pa.Array) -> np.ndarray:
        if (numbers := cast_numbers(chunk, mark, {"", "NA", "."})) is None:
            parsed = (parse_number((cell or "").strip()) for cell in chunk.to_pylist())
            numbers = [n.readings.get(mark) or next(iter(n.readings.values())) if n else None for n in parsed]
        return np.asarray(numbers, float)

    return np.concatenate(map_parallel(convert_chunk, cells.chunks))
