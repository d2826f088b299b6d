"""The rows of a table that have every needed value, with their weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ogive.errors import OgiveError
from ogive.numerics import Array, Integers
from ogive.tables.columns import Column, Labels, as_number, format_cell, format_label, read_column
from ogive.tables.dates import parse_days, parse_hours
from ogive.tables.numbers import BEYOND_LIMIT
from ogive.tables.sampling import SamplingUnits
from ogive.tables.table import Table
from ogive.text import format_list, quote_value

SURVEY_WEIGHTS_ADVICE = (
    " Survey weights are not counts. Taken for counts, rounded or not, they make the intervals far too "
    "narrow. Give survey or inverse probability weights as sampling_weights= (--sampling-weights)."
)


def advise_on_words(words: Sequence[str]) -> str:
    """Return advice for `words` that stand where numbers are required, if they are limits or durations."""
    if limit := next(filter(BEYOND_LIMIT.fullmatch, words), None):
        return (
            f" {quote_value(limit)} is censored, and an outcome y without such rows would be biased. Enter "
            "the limit as the value, add a column c with 'left' below a limit, 'right' above one and 'none' "
            "elsewhere, and write y | cens(c) ~ ... In a predictor, leave the cell empty."
        )
    return " For durations or times of day t, write hours(t)." * (parse_hours(words[0]) is not None)


def find_non_counts(values: Array) -> Any:
    return (values < 0) | (values != np.floor(values)) | (values >= 2**53)


@dataclass(frozen=True)
class Cases:
    """The rows of a table that have every needed value."""

    columns: dict[str, Column]
    weight: Array
    table: Table
    positions: Integers | None = None  # in the table; None if every row is here
    missing_counts: dict[str, int] = field(default_factory=dict)
    incomplete_count: int = 0
    units: SamplingUnits | None = None  # if the fit has a sampling design

    @classmethod
    def from_table(
        cls, table: Table, names: Sequence[str], weights: str | None = None, open_ended: Sequence[str] = ()
    ) -> Cases:
        columns, missing_masks = {}, {}
        for name in dict.fromkeys(names):
            series = table.columns[name]
            columns[name] = column = read_column(series)
            is_missing = column.codes < 0 if isinstance(column, Labels) else np.isnan(column)
            if name in open_ended and isinstance(column, Labels) and is_missing.any():
                days = np.array([*map(parse_days, column.names), 0])[column.codes]
                column = column if np.isnan(days).any() else days  # dates, or only blanks
            if name in open_ended and not isinstance(column, Labels):
                columns[name] = np.where(is_missing, np.inf, column)
            elif is_missing.any():
                missing_masks[name] = is_missing
                if series.dtype.kind == "b":  # without its gaps, it is as plain as any other
                    columns[name] = series.to_numpy(bool, na_value=False)
        cases = cls(columns, np.ones(len(table.index)), table)
        if missing_masks:
            incomplete = np.logical_or.reduce(list(missing_masks.values()))
            missing = {name: int(is_missing.sum()) for name, is_missing in missing_masks.items()}
            cases = replace(
                cases.select_rows(~incomplete), missing_counts=missing, incomplete_count=int(incomplete.sum())
            )
        if weights is None:
            return cases
        weight = cases.to_numbers(cases.columns[weights], weights, dates=False)
        requirement = "counts repeats of a row, so it must be a whole number, 0 or more"
        fractions = np.isfinite(weight) & (weight > 0) & (weight != np.floor(weight))
        advice = SURVEY_WEIGHTS_ADVICE if fractions.any() else ""
        cases.reject_rows(find_non_counts(weight), weights, weight, requirement, advice)
        cases = replace(cases, weight=weight)
        return cases if weight.all() else cases.select_rows(weight > 0)

    def __len__(self) -> int:
        return len(self.weight)

    def select_rows(self, rows: Any) -> Cases:
        columns = {name: column[rows] for name, column in self.columns.items()}
        positions, units = self.table_positions[rows], self.units and self.units[rows]
        return replace(self, columns=columns, weight=self.weight[rows], positions=positions, units=units)

    @property
    def has_sampling_weights(self) -> bool:
        return self.units is not None and self.units.weights is not None

    def remove_sampling_weights(self) -> Cases:
        """Return the rows with a `weight` that counts observations, as it does without a sampling design."""
        return replace(self, weight=np.ones(len(self))) if self.has_sampling_weights else self

    def apply_sampling_weights(self) -> Cases:
        weights = None if self.units is None else self.units.weights
        return self if weights is None else replace(self, weight=weights)

    def assign_values(self, values: dict[str, Any]) -> Cases:
        """Return a copy with `values` in some columns: an array, or one number or label for all rows."""
        columns = dict(self.columns)
        for name, value in values.items():
            if isinstance(value, str):
                columns[name] = Labels(np.zeros(len(self), np.intp), (format_label(value),))
            else:
                columns[name] = np.full(len(self), value, bool if isinstance(value, bool) else float)
        return replace(self, columns=columns)

    @property
    def table_positions(self) -> Integers:
        return np.arange(len(self)) if self.positions is None else self.positions

    @property
    def index(self) -> pd.Index:
        return self.table.index if self.positions is None else self.table.index[self.positions]

    def locate_row(self, row: int) -> str:
        return self.table.locate_row(int(self.table_positions[row]))

    def to_numbers(self, column: Column, name: str, dates: bool = True) -> Array:
        """Return the column as floats, with any `dates` in days. A word in it is an error."""
        if not isinstance(column, Labels):
            return np.asarray(column, dtype=float)
        numbers = np.array([as_number(text) for text in column.names], dtype=float)[column.codes]
        if dates and np.isnan(numbers).all():
            numbers = np.array([parse_days(text) for text in column.names])[column.codes]
        if (is_word := np.isnan(numbers)).any():
            advice = advise_on_words([column.names[code] for code in np.unique(column.codes[is_word])])
            self.reject_rows(is_word, name, column, "must be a number", advice)
        return numbers

    def encode_labels(self, labels: Labels, name: str, levels: Sequence[str], kind: str) -> Labels:
        """Return the labels coded by their index in `levels`. Any other label is an error."""
        labels = labels.recode(levels)
        if len(labels.names) > len(levels):
            requirement = f"must be one of the {kind} ({format_list(levels, max_items=20)})"
            self.reject_rows(labels.codes >= len(levels), name, labels, requirement)
        return Labels(labels.codes, tuple(levels))

    def reject_rows(
        self, invalid: Any, name: str, column: Column, requirement: str, remedy: str = ""
    ) -> None:
        """If any row is `invalid`, raise an error that names the column and the first such value and row."""
        if not invalid.any():
            return
        row, other_count = int(np.argmax(invalid)), int(invalid.sum()) - 1
        suffix = f" (and wrong in {other_count:,} more)" if other_count else ""
        value = format_cell(column, row)
        raise OgiveError(
            f"{quote_value(name)} {requirement}, but it is {value} in {self.locate_row(row)}{suffix}.{remedy}"
        )
