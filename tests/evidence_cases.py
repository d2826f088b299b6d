"""Small models whose marginal likelihoods come from quadrature, with SciPy's densities alone.

A case's `compute_expected` takes the factor on the priors' width, and returns the log marginal likelihood.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

import ogive

_rng = np.random.default_rng(4)
X = np.round(_rng.normal(3, 1, 24))  # rounded, so that rows merge
CENTRED, GROUP = X - X.mean(), np.arange(24) % 6
_eta = 0.6 * CENTRED + 0.8 * _rng.normal(size=6)[GROUP]
TABLE = pd.DataFrame({"x": X, "g": GROUP, "n": _rng.integers(1, 6, 24), "v": _rng.normal(size=24)})
TABLE["above"] = X > 3
TABLE["y"] = _eta + _rng.normal(size=24)
TABLE["yes"], TABLE["high"] = (TABLE.y > 0).astype(int), (X > 3).astype(int)
TABLE["level"], TABLE["size"] = np.digitize(TABLE.y, [-0.6, 0.6]), np.exp(TABLE.y)
TABLE["s"], TABLE["k"] = _rng.binomial(TABLE.n, special.expit(_eta)), _rng.poisson(TABLE.n * np.exp(_eta))
Y, N, YES, K, S = (TABLE[name].to_numpy() for name in ("y", "n", "yes", "k", "s"))


class Case(NamedTuple):
    formula: str
    options: dict
    compute_expected: Callable[[float], float]

    def fit_model(self, seed=1, table=TABLE, **overrides):
        return ogive.fit(self.formula, table, seed=seed, **self.options | overrides)


def build_real_grid(centre, scale, count=61, half_width=4.0):
    """Return quadrature nodes and their log weights. The nodes are densest near `centre`."""
    t = np.linspace(-half_width, half_width, count)
    return centre + scale * np.sinh(t), np.log(scale * np.cosh(t) * (t[1] - t[0]))


def build_positive_grid(centre, scale, count=31, half_width=3.5, lower=0.0):
    logs, weights = build_real_grid(np.log(centre), scale, count, half_width)
    return lower + np.exp(logs), weights + logs


def compute_log_integral(log_likelihood, priors, *axes):
    """Integrate over `axes`. `log_likelihood` has a last axis of rows, and `priors` are log densities."""
    grids = np.meshgrid(*(nodes for nodes, _ in axes), indexing="ij", sparse=True)
    with np.errstate(all="ignore"):
        total = log_likelihood(*(grid[..., None] for grid in grids)).sum(axis=-1)
        for prior, grid, (_, weights) in zip(priors, grids, axes, strict=True):
            total = total + prior(grid) + weights.reshape(grid.shape)
    return special.logsumexp(np.fmax(total, -np.inf))


def build_normal_logpdf(sd, mean=0.0):
    return stats.norm(mean, sd).logpdf


def build_truncated_logpdf(lower, distribution):
    return lambda x: distribution.logpdf(x) - distribution.logsf(lower)


def integrate_linear(w):
    """The default priors, with weights."""
    y, x = np.repeat(Y, N), np.repeat(X, N)
    c, width = y.std(ddof=1), 2.5 * w
    return compute_log_integral(
        lambda a, b, sigma: N * stats.norm.logpdf(Y, a + b * (X - x.mean()), sigma),
        [
            build_normal_logpdf(width * c, y.mean()),
            build_normal_logpdf(width * c / x.std(ddof=1)),
            stats.expon(0, w * c).logpdf,
        ],
        build_real_grid(y.mean(), 0.2, 41, 3),
        build_real_grid(0.6, 0.2, 41, 3),
        build_positive_grid(1.2, 0.1),
    )


def integrate_two_modes(w):
    """The intercept has a mode at its prior, with a large sigma, and another at the data's mean."""
    return compute_log_integral(
        lambda a, sigma: stats.norm.logpdf(Y, a, sigma),
        [stats.t(4, 1.5, 0.04 * w).logpdf, build_truncated_logpdf(0, stats.cauchy(1, w))],
        build_real_grid(1.5, 0.02, 801, 7),
        build_positive_grid(1.5, 0.2, 41),
    )


