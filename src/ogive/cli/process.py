"""The entry point: signal handling, error reporting and exit statuses."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence

lazy from cyclopts import CycloptsError

from ogive import output, progress
from ogive.errors import OgiveError
from ogive.text import escape_controls
lazy from ogive.cli.commands import app

EXIT_BAD_INPUT, EXIT_BROKEN_PIPE = 2, 141


def main() -> int:
    """Configure the process's signals, standard output and garbage collector, and run the command."""
    for signal_number in signal.Signals:
        # A signal that the parent process ignores, as nohup does, stays ignored.
        if signal_number.name == "SIGINT" or (
            signal_number.name in ("SIGTERM", "SIGHUP") and not signal.getsignal(signal_number)
        ):
            signal.signal(signal_number, _handle_signal)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Always buffered: an unbuffered partial write to a full disk raises no exception.
        encoding, descriptor = sys.stdout.encoding, sys.stdout.fileno()
        sys.stdout = open(descriptor, "w", encoding=encoding, errors="backslashreplace", closefd=False)  # noqa: SIM115
    # Imports create many long-lived objects. Garbage collection over them takes 10% of a small fit's time.
    gc.set_threshold(1_000_000)
    try:
        return run_command(sys.argv[1:])
    except OSError as error:
        # Otherwise Python would flush the buffer again at exit, and print a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return (
            EXIT_BROKEN_PIPE if isinstance(error, BrokenPipeError) else _report_error(escape_controls(error))
        )
    finally:
        gc.freeze()


def run_command(arguments: Sequence[str]) -> int:
    """Run the command with `arguments`, and return its exit status."""
    try:
        app(arguments, exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except CycloptsError as error:
        return _report_error(
            f"{escape_controls(error)}\nSee: {' '.join(['ogive', *(error.command_chain or ())])} --help"
        )
    except OgiveError as error:
        return _report_error(str(error))
    except MemoryError:
        return _report_error(
            "There is not enough memory. A table in a folder of files is read a part at a time."
        )
    return 0


def _report_error(message: str) -> int:
    print(f"Error: {message}", file=sys.stderr)
    return EXIT_BAD_INPUT


def _handle_signal(signal_number: int, _: object) -> None:
    """Exit immediately. KeyboardInterrupt would wait for threads, and compiler callbacks suppress it."""
    try:
        output.remove_temporary_files()
        progress.clear_display()
        os.write(2, b"Interrupted.\n")
    finally:
        os._exit(128 + signal_number)
