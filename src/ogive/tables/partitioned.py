"""Tables in partitions, on Dask: a Dask DataFrame, or a directory or glob of Parquet or CSV files."""

import os
import pickle
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
lazy import cloudpickle
lazy import dask.dataframe

from ogive import progress
from ogive.errors import OgiveError
from ogive.numerics.partitions import InMemoryPartition, Partitions
from ogive.numerics.threads import configure_numerics, run_serially, split_range
from ogive.tables.cluster import check_workers, compute_tasks, import_dask
from ogive.tables.directories import PARQUET_SUFFIXES, list_files, parse_partition_keys
from ogive.tables.file import File
from ogive.tables.opening import open_table
from ogive.tables.options import ReadOptions
from ogive.tables.source import Source
from ogive.tables.table import ColumnRequest, Table, find_column
from ogive.tables.table_list import TableList, locate_table_errors
from ogive.text import escape_controls, format_count
lazy from ogive.tables.parquet import ParquetSource

CHUNK_ROWS = 125_000  # in memory at once on each thread

type PieceReader = Callable[[int, Any], Iterable[Table]]  # takes a piece's number and the piece


class FilePiece(NamedTuple):
    """The part of a directory that one task reads."""

    path: Path
    row_groups: list[int] | None = None  # of a Parquet file; any other is read whole
    constants: Mapping[str, str | None] = frozendict()


@dataclass(frozen=True)
class DaskPartitions(Partitions[Any]):
    """Each pass rereads every piece and applies the `steps` to it, so no piece stays in memory."""

    pieces: Sequence[Any]  # each a delayed frame of Dask's, or a `FilePiece`
    read: PieceReader
    steps: tuple[Callable[[Any], Any], ...] = ()
    versions: list[object] = field(default_factory=list)  # of the pieces, as the first pass found them

    def map(self, function: Callable[[Any], Any]) -> DaskPartitions:
        return replace(self, steps=(*self.steps, function))

    def __reduce__(self) -> tuple[Any, ...]:
        # Plain pickle cannot hold the steps. cloudpickle comes with Dask.
        return _unpickle_partitions, (cloudpickle.dumps((self.pieces, self.read, self.steps, self.versions)),)

    def to_delayed(self) -> list[Any]:
        """Return a delayed task for each whole partition."""
        return self._create_tasks(_process_partition)

    def collect(self, function: Callable[[Any], Any]) -> list[Any]:
        """Partitions go through the steps in chunks, which keeps memory small and caches warm."""
        tasks = self.map(function)._create_tasks(_process_chunks)
        versions, results = zip(*compute_tasks(tasks), strict=True)
        self.versions[:] = self.versions or versions
        if list(versions) != self.versions:
            raise OgiveError(
                "The table has changed since it was first read for this fit. Fit the model again."
            )
        return [result for chunks in results for result in chunks]

    def _create_tasks(self, run: Callable[..., Any]) -> list[Any]:
        task = import_dask().delayed(partial(run, self.read, self.steps), name="ogive", traverse=False)
        return [task(number, piece) for number, piece in enumerate(self.pieces)]


def _unpickle_partitions(fields: bytes) -> DaskPartitions:
    return DaskPartitions(*pickle.loads(fields))


def _process_partition(read: PieceReader, steps: Sequence[Any], number: int, piece: Any) -> Any:
    tables = list(read(number, piece))
    return _apply_steps(steps, tables[0].replace_rows(pd.concat(table.frame for table in tables)))


def _process_chunks(read: PieceReader, steps: Sequence[Any], number: int, piece: Any) -> Any:
    results = [
        _apply_steps(steps, table.replace_rows(table.frame.iloc[rows]))
        for table in read(number, piece)
        for rows in split_range(len(table.index), CHUNK_ROWS)
    ]
    if isinstance(piece, pd.DataFrame):  # a sum, since Dask may order the rows anew
        return (len(piece), int(pd.util.hash_pandas_object(piece, index=False).sum())), results
    status = piece.path.stat()
    return (status.st_size, status.st_mtime_ns), results


def _apply_steps(steps: Sequence[Callable[[Any], Any]], value: Any) -> Any:
    with configure_numerics(), run_serially():
        for step in steps:
            value = step(value)
    return value


