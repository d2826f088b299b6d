"""Find equal rows, so that each is computed once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ogive.numerics import Array
from ogive.numerics.threads import sum_parts

DEDUPLICATION_ROW_THRESHOLD = 200  # up to this count, evaluating duplicates costs less than merging them


class UniqueRows(NamedTuple):
    """`unique_indices` selects one copy of each row, and `inverse_indices` maps those back to all rows."""

    unique_indices: Any
    inverse_indices: Any

    def sum_weights(self, weight: Array) -> Array:
        return (
            weight
            if isinstance(self.unique_indices, slice)
            else np.bincount(self.inverse_indices, weight).astype(float)
        )


def find_unique_rows(columns: Sequence[np.ndarray]) -> UniqueRows:
    """Deduplicate stacked (column, row) arrays. All rows are kept unless a sample has enough duplicates."""
    count = columns[0].shape[1]
    if count <= DEDUPLICATION_ROW_THRESHOLD:
        return UniqueRows(slice(None), slice(None))

    def hash_rows(rows: slice) -> Array:
        factors = (np.sqrt(np.arange(len(part)) + np.pi * k) for k, part in enumerate(columns, 1))
        return sum_parts([factor @ part[:, rows] for factor, part in zip(factors, columns, strict=True)])

    sample = hash_rows(slice(None, None, max(count // 2000, 1)))
    if len(sample) - len(pd.unique(sample)) <= 0.25 * len(sample) ** 2 / count:
        return UniqueRows(slice(None), slice(None))
    codes = pd.factorize(hash_rows(slice(None)), use_na_sentinel=False)[0]
    first = np.empty(codes.max() + 1, np.intp)
    first[codes[::-1]] = np.arange(count)[::-1]
    representative = first[codes]
    # Hashes can collide, so compare the rows themselves.
    for column in (column for part in columns for column in part):
        different = np.flatnonzero(column != column[representative])
        representative[different] = different
    is_kept = representative == np.arange(count)
    return UniqueRows(np.flatnonzero(is_kept), (np.cumsum(is_kept) - 1)[representative])
