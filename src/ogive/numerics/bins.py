"""Sums over bins, as products with a sparse matrix."""

import numpy as np
from scipy import sparse

from ogive.numerics import Array, Integers


def build_indicator(bins: Integers, weight: Array, bin_count: int) -> sparse.csc_array:
    """Return the (bin, row) matrix of weights, from (row, variable) `bins`."""
    starts = np.arange(len(weight) + 1) * bins.shape[1]
    return sparse.csc_array(
        (np.repeat(weight, bins.shape[1]), bins.ravel(), starts), (bin_count, len(weight))
    )