def integrate_probit(w):
    return compute_log_integral(
        lambda a, b: special.log_ndtr((2 * YES - 1) * (a + b * CENTRED)),
        [build_normal_logpdf(2 * w), stats.laplace(0, w).logpdf],
        build_real_grid(0, 0.3),
        build_real_grid(0, 0.1, 401, 5),
    )


def integrate_separated(w):
    """The slope has a Cauchy tail, along a ridge that the intercept's prior bounds."""
    return compute_log_integral(
        lambda a, b: special.log_expit((2 * (X > 3) - 1) * (a + b * CENTRED)),
        [stats.cauchy(0, 2 * w).logpdf, stats.cauchy(0, w).logpdf],
        build_real_grid(0, 1, 301, 11),
        build_real_grid(0, 1, 301, 11),
    )


def integrate_binomial(w):
    return compute_log_integral(
        lambda a, b: N * stats.binom.logpmf(S, N, -np.expm1(-np.exp(a + b * (X - N @ X / N.sum())))),
        [build_normal_logpdf(w), build_normal_logpdf(w, 0.2)],
        build_real_grid(0, 0.1),
        build_real_grid(0.4, 0.1),
    )


def integrate_negative_binomial(w):
    return compute_log_integral(
        lambda a, shape: stats.nbinom.logpmf(K, shape, shape / (shape + N * np.exp(a))),
        [
            build_normal_logpdf(w),
            lambda shape: stats.expon.logpdf(shape**-0.5, 0, w) + np.log(shape**-1.5 / 2),
        ],
        build_real_grid(0, 0.3),
        build_positive_grid(2, 0.4, 61, 4),
    )


def integrate_gamma(w):
    return compute_log_integral(
        lambda a, shape: stats.gamma.logpdf(np.exp(Y), shape, scale=np.exp(a) / shape),
        [build_normal_logpdf(w), stats.lognorm(0.5 * w).logpdf],
        build_real_grid(0.5, 0.3),
        build_positive_grid(1, 0.3),
    )


def integrate_student_t(w):
    return compute_log_integral(
        lambda a, sigma, df: stats.t.logpdf(Y, df, a, sigma),
        [
            build_normal_logpdf(w),
            stats.invgamma(3 / w**2, 0, 2 / w**2).logpdf,
            build_truncated_logpdf(1, stats.expon(0, 3 * w)),
        ],
        build_real_grid(0, 0.3, 31, 3),
        build_positive_grid(1, 0.2),
        build_positive_grid(3, 0.7, lower=1),
    )


def integrate_ordinal(w):
    level, log_order_mass = TABLE.level.to_numpy(), stats.norm.logcdf(1 / np.hypot(w, 2 * w))

    def log_likelihood(b, low, gap):
        below = [0, *(special.expit(cut - b * CENTRED) for cut in (low, low + gap)), 1]
        probabilities = np.choose(level, np.broadcast_arrays(*(below[k + 1] - below[k] for k in range(3))))
        return np.log(probabilities) + (build_normal_logpdf(2 * w, 1)(low + gap) - log_order_mass) / len(X)

    priors = [build_normal_logpdf(w), build_normal_logpdf(w), np.zeros_like]
    return compute_log_integral(
        log_likelihood,
        priors,
        build_real_grid(1, 0.4, 31, 3),
        build_real_grid(-0.5, 0.4, 31, 3),
        build_positive_grid(1.5, 0.3),
    )


def integrate_zero_inflated(w):
    def log_likelihood(a, odds):
        zi = special.expit(odds)
        prior = stats.beta.logpdf(zi, 2 / w**2, 6 / w**2) + np.log(zi * (1 - zi))
        return np.log(zi * (K == 0) + (1 - zi) * stats.poisson.pmf(K, np.exp(a))) + prior / len(K)

    return compute_log_integral(
        log_likelihood,
        [build_normal_logpdf(w), np.zeros_like],
        build_real_grid(1.4, 0.1),
        build_real_grid(-2, 0.5),
    )


