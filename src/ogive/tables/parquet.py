"""Parquet files, whole or a few row groups at a time."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from ogive.tables.file import File
from ogive.tables.options import ReadOptions
from ogive.tables.source import RawTable, Selection, Source
from ogive.tables.table import ColumnRequest, Table, translate_errors

PARTITION_ROWS = 1_000_000  # a task reads row groups of about this many rows
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


class ParquetSource(Source):
    """Only the requested columns are read. `constants` are columns that the directories' names give."""

    def __init__(self, file: File, options: ReadOptions, constants: Mapping[str, str | None]) -> None:
        with translate_errors(file.name, "Parquet"), file.open() as stream:
            metadata = pyarrow.parquet.read_metadata(stream)
            schema = metadata.schema.to_arrow_schema()
            pandas_columns = (schema.pandas_metadata or {}).get("columns", [])
        self._file, self.constants = file, constants
        stored = [name for name in schema.names if not _PANDAS_INDEX.fullmatch(name)]
        super().__init__(list(dict.fromkeys([*stored, *constants])), options, file.name, file.path)
        groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
        self._row_offsets = [0, *itertools.accumulate(group.num_rows for group in groups)]
        # The order of a categorical survives only in the dictionary pages of a text column.
        chunks = (group.column(k) for group in groups if group.num_rows for k in range(group.num_columns))
        plain = {chunk.path_in_schema for chunk in chunks if not chunk.has_dictionary_page}
        dictionaries = {field.name for field in schema if pa.types.is_dictionary(field.type)}
        self._was_ordered = {  # for each column whose categories Arrow cannot restore
            column["field_name"]: (column.get("metadata") or {}).get("ordered")
            for column in pandas_columns
            if column["pandas_type"] == "categorical" and column["field_name"] not in dictionaries
        } | dict.fromkeys(dictionaries & plain, True)

    def plan_partitions(self) -> list[list[int]]:
        """Return the non-empty row groups, in one list for each task."""
        groups = [k for k, (start, end) in enumerate(itertools.pairwise(self._row_offsets)) if end > start]
        partitions = itertools.groupby(groups, lambda k: self._row_offsets[k] // PARTITION_ROWS)
        return [list(row_groups) for _, row_groups in partitions]

    def read_cells(self, selection: Selection) -> RawTable:
        with translate_errors(self.origin, "Parquet"), self._file.open() as stream:
            table = pyarrow.parquet.ParquetFile(stream).read(self._list_stored(selection))
        return self._build_raw_table(table, 0, selection)

    def read_batches(self, columns: ColumnRequest, row_groups: list[int], rows: int) -> Iterator[Table]:
        selection, first = self.select_columns(columns), self._row_offsets[row_groups[0]]
        with translate_errors(self.origin, "Parquet"), self._file.open() as stream:
            file = pyarrow.parquet.ParquetFile(stream)
            for batch in file.iter_batches(rows, row_groups, self._list_stored(selection), use_threads=False):
                yield self.convert_cells(selection, self._build_raw_table(batch, first, selection))
                first += batch.num_rows

    def _list_stored(self, selection: Selection) -> list[str]:
        return list({self.names[index] for index, _ in selection.values()} - self.constants.keys())

    def _build_raw_table(self, table: pa.Table, first: int, selection: Selection) -> RawTable:
        columns, lost_order = [], set()
        for name, (index, use) in selection.items():
            if (stored := self.names[index]) in self.constants:
                text = self.constants[stored]
                integer = text and use.kind != "labels" and re.fullmatch(r"-?\d{1,15}", text)
                columns.append(pa.repeat(int(integer[0]) if integer else text, table.num_rows))
                continue
            column = table[stored]
            if stored in self._was_ordered:
                column = column.cast(getattr(column.type, "value_type", column.type))
                column = column.to_pandas(integer_object_nulls=True).astype("category")
                if self._was_ordered[stored]:
                    lost_order.add(name)
            columns.append(column)
        index = pd.RangeIndex(first, first + table.num_rows)
        rows = replace(self.number_rows(self._row_offsets[-1]), index=index, lost_order=frozenset(lost_order))
        return columns, rows, None
