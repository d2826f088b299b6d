"""The posterior probability outside the smallest joint credible region that holds zero."""

import math

import numpy as np
from scipy.special import ndtri

from ogive.numerics import Array

SKEW_QUANTILE = 0.025
# Three times the sampling sd of the estimated skew parameter, times the square root of the draw count. A
# smaller skew is ignored, because correcting for it would only add noise.
SKEW_NOISE_THRESHOLD = 3.6
MIN_ESS_FRACTION = 0.25  # of the draws, which every converged fit has
RANK_TOLERANCE = 1e-7  # of a singular value, for columns of unit length


def whiten_draws(draws: Array) -> tuple[Array, Array]:
    """Return the map from deviations of (dimension, draw) `draws` to orthonormal rows, and those rows."""
    deviations = draws - draws.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(deviations, axis=1)
    norms[norms == 0] = 1
    axes, lengths, whitened = np.linalg.svd(deviations / norms[:, None], full_matrices=False)
    is_varying = lengths > RANK_TOLERANCE
    return (axes[:, is_varying] / lengths[is_varying]).T / norms, whitened[is_varying]


def condition_on_zero(draws: Array, others: Array) -> Array:
    """Remove from `draws` their regression on `others`, in each canonical direction that exceeds the noise.

    For normal draws, the result has their distribution given that `others` are zero.
    """
    transform, basis = whiten_draws(others)
    _, correlations, axes = np.linalg.svd(whiten_draws(draws)[1] @ basis.T, full_matrices=False)
    # The largest singular value of a matrix of noise, plus two sds.
    noise = (math.sqrt(len(draws)) + math.sqrt(len(basis)) + 2) / math.sqrt(MIN_ESS_FRACTION * draws.shape[1])
    axes = axes[correlations > noise]
    return draws - draws @ (axes @ basis).T @ (axes @ transform @ others)


def compute_joint_tail_probability(draws: Array) -> float:
    """Return the fraction of (dimension, draw) `draws` that lie farther from their centre than zero does.

    The contours are ellipsoids, as in Box and Tiao (1973), "Bayesian inference in statistical analysis",
    after any skew in the direction of zero is removed. In one dimension they are central intervals.
    """
    if len(draws) == 1:
        return float(2 * min((draws > 0).mean(), (draws < 0).mean()))
    transform, whitened = whiten_draws(draws)
    origin = -transform @ draws.mean(axis=1)
    distance = np.linalg.norm(origin)
    along = origin / distance @ whitened
    across = (whitened**2).sum(axis=0) - along**2
    squares = _remove_skew(np.append(along, distance)) ** 2
    return float(np.mean(squares[:-1] + across >= squares[-1]))


def _remove_skew(values: Array) -> Array:
    """Invert Tukey's g transformation, keeping the mean and sd. The last of `values` is not a draw."""
    low, median, high = np.quantile(values[:-1], [SKEW_QUANTILE, 0.5, 1 - SKEW_QUANTILE])
    z = -ndtri(SKEW_QUANTILE)
    skew = math.log((high - median) / (median - low)) / z
    if abs(skew) * math.sqrt(len(values)) < SKEW_NOISE_THRESHOLD:
        return values
    scale = skew * (high - low) / (2 * math.sinh(skew * z))
    # Beyond the end of the transformation's range, the result is far in the tail but finite.
    scores = np.log(np.maximum(1 + skew * (values - median) / scale, math.exp(-10 * abs(skew)))) / skew
    return scores * values[:-1].std()
