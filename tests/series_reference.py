"""Dense covariances for ar() and unstr(), and their simulation-based calibration, as in calibration.py.

python tests/series_reference.py --replications 500
"""

import itertools
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from calibration import compute_simulated_ranks, run_command
from scipy import signal, special, stats


def compute_autocorrelations(coefficients, lags):
    """From the process's moving-average weights, which ogive does not use."""
    if len(coefficients) == 1:
        return coefficients[0] ** lags
    weights = signal.lfilter([1], np.append(1, np.negative(coefficients)), np.eye(1, 20_000)[0])
    by_lag = np.array([weights[k:] @ weights[: len(weights) - k] for k in range(int(np.max(lags)) + 1)])
    return by_lag[np.rint(lags).astype(int)] / by_lag[0]


def build_ar_matrix(coefficients, series, times):
    series, times = np.asarray(series), np.asarray(times)
    lags = np.abs(np.subtract.outer(times, times))
    return compute_autocorrelations(coefficients, lags) * np.equal.outer(series, series)


def build_visit_matrix(covariance, series, visits):
    series = np.asarray(series)
    return covariance[np.ix_(visits, visits)] * np.equal.outer(series, series)


def simulate_panel(rng, series_count, length, kept_fraction=0.8):
    """Return shuffled rows with gaps, and a centred predictor."""
    series, times = np.divmod(rng.permutation(series_count * length), length)
    table = pd.DataFrame({"id": series, "t": times}).head(round(kept_fraction * len(times)))
    x = rng.normal(size=len(table)) + table.t / length
    return table.assign(x=x - x.mean())


class Case(NamedTuple):
    term: str
    family: str
    series_count: int
    length: int
    feature: str = ""

    def __str__(self):
        return "-".join(filter(None, map(str, self)))


CASES = [
    Case("ar", "gaussian", 1, 30),
    Case("ar", "lognormal", 10, 6, "irregular"),
    Case("ar", "gaussian", 12, 6, "groups"),
    Case("ar", "gaussian", 10, 8, "sigma"),
    Case("ar2", "gaussian", 3, 25),
    Case("unstr", "gaussian", 30, 3),
    Case("ar", "poisson", 1, 50),
    Case("ar", "bernoulli", 10, 8),
    Case("ar", "gaussian", 2, 30, "latent"),
]


def simulate_replication(case, rng):
    """Return a formula, a table, priors and the true parameters."""
    table, is_latent = simulate_panel(rng, case.series_count, case.length), case.feature == "latent"
    priors = {"Intercept": "normal(0.5, 0.5)", "x": "normal(0, 0.5)"}
    truth = {"Intercept": rng.normal(0.5, 0.5), "x": rng.normal(0, 0.5)}
    mean, scales = truth["Intercept"] + truth["x"] * table.x.to_numpy(), rng.lognormal(0, 0.4, 3)
    if case.term == "unstr":
        term, priors["sigma"] = "unstr(t, gr=id)", "lognormal(0, 0.4)"
        wishart = stats.wishart(4, np.eye(3)).rvs(random_state=rng)  # whose correlations are uniform
        correlations = wishart / np.sqrt(np.outer(wishart.diagonal(), wishart.diagonal()))
        truth |= {f"sigma[{k}]": scale for k, scale in enumerate(scales)}
        truth |= {f"cor({a}, {b} | t)": correlations[a, b] for a, b in itertools.combinations(range(3), 2)}
        matrix = build_visit_matrix(correlations * np.outer(scales, scales), table.id, table.t)
    else:
        first, second = rng.uniform(-1, 1, 2)
        coefficients = [first * (1 - second), second] if case.term == "ar2" else [first]
        if case.feature == "irregular":
            table["t"], coefficients = table.t + rng.uniform(0, 0.9, len(table)), np.abs(coefficients)
        term = f"ar(t, gr=id, p={len(coefficients)}, step=1, latent={is_latent})"
        truth |= {f"ar[{k}]": value for k, value in enumerate(coefficients, 1)}
        name = "sd(ar(t))" if is_latent or case.family in ("poisson", "bernoulli") else "sigma"
        priors[name], truth[name], sds = "lognormal(0, 0.4)", scales[0], np.full(len(table), scales[0])
        if case.feature == "sigma":
            term, slope = f"{term}; sigma ~ x", rng.normal(0, 0.3)
            del priors[name], truth[name]
            priors |= {"sigma_Intercept": "normal(0, 0.4)", "sigma_x": "normal(0, 0.3)"}
            truth |= {"sigma_Intercept": np.log(scales[0]), "sigma_x": slope}
            sds *= np.exp(slope * table.x.to_numpy())
        matrix = build_ar_matrix(coefficients, table.id, table.t) * np.outer(sds, sds)
    if case.feature == "groups":
        term, name = f"{term} + (1 | id)", "sd(Intercept | id)"
        priors[name], truth[name] = "exponential(1)", rng.exponential()
        matrix += truth[name] ** 2 * build_ar_matrix([1], table.id, table.t)
    if is_latent:
        priors["sigma"], truth["sigma"] = "lognormal(0, 0.4)", scales[1]
        matrix += scales[1] ** 2 * np.eye(len(table))
    eta = rng.multivariate_normal(mean, matrix, method="eigh")
    outcomes = {"lognormal": np.exp(eta), "poisson": rng.poisson(np.exp(eta))}
    outcomes["bernoulli"] = rng.binomial(1, special.expit(eta))
    return f"y ~ x + {term}", table.assign(y=outcomes.get(case.family, eta)), priors, truth


compute_ranks = partial(compute_simulated_ranks, simulate_replication)

if __name__ == "__main__":
    run_command(__doc__, CASES, compute_ranks, 500)
