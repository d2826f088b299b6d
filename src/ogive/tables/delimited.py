"""Text files, which pyarrow splits into cells."""

import re
from collections import Counter
from mmap import mmap

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ogive.errors import OgiveError
from ogive.numerics import Integers
from ogive.tables.dialect import NO_DELIMITER, detect_dialect, detect_encoding
from ogive.tables.file import File
from ogive.tables.grid import GridSource
from ogive.tables.header import align_names, has_one_column, is_aligned
from ogive.tables.layout import HEAD_ROW_COUNT, Grid
from ogive.tables.numbers import has_bytes, parse_number
from ogive.tables.options import ReadOptions, format_option
from ogive.tables.table import translate_errors
from ogive.text import escape_controls

_ENCODING_ADVICE = f"If it is text, name its encoding, as in {format_option('encoding', 'cp1252')}."
_BLOCK_BYTES = 1 << 20  # that pyarrow gives to a thread
_PREFIX_BYTES = 1 << 17  # with no quote after these, only the first block's cells can hold line breaks
_LINE = rb"[^\r\n]*(?:\r\n?|\n|\Z)"


class DelimitedSource(GridSource):
    """It keeps only its first rows in memory."""

    unit = "line"

    def __init__(self, file: File, options: ReadOptions) -> None:
        self._file, self.origin, first = file, file.name, options.header or 1
        self._encoding = options.encoding or detect_encoding(file.map_bytes())
        head = bytes(self._read_lines(first, 2 * HEAD_ROW_COUNT))
        with translate_errors(file.name, "CSV, Excel, Parquet, Stata, SPSS or SAS", _ENCODING_ADVICE):
            text = head.decode().replace("\0", "")
        if self._encoding == "windows-1252" and not options.encoding:
            self.notes = [
                f"{escape_controls(file.name)} is not Unicode, and is read as Windows-1252. If names or "
                f"levels are misspelt, give the encoding, as in {format_option('encoding', 'cp1251')}."
            ]
        lines = list(filter(str.strip, text.splitlines()))[:HEAD_ROW_COUNT]
        self.delimiter, self._quote, self._escape = detect_dialect(lines, options)
        if not options.delimiter and self.delimiter == "\t" and is_aligned(lines):
            self.delimiter = " "
        if not (options.delimiter or options.header) and has_one_column(lines, self.delimiter):
            self.delimiter = NO_DELIMITER
        self._has_late_quote = file.map_bytes().find(self._quote.encode(), _PREFIX_BYTES) >= 0
        self._block_size = max(_BLOCK_BYTES, 2 * len(head))
        # The last quote closes any cell that the end of `head` left open.
        grid = self._split_cells(head + f"\n{self._quote}".encode(), first, 1, is_body=False)
        rows = grid.drop_empty_rows().list_rows(slice(HEAD_ROW_COUNT))
        super().__init__(rows, options, file.name, file.path)
        # R's write.table omits the header's first cell. With commas, it also quotes the others.
        may_omit_first = self.delimiter != "," or self._read_lines(self.header.number, 1)[:1] == b'"'
        self.names = align_names(self.names, self.head, may_omit_first, escape_controls(file.name))
        if self.names[-1] and not self.header.cells[-1]:
            self.notes = [
                *self.notes,
                f"The first column of {escape_controls(file.name)} is read as row names.",
            ]

    def read_body(self) -> Grid:
        if not self.head:
            return Grid([pa.chunked_array([], pa.string())] * len(self.names), np.empty(0, int))
        [(width, _)], first = Counter(len(row.cells) for row in self.head).most_common(1), self.head[0].number
        return self._split_cells(self._read_lines(first), first, max(width, len(self.names)))

    def _read_lines(self, first: int, count: int | None = None) -> memoryview:
        """Return `count` lines as UTF-8, or all the rest, starting at line number `first`."""
        text: bytes | mmap = self._file.map_bytes()
        if self._encoding not in ("utf-8", "utf-8-sig"):
            with translate_errors(self.origin, f"text in the encoding {self._encoding}", _ENCODING_ADVICE):
                text = str(text, self._encoding).encode()
        skipped = rb"(?:\xef\xbb\xbf)*(?:%s){%d}" % (_LINE, min(first - 1, len(text)))
        start, end = re.match(rb"%s((?:%s){%d})" % (skipped, _LINE, count or 0), text).span(1)  # type: ignore[union-attr]
        return memoryview(text)[start : end if count else None]

    def _split_cells(self, text: bytes | memoryview, first: int, width: int, is_body: bool = True) -> Grid:
        """Return the rows of `text`, which starts at line `first`. Rows of another `width` are padded."""
        text = self._strip_padding(text)
        table, ragged = self._parse_csv(text, width, use_threads=len(text) > self._block_size)
        if ragged and ragged[0].number is None:
            # Threads report no row numbers, which are needed unless the ragged rows are the last.
            suffix = "".join(row.text for row in ragged).encode().translate(None, b" \t\r\n")
            if not bytes(text[-_BLOCK_BYTES:]).translate(None, b" \t\r\n").endswith(suffix):
                table, ragged = self._parse_csv(text, width, use_threads=False)
        indices = [row.number - 1 if row.number else table.num_rows + k for k, row in enumerate(ragged)]
        if ragged:
            size = max(width, *(row.actual_columns for row in ragged))
            padded = "".join(row.text + self.delimiter * (size - row.actual_columns) + "\n" for row in ragged)
            padded_table, unclosed = self._parse_csv(padded.encode(), size, use_threads=False)
            if unclosed:
                raise self._create_quote_error(first + indices[-1])
            table = pa.concat_tables([table, padded_table], promote_options="default")
            if indices[0] < table.num_rows - len(ragged):
                table = table.take(np.argsort(np.r_[np.delete(np.arange(table.num_rows), indices), indices]))
        numbers = self._number_lines(table, first, width, check_quotes=is_body)
        counts = {int(numbers[index]): row.actual_columns for index, row in zip(indices, ragged, strict=True)}
        return Grid(table.columns, numbers, counts, width)

    def _number_lines(self, table: pa.Table, first: int, width: int, check_quotes: bool) -> Integers:
        """Return the line on which each row starts. A quoted cell may span several lines."""
        numbers = np.arange(first, first + table.num_rows)
        for column in table.columns:
            if has_bytes(column if self._has_late_quote else column[:_PREFIX_BYTES], b"\n"):
                break_counts = pc.count_substring(column, "\n").fill_null(0).to_numpy()
                numbers[1:] += break_counts.cumsum()[:-1]
                for row in np.flatnonzero(break_counts).tolist() if check_quotes else ():
                    if self._contains_rows(column[row].as_py().strip(), width):
                        raise self._create_quote_error(numbers[row])
        return numbers

    def _strip_padding(self, text: bytes | memoryview) -> bytes | memoryview:
        """pyarrow supports neither runs of white space as a delimiter, nor a space before a quote."""
        quote, delimiter = self._quote.encode(), re.escape(self.delimiter).encode()
        cell = b'(?:"[^"]*")+'.replace(b'"', quote)
        if self.delimiter == " ":
            spaced = rb"[ \t]*(%s|\S+)(?:[ \t]*(?=[\r\n]|\Z)|([ \t])[ \t]*)" % cell
            return re.sub(spaced, rb"\1\2", bytes(text)).replace(b"\t", b" ")
        if b" " + quote not in bytes(text[:_PREFIX_BYTES]):  # the substitution is far slower than parsing
            return text
        return re.sub(rb"(?<![^%s\r\n]) *(%s)" % (delimiter, cell), rb"\1", bytes(text))

    def _parse_csv(self, text: bytes | memoryview, width: int, use_threads: bool) -> tuple[pa.Table, list]:
        """Return the rows that have `width` cells, and the others."""
        types, ragged = dict.fromkeys(map(str, range(width)), pa.string()), list[pyarrow.csv.InvalidRow]()
        with translate_errors(self.origin, "text", f"Look for an unclosed quote. {_ENCODING_ADVICE}"):
            # Validating the UTF-8 as one string takes a fifth of the time of validating each cell.
            buffer, offsets = pa.py_buffer(text), pa.py_buffer(np.array([0, len(text)], np.int64))
            pa.LargeStringArray.from_buffers(1, offsets, buffer).validate(full=True)
            table = pyarrow.csv.read_csv(
                pa.BufferReader(buffer),
                pyarrow.csv.ReadOptions(
                    use_threads=use_threads, column_names=types, block_size=self._block_size
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter,
                    quote_char=self._quote,
                    escape_char=self._escape,
                    newlines_in_values=self._has_late_quote or not use_threads,
                    ignore_empty_lines=False,
                    invalid_row_handler=lambda row: ragged.append(row) or "skip",  # type: ignore[func-returns-value]
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False, column_types=types, null_values=[""], strings_can_be_null=True
                ),
            )
        return table, ragged

    def _contains_rows(self, cell: str, width: int) -> bool:
        """Whether a cell of several lines consists of rows of the table, after an unmatched quote."""
        lines = [line.split(self.delimiter.strip(" ") or None) for line in cell.splitlines() if line.strip()]
        if len(lines) < 2:
            return False
        widths = [len(lines[0]) + len(lines[-1]) - 1, *map(len, lines[1:-1])]
        number_count = sum(1 for line in lines for part in line if parse_number(part))
        return 2 * widths.count(width) > len(widths) and (len(widths) > 2 or number_count >= len(widths))

    def _create_quote_error(self, line: int) -> OgiveError:
        return OgiveError(
            f"Line {line} of {escape_controls(self.origin)} has a quote that is not closed there, so its "
            "cell includes the following lines. Remove the quote, or double it inside a quoted cell."
        )
