"""Posteriors under the log link for a location, and under the links that bound a probability."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support import assert_distributed, assert_matches_grid, assert_same_posterior

import ogive
from ogive.families import FAMILIES, Distribution, Response

FLAT = {"Intercept": "flat()", "slopes": "flat()"}
REFLECTION = "reflective Hamiltonian Monte Carlo"
DOSES = pd.DataFrame({"x": [0, 1, 2, 3], "s": [0, 4, 9, 12], "n": 12})  # it reaches both limits


def fit_model(formula, table, **options):
    fit = ogive.fit(formula, table, seed=1, **options)
    assert not fit.notes
    return fit


def compute_binomial_log_likelihood(link, successes, trials, eta):
    probability = eta if link == "identity" else np.exp(eta)
    is_valid = (probability >= 0) & (probability <= 1)
    valid = probability.clip(0, 1)
    kernel = special.xlogy(successes, valid) + special.xlog1py(trials - successes, -valid)
    return np.where(is_valid, kernel + np.log(special.comb(trials, successes)), -np.inf)


def build_midpoints(low, high, count):
    return low + (high - low) * (np.arange(count) + 0.5) / count


@pytest.mark.parametrize(("successes", "trials", "shape"), [(6, 9, 2), (0, 20, 0.5), (1000, 1000, 1)])
def test_a_beta_prior_is_conjugate_under_the_identity_link(successes, trials, shape):
    table, prior = {"s": [successes], "n": [trials]}, ogive.Beta(shape, shape)
    fit = fit_model("s | trials(n) ~ 1", table, link="identity", priors={"Intercept": prior})
    assert_distributed(fit.draws["Intercept"], stats.beta(successes + shape, trials - successes + shape).cdf)
    evidence = fit.evidence()
    expected = stats.betabinom.logpmf(successes, trials, shape, shape)
    assert abs(evidence.log - expected) < 5 * evidence.se < 0.1


def test_cells_with_no_events_or_only_events_have_beta_posteriors():
    table = {"s": [0, 5, 2000], "n": [30, 20, 2000], "g": list("abc")}
    fit = fit_model("s | trials(n) ~ g", table, link="identity", priors=FLAT)
    assert fit._result.sampled.sampler == REFLECTION
    first = fit.draws["Intercept"]
    assert_distributed(first, stats.beta(1, 31).cdf)
    assert_distributed(first + fit.draws["g[T.b]"], stats.beta(6, 16).cdf)
    assert_distributed(first + fit.draws["g[T.c]"], stats.beta(2001, 1).cdf)


@pytest.mark.parametrize(("link", "low", "high"), [("identity", 0, 1), ("log", -7, 0)])
def test_the_posterior_and_evidence_at_a_limit_match_quadrature(link, low, high):
    """The grid is over the predictor at the two extreme doses, where the valid region is a rectangle."""
    priors = {"Intercept": "normal(0, 1)", "x": "student_t(5, 0, 0.3)"}
    fit = fit_model("s | trials(n) ~ 0 + Intercept + x", DOSES, link=link, priors=priors)
    grid = build_midpoints(low, high, 700)
    first, last = np.meshgrid(grid, grid, indexing="ij")
    slope = (last - first) / 3
    log_prior = stats.norm.logpdf(first) + stats.t.logpdf(slope, 5, 0, 0.3)
    log_density = log_prior + sum(
        compute_binomial_log_likelihood(link, s, n, first + slope * x) for x, s, n in DOSES.to_numpy()
    )
    mass, edges = np.exp(log_density), np.linspace(low, high, len(grid) + 1)
    for axis, draws in (1, fit.draws["Intercept"]), (0, fit.draws["Intercept"] + 3 * fit.draws["x"]):
        cdf = np.append(0, mass.sum(axis=axis).cumsum()) / mass.sum()
        assert_distributed(draws, lambda x, cdf=cdf: np.interp(x, edges, cdf))
    evidence = fit.evidence()
    assert abs(evidence.log - np.log(mass.sum() / np.exp(log_prior).sum())) < 5 * evidence.se < 0.25


def test_limits_constants_and_offsets_combine_with_the_limits_of_the_link():
    """The usual start is invalid here, so a linear program finds one."""
    table = DOSES.assign(o=[0, 0.5, 0, 1.5], z=[1, 0, 0, 1])
    priors = {"Intercept": "normal(0, 2)", "x": "constant(0.2)", "z": "normal(0, 1, lower=-1)"}
    formula = "s | trials(n) ~ 0 + Intercept + x + z + offset(o)"
    fit = fit_model(formula, table, family="binomial", link="log", priors=priors)
    assert (fit.draws["x"] == 0.2).all() and fit.draws["z"].min() >= -1
    grid = np.linspace(-4, -0.5, 500)
    intercept, z = np.meshgrid(grid, build_midpoints(-1, 2, 500), indexing="ij")
    log_density = stats.norm.logpdf(intercept, 0, 2) + stats.norm.logpdf(z)
    for row in table.itertuples():
        eta = intercept + 0.2 * row.x + z * row.z + row.o
        log_density += compute_binomial_log_likelihood("log", row.s, row.n, eta)
    assert_matches_grid(fit.draws["Intercept"], grid, log_density)


def test_both_modes_under_a_narrow_cauchy_prior_have_their_mass():
    table = {"x": [0, 1], "s": [0, 9], "n": [20, 20]}
    priors = {"Intercept": "flat()", "x": "cauchy(0, 0.001)"}
    fit = fit_model("s | trials(n) ~ x", table, link="identity", priors=priors, draws=1000)
    probabilities, first = build_midpoints(0, 1, 20_000), build_midpoints(0, 1, 50)[:, None]
    slopes = stats.cauchy.ppf(probabilities, 0, 0.001)
    log_likelihood = compute_binomial_log_likelihood("identity", 9, 20, first + slopes) + 20 * np.log1p(
        -first
    )
    mass = np.exp(log_likelihood).sum(axis=0)
    assert 0.1 < mass[slopes < 0.02].sum() / mass.sum() < 0.9
    assert_distributed(
        fit.draws["x"], lambda x: np.interp(x, slopes, (mass.cumsum() - mass / 2) / mass.sum())
    )


def test_group_effects_at_a_limit_match_quadrature():
    table = pd.DataFrame({"s": [0, 0, 1, 3, 6, 9], "n": 15, "g": list("abcdef")})
    priors = {"Intercept": "normal(0.3, 0.3)", "sd": "gamma(3, 15)"}
    fit = fit_model("s | trials(n) ~ 1 + (1 | g)", table, link="identity", priors=priors, draws=2000)
    intercepts, sds, p = np.linspace(-0.6, 1.1, 150), np.linspace(0.004, 1.2, 200), build_midpoints(0, 1, 300)
    likelihoods = stats.binom.pmf(table["s"].to_numpy(), 15, p[:, None])
    by_group = stats.norm.pdf(p, intercepts[:, None, None], sds[:, None]) @ likelihoods
    log_density = np.log(by_group + 1e-300).sum(axis=2) + stats.gamma.logpdf(sds, 3, scale=1 / 15)
    log_density += stats.norm.logpdf(intercepts, 0.3, 0.3)[:, None]
    assert_matches_grid(fit.draws["Intercept"], intercepts, log_density)
    assert_matches_grid(fit.draws["sd(Intercept | g)"], sds, log_density.T)


def test_rows_with_weights_equal_trials_and_give_risk_ratios():
    rows = {"x": [*DOSES["x"]] * 2, "y": [1] * 4 + [0] * 4, "w": [*DOSES["s"], *(12 - DOSES["s"])]}
    weighted = fit_model("y ~ x", rows, link="log", frequency_weights="w", priors=FLAT)
    assert_same_posterior(
        weighted.draws["x"], fit_model("s | trials(n) ~ x", DOSES, link="log", priors=FLAT).draws["x"]
    )
    ratios = weighted.ratios()
    assert ratios.attrs["scale"] == "risk ratio"
    assert ratios["median"].item() == pytest.approx(np.exp(np.median(weighted.draws["x"])))


def test_a_smooth_keeps_every_fitted_probability_valid():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 120)
    table = {"x": x, "y": rng.random(120) < special.expit(4 - 4 * x**2)}
    fit = ogive.fit("y ~ s(x, k=5)", table, link="identity", draws=400, seed=1)
    eta = fit.predict_draws(scale="link")
    assert 0 <= eta.min() < 1e-3 and 1 - 1e-3 < eta.max() <= 1
    assert 2 < fit._result.record.degrees["s(x, k=5)"][0] <= 4


@pytest.mark.parametrize("link", ["identity", "log"])
def test_the_mean_over_groups_is_that_of_the_clipped_probability(link):
    family, eta = FAMILIES["bernoulli"](link), np.array([[-2.0, -0.1, 0.05, 0.9, 1.4]])
    noise = 0.4 * special.ndtri(build_midpoints(0, 1, 100_000))[:, None]
    distribution = Distribution(family, eta, (), Response(np.empty(0), np.ones(1)))
    expected = (eta + noise if link == "identity" else np.exp(eta + noise)).clip(0, 1).mean(axis=0)
    [actual] = family.compute_marginal_curves(distribution, np.array(0.16))
    np.testing.assert_allclose(actual[0], expected, atol=1e-5)
    np.testing.assert_allclose(
        family.compute_marginal_curves(distribution, np.array(0.0))[0], distribution.mean
    )


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("s | trials(n) ~ 1 + offset(x)", {"link": "identity"}, "no values of the coefficients"),
        ("s | trials(n) ~ 0 + offset(x)", {"link": "log"}, "no values of the coefficients"),
        ("s | trials(n) ~ 1", {"link": "log", "priors": {"Intercept": "beta(2, 2)"}}, "the log risk scale"),
        ("s | trials(n) ~ C(x)", {"link": "log", "priors": FLAT}, "separation.*improper"),
        ("s | trials(n) ~ x", {"link": "log", "method": "nuts"}, "Leave the method out"),
    ],
)
def test_models_that_cannot_be_sampled_are_refused(formula, options, message):
    with pytest.raises(ogive.OgiveError, match=message):
        ogive.fit(formula, DOSES, "binomial", **options)


def test_a_log_link_for_a_gaussian_with_negative_outcomes_matches_quadrature():
    x, y = np.linspace(-2, 2, 9), np.array([-30, 25, -10, 40, 55, 35, 140, 160, 330])
    fit = fit_model("y ~ x", {"x": x, "y": y}, link="log")
    grids = np.linspace(-1, 5.5, 130), np.linspace(-0.5, 3.5, 130), np.linspace(6, 200, 130)
    intercept, slope, sigma = np.meshgrid(*grids, indexing="ij", sparse=True)
    log_density = sum(
        stats.norm.logpdf(b, np.exp(intercept + slope * a), sigma) for a, b in zip(x, y, strict=True)
    )
    log_density += stats.norm.logpdf(intercept, np.log(np.abs(y).mean()), 2.5) - sigma / y.std(ddof=1)
    log_density += stats.norm.logpdf(slope, 0, 2.5 / x.std(ddof=1))
    for axis, name in enumerate(["Intercept", "x", "sigma"]):
        assert_matches_grid(fit.draws[name], grids[axis], np.moveaxis(log_density, axis, 0))
    assert "sigma is in the outcome's units" in " ".join(str(fit).split())


@pytest.mark.parametrize("formula", ["y ~ x + offset(o)", "y | se(s) ~ x", "y | cens(c) ~ x; sigma ~ 1"])
def test_the_default_priors_under_a_log_link_follow_the_units_of_the_outcome(formula):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=15), "o": rng.normal(0, 0.2, 15), "s": 1.0})
    table["y"], table["c"] = np.exp(1 + table["x"] / 2) + rng.normal(size=15), np.arange(15) < 3
    small, large = (
        ogive.fit(formula, table.assign(y=table["y"] * unit, s=unit), "gaussian", "log", seed=1)
        for unit in (1e-6, 1e6)
    )
    assert_same_posterior(small.draws["x"], large.draws["x"])
    assert_same_posterior(small.draws["Intercept"] + np.log(1e12), large.draws["Intercept"])


def test_a_negative_mean_under_a_log_link_has_a_note():
    table = {"y": [-3, -1, -2, -4, 9, 11, 10, 12], "g": list("aaaabbbb")}
    with pytest.warns(ogive.OgiveWarning, match="the mean of 'y' is zero or negative"):
        ogive.fit("y ~ g", table, link="log", seed=1)
