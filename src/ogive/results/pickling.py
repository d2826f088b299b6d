"""Copies of the fitted rows that share nothing with the rest of their table, for a pickle."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ogive.numerics import Integers
from ogive.numerics.partitions import Partitions
from ogive.tables.cases import Cases
from ogive.tables.columns import Column, Labels


@dataclass(frozen=True)
class CollectedPartitions(Partitions[Any]):
    """Partitions in memory. They stay separate, so that each pass gives the same result as on Dask."""

    partitions: list[Any]

    def map(self, function: Callable[[Any], Any]) -> CollectedPartitions:
        return CollectedPartitions(self.collect(function))

    def collect(self, function: Callable[[Any], Any]) -> list[Any]:
        return list(map(function, self.partitions))


def copy_fitted_rows(cases: Cases) -> Cases:
    """Return `cases` with a table that holds only their own rows and columns."""
    positions, table = cases.table_positions, cases.table
    cells = {
        name: _take_values(x.array, positions) for name, x in table.columns.items() if name in cases.columns
    }
    table = replace(
        table,
        index=_take_index(table.index, positions),
        columns={name: pd.Series(values, dtype=values.dtype) for name, values in cells.items()},
        labels={},
    )
    columns = {name: _remove_unused_levels(column) for name, column in cases.columns.items()}
    return replace(cases, columns=columns, table=table, positions=None)


def _remove_unused_levels(column: Column) -> Column:
    if not isinstance(column, Labels):
        return column
    used_codes, codes = np.unique(column.codes, return_inverse=True)
    return replace(column, codes=codes, names=tuple(column.names[code] for code in used_codes))


def _take_index(index: pd.Index, positions: Integers) -> pd.Index:
    if isinstance(index, pd.MultiIndex):
        levels = [_take_index(index.get_level_values(k), positions) for k in range(index.nlevels)]
        return pd.MultiIndex.from_arrays(levels)
    if isinstance(index, pd.RangeIndex | pd.DatetimeIndex):  # `take` keeps the step or the frequency
        return index.take(positions)
    values = _take_values(index.array, positions)
    return pd.Index(values, dtype=values.dtype, name=index.name, tupleize_cols=False)


def _take_values(array: Any, positions: Integers) -> Any:
    """Return these elements of a pandas array, without the categories or buffers of any others."""
    taken = array.take(positions)
    if isinstance(taken, pd.Categorical):
        taken = taken.remove_unused_categories()
        categories = _take_index(taken.categories, np.arange(len(taken.categories)))
        return pd.Categorical.from_codes(taken.codes, categories, taken.ordered)
    if isinstance(taken.dtype, pd.ArrowDtype):  # a dictionary or a string view keeps all its data in `take`
        return pd.array(taken.tolist(), dtype=taken.dtype)
    return taken.to_numpy() if type(taken) is pd.arrays.NumpyExtensionArray else taken
