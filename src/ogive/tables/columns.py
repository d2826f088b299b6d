"""A table's columns as numbers or labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from ogive.errors import OgiveError
from ogive.numerics import Array, Integers
from ogive.tables.dates import Day
from ogive.tables.table import compose_text, fold_case, fold_width
from ogive.text import BINARY_LABEL_PAIRS, BOOLEANS_BY_TEXT, escape_surrogates, quote_value

MAX_LABEL_COUNT = 200_000  # each is a Python string, and a saved fit lists them all
MAX_CODE_COUNT = 12  # more distinct numbers than this are measurements
OTHER = "(other)"  # among a variable's levels, it stands for every label that is not listed
NUMERAL = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_INTEGER_WITH_POINT = re.compile(r"(-?[0-9]+)\.0+")


@dataclass(frozen=True)
class Labels:
    """A column of categories: each row's position in `names`, or -1 where it is missing."""

    codes: Integers
    names: tuple[str, ...]
    declared: bool = False  # the user made it categorical, and gave the names their order
    ordered: bool = False

    def __getitem__(self, rows: Any) -> Labels:
        return replace(self, codes=self.codes[rows])

    def rename_levels(self, names: Sequence[str]) -> Labels:
        """Return a copy with new `names`. Equal names are merged, and an empty one becomes missing."""
        position = {name: code for code, name in enumerate(dict.fromkeys(filter(None, names)))}
        if len(position) == len(names):
            return replace(self, names=tuple(names))
        recode = np.array([*(position.get(name, -1) for name in names), -1])
        return replace(self, codes=recode[self.codes], names=tuple(position))

    def recode(self, levels: Sequence[str], by_value: bool = True, rest: str = "") -> Labels:
        """Recode by index in `levels`. Other names are appended, or mapped to `rest` if it is a level.

        A name may differ from its level in Unicode form or width, in case if it is a
        yes or no, and `by_value` as another numeral for the same number.
        """
        if self.names == levels:  # as in a sorted table, whose many labels need no hashing
            return Labels(np.arange(len(levels))[self.codes], self.names)
        position = {level: code for code, level in enumerate(levels)}
        names: Sequence[str] = self.names
        if unlisted := [name for name in names if name not in position]:
            key = fold_case if is_yes_or_no(levels) else _compute_numeric_key if by_value else fold_width
            spelling = {key(level): level for level in levels}
            known = {name: spelling.get(key(name), rest if rest in position else name) for name in unlisted}
            names = [known.get(name, name) for name in names]
        recode = np.array([position.setdefault(name, len(position)) for name in names], dtype=np.intp)
        return Labels(recode[self.codes], tuple(position))

    def count_levels(self, weight: Array) -> dict[str, float]:
        is_composed = "".join(self.names).isascii()
        labels = self if is_composed else self.rename_levels(list(map(compose_text, self.names)))
        totals = zip(labels.names, np.bincount(labels.codes, weight, len(labels.names)).tolist(), strict=True)
        return {name: total for name, total in totals if total or self.declared}


Column = np.ndarray | Labels  # an array holds floats, with NaN where missing, or booleans


def is_yes_or_no(names: Sequence[str]) -> bool:
    """Whether the names are all spellings of one pair such as no and yes."""
    if len(names) > 20:  # more than no and yes have spellings, as a rule
        return False
    spellings = set(map(fold_case, names))
    return any(spellings.issubset(pair) for pair in BINARY_LABEL_PAIRS)


def _compute_numeric_key(label: str) -> object:
    return Decimal(key) if re.fullmatch(r"[-+]?[0-9]+(\.[0-9]*)?", key := fold_width(label)) else key


def is_boolean(label: str) -> bool:
    """Whether it is the label that `format_label` gives to True or False."""
    return label.istitle() and label.lower() in BOOLEANS_BY_TEXT


def fold_label(label: str) -> str:
    """Return the label in lower case with single spaces."""
    return " ".join(label.lower().split())


def format_label(value: object) -> str:
    """Return the canonical label for `value`, so that 308, 308.0 and ' 308' are equal."""
    text = escape_surrogates(str(value).strip())
    if isinstance(value, datetime):
        return text.removesuffix(" 00:00:00")
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds()), 6), 60)
        clock = f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}".rstrip("0").removesuffix(".")
        return "-" * (value < timedelta()) + clock
    if isinstance(value, float) and not value.is_integer() and not isinstance(value, Day):
        short = f"{value:.6g}"
        # Stata and Parquet files often hold 0.2 in single precision, as 0.20000000298.
        return short if float(np.float32(short)) == value else text
    if text.endswith("0") and (integer := _INTEGER_WITH_POINT.fullmatch(text)):
        text = integer[1]
    return "0" if text == "-0" else text


def as_number(label: str) -> float | None:
    return float(label) if NUMERAL.fullmatch(label) else BOOLEANS_BY_TEXT.get(label.casefold())


def as_labels(column: Column, name: str = "") -> Labels:
    if isinstance(column, Labels):
        return column
    ones, zeros = np.count_nonzero(is_one := column == 1), np.count_nonzero(column == 0)
    if ones and zeros and ones + zeros == len(column):
        codes, values = is_one.astype(np.intp), np.array([0, 1], column.dtype)  # ten times as fast as hashing
    else:
        codes, values = pd.factorize(column)
    if len(values) > MAX_LABEL_COUNT:
        raise OgiveError(
            f"{quote_value(name) if name else 'A column'} has {len(values):,} different values, beyond the "
            f"limit of {MAX_LABEL_COUNT:,} for levels or groups."
        )
    if values.dtype.kind == "f" and ((values == np.trunc(values)) & (np.abs(values) < 1e15)).all():
        return Labels(codes, tuple(map(str, values.astype(np.int64).tolist())))  # ten times as fast
    return _create_labels(codes, values)


def format_cell(column: Column, row: int) -> str:
    return (
        quote_value(column.names[column.codes[row]])
        if isinstance(column, Labels)
        else format_label(column[row])
    )


def _create_labels(codes: Integers, values: Any) -> Labels:
    return Labels(codes, ()).rename_levels([format_label(value) for value in values.tolist()])


def read_column(series: pd.Series) -> Column:
    """Convert a series that has one of the dtypes that `ogive.tables` produces."""
    dtype = series.dtype
    if dtype.kind == "b" and not series.array.isna().any():
        return series.to_numpy(bool)
    if dtype.kind in "iuf":
        plain = series.values if isinstance(dtype, np.dtype) else series.to_numpy(float, na_value=np.nan)
        numbers = np.ascontiguousarray(plain, float)
        # Identifiers too long for a float must stay apart, so they are read as labels.
        if dtype.kind == "f" or not np.count_nonzero(np.abs(numbers) >= 2**53):
            return numbers
    if isinstance(dtype, pd.CategoricalDtype):
        labels = _create_labels(series.array.codes.astype(np.intp), dtype.categories)
        return replace(labels, declared=True, ordered=bool(dtype.ordered))
    return _create_labels(*series.array.factorize())


def get_column_values(column: Column) -> np.ndarray:
    """Return the numbers, or the codes of the labels."""
    return column.codes if isinstance(column, Labels) else column
