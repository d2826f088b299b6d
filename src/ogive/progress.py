"""Progress display for operations that run for longer than a second."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any

lazy from IPython import get_ipython
lazy from IPython.display import DisplayHandle
lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.spinner import Spinner
lazy from rich.text import Text

DISPLAY_DELAY_SECONDS = 1.0
REFRESH_SECONDS, NOTEBOOK_REFRESH_SECONDS = 0.1, 0.25  # a notebook's updates may cross a network
BAR_WIDTH = 20  # characters, so that the line fits 80 columns
# Without a live display, a longer remaining time is printed.
MIN_REPORTED_REMAINING_SECONDS = 10.0


@dataclass
class _ProgressState:
    stage: str = "Starting"
    fraction: float | None = None
    reported_seconds: float = 0.0  # the remaining time that was last printed, in seconds
    counts: str = ""  # the completed and total steps, if the stage counts them
    remaining_seconds: float | None = None
    is_live: bool = False  # whether a display shows it, and is erased at the end
    start_time: float = field(default_factory=time.monotonic)

    def format_line(self, ascii_only: bool = False) -> str:
        fraction, remaining = self.fraction, self.remaining_seconds
        amount = "" if fraction is None else f" {fraction:.0%}"
        if self.counts and fraction is not None:
            full, empty = "#-" if ascii_only else "█░"
            amount = f" {(full * int(BAR_WIDTH * fraction)).ljust(BAR_WIDTH, empty)} {self.counts}"
        times = _format_duration(time.monotonic() - self.start_time)
        times += "" if remaining is None else f", about {_format_duration(remaining)} left"
        return f"{self.stage}{amount} ({times})"


def _format_duration(seconds: float) -> str:
    return f"{seconds / 60:.0f} min" if seconds > 90 else f"{seconds:.0f} s"


type _Display = Callable[[_ProgressState, threading.Event], None]

_current_state: ContextVar[_ProgressState | None] = ContextVar("progress", default=None)
_live_displays: list[Any] = []  # the active `rich.live.Live` displays
# A process that is forked while the display thread imports a module could never import that module.
_import_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_import_lock.acquire, after_in_parent=_import_lock.release, after_in_child=_import_lock.release
    )


def set_stage(stage: str) -> None:
    """Set the current `stage`, and reset its completed fraction."""
    if status := _current_state.get():
        status.stage, status.fraction, status.counts, status.remaining_seconds = stage, None, "", None


def set_fraction(fraction: float) -> None:
    """Set the completed `fraction` of the current stage."""
    if status := _current_state.get():
        status.fraction = fraction


def track_steps[Step](steps: Sequence[Step], later_step_count: float = 0.0) -> Iterator[Step]:
    """Yield `steps` of equal duration and report progress. At least `later_step_count` more follow them."""
    start_time = time.monotonic()
    for index, step in enumerate(steps):
        yield step
        set_fraction((index + 1) / len(steps))
        if not index:
            start_time = time.monotonic()  # the first step may include JIT compilation
        elif (elapsed := time.monotonic() - start_time) > DISPLAY_DELAY_SECONDS / 4:
            seconds = elapsed / index * (len(steps) - index - 1 + later_step_count)
            _report_remaining_time(_current_state.get(), seconds, "This fit")


def _report_remaining_time(status: _ProgressState | None, seconds: float, subject: str) -> None:
    if status and status.is_live:
        status.remaining_seconds = seconds
    elif status and sys.stderr and seconds > max(MIN_REPORTED_REMAINING_SECONDS, 2 * status.reported_seconds):
        status.reported_seconds = seconds
        remaining_time = (
            f"{seconds / 60:.0f} minutes" if seconds > 90 else f"{round(seconds, -1):.0f} seconds"
        )
        print(f"{subject} will take about {remaining_time} more, or longer.", file=sys.stderr, flush=True)


@contextmanager
def temporary_stage(stage: str) -> Iterator[None]:
    """Start `stage`, and restore the previous stage on exit."""
    previous_stage = (_current_state.get() or _ProgressState()).stage
    set_stage(stage)
    try:
        yield
    finally:
        set_stage(previous_stage)


@contextmanager
def exclusive_stage(stage: str) -> Iterator[None]:
    """Start `stage`, and suppress the progress of nested stages."""
    set_stage(stage)
    token = _current_state.set(_ProgressState(reported_seconds=float("inf")))
    try:
        yield
    finally:
        _current_state.reset(token)


@contextmanager
def count_steps(stage: str, total: int) -> Iterator[Callable[[], None]]:
    """Start an exclusive `stage` of `total` steps. Yield a function to call after each step."""
    status, completed, start_time = _current_state.get() or _ProgressState(), 0, 0.0

    def count_step() -> None:
        nonlocal completed, start_time
        completed += 1
        status.fraction, status.counts = completed / total, f"{completed:,}/{total:,}"
        if completed == 1:
            start_time = time.monotonic()  # the first step may include JIT compilation
        elif (elapsed := time.monotonic() - start_time) > DISPLAY_DELAY_SECONDS / 4:
            _report_remaining_time(status, elapsed / (completed - 1) * (total - completed), stage)

    with exclusive_stage(stage):
        yield count_step


@contextmanager
def show_progress(always: bool = False) -> Iterator[None]:
    """Display the block's progress in a terminal or notebook. If `always`, log its stages elsewhere."""
    if _current_state.get():
        yield
        return
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    display = _run_notebook_display if _is_notebook() else _run_spinner if is_terminal else None
    token = _current_state.set(status := _ProgressState(is_live=display is not None))
    try:
        with _start_display_thread(display or _log_stages, status) if display or always else nullcontext():
            yield
    finally:
        _current_state.reset(token)


