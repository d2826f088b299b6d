"""Simulated tables, and comparisons whose tolerances are Monte Carlo errors."""

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from reference import simulate_reference

import ogive
from ogive.api.fitting import _run_request
from ogive.diagnostics.convergence import diagnose_convergence
from ogive.fitting import Request
from ogive.samplers.base import Target

Z_TOLERANCE = 4.5
# The prefix of the sampler name that a fit records, by method.
SAMPLER_NAMES = {
    "direct": "direct draws",
    "independence": "independence Metropolis",
    "hamiltonian": "split Hamiltonian Monte Carlo",
    "mixture": "Hamiltonian Monte Carlo around a mixture",
    "nuts": "the No-U-Turn sampler",
    "collapsed": "collapsed Gibbs sampling",
    "blocked": "blocked Metropolis within Gibbs",
    "gibbs": "Albert and Chib's Gibbs sampler",
}


class ClosedFormTarget(Target):
    """`function` maps the coordinates to the log density, followed by each partial derivative."""

    def __init__(self, function):
        self.function = function

    def compute_log_density(self, points):
        return self.compute_gradient(points)[0]

    def compute_gradient(self, points):
        value, *derivatives = self.function(*points.T)
        return value, np.column_stack(derivatives)


def assert_sampler_ran(fit, method):
    """Any sampler satisfies `method="auto"`."""
    name, reasons = fit._result.sampled.sampler, fit._result.record.sampler_reasons
    assert method == "auto" or name.startswith(SAMPLER_NAMES[method]), f"{name} ran, not {method}: {reasons}"


def fit_with_method(method, formula, data, family=None, link=None, *, tuning=None, **options):
    """Call `ogive.fit` with `method` and an optional `planning.Tuning`, and assert that this sampler ran."""
    if tuning is None:
        fit = ogive.fit(formula, data, family, link, method=method, **options)
    else:
        defaults = dict.fromkeys(["priors", "event", "order", "weights", "frequency_weights", "seed"])
        options = defaults | {"draws": 4000} | options
        request = Request(formula, family, link, method=method, tuning=tuning, **options)
        fit = _run_request(request, data, labels=None, reference=None, complete=None)
    assert_sampler_ran(fit, method)
    return fit


def simulate_dataset(family, link, rows=200, seed=0, group_sd=0.0):
    """Return a formula and a table whose linear predictor is 0.3 + 0.6 x - 0.5 (f = b)."""
    rng = np.random.default_rng(seed)
    x, f, n = rng.normal(size=rows), rng.choice(["a", "b"], rows), rng.integers(1, 9, rows)
    g = rng.integers(12, size=rows)
    eta = 0.3 + 0.6 * x - 0.5 * (f == "b") + group_sd * rng.normal(size=12)[g]
    table = pd.DataFrame(
        {"x": x, "f": f, "n": n, "g": g, "y": simulate_reference(rng, family, link, eta, trials=n)}
    )
    outcome = "y | trials(n)" if family in ("binomial", "beta_binomial") else "y"
    return f"{outcome} ~ x + f" + (" + (1 | g)" if group_sd else ""), table


def fit_simulated(family, link, rows=200, seed=0, group_sd=0.0, method="auto", **options):
    formula, table = simulate_dataset(family, link, rows, seed, group_sd)
    return fit_with_method(method, formula, table, family, link, seed=seed, **options), table


def compute_ess(draws):
    return float(diagnose_convergence(np.asarray(draws)[None]).ess[0])


def assert_distributed(draws, cdf):
    """Assert that `cdf` at the quantiles of `draws` equals their probabilities, within Monte Carlo error."""
    probabilities = np.array([0.025, 0.25, 0.5, 0.75, 0.975])
    # The ESS of an extreme quantile can be below that at 5% and 95%, which `compute_ess` covers.
    tail_ess = [
        array_stats.ess(np.asarray(draws), method="quantile", prob=probability)
        for probability in probabilities
    ]
    errors = np.sqrt(probabilities * (1 - probabilities) / np.fmin(tail_ess, compute_ess(draws)))
    np.testing.assert_array_less(
        np.abs(cdf(np.quantile(draws, probabilities)) - probabilities), Z_TOLERANCE * errors
    )


def assert_matches_grid(draws, grid, log_density):
    """Compare `draws` with `log_density` on an evenly spaced `grid`, summed over all axes but the first."""
    mass = np.exp(log_density - log_density.max()).reshape(len(grid), -1).sum(axis=1)
    assert max(mass[0], mass[-1]) < 1e-4 * mass.max(), "`grid` truncates the posterior"
    assert_distributed(draws, lambda x: np.interp(x, grid, (np.cumsum(mass) - mass / 2) / mass.sum()))


def assert_same_posterior(a, b):
    probabilities = np.array([0.05, 0.5, 0.95])
    errors = np.sqrt(probabilities * (1 - probabilities) * (1 / compute_ess(a) + 1 / compute_ess(b)))
    fractions_below = (np.ravel(a)[:, None] < np.quantile(b, probabilities)).mean(axis=0)
    np.testing.assert_array_less(np.abs(fractions_below - probabilities), Z_TOLERANCE * errors)
