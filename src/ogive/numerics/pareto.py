"""The tail of a set of importance weights, as a generalised Pareto distribution."""

import math

import numpy as np

from ogive.numerics import Array
from ogive.numerics.jit import compile_kernel
from ogive.numerics.special import exp, log, log1p

MAX_RELIABLE_PARETO_K = 0.7


def compute_tail_length(draw_count: int) -> int:
    return math.ceil(min(draw_count / 5, 3 * math.sqrt(draw_count)))


def smooth_tails(tails: Array) -> Array:
    """Replace each row's weights by the quantiles of their fitted tail, and return each tail's shape k.

    A row holds the largest weights in ascending order, preceded by the cutoff just below the tail.
    Vehtari, Simpson, Gelman, Yao and Gabry (2024), "Pareto smoothed importance sampling".
    """
    size = tails.shape[1] - 1
    shapes, grid = np.empty(len(tails)), np.empty((2, 30 + int(math.sqrt(size))))
    _fit_and_smooth_tails(tails, shapes, np.empty(size), grid)
    return shapes


@compile_kernel
def _estimate_shape(excess: Array, rate: float) -> float:
    total = 0.0
    for i in range(len(excess)):
        total += log1p(-rate * excess[i])
    return total / len(excess)


@compile_kernel
def _fit_and_smooth_tails(tails: Array, shapes: Array, excess: Array, grid: Array) -> None:
    """Zhang and Stephens (2009), "A new and efficient estimation method for the generalized Pareto"."""
    size, points = len(excess), grid.shape[1]
    for row in range(len(tails)):
        cutoff, largest = tails[row, 0], tails[row, size]
        for i in range(size):
            excess[i] = tails[row, i + 1] - cutoff
        # Repeated draws tie with the cutoff; the quartile is of the weights that exceed it.
        first = 0
        while first < size and excess[first] <= 0:
            first += 1
        above = excess[first:]
        count = len(above)
        if count < 5:
            shapes[row] = 0.0 if largest < 2 * cutoff else math.inf
            continue
        quartile, best = above[int(count / 4 + 0.5) - 1], -math.inf
        for j in range(points):
            rate = 1 / above[count - 1] + (1 - math.sqrt(points / (j + 0.5))) / (3 * quartile)
            k = _estimate_shape(above, rate)
            grid[0, j], grid[1, j] = rate, count * (log(-rate / k) - k - 1)
            best = grid[1, j] if grid[1, j] > best else best
        rate = mass = 0.0
        for j in range(points):
            weight = exp(grid[1, j] - best)
            if weight > 0:
                rate, mass = rate + weight * grid[0, j], mass + weight
        k = _estimate_shape(above, rate / mass)
        scale = -k * mass / rate
        k = (count * k + 5) / (count + 10)  # a weak prior toward 0.5
        if not abs(k) < math.inf:
            shapes[row] = math.inf
            continue
        shapes[row] = k
        for i in range(count):
            quantile = cutoff + scale * (exp(-k * log1p(-(i + 0.5) / count)) - 1) / k
            tails[row, 1 + first + i] = quantile if quantile < largest else largest
