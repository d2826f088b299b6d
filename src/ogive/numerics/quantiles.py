"""Quantiles of many sets of draws at once."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ogive.numerics import Array

NORMAL_IQR = 1.349  # the distance between a standard normal's quartiles


def compute_row_quantiles(draws: Array, probabilities: Array) -> Array:
    """As `np.quantile(draws, shares, axis=1)`, which is several times slower than NumPy's SIMD sort."""
    return compute_sorted_quantiles(np.sort(draws, axis=1), probabilities)


def compute_sorted_quantiles(ordered: Array, probabilities: Array) -> Array:
    position = probabilities * (ordered.shape[1] - 1)
    below = position.astype(int)
    low, high = ordered[:, below], ordered[:, np.minimum(below + 1, ordered.shape[1] - 1)]
    return np.where(low == high, low, low + (high - low) * (position - below)).T


@lru_cache(4)
def get_stratified_uniforms(count: int) -> Array:
    """One point from each of `count` equal parts of (0, 1), in a fixed, shuffled order."""
    return (np.random.default_rng(0).permutation(count) + 0.5) / count


def call_cached(function: Callable[..., Array], *arguments: Array) -> Array:
    """Memoise a slow inverse CDF if all `arguments` are 1-D, as those are the same in every tile of rows."""
    flat = all(each.ndim == 1 for each in arguments)
    return (
        _call_with_buffers(function, *(each.tobytes() for each in arguments))
        if flat
        else function(*arguments)
    )


@lru_cache(4)
def _call_with_buffers(function: Callable[..., Array], *arguments: bytes) -> Array:
    return function(*map(np.frombuffer, arguments))
