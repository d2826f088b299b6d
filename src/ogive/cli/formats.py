"""Render a list of result sections as plain text, CSV or JSON."""

import io
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from ogive.cli.options import OutputFormat
from ogive.cli.screen import Screen
from ogive.text import escape_spreadsheet_cell


@dataclass(frozen=True)
class Section:
    """One result.

    Attributes:
        name: The table's key in JSON.
        table: The values, with a named index.
        caption: An explanation of `table`.
        render: Adds the result to a `Screen`.
        fields: Additional top-level JSON fields.
        by_name: Whether the JSON rows are an object keyed by the index, rather than a list.
    """

    name: str
    table: pd.DataFrame | None
    caption: str
    render: Callable[[Screen], None]
    fields: dict[str, Any] = field(default_factory=dict)
    by_name: bool = False


def render_sections(
    page: Sequence[Section], format: OutputFormat, notes: Sequence[str], screen: Screen | None = None
) -> str:
    if format == "csv":
        return _render_csv(flatten_index(page[-1].table))
    if format == "json":
        return _render_json(page, notes)
    screen = screen or Screen.from_terminal()
    for section in page:
        section.render(screen)
    return str(screen)


def flatten_index(table: pd.DataFrame) -> pd.DataFrame:
    """Convert the index to columns. A level whose name collides with a column gets the suffix "_"."""
    names = list(table.columns)
    for name in table.index.names:
        while name in names:
            name += "_"
        names.append(name)
    return pd.DataFrame(table).rename_axis(index=names[table.shape[1] :], columns=None).reset_index()


def _render_csv(table: pd.DataFrame) -> str:
    cells = {
        escape_spreadsheet_cell(name): column
        if column.dtype.kind in "biuf"
        else column.map(escape_spreadsheet_cell, na_action="ignore")
        for name, column in table.items()
    }
    # pyarrow writes numbers ten times as fast as pandas does, but would quote every name in the header.
    body, header = io.BytesIO(), pd.DataFrame(columns=list(cells)).to_csv(index=False, lineterminator="\n")
    pyarrow.csv.write_csv(pa.table(cells), body, pyarrow.csv.WriteOptions(include_header=False))
    return header + body.getvalue().decode()


def _render_json(page: Sequence[Section], notes: Sequence[str]) -> str:
    document: dict[str, Any] = {}
    for section in page:
        document |= section.fields
        if section.table is not None and section.by_name:
            document[section.name] = dict(zip(section.table.index, _to_records(section.table), strict=True))
        elif section.table is not None:
            document[section.name] = _to_records(flatten_index(section.table))
    document["captions"] = {section.name: section.caption for section in page if section.caption}
    return json.dumps(document | {"notes": list(notes)}, allow_nan=False, default=str) + "\n"


def _to_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """JSON has no NaN or infinity, so they are null."""
    columns = [
        column.astype(object).where(np.isfinite(column) if column.dtype == float else column.notna(), None)
        for _, column in table.items()
    ]
    names = list(table.columns)
    return [dict(zip(names, row, strict=True)) for row in zip(*map(list, columns), strict=True)]
