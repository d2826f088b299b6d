"""Run tasks on all CPUs. The division of work, and so the result, is independent of their number."""

import itertools
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

import numpy as np

from ogive import progress
from ogive.numerics import Array
from ogive.numerics.blas import limit_blas_in_this_thread, limit_blas_threads
from ogive.numerics.resources import get_thread_count

# A task must be long enough to amortise waking a thread, and short enough for Ctrl-C to be prompt.
MIN_TASK_NANOSECONDS, MAX_TASK_NANOSECONDS = 1.2e5, 2e7
DEFAULT_TASK_COUNT = 16  # enough to balance the load across a machine's threads
MIN_POINTS_PER_TASK = 128  # so that the rows are read once for many points


class _DaemonPool:
    """Worker threads for all fits. ThreadPoolExecutor would refuse work once the main thread has ended."""

    def __init__(self) -> None:
        self._queue = SimpleQueue[tuple[Future[object], Callable[[], object]]]()
        self._lock, self._worker_count = threading.Lock(), 0

    def submit(
        self, function: Callable[[], object], call_count: int, worker_count: int
    ) -> list[Future[object]]:
        """Queue `call_count` calls of `function`, in a pool of at least `worker_count` workers."""
        with self._lock:
            while self._worker_count < worker_count:
                threading.Thread(target=self._serve_queue, name="ogive", daemon=True).start()
                self._worker_count += 1
        futures = [Future[object]() for _ in range(call_count)]
        for future in futures:
            self._queue.put((future, function))
        return futures

    def _serve_queue(self) -> None:
        limit_blas_in_this_thread()
        while True:
            _run_job(*self._queue.get())  # no local variable keeps the job's arrays alive


def _run_job(future: Future[object], function: Callable[[], object]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)


_pool, _local = _DaemonPool(), threading.local()
if hasattr(os, "register_at_fork"):  # a child inherits no threads
    os.register_at_fork(after_in_child=lambda: _DaemonPool.__init__(_pool))


@contextmanager
def configure_numerics() -> Iterator[None]:
    """Limit BLAS to one thread, and silence NumPy's floating-point warnings."""
    with limit_blas_threads(), np.errstate(all="ignore"):
        yield


@contextmanager
def run_serially() -> Iterator[None]:
    """Run nested tasks serially, because the caller's tasks already occupy the CPUs."""
    was_serial, _local.is_serial = getattr(_local, "is_serial", False), True
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _local.is_serial = was_serial


def map_parallel[Task, Result](function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Return `function` of each task, in order. An error or Ctrl-C stops it after the running tasks."""
    if len(tasks) < 2 or getattr(_local, "is_serial", False):
        return [function(task) for task in tasks]
    results: list[Any] = [None] * len(tasks)
    indices, is_stopped, thread_count = itertools.count(), False, get_thread_count()

    def run_tasks() -> None:
        nonlocal is_stopped
        try:
            # Tasks that leave threads idle may start tasks of their own.
            with run_serially() if len(tasks) >= thread_count else np.errstate(all="ignore"):
                while not is_stopped and (index := next(indices)) < len(tasks):
                    results[index] = function(tasks[index])
                    if len(tasks) > 64:
                        progress.set_fraction(index / len(tasks))
        except BaseException:
            is_stopped = True
            raise

    futures = _pool.submit(run_tasks, min(thread_count, len(tasks)) - 1, thread_count - 1)
    run_tasks()
    for future in futures:
        if not future.cancel():
            future.result()
    return results


def split_range(count: int, size: int) -> list[slice]:
    """Split range(count) into the fewest near-equal slices of at most `size`."""
    slice_count = max(-(-count // max(size, 1)), 1)
    return [slice(count * k // slice_count, count * (k + 1) // slice_count) for k in range(slice_count)]


def sum_parts(parts: Sequence[Any]) -> Any:
    """Return the sum, in order, of arrays or of tuples of arrays."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], tuple):
        return tuple(sum_parts(column) for column in zip(*parts, strict=True))
    return sum(parts[1:], parts[0])


def sum_parallel[Task](function: Callable[[Task], Any], tasks: Sequence[Task], batch: int = 128) -> Any:
    """Return the sum of `function` over the tasks, holding at most `batch` results at a time."""
    total: list[Any] = []
    for start in range(0, len(tasks), batch):
        total = [sum_parts(total + map_parallel(function, tasks[start : start + batch]))]
    return total[0]


def sum_by_point(
    sum_block: Callable[[slice, slice], tuple[Array, ...]],
    points: int,
    rows: int,
    nanoseconds: float,
    min_rows: int = 0,
) -> tuple[Array, ...]:
    """Return each point's sums over all rows. `sum_block` costs `nanoseconds` per point and row.

    A block has about `min_rows` rows or more.
    """
    total_nanoseconds = points * rows * nanoseconds
    worthwhile_count = min(total_nanoseconds / MIN_TASK_NANOSECONDS, DEFAULT_TASK_COUNT)
    task_count = 2 ** int(math.log2(max(worthwhile_count, total_nanoseconds / MAX_TASK_NANOSECONDS, 1)))
    if task_count == 1:
        return sum_block(slice(0, points), slice(0, rows))
    batches = split_range(points, max(-(-points // task_count), MIN_POINTS_PER_TASK))
    segments = split_range(rows, max(-(-rows // max(task_count // len(batches), 1)), min_rows))
    parts = map_parallel(lambda task: sum_block(*task), list(itertools.product(batches, segments)))
    totals = [sum_parts(parts[k : k + len(segments)]) for k in range(0, len(parts), len(segments))]
    return totals[0] if len(totals) == 1 else tuple(map(np.concatenate, zip(*totals, strict=True)))
