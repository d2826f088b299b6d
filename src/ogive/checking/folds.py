"""Assign the fitted observations to folds. It depends on the table and a seed, never on the model."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import pandas as pd

from ogive.checking.row_locations import list_fitted_clusters, locate_rows
from ogive.design.design import Block
from ogive.errors import OgiveError
from ogive.formula.terms import format_term_label
from ogive.numerics import Array, Integers
from ogive.results.result import Result, check_seed
from ogive.tables import Table, Use
from ogive.tables.columns import Column, Labels, as_labels, read_column
from ogive.tables.partitioned import read_partitions
from ogive.tables.table import fold_case
from ogive.text import format_count, quote_value

DEFAULT_FOLD_COUNT = 10
MAX_FOLD_COUNT = 2000  # every refit's draws are kept
MAX_SHUFFLED_COUNT = 5_000_000  # of observations. More are assigned independently, which needs no memory


@dataclass(frozen=True)
class Folds:
    """A row with a frequency weight can be in several folds, as its repeats would be."""

    rows: list[Integers]  # the held-out rows of each fold
    weights: list[Array]  # the number of their observations that are held out
    by: str | None
    groups: Integers | None  # each row's index among the values of `by`

    @classmethod
    def from_options(cls, result: Result, fold_count: int, by: str | None, seed: int) -> Folds:
        if not (isinstance(fold_count, Integral) and fold_count >= 2):
            raise OgiveError(f"folds must be a whole number, 2 or more, not {fold_count!r}.")
        check_seed(seed)
        weight = np.concatenate(result.build_blocks().collect(lambda block: block.weight))
        groups = None if by is None else _read_groups(result, by)
        if result.family.is_conditional:
            by, groups = _keep_sets_whole(result, by, groups)
        if by is None and (sampling := result.sampling_design):  # no cluster, or weighted row, is split
            by, groups = sampling.clusters, list_fitted_clusters(result)
        unit_counts = weight.astype(np.int64) if groups is None else np.ones(groups.max() + 1, np.int64)
        if (fold_count := int(min(fold_count, unit_counts.sum()))) < 2:
            subject = "The fit has one row" if by is None else f"{quote_value(by)} has one value"
            raise OgiveError(f"{subject}, so leaving it out leaves nothing to fit.")
        if fold_count > MAX_FOLD_COUNT:
            raise OgiveError(
                f"{fold_count:,} folds are beyond the limit of {MAX_FOLD_COUNT:,}. Ask for fewer, or use "
                "loo to leave out one row at a time."
            )
        rows, weights = [], []
        for counts in _split_counts(unit_counts, fold_count, seed or 0):
            held_out = counts.astype(float) if groups is None else counts[groups] * weight
            rows.append(np.flatnonzero(held_out))
            weights.append(held_out[rows[-1]])
        return cls(rows, weights, by, groups)

    @property
    def title(self) -> str:
        if self.groups is None or self.by is None:
            return f"{len(self.rows):,}-fold cross-validation"
        group_count = self.groups.max() + 1
        groups = f"the {group_count:,} groups of {quote_value(self.by)}"
        if group_count == len(self.rows):
            return f"cross-validation that leaves out each of {groups}"
        return f"{len(self.rows):,}-fold cross-validation of {groups}"

    @property
    def clusters(self) -> Integers | None:
        """The group of each held-out row, in the order of the folds."""
        return None if self.groups is None else self.groups[np.concatenate(self.rows)]


def _split_counts(counts: Integers, fold_count: int, seed: int) -> Iterator[Integers]:
    """Yield each fold's part of `counts`, by shuffling the observations as if each had its own row.

    An even split of each count would give every refit the same proportions as its fold, and hide overfitting.
    """
    rng = np.random.default_rng(seed)
    if counts.sum() <= max(len(counts), MAX_SHUFFLED_COUNT):
        rows = rng.permutation(np.repeat(np.arange(len(counts)), counts))
        yield from (np.bincount(rows[fold::fold_count], minlength=len(counts)) for fold in range(fold_count))
        return
    for remaining_fold_count in range(fold_count, 0, -1):
        yield (part := rng.binomial(counts, 1 / remaining_fold_count))
        counts = counts - part


def _keep_sets_whole(result: Result, by: str | None, groups: Integers | None) -> tuple[str, Integers]:
    """Return the name and the codes of the groups to leave out, which by default are the matched sets."""
    [sets] = result.build_blocks().collect(lambda block: block.sets)
    if by is None or groups is None:
        return format_term_label(result.design.formula.strata), sets.codes
    if sets.find_varying(groups).any():
        raise OgiveError(
            f"{quote_value(by)} differs within a matched set, but a set must be left out whole. Omit by=, or "
            "name a column that is constant within each set."
        )
    return by, groups


def _read_groups(result: Result, by: str) -> Integers:
    """Return each fitted row's index among the sorted values of the column `by`."""
    if not isinstance(by, str):
        raise OgiveError(f"by= takes the name of one column, not {by!r}.")
    data = result.data
    name = next((name for name in data.uses if fold_case(name) == fold_case(by)), None)

    def get_model_column(block: Block) -> Labels:
        assert block.cases is not None and name is not None
        return as_labels(block.cases.columns[name], by)

    parts = result.build_blocks().collect(get_model_column) if name else _read_other_column(result, by)
    names = sorted({name for labels in parts for name in labels.names})
    codes = np.concatenate([labels.recode(names, by_value=False).codes for labels in parts])
    return np.unique(codes, return_inverse=True)[1]


def _read_other_column(result: Result, by: str) -> list[Labels]:
    """Return the fitted rows of a column that the model does not use, by partition."""
    if (source := result.data.source) is None:
        raise OgiveError(
            f"This fit holds only the model's columns, and {quote_value(by)} is not one. Save it, and load "
            "it with its table: ogive.load(path, data=...)."
        )

    def read_table(table: Table) -> tuple[pd.Index, Column]:
        return table.index, read_column(table.columns[by])

    tables, locations = read_partitions(source, {by: Use("labels")}).collect(read_table), locate_rows(result)
    if len(tables) != len(locations) or not all(
        index.equals(location.index) for (index, _), location in zip(tables, locations, strict=True)
    ):
        raise OgiveError(f"The table's rows have changed since the fit, so {quote_value(by)} cannot be read.")
    columns = [column[location.fitted] for (_, column), location in zip(tables, locations, strict=True)]
    if missing_count := sum(
        int((x.codes < 0 if isinstance(x, Labels) else np.isnan(x)).sum()) for x in columns
    ):
        raise OgiveError(
            f"{quote_value(by)} is missing in {format_count(missing_count, 'fitted row')}. Fill it in, or "
            f"fit with complete=[{quote_value(by)}] (--complete)."
        )
    return [as_labels(column, by) for column in columns]
