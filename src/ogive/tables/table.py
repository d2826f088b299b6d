"""What a reader is asked for, and what it returns."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import pandas as pd

from ogive.errors import OgiveError, create_unknown_name_error
from ogive.numerics import Integers
from ogive.text import escape_controls, quote_value

ReadAs = Literal["numbers", "labels", "dates", "hours", "verbatim"] | None
# Full-width and half-width forms only: NFKC would also merge m² with m2.
_STANDARD_WIDTH = {
    code: unicodedata.normalize("NFKC", chr(code)) for code in (0x3000, *range(0xFF01, 0xFFEF))
}


class Use(NamedTuple):
    """The type that a column is requested as. With no `kind`, it is inferred from the cells."""

    kind: ReadAs = None
    levels: frozenset[str] = frozenset()  # labels that a fit knows, which are never missing or normalised
    open_ended: bool = False  # whether a blank is an infinite number
    imputed: bool = False  # whether a row is kept if its cell is missing


ColumnRequest = Sequence[str] | Mapping[str, Use]


@dataclass(frozen=True)
class Table:
    """Rows in memory, with the reader's notes and the location of each row."""

    index: pd.Index
    notes: tuple[str, ...] = ()
    origin: str = ""
    unit: str = "row"
    numbers: range | Integers | None = None  # each row's line or row in its file, by its label in the index
    labels: dict[str, str] = field(default_factory=dict)  # the variable labels of a Stata, SPSS or SAS file
    lost_order: frozenset[str] = frozenset()  # columns whose levels had an order that the file did not keep
    columns: Mapping[str, pd.Series] = field(default_factory=dict)  # their own indexes are ignored

    def replace_rows(self, frame: pd.DataFrame) -> Table:
        """Return a copy with the rows of `frame`."""
        return replace(self, index=frame.index, columns={str(name): cells for name, cells in frame.items()})

    @property
    def frame(self) -> pd.DataFrame:
        """Building it takes a tenth of a small fit, which needs only the columns."""
        aligned = {name: cells.set_axis(self.index) for name, cells in self.columns.items()}
        return pd.DataFrame(aligned, self.index, copy=False)

    def locate_row(self, position: int) -> str:
        """Return the location of the row at `position`, for a message."""
        label = self.index[position]
        row = f"{self.unit} {escape_controls(label if self.numbers is None else self.numbers[label])}"
        return f"{row} of {escape_controls(self.origin)}" if self.origin else row


def compose_text(text: str) -> str:
    """Return the NFC form, in which an accented letter is one character."""
    return unicodedata.normalize("NFC", text)


def fold_width(text: str) -> str:
    """Return a key that is equal for texts that differ only in character width or in composition."""
    return text if text.isascii() else compose_text(text.translate(_STANDARD_WIDTH))


def match_level(label: str, levels: Sequence[str]) -> str:
    """Return the level that differs from `label` only in width or composition, or else `label`."""
    return (
        label if label in levels else next((x for x in levels if fold_width(x) == fold_width(label)), label)
    )


def fold_case(name: str) -> str:
    return fold_width(name).casefold()


def find_column(name: str, names: Sequence[str], origin: str = "") -> int:
    """Return the index of `name` in `names`, or else of the one name that differs only in case or width."""
    if name and names.count(name) == 1:
        return names.index(name)
    indices = [index for index, other in enumerate(names) if fold_case(other) == fold_case(name)]
    if not name or not indices:
        raise create_unknown_name_error("column", name, filter(None, names))
    if len(indices) > 1:
        table = escape_controls(origin or "the table")
        raise OgiveError(
            f"There are {len(indices)} columns called {quote_value(name)} in {table}. Rename them."
        )
    return indices[0]


def create_password_error(origin: str) -> OgiveError:
    return OgiveError(f"{escape_controls(origin)} is encrypted with a password. Save a copy without one.")


@contextmanager
def translate_errors(origin: str, kind: str, advice: str = "") -> Iterator[None]:
    """Raise a library's error on a file as an OgiveError. Corrupt files raise too many types to list."""
    try:
        yield
    except OgiveError, MemoryError:
        raise
    except Exception as error:
        cause = escape_controls(getattr(error, "strerror", None) or error)[:200].rstrip(".")
        if "password required" in cause:  # from zipfile
            raise create_password_error(origin) from error
        raise OgiveError(
            f"Cannot read {escape_controls(origin)} as {kind}: {cause}. {advice}".strip()
        ) from error
