"""The positions of the fitted rows in their table."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ogive.design.design import Block
from ogive.numerics import Integers
from ogive.results.result import Result


class RowLocations(NamedTuple):
    """It describes one partition, or the whole table."""

    index: pd.Index  # of all the rows
    fitted: Integers
    predicted: Integers  # the rows that `predict` returns: all except those of weight 0

    @classmethod
    def from_result(cls, result: Result) -> RowLocations:
        indexes, fitted, predicted = zip(*locate_rows(result), strict=True)
        starts = np.cumsum([0, *map(len, indexes[:-1])])
        positions = (
            np.concatenate(list(map(np.add, parts, starts, strict=True))) for parts in (fitted, predicted)
        )
        return cls(indexes[0].append(list(indexes[1:])), *positions)


def locate_rows(result: Result) -> list[RowLocations]:
    """Return the locations in each partition."""
    weights = result.design.weights

    def locate_block(block: Block) -> RowLocations:
        assert block.cases is not None
        table = block.cases.table
        is_empty = (
            table.columns[weights].isin([0]).to_numpy() if weights else np.zeros(len(table.index), bool)
        )
        return RowLocations(table.index, block.cases.table_positions, np.flatnonzero(~is_empty))

    return result.build_blocks().collect(locate_block)


def list_fitted_clusters(result: Result) -> Integers:
    """Return each fitted row's index among the clusters of the sampling design that have such rows."""
    [cases] = result.build_blocks().collect(lambda block: block.cases)
    assert cases is not None and cases.units is not None
    return np.unique(cases.units.clusters, return_inverse=True)[1]
