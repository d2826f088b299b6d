"""Read a table that has a row for each study as one that has a row for each arm."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ogive.errors import OgiveError
from ogive.tables.memory import DictSource
from ogive.tables.partitioned import Data
from ogive.tables.source import RawTable, Selection, Source
from ogive.tables.table import ColumnRequest, Table, Use, find_column, fold_case
from ogive.text import quote_value

ARM, STUDY = "arm", "study"
ARM_VALUES = (1, 0)  # treated and control, in the order of each pair of columns


class ArmSource(Source):
    """Each row of `source` twice. It adds `ARM`, a column for each pair, and `STUDY` if there is none."""

    def __init__(self, source: Data, pairs: Mapping[str, Sequence[str]]) -> None:
        if not isinstance(source, Source):
            raise OgiveError("arms= (--arms) needs a single file or table, not a partitioned one.")
        _validate_pairs(pairs, source)
        self._source, self._pairs, self.notes = source, dict(pairs), source.notes
        self._generated = [ARM, *[STUDY] * (STUDY not in map(fold_case, [*source.names, *pairs]))]
        super().__init__(
            [*source.names, *pairs, *self._generated], source.options, source.origin, source.path
        )

    def read_cells(self, selection: Selection) -> RawTable:
        raise NotImplementedError("`read` joins columns that are already converted.")

    def read(self, columns: ColumnRequest) -> Table:
        requests = {
            name: (self.names[index], use) for name, (index, use) in self.select_columns(columns).items()
        }
        treated, control = (self._read_arm(arm, requests) for arm in range(2))
        order = np.arange(2 * len(treated.index)).reshape(2, -1).T.ravel()
        stacked = {
            name: pd.concat([treated.columns[name], control.columns[name]], ignore_index=True).iloc[order]
            for name in requests
        }
        notes = tuple(dict.fromkeys(treated.notes + control.notes))
        return replace(treated, index=treated.index.repeat(2), columns=stacked, notes=notes)

    def _read_arm(self, arm: int, requests: Mapping[str, tuple[str, Use]]) -> Table:
        origins = {name: pair[arm] for name, pair in self._pairs.items()}
        stored = {
            name: (origins.get(column, column), use)
            for name, (column, use) in requests.items()
            if column not in self._generated
        }
        # A source counts its rows only if a column is read.
        table = self._source.read(dict(stored.values()) or list(origins.values()))
        row_count = len(table.index)
        values = {ARM: np.full(row_count, ARM_VALUES[arm]), STUDY: np.arange(1, row_count + 1)}
        generated = DictSource(values, self.options).read(
            {name: use for name, (_, use) in requests.items() if name not in stored}
        )
        columns = {name: table.columns[column] for name, (column, _) in stored.items()}
        return replace(table, columns=columns | dict(generated.columns))


def _validate_pairs(pairs: object, source: Source) -> None:
    if not (
        isinstance(pairs, Mapping)
        and pairs
        and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs.values())
        and all(isinstance(text, str) and text for name, pair in pairs.items() for text in (name, *pair))
    ):
        raise OgiveError(
            "arms= names each new column, and then its columns for the treated and the control arm, as in "
            "{'events': ('tpos', 'cpos')} (--arms events=tpos,cpos)."
        )
    existing = set(map(fold_case, source.names))
    for name in ARM, *pairs:
        if fold_case(name) in existing:
            raise OgiveError(
                f"arms= (--arms) would add a second column called {quote_value(name)}. Rename one."
            )
        existing.add(fold_case(name))
    for name, pair in pairs.items():
        if len({find_column(column, source.names, source.origin) for column in pair}) < 2:
            raise OgiveError(f"In arms= (--arms), {quote_value(name)} has the same column for both arms.")
