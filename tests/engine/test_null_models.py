"""Models with no coefficients, against closed forms and quadrature."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import ogive

RNG = np.random.default_rng(0)
GROUP = np.repeat(np.arange(8), 5)
EFFECT = RNG.normal(size=8)[GROUP]
DATA = pd.DataFrame(
    {
        "g": GROUP,
        "s": RNG.uniform(0.5, 1.5, 40),
        "y": EFFECT + RNG.normal(size=40),
        "b": (EFFECT + RNG.logistic(size=40) > 0).astype(int),
        "k": RNG.poisson(1.2, 40),
        "level": np.arange(40) % 3,
    }
)
SD_PRIOR = "exponential(1)"


def fit_model(formula, family=None, priors=None):
    return ogive.fit(formula, DATA, family, priors=priors, draws=400, seed=1)


@pytest.mark.parametrize(
    ("formula", "family", "pointwise"),
    [
        ("y | se(s) ~ 0", None, stats.norm.logpdf(DATA.y, 0, DATA.s)),
        ("y ~ 0; sigma ~ 0 + offset(log(s))", "gaussian", stats.norm.logpdf(DATA.y, 0, DATA.s)),
        ("b ~ -1", None, np.full(40, np.log(0.5))),
        ("k | trials(9) ~ 0 + offset(-s)", "binomial", stats.binom.logpmf(DATA.k, 9, expit(-DATA.s))),
        ("k ~ 0 + offset(log(s))", "poisson", stats.poisson.logpmf(DATA.k, DATA.s)),
        ("level ~ 0", "categorical", np.full(40, -np.log(3))),
    ],
)
def test_evidence_without_parameters_is_the_likelihood(formula, family, pointwise, tmp_path):
    fit_model(formula, family).save(tmp_path / "null.ogive")
    model = pickle.loads(pickle.dumps(ogive.load(tmp_path / "null.ogive", DATA)))
    assert model.draws == {}
    assert (model.evidence().log, model.evidence().se) == (pytest.approx(pointwise.sum()), 0)
    assert model.loo().elpd == pytest.approx(pointwise.sum())


def test_prediction_without_parameters():
    table = fit_model("k ~ 0 + offset(log(s))", "poisson").predict()
    np.testing.assert_allclose(table["mean"], DATA.s)
    np.testing.assert_array_equal(table["outcome_upper"], stats.poisson.ppf(0.975, DATA.s))


def compute_grouped_normal_likelihood(sd):
    covariance = np.diag(DATA.s**2) + sd**2 * np.equal.outer(GROUP, GROUP)
    return stats.multivariate_normal.logpdf(DATA.y, cov=covariance)


def compute_grouped_bernoulli_likelihood(sd):
    nodes = np.linspace(-8, 8, 401)
    successes = DATA.groupby("g").b.sum().to_numpy()[:, None]
    by_node = successes * sd * nodes - 5 * np.logaddexp(0, sd * nodes) + stats.norm.logpdf(nodes)
    return (logsumexp(by_node, axis=1) + np.log(nodes[1] - nodes[0])).sum()


@pytest.mark.parametrize(
    ("formula", "family", "name", "compute_log_likelihood"),
    [
        ("y ~ 0", None, "sigma", lambda sd: stats.norm.logpdf(DATA.y, 0, sd).sum()),
        ("s ~ 0", "weibull", "shape", lambda shape: stats.weibull_min.logpdf(DATA.s, shape).sum()),
        ("y | se(s) ~ 0 + (1 | g)", None, "sd(Intercept | g)", compute_grouped_normal_likelihood),
        ("b ~ 0 + (1 | g)", None, "sd(Intercept | g)", compute_grouped_bernoulli_likelihood),
    ],
)
def test_one_scale_parameter_against_quadrature(formula, family, name, compute_log_likelihood):
    step = 0.02
    grid = np.arange(step / 2, 12, step)
    log_density = np.array(list(map(compute_log_likelihood, grid))) + stats.expon.logpdf(grid)
    weights = np.exp(log_density - logsumexp(log_density))
    model = fit_model(formula, family, {name: SD_PRIOR})
    row, evidence = model.summary().loc[name], model.evidence()
    assert row["mean"] == pytest.approx(weights @ grid, abs=5 * row["mcse"])
    assert evidence.log == pytest.approx(logsumexp(log_density) + np.log(step), abs=5 * evidence.se + 1e-3)


def test_bayes_factor_for_an_intercept():
    precision = 1 + (DATA.s**-2).sum()
    expected = 0.5 * (DATA.y / DATA.s**2).sum() ** 2 / precision - 0.5 * np.log(precision)
    alternative = fit_model("y | se(s) ~ 1", priors={"Intercept": "normal(0, 1)"})
    actual = ogive.bayes_factor(alternative, fit_model("y | se(s) ~ 0"))
    assert actual.log == pytest.approx(expected, abs=5 * actual.se + 1e-3)


def test_multistart_search_without_columns():
    model = fit_model("k ~ 0", "zero_inflated_poisson", {"zi": "beta(1, 1)"})
    grid = np.linspace(0.0005, 0.9995, 1000)
    weights = (np.outer(1 - grid, stats.poisson.pmf(DATA.k, 1)) + np.outer(grid, DATA.k == 0)).prod(axis=1)
    row = model.summary().loc["zi"]
    assert row["mean"] == pytest.approx(np.average(grid, weights=weights), abs=5 * row["mcse"])
