"""Tables that are already in memory."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import pyarrow as pa
lazy import polars as pl

from ogive.errors import OgiveError
from ogive.tables.options import ReadOptions
from ogive.tables.source import RawTable, Selection, Source
from ogive.tables.table import Table, translate_errors
from ogive.text import escape_surrogates, format_count, quote_value


class PandasSource(Source):
    def __init__(self, frame: pd.DataFrame, options: ReadOptions) -> None:
        super().__init__([_format_name(label) for label in frame.columns.tolist()], options)
        self._frame = frame

    def read_cells(self, selection: Selection) -> RawTable:
        columns = [self._frame.iloc[:, index] for index, _ in selection.values()]
        return columns, Table(self._frame.index), None


class DictSource(Source):
    """A mapping from names to columns. A single value stands for every row."""

    def __init__(self, data: Mapping[Any, Any], options: ReadOptions) -> None:
        super().__init__([_format_name(label) for label in data], options)
        self._values = list(data.values())

    def read_cells(self, selection: Selection) -> RawTable:
        by_length = {
            len(values): name
            for name, values in zip(self.names, self._values, strict=True)
            if pd.api.types.is_list_like(values) and hasattr(values, "__len__")
        }
        if len(by_length) > 1:
            lengths = [
                f"{quote_value(name)} has {format_count(length, 'value')}"
                for length, name in by_length.items()
            ]
            raise OgiveError(f"The columns differ in length: {lengths[0]} and {lengths[1]}.")
        indexes = [values.index for values in self._values if isinstance(values, pd.Series)]
        if not all(index.equals(indexes[0]) for index in indexes):
            # Pairing by position and pairing by label would both be a guess.
            raise OgiveError("The columns are Series with different indexes. Put them in one DataFrame.")
        index = indexes[0] if indexes else pd.RangeIndex(next(iter(by_length), 1 if self.names else 0))
        columns = [
            _create_column(name, self._values[position], index) for name, (position, _) in selection.items()
        ]
        return columns, Table(index), None


class ArrowSource(Source):
    """An Arrow table, or a polars frame. A lazy one computes only the columns that are read."""

    def __init__(self, table: Any, options: ReadOptions) -> None:
        with translate_errors(f"the {type(table).__name__}", "a table"):
            self._table = table.lazy() if hasattr(table, "lazy") else pa.table(table)
            names = self._table.collect_schema() if hasattr(table, "lazy") else self._table.column_names
        super().__init__(list(names), options)

    def read_cells(self, selection: Selection) -> RawTable:
        table, positions = self._table, [index for index, _ in selection.values()]
        if not isinstance(table, pa.Table):
            with translate_errors("the polars frame", "a table"):
                # Unlike an Enum's, a Categorical's order is an accident of what polars saw first.
                selected = table.select(pl.nth(positions or [0])).cast({pl.Categorical: pl.String})
                table, positions = selected.collect().to_arrow(), list(range(len(positions)))
        return [table[index] for index in positions], Table(pd.RangeIndex(table.num_rows)), None


def _format_name(label: object) -> str:
    parts = label if isinstance(label, tuple) else [label]
    return escape_surrogates("_".join(filter(None, map(str, parts))))


def _create_column(name: str, values: Any, index: pd.Index) -> Any:
    if hasattr(values, "to_arrow"):
        values = values.to_arrow()
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, Mapping):
        raise OgiveError(f"Column {quote_value(name)} is a dict. Give a list of values, or a DataFrame.")
    # pandas would turn a list of whole numbers with a gap into floats.
    has_missing = isinstance(values, list | tuple) and any(value is None for value in values)
    with translate_errors(f"column {quote_value(name)}", "one value for each row"):
        return pd.Series(values, index, object if has_missing else None, copy=True)
