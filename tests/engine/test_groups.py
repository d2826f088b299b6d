"""Group terms against quadrature, and on data that are difficult to sample."""

import itertools
from collections import Counter
from types import SimpleNamespace

import numba
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support import (
    assert_matches_grid,
    assert_same_posterior,
    fit_simulated,
    fit_with_method,
    simulate_dataset,
)

import ogive
from ogive.bijectors.constraints import Positive
from ogive.inference.planning import Tuning
from ogive.numerics.simd import LANE_COUNT, load_lanes, store_lanes
from ogive.numerics.sparse import SparsityPattern
from ogive.priors import to_prior
from ogive.samplers.collapsed.priors import compute_log_prior, encode_prior

RARE_CASE = [0, 0, 0, 0, 1, 0, 3], [90, 40, 200, 10, 150, 70, 120], "logit", "collapsed"
LATENT_CASE = [0, 0, 1, 2, 2, 3, 5, 6], [5, 2, 6, 3, 7, 4, 5, 8], "probit", "gibbs"


@numba.njit
def evaluate_compiled_prior(priors, x, out):
    store_lanes(out, 0, compute_log_prior(priors, 0, load_lanes(x, 0), out))


def assert_converged(fit):
    summary = fit.summary()
    assert not fit.notes
    assert summary[["ess_bulk", "ess_tail"]].min().min() >= 1000 and summary["r_hat"].max() < 1.01


@pytest.mark.parametrize("sampler", ["independence", "hamiltonian", "collapsed"])
@pytest.mark.parametrize("group_sd", [0.0, 2.0])
@pytest.mark.slow
def test_gaussian_scales_match_their_marginal(sampler, group_sd):
    rng, group = np.random.default_rng(0), np.repeat(np.arange(6), [1, 2, 3, 4, 5, 9])
    y = group_sd * rng.normal(size=6)[group] + rng.normal(size=24)
    draws = fit_with_method(sampler, "y ~ 1 + (1 | g)", {"y": y, "g": group}, draws=40_000, seed=1).draws
    log_sd, log_sigma, c = np.linspace(-14, 3.5, 350), np.linspace(-1.5, 1.5, 90), y.std(ddof=1)
    sd, sigma = np.exp(log_sd)[:, None], np.exp(log_sigma)
    covariance = (
        (2.5 * c) ** 2
        + np.multiply.outer(sd**2, group[:, None] == group)
        + np.multiply.outer(sigma**2, np.eye(24))
    )
    quadratic_form = np.linalg.solve(covariance, (y - y.mean())[:, None])[..., 0] @ (y - y.mean())
    grid = -0.5 * (np.linalg.slogdet(covariance)[1] + quadratic_form) - (sd + sigma) / c + np.log(sd * sigma)
    assert_matches_grid(np.log(draws["sd(Intercept | g)"]), log_sd, grid)
    assert_matches_grid(np.log(draws["sigma"]), log_sigma, grid.T)


@pytest.mark.parametrize("sampler", ["independence", "hamiltonian", "collapsed", "blocked"])
@pytest.mark.slow
def test_a_binomial_model_matches_quadrature(sampler):
    y, n = np.array([0, 0, 1, 2, 2, 3, 5, 6]), np.array([5, 2, 6, 3, 7, 4, 5, 8])
    fit = fit_with_method(
        sampler, "y | trials(n) ~ 1 + (1 | g)", {"y": y, "n": n, "g": np.arange(8)}, draws=12_000, seed=1
    )
    intercept, log_sd, z = np.linspace(-6, 6, 120), np.linspace(-13, 3, 240), np.linspace(-6, 6, 121)
    probability = special.expit(intercept[:, None, None] + np.exp(log_sd)[:, None] * z)
    grid = sum(
        np.log((probability**k * (1 - probability) ** (m - k)) @ stats.norm.pdf(z))
        for k, m in zip(y, n, strict=True)
    )
    grid += stats.norm.logpdf(intercept[:, None], 0, 2.5) - np.exp(log_sd) + log_sd
    assert_matches_grid(fit.draws["Intercept"], intercept, grid)
    assert_matches_grid(np.log(fit.draws["sd(Intercept | g)"]), log_sd, grid.T)


