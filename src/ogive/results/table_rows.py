"""The rows of a table of means or effects: their maximum number, index and labels."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import pandas as pd

from ogive.errors import OgiveError
from ogive.results.estimand import Estimand
from ogive.results.frames import RowLabels
from ogive.results.result import Result
from ogive.tables.columns import format_label
from ogive.tables.dates import Day

OVERALL_LABEL = "Overall"  # the label of a table's only row
MAX_TABLE_VALUE_COUNT = 25_000_000  # a table's rows times its draws; a few copies are held in memory


def check_table_size(result: Result, row_count: int, estimand: Estimand | None = None) -> None:
    row_count *= math.prod(map(len, estimand.curve_labels.values())) if estimand else 1
    if row_count > (limit := MAX_TABLE_VALUE_COUNT // result.draw_count):
        raise OgiveError(
            f"The table would have {row_count:,} rows; with {result.draw_count:,} draws the limit is "
            f"{limit:,}. Choose some of the levels with values= or at=."
        )


def build_table_index(
    result: Result, names: list[str], keys: list[tuple[Any, ...]], estimand: Estimand | None = None
) -> pd.Index:
    """Build the index from `keys`. Each has a row for each curve of the `estimand`."""
    for name, labels in estimand.curve_labels.items() if estimand else ():
        names, keys = [*names, name], [(*key, value) for key in keys for value in labels]
    keys = [tuple(str(x) if isinstance(x, Day) else x for x in key) for key in keys]
    names = [f"{name} (set)" if name in names[:k] else name for k, name in enumerate(names)]
    if not names:
        return pd.Index(["all"], name="rows")
    index = pd.MultiIndex.from_tuples(keys, names=names)
    return index if len(names) > 1 else index.get_level_values(0)


def build_level_labels(
    result: Result, name: str, values: Iterable[object], sign: str = ""
) -> dict[str, tuple[str, str]]:
    """Return the `RowLabels` entry for `values` and, if `sign` is given, for their pairwise contrasts."""
    heading, labels = (
        result.labeller(name),
        {format_label(x): result.labeller.format_level(name, x) for x in values},
    )
    pairs = itertools.combinations(labels, 2) if sign else ()
    labels |= {f"{b} {sign} {a}": f"{labels[b]} vs {labels[a]}" for a, b in pairs}
    return {value: (heading, label) for value, label in labels.items()}


def build_outcome_labels(estimand: Estimand) -> RowLabels:
    """Return the labels of the rows that `build_table_index` adds."""
    curves = estimand.curve_labels.items()
    return {"rows": {"all": ("", OVERALL_LABEL)}} | {
        name: {format_label(value): label for value, label in labels.items()} for name, labels in curves
    }
