"""The collapsed Gibbs sampler's own parts, and the features that it shares with the general samplers."""

import numpy as np
import pytest
from scipy import special, stats
from support import (
    assert_distributed,
    assert_matches_grid,
    assert_same_posterior,
    compute_ess,
    fit_with_method,
    simulate_dataset,
)

import ogive
from ogive.inference.planning import Tuning
from ogive.numerics.jit import compile_kernel
from ogive.numerics.simd import LANE_COUNT, allocate_lanes, broadcast_scalar, draw_uniform, store_lanes
from ogive.numerics.threads import map_parallel, run_serially
from ogive.samplers.collapsed import sampler
from ogive.samplers.collapsed.variates import create_stream, draw_exponential, draw_normals

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")


@compile_kernel
def draw_variates(stream, uniforms, exponentials, normals):
    for i in range(len(uniforms)):
        store_lanes(uniforms, i, draw_uniform(stream))
    for i in range(len(exponentials)):
        store_lanes(exponentials, i, draw_exponential(stream))
    draw_normals(stream, len(normals), broadcast_scalar(2.0), normals)


def test_variates_are_exact_transforms_of_numpy_sfc64():
    stream, count = create_stream(np.random.default_rng(0)), 501
    generator = np.random.SFC64()
    generator.state = generator.state | {"state": {"state": stream[:, 3].copy()}}
    expected = ((generator.random_raw(3 * count + 1) >> 12) + 0.5) / 2**52
    uniforms, exponentials, normals = (allocate_lanes(count) for _ in range(3))
    draw_variates(stream, uniforms, exponentials, normals)
    np.testing.assert_array_equal(uniforms[:, 3], expected[:count])
    np.testing.assert_allclose(exponentials[:, 3], -np.log(expected[count : 2 * count]), atol=1e-14)
    radii, turns = 2 * np.sqrt(-2 * np.log(expected[2 * count :: 2])), expected[2 * count + 1 :: 2] - 0.5
    pairs = radii * np.array([np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns)])
    np.testing.assert_allclose(normals[:, 3], pairs.T.ravel()[:count], atol=1e-12)
    assert len(np.unique(normals)) == count * LANE_COUNT


@pytest.mark.parametrize(
    ("formula", "family", "link", "priors"),
    [
        ("y ~ x + (1 | g)", "categorical", "logit", {}),
        ("y ~ x + (1 | g); hu ~ s(x, k=4) + (1 | g)", "hurdle_negative_binomial", "log", {}),
        ("y ~ s(x, k=5) + (1 + x || g)", "gaussian", "identity", {"smooths": "exponential(3)"}),
        ("y | cens(c) ~ x + f + (1 | g); sigma ~ f", "gaussian", "identity", {"sigma_f": "constant(0.2)"}),
    ],
)
@pytest.mark.slow
def test_several_predictors_smooths_and_censoring_agree_with_a_general_sampler(formula, family, link, priors):
    _, table = simulate_dataset(family, link, rows=160, group_sd=0.7)
    table["c"] = table["n"] > 6
    options = {"priors": priors, "seed": 1, "draws": 2000}
    fits = [fit_with_method(x, formula, table, family, link, **options) for x in ("collapsed", "hamiltonian")]
    for name, draws in fits[0].draws.items():
        if np.ptp(draws):
            assert_same_posterior(draws, fits[1].draws[name])
        else:
            assert draws[0, 0] == fits[1].draws[name][0, 0]
    for actual, expected in zip(*(fit._result.sampled.effects for fit in fits), strict=True):
        assert_same_posterior(actual[1, -1].reshape(4, -1), expected[1, -1].reshape(4, -1))


def test_a_hurdle_probability_beside_groups_has_a_beta_posterior():
    table = {"y": [0, 1, 2, 0, 3, 1, 1, 5], "g": [0, 0, 0, 1, 1, 1, 2, 2]}
    priors = {"hu": "beta(2, 3, upper=0.5)", "sd": "constant(0.5)"}
    fit = fit_with_method("collapsed", "y ~ 1 + (1 | g)", table, "hurdle_poisson", priors=priors, seed=1)
    assert_distributed(fit.draws["hu"], lambda x: stats.beta(4, 9).cdf(x) / stats.beta(4, 9).cdf(0.5))


