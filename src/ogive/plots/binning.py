"""Bins and kernel densities."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ogive.numerics import Array, Integers


def assign_quantile_bins(values: Array, weight: Array, max_bins: int, min_weight: float = 0) -> Integers:
    """Return each value's index among at most `max_bins` bins of about equal weight. Ties share a bin.

    A bin with less than `min_weight` is merged with its smaller neighbour, while more than three remain.
    """
    distinct, bins = np.unique(values, return_inverse=True)
    if len(distinct) > max_bins:
        totals = np.bincount(bins, weight)
        coarse = (max_bins * (np.cumsum(totals) - totals / 2) / totals.sum()).astype(int)
        bins = np.unique(coarse, return_inverse=True)[1][bins]
    while len(totals := np.bincount(bins, weight)) > 3 and totals.min() < min_weight:
        smallest_bin, padded = int(totals.argmin()), np.pad(totals, 1, constant_values=np.inf)
        bins = bins - (bins >= smallest_bin + (padded[smallest_bin + 2] < padded[smallest_bin]))
    return bins


def estimate_bandwidth(values: Array) -> float:
    """Silverman's rule of thumb."""
    spread = min(values.std(), np.ptp(np.quantile(values, [0.25, 0.75])) / 1.349 or np.inf)
    return float(0.9 * spread * len(values) ** -0.2)


def estimate_density(values: Array, edges: Array, kernel_sd: float, total_count: int) -> Array:
    """Return the density in each cell, normalised by `total_count`. Reflection avoids bias at a bound."""
    cell_width = edges[1] - edges[0]
    # With an sd under 1.5 cells, the discretisation would be visible.
    return gaussian_filter1d(
        np.histogram(values, edges)[0] / (total_count * cell_width), max(kernel_sd / cell_width, 1.5)
    )
