"""A change of variables that makes a skewed posterior nearly normal.

A level with few events skews the posterior along one direction, and one with none causes a steep drop.
Those directions are found from the third derivatives at the mode. Each is then mapped through the quantiles
of the posterior along it, so that a normal proposal has the right shape in all of them at once.
"""

import numpy as np
from scipy.linalg import polar
from scipy.special import log_ndtr

from ogive.bijectors.base import DirectionalBijector
from ogive.bijectors.quantile import QuantileMap
from ogive.inference.posterior import Posterior
from ogive.inference.transformed import Reparameterisation
from ogive.model.likelihood import compute_row_derivatives
from ogive.numerics import Array
from ogive.samplers.base import AffineTransform

MAX_DIMENSION = 100  # with 300 rare levels, Hamiltonian Monte Carlo took half the time
ITERATION_COUNT = 4  # twice as many gave no better proposals
MIN_SKEW = 0.15  # the third derivative, in sds. Less costs a proposal under 1% of its acceptances
PREDICTOR_STEP = 0.01  # in a row's predictor, for the difference of its curvature
MAX_SCORE, SCORE_SPACING = 4.0, 0.25  # of the map's knots, in normal scores; it is linear elsewhere
MAX_WIDE_WEIGHT = 0.01  # of a wide normal component, as a conditional can be narrower than a marginal
WIDE_SD_FACTOR = 1.5  # that normal's sd, over the line's root mean square distance from the mode
MAX_MEDIAN_OFFSET = 0.5  # sds from the mode to a line's median. A level with one event has 0.33
MAX_STEP_DROP = 1.5  # in log density between adjacent grid points. A normal's is less, out to 3 sds
MIN_END_DROP = 16.0  # in log density at both ends of a line, or the map would truncate mass

_SCORES = np.arange(-MAX_SCORE, MAX_SCORE + SCORE_SPACING / 2, SCORE_SPACING)
_LOGITS = log_ndtr(_SCORES) - log_ndtr(-_SCORES)
# Sds from the mode: dense near it, where the density may drop steeply, and covering a prior's tail.
_FINE_GRID = 0.8 * np.sinh(np.linspace(-6.3, 6.3, 841))
_COARSE_GRID = _FINE_GRID[::12]


def normalise_skewed_directions(posterior: Posterior, affine: AffineTransform) -> Reparameterisation | None:
    """Return None if no direction is skewed, or they cannot be found."""
    likelihood = posterior.likelihood
    if likelihood.size > MAX_DIMENSION or not likelihood.is_in_memory:
        return None
    if len(posterior.bounded_rows):  # the nearest orthonormal axes to the coefficients that have limits
        loadings = affine.covariance_root @ posterior.bounded_rows.T
        axes = polar(loadings / np.linalg.norm(loadings, axis=0))[0]
    elif not (likelihood.family.is_basic_glm and (axes := _find_skewed_axes(posterior, affine)).size):
        return None
    moves = axes.T @ affine.covariance_root
    quantiles = _compute_line_quantiles(posterior, affine.centre, moves, np.zeros(len(moves)))
    # The mode can lie between several steep drops, which truncate lines through it but not the bulk.
    medians = quantiles[:, len(_SCORES) // 2]
    if np.count_nonzero(np.abs(medians) > MAX_MEDIAN_OFFSET) > 1:
        quantiles = _compute_line_quantiles(posterior, affine.centre, moves, medians)
    if not (np.diff(quantiles) > 0).all():
        return None
    rows = (affine.inverse_root @ axes).T
    return Reparameterisation(
        DirectionalBijector(QuantileMap(_SCORES, quantiles), rows, moves, rows @ affine.centre)
    )


def _find_skewed_axes(posterior: Posterior, affine: AffineTransform) -> Array:
    """Return orthonormal standardised axes, by the symmetric iteration of Hyvärinen's (1999) FastICA."""
    rows, size = posterior.likelihood.collect_rows(), posterior.likelihood.size
    design, eta = (
        rows.design @ affine.covariance_root[:, :size].T,
        rows.design @ posterior.prior.constrain_theta(affine.centre[None])[0, :size],
    )
    nearby, auxiliary = (
        eta + np.array([[[-PREDICTOR_STEP]], [[PREDICTOR_STEP]]]),
        np.tile(affine.centre[size:], (2, 1)),
    )
    below, above = compute_row_derivatives(posterior.likelihood.family, rows, nearby, auxiliary).curvature
    third = np.nan_to_num((below - above) / (2 * PREDICTOR_STEP))
    axes = np.linalg.eigh(design.T * (np.abs(third) * np.linalg.norm(design, axis=1)) @ design).eigenvectors
    for iteration in range(ITERATION_COUNT + 1):
        image = design.T * third @ (design @ axes) ** 2
        skew = (image * axes).sum(axis=0)
        if iteration < ITERATION_COUNT:
            # The most skewed axes have the largest weights, and those with no skew are unchanged.
            left, _, right = np.linalg.svd(image * skew + MIN_SKEW**2 * axes)
            axes = left @ right
    return axes[:, np.abs(skew) > MIN_SKEW]


def _compute_line_quantiles(posterior: Posterior, centre: Array, moves: Array, crossing: Array) -> Array:
    """Return the quantiles on lines that cross at `crossing`, or NaN if a line truncates its mass."""
    lines = centre + crossing @ moves + (_COARSE_GRID - crossing[:, None])[:, :, None] * moves[:, None]
    log_densities = posterior.approximate_log_density(np.concatenate(lines)).reshape(len(moves), -1)
    drops = np.fmin(np.fmax.reduce(log_densities, axis=1, keepdims=True) - log_densities, 1e6)
    if drops[:, [0, -1]].min() < MIN_END_DROP:
        return np.full((len(moves), len(_SCORES)), np.nan)
    return _interpolate_quantiles(drops, MAX_WIDE_WEIGHT * min(1, 5 / len(moves)))


def _interpolate_quantiles(drops: Array, wide_weight: float) -> Array:
    """`drops` is each line's maximum log density minus its values. Its signed root interpolates best."""
    # A steep drop may lie anywhere between two grid points, so it is assigned to the outer one.
    clipped = drops.copy()
    clipped[:, 1:-1] = np.minimum(drops[:, 1:-1], np.minimum(drops[:, :-2], drops[:, 2:]) + MAX_STEP_DROP)
    roots = np.copysign(np.sqrt(clipped), _COARSE_GRID - _COARSE_GRID[drops.argmin(axis=1), None])
    masses = _compute_masses(np.array([np.interp(_FINE_GRID, _COARSE_GRID, line) for line in roots]))
    wide = _compute_masses(
        _FINE_GRID / np.sqrt(2 * WIDE_SD_FACTOR**2 * np.maximum(masses @ _FINE_GRID[1:] ** 2, 1))[:, None]
    )
    cdf = np.cumsum((1 - wide_weight) * masses + wide_weight * wide, axis=1)
    return np.array([np.interp(_LOGITS, np.log(each / (1 + 1e-12 - each)), _FINE_GRID[1:]) for each in cdf])


def _compute_masses(roots: Array) -> Array:
    densities = np.exp(-np.minimum(roots**2, 100))  # smaller numbers would be subnormal, and slow
    masses = (densities[:, 1:] + densities[:, :-1]) * np.diff(_FINE_GRID)
    return masses / masses.sum(axis=1, keepdims=True)
