"""Simulation-based calibration of models with absorbed intercepts.

Under their flat prior, the ranks are uniform for any fixed values of those intercepts.

    python tests/absorbed_calibration.py --replications 500
"""

import warnings
import zlib

import numpy as np
import pandas as pd
from calibration import DRAW_COUNT, rank_true_values, run_command

import ogive

CASES = {
    "one factor": "absorb(unit)",
    "two factors": "absorb(unit, year)",
    "group term": "absorb(unit) + (1 | year)",
    "autoregression": "absorb(unit, year) + ar(year, gr=unit)",
}
UNIT_COUNT, YEAR_COUNT = 12, 5


def simulate_replication(case, rng):
    """Return the table, the priors and the true values. The last of those is the first row's mean."""
    priors = {"Intercept": "flat()", "x": "normal(0, 1)", "sigma": "gamma(4, 4)"}
    truth = {"x": rng.normal(), "sigma": rng.gamma(4, 1 / 4)}
    unit, year = np.indices((UNIT_COUNT, YEAR_COUNT)).reshape(2, -1)
    effects, noise = 100.0 * np.sin(unit), rng.normal(size=(UNIT_COUNT, YEAR_COUNT))
    if case == "group term":
        priors["sd"], truth["sd(Intercept | year)"] = "gamma(4, 4)", (sd := rng.gamma(4, 1 / 4))
        effects += sd * rng.normal(size=YEAR_COUNT)[year]
    elif case != "one factor":
        effects += 10.0 * year**2
    if case == "autoregression":
        truth["ar[1]"] = correlation = rng.uniform(-1, 1)
        lags = np.abs(np.subtract.outer(range(YEAR_COUNT), range(YEAR_COUNT)))
        noise = noise @ np.linalg.cholesky(correlation**lags).T
    x = np.sin(unit) + rng.normal(size=len(unit))
    mean = truth["x"] * x + effects
    table = pd.DataFrame({"unit": unit, "year": year, "x": x, "y": mean + truth["sigma"] * noise.ravel()})
    is_kept = (unit < 2) | (rng.random(len(unit)) < 0.75)
    return table[is_kept], priors, truth | {"mean": mean[0]}


def compute_ranks(case, replications):
    ranks = []
    for seed in range(first := zlib.crc32(case.encode()), first + replications):
        table, priors, truth = simulate_replication(case, rng := np.random.default_rng(seed))
        with warnings.catch_warnings(action="ignore", category=ogive.OgiveWarning):
            fit = ogive.fit(f"y ~ x + {CASES[case]}", table, priors=priors, draws=DRAW_COUNT, seed=seed)
        draws = {name: np.ravel(fit.draws[name]) for name in truth.keys() - {"mean"}}
        if case != "autoregression":  # whose predictions are conditional on the other residuals
            draws["mean"] = fit.predict_draws(table[:1], "mean").ravel()
        ranks.append(rank_true_values(draws, {name: truth[name] for name in truth if name in draws}, rng))
    return pd.DataFrame(ranks)


if __name__ == "__main__":
    run_command(__doc__, list(CASES), compute_ranks, 500)
