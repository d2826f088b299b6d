"""Stata, SPSS and SAS files, with their labels and dates."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyreadstat

from ogive.tables.columns import NUMERAL, format_label
from ogive.tables.dtypes import from_pandas, mask_missing
from ogive.tables.file import File
from ogive.tables.options import ReadOptions, format_option
from ogive.tables.source import RawTable, Selection, Source
from ogive.tables.table import translate_errors
from ogive.text import format_list, quote_value

_SAS_DATE = (
    "DATE|DAY|DOWNAME|JULIAN|JULDAY|MONTH|MONNAME|MONYY|QTRR?|YEAR|YYMON|WEEK(DAY|DAT[EX]|[UVW])|WORDDAT[EX]"
    "|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|(B|E|IS)8601DA|NLDATE[A-Z]*|EURDF(DD|DE|MY|WDX|WKX)"
)
_SAS_DATETIME = "DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|(B|E|IS)8601D[NTXZ]|NLDATM[A-Z]*"
_SAS_TIME = "TIME(AMPM)?|HHMM|MMSS|HOUR|TOD|(B|E|IS)8601TM|NLTIME"
_SPSS_DATE = "[AEJS]?DATE|(MO|WK|Q)YR|DATETIME|YMDHMS"
# By program and display format: the epoch (None for a duration), and the length of the stored unit.
# pyreadstat converts only the commonest formats.
_TIME_FORMATS: dict[str, dict[str, tuple[str | None, int, str]]] = {
    "Stata": {"%-?t?d.*": ("1960", 86_400, "s"), "%-?t[cC].*": ("1960", 1, "ms"), "%-?tw.*": ("1960", 1, "W")}
    | {f"%-?t{letter}.*": ("1960", months, "M") for letter, months in {"m": 1, "q": 3, "h": 6}.items()},
    "SPSS": {_SPSS_DATE: ("1582-10-14", 1, "s"), "[DM]?TIME": (None, 1000, "ms")},
    "SAS": {_SAS_DATE: ("1960", 86_400, "s"), _SAS_DATETIME: ("1960", 1, "s"), _SAS_TIME: (None, 1000, "ms")},
}


class LabelledSource(Source):
    """`kind` is a program and its format in pyreadstat, as in "SPSS sav". Declared missing values are NaN."""

    def __init__(self, file: File, options: ReadOptions, kind: str) -> None:
        super().__init__([], options, file.name, file.path)
        self._file, (self._program, self._format) = file, kind.split()
        self.names = self._read_file(metadataonly=True)[1].column_names

    def read_cells(self, selection: Selection) -> RawTable:
        keys = [self.names[index] for index, _ in selection.values()]
        frame, metadata = self._read_file(usecols=keys or self.names[:1], disable_datetime_conversion=True)
        columns, notes, labels = [], list[str](), {}
        for (name, (_, use)), key in zip(selection.items(), keys, strict=True):
            # These programs write a missing string as an empty one.
            column = mask_missing(from_pandas(name, frame[key]), ["", *(self.options.missing or ())])
            column = _convert_times(column, self._program, metadata.original_variable_types[key] or "")
            if (value_labels := metadata.variable_value_labels.get(key)) and column.dtype.kind not in "mM":
                as_codes = use.kind == "numbers" and not all(map(NUMERAL.fullmatch, value_labels.values()))
                column = _apply_labels(name, column, value_labels, as_codes, notes)
            columns.append(column)
            if label := (metadata.column_names_to_labels.get(key) or "").strip():
                labels[name] = label
        return columns, replace(self.number_rows(len(frame)), notes=tuple(notes), labels=labels), None

    def _read_file(self, **arguments: Any) -> tuple[pd.DataFrame, Any]:
        if self._format != "por":  # which defines its own character set
            arguments["encoding"] = self.options.encoding
        with translate_errors(self.origin, self._program), self._file.open() as stream:
            return getattr(pyreadstat, f"read_{self._format}")(stream, **arguments)


def _convert_times(column: pd.Series, program: str, display_format: str) -> pd.Series:
    """Return the numbers as dates or durations, if `display_format` says that they are."""
    for pattern, (epoch, multiple, unit) in _TIME_FORMATS[program].items():
        if column.dtype.kind in "iuf" and re.fullmatch(rf"({pattern})[\d.]*", display_format):
            counts, start = column.to_numpy(float) * multiple, np.datetime64(epoch or "1960")
            if unit == "W":  # Stata's year has 52 weeks, of which the last is longer
                start, counts, unit = start + (counts // 52).astype("m8[Y]"), counts % 52 * 7, "D"
            offsets = counts.astype(f"m8[{unit}]")
            # Stata stores a time of day as a moment of its epoch's first day.
            is_duration = not epoch or (unit == "ms" and column.abs().max() < 86_400_000 * 31)
            return pd.Series(offsets if is_duration else (start + offsets).astype("M8[s]"))
    return column


def _apply_labels(
    name: str, column: pd.Series, value_labels: dict[Any, str], as_codes: bool, notes: list[str]
) -> pd.Series:
    """Return a categorical in the order of the codes, unless `as_codes` or some numbers have no label."""
    codes = sorted(column.dropna().unique().tolist())
    labelled = [code for code in codes if code in value_labels]
    if labelled and column.dtype.kind in "iuf" and (as_codes or len(labelled) < len(codes)):
        # An age with 99 for "refused", or a scale with only its ends labelled.
        meanings = format_list(
            f"{format_label(code)} is {quote_value(value_labels[code])}" for code in labelled
        )
        notes.append(f"Column {quote_value(name)} is read as numbers, of which {meanings}.")
        if len(codes) > 2:
            option = format_option("missing", format_label(labelled[-1]))
            notes[-1] += f" If a code means missing, give it as in {option}, which applies to every column."
    elif labelled:
        levels = {code: value_labels.get(code, "").strip() or format_label(code) for code in codes}
        counts = Counter(levels.values())
        names = [
            text if counts[text] == 1 else f"{text} ({format_label(code)})" for code, text in levels.items()
        ]
        return pd.Series(pd.Categorical(column, categories=codes).rename_categories(names))
    return column
