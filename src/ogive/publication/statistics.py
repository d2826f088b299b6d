"""Tests, scores, confusion matrices and power, as a table for a paper."""

import math
from collections.abc import Hashable

import pandas as pd

from ogive.publication.layout import Cell, Entry, ModelColumn, TableLayout, TableSection
from ogive.results.frames import format_statistics
from ogive.tables.columns import format_label
from ogive.text import format_estimate


def is_statistics_table(table: object) -> bool:
    if isinstance(table, pd.Series):
        return {"lower", "upper", "caption"} <= table.attrs.keys()
    return isinstance(table, pd.DataFrame) and "formats" in table.attrs


def build_statistics_layout(table: pd.DataFrame | pd.Series) -> TableLayout:
    """A Series holds scores, whose limits are in its `attrs`."""
    if isinstance(table, pd.Series):
        heading, extras = "Score (95% interval)", []
        cells = [_format_score(table, name) for name in table.index]
    else:
        (heading, texts), *extras = format_statistics(table)
        cells = list(map(Cell, texts))
    title = str(table.index.name or "").capitalize()
    labels = table.attrs.get("row_labels", {})
    entries = [
        Entry(
            TableSection.SLOPES,
            None,
            k,
            title,
            labels.get(key) or format_label(key),
            cell,
            extras=[texts[k] for _, texts in extras],
        )
        for k, (key, cell) in enumerate(zip(table.index, cells, strict=True))
    ]
    column = ModelColumn(heading, entries, [], extra_headings=[name for name, _ in extras])
    return TableLayout.from_columns({"": column}, [table.attrs["caption"]])


def _format_score(scores: pd.Series, name: Hashable) -> Cell:
    numbers = scores[name], scores.attrs["lower"][name], scores.attrs["upper"][name]
    return Cell("undefined") if math.isnan(numbers[0]) else Cell(*format_estimate(*numbers))
