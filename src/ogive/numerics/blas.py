"""Limit BLAS to one thread while ogive's own threads occupy the CPUs."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  Kernels call SciPy's BLAS, which must be loaded before it can be limited.
from threadpoolctl import ThreadpoolController


@cache
def _find_libraries() -> tuple[ThreadpoolController, ThreadpoolController]:
    """Return the BLAS libraries whose limit applies to the calling thread, and to the whole process."""
    blas = ThreadpoolController().select(user_api="blas")
    per_thread = [
        library["filepath"]
        for library in blas.info()
        if library["internal_api"] == "mkl"
        or (library["internal_api"], library.get("threading_layer")) == ("openblas", "openmp")
    ]
    per_process = [library["filepath"] for library in blas.info() if library["filepath"] not in per_thread]
    return blas.select(filepath=per_thread), blas.select(filepath=per_process)


class _ProcessLimit:
    """A reference-counted limit: the first thread to enter sets it, and the last to exit restores it."""

    def __init__(self) -> None:
        self._lock, self._reference_count = threading.Lock(), 0
        self._limiter: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if self._reference_count == 0:
                with _release_ownership():
                    self._limiter = _find_libraries()[1].limit(limits=1)
            self._reference_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if self._reference_count == 0:
                with _release_ownership():
                    self._limiter.restore_original_limits()


def _release_ownership() -> Any:
    """Return a context that limits no library, and on exit lets other threads set limits again.

    threadpoolctl ignores all threads but the first to set a limit, until that one exits a `limit` context.
    """
    return _find_libraries()[0].select(filepath=[]).limit()


_process_limit = _ProcessLimit()
if hasattr(os, "register_at_fork"):  # a child inherits the lock and the count, but not the threads
    os.register_at_fork(after_in_child=lambda: _ProcessLimit.__init__(_process_limit))


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit every BLAS library to one thread. Contexts may nest, and may overlap between threads."""
    with _process_limit, _find_libraries()[0].limit(limits=1):
        yield


def limit_blas_in_this_thread() -> None:
    """Permanently limit the libraries that have a limit for each thread, as a worker thread needs."""
    _find_libraries()[0].limit(limits=1)
