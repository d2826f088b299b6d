"""What all the methods of `Fit` share."""

from collections.abc import Iterator
from contextlib import contextmanager

from ogive import progress
from ogive.numerics.threads import configure_numerics
from ogive.results.result import Result


@contextmanager
def computation_context() -> Iterator[None]:
    """Display progress and configure the numerical libraries. It wraps every public call that computes."""
    with progress.show_progress(), configure_numerics():
        yield


class FitBase:
    def __init__(self, result: Result) -> None:
        self._result = result
