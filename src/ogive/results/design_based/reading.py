"""Read the columns of a sampling design, and attach them to the fitted rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from ogive.errors import OgiveError
from ogive.numerics import Array, Integers
from ogive.numerics.partitions import InMemoryPartition
from ogive.results.data import FittedData
from ogive.tables import ReadOptions, Source, Table, Use
from ogive.tables.cases import Cases
from ogive.tables.columns import Column, Labels, format_cell, read_column
from ogive.tables.partitioned import Data, PartitionedSource
from ogive.tables.sampling import SamplingDesign, SamplingUnits
from ogive.tables.source import RawTable, Selection
from ogive.text import format_count, quote_value


class _CollectedSource(Source):
    """A partitioned table whose requested columns are loaded, as a cluster may span partitions."""

    def __init__(self, source: PartitionedSource) -> None:
        super().__init__(source.columns, ReadOptions())
        self._source = source

    def read_cells(self, selection: Selection) -> RawTable:
        tables = self._source.read({name: use for name, (_, use) in selection.items()}).collect(lambda x: x)
        notes = dict.fromkeys(note for table in tables for note in table.notes)
        frame = pd.concat([table.frame for table in tables if len(table.index)] or [tables[0].frame])
        return [frame[name] for name in selection], Table(frame.index, tuple(notes)), None


def read_sample(
    read_rows: Callable[[Data], FittedData],
    source: Data,
    design: SamplingDesign | None,
    validate: bool = True,
) -> FittedData:
    """Return the rows of `read_rows(source)` whose weight is above 0, with their units and weights.

    If `validate`, the design must allow a variance to be estimated.
    """
    if design is None:
        return read_rows(source)
    source = _CollectedSource(source) if isinstance(source, PartitionedSource) else source
    data = read_rows(source)
    [cases] = data.cases.collect(lambda cases: cases)
    uses = {name: Use("numbers" if name == design.weights else "labels") for name in design.columns.values()}
    series = source.read(uses).columns
    columns = {name: read_column(cells) for name, cells in series.items()}
    # With these columns, the fingerprint of the rows covers the design.
    selected = {name: column[cases.table_positions] for name, column in columns.items()}
    cases, weights = replace(cases, columns=selected | cases.columns), None
    if design.weights is not None:
        weights = _validate_weights(cases, design.weights, selected[design.weights])
        table_columns = {design.weights: series[design.weights], **cases.table.columns}  # for `predict`
        cases = replace(cases, table=replace(cases.table, columns=table_columns))
        cases, weights = cases.select_rows(weights > 0), _normalise_weights(weights[weights > 0])
    clusters, sizes = _number_clusters(design, cases, columns)
    units = SamplingUnits(clusters, sizes, weights)
    if validate and len(cases):
        _reject_single_clusters(design, cases, units, columns)
    return replace(data, cases=InMemoryPartition(replace(cases, units=units).apply_sampling_weights()))


def _validate_weights(cases: Cases, name: str, column: Column) -> Array:
    _reject_missing_values(cases, "sampling_weights", name, _encode_values(column, missing_only=True))
    weights = cases.to_numbers(column, name, dates=False)
    requirement = "holds sampling weights, so it must be finite and 0 or more"
    cases.reject_rows(~np.isfinite(weights) | (weights < 0), name, weights, requirement)
    if len(weights) and not weights.any():
        raise OgiveError(f"The sampling weight {quote_value(name)} is 0 in every complete row.")
    return weights


def _normalise_weights(weights: Array) -> Array:
    if not len(weights):
        return weights
    weights = weights / weights.max()  # so that their sum cannot overflow
    return weights / weights.mean()


def _encode_values(column: Column, missing_only: bool = False) -> Integers:
    """Return a code for each value, which is -1 if it is missing."""
    if isinstance(column, Labels):
        return column.codes
    return -np.isnan(column).astype(int) if missing_only else pd.factorize(column)[0]


def _reject_missing_values(cases: Cases, option: str, name: str, codes: Integers) -> None:
    if missing_count := int((codes < 0).sum()):
        raise OgiveError(
            f"{quote_value(name)}, the column of {option}=, is missing in "
            f"{format_count(missing_count, 'row')} that would be fitted, first in "
            f"{cases.locate_row(int(codes.argmin()))}. Fill it in, or remove the rows that are no part of "
            "the sample."
        )


def _number_clusters(
    design: SamplingDesign, cases: Cases, columns: dict[str, Column]
) -> tuple[Integers, Integers]:
    """Return each fitted row's cluster, and each stratum's number of clusters in the whole table."""
    row_count = len(cases.table.index)
    codes = {"clusters": np.arange(row_count), "strata": np.zeros(row_count, int)}
    for option in sorted(codes.keys() & design.columns.keys()):
        codes[option] = _encode_values(columns[name := design.columns[option]])
        _reject_missing_values(cases, option, name, codes[option][cases.table_positions])
    clusters, strata = codes.values()
    is_known, numbers = (clusters >= 0) & (strata >= 0), np.zeros(row_count, int)
    clusters, strata = (pd.factorize(each[is_known])[0] for each in (clusters, strata))
    keys, numbers[is_known] = np.unique(strata * row_count + clusters, return_inverse=True)
    return numbers[cases.table_positions], np.bincount(keys // max(row_count, 1))


def _reject_single_clusters(
    design: SamplingDesign, cases: Cases, units: SamplingUnits, columns: dict[str, Column]
) -> None:
    if design.clusters is not None and not np.ptp(units.clusters):
        raise OgiveError(
            f"The fitted rows are all in one cluster of {quote_value(design.clusters)}, but a design-based "
            "interval comes from the differences between clusters. For a result about this cluster alone, "
            "leave out clusters= (--clusters)."
        )
    strata = units.cluster_strata[units.clusters]
    if design.strata is None or not (is_single := units.stratum_sizes[strata] == 1).any():
        return
    label = format_cell(columns[design.strata], int(cases.table_positions[is_single.argmax()]))
    other_count = len(np.unique(strata[is_single])) - 1
    unit = "row" if design.clusters is None else f"cluster of {quote_value(design.clusters)}"
    raise OgiveError(
        f"The stratum {label} of {quote_value(design.strata)} has only one {unit}"
        + f" (as do {other_count:,} more)" * bool(other_count)
        + ", so its variance cannot be estimated. Merge it with a similar stratum. If the table was cut "
        "down to a subpopulation, fit the whole table, with a sampling weight of 0 in the other rows."
    )
