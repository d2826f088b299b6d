"""Rows with missing cells, and the tables that complete them.

A column that may be imputed holds an observed value in each missing cell. A boolean column beside it marks
those cells, so that any selection of the rows keeps the marks.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from ogive.errors import OgiveError
from ogive.numerics import Integers
from ogive.tables.cases import Cases
from ogive.tables.columns import Column, Labels, as_labels, get_column_values, read_column
from ogive.text import quote_value

MASK_PREFIX = "\0missing "  # no column of a table starts with a null character
MAX_IMPUTED_VALUE_COUNT = 200_000  # about ten minutes of sampling
POOLING_ADVICE = "Impute with another program, and pass the completed tables as a list."


def get_missing_masks(cases: Cases) -> dict[str, Any]:
    """Return the mask of the missing cells in each column that may be imputed."""
    return {
        name.removeprefix(MASK_PREFIX): mask
        for name, mask in cases.columns.items()
        if name.startswith(MASK_PREFIX)
    }


def remove_missing_masks(cases: Cases) -> Cases:
    columns = {name: column for name, column in cases.columns.items() if not name.startswith(MASK_PREFIX)}
    return replace(cases, columns=columns)


def find_incomplete_rows(cases: Cases, names: Sequence[str] | None = None) -> Integers:
    """Return the indices of the rows that lack any of the columns `names`, by default any at all."""
    masks = [mask for name, mask in get_missing_masks(cases).items() if names is None or name in names]
    return np.flatnonzero(np.any(masks, axis=0)) if masks else np.empty(0, np.intp)


def add_incomplete_columns(cases: Cases, names: Sequence[str]) -> Cases:
    """Add the columns `names` of `cases.table`, with their masks.

    An incomplete row with a frequency weight is repeated, as each repeat has a missing value of its own.
    """
    columns = dict(cases.columns)
    for name in names if len(cases) else ():
        series = cases.table.columns[name]
        column = read_column(series)[cases.table_positions]
        is_missing = column.codes < 0 if isinstance(column, Labels) else np.isnan(column)
        if is_missing.all():
            raise OgiveError(
                f"{quote_value(name)} has no observed value in the rows that can be fitted, so it cannot be "
                "imputed. Leave it out of the model."
            )
        if series.dtype.kind == "b":
            column = series.to_numpy(bool, na_value=False)[cases.table_positions]
        columns[name], columns[MASK_PREFIX + name] = column[_choose_donors(column, is_missing)], is_missing
    cases = replace(cases, columns={name: np.empty(0) for name in names} | columns)
    count = sum(cases.weight @ mask for mask in get_missing_masks(cases).values())
    if count > MAX_IMPUTED_VALUE_COUNT:
        raise OgiveError(
            f"{count:,.0f} missing values are beyond the limit of {MAX_IMPUTED_VALUE_COUNT:,} for impute=. "
            f"{POOLING_ADVICE}"
        )
    repeats, rows = np.ones(len(cases), np.intp), find_incomplete_rows(cases)
    repeats[rows] = cases.weight[rows]
    if (repeats == 1).all():
        return cases
    return replace(cases, weight=cases.weight / repeats).select_rows(np.arange(len(cases)).repeat(repeats))


def compute_sort_keys(column: Column) -> np.ndarray:
    """Return the numbers, or the rank of each label: in a declared order, or else sorted."""
    if not isinstance(column, Labels):
        return column.astype(float)
    return column.codes if column.ordered else np.argsort(np.argsort(column.names))[column.codes]


def _choose_donors(column: Column, is_missing: np.ndarray) -> Integers:
    """Return each row's index, or for a missing cell that of an observed one.

    The donors are evenly spaced quantiles, so a transformation learns the constants of the observed values.
    """
    donors, observed, count = np.arange(len(is_missing)), np.flatnonzero(~is_missing), int(is_missing.sum())
    if count:
        ascending = observed[np.argsort(compute_sort_keys(column[observed]), kind="stable")]
        ranks = (np.random.default_rng(0).permutation(count) + 0.5) * len(observed) / count
        donors[is_missing] = ascending[ranks.astype(np.intp)]
    return donors


def concatenate_columns(columns: Sequence[Column]) -> Column:
    """Join `columns` end to end. If any holds labels, so does the result."""
    if not any(isinstance(column, Labels) for column in columns):
        return np.concatenate(columns)  # type: ignore[arg-type]
    first, *others = map(as_labels, columns)
    codes, names = [first.codes], first.names
    for labels in others:
        recoded = labels if labels.names == names else labels.recode(names, by_value=False)
        codes, names = [*codes, recoded.codes], recoded.names
    return replace(first, codes=np.concatenate(codes), names=names)


def overwrite_rows(column: Column, rows: Integers, values: Column) -> Column:
    """Return a copy of `column` with `values` in `rows`."""
    count = len(get_column_values(column))
    indices = np.arange(count)
    indices[rows] = count + np.arange(len(rows))
    return concatenate_columns([column, values])[indices]


@dataclass(frozen=True)
class Imputations:
    """Several completions of the fitted rows. Each posterior draw belongs with one of them."""

    table_count: int
    build_table: Callable[[int], Cases]  # returns all the fitted rows
    draw_tables: Integers  # the table of each draw that has group effects


@dataclass(frozen=True, kw_only=True)
class CompletedCases(Cases):
    """Rows of the first completed table. The masks mark the cells in which the other tables may differ."""

    imputations: Imputations
    row_indices: Integers  # in each table of `imputations`

    @classmethod
    def from_imputations(cls, imputations: Imputations, masks: dict[str, Any]) -> CompletedCases:
        first = imputations.build_table(0)
        columns = first.columns | {MASK_PREFIX + name: mask for name, mask in masks.items()}
        return cls(
            **vars(replace(first, columns=columns)),
            imputations=imputations,
            row_indices=np.arange(len(first)),
        )

    def select_rows(self, rows: Any) -> Cases:
        selected: Any = super().select_rows(rows)
        return replace(selected, row_indices=self.row_indices[rows])

    def assign_values(self, values: dict[str, Any]) -> Cases:
        """An assigned column is the same in every table."""
        assigned, masks = super().assign_values(values), {MASK_PREFIX + name for name in values}
        return replace(assigned, columns={k: x for k, x in assigned.columns.items() if k not in masks})

    def to_incomplete(self) -> Cases:
        """Return these rows as a fit with `impute=` reads them. The first table's values are the start."""
        return Cases(**{field.name: getattr(self, field.name) for field in fields(Cases)})

    def select_table(self, index: int) -> Cases:
        """Return these rows as ordinary cases, with the values and weights of the table at `index`."""
        table = self.imputations.build_table(index).select_rows(self.row_indices)
        imputed = {name: table.columns[name] for name in get_missing_masks(self)}
        return replace(table, columns=remove_missing_masks(self).columns | imputed)


def select_first_table(cases: Cases) -> Cases:
    """Return `cases` as ordinary ones, with one imputation of any missing values."""
    return cases.select_table(0) if isinstance(cases, CompletedCases) else cases