@pytest.mark.parametrize(
    ("y", "n", "link", "method"),
    [
        ([1, 4, 9], [10, 12, 11], "logit", "collapsed"),
        RARE_CASE,
        ([0, 1, 1] * 10, [1] * 30, "logit", "collapsed"),
        (*RARE_CASE[:3], "blocked"),
        ([0, 1, 1] * 10, [1] * 30, "logit", "blocked"),
        LATENT_CASE,
    ],
    ids=[
        "three groups",
        "rare events",
        "groups of one row",
        "blocked rare",
        "blocked one row",
        "latent values",
    ],
)
@pytest.mark.slow
def test_weakly_informed_groups_match_quadrature(y, n, link, method):
    table, priors = {"y": y, "n": n, "g": np.arange(len(y))}, {"Intercept": "normal(0, 2.5)"}
    fit = fit_with_method(
        method, "y | trials(n) ~ 1 + (1 | g)", table, link=link, priors=priors, draws=12_000, seed=1
    )
    assert method != "gibbs" or "collapsed" in str(fit)
    intercept, log_sd, z = np.linspace(-12, 8, 200), np.linspace(-13, 3, 160), np.linspace(-6, 6, 161)
    probability = (special.expit if link == "logit" else special.ndtr)(
        intercept[:, None, None] + np.exp(log_sd)[:, None] * z
    )
    grid = sum(
        count * np.log((probability**k * (1 - probability) ** (m - k)) @ stats.norm.pdf(z) + 1e-300)
        for (k, m), count in Counter(zip(y, n, strict=True)).items()
    )
    grid += stats.norm.logpdf(intercept[:, None], 0, 2.5) - np.exp(log_sd) + log_sd
    assert_matches_grid(fit.draws["Intercept"], intercept, grid)
    assert_matches_grid(np.log(fit.draws["sd(Intercept | g)"]), log_sd, grid.T)


def test_independence_metropolis_rejects_many_small_groups():
    """Its weights look even, but its draws would lack a sixth of the mass above the sd's 97.5% quantile."""
    table, priors = {"y": [0, 1, 1, 1, 1] * 10, "g": np.arange(50)}, {"Intercept": "normal(0, 2.5)"}
    with pytest.raises(ogive.OgiveError, match="upper tail of a group standard deviation"):
        ogive.fit("y ~ 1 + (1 | g)", table, priors=priors, method="independence", seed=0)


