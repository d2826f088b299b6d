"""Numerical routines that are independent of regression models."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Integers = NDArray[np.integer]
MAX_NARROW_COLUMN_COUNT = 12  # up to it, NumPy's overhead for each row exceeds the arithmetic


def compute_squared_norms(vectors: Array) -> Array:
    """The squared length of each row."""
    if vectors.shape[1] <= MAX_NARROW_COLUMN_COUNT and not vectors.flags.f_contiguous:
        return np.square(vectors) @ np.ones(vectors.shape[1])
    return np.einsum("ij,ij->i", vectors, vectors)