def integrate_censored(w):
    """With a uniform prior, which is never rescaled."""
    sigma = np.linspace(0.5, 2, 600, endpoint=False) + 1.5 / 1200
    return compute_log_integral(
        lambda a, sd: np.where(X > 3, stats.norm.logsf(Y, a, sd), stats.norm.logpdf(Y, a, sd)),
        [build_normal_logpdf(w), stats.uniform(0.5, 1.5).logpdf],
        build_real_grid(0.5, 0.3),
        (sigma, np.full(600, np.log(1.5 / 600))),
    )


def integrate_known_errors(w):
    return compute_log_integral(
        lambda a: stats.norm.logpdf(Y, a, N), [build_normal_logpdf(w)], build_real_grid(0, 0.3)
    )


def integrate_heteroscedastic(w):
    """The default priors of an auxiliary parameter's predictor."""
    return compute_log_integral(
        lambda a, b, c: stats.norm.logpdf(Y, a, np.exp(b + c * CENTRED)),
        [
            build_normal_logpdf(w),
            build_normal_logpdf(2.5 * w, np.log(Y.std(ddof=1))),
            build_normal_logpdf(2.5 * w / X.std(ddof=1)),
        ],
        *(build_real_grid(0.2, 0.2, 41, 3) for _ in range(3)),
    )


def integrate_categorical(w):
    """The default priors of the intercepts, whose correlation is 0.5."""

    def log_likelihood(a, b):
        chosen = np.choose(TABLE.level.to_numpy(), np.broadcast_arrays(0, a, b))
        return (
            chosen
            - np.log(1 + np.exp(a) + np.exp(b))
            + build_normal_logpdf(2.5 * w * 0.75**0.5, a / 2)(b) / len(X)
        )

    return compute_log_integral(
        log_likelihood,
        [build_normal_logpdf(2.5 * w), np.zeros_like],
        build_real_grid(0, 0.5),
        build_real_grid(0, 0.5),
    )


def build_grouped_integral(log_likelihood, centre):
    nodes = np.linspace(-6, 6, 241)
    weights = stats.norm.pdf(nodes)

    def by_group(a, sd):
        rows = log_likelihood((a + sd * nodes)[..., None]).reshape(*(a + sd).shape[:2], -1, 4, 6)
        return special.logsumexp(rows.sum(axis=-2) + np.log(weights / weights.sum())[:, None], axis=-2)

    return lambda w: compute_log_integral(
        by_group,
        [build_normal_logpdf(w), stats.halfnorm(0, w).logpdf],
        build_real_grid(centre, 0.15, 31),
        build_positive_grid(0.6, 0.5),
    )


def integrate_correlated(w):
    """Three effects a group, integrated exactly, and their scales by quasi-Monte Carlo over the priors."""
    u = stats.qmc.Sobol(7, seed=0).random_base2(15).T
    sigma, sds = stats.lognorm(0.2 * w).ppf(u[0]), stats.halfnorm(0, 0.5 * w).ppf(u[1:4])
    r01, r02, r12 = 2 * u[4:] - 1  # LKJ(2) has a density in proportion to the determinant
    density = np.maximum(1 + 2 * r01 * r02 * r12 - r01**2 - r02**2 - r12**2, 0)
    one, is_valid = np.ones(len(sigma)), density > 0
    covariance = (np.array([[one, r01, r02], [r01, one, r12], [r02, r12, one]]) * sds * sds[:, None]).T[
        is_valid
    ]
    z = np.column_stack([np.ones(24), CENTRED, TABLE.v - TABLE.v.mean()])
    total, sums = np.log(density[is_valid] / density.sum()), 0
    for rows in (g == GROUP for g in range(6)):
        within = z[rows] @ covariance @ z[rows].T + sigma[is_valid, None, None] ** 2 * np.eye(4)
        both = np.column_stack([np.ones(4), Y[rows]])
        sums += both.T @ np.linalg.solve(within, both)
        total -= np.linalg.slogdet(2 * np.pi * within)[1] / 2
    precision = sums[:, 0, 0] + 1 / w**2
    return special.logsumexp(
        total - (sums[:, 1, 1] - sums[:, 0, 1] ** 2 / precision + np.log(w**2 * precision)) / 2
    )


