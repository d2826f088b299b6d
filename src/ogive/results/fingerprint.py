"""A checksum of rows that is independent of their order, partitioning and file format."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ogive.numerics.partitions import Partitions
from ogive.tables.cases import Cases
from ogive.tables.columns import NUMERAL, Column, Labels, as_number, is_boolean
from ogive.tables.incomplete import MASK_PREFIX, remove_missing_masks
from ogive.tables.table_list import TableVersions

UNHASHED_BIT_COUNT = 26  # low mantissa bits, which differ between text parsers and are excluded from the hash
MAX_ULP_DIFFERENCE = 200  # maximum difference between parsers, in units in the last place
MISSING_BITS = np.uint64(2**64 - 1)  # those of a NaN, which no observed number has


class Fingerprint(NamedTuple):
    """`residue` is the sum of the unhashed bits, with signs from the hash. `values` counts its terms."""

    digest: str
    residue: float
    values: int

    @classmethod
    def from_cases(cls, cases: Partitions[Cases]) -> Fingerprint:
        def hash_partition(part: Cases) -> tuple[int, float, int]:
            names = remove_missing_masks(part).columns
            hashes, residue = hash_rows(part, names), 0.0
            for k, name in enumerate(sorted(names)):
                signs = (hashes >> np.uint64(k % 64) & np.uint64(1)) - 0.5
                residue += 2 * signs @ _split_observed_bits(part, name)[1]
            return int(hashes.sum()), residue, len(part) * len(names)

        parts = (
            list(map(hash_partition, cases.versions))
            if isinstance(cases, TableVersions)
            else cases.collect(hash_partition)
        )
        digest, residue, values = map(sum, zip(*parts, strict=True))
        if isinstance(cases, TableVersions):  # each draw belongs to the table at one index
            digest += sum(index * (part[0] >> 1) for index, part in enumerate(parts))
        return cls(f"{digest % 2**64:016x}", float(residue), values)

    def matches(self, other: Fingerprint) -> bool:
        return (
            self.digest == other.digest
            and abs(self.residue - other.residue) <= MAX_ULP_DIFFERENCE * self.values**0.5
        )


def hash_rows(cases: Cases, names: Iterable[str]) -> np.ndarray:
    hashes = np.zeros(len(cases), np.uint64)
    for name in sorted(names):
        hashes = pd.util.hash_array(hashes + _split_observed_bits(cases, name)[0] + np.uint64(1))
    return hashes


def _split_observed_bits(cases: Cases, name: str) -> tuple[np.ndarray, np.ndarray]:
    """As `_split_bits`. Whatever stands in for a missing value has no effect."""
    hashed_bits, remainder = _split_bits(cases.columns[name])
    if not isinstance(mask := cases.columns.get(MASK_PREFIX + name), np.ndarray):
        return hashed_bits, remainder
    return np.where(mask, MISSING_BITS, hashed_bits), np.where(mask, 0, remainder)


def _split_bits(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """Return each value's hashed bits and its remainder. A numeric string is treated as its number."""
    if isinstance(column, Labels):
        numbers = np.array(
            [as_number(x) if NUMERAL.fullmatch(x) or is_boolean(x) else None for x in column.names], float
        )
        hashed_bits, remainder = _split_bits(numbers)
        text_hashes = pd.util.hash_array(np.array(column.names, dtype=object))
        return np.where(np.isnan(numbers), text_hashes, hashed_bits)[column.codes], remainder[column.codes]
    numbers = np.asarray(column, dtype=float) + 0.0
    bits = numbers.view(np.int64)
    hashed_bits = np.where(
        numbers == np.rint(numbers),
        bits,
        (bits + 2 ** (UNHASHED_BIT_COUNT - 1)) >> UNHASHED_BIT_COUNT << UNHASHED_BIT_COUNT,
    )
    return hashed_bits.view(np.uint64), bits - hashed_bits
