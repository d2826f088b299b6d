"""The priors of docs/priors.md and docs/horseshoe.md, as transformations of standard normal variables.

A transformation maps "standard" coordinates, which are independent standard normal under the prior, to
"natural" ones, such as coefficients and group effects. Arrays have shape (coordinate, point).
"""

import re
from functools import cache

import numpy as np
from scipy import optimize, special, stats

from random_models.likelihood import get_censoring_intervals

DEFAULT_WIDTH = 2.5  # in units of c
SLAB_DF = 8
# Interpolating a quantile function at these standard normal values moves its CDF by less than 1e-4.
GRID = np.linspace(-12, 12, 4801)
MAX_LOG_VALUE = 150  # a vague prior's quantiles are clipped here, so that their squares do not overflow

DISTRIBUTIONS = {
    "normal": stats.norm,
    "student_t": stats.t,
    "cauchy": stats.cauchy,
    "laplace": stats.laplace,
    "beta": stats.beta,
    "exponential": lambda rate: stats.expon(scale=1 / rate),
    "gamma": lambda shape, rate: stats.gamma(shape, scale=1 / rate),
    "inverse_gamma": lambda shape, scale: stats.invgamma(shape, scale=scale),
    "lognormal": lambda log_mean, log_sd: stats.lognorm(log_sd, scale=np.exp(log_mean)),
    "uniform": lambda lower, upper: stats.uniform(lower, upper - lower),
    "inverse_root_exponential": lambda rate: stats.invweibull(0.5, scale=rate**2),
    "lkj": lambda eta: stats.beta(eta, eta, -1, 2),  # the one correlation of a 2 by 2 matrix
}


class QuantileMap:
    """The increasing, piecewise linear function that gives a standard normal variable the prior `text`.

    If `lower` is given, the prior is truncated there, and the function gives the log of the parameter.
    """

    def __init__(self, text, lower=None):
        name, arguments = re.fullmatch(r"(\w+)\((.*)\)", text).groups()
        distribution = DISTRIBUTIONS[name](*map(float, arguments.split(",")))
        excluded = 0 if lower is None else distribution.cdf(lower)
        tails = (1 - excluded) * special.ndtr(-np.abs(GRID))
        with np.errstate(all="ignore"):
            self.values = np.append(
                distribution.ppf(excluded + tails[GRID < 0]), distribution.isf(tails[GRID >= 0])
            )
            if lower is not None:
                self.values = np.log(np.fmax(self.values, lower)).clip(-MAX_LOG_VALUE, MAX_LOG_VALUE)
        self.slopes = np.diff(self.values) / np.diff(GRID)

    def transform(self, standard):
        """Return the values and their derivatives. Beyond `GRID` the function is extrapolated linearly."""
        index = ((standard - GRID[0]) / (GRID[1] - GRID[0])).astype(int).clip(0, len(self.slopes) - 1)
        return self.values[index] + self.slopes[index] * (standard - GRID[index]), self.slopes[index]

    def invert(self, values):
        index = (np.searchsorted(self.values, values) - 1).clip(0, len(self.slopes) - 1)
        return GRID[index] + (values - self.values[index]) / self.slopes[index]


build_quantile_map = cache(QuantileMap)


def compute_positive(text, standard, lower=0):
    """Return the values of a positive parameter whose prior is `text`."""
    return np.exp(build_quantile_map(text, lower).transform(standard)[0])


class IndependentPrior:
    """The user's prior on some coefficients.

    Like the other classes here, it has `transform`, which returns the natural coordinates and the log
    determinant of its Jacobian, and `invert`. Both take the rows `indices` of arrays with all coordinates.
    """

    def __init__(self, indices, text):
        self.indices, self.quantile_map = indices, build_quantile_map(text)

    def transform(self, standard):
        values, slopes = self.quantile_map.transform(standard[self.indices])
        return values, np.log(slopes).sum(axis=0)

    def invert(self, natural):
        return self.quantile_map.invert(natural[self.indices])


class NormalPrior:
    def __init__(self, indices, mean, covariance):
        self.indices, self.mean, self.root = indices, mean, np.linalg.cholesky(covariance)
        self.inverse_root = np.linalg.inv(self.root)

    def transform(self, standard):
        return self.mean + self.root @ standard[self.indices], np.log(self.root.diagonal()).sum()

    def invert(self, natural):
        return self.inverse_root @ (natural[self.indices] - self.mean)


