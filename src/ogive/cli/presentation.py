"""Print a subcommand's progress, result sections and warnings."""

import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from ogive import progress
from ogive.cli.options import OutputFormat
from ogive.errors import OgiveWarning
from ogive.text import escape_controls
lazy from ogive.cli.formats import Section, render_sections
lazy from ogive.numerics.intervals import CredibleInterval


class WarningPrinter:
    """Prints each warning once: after the result, or after `DISPLAY_DELAY_SECONDS` if that is earlier."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._printed_count, self._lock = 0, threading.Lock()

    def add_warning(self, message: Warning | str, *_: object, **__: object) -> None:
        self.lines += [line for line in dict.fromkeys(str(message).splitlines()) if line not in self.lines]
        timer = threading.Timer(progress.DISPLAY_DELAY_SECONDS, self.flush)
        timer.daemon = True
        timer.start()

    def flush(self) -> None:
        with self._lock:
            for line in self.lines[self._printed_count :]:
                self._printed_count += 1
                print(f"Note: {escape_controls(line)}", file=sys.stderr)


@contextmanager
def present_sections(format: OutputFormat, level: float | None = None) -> Iterator[list[Section]]:
    """Yield a list for the block's sections and display progress. Then print the sections and warnings."""
    page: list[Section] = []
    notes = WarningPrinter()
    try:
        with warnings.catch_warnings(), progress.show_progress(always=True):
            warnings.simplefilter("always", OgiveWarning)
            warnings.showwarning = notes.add_warning
            if level is not None:
                CredibleInterval(level)  # validates `level` before the computation
            yield page
            progress.set_stage("Formatting")
            text = render_sections(page, format, notes.lines) if page else ""
        if format == "csv":
            sys.stdout.buffer.write(text.encode())  # CSV is UTF-8 in every locale
            notes.lines += [escape_controls(section.caption) for section in page[-1:]]
        else:
            sys.stdout.write(text)
        sys.stdout.flush()
    finally:
        notes.flush()
