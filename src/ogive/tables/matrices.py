"""Read one value of `matrices=`."""

import csv
import io
import os
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ogive.tables import ReadOptions, Source, Use, open_table
from ogive.tables.dialect import detect_encoding
from ogive.tables.file import File
from ogive.tables.opening import detect_format, open_file
from ogive.tables.relations import (
    LabelledMatrix,
    MatrixError,
    Relation,
    find_parent_columns,
    format_labels,
    read_newick,
    read_pairs,
    read_pedigree,
    validate_labels,
)
from ogive.text import format_count, format_list, quote_value

MAX_DENSE_LABELS = 20_000  # a dense matrix then takes 3.2 GB
# The prefix and first number of the names that pandas and R give to an axis without labels.
_COUNTERS = ("", 0), ("V", 1), ("X", 1), ("", 1)


def read_relation(value: Any) -> Relation:
    if isinstance(value, tuple) and len(value) == 2 and getattr(value[0], "ndim", 0) == 2:
        if not np.iterable(value[1]):
            raise MatrixError("has no labels. In (matrix, labels), give a list with one for each row.")
        matrix, labels = value[0], format_labels(value[1])
        if matrix.shape != (len(labels),) * 2:
            _require_square(*matrix.shape)
            raise MatrixError(f"has {matrix.shape[0]:,} rows, but {format_count(len(labels), 'label')}.")
        return _label_matrix(matrix if sparse.issparse(matrix) else _convert_cells(matrix), labels, labels)
    if isinstance(value, np.ndarray) or sparse.issparse(value):
        raise MatrixError("has no labels. Give a DataFrame whose index holds them, or (matrix, labels).")
    if isinstance(value, list) and all(isinstance(pair, tuple) and len(pair) == 2 for pair in value):
        return read_pairs(pd.DataFrame(value, columns=["", ""], dtype=object))
    if isinstance(value, str) and value.lstrip().startswith("(") and value.rstrip().endswith(";"):
        return read_newick(value)
    if isinstance(value, str | os.PathLike):
        if (kind := detect_format(file := File.from_path(value))) == "text":
            return _read_text(file)
        value = open_file(file, ReadOptions(header=1 if kind == "workbook" else None))
    return _read_frame(value if isinstance(value, pd.DataFrame) else _load_frame(open_table(value)))


def _load_frame(source: Source) -> pd.DataFrame:
    selection = {str(k): (k, Use("verbatim")) for k in range(len(source.names))}
    return source.convert_cells(selection, source.read_cells(selection)).frame.set_axis(source.names, axis=1)


def _read_text(file: File) -> Relation:
    """Stream the rows. The reader of tables would hold a string for each of up to 400 million cells."""
    encoding = detect_encoding(file.map_bytes())
    with io.TextIOWrapper(file.open(), encoding, errors="replace", newline="") as stream:
        lines = filter(None, (line.strip(" \r\n") for line in stream))
        if re.match(r"(\[[^\]]*\]\s*)?\(", first := next(lines, "")):
            return read_newick("".join([first, *lines]))
        if first.upper().startswith("#NEXUS"):
            raise MatrixError("is a NEXUS file. Save the tree as Newick, as ape::write.tree does.")
        unquoted = re.sub('"[^"]*"', "", first)
        delimiter = next((mark for mark in "\t;," if mark in unquoted), " ")
        rows = csv.reader(chain([first], lines), delimiter=delimiter, skipinitialspace=True)
        try:
            return _read_rows(next(rows), rows, has_decimal_comma=delimiter != ",")
        except csv.Error as error:
            raise MatrixError(f"cannot be read as delimited text: {error}.") from None


def _read_rows(header: list[str], rows: Iterator[list[str]], has_decimal_comma: bool) -> Relation:
    names, first = format_labels(header), next(rows, [])
    names = [""] * (len(first) == len(names) + 1) + names  # R's write.table has no cell above the row names

    def check_width(number: int, row: list[str]) -> list[str]:
        if len(row) != len(names):
            raise MatrixError(f"has {format_count(len(row), 'cell')} in row {number}, not {len(names):,}.")
        return row

    rows = (check_width(number, row) for number, row in enumerate(chain([first], rows), 1))
    if len(names) <= 3 or find_parent_columns(names):
        return _read_frame(pd.DataFrame(rows, columns=names))
    if len(names) > MAX_DENSE_LABELS + 1:
        raise MatrixError(
            f"has {len(names):,} columns; the limit for a square table is {MAX_DENSE_LABELS:,}. Give a "
            "pedigree, a tree or a list of pairs."
        )
    values, first_cells = np.zeros((len(names), len(names))), list[str]()
    for index, row in enumerate(rows):
        first_cells.append(row[0])
        if index < len(values):
            numbers = _convert_cells([x.replace(",", ".") for x in row[1:]] if has_decimal_comma else row[1:])
            values[index, 1:][numbers != 0] = numbers[numbers != 0]  # untouched pages take no memory
    if len(first_cells) == len(names) and names[0]:
        values[:, 0] = _convert_cells([cell.replace(",", ".") for cell in first_cells])
        return _label_matrix(values, names, names)
    _require_square(len(first_cells), len(names) - 1)
    return _label_matrix(values[:-1, 1:], format_labels(first_cells), names[1:])


