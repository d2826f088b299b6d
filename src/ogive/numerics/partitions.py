"""Partitioned data. Every pass over the data uses this interface, so one engine serves memory and Dask."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from ogive.numerics.threads import sum_parts


class Partitions[Piece](Protocol):
    def map[Result](self, function: Callable[[Piece], Result]) -> Partitions[Result]:
        """Apply `function` to each partition, either immediately or lazily on every pass."""

    def collect[Result](self, function: Callable[[Piece], Result]) -> list[Result]:
        """In one pass, return the result of `function`, which should be small, for each partition in turn."""

    def sum_results(self, function: Callable[[Piece], Any]) -> Any:
        """Return the sum of the arrays, or tuples of arrays, that `function` returns, in one pass."""
        return sum_parts(self.collect(function))


@dataclass(frozen=True)
class InMemoryPartition[Piece](Partitions[Piece]):
    """The one-partition case."""

    partition: Piece

    def map[Result](self, function: Callable[[Piece], Result]) -> InMemoryPartition[Result]:
        return InMemoryPartition(function(self.partition))

    def collect[Result](self, function: Callable[[Piece], Result]) -> list[Result]:
        return [function(self.partition)]