def _is_notebook() -> bool:
    """Whether this is a running Jupyter kernel. A script may import ipykernel without starting one."""
    return "ipykernel" in sys.modules and hasattr(get_ipython(), "kernel")


@contextmanager
def _start_display_thread(display: _Display, status: _ProgressState) -> Iterator[None]:
    finished = threading.Event()

    def run_display() -> None:
        if not finished.wait(DISPLAY_DELAY_SECONDS):
            display(status, finished)

    # A kernel finds the cell that an output belongs to in a context variable.
    thread = threading.Thread(target=run_display, daemon=True, context=copy_context())
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def clear_display() -> None:
    """Clear the spinner and restore the cursor before `os._exit`, which skips `finally` blocks."""
    for live in _live_displays:
        live.stop()


def _log_stages(status: _ProgressState, finished: threading.Event) -> None:
    logged_stages = set()
    while not finished.is_set():
        if (stage := status.stage) not in logged_stages:
            logged_stages.add(stage)
            sys.stderr.write(f"{stage}...\n")
        finished.wait(REFRESH_SECONDS)


def _run_spinner(status: _ProgressState, finished: threading.Event) -> None:
    with _import_lock:
        console = Console(stderr=True, force_jupyter=False)
        spinner = Spinner("line" if console.options.ascii_only else "dots", Text())
        live = Live(spinner, console=console, transient=True, auto_refresh=False, redirect_stdout=False)
    with live:
        _live_displays.append(live)
        while not finished.is_set():
            spinner.update(text=Text(status.format_line(console.options.ascii_only)))
            live.refresh()
            finished.wait(REFRESH_SECONDS)
    _live_displays.remove(live)


def _run_notebook_display(status: _ProgressState, finished: threading.Event) -> None:
    """Update one output in place, and then empty it. `clear_output` would erase the cell's other outputs."""
    handle = DisplayHandle()
    handle.display({"text/plain": status.format_line()}, raw=True)
    while not finished.wait(NOTEBOOK_REFRESH_SECONDS):
        handle.update({"text/plain": status.format_line()}, raw=True)
    handle.update({}, raw=True)