def _read_frame(frame: pd.DataFrame) -> Relation:
    names = format_labels(frame.columns.tolist())
    if find_parent_columns(names):
        return read_pedigree(frame, names)
    named = [k for k, name in enumerate(names) if name]
    if len(named) == 2 and len(frame) > 2:
        return read_pairs(frame.iloc[:, named])
    if len(names) == len(frame) + 1 and (isinstance(frame.index, pd.RangeIndex) or not names[0]):
        position = len(frame) if names[-1] == "__index_level_0__" else 0  # as pandas writes Parquet
        kept = slice(None, -1) if position else slice(1, None)
        frame, names = frame.iloc[:, kept].set_axis(frame.iloc[:, position].tolist()), names[kept]
    _require_square(*frame.shape)
    if len(frame) and all(isinstance(x, pd.SparseDtype) for x in frame.dtypes):
        values = _convert_sparse_frame(frame)
    else:
        values = _convert_cells(frame.to_numpy())
    return _label_matrix(values, format_labels(frame.index.tolist()), names)


def _convert_sparse_frame(frame: pd.DataFrame) -> Any:
    """`DataFrame.sparse.from_spmatrix` marks the zeros of a float matrix as missing."""
    if not all(pd.isna(x.fill_value) or x.fill_value == 0 for x in set(frame.dtypes)):
        return _convert_cells(frame.to_numpy())
    columns: list[Any] = [column.array for _, column in frame.items()]
    starts = np.cumsum([0, *(len(x.sp_values) for x in columns)])
    entries = (
        np.concatenate([x.sp_values for x in columns]),
        np.concatenate([x.sp_index.indices for x in columns]),
    )
    return sparse.csc_array((*entries, starts), frame.shape)


def _require_square(row_count: int, column_count: int) -> None:
    if row_count != column_count:
        advice = " A pedigree needs the columns id, sire and dam, and a list of neighbours two columns."
        raise MatrixError(
            f"is not square: it has {format_count(row_count, 'row')} and "
            f"{format_count(column_count, 'column')}.{advice * (column_count <= 4)}"
        )


def _convert_cells(cells: Any) -> np.ndarray:
    """Return floats, with NaN for any cell that is not a number."""
    try:
        return np.asarray(cells, float)
    except TypeError, ValueError:
        texts = pd.Series(np.ravel(cells)).astype(str).str.upper().replace({"TRUE": "1", "FALSE": "0"})
        numbers = pd.to_numeric(texts.str.replace(",", "."), errors="coerce")
        return numbers.to_numpy(float).reshape(np.shape(cells))


def _label_matrix(values: Any, rows: Sequence[str], columns: Sequence[str]) -> LabelledMatrix:
    """Return the matrix with its columns in the order of its rows."""
    if sparse.issparse(values):
        values = sparse.csr_array(values, dtype=float, copy=True)
        values.sum_duplicates()
        values.eliminate_zeros()
    labels, order = _match_columns(validate_labels(rows), validate_labels(columns))
    values = values if order is None else values[:, order]
    if len(invalid := np.flatnonzero(~np.isfinite(values.sum(axis=1)))):
        row = values[invalid[0]]
        column = np.argmin(np.isfinite(row.toarray() if sparse.issparse(row) else row))
        raise MatrixError(
            f"has a missing, infinite or non-numeric value in row {quote_value(labels[invalid[0]])}, column "
            f"{quote_value(labels[column])}."
        )
    return LabelledMatrix(labels, values)


def _match_columns(rows: tuple[str, ...], columns: tuple[str, ...]) -> tuple[tuple[str, ...], Any]:
    """Return the labels, and the index of each one's column, or None if the columns are in order."""
    keys = [list(map(mangle_label, labels)) for labels in (rows, columns)]
    if rows == columns or (set(rows) != set(columns) and keys[0] == keys[1]):
        return rows, None
    for row_keys, column_keys in (rows, columns), keys:
        if set(row_keys) == set(column_keys) and len(set(row_keys)) == len(rows):
            return rows, pd.Index(column_keys).get_indexer(pd.Index(row_keys))
    for prefix, start in _COUNTERS:
        counter = tuple(f"{prefix}{k + start}" for k in range(len(rows)))
        if counter in (rows, columns):
            return columns if rows == counter else rows, None
    only_rows, only_columns = (
        format_list(map(quote_value, sorted(set(a) - set(b))), max_items=3)
        for a, b in ((rows, columns), (columns, rows))
    )
    raise MatrixError(
        f"has different labels on its two axes: {only_rows} only in the rows, and {only_columns} only in the "
        "columns."
    )


def mangle_label(label: str) -> str:
    """Return a key that ignores what R's make.names changes, and the underscores of Newick files."""
    key = re.sub(r"[\W_]", ".", label)
    return re.sub(r"^X(?=[\d.])", "", key).lstrip("0") or "0"
