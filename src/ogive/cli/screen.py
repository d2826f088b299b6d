"""Lay out paragraphs and tables for a terminal.

Rich's tables truncate cells to fit, and take 1 ms per row, so Rich only measures and styles text here.
"""

import shutil
import sys
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from rich.cells import cell_len
lazy from rich.console import Console

from ogive.results.printout import LINE_WIDTH
from ogive.text import escape_controls

COLUMN_SEPARATOR = "  "


@dataclass
class Screen:
    """Collects paragraphs. For a file or pipe, `width` is unlimited and tables are not split."""

    width: int = sys.maxsize
    console: Any = None  # a Rich `Console`, which detects the styles that the terminal supports
    paragraphs: list[list[str]] = field(default_factory=list)

    @classmethod
    def from_terminal(cls) -> Screen:
        width = shutil.get_terminal_size((sys.maxsize, 0)).columns
        if not sys.stdout.isatty():
            return cls(width)
        return cls(width, Console(markup=False, emoji=False, highlight=False, soft_wrap=True))

    def __str__(self) -> str:
        return "\n\n".join(map("\n".join, self.paragraphs)) + "\n"

    def add_text(self, text: str) -> None:
        self.paragraphs.append([line for part in text.splitlines() for line in self._wrap_text("", part)])

    def add_list(self, title: str, entries: Mapping[str, str]) -> None:
        """Add `title`, followed by `entries`, which maps each line's prefix to its text."""
        lines = [line for prefix, text in entries.items() for line in self._wrap_text(f"  {prefix}", text)]
        self.paragraphs.append([self._format_bold(title), *lines])

    def add_table(self, names: pd.Index, columns: Sequence[tuple[str, Sequence[str]]]) -> None:
        """Add (heading, cells) `columns` with row `names`. Columns beyond `width` continue in a new table."""
        parts = [
            [
                escape_controls(names.names[k] or ""),
                *map(_format_index_value, names.get_level_values(k).tolist()),
            ]
            for k in range(names.nlevels)
        ]
        labels = [COLUMN_SEPARATOR.join(row).rstrip() for row in zip(*map(_pad_cells, parts), strict=True)]
        cells = [_pad_cells([escape_controls(heading), *texts], right=True) for heading, texts in columns]
        widths = [len(COLUMN_SEPARATOR) + cell_len(column[0]) for column in cells]
        # A label wider than `max_label_width` goes on a separate line, above its cells.
        max_label_width = max(self.width - sum(widths), min(self.width // 2, self.width - max(widths)))
        label_width = max((size for size in map(cell_len, labels) if size <= max_label_width), default=0)
        labels = [
            label + " " * (label_width - size)
            if (size := cell_len(label)) <= label_width
            else f"{label}\n{' ' * label_width}"
            for label in labels
        ]
        start = 0
        for end in range(1, len(cells) + 1):
            if end == len(cells) or label_width + sum(widths[start : end + 1]) > self.width:
                heading, *rows = map(COLUMN_SEPARATOR.join, zip(labels, *cells[start:end], strict=True))
                self.paragraphs.append([self._format_bold(heading), *rows])
                start = end

    def _format_bold(self, text: str) -> str:
        if self.console is None or self.console.legacy_windows:
            return text
        with self.console.capture() as styled:
            self.console.print(text, style="bold", end="")
        return styled.get()

    def _wrap_text(self, prefix: str, text: str) -> list[str]:
        width = min(self.width, LINE_WIDTH)
        indent = " " * (len(prefix) if len(prefix) < width // 3 else 4)
        line = escape_controls(prefix + text)
        return textwrap.wrap(
            line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        )


def _format_index_value(value: object) -> str:
    return escape_controls(f"{value:.12g}" if isinstance(value, float) else value)


def _pad_cells(texts: list[str], right: bool = False) -> list[str]:
    text_widths = list(map(len if "".join(texts).isascii() else cell_len, texts))
    width = max(text_widths)
    if right:
        return [
            " " * (width - text_width) + text for text, text_width in zip(texts, text_widths, strict=True)
        ]
    return [text + " " * (width - text_width) for text, text_width in zip(texts, text_widths, strict=True)]
