"""The encoding and dialect of a text file."""

import re
import threading
from mmap import mmap

lazy import chardet
lazy import clevercsv

from ogive.tables.options import ReadOptions

NO_DELIMITER = "\x1f"  # for a file of one column: a character that no text holds
# Offered more, chardet misreads over a third of Western European tables, which have few accented letters.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_SAMPLE_BYTES = 1 << 19  # enough to reach the first accented letter in nearly any file
_SAMPLE_LINES, _SAMPLE_WIDTH = (
    40,
    500,
)  # clevercsv is slow; the last lines are the least often prose
# Importing clevercsv takes a tenth of the command's time, so plain CSV files bypass it.
_PLAIN_CELL = r"""(?:"[^"\\]*"|[^\t;,|"'\\]*)"""
_clevercsv_lock = threading.Lock()  # its detector changes a global field size limit


def detect_encoding(content: bytes | mmap) -> str:
    guess = chardet.detect(content[:_SAMPLE_BYTES], max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS)
    return (guess["encoding"] or "utf-8").lower().replace("ascii", "utf-8")  # later bytes may not be ASCII


def detect_dialect(lines: list[str], options: ReadOptions) -> tuple[str, str, str | bool]:
    """Return the delimiter (a space stands for any white space), the quote, and the escape or False."""
    if options.delimiter in (None, ",") and _is_plain_csv(lines):
        return ",", '"', False
    sample = "\n".join(re.sub(" +", " ", line[:_SAMPLE_WIDTH]).strip(" ") for line in lines[-_SAMPLE_LINES:])
    with _clevercsv_lock:
        dialect = clevercsv.Detector().detect(sample, options.delimiter or "\t;,| ")
    if dialect is None:
        return options.delimiter or ",", '"', False
    quote = "'" if dialect.quotechar == "'" else '"'  # the sample may have none, though later lines do
    return options.delimiter or dialect.delimiter or NO_DELIMITER, quote, dialect.escapechar == "\\" and "\\"


def _is_plain_csv(lines: list[str]) -> bool:
    """Whether all `lines` have one number of commas between cells, and no other punctuation of a dialect."""
    comma_count = re.sub('"[^"]*"', "", lines[0]).count(",") if lines else 0
    row = re.compile(f"{_PLAIN_CELL}(?:,{_PLAIN_CELL}){{{comma_count}}}")
    return comma_count > 0 and all(map(row.fullmatch, lines))
