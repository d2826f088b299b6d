"""Typed columns of any library as one of five kinds: numbers, booleans, text, categoricals, datetimes."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ogive.errors import OgiveError
from ogive.tables.columns import format_label
from ogive.text import quote_value

# With a gap, these would become objects, or floats that lose the digits of a long identifier.
_NULLABLE = {pa.bool_(): pd.BooleanDtype(), pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


def from_pandas(name: str, column: pd.Series) -> pd.Series:
    dtype = column.dtype
    if isinstance(dtype, pd.ArrowDtype):
        return from_arrow(name, pa.array(column.array))
    if isinstance(dtype, pd.SparseDtype):
        return from_pandas(name, column.sparse.to_dense())
    if dtype.kind in "biufM" or isinstance(dtype, pd.CategoricalDtype | pd.StringDtype):
        return column
    if isinstance(dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if isinstance(dtype, pd.IntervalDtype):
        return column.astype("category")
    if pd.api.types.infer_dtype(column.values) == "string":
        return column
    values = column.dropna()
    kind = pd.api.types.infer_dtype(values)
    if kind == "boolean":
        return column.where(column.notna(), None).astype("boolean")
    if kind in ("empty", "integer", "floating", "mixed-integer-float", "decimal"):
        numbers = column.where(column.notna(), np.nan).astype(float)
        if kind == "floating" or not (numbers.abs() >= 2**53).any():
            return numbers
    if kind == "complex" or any(map(pd.api.types.is_list_like, values)):
        content = "complex numbers" if kind == "complex" else "lists or records"
        raise OgiveError(f"Column {quote_value(name)} holds {content}. Convert it to plain numbers or text.")
    # As text, a time keeps the day of its own clock, whatever the other rows' zones.
    return pd.Series(list(map(_format_value, column)), dtype=object).where(column.notna().to_numpy())


def from_arrow(name: str, column: pa.Array | pa.ChunkedArray) -> pd.Series:
    kind = column.type
    if pa.types.is_dictionary(kind):
        values = pa.large_string() if kind.value_type == pa.string_view() else kind.value_type
        column = column.cast(pa.dictionary(pa.int32(), values, kind.ordered))
    series = column.to_pandas(date_as_object=False, types_mapper=_NULLABLE.get if column.null_count else None)
    if isinstance(series.dtype, np.dtype) and not np.asarray(series.array).flags.writeable:
        # A view of Arrow's memory, which can be a NumPy array that the caller may still write to.
        series = series.copy()
    return from_pandas(name, series)


def mask_missing(column: pd.Series, spellings: Any) -> pd.Series:
    """Return the column with the user's spellings of a missing value, such as -999, made missing."""
    if not spellings or column.dtype.kind in "bM":
        return column
    numbers = pd.to_numeric(pd.Series(spellings, dtype=object), errors="coerce").dropna().tolist()
    return column.mask(column.isin(numbers if column.dtype.kind in "iuf" else [*spellings, *numbers]))


def _format_value(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else format_label(value)
