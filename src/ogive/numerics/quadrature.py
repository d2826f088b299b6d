"""Quadrature rules for expectations over independent standard normal variables."""

import math
from functools import lru_cache

import numpy as np
from scipy.special import ndtri
lazy from scipy.stats import qmc

from ogive.numerics import Array

MAX_GRID_DIMENSION = 3  # above it, `MAX_GRID_NODES` would force a step greater than 1
MAX_GRID_NODES = 2048  # bounds the cost of one integral. The step is increased to stay within it
SOBOL_NODES = 512  # gives an absolute error of about 0.002 in a probability


@lru_cache(256)
def build_normal_rule(dimension: int, step: float, radius: float) -> tuple[Array, Array]:
    """Return (node, dimension) nodes and weights that sum to 1.

    This is the trapezoidal rule within `radius` of the origin. Its error falls exponentially in 1 / `step`
    (Trefethen and Weideman, 2014, "The exponentially convergent trapezoidal rule"), so the node count grows
    in proportion to the integrand's steepness, where that of Gauss-Hermite grows with its square.
    """
    if dimension > MAX_GRID_DIMENSION:
        return _build_sobol_rule(dimension)
    unit_volume = math.pi ** (dimension / 2) / math.gamma(dimension / 2 + 1)
    step = max(step, radius * (unit_volume / MAX_GRID_NODES) ** (1 / dimension))
    axis = step * np.arange(-int(radius / step), int(radius / step) + 1)
    nodes = np.stack(np.meshgrid(*[axis] * dimension), axis=-1).reshape(-1, dimension)
    nodes = nodes[np.linalg.norm(nodes, axis=1) <= radius]
    weights = np.exp(-0.5 * np.square(nodes).sum(axis=1))
    return nodes, weights / weights.sum()


@lru_cache(256)
def build_hermite_rule(dimension: int, order: int, radius: float) -> tuple[Array, Array]:
    """As `build_normal_rule`, for the product of Gauss-Hermite rules with `order` nodes each."""
    axis, axis_weights = np.polynomial.hermite_e.hermegauss(order)
    indices = np.indices([order] * dimension).reshape(dimension, -1).T
    indices = indices[np.linalg.norm(axis[indices], axis=1) <= radius]
    weights = axis_weights[indices].prod(axis=1)
    return axis[indices], weights / weights.sum()


def _build_sobol_rule(dimension: int) -> tuple[Array, Array]:
    """Antithetic and whitened, which makes it exact for polynomials up to degree 3."""
    half = ndtri(qmc.Sobol(dimension, seed=0).random(SOBOL_NODES // 2))
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
    return np.vstack([half, -half]), np.full(SOBOL_NODES, 1 / SOBOL_NODES)
