"""Smooths' posteriors, against quadrature and by calibration."""

import numpy as np
import pandas as pd
import pytest
from calibration import compute_uniformity_p_value
from scipy import integrate, interpolate, special, stats
from support import Z_TOLERANCE, assert_matches_grid, fit_with_method

import ogive
from ogive.formula.smooth_basis import evaluate_splines
from ogive.inference.planning import Tuning

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
LINEAR_PRIORS = {"Intercept": "normal(0, 1)", "x": "normal(0, 1)"}


def simulate_predictor(rng, rows):
    x = rng.gamma(3, size=rows)
    return (x - x.mean()) / x.std()


def build_smooth_state(term, x):
    fit = ogive.prior_predictive(f"y ~ {term}", {"x": x, "y": np.sin(x)}, draws=40, seed=0)
    state = fit._result.design.states[term]
    return np.array(state["knots"]), np.array(state["values"]), state["period"]


def build_basis(term, x):
    return evaluate_splines(x, *build_smooth_state(term, x)).T


@pytest.mark.parametrize("term", ["s(x)", "s(x, k=3)", "s(x, k=7, period=2)", "s(x, k=3, period=9)"])
def test_the_columns_are_cubic_splines_whose_penalty_is_a_multiple_of_the_identity(term):
    x = simulate_predictor(np.random.default_rng(0), 80)
    knots, values, period = build_smooth_state(term, x)
    if period:
        spline = interpolate.CubicSpline(
            [*knots, knots[0] + period], [*values, values[0]], bc_type="periodic"
        )
    else:
        spline = interpolate.CubicSpline(knots, values, bc_type="natural")
    columns = build_basis(term, x)
    np.testing.assert_allclose(columns, spline(x), atol=1e-10)
    grid = np.linspace(spline.x[0], spline.x[-1], 20_001)
    second_derivatives = spline(grid, 2)
    roughness = integrate.trapezoid(
        second_derivatives[:, :, None] * second_derivatives[:, None], grid, axis=0
    )
    np.testing.assert_allclose(roughness / roughness[0, 0], np.eye(len(roughness)), atol=1e-4)
    np.testing.assert_allclose([*columns.sum(axis=0), *(x @ columns * (not period))], 0, atol=1e-9)
    assert (columns**2).sum() == pytest.approx(len(x))
    for end, distance in () if period else [(knots[0], -5), (knots[-1], 5)]:
        extrapolated = evaluate_splines(np.array([end + distance]), knots, values, None)[:, 0]
        np.testing.assert_allclose(extrapolated, spline(end) + distance * spline(end, 1), atol=1e-9)


def compute_gaussian_log_joint(x, y, columns, log_sds, log_sigmas, sd_prior):
    """Return the log joint of y, log sd and log sigma, under `LINEAR_PRIORS` and sigma ~ exponential(1)."""
    q_factor, r_factor = np.linalg.qr(np.column_stack([x**0, x, columns]), "complete")
    squared_norms = r_factor.diagonal() ** 2
    np.testing.assert_allclose(
        np.triu(r_factor, 1), 0, atol=1e-9
    )  # so the data are independent on these axes
    log_density = np.empty((len(log_sds), len(log_sigmas)))
    for k, sd in enumerate(np.exp(log_sds)):
        variances = np.pad(
            squared_norms * np.append([1, 1], np.full(columns.shape[1], sd**2)),
            (0, len(x) - len(squared_norms)),
        )
        sds = np.sqrt(variances + np.exp(2 * log_sigmas)[:, None])
        log_density[k] = stats.norm.logpdf(y @ q_factor, 0, sds).sum(axis=1) + sd_prior.logpdf(sd)
    return log_density + log_sds[:, None] + log_sigmas - np.exp(log_sigmas)


@pytest.mark.parametrize(("bend", "sampler"), [(0, "auto"), (1, "auto"), (1, "hamiltonian")])
def test_a_gaussian_smooth_and_its_evidence_match_quadrature(bend, sampler):
    rng = np.random.default_rng(1)
    y = bend * np.sin(2 * (x := simulate_predictor(rng, 40))) + 0.5 * rng.normal(size=40)
    priors = LINEAR_PRIORS | {"sigma": "exponential(1)", "smooths": "exponential(1)"}
    fit = fit_with_method(sampler, "y ~ s(x)", {"x": x, "y": y}, priors=priors, seed=1)
    log_sds, log_sigmas, columns = (
        np.linspace(-14, 3.5, 300),
        np.linspace(-2, 0.7, 150),
        build_basis("s(x)", x),
    )
    log_density = compute_gaussian_log_joint(x, y, columns, log_sds, log_sigmas, stats.expon())
    assert_matches_grid(np.log(fit.draws["sd(s(x))"]), log_sds, log_density)
    assert_matches_grid(np.log(fit.draws["sigma"]), log_sigmas, log_density.T)

    mass, squared_norms = special.softmax(log_density), (columns**2).sum(axis=0)
    ratios = np.exp(2 * (log_sigmas - log_sds[:, None]))[..., None]
    degrees = 1 + (mass[..., None] * squared_norms / (squared_norms + ratios)).sum()
    assert fit._result.record.degrees["s(x)"][0] == pytest.approx(degrees, abs=0.25)
    evidence = fit.evidence()
    exact = special.logsumexp(log_density) + np.log(np.diff(log_sds)[0] * np.diff(log_sigmas)[0])
    assert abs(evidence.log - exact) < Z_TOLERANCE * evidence.se + 0.002


