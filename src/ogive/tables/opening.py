"""Choose the source that reads a table or file."""

import os
import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from ogive.errors import OgiveError
from ogive.tables.file import COMPRESSED_SUFFIX, File
from ogive.tables.memory import ArrowSource, DictSource, PandasSource
from ogive.tables.options import ReadOptions
from ogive.tables.source import Source
from ogive.tables.table import create_password_error
from ogive.text import escape_controls
lazy from ogive.tables.delimited import DelimitedSource
lazy from ogive.tables.labelled import LabelledSource
lazy from ogive.tables.parquet import ParquetSource
lazy from ogive.tables.sheets import SheetSource

# For each binary format, a pattern for its first bytes and one for its extension.
_FORMATS = {
    "workbook": (rb"PK\x03\x04|\xd0\xcf\x11\xe0", "xlsx|ods"),
    "Parquet": (rb"PAR1\x15", "parquet"),
    "Stata dta": (rb"<stata_dta>", "dta"),
    "SPSS sav": (rb"\$FL[23]", "z?sav"),
    "SPSS por": (rb".{40,42}ASCII SPSS PORT FILE", "por"),
    "SAS sas7bdat": (rb"\0{12}\xc2\xea\x81\x60", "sas7bdat"),
    "SAS xport": (rb"HEADER RECORD\*{7}LIB|\*\*COMPRESSED\*\*", "xpt"),
    "R": (rb"RD[ABX][23]\n|[BX]\n\0{0,3}[\2\3]\0", "rds|rda|rdata"),
}


def open_table(data: Any, options: ReadOptions = ReadOptions()) -> Source:  # noqa: B008 (frozen)
    """Return the source for a table in memory, a path, or "-" for standard input."""
    if isinstance(data, pd.DataFrame):
        return PandasSource(data, options)
    if isinstance(data, str | os.PathLike):
        return open_file(File.from_path(data), options)
    if isinstance(data, Mapping):
        return DictSource(data, options)
    if isinstance(data, Source):
        return data
    if hasattr(data, "__arrow_c_stream__") or type(data).__module__.startswith("polars."):
        return ArrowSource(data, options)
    raise OgiveError(
        "The data must be a pandas, polars or Arrow table, a dict of columns or a path, "
        f"not {type(data).__name__}."
    )


def detect_format(file: File) -> str:
    """Identify the format by the first bytes, since exports are often misnamed, and then by the extension."""
    if (prefix := file.map_bytes()[:64])[8:].startswith(b"ENCRYPTEDSAV"):
        raise create_password_error(file.name)
    name = re.sub(rf"{COMPRESSED_SUFFIX}$", "", file.name.lower())
    kinds = [kind for kind, (signature, _) in _FORMATS.items() if re.match(signature, prefix, re.DOTALL)]
    kinds += [kind for kind, (_, suffix) in _FORMATS.items() if re.search(rf"\.({suffix})$", name)]
    return next(iter(kinds), "text")


def open_file(file: File, options: ReadOptions) -> Source:
    if (kind := detect_format(file)) == "R":
        raise OgiveError(
            f"{escape_controls(file.name)} is in R's own format, which ogive cannot read. In R, save the "
            "table with arrow::write_parquet, which keeps factors, or with write.csv."
        )
    if kind == "text":
        return DelimitedSource(file, options)
    if kind == "workbook":
        return SheetSource(file, options)
    return ParquetSource(file, options, {}) if kind == "Parquet" else LabelledSource(file, options, kind)