class HorseshoePrior:
    """The regularised horseshoe. `scale_indices` are those of the global, slab and local scales.

    The scales' natural coordinates equal their standard ones. `units` holds c / sd(x) for each slope.
    """

    def __init__(self, indices, scale_indices, units, global_scale):
        self.indices, self.scale_indices = indices, scale_indices
        self.units, self.global_scale = np.array(units)[:, None], global_scale

    def compute_sds(self, coordinates):
        scales = coordinates[self.scale_indices]
        half_cauchy = compute_positive("cauchy(0, 1)", scales[1:])
        slab_variance = compute_positive(f"inverse_gamma({SLAB_DF / 2}, {SLAB_DF / 2})", scales[0])
        unregularised = self.global_scale * half_cauchy[0] * half_cauchy[1:]
        return self.units / np.sqrt(1 / unregularised**2 + 1 / slab_variance)

    def transform(self, standard):
        sds = self.compute_sds(standard)
        return sds * standard[self.indices], np.log(sds).sum(axis=0)

    def invert(self, natural):
        return natural[self.indices] / self.compute_sds(natural)


class EffectPrior:
    """Normal effects in one or two columns, with `indices` of shape (column, group).

    `scale_indices` are those of the sds and any correlation, and `scale_priors` their priors.
    """

    def __init__(self, indices, scale_indices, scale_priors):
        self.indices, self.scale_indices, self.scale_priors = indices, scale_indices, scale_priors

    def compute_root(self, coordinates):
        """Return the Cholesky factor of one group's covariance, with shape (column, column, point)."""
        width, scales = len(self.indices), coordinates[self.scale_indices]
        root = np.zeros((width, width, coordinates.shape[1]))
        for column in range(width):
            root[column, column] = compute_positive(self.scale_priors[column], scales[column])
        if len(scales) > width:
            correlation = build_quantile_map(self.scale_priors[width]).transform(scales[width])[0]
            root[1] = root[1, 1] * [correlation, np.sqrt(1 - correlation**2)]
        return root

    def transform(self, standard):
        root = self.compute_root(standard)
        effects = np.einsum("ijp,jgp->igp", root, standard[self.indices])
        return effects, self.indices.shape[1] * np.log(root.diagonal()).sum(axis=1)

    def invert(self, natural):
        root, standard = self.compute_root(natural), natural[self.indices]
        standard[0] /= root[0, 0]
        if len(standard) == 2:
            standard[1] = (standard[1] - root[1, 0] * standard[0]) / root[1, 1]
        return standard


def compute_sd(values, weights):
    return float(np.sqrt(np.cov(values, fweights=weights)))


def get_scaling_weights(model):
    """Return the weights of the rows from which the main formula's defaults take their centre and scale."""
    return model.weights * (model.outcome > 0 if model.family in ("hurdle_gamma", "hurdle_lognormal") else 1)


def compute_default_scaling(model):
    """Return m and c, the centre and scale of the main formula's default priors."""
    family, weights = model.family, get_scaling_weights(model)
    used = weights > 0
    offset = np.asarray(model.table.get("o", np.zeros(len(weights))))[used]
    y, weights = model.outcome[used], weights[used]
    if family in ("gaussian", "student_t", "lognormal", "hurdle_lognormal"):
        transform = (lambda value: np.log(np.maximum(value, 0))) if model.link == "log" else np.asarray
        residuals = transform(y) - offset
        mean, sd = np.average(residuals, weights=weights), compute_sd(residuals, weights)
        if "s" in model.table:
            return mean, np.sqrt(sd**2 + np.mean(model.table["s"] ** 2))
        if "c" in model.table:
            low, high = (transform(limit[used]) - offset for limit in get_censoring_intervals(model))
            return fit_censored_normal((low - mean) / sd, (high - mean) / sd, weights) * sd + [mean, 0]
        return mean, sd
    if family in ("gamma", "weibull", "hurdle_gamma"):
        return np.log(np.average(y / np.exp(offset), weights=weights)), 1.0
    if model.link == "log":
        return np.log((weights @ y + 0.5) / (weights @ np.exp(offset))), 1.0
    return np.average(offset, weights=weights) * (1 if family == "ordinal" else -1), 1.0


def fit_censored_normal(low, high, weights):
    """Return the maximum likelihood mean and sd, given values that lie between `low` and `high`."""

    def compute_loss(point):
        start, end = (low - point[0]) / np.exp(point[1]), (high - point[0]) / np.exp(point[1])
        probability = special.ndtr(np.minimum(end, -start)) - special.ndtr(np.minimum(start, -end))
        return -weights @ np.where(low == high, -(start**2) / 2 - point[1], np.log(probability))

    options = {"initial_simplex": [[0, 0], [1, 0], [0, 1]]}
    mean, log_sd = optimize.minimize(compute_loss, [0, 0], method="Nelder-Mead", options=options).x
    return np.array([mean, np.exp(log_sd)])
