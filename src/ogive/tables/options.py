"""The options for reading a file."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ogive.errors import OgiveError
from ogive.text import quote_value

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """The options of `ogive.read`. Whatever is omitted is inferred from the file itself."""

    sheet: str | int | None = None
    decimal: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    header: int | None = None
    missing: Any = None  # becomes a tuple of spellings
    dayfirst: bool | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise OgiveError(f"The decimal mark must be '.' or ',', not {quote_value(self.decimal)}.")
        if self.delimiter is not None:
            delimiter = _DELIMITER_NAMES.get(str(self.delimiter), str(self.delimiter))
            if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
                raise OgiveError(
                    "The delimiter must be one ASCII character, 'tab' or 'space', not "
                    f"{quote_value(delimiter)}."
                )
            object.__setattr__(self, "delimiter", delimiter)
        if self.encoding is not None:
            try:
                "text".encode(self.encoding)
            except LookupError, TypeError, ValueError:
                raise OgiveError(
                    f"There is no encoding {quote_value(self.encoding)}. Try 'utf-8' or 'cp1252'."
                ) from None
        if self.header is not None and (type(self.header) is not int or self.header < 1):
            raise OgiveError(
                f"The header must be a line number counted from 1, not {quote_value(self.header)}."
            )
        if self.dayfirst not in (None, True, False):
            raise OgiveError(f"dayfirst must be True or False, not {quote_value(self.dayfirst)}.")
        if self.missing is not None:
            is_collection = isinstance(self.missing, Iterable) and not isinstance(self.missing, str)
            spellings = self.missing if is_collection else [self.missing]
            object.__setattr__(self, "missing", tuple(str(spelling).strip() for spelling in spellings))


def format_option(name: str, value: str | int) -> str:
    """Return an option as it is written in Python and on the command line."""
    if isinstance(value, int):
        return f"{name}={value} (--{name} {value})"
    is_shell_safe = value.replace("-", "").isalnum() or value in (".", ",")
    return f'{name}="{value}" (--{name} {value if is_shell_safe else quote_value(value)})'
