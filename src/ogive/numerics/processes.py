"""Run many small tasks in forked processes. Threads cannot share work that is mostly Python's own.

A pool's workers would outlive a command that is interrupted. These exit when their pipe breaks.
"""

import multiprocessing
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Generator
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection

from ogive.numerics.resources import get_thread_count
from ogive.numerics.threads import run_serially

MIN_TASKS_PER_PROCESS = 8  # a fork, with its page faults, takes as long as several small fits


def map_in_processes[Value](
    function: Callable[[int], Value], count: int, max_process_count: float
) -> Generator[Value]:
    """Yield `function(index)` for each index below `count`. It must have no effect but its value.

    The first call precedes the forks, so that the workers inherit its imports and compiled kernels.
    """
    # Other systems' libraries do not survive a fork, and a server's threads may hold locks.
    can_fork = sys.platform == "linux" and threading.current_thread() is threading.main_thread()
    process_count = int(min(get_thread_count(), count // MIN_TASKS_PER_PROCESS, max_process_count))
    if process_count < 2 or not can_fork or multiprocessing.current_process().daemon:
        yield from map(function, range(count))
        return
    yield function(0)
    context, readers = multiprocessing.get_context("fork"), dict[int, Connection]()
    with ExitStack() as stack:
        for first in range(1, process_count):
            readers[first], writer = context.Pipe(duplex=False)
            arguments = function, range(first, count, process_count), writer, list(readers.values())
            worker = context.Process(target=_run_worker, args=arguments, daemon=True)
            with writer, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                worker.start()  # the warning is about threads, and the pool's are idle
            for cleanup in readers[first].close, worker.join, worker.kill:
                stack.callback(cleanup)
        for index in range(1, count):
            yield _receive_or_compute(function, index, readers.get(index % process_count))


def _receive_or_compute[Value](
    function: Callable[[int], Value], index: int, reader: Connection | None
) -> Value:
    """If the worker has exited early, compute the value here, where an exception can propagate."""
    if reader:
        with suppress(EOFError):
            return reader.recv()
    with run_serially():
        return function(index)


def _run_worker(
    function: Callable[[int], object], indices: range, writer: Connection, readers: list[Connection]
) -> None:
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        if callable(signal.getsignal(number)):  # only the parent reports an interruption
            signal.signal(number, signal.SIG_DFL)
    for reader in readers:  # so that a write fails once the parent has exited
        reader.close()
    with run_serially(), suppress(Exception):
        for index in indices:
            writer.send(function(index))
