"""Leave-one-out, model comparison, prior sensitivity, and export to ArviZ."""

import arviz
import numpy as np
import pytest
from reference import FAMILY_LINK_PAIRS
from scipy import stats
from scipy.special import logsumexp
from support import fit_simulated, simulate_dataset

import ogive

FORMULA, TABLE = simulate_dataset("gaussian", "identity", rows=300)


@pytest.mark.parametrize(("family", "link"), FAMILY_LINK_PAIRS)
def test_loo_agrees_with_arviz(family, link):
    fit, _ = fit_simulated(family, link, rows=80)
    actual, expected = (
        fit.loo(refits=0),
        arviz.loo(fit.to_arviz(), pointwise=True, reff=1.0),
    )  # ArviZ never refits
    np.testing.assert_allclose(actual.pointwise, expected.elpd_i, atol=2e-3)
    assert actual.se == pytest.approx(np.sqrt(80) * np.std(expected.elpd_i.values), rel=1e-3)


def test_loo_agrees_with_brute_force_and_refits_an_outlier():
    table = TABLE.head(14)[["x", "y"]].set_axis(list("abcdefghijklmn"))
    table.loc["c"] = 8.0, -25.0
    flat = dict.fromkeys(["Intercept", "x", "sigma"], "flat()")
    fit, exact = ogive.fit("y ~ x", table, priors=flat, draws=20_000, seed=1), []
    for label, (x, y) in table.iterrows():
        rest = table.drop(label)
        line, df = stats.linregress(rest["x"], rest["y"]), len(rest) - 3
        residual = ((rest["y"] - line.intercept - line.slope * rest["x"]) ** 2).sum()
        leverage = 1 / len(rest) + (x - rest["x"].mean()) ** 2 / (rest["x"].var() * (len(rest) - 1))
        exact.append(
            stats.t.logpdf(y, df, line.intercept + line.slope * x, np.sqrt(residual / df * (1 + leverage)))
        )
    loo = fit.loo()
    assert "c" in loo.refitted and list(loo.refitted) == list(loo.pareto_k[loo.pareto_k > 0.7].index)
    assert "Refitted exactly for" in str(loo)
    # Above a Pareto k of 0.5, importance weights have infinite variance, and errors like those of a refit.
    np.testing.assert_array_less(abs(loo.pointwise - exact), np.where(loo.pareto_k > 0.5, 0.3, 0.05))
    with pytest.warns(ogive.OgiveWarning, match="not refitted: c"):
        assert list(fit.loo(refits=0).unreliable) == list(loo.refitted)


@pytest.mark.parametrize("integrating", [False, True])
def test_a_refit_with_groups_matches_a_fit_without_the_row(integrating, monkeypatch):
    monkeypatch.setattr("ogive.checking.group_integration.MAX_GROUP_ROWS", 50 * integrating)
    _, table = simulate_dataset("poisson", "log", rows=60, group_sd=0.8)
    table.loc[0, ["g", "y"]] = 99, 9
    priors = {"Intercept": "flat()", "x": "normal(0, 1)"}
    loo = ogive.fit("y ~ x + (1 | g)", table, "poisson", priors=priors, seed=1).loo()
    with pytest.warns(ogive.OgiveWarning, match="has not seen"):
        means = ogive.fit("y ~ x + (1 | g)", table[1:], "poisson", priors=priors, seed=2).predict_draws(
            table[:1]
        )
    assert (0 in loo.refitted) != integrating
    assert loo.pointwise[0] == pytest.approx(
        logsumexp(stats.poisson.logpmf(9, means)) - np.log(4000), abs=0.4
    )


def test_comparison_ranks_weighs_and_says_so():
    fits = {
        name: ogive.fit(formula, TABLE, seed=1)
        for name, formula in {"none": "y ~ 1", "f": "y ~ f", "x": "y ~ x"}.items()
    }
    table, pointwise = ogive.compare(fits), {name: fit.loo().pointwise for name, fit in fits.items()}
    assert list(table.index) == ["x", "f", "none"] and "'x' predicts new rows better than 'f'" in str(table)
    difference = pointwise["f"] - pointwise["x"]
    assert list(table.loc["f", ["elpd_diff", "se_diff"]]) == pytest.approx(
        [difference.sum(), difference.std(ddof=0) * np.sqrt(300)]
    )
    densities = np.exp([pointwise[name] for name in table.index])
    random_weights = np.random.default_rng(0).dirichlet(np.ones(3), 2000)
    assert (
        np.log(table["weight"] @ densities).sum()
        >= np.log(random_weights @ densities).sum(axis=1).max() - 1e-3
    )
    assert (
        "do not tell" in ogive.compare({"a": fits["x"], "b": ogive.fit("y ~ x + n", TABLE, seed=1)}).verdict
    )


@pytest.mark.parametrize(
    ("formula", "table", "family", "message"),
    [
        ("n ~ x", TABLE[:299], "gaussian", "different rows"),
        ("n ~ x", TABLE.assign(n=TABLE["n"][::-1].to_numpy()), "gaussian", "different outcomes"),
        ("n ~ x", TABLE.assign(x=TABLE["x"][::-1].to_numpy()), "gaussian", "different rows"),
        ("round(n / 2) ~ x", TABLE, "gaussian", "not a smooth, one-to-one function of 'n'"),
        ("n ~ x", TABLE, "negative_binomial", "density"),
    ],
)
def test_what_does_not_compare_is_refused(formula, table, family, message):
    with pytest.raises(ogive.OgiveError, match=message):
        ogive.compare(
            {"a": ogive.fit("n ~ x", TABLE, seed=1), "b": ogive.fit(formula, table, family, seed=1)}
        )


@pytest.mark.parametrize(
    ("prior", "diagnosis"),
    [
        ("normal(0, 5)", "fine"),
        ("normal(0, 0.1)", "prior and data conflict"),
        ("normal(0.6, 0.002)", "strong prior, weak data"),
    ],
)
def test_sensitivity_diagnoses_the_prior(prior, diagnosis):
    assert (
        ogive.fit(FORMULA, TABLE, priors={"x": prior}, seed=1).sensitivity().loc["x", "diagnosis"]
        == diagnosis
    )


def test_arviz_gets_every_group_and_legal_names():
    table = TABLE.assign(w=1 + TABLE["n"] % 2)
    fit = ogive.fit("y ~ I(x / 2) + (1 | g)", table, weights="w", draws=400, seed=1)
    exported, rows = fit.to_arviz(), table["w"].sum()
    np.testing.assert_array_equal(exported.posterior["I(x ÷ 2)"], fit.draws["I(x / 2)"])
    assert exported.posterior["Intercept | g"].shape == (4, 100, 12) and exported.observed_data[
        "y"
    ].shape == (rows,)
    assert exported.log_likelihood["y"].shape == exported.posterior_predictive["y"].shape == (4, 100, rows)
    assert ogive.prior_predictive(FORMULA, TABLE, draws=400).to_arviz().prior["x"].shape == (4, 100)