def build_case(formula, compute_expected, priors, **options):
    return Case(
        formula,
        options | {"priors": {"Intercept": STANDARD_NORMAL_PRIOR} | priors if priors else None},
        cache(compute_expected),
    )


STANDARD_NORMAL_PRIOR = "normal(0, 1)"
CASES = {
    "linear": build_case("y ~ x", integrate_linear, {}, weights="n"),
    "two modes": build_case(
        "y ~ 1", integrate_two_modes, {"Intercept": "student_t(4, 1.5, 0.04)", "sigma": "cauchy(1, 1)"}
    ),
    "probit": build_case(
        "yes ~ x", integrate_probit, {"Intercept": "normal(0, 2)", "x": "laplace(0, 1)"}, link="probit"
    ),
    "separated": build_case(
        "high ~ x", integrate_separated, {"Intercept": "cauchy(0, 2)", "x": "cauchy(0, 1)"}
    ),
    "binomial": build_case(
        "s | trials(n) ~ x", integrate_binomial, {"x": "normal(0.2, 1)"}, link="cloglog", weights="n"
    ),
    "negative binomial": build_case(
        "k ~ offset(log(n))",
        integrate_negative_binomial,
        {"Intercept": STANDARD_NORMAL_PRIOR},
        family="negative_binomial",
    ),
    "gamma": build_case("size ~ 1", integrate_gamma, {"shape": "lognormal(0, 0.5)"}, family="gamma"),
    "student_t": build_case(
        "y ~ 1",
        integrate_student_t,
        {"sigma": "inverse_gamma(3, 2)", "df": "exponential(1 / 3)"},
        family="student_t",
    ),
    "ordinal": Case(
        "level ~ x",
        {
            "family": "ordinal",
            "link": "logit",
            "priors": {"x": STANDARD_NORMAL_PRIOR, "0|1": STANDARD_NORMAL_PRIOR, "1|2": "normal(1, 2)"},
        },
        cache(integrate_ordinal),
    ),
    "zero-inflated": build_case(
        "k ~ 1", integrate_zero_inflated, {"zi": "beta(2, 6)"}, family="zero_inflated_poisson"
    ),
    "censored": build_case("y | cens(above) ~ 1", integrate_censored, {"sigma": "uniform(0.5, 2)"}),
    "known errors": build_case("y | se(n) ~ 1", integrate_known_errors, {"Intercept": STANDARD_NORMAL_PRIOR}),
    "uneven spread": build_case(
        "y ~ 1; sigma ~ x", integrate_heteroscedastic, {"Intercept": STANDARD_NORMAL_PRIOR}
    ),
    "categorical": build_case("level ~ 1", integrate_categorical, {}, family="categorical"),
    "grouped yes/no": build_case(
        "yes ~ (1 | g)",
        build_grouped_integral(lambda eta: special.log_expit((2 * YES - 1) * eta), 0),
        {"sd": STANDARD_NORMAL_PRIOR},
    ),
    "grouped counts": build_case(
        "k ~ (1 | g)",
        build_grouped_integral(lambda eta: K * eta - np.exp(eta) - special.gammaln(K + 1), 1.2),
        {"sd": STANDARD_NORMAL_PRIOR},
        family="poisson",
    ),
    "correlated": build_case(
        "y ~ (x + v | g)",
        integrate_correlated,
        {"sigma": "lognormal(0, 0.2)", "sd": "normal(0, 0.5)", "cor": "lkj(2)"},
    ),
}