def test_a_weak_oscillation_keeps_both_modes_of_the_sd():
    rng, x = np.random.default_rng(2), np.linspace(-1.7, 1.7, 200)
    y = 0.8 * np.sin(10 * x) + rng.normal(size=200)
    priors = LINEAR_PRIORS | {"sigma": "exponential(1)", "smooths": "lognormal(0, 3)"}
    fit = ogive.fit("y ~ s(x, k=20)", {"x": x, "y": y}, priors=priors, seed=1)
    log_sds, log_sigmas = np.linspace(-17, 7, 150), np.linspace(-0.4, 0.6, 50)
    log_density = compute_gaussian_log_joint(
        x, y, build_basis("s(x, k=20)", x), log_sds, log_sigmas, stats.lognorm(3)
    )
    assert 0.02 < special.softmax(log_density)[log_sds < 0].sum() < 0.98
    assert_matches_grid(np.log(fit.draws["sd(s(x, k=20))"]), log_sds, log_density)


@pytest.mark.parametrize("sampler", ["independence", "hamiltonian"])
def test_a_poisson_smooth_matches_quadrature(sampler):
    rng = np.random.default_rng(3)
    y = rng.poisson(np.exp(0.5 - 0.3 * (x := simulate_predictor(rng, 25)) ** 2))
    data, priors = {"x": x, "y": y}, LINEAR_PRIORS | {"smooths": "exponential(1)"}
    fit = fit_with_method(sampler, "y ~ s(x, k=3)", data, "poisson", priors=priors, seed=1)
    linear_grid, coefficients, log_sds = (
        np.linspace(-2.5, 2.5, 51),
        np.sinh(np.linspace(-15, 15, 400)) * 2e-6,
        np.linspace(-12, 3, 200),
    )
    a, b, u = np.ix_(linear_grid, linear_grid, coefficients)
    log_likelihood = stats.norm.logpdf(a) + stats.norm.logpdf(b)
    for x_value, basis_value, count in zip(x, build_basis("s(x, k=3)", x)[:, 0], y, strict=True):
        eta = a + b * x_value + u * basis_value
        log_likelihood = log_likelihood + count * eta - np.exp(eta)
    coefficient_mass = special.softmax(log_likelihood).sum(axis=(0, 1)) * np.gradient(coefficients)
    log_density = (
        np.log(stats.norm.pdf(coefficients, 0, np.exp(log_sds)[:, None]) @ coefficient_mass)
        + log_sds
        - np.exp(log_sds)
    )
    assert_matches_grid(np.log(fit.draws["sd(s(x, k=3))"]), log_sds, log_density)


@pytest.mark.parametrize("family", ["bernoulli", "gaussian"])
@pytest.mark.slow
def test_ranks_are_uniform_beside_groups_and_in_a_second_predictor(family):
    rng, ranks = np.random.default_rng(4), []
    x, g = simulate_predictor(rng, 60), np.arange(60) % 6
    columns, has_sigma_formula = build_basis("s(x, k=5)", x), family == "gaussian"
    formula = "y ~ s(x, k=5) + (1 | g)" + "; sigma ~ s(x, k=5)" * has_sigma_formula
    linear_names = ["Intercept", "x", *["sigma_Intercept", "sigma_x"] * has_sigma_formula]
    sds = ["sd(Intercept | g)", "sd(s(x, k=5))", *["sd(sigma_s(x, k=5))"] * has_sigma_formula]
    priors = dict.fromkeys(linear_names, "normal(0, 0.4)") | dict.fromkeys(sds, "exponential(3)")
    tuning = Tuning(max_retuning_count=0, extension_work=0)  # one replication would take 20 s with retries
    for seed in range(20):
        truth = {name: rng.normal(0, 0.4) for name in linear_names} | {
            name: rng.exponential(1 / 3) for name in sds
        }
        curve, *log_sigma = (
            truth[a] + truth[b] * x + truth[sd] * columns @ rng.normal(size=3)
            for a, b, sd in zip(linear_names[::2], linear_names[1::2], sds[1:], strict=True)
        )
        eta = curve + truth[sds[0]] * rng.normal(size=6)[g]
        y = (
            rng.normal(eta, np.exp(log_sigma[0]))
            if has_sigma_formula
            else rng.random(60) < special.expit(eta)
        )
        table = {"x": x, "g": g, "y": y}
        fit = fit_with_method(
            "auto", formula, table, family, priors=priors, draws=400, seed=seed, tuning=tuning
        )
        parameter_ranks = {name: (fit.draws[name] < value).mean() for name, value in truth.items()}
        ranks.append(
            parameter_ranks
            | {"curve": (fit.predict_draws({"x": x[:1]}, "link", groups=False) < curve[0]).mean()}
        )
    assert compute_uniformity_p_value(pd.DataFrame(ranks)) > 0.002


def test_separation_by_a_smooth_converges_and_warns():
    x = np.random.default_rng(0).uniform(-1, 1, 150)
    with pytest.warns(ogive.OgiveWarning, match="separation by a curve"):
        fit = ogive.fit("y ~ s(x, k=5)", {"x": x, "y": np.abs(x) < 0.5}, seed=1, draws=1000)
    assert "converge" not in " ".join(fit.notes)
