"""A table for a paper, in each format."""

import io
import re
import textwrap
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape
from tabulate import SEPARATING_LINE, tabulate

from ogive.errors import OgiveError
from ogive.publication.latex import LatexEscaper
from ogive.publication.layout import Cell, TableLayout
from ogive.results.printout import LINE_WIDTH
from ogive.text import escape_spreadsheet_cell
lazy from ogive.publication.word import add_table

# Inline markup; a list marker or a rule at the start; and what GitHub would turn into a link or an emoji.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|&$~#@^]|^[-+]|(?<=www)\.|:(?=[\w/+-])")
_MARKDOWN_LIST_NUMBER = re.compile(r"^\d+(?=[.)](\s|$))")

_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=select_autoescape(),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def _import_extra(module: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise OgiveError(
            f'{purpose} needs an extra. In ogive\'s folder, run: pip install ".[paper]"'
        ) from None


def _tabulate_rows(rows: list[list[str]], headings: list[str], style: str) -> str:
    alignment = ["left", *["right"] * (len(headings) - 1)]
    return tabulate(
        rows, headings, style, colalign=alignment, disable_numparse=True, preserve_whitespace=True
    )


def render_text(layout: TableLayout) -> str:
    layout = layout.expand_columns()
    headings = ["", *map("\n".join, zip(layout.models, layout.scales, strict=True))]
    rows: list[Any] = []
    for row in layout.rows:
        rows += [SEPARATING_LINE] * (row.is_heading and row.has_top_rule)
        rows.append(["  " * bool(row.heading) + row.label, *map(str, row.cells)])
    notes = (textwrap.fill(note, LINE_WIDTH, break_on_hyphens=False) for note in layout.footnotes)
    return "\n".join([_tabulate_rows(rows, headings, "simple"), "", *notes])


def _escape_markdown(text: object) -> str:
    escaped = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", str(text).strip())  # leading spaces would start a code block
    return _MARKDOWN_LIST_NUMBER.sub(r"\g<0>\\", escaped)


def _join_heading(model: str, heading: str) -> str:
    return f"{model}: {heading}" if model else heading


def render_markdown(layout: TableLayout) -> str:
    layout = layout.expand_columns()
    headings = ["", *map(_escape_markdown, map(_join_heading, layout.models, layout.scales, strict=True))]
    rows = []
    for row in layout.rows:
        # A cell holds no user text, and its minus sign is no list marker.
        texts = ["&emsp;" * bool(row.heading) + _escape_markdown(row.label), *map(str, row.cells)]
        rows.append([f"**{text}**" if row.is_heading and text else text for text in texts])
    table = _tabulate_rows(rows, headings, "pipe")
    return "\n\n".join([table, *map(_escape_markdown, layout.footnotes)]) + "\n"


def render_csv(layout: TableLayout) -> bytes:
    """Each number has its own cell. The byte order mark tells Excel that the file is UTF-8."""
    headings = ["Term", "Level"]
    for model, scale in zip(layout.models, layout.scales, strict=True):
        headings += [f"{model}: {scale}", f"{model}: lower", f"{model}: upper"]
    # A CSV file has one header, so the estimates under a second heading get columns of their own.
    second_heading = next((row.cells for row in layout.rows if row.is_heading), [])
    indices = [index for index, cell in enumerate(second_heading) if cell.text]
    for index in indices:
        model, scale = layout.models[index], second_heading[index].text
        headings += [f"{model}: {scale}", f"{model}: estimate lower", f"{model}: estimate upper"]
    extra_columns = list(_list_extra_csv_columns(layout))
    headings += [heading for heading, _ in extra_columns]
    rows, is_moved = [], False
    for row_index, row in enumerate(layout.rows):
        is_moved = row.is_heading or (is_moved and not row.has_top_rule)
        if row.is_heading or not any(map(str, row.cells)):
            continue
        cells = row.cells + [Cell()] * len(indices)
        if is_moved:
            cells = [Cell()] * len(row.cells) + [row.cells[index] for index in indices]
        numbers = [text.replace(",", "") for cell in cells for text in cell]
        numbers += [values[row_index] for _, values in extra_columns]
        rows.append([row.heading or row.label, row.label * bool(row.heading), *numbers])
    notes = [[note, *[""] * (len(headings) - 1)] for note in layout.footnotes]
    table = pd.DataFrame([headings, *rows, *notes])
    return table.map(escape_spreadsheet_cell).to_csv(header=False, index=False).encode("utf-8-sig")


def _list_extra_csv_columns(layout: TableLayout) -> Iterator[tuple[str, list[str]]]:
    """Yield the counts and extra columns. They come last, so that the estimates' positions never vary."""
    for index, _, counts in layout.count_columns:
        model = "" if index is None else layout.models[index]
        for position, prefix in enumerate(["", "reference "]):
            for field in "events", "total", "groups":
                values = [getattr(x[position], field) if len(x) > position else None for x in counts]
                if any(value is not None for value in values):
                    heading = _join_heading(model, prefix + field)
                    yield (
                        heading if model else heading.capitalize(),
                        ["" if x is None else str(x) for x in values],
                    )
    for index, heading, texts in layout.extra_columns:
        yield _join_heading(layout.models[index], heading), texts


def render_html(layout: TableLayout, whole_page: bool = True) -> str:
    template = _templates.get_template("page.html" if whole_page else "table.html")
    return template.render(layout=layout.expand_columns(), title=", ".join(layout.models))


def create_latex_escaper() -> LatexEscaper:
    pylatexenc = _import_extra("pylatexenc.latexencode", "A LaTeX table")
    return LatexEscaper(pylatexenc.UnicodeToLatexEncoder(unknown_char_warning=False))


def render_latex(layout: TableLayout) -> str:
    escaper = create_latex_escaper()
    body = _templates.get_template("table.tex").render(
        layout=layout.expand_columns(), escape_text=escaper.escape_text, escape_number=escaper.escape_number
    )
    return f"{escaper.format_header()}{body}\n"


def render_word(layout: TableLayout) -> bytes:
    document = _import_extra("docx", "A Word table").Document()
    add_table(document, layout.expand_columns())
    document.save(file := io.BytesIO())
    return file.getvalue()


RENDERERS_BY_SUFFIX: dict[str, Callable[[TableLayout], str | bytes]] = {
    ".docx": render_word,
    ".tex": render_latex,
    ".html": render_html,
    ".md": render_markdown,
    ".csv": render_csv,
}