@pytest.mark.parametrize(
    ("family", "link", "method"),
    [("gaussian", "identity", "auto"), ("gamma", "log", "auto"), ("ordinal", "probit", "gibbs")],
)
@pytest.mark.slow
def test_the_samplers_agree_on_nested_and_crossed_terms_with_slopes(family, link, method):
    _, table = simulate_dataset(family, link, rows=120, group_sd=0.7)
    formula, table = (
        "y ~ x + (1 | p) + (1 + x | g) + (1 | n)",
        table.assign(p=table["g"] // 3, x=table["x"] + 2),
    )
    fit = ogive.fit(formula, table, family, link, seed=1, method=method)
    general = fit_with_method("hamiltonian", formula, table, family, link, seed=1, draws=2000)
    assert "collapsed" in str(fit)
    for name, draws in fit.draws.items():
        assert_same_posterior(draws, general.draws[name])
    for actual, expected in zip(
        *(each.predict_draws(table[:4], "link").T for each in (fit, general)), strict=True
    ):
        assert_same_posterior(actual.reshape(4, -1), expected.reshape(4, -1))


@pytest.mark.parametrize(
    "text",
    [
        *("flat()", "normal(1, 2)", "student_t(3, 1, 2)", "cauchy(1, 2)", "laplace(1, 2)", "exponential(2)"),
        *("gamma(2, 3)", "inverse_gamma(2, 3)", "lognormal(1, 2)", "inverse_root_exponential(2)"),
    ],
)
def test_compiled_priors_match_the_python_priors(text):
    prior, x, actual = to_prior(text), np.geomspace(0.01, 30, LANE_COUNT)[None], np.empty((1, LANE_COUNT))
    expected = prior.compute_log_density(x)[0]
    rows = np.array([[encode_prior(prior)], [encode_prior(prior, Positive())]])
    evaluate_compiled_prior(rows[0], x, actual)
    np.testing.assert_allclose(np.diff(actual), np.diff(expected), atol=1e-9)
    evaluate_compiled_prior(rows[1], np.log(x), actual)
    np.testing.assert_allclose(np.diff(actual), np.diff(expected + np.log(x)), atol=1e-9)


def test_many_rows_in_groups_that_do_not_differ():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        table = {"g": rng.integers(50, size=20_000), "x": (x := rng.normal(size=20_000))}
        fit = ogive.fit("y ~ x + (1 | g)", table | {"y": x + rng.normal(size=20_000)}, seed=seed)
        assert_converged(fit)
        assert np.median(fit.draws["sd(Intercept | g)"]) < 0.04


@pytest.mark.parametrize("terms", ["(1 | g) + (1 | parent)", "(1 | g) + (1 | other)"])
def test_a_slope_that_differs_within_groups_is_found_on_large_data(terms):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(1000), 8)
    between, within = 20 * (rng.normal(size=1000)[g] + rng.normal(size=100)[g // 10]), rng.normal(size=8000)
    table = {"g": g, "parent": g // 10, "other": rng.integers(40, size=8000), "x": between + within}
    fit = ogive.fit(f"y ~ x + {terms}", table | {"y": between - within + rng.normal(0, 0.2, 8000)}, seed=1)
    assert np.mean(fit.draws["x"]) == pytest.approx(-1, abs=0.02) and "collapsed" in str(fit)


def test_very_many_effects_keep_fewer_draws(tmp_path):
    formula, table = simulate_dataset("gaussian", "identity", group_sd=1)
    # Without thinning, the run must be extended.
    tunings = (
        Tuning(max_retuning_count=0, initial_thin=1, sampler_options=x)
        for x in ({}, {"max_effect_numbers": 1})
    )
    full_fit, fit = (
        fit_with_method("collapsed", formula + " + (1 + x | n)", table, seed=1, tuning=x) for x in tunings
    )
    fit.save(tmp_path / "fit.ogive")
    draws = ogive.load(tmp_path / "fit.ogive").predict_draws(table[:3])
    assert draws.shape == (400, 3) and fit.draws["x"].shape == (4, 1000)
    # The intercept and the effects offset each other, so a wrong pairing would widen the predictions.
    for actual, expected in zip(draws.T, full_fit.predict_draws(table[:3]).T, strict=True):
        assert_same_posterior(actual.reshape(4, -1), expected.reshape(4, -1))
    assert len(fit.group_effects()) == 28 and len(fit.sensitivity()) == len(fit.draws)
    assert fit.loo().elpd == pytest.approx(full_fit.loo().elpd, abs=1.5)


def test_loo_in_small_groups_matches_its_closed_form_without_refits():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(24), [1, 2, 3] * 8)
    y = 3 * rng.normal(size=24)[g] + rng.normal(size=48)
    priors = {
        "Intercept": "normal(0, 2)",
        "sigma": "lognormal(0, 0.001)",
        "sd": f"lognormal({np.log(3)}, 0.001)",
    }
    loo = ogive.fit("y ~ 1 + (1 | g)", {"y": y, "g": g}, priors=priors, seed=1).loo()
    precision = np.linalg.inv(4 + 9 * (g[:, None] == g) + np.eye(48))
    exact = stats.norm.logpdf(precision @ y / precision.diagonal(), 0, precision.diagonal() ** -0.5)
    assert not len(loo.refitted) + len(loo.unreliable)
    np.testing.assert_allclose(loo.pointwise[:48:6], exact[:48:6], atol=0.02)  # groups of one row
    np.testing.assert_allclose(loo.pointwise, exact, atol=0.15)


def test_a_long_fit_logs_its_remaining_time(monkeypatch, capsys):
    fit_simulated("gaussian", "identity", group_sd=1)
    assert not capsys.readouterr().err
    monkeypatch.setattr("ogive.progress.time", SimpleNamespace(monotonic=itertools.count().__next__))
    tuning = Tuning(sampler_options={"work_per_call": 1})
    fit_simulated("gaussian", "identity", group_sd=1, method="collapsed", tuning=tuning)
    first, *revisions = capsys.readouterr().err.splitlines()
    assert first == "This fit will take about 5 minutes more, or longer." and len(revisions) <= 2


@pytest.mark.parametrize(("family", "link"), [("bernoulli", "logit"), ("poisson", "log")])
def test_groups_of_one_row_converge(family, link):
    formula, table = simulate_dataset(family, link, rows=150)
    assert_converged(ogive.fit(f"{formula} + (1 | row)", table.assign(row=table.index), family, seed=1))


@pytest.mark.parametrize(
    "terms", ["(1 + x | g)", "(1 + x || g)", "(1 | g/f)", "(1 | g) + (1 | n)", "(0 + f | g)"]
)
@pytest.mark.parametrize(("family", "link"), [("gaussian", "identity"), ("bernoulli", "probit")])
def test_every_kind_of_term_converges_with_sds_near_zero(family, link, terms):
    formula, table = simulate_dataset(family, link, rows=300)
    assert_converged(ogive.fit(f"{formula} + {terms}", table, family, link, seed=1))


def test_parameters_are_named_in_order():
    formula, table = simulate_dataset("gaussian", "identity")
    fit = ogive.fit(f"{formula} + (1 + x | g) + (1 + x || n)", table, draws=400, seed=1)
    assert list(fit.draws)[3:] == [
        *(
            "sigma",
            "sd(Intercept | g)",
            "sd(x | g)",
            "cor(Intercept, x | g)",
            "sd(Intercept | n)",
            "sd(x | n)",
        )
    ]
    assert fit.group_effects().loc["g"].shape == (24, 4)


def test_incomplete_factorisation_leaves_the_posterior_unchanged(monkeypatch):
    formula, table = simulate_dataset("poisson", "log", rows=300, group_sd=0.6)
    complete = fit_with_method("hamiltonian", f"{formula} + (1 | n)", table, "poisson", seed=1)
    from_entries = SparsityPattern.from_entries
    monkeypatch.setattr(
        SparsityPattern, "from_entries", lambda *arguments: from_entries(*arguments[:-1], -np.inf)
    )
    incomplete = fit_with_method("hamiltonian", f"{formula} + (1 | n)", table, "poisson", seed=1)
    assert not np.array_equal(incomplete.draws["x"], complete.draws["x"])
    for name, draws in complete.draws.items():
        assert_same_posterior(incomplete.draws[name], draws)


def test_predictions_do_not_depend_on_the_origin_of_a_slope():
    _, table = simulate_dataset("gaussian", "identity", group_sd=1)
    near, far = (
        ogive.fit("y ~ x + (1 + x | g)", table.assign(x=table["x"] + shift), seed=1) for shift in (0, 2000)
    )
    for group in 3, "new":
        with pytest.warns(ogive.OgiveWarning, match="has not seen|outside"):
            a, b = (
                f.predict_draws({"x": [4.0 + shift], "g": [group]}) for f, shift in [(near, 0), (far, 2000)]
            )
        assert_same_posterior(a.reshape(4, -1), b.reshape(4, -1))


def test_a_new_group_varies_as_the_groups_do_and_a_typical_one_does_not():
    fit, _ = fit_simulated("gaussian", "identity", group_sd=1)
    new = pd.DataFrame({"x": 0.0, "f": "a", "g": ["new", "other", "new"]})
    with pytest.warns(ogive.OgiveWarning, match="has not seen 'g' 'new' and 'other'"):
        draws = fit.predict_draws(new)
    typical = fit.predict_draws(new.drop(columns="g"), groups=False)
    np.testing.assert_allclose(typical[:, 0], fit.draws["Intercept"].ravel())
    standardised = (draws - typical) / fit.draws["sd(Intercept | g)"].reshape(-1, 1)
    assert stats.kstest(standardised[:, 0], "norm").pvalue > 1e-3
    assert np.array_equal(draws[:, 0], draws[:, 2]) and abs(np.corrcoef(standardised.T)[0, 1]) < 0.08


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + (1 | one)", {}, "one level"),
        ("y ~ x + (1 | row)", {}, "a level for each of the 200 rows"),
        ("I(x + 2 * g) ~ x + (1 | g)", {}, "exactly"),
        ("y ~ x + (1 | g)", {"priors": {"sd": "flat()"}}, "improper"),
    ],
)
def test_what_cannot_be_estimated_is_refused(formula, options, message):
    _, table = simulate_dataset("gaussian", "identity")
    with pytest.raises(ogive.OgiveError, match=message):
        ogive.fit(formula, table.assign(one=1, row=table.index), seed=1, **options)
