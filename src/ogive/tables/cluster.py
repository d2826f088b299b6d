"""Run tasks on Dask: on its local scheduler, or on a cluster while a client is active."""

import itertools
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any
from weakref import WeakSet

from ogive import progress
from ogive.errors import OgiveError
from ogive.numerics.resources import get_thread_count
from ogive.text import escape_controls

CONNECT_SECONDS = 5  # a scheduler answers at once or not at all, and Dask would wait for 30
_checked_clients: WeakSet[Any] = WeakSet()  # the clients whose workers have ogive


def import_dask(module: str = "dask") -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise OgiveError(
            'A folder, a glob or a scheduler needs Dask. In ogive\'s folder, run: pip install ".[dask]"'
        ) from None


@contextmanager
def connect_scheduler(address: str) -> Iterator[None]:
    """Run the context's tasks on the scheduler at `address`."""
    distributed = import_dask("distributed")
    with progress.temporary_stage("Connecting to the scheduler"):
        try:
            client = distributed.Client(address, timeout=CONNECT_SECONDS)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise OgiveError(
                f"Cannot reach a Dask scheduler at {escape_controls(address)}. Start one with `dask "
                "scheduler`, and give the address that it prints, such as tcp://127.0.0.1:8786."
            ) from error
    with client:
        with progress.temporary_stage("Waiting for a worker to join the scheduler"):
            client.wait_for_workers(1)
        yield


def check_workers() -> None:
    """Check that the workers have ogive, as one that cannot unpickle a task never responds."""
    if not (client := _get_client()) or client in _checked_clients:
        return
    with progress.temporary_stage("Starting the workers"):
        # A lambda is pickled by value.
        replies = client.run(lambda: bool(import_module("ogive.api.fitting")), on_error="return")
    for worker, reply in replies.items():
        if isinstance(reply, ImportError):
            raise OgiveError(
                f"The worker at {escape_controls(worker)} cannot import ogive ({escape_controls(reply)}). "
                "Install the same version on the scheduler and on every worker."
            )
    if replies:
        _checked_clients.add(client)


def compute_tasks(tasks: Sequence[Any]) -> list[Any]:
    """Return the results of delayed `tasks` in order, and report progress."""
    check_workers()
    done = itertools.count(1)
    if client := _get_client():
        futures = client.compute(list(tasks))
        for future in import_dask("distributed").as_completed(futures):
            if future.status == "error":
                break
            progress.set_fraction(next(done) / len(tasks))
        return list(client.gather(futures))
    keys = {task.key for task in tasks}

    def count_task(key: object, *_: object) -> None:
        if key in keys:
            progress.set_fraction(next(done) / len(tasks))

    return list(import_dask().compute(*tasks, callbacks=[(None, None, None, count_task, None)]))


def stream_results(tasks: Sequence[Any]) -> Iterator[Any]:
    """Yield the results in order, holding at most one per thread in memory."""
    client = _get_client()
    batch = (sum(client.nthreads().values()) if client else get_thread_count()) or 1
    for start in range(0, len(tasks), batch):
        progress.set_fraction(start / len(tasks))
        yield from import_dask().compute(*tasks[start : start + batch])


def _get_client() -> Any:
    """Return the active Dask client, if any."""
    if "distributed" not in sys.modules:
        return None
    return getattr(import_dask("dask.base").get_scheduler(), "__self__", None)