def test_forked_chains_match_quadrature_and_do_not_depend_on_the_threads(monkeypatch):
    y, n, task_counts = np.array([0, 0, 1, 2, 2, 3, 5, 6]), np.array([5, 2, 6, 3, 7, 4, 5, 8]), []
    monkeypatch.setattr(
        sampler, "map_parallel", lambda f, x: task_counts.append(len(x)) or map_parallel(f, x)
    )

    def fit_model(draws):
        table, tuning = {"y": y, "n": n, "g": np.arange(8)}, Tuning(sampler_options={"min_batch_cost": 1})
        return fit_with_method(
            "collapsed", "y | trials(n) ~ (1 | g)", table, draws=draws, seed=1, tuning=tuning
        )

    draws = fit_model(4000).draws["sd(Intercept | g)"]
    assert 16 in task_counts
    with run_serially():
        np.testing.assert_array_equal(fit_model(4000).draws["sd(Intercept | g)"], draws)
    intercept, log_sd, z = np.linspace(-6, 6, 60), np.linspace(-13, 3, 160), np.linspace(-6, 6, 61)
    probability = special.expit(intercept[:, None, None] + np.exp(log_sd)[:, None] * z)
    likelihoods = (probability**k * (1 - probability) ** (m - k) for k, m in zip(y, n, strict=True))
    grid = sum(np.log(each @ stats.norm.pdf(z)) for each in likelihoods)
    grid += stats.norm.logpdf(intercept[:, None], 0, 2.5) - np.exp(log_sd) + log_sd
    assert_matches_grid(np.log(draws), log_sd, grid.T)


def test_many_small_binary_groups_need_few_sweeps(monkeypatch):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(200), 4)
    x, thins, collect_points = rng.normal(size=800), [], sampler.CollapsedSampler._collect_points
    y = rng.random(800) < special.expit(x - 1 + 1.5 * rng.normal(size=200)[g])
    monkeypatch.setattr(
        sampler.CollapsedSampler,
        "_collect_points",
        lambda self, x: thins.append(x[0].thin) or collect_points(self, x),
    )
    fit = ogive.fit("y ~ x + (1 | g)", {"y": y, "x": x, "g": g}, seed=1)
    assert "collapsed" in str(fit) and not fit.notes and max(thins) <= 2


@pytest.mark.parametrize(("prior", "sweep_count"), [("normal(1, 0.3)", 1), ("laplace(1, 0.2)", 6)])
def test_the_mean_of_a_precise_crossed_term_mixes_in_few_sweeps(prior, sweep_count):
    """Only the priors identify the means of a and b, so their posterior is a one-dimensional integral."""
    rng, (a, b) = np.random.default_rng(0), np.divmod(np.arange(40 * 6), 6)
    y = 3 * rng.normal(size=40)[a] + rng.normal(0, 0.5, 6)[b] + rng.normal(0, 0.01, 240)
    thin = sweep_count * sampler.STEPS_PER_SWEEP
    priors = {"Intercept": prior, "sigma": "constant(0.01)"}
    priors |= {"sd(Intercept | a)": "constant(3)", "sd(Intercept | b)": "constant(0.5)"}
    table, tuning = (
        {"y": y, "a": a, "b": b},
        Tuning(initial_thin=thin, max_thin=thin, max_retuning_count=0, extension_work=0),
    )
    fit = fit_with_method("collapsed", "y ~ (1 | a) + (1 | b)", table, priors=priors, seed=1, tuning=tuning)
    intercept, b_mean = np.linspace(-2, 4, 600)[:, None], np.linspace(-1.5, 1.5, 300)
    grid = (stats.norm(1, 0.3) if "normal" in prior else stats.laplace(1, 0.2)).logpdf(intercept)
    grid = grid - 6 * b_mean**2 / (2 * 0.5**2) - 40 * (y.mean() - intercept - b_mean) ** 2 / (2 * 3**2)
    draws = fit._result.sampled.effects[1].mean(axis=0).reshape(4, -1)
    assert compute_ess(draws) > 1000
    assert_matches_grid(draws, b_mean, grid.T)
    assert_matches_grid(fit.draws["Intercept"], intercept[:, 0], grid)
