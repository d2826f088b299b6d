"""Convert cells from any source to a column of numbers, booleans, dates or text."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ogive.errors import OgiveError
from ogive.tables.columns import MAX_CODE_COUNT, format_label, is_yes_or_no
from ogive.tables.dates import convert_to_iso, parse_hours
from ogive.tables.dtypes import from_arrow, from_pandas, mask_missing
from ogive.tables.numbers import Number, cast_numbers, has_bytes, infer_marks, is_mostly_numeric, parse_number
from ogive.tables.options import ReadOptions, format_option
from ogive.tables.table import Table, Use, compose_text
from ogive.text import BOOLEANS_BY_TEXT, format_count, format_list, quote_value

_SPREADSHEET_ERRORS = {"#N/A", "#NV", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"}
_MISSING = {"", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "<NA>", "NaT", "\\N", *_SPREADSHEET_ERRORS}
# These can be levels among words, but among numbers they only mark a missing value.
_PLACEHOLDERS = {"none", "na", "n.a.", "missing", ".", "..", "...", "-", "--", "–", "\u2014", "?"}
MISSING_NUMBER = {case(cell) for cell in _MISSING | _PLACEHOLDERS for case in (str, str.upper, str.title)}
_SAMPLE_SIZE = 200  # cells that show what kind a column is

type Cells = pd.Series | pa.ChunkedArray


@dataclass(frozen=True)
class Notation:
    """How a text file or sheet, whose cells have no types, writes its numbers."""

    delimiter: str = ","
    infer_marks: Callable[[], set[str]] = set  # the decimal marks that its columns imply
    numeric_cells: frozenset[str] = frozenset()  # those that a sheet stores as numbers


@dataclass
class ColumnReader:
    """Without a `notation` the table has types of its own, so its words are taken as they are."""

    name: str
    use: Use
    options: ReadOptions
    notation: Notation | None
    rows: Table
    notes: list[str] = field(default_factory=list)

    def read(self, cells: Cells) -> pd.Series:
        if self.use.kind == "verbatim" or not self.notation:
            column = (from_pandas if isinstance(cells, pd.Series) else from_arrow)(self.name, cells)
            if self.use.kind == "verbatim":
                return column
            column = mask_missing(column, self.options.missing)
            is_text = column.dtype.kind == "O" and not isinstance(column.dtype, pd.CategoricalDtype)
            if self.use.kind in ("dates", "hours") and column.dtype.kind != "M":
                column = column.astype(object).map(format_label, na_action="ignore")
            elif not is_text or not is_mostly_numeric(_sample_cells(column.values[:_SAMPLE_SIZE].tolist())):
                return column
            cells = pa.chunked_array(pa.array(column, pa.string(), from_pandas=True))
        if (numbers := self._cast_directly(cells)) is not None:
            return mask_missing(numbers.to_pandas(), self.options.missing)
        # Each distinct spelling is converted once, however many rows have it.
        encoded = cells.fill_null("").combine_chunks().dictionary_encode()
        spellings = pc.replace_substring_regex(encoded.dictionary, '^="(.*)"$', r"\1")  # text, for Excel
        self._spellings = [cell.rstrip("\0").strip() for cell in spellings.to_pylist()]
        self._codes = encoded.indices
        values = self._convert_spellings().take(self._codes)
        return mask_missing(from_arrow(self.name, values), self.options.missing)

    def _list_missing(self, default: set[str], cells: Iterable[str] = ()) -> set[str]:
        """Return the spellings of a missing value. Among measurements, the `default` ones always are."""
        is_overridden = self.options.missing is not None
        if is_overridden and sum(map(bool, map(parse_number, set(cells)))) <= MAX_CODE_COUNT:
            default = {""}
        return default.union(self.options.missing or ()) - self.use.levels

    def _cast_directly(self, cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
        """Return numbers or identifiers if they are plain. Arrow is 100 times as fast as `parse_number`."""
        if self.use.kind in ("labels", "dates", "hours"):
            return cells if self.use.kind == "labels" and pc.all(pc.ascii_is_decimal(cells)).as_py() else None
        first = _sample_cells(cells[: 100 * _SAMPLE_SIZE].drop_null()[:_SAMPLE_SIZE].to_pylist())
        numbers = self._parse_cells(first)
        may_be_codes = not self.notation and len(numbers) <= MAX_CODE_COUNT
        if may_be_codes or 2 * len(numbers) < max(len(first), 1) or not (mark := self._infer_mark(numbers)):
            return None
        values = cast_numbers(cells, mark, self._list_missing(MISSING_NUMBER, first))
        if values is None or any(mark in cell for cell in numbers):
            return values
        # The first cells are whole numbers. Later ones may be ambiguous, padded codes or long identifiers.
        is_padded = pc.any(pc.and_(pc.starts_with(cells, "0"), pc.not_equal(cells, "0"))).as_py()
        is_long = pc.any(pc.greater_equal(pc.abs(values), 2.0**53)).as_py()
        return None if is_padded or is_long or has_bytes(cells, b".") else values

    def _convert_spellings(self) -> pa.Array:
        """Return the value of each distinct spelling."""
        spellings = self._spellings
        missing = self._list_missing(MISSING_NUMBER, spellings[:_SAMPLE_SIZE])
        present = [None if cell in missing else cell for cell in spellings]
        if self.use.kind == "dates":
            return pa.array(
                convert_to_iso(present, self.name, self.options.dayfirst, self.notes), pa.string()
            )
        if self.use.kind == "hours":
            if invalid := next((cell for cell in present if cell and parse_hours(cell) is None), None):
                raise OgiveError(
                    "hours() needs durations or times of day, such as 30:15:00, but "
                    f"{quote_value(self.name)} has {self._cite_cell(invalid)}."
                )
            return pa.array([parse_hours(cell or "") for cell in present], pa.float64())
        if not self.notation or is_mostly_numeric(_sample_cells(present[:_SAMPLE_SIZE])):
            return self._convert_numbers(present)
        missing = self._list_missing_words()
        words = [None if cell in missing else compose_text(cell) for cell in spellings]
        if {word.lower() for word in words if word} <= BOOLEANS_BY_TEXT.keys():
            return pa.array([word and BOOLEANS_BY_TEXT[word.lower()] for word in words], pa.bool_())
        return pa.array(words, pa.string())

    def _list_missing_words(self) -> set[str]:
        """Return the spellings of a missing value, with a note for any that could also be a level."""
        missing, name = self._list_missing(_MISSING), quote_value(self.name)
        matched = [cell for cell in dict.fromkeys(self._spellings) if cell and cell in missing]
        levels = [cell for cell in self._spellings if cell not in missing]
        if not matched or self.options.missing is not None or is_yes_or_no(levels):
            return missing
        if matched == ["NA"] and len(levels) > 1 and all(re.fullmatch("[A-Z]{2}", level) for level in levels):
            self.notes.append(
                f"'NA' in column {name} is kept as a level, being a two-letter code like the others. "
                f"If it means missing, say {format_option('missing', 'NA')}."
            )
            return {""}
        count = pc.sum(pa.array([cell in matched for cell in self._spellings]).take(self._codes)).as_py()
        self.notes.append(
            f"Column {name} has {format_list(map(quote_value, matched))} in {format_count(count, 'row')}, "
            f"read as missing. To keep it as a level, say {format_option('missing', '')}."
        )
        return missing

    def _convert_numbers(self, cells: list[str | None]) -> pa.Array:
        """Return floats or, for labels and beside a word, text whose numbers have a decimal point."""
        present = [cell for cell in cells if cell]
        numbers = self._parse_cells([cell for cell in present if cell not in self.use.levels])
        mark = self._infer_mark(numbers)
        if self.use.kind == "labels":
            numbers = {cell: n for cell, n in numbers.items() if mark in n.readings and not n.unit}
        elif unreadable := [cell for cell, number in numbers.items() if mark not in number.readings]:
            raise self._create_mark_error(numbers, unreadable[0], mark)
        normalised = {cell: number.readings[str(mark)] for cell, number in numbers.items()}
        self._check_units({cell: number.unit for cell, number in numbers.items() if float(normalised[cell])})
        texts = pa.array([cell and normalised.get(cell, cell) for cell in cells], pa.string())
        if self.use.kind == "labels" or not numbers.keys() >= set(present):
            return texts
        if not self.notation and self.use.kind is None:
            # Numerals that were stored as text may be codes, which only the whole table can show.
            if all(normalised[cell] == cell.lstrip("+") for cell in present):
                return texts
            self.notes.append(f"Column {quote_value(self.name)} is formatted text, read as numbers.")
        # Codes such as 01 and 001 would merge, and long identifiers would lose digits.
        distinct = set(normalised.values()) - {"-0"}
        exact = {number for number in map(float, distinct) if abs(number) < 2**53}
        if len(exact) < len(distinct) and all(text.lstrip("-").isdigit() for text in distinct):
            return texts
        return texts.cast(pa.float64())

    def _parse_cells(self, cells: Collection[str]) -> dict[str, Number]:
        stored = self.notation.numeric_cells if self.notation else ()
        numbers = [Number({".": c, ",": c}) if c in stored else parse_number(c) for c in cells]
        if len(numbers) > numbers.count(None) + MAX_CODE_COUNT:  # among measurements, (5) and 5- are no codes
            pairs = zip(cells, numbers, strict=True)
            numbers = [n or parse_number(re.sub(r"^\((\d+)\)$|^(\d+)-$", r"-\1\2", c)) for c, n in pairs]
        return {cell: number for cell, number in zip(cells, numbers, strict=True) if number}

    def _infer_mark(self, numbers: dict[str, Number]) -> str | None:
        """Return the decimal mark that the column's own cells imply, or else the rest of the file."""
        if self.options.decimal:
            return self.options.decimal
        notation, implied = self.notation or Notation(), infer_marks(numbers.values())
        if implied == {","} and "." in notation.infer_marks():
            self.notes.append(
                f"Column {quote_value(self.name)} is read with a decimal comma, though other columns have a "
                "point."
            )
        ambiguous = [cell for cell, number in numbers.items() if number.is_ambiguous]
        if len(implied) == 2:
            return None
        if implied or not ambiguous:
            return next(iter(implied), ".")
        if len(others := notation.infer_marks()) == 1:
            return next(iter(others))
        # Three decimals throughout are ordinary. Beside a plain 987, 1.234 may well be a thousand.
        default = notation.delimiter == "," or (notation.delimiter != ";" and len(ambiguous) == len(numbers))
        return "." if default and not others and all("," not in cell for cell in ambiguous) else None

    def _create_mark_error(self, numbers: dict[str, Number], cell: str, mark: str | None) -> OgiveError:
        examples = {min(n.readings): cell for cell, n in reversed(numbers.items()) if len(n.readings) == 1}
        if mark:
            option = format_option("decimal", mark)
            problem = f"has {self._cite_cell(cell)}, which is not a number with {option}"
        elif examples:
            problem = f"mixes decimal marks: {format_list(self._cite_cell(examples[mark]) for mark in '.,')}"
        else:
            cell, number = next(item for item in numbers.items() if item[1].is_ambiguous)
            problem = (
                f"is ambiguous: {self._cite_cell(cell)} could be {' or '.join(number.readings.values())}. "
                f"Say which with {format_option('decimal', '.')} or {format_option('decimal', ',')}"
            )
        return OgiveError(f"Column {quote_value(self.name)} {problem}.")

    def _check_units(self, units: dict[str, str]) -> None:
        name, examples = quote_value(self.name), {unit: cell for cell, unit in reversed(units.items())}
        if "%" not in examples:
            examples.pop("", None)  # Accounts often show the currency in the first row only.
        if len(examples) > 1:
            raise OgiveError(
                f"Column {name} mixes units: {format_list(map(self._cite_cell, examples.values()))}."
            )
        if "%" in examples:
            self.notes.append(f"Column {name} holds percentages, which are read as fractions: 5% is 0.05.")
        elif examples:
            self.notes.append(f"Column {name} is read without its {next(iter(examples))} sign.")

    def _cite_cell(self, cell: str) -> str:
        row = pc.index(self._codes, self._spellings.index(cell)).as_py()
        return f"{quote_value(cell)} in {self.rows.locate_row(row)}"


def _sample_cells(cells: Iterable[object]) -> set[str]:
    return {cell.strip() for cell in set(cells) if isinstance(cell, str)} - MISSING_NUMBER
