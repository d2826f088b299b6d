"""Each sampler against a closed form or quadrature."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from reference import compute_reference_log_density, simulate_reference
from scipy import special, stats
from support import (
    assert_distributed,
    assert_matches_grid,
    assert_same_posterior,
    fit_with_method,
    simulate_dataset,
)

import ogive
from ogive.inference.planning import Tuning
from ogive.samplers.base import AffineTransform, Target
from ogive.samplers.hamiltonian import HamiltonianSampler

GENERAL_SAMPLERS = ["independence", "hamiltonian"]


def fit_with_sampler(sampler, *arguments, **options):
    return fit_with_method(sampler, *arguments, draws=20_000, seed=1, **options)


def simulate_small_table(family, link, rows=25):
    rng = np.random.default_rng(3)
    x, offset, trials = rng.normal(size=rows), rng.normal(0, 0.4, rows), rng.integers(1, 5, rows)
    y = simulate_reference(rng, family, link, x - 0.5 + offset, trials=trials)
    return pd.DataFrame({"x": x - x.mean(), "o": offset, "n": trials, "w": rng.integers(1, 3, rows), "y": y})


def test_direct_draws_match_the_closed_form_under_flat_priors():
    table = simulate_small_table("gaussian", "identity", rows=9)
    flat = dict.fromkeys(["Intercept", "slopes", "sigma"], "flat()")
    draws = fit_with_method("direct", "y ~ x", table, priors=flat, draws=40_000, seed=1).draws
    line, df = stats.linregress(table["x"], table["y"]), 9 - 2 - 1
    residual = ((table["y"] - line.intercept - line.slope * table["x"]) ** 2).sum()
    assert_distributed(draws["x"], stats.t(df, line.slope, line.stderr * np.sqrt(7 / df)).cdf)
    assert_distributed(draws["sigma"] ** 2, stats.invgamma(df / 2, scale=residual / 2).cdf)


@pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
@pytest.mark.parametrize("sampler", ["direct", "independence"])
def test_both_modes_are_sampled_when_prior_and_data_conflict(sampler):
    y = 8 + np.linspace(-0.6, 0.6, 9)
    draws = fit_with_method(
        sampler,
        "y ~ 1",
        {"y": y},
        priors={"Intercept": "normal(0, 1.15)", "sigma": "flat()"},
        draws=40_000,
        seed=1,
    ).draws
    mean, log_sigma = np.linspace(-6, 12, 1500), np.linspace(-3, 6, 900)
    grid = -9 * (log_sigma + (y.var() + (y.mean() - mean[:, None]) ** 2) / 2 * np.exp(-2 * log_sigma))
    grid += stats.norm.logpdf(mean[:, None], 0, 1.15) + log_sigma
    assert 0.05 < (draws["Intercept"] > 6).mean() < 0.95
    assert_matches_grid(draws["Intercept"], mean, grid)
    assert_matches_grid(np.log(draws["sigma"]), log_sigma, grid.T)


@cache
def compute_likelihood_grid(family, link):
    """Return a table, grids of intercepts and of slopes, and the log-likelihood at each pair."""
    table = simulate_small_table(family, link)
    table["x"] -= np.average(table["x"], weights=table["w"])
    x, offset, trials, weight, y = (table[name].to_numpy() for name in "xonwy")
    intercept, slope = np.linspace(-4, 3, 180), np.linspace(-2, 6, 300)
    eta = intercept[:, None, None] + slope[:, None] * x + offset
    with np.errstate(all="ignore"):
        return (
            table,
            intercept,
            slope,
            compute_reference_log_density(family, link, y, eta, [], trials) @ weight,
        )


@pytest.mark.parametrize(
    ("family", "link", "sampler"),
    [
        *(
            (f, link, s)
            for f, link in [("bernoulli", "logit"), ("binomial", "cloglog"), ("poisson", "log")]
            for s in GENERAL_SAMPLERS
        ),
        *(
            (family, "probit", sampler)
            for family in ("bernoulli", "binomial")
            for sampler in [*GENERAL_SAMPLERS, "gibbs"]
        ),
    ],
)
@pytest.mark.parametrize(
    ("text", "prior"),
    [
        ("normal(0.5, 2)", stats.norm(0.5, 2)),
        ("student_t(3, 0, 0.2)", stats.t(3, 0, 0.2)),
        ("laplace(0.3, 0.4)", stats.laplace(0.3, 0.4)),
    ],
    ids=["normal", "t", "laplace"],
)
@pytest.mark.slow
def test_two_coefficients_match_quadrature(family, link, sampler, text, prior):
    table, intercept, slope, log_likelihood = compute_likelihood_grid(family, link)
    formula = f"{'y | trials(n)' if family == 'binomial' else 'y'} ~ x + offset(o)"
    fit = fit_with_sampler(
        sampler, formula, table, family, link, weights="w", priors={"Intercept": "flat()", "x": text}
    )
    grid = log_likelihood + prior.logpdf(slope)
    assert_matches_grid(fit.draws["Intercept"], intercept, grid)
    assert_matches_grid(fit.draws["x"], slope, grid.T)


@pytest.mark.parametrize("sampler", GENERAL_SAMPLERS)
@pytest.mark.parametrize("family", ["negative_binomial", "gamma"])
def test_a_shape_under_its_default_prior_matches_quadrature(family, sampler):
    y = simulate_reference(np.random.default_rng(0), family, "log", np.full(40, 1.5))
    draws = fit_with_sampler(sampler, "y ~ 1", {"y": y}, family).draws
    intercept, log_shape = np.linspace(0, 3, 200), np.linspace(-3, 6, 400)
    centre = np.log(y.mean() + (0.5 / 40 if family == "negative_binomial" else 0))
    grid = compute_reference_log_density(
        family, "log", y, intercept[:, None, None], [np.exp(log_shape)[:, None]]
    ).sum(axis=2)
    grid += stats.norm.logpdf(intercept[:, None], centre, 2.5) - np.exp(-log_shape / 2) - log_shape / 2
    assert_matches_grid(draws["Intercept"], intercept, grid)
    assert_matches_grid(np.log(draws["shape"]), log_shape, grid.T)


@pytest.mark.parametrize("sampler", [*GENERAL_SAMPLERS, "gibbs"])
@pytest.mark.slow
def test_cut_points_match_quadrature(monkeypatch, sampler):
    monkeypatch.setattr("ogive.samplers.albert_chib.MIN_PARALLEL_ROW_COUNT", 0)  # for 16 parallel chains
    y = np.repeat([0, 1, 2], [3, 9, 6])
    draws = fit_with_sampler(sampler, "y ~ 1", {"y": y}, "ordinal", "probit").draws
    cut = np.linspace(-3.5, 3, 500)
    low, high = special.ndtr(cut)[:, None], special.ndtr(cut)
    with np.errstate(divide="ignore"):
        grid = 3 * np.log(low) + 9 * np.log(np.maximum(high - low, 0)) + 6 * np.log(1 - high)
    grid += stats.norm.logpdf(cut[:, None], 0, 2.5) + stats.norm.logpdf(cut, 0, 2.5)
    assert_matches_grid(draws["0|1"], cut, grid)
    assert_matches_grid(draws["1|2"], cut, grid.T)


@pytest.mark.parametrize("sampler", ["independence", "gibbs"])
def test_a_probit_row_forty_sds_out_matches_quadrature(sampler):
    table = simulate_small_table("bernoulli", "probit", rows=150).assign(o=lambda t: t["x"])
    table.loc[0, ["o", "y"]] = 41.0, 0
    fit = fit_with_sampler(
        sampler, "y ~ 1 + offset(o)", table, "bernoulli", "probit", priors={"Intercept": "flat()"}
    )
    grid = np.linspace(-3, 1, 1000)
    signs = 2 * table["y"].to_numpy() - 1
    assert_matches_grid(
        fit.draws["Intercept"],
        grid,
        special.log_ndtr(signs * (grid[:, None] + table["o"].to_numpy())).sum(axis=1),
    )


@pytest.mark.filterwarnings("ignore:There is separation")
@pytest.mark.parametrize("sampler", ["auto", "independence", "nuts"])
def test_a_cauchy_tail_under_separation_matches_quadrature(sampler):
    x = np.linspace(-1, 1, 20)
    draws = fit_with_sampler(sampler, "y ~ 0 + x", {"x": x, "y": x > 0}, priors={"x": "cauchy(0, 2.5)"}).draws
    t = np.linspace(-3, 18, 3000)
    slope = 2.5 * np.sinh(t)
    grid = special.log_expit(slope[:, None] * np.abs(x)).sum(axis=1) - np.log(np.cosh(t))
    assert_matches_grid(np.arcsinh(draws["x"] / 2.5), t, grid)


@pytest.mark.parametrize("distance", [3.3, 12.0])
def test_the_likelihood_mode_is_sampled_under_a_narrow_cauchy_prior(distance):
    x = np.tile([-1.0, 1.0], 50)
    y = distance / 10 * x + np.repeat([-1.0, 1.0], 50)
    priors = {"x": "cauchy(0, 0.002)", "sigma": "lognormal(0, 1e-6)"}
    draws = ogive.fit("y ~ 0 + x", {"x": x, "y": y}, priors=priors, draws=8000, seed=1).draws
    t = np.linspace(-9, 9, 20_000)
    grid = stats.norm.logpdf(0.002 * np.sinh(t), distance / 10, 0.1) - np.log(np.cosh(t))
    assert_matches_grid(np.arcsinh(draws["x"] / 0.002), t, grid)


def test_levels_with_a_mode_at_each_row_match_quadrature():
    """Six levels of two or three scattered rows make 216 modes."""
    rng, g = np.random.default_rng(0), np.repeat(list("abcdefg"), [60, 2, 3, 2, 3, 2, 3])
    y = np.where(g == "a", 0.02 * rng.standard_t(2, len(g)), rng.uniform(-1, 1, len(g)))
    priors = {"slopes": "normal(0, 1)", "sigma": "exponential(1)", "df": f"lognormal({np.log(2)}, 0.001)"}
    with pytest.warns(ogive.OgiveWarning, match="several peaks"):
        fit = fit_with_sampler("independence", "y ~ 0 + g", {"y": y, "g": g}, "student_t", priors=priors)
    location, sigma = np.linspace(-2, 2, 4001)[:, None], np.linspace(0.005, 0.05, 30)
    by_level = {
        level: sum(
            -1.5 * np.log(2 + ((value - location) / sigma) ** 2) - np.log(sigma) for value in y[g == level]
        )
        - location**2 / 2
        for level in "abcdefg"
    }
    totals = {level: special.logsumexp(grid, axis=0) for level, grid in by_level.items()}
    for level in "bcdefg":
        joint = by_level[level] - totals[level] + sum(totals.values()) - sigma
        assert_matches_grid(fit.draws[f"g[{level}]"], location[:, 0], joint)


@pytest.mark.filterwarnings("ignore:There are 12 coefficients")
def test_more_columns_than_rows_give_one_posterior_with_either_sampler():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 12))).add_prefix("x")
    direct, general = (
        ogive.fit("x0 ~ .", table, priors={"slopes": prior}, seed=1)
        for prior in ("normal(0, 0.3)", "student_t(1e7, 0, 0.3)")
    )
    for name in "x1", "sigma":
        assert_same_posterior(general.draws[name], direct.draws[name])


@pytest.mark.filterwarnings("ignore:There is separation")
@pytest.mark.slow
def test_inner_steps_for_stiff_rows_leave_the_posterior_unchanged(monkeypatch):
    formula, table = simulate_dataset("bernoulli", "logit", rows=400)
    table["rare"] = (table.index < 8) & (table["y"] == 0)
    with_inner_steps = fit_with_sampler("hamiltonian", f"{formula} + rare", table)
    monkeypatch.setattr("ogive.inference.surrogates.stiff_rows.MIN_STIFFNESS", np.inf)
    without = fit_with_sampler("hamiltonian", f"{formula} + rare", table)
    assert not np.array_equal(with_inner_steps.draws["rare"], without.draws["rare"])
    for name, draws in without.draws.items():
        assert_same_posterior(with_inner_steps.draws[name], draws)


class Funnel(Target):
    """Neal's funnel: a standard normal log sd, and two normals that have that sd."""

    def compute_log_density(self, points):
        return self.compute_gradient(points)[0]

    def compute_gradient(self, points):
        log_sd, x = points[:, :1], points[:, 1:]
        squares = (x**2 * np.exp(-2 * log_sd)).sum(axis=1, keepdims=True)
        value = -(log_sd**2) / 2 - 2 * log_sd - squares / 2
        return value[:, 0], np.hstack([squares - log_sd - 2, -x * np.exp(-2 * log_sd)])