@dataclass(frozen=True)
class PartitionedSource:
    """A Dask `frame`, or else the `pieces` of a directory."""

    columns: list[str]
    options: ReadOptions
    frame: Any = None
    pieces: Sequence[FilePiece] = ()

    def read(self, columns: ColumnRequest) -> DaskPartitions:
        positions = sorted({find_column(name, self.columns) for name in columns})
        check_workers()
        pieces = self.pieces or self.frame.iloc[:, positions].to_delayed()
        progress.set_stage(f"Reading {format_count(len(pieces), 'partition')}")
        return DaskPartitions(pieces, partial(_read_piece, self.options, columns))

    def build_lazy_frame(self, frames: DaskPartitions, empty: pd.DataFrame) -> Any:
        """Return a Dask frame. If the source is one too, they align row by row, whatever the index."""
        if self.frame is None:
            return dask.dataframe.from_delayed(frames.to_delayed(), empty, verify_meta=False)

        def compute(rows: pd.DataFrame, partition_info: Any = None) -> pd.DataFrame:
            return _process_partition(read, steps, partition_info["number"], rows)

        read, steps = frames.read, frames.steps
        return self.frame.map_partitions(compute, meta=empty.set_axis(self.frame._meta.index[:0]))


Data = Source | PartitionedSource


def open_data(data: Any, options: ReadOptions = ReadOptions()) -> Data:  # noqa: B008 (frozen)
    """Return the source for any table, whole or partitioned."""
    if isinstance(data, PartitionedSource):
        return data
    if isinstance(data, list | tuple) and data:
        return _open_table_list(data, options)
    if "dask.dataframe" in sys.modules and isinstance(data, sys.modules["dask.dataframe"].DataFrame):
        return PartitionedSource(open_table(data._meta).columns, options, data)
    if not (isinstance(data, str | os.PathLike) and (files := list_files(data))):
        return open_table(data, options)
    import_dask()
    if any(file.suffix.lower() not in PARQUET_SUFFIXES for file in files):
        columns = open_table(files[0], options).columns
        return PartitionedSource(columns, options, pieces=[FilePiece(file) for file in files])
    sources = {
        file: ParquetSource(File(str(file), file), options, parse_partition_keys(file, data))
        for file in files
    }
    pieces = [
        FilePiece(file, run, each.constants)
        for file, each in sources.items()
        for run in each.plan_partitions()
    ]
    if not pieces:
        raise OgiveError(f"There are no rows in {escape_controls(data)}.")
    return PartitionedSource(sources[files[0]].columns, options, pieces=pieces)


def _open_table_list(tables: Sequence[Any], options: ReadOptions) -> Data:
    if isinstance(tables[0], Mapping) and not any(map(pd.api.types.is_list_like, tables[0].values())):
        raise OgiveError("A list as data holds imputed tables, not rows. For rows, pass pd.DataFrame(rows).")
    sources = []
    for index, table in enumerate(tables):
        with locate_table_errors(index):
            if isinstance(source := open_data(table, options), PartitionedSource | TableList):
                raise OgiveError("Each imputed table must be one file, or one table in memory.")
        sources.append(source)
    return TableList(sources) if sources[1:] else sources[0]


def read_partitions(source: Data, columns: ColumnRequest) -> Partitions[Table]:
    return (
        source.read(columns)
        if isinstance(source, PartitionedSource)
        else InMemoryPartition(source.read(columns))
    )


def list_paths(source: Data) -> tuple[str, ...]:
    """The files behind a source."""
    if isinstance(source, TableList):
        return tuple(dict.fromkeys(path for each in source.sources for path in list_paths(each)))
    paths = (
        [piece.path for piece in source.pieces] if isinstance(source, PartitionedSource) else [source.path]
    )
    return tuple(map(str, dict.fromkeys(filter(None, paths))))


def _read_piece(options: ReadOptions, columns: ColumnRequest, number: int, piece: Any) -> Iterable[Table]:
    is_frame = isinstance(piece, pd.DataFrame)
    origin = f"partition {number}" if is_frame else str(piece.path)
    try:
        if is_frame or piece.row_groups is None:
            yield replace(open_table(piece if is_frame else piece.path, options).read(columns), origin=origin)
        else:
            source = ParquetSource(File(origin, piece.path), options, piece.constants)
            yield from source.read_batches(columns, piece.row_groups, CHUNK_ROWS)
    except OgiveError as error:
        raise OgiveError(f"In {escape_controls(origin)}: {error}") from None
