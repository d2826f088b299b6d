"""Excel and OpenDocument workbooks."""

import io
import zipfile
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from ogive.errors import OgiveError, create_unknown_name_error
from ogive.tables.columns import format_label
from ogive.tables.file import File
from ogive.tables.grid import GridSource
from ogive.tables.layout import HEAD_ROW_COUNT, Grid
from ogive.tables.options import ReadOptions, format_option
from ogive.tables.table import create_password_error, translate_errors
from ogive.text import escape_controls, format_list, quote_value


class SheetSource(GridSource):
    """One sheet. Its cells become text, which is then read as a text file's cells are."""

    unit = "row"

    def __init__(self, file: File, options: ReadOptions) -> None:
        # calamine reports an encrypted workbook as an unknown format.
        advice, prefix = "If it has a password, save a copy without one.", file.map_bytes()[:100]
        if prefix[:2] != b"PK" and file.map_bytes().find("EncryptedPackage".encode("utf-16-le")) >= 0:
            raise create_password_error(file.name)
        with translate_errors(file.name, "a workbook", advice), file.open() as stream:
            book = CalamineWorkbook.from_filelike(_rewrite_zip(stream) if prefix[:2] == b"PK" else stream)
            name, self.notes = _choose_sheet(book, options.sheet, file.name)
            has_merges = b"opendocument" not in prefix  # calamine reads those of Excel only
            sheet = book.get_sheet_by_name(name, load_merged_cells=has_merges)
            values = sheet.to_python(skip_empty_area=False)
        for (top, left), (bottom, right) in sheet.merged_cell_ranges if has_merges else ():
            for row in values[top : bottom + 1]:
                # A title that is merged across the table must not look like a row of it.
                span = slice(left, 1 + (right if float in map(type, row) else left))
                row[span] = values[top][left : left + 1] * len(row[span])
        numbers = {value for row in values for value in row if type(value) in (int, float)}
        self.numeric_cells = frozenset(filter(None, map(_format_cell, numbers)))
        columns = [
            pa.chunked_array([list(map(_format_cell, cells))], pa.string())
            for cells in zip(*values, strict=True)
        ]
        self._grid = Grid(columns, np.arange(1, len(values) + 1))
        origin = file.name if len(book.sheet_names) == 1 else f"sheet {quote_value(name)} of {file.name}"
        head = self._grid.slice_rows(slice((options.header or 1) - 1, None)).drop_empty_rows()
        super().__init__(head.list_rows(slice(HEAD_ROW_COUNT)), options, origin, file.path)

    def read_body(self) -> Grid:
        return self._grid.slice_rows(slice(self.header.number, None))


def _rewrite_zip(stream: BinaryIO) -> BinaryIO:
    """Return an uncompressed copy. calamine rejects an archive whose two sets of headers disagree."""
    with zipfile.ZipFile(stream) as source, zipfile.ZipFile(copy := io.BytesIO(), "w") as target:
        for name in dict.fromkeys(source.namelist()):
            target.writestr(name, source.read(name))
    copy.seek(0)
    return copy


def _format_cell(value: object) -> str | None:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return (value or None) if isinstance(value, str) else format_label(value)


def _choose_sheet(book: CalamineWorkbook, requested: str | int | None, origin: str) -> tuple[str, list[str]]:
    """Return the sheet's name, and a note if none was `requested` and several could be meant."""
    names = book.sheet_names
    if requested is not None:
        by_number = {str(number): name for number, name in enumerate(names, 1)}
        name = str(requested) if requested in names else by_number.get(str(requested), str(requested))
        if name in names:
            return name, []
        raise create_unknown_name_error("sheet", requested, names)
    sheets = [
        book.get_sheet_by_name(sheet.name, load_merged_cells=False)
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    if not (filled := [sheet for sheet in sheets if sheet.height]):
        raise OgiveError(f"{escape_controls(origin)} is empty.")
    # A sheet of one column before a wider one is a cover or a page of notes.
    chosen = next((sheet for sheet in filled if sheet.width > 1), filled[0]).name
    if not (others := [sheet.name for sheet in filled if sheet.name != chosen]):
        return chosen, []
    return chosen, [
        f"Read sheet {quote_value(chosen)} of {escape_controls(origin)}, which also has "
        f"{format_list(map(quote_value, others))}. Choose another with "
        f"{format_option('sheet', escape_controls(others[0]))}."
    ]
