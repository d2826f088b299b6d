"""Means, ratios and contrasts, compared with predictions for every row."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import FAMILY_LINK_PAIRS
from scipy.special import logit
from support import fit_simulated, simulate_dataset

import ogive

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
TABLE = simulate_dataset("bernoulli", "logit", rows=300, group_sd=1)[1].assign(k=np.resize([*"pqr"], 300))


@pytest.fixture(scope="module")
def fit():
    return ogive.fit("y ~ x * f + k * f + (1 | g)", TABLE, draws=400, seed=1)


def compute_average(fit, rows=TABLE, **setting):
    return fit.predict_draws(rows.assign(**setting)).mean(axis=1)


@pytest.mark.parametrize(("family", "link"), FAMILY_LINK_PAIRS)
def test_many_settings_share_a_pass_and_lose_nothing(family, link):
    formula, table = simulate_dataset(family, link, rows=700, group_sd=0.5)
    fit, values = ogive.fit(f"{formula} + x:f", table, family, link, draws=200, seed=1), np.linspace(-2, 2, 6)
    trials = table["n"].mean() if family == "binomial" else 1
    expected = np.column_stack([compute_average(fit, table, x=x) for x in values]) / trials
    assert_allclose(fit.means("x", at={"x": values}, groups=True, draws=True), expected, rtol=1e-5, atol=1e-7)
    slope = (
        (compute_average(fit, table, x=table.x + 1e-5) - compute_average(fit, table, x=table.x - 1e-5))
        / 2e-5
        / trials
    )
    assert_allclose(fit.effects("x", groups=True, draws=True), slope.reshape(200, -1), rtol=1e-4, atol=1e-6)


def test_a_factor_of_many_levels_under_a_link():
    table = simulate_dataset("ordinal", "logit", rows=500)[1]
    fit = ogive.fit("y ~ C(g) + x", table, "ordinal", draws=200, seed=1)
    assert_allclose(fit.means("g", draws=True)["7"], compute_average(fit, table, g=7), rtol=1e-5)


def test_means_by_subgroup_by_group_and_overall(fit):
    actual = fit.means("k", by="f", groups=True, draws=True)
    assert_allclose(actual["q", "b"], compute_average(fit, TABLE[TABLE.f == "b"], k="q"))
    assert_allclose(fit.means("g", draws=True)["3"], compute_average(fit, g=3), rtol=1e-5)
    row, draws = fit.means(groups=True, level=0.8).loc["all"], compute_average(fit)
    assert_allclose(row, [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.1, 0.9])])
    assert len(fit.means("x")) == 3 and list(fit.means(["f", "k"]).index.names) == ["f", "k"]


def test_a_census_needs_no_fitted_rows_no_trials_and_no_column_that_is_set(tmp_path):
    fit, _ = fit_simulated("binomial", "logit", group_sd=1, draws=400)
    fit.save(tmp_path / "fit.ogive")
    census = pd.DataFrame({"x": [0, 1, 2, None], "g": [1, 2, 3, 4], "share": [0.2, 0.3, 0.1, 0.4]})
    actual = ogive.load(tmp_path / "fit.ogive").means("f", data=census, weights="share", draws=True)
    expected = fit.predict_draws(census[:3].assign(f="b", n=1)) @ [0.2, 0.3, 0.1] / 0.6
    assert_allclose(actual["b"], expected)
    assert "Left out 1 row" in actual.attrs["notes"][0]


def test_groups_that_the_fit_has_not_seen_differ_from_one_another(fit):
    census = pd.DataFrame({"x": 0.0, "f": "a", "k": "p", "g": np.arange(100, 140), "side": [0, 1] * 20})
    one, many = fit.means(data=census[:1]), fit.means(data=census)
    assert many["sd"].item() < 0.7 * one["sd"].item() and "has not seen" in many.attrs["notes"][0]
    halves = fit.means(by="side", data=census, draws=True)
    assert not np.allclose(halves["0"], halves["1"])


def test_ratios_pairs_and_interactions(fit):
    p, q, r = (compute_average(fit, k=level) for level in "pqr")
    actual = fit.effects("k", scale="ratio", pairs="all", groups=True, draws=True)
    assert list(actual) == ["k[q / p]", "k[r / p]", "k[r / q]"]
    assert_allclose(actual.T, [q / p, r / p, r / q])
    row, ratio = fit.effects("k", scale="odds_ratio", groups=True).iloc[0], np.exp(logit(q) - logit(p))
    assert_allclose(row, [*np.quantile(ratio, [0.5, 0.025, 0.975]), (ratio > 1).mean()])
    a, b = (compute_average(fit, k="q", f=f) / compute_average(fit, k="p", f=f) for f in "ab")
    actual = fit.effects("k", at={"f": ["a", "b"]}, scale="ratio", interaction=True, groups=True, draws=True)
    assert_allclose(actual["k[q / p]", "b / a"], b / a)
    by_subgroup, contrasts = (
        fit.effects("x", by="k", interaction=is_interaction, draws=True) for is_interaction in (False, True)
    )
    assert_allclose(contrasts["x", "r - q"], by_subgroup["x", "r"] - by_subgroup["x", "q"])


def test_a_slope_s_ratio_under_a_log_link_is_the_rate_ratio():
    fit, _ = fit_simulated("poisson", "log", draws=400)
    assert_allclose(fit.effects(scale="ratio"), fit.ratios(), rtol=1e-5)


def test_an_expression(fit):
    draws = np.exp(fit.draws["x"] + fit.draws["x:f[T.b]"]).ravel()
    lower, median, upper = np.quantile(draws, [0.05, 0.5, 0.95])
    actual = fit.estimate("exp(x + x:f[T.b])", level=0.9).iloc[0]
    assert_allclose(actual, [draws.mean(), draws.std(ddof=1), median, lower, upper, 1])
    assert fit.estimate("x > 0.1")["mean"].item() == fit.probability("x > 0.1")


def test_a_typical_row_is_that_of_the_trials(tmp_path):
    table = {"x": [0.0, 1, 2, 10], "f": [*"aaab"], "y": [0, 1, 1, 40], "n": [1, 2, 1, 96]}
    profiles = ogive.fit("y | trials(n) ~ x + f", table, draws=400, seed=1)._result.design.profiles
    assert [profiles[name].typical for name in "xfn"] == [pytest.approx(9.64), "b", 25]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.means("K"), "Did you mean 'k'"),
        (lambda fit: fit.means(weights="n"), "column of data="),
        (lambda fit: fit.means(data=TABLE[["x", "f"]]), "no column 'k'"),
        (lambda fit: fit.means(data=TABLE, weights="x"), "'x' must be a weight"),
        (lambda fit: fit.means(data=TABLE.assign(n=0), weights="n"), "no row to average"),
        (lambda fit: fit.effects(scale="risk"), "no scale"),
        (lambda fit: fit.effects(pairs="each"), "pairs"),
        (lambda fit: fit.effects("k", interaction=True), "two or more subgroups"),
        (lambda fit: fit.effects("x", values=range(500), pairs="all"), "limit is 62,500"),
        (lambda _: ogive.fit("x ~ f", TABLE).effects(scale="odds_ratio"), "Only a probability"),
        (lambda _: ogive.fit("x ~ f", TABLE).effects(scale="ratio"), "means above 0"),
        (lambda fit: fit.estimate("log(-abs(x))"), "undefined in 400 draws"),
        (lambda fit: fit.estimate("scale(x)"), "formula's columns"),
    ],
)
def test_bad_input_names_its_cause(fit, call, message):
    with pytest.raises(ogive.OgiveError, match=message):
        call(fit)
