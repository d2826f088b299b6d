"""The blocked sampler, against quadrature and other samplers."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from relatives import build_grid, simulate_pedigree, tabulate_relationships
from scipy import special, stats
from support import assert_distributed, assert_matches_grid, assert_same_posterior, fit_with_method

import ogive
from ogive.inference import marginal_likelihood
from ogive.inference.laplace import elimination
from ogive.inference.planning import Tuning
from ogive.samplers.blocked import BlockedSampler

fit_blocked = partial(fit_with_method, "blocked", seed=1)


def integrate_binary_series(y, sds, correlations):
    """Return the (sd, correlation) log-likelihood, by the forward algorithm on a grid of effects."""
    states = np.linspace(-5, 5, 81)
    rho = correlations[:, None, None]
    transitions = special.softmax(-0.5 * (states - rho * states[:, None]) ** 2 / (1 - rho**2), axis=2)
    mass = special.softmax(-0.5 * states**2)
    for outcome in y:
        mass = (mass * special.expit((2 * outcome - 1) * sds[:, None] * states)) @ transitions
    return np.log(mass.sum(axis=2)).T


@pytest.mark.parametrize(
    "runs",
    [
        pytest.param([3, 1, 5, 4, 1, 2, 6, 2], id="weak"),
        pytest.param([25, 30, 1, 14], id="ar near 1", marks=pytest.mark.slow),
        pytest.param([1, 1, 2, 1, 3, 2, 1, 1, 4, 2] * 5, id="sd near 0", marks=pytest.mark.slow),
    ],
)
def test_a_binary_series_matches_the_forward_algorithm(runs):
    y = np.repeat(np.arange(len(runs)) % 2, runs)
    table, priors = {"y": y, "t": np.arange(len(y))}, {"sd": "exponential(1)"}
    *_, sd, correlation = fit_blocked(
        "y ~ 0 + ar(t)", table, "bernoulli", priors=priors, draws=8000
    ).draws.values()
    sd_edges, edges = np.linspace(0, 18**0.5, 81) ** 2, np.sin(np.linspace(-np.pi / 2, np.pi / 2, 81))
    mass = np.exp(integrate_binary_series(y, *((x[1:] + x[:-1]) / 2 for x in (sd_edges, edges))))
    mass *= np.outer(np.diff(stats.expon.cdf(sd_edges)), np.diff(edges))
    for draws, grid, axis in (sd, sd_edges, 1), (correlation, edges, 0):
        assert_distributed(
            draws, partial(np.interp, xp=grid, fp=np.append(0, mass.sum(axis).cumsum() / mass.sum()))
        )


def simulate_animals(size, sd):
    rng = np.random.default_rng(0)
    pedigree = simulate_pedigree(size, rng, window=size // 3)
    matrix = tabulate_relationships(pedigree).to_numpy()
    y = sd * np.linalg.cholesky(matrix) @ rng.normal(size=size) + rng.normal(size=size)
    return {"y": y, "id": pedigree.id}, pedigree, matrix


@pytest.mark.parametrize(
    ("sd", "is_complete"),
    [
        (0.0, True),
        (1.0, False),
        pytest.param(0.0, False, marks=pytest.mark.slow),
        pytest.param(5.0, True, marks=pytest.mark.slow),
    ],
)
def test_an_animal_model_matches_quadrature(sd, is_complete):
    table, pedigree, matrix = simulate_animals(60, sd)
    priors = {"Intercept": "flat()", "sd": "exponential(1)", "sigma": "exponential(1)"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(elimination, "CHEAP_OPERATION_COUNT", np.inf if is_complete else -np.inf)
        fit = fit_blocked(
            "y ~ (1 | gr(id, cov=A))", table, matrices={"A": pedigree}, priors=priors, draws=8000
        )
    assert (fit._result.sampled.statistics.step_size is None) == is_complete
    eigenvalues, vectors = np.linalg.eigh(matrix)
    ones, y = vectors.sum(axis=0), table["y"] @ vectors
    log_sds, log_sigmas = np.linspace(-13, 3, 480), np.linspace(-12, 2, 420)
    sds, sigmas = np.exp(log_sds)[:, None], np.exp(log_sigmas)
    weights = 1 / (sds[..., None] ** 2 * eigenvalues + sigmas[:, None] ** 2)
    precision, shift = weights @ ones**2, weights @ (ones * y)
    grid = (np.log(weights).sum(axis=2) - np.log(precision) - weights @ y**2 + shift**2 / precision) / 2
    grid += np.log(sds * sigmas) - sds - sigmas
    assert_matches_grid(np.log(fit.draws["sd(Intercept | id)"]), log_sds, grid)
    assert_matches_grid(np.log(fit.draws["sigma"]), log_sigmas, grid.T)
    intercepts = stats.norm((shift / precision).ravel(), precision.ravel() ** -0.5)
    mass = special.softmax(grid).ravel()
    assert_distributed(fit.draws["Intercept"], lambda x: intercepts.cdf(x[:, None]) @ mass)


@pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
def test_stored_effects_stay_with_their_draws_when_a_run_is_thinned_and_extended(monkeypatch):
    """Each group's mean is precise, so that its effect is nearly that mean minus the intercept."""
    thins, extend_run = [], BlockedSampler.extend_run
    monkeypatch.setattr(BlockedSampler, "extend_run", lambda *x: thins.append(x[2:]) or extend_run(*x))
    table, options = {"y": [-1.0, 0.0, 0.5, 2.0], "s": 1e-3, "g": range(4)}, {"max_effect_numbers": 1000}
    tuning = Tuning(max_retuning_count=0, initial_thin=1, sampler_options=options)
    sampled = fit_blocked(
        "y | se(s) ~ (1 | g)", table, draws=1000, tuning=tuning
    )._result.sampled.with_effects
    assert thins and sampled.effects[0].shape == (4, 1, 200)
    means = sampled.effects[0][:, 0] + sampled.parameters[0].ravel()
    np.testing.assert_allclose(means.T, np.tile(table["y"], (200, 1)), atol=0.006)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "family", "priors"),
    [
        ("y ~ x + car(W, gr=area)", "poisson", {}),
        ("y ~ x + car(W, gr=area)", "negative_binomial", {"x": "normal(0, 1, lower=0.2)"}),
        ("z ~ x + ar(area)", "gaussian", {"x": "laplace(0, 1)", "sigma": "uniform(0.5, 1.1)"}),
        ("y ~ gp(x) + (1 + x | g)", "poisson", {}),
    ],
)
def test_the_posterior_is_that_of_joint_trajectories(formula, family, priors):
    rng, area = np.random.default_rng(0), np.arange(48)
    x = rng.normal(size=48)
    eta = 1 + 0.3 * x + 0.5 * np.sin(area / 8)
    table = {"y": rng.poisson(np.exp(eta)), "z": rng.normal(eta), "x": x, "area": area, "g": area % 6}
    options = {"matrices": {"W": pd.DataFrame(build_grid(8, 6))}} if "W" in formula else {}
    blocked, joint = (
        fit_with_method(method, formula, table, family, priors=priors, seed=1, **options)
        for method in ("blocked", "hamiltonian")
    )
    for name, draws in joint.draws.items():
        assert_same_posterior(blocked.draws[name], draws)


def test_evidence_refuses_too_many_correlated_effects(monkeypatch):
    monkeypatch.setattr(marginal_likelihood, "MAX_CORRELATED_EFFECTS", 10)
    fit = fit_blocked("y ~ ar(t)", {"y": np.arange(20) % 5, "t": range(20)}, "poisson", draws=400)
    with pytest.raises(ogive.OgiveError, match="20 correlated effects"):
        fit.evidence()


def test_a_matrix_that_is_too_costly_to_factorise_is_refused(monkeypatch):
    monkeypatch.setattr(elimination, "CHEAP_OPERATION_COUNT", -np.inf)
    monkeypatch.setattr(elimination, "MAX_OPERATION_COUNT", 1000)
    table = {"y": np.arange(48) % 5, "area": range(48)}
    with pytest.raises(ogive.OgiveError, match="too densely linked"):
        ogive.fit("y ~ car(W, gr=area)", table, "poisson", matrices={"W": pd.DataFrame(build_grid(8, 6))})