@pytest.mark.slow
def test_delayed_rejection_samples_the_neck_of_a_funnel():
    with np.errstate(all="ignore"):
        sampler = HamiltonianSampler.create_tuned(
            Funnel(),
            AffineTransform(np.zeros(3), np.eye(3)),
            np.random.default_rng(0),
            divergence_threshold=np.inf,  # no retry counts as a divergence
        )
        assert_distributed(sampler.run_chains(8000, 1)[..., 0], stats.norm.cdf)


def test_a_fit_that_does_not_converge_within_its_budget_warns():
    x = np.linspace(-3, 3, 2000)
    y = (x > 0) ^ (np.arange(2000) == 1003)
    with pytest.warns(ogive.OgiveWarning, match="did not converge well for Intercept"):
        fit_with_method(
            "gibbs",
            "y ~ x",
            {"x": x, "y": y},
            link="probit",
            priors={"x": "normal(0, 100)"},
            tuning=Tuning(extension_work=0, max_thin=4),
            draws=400,
            seed=1,
        )


@pytest.mark.parametrize("sampler", GENERAL_SAMPLERS)
def test_a_run_keeps_its_statistics(sampler, tmp_path):
    formula, table = simulate_dataset("poisson", "log")
    fit_with_sampler(sampler, formula, table, "poisson").save(tmp_path / "a.ogive")
    exported = ogive.load(tmp_path / "a.ogive").to_arviz(pointwise=False)["sample_stats"]
    assert 0.6 < exported["acceptance_rate"].mean() < 1
    assert ("step_size" in exported) == ("diverging" in exported) == (sampler == "hamiltonian")
