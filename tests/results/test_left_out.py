"""Leave-one-out densities, scores and residuals in rows where importance sampling fails."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from plots.figure_helpers import find_artists
from scipy import stats
from scipy.special import softmax

import ogive


def build_point_prior(value):
    """Return a prior that makes a scale parameter known, so that the predictions have a closed form."""
    return f"lognormal({np.log(value)}, 0.001)"


def assert_matches_normal_model(fit, y, covariance):
    """Compare with the exact conditionals of outcomes that have a mean of zero and this `covariance`."""
    precision = np.linalg.inv(covariance)
    errors, sds = precision @ y / precision.diagonal(), precision.diagonal() ** -0.5
    loo = fit.loo()
    assert not len(loo.unreliable)
    # Rows that need only importance sampling have errors of up to 0.05 in each quantity.
    assert_allclose(loo.pointwise, stats.norm.logpdf(errors, 0, sds), atol=0.25)
    assert_allclose(fit.residuals(), errors / sds, atol=0.2)
    assert_allclose(
        loo.scores[["rmse", "mae"]], [np.sqrt(np.mean(errors**2)), np.abs(errors).mean()], rtol=0.03
    )
    return loo


@pytest.mark.parametrize("standard_error", [0.3, 0.001])
@pytest.mark.slow
def test_meta_analysis_matches_its_closed_form(standard_error):
    rng = np.random.default_rng(0)
    s = standard_error * rng.uniform(0.5, 2, 25)
    table = {"y": rng.normal(0, np.hypot(1, s)), "s": s, "study": range(25)}
    priors = {"Intercept": "normal(0, 2)", "sd": build_point_prior(1)}
    fit = ogive.fit("y | se(s) ~ 1 + (1 | study)", table, priors=priors, seed=1)
    assert not len(assert_matches_normal_model(fit, table["y"], 4 + np.diag(1 + s**2)).refitted)
    figure = fit.plot_residuals()
    assert_allclose(find_artists(figure, "quantiles")[0].get_ydata(), np.sort(fit.residuals()))
    pyplot.close(figure)


@pytest.mark.parametrize("second_term", ["nested", "crossed", "slope"])
@pytest.mark.slow
def test_several_effects_of_small_groups_match_their_closed_form(second_term):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(18), [1, 2, 3] * 6)
    h = np.arange(36) if second_term == "nested" else rng.integers(20, size=36)
    x, sigma = rng.normal(size=36), 0.4
    second = (
        np.outer(x - x.mean(), x - x.mean()) * (g[:, None] == g)
        if second_term == "slope"
        else h[:, None] == h
    )
    covariance = 4 + (g[:, None] == g) + second + sigma**2 * np.eye(36)
    table = {
        "y": rng.multivariate_normal(np.zeros(36), covariance),
        "g": g,
        "h": h,
        "x": x - x.mean(),
        "s": sigma,
    }
    terms = "(1 + x || g)" if second_term == "slope" else "(1 | g) + (1 | h)"
    fit = ogive.fit(
        f"y | se(s) ~ 1 + {terms}",
        table,
        priors={"Intercept": "normal(0, 2)", "sd": build_point_prior(1)},
        seed=1,
    )
    assert_matches_normal_model(fit, table["y"], covariance)


def test_observation_level_poisson_effects_match_quadrature():
    rng = np.random.default_rng(0)
    y = rng.poisson(np.exp(3 + rng.normal(size=40)))
    priors = {"Intercept": "normal(3, 0.001)", "sd": build_point_prior(1)}
    fit = ogive.fit("y ~ 1 + (1 | row)", {"y": y, "row": range(40)}, "poisson", priors=priors, seed=1)
    nodes = np.linspace(-8, 8, 8001)
    weights, counts = softmax(-(nodes**2) / 2), stats.poisson(np.exp(3 + nodes))
    loo, probabilities = fit.loo(), stats.norm.cdf(fit.residuals())
    assert_allclose(loo.pointwise, np.log(counts.pmf(y[:, None]) @ weights), atol=0.02)
    assert loo.scores["mae"] == pytest.approx(np.abs(y - np.exp(3.5)).mean(), rel=0.01)
    assert (counts.cdf(y[:, None] - 1) @ weights - 0.005 < probabilities).all()
    assert (probabilities < counts.cdf(y[:, None]) @ weights + 0.005).all()


@pytest.mark.slow
def test_student_t_groups_match_quadrature():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(20), 2)
    y = 2 * rng.normal(size=20)[g] + 0.5 * rng.standard_t(3, 40)
    priors = {
        "Intercept": "normal(0, 0.001)",
        "sd": build_point_prior(2),
        "sigma": build_point_prior(0.5),
        "df": build_point_prior(3),
    }
    fit = ogive.fit("y ~ 1 + (1 | g)", {"y": y, "g": g}, "student_t", priors=priors, seed=1)
    nodes = np.linspace(-15, 15, 3001)
    errors = stats.t(3, nodes, 0.5)
    weights = softmax(errors.logpdf(y[np.arange(40) ^ 1, None]) - nodes**2 / 8, axis=1)
    assert_allclose(fit.loo().pointwise, np.log((weights * errors.pdf(y[:, None])).sum(axis=1)), atol=0.2)
    assert_allclose(
        fit.residuals(), stats.norm.ppf((weights * errors.cdf(y[:, None])).sum(axis=1)), atol=0.15
    )


@pytest.fixture(scope="module")
def leverage_case():
    """Return a fit whose first row determines the slope, its table, and the outcomes' covariance."""
    rng = np.random.default_rng(0)
    x = np.append(60, rng.normal(size=29))
    table = pd.DataFrame({"x": x - x.mean(), "y": np.append(40, rng.normal(size=29))})
    priors = {"Intercept": "normal(0, 5)", "x": "normal(0, 1)", "sigma": build_point_prior(1)}
    covariance = 25 + np.outer(table.x, table.x) + np.eye(30)
    return ogive.fit("y ~ x", table, priors=priors, seed=1), table, covariance


def test_high_leverage_row_is_refitted_for_every_quantity(leverage_case):
    fit, table, covariance = leverage_case
    assert list(assert_matches_normal_model(fit, table.y.to_numpy(), covariance).refitted) == [0]


def test_partitioned_table_that_fits_in_memory_is_refitted(leverage_case, tmp_path):
    fit, table, covariance = leverage_case
    fit.save(tmp_path / "fit.ogive")
    loaded = ogive.load(tmp_path / "fit.ogive", dd.from_pandas(table, npartitions=3))
    assert_matches_normal_model(loaded, table.y.to_numpy(), covariance)


def test_every_quantity_warns_when_refits_are_exhausted(leverage_case):
    fit = leverage_case[0]
    with pytest.warns(ogive.OgiveWarning, match="estimate is unreliable.*not refitted: 0"):
        loo = fit.loo(refits=0)
    with pytest.warns(ogive.OgiveWarning, match="scores are unreliable.*not refitted: 0"):
        assert loo.scores["rmse"] > 0
    with pytest.warns(ogive.OgiveWarning, match="residual is unreliable.*not refitted: 0"):
        fit.residuals(refits=0)


def test_rows_beyond_the_integration_budget_are_reported(monkeypatch):
    monkeypatch.setattr("ogive.checking.group_integration.MAX_PAIRS", 20)
    table = {"y": np.random.default_rng(0).normal(size=30), "s": 0.05, "study": range(30)}
    fit = ogive.fit("y | se(s) ~ 1 + (1 | study)", table, seed=1)
    with pytest.warns(ogive.OgiveWarning, match="unreliable"):
        assert len(fit.loo(refits=0).unreliable) >= 10
