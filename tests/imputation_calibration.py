"""Simulation-based calibration of `impute=`, as in `calibration.py`.

The outcome model's parameters are drawn from its priors. Those of the predictors' models are drawn from
narrower distributions than their priors, which are weak and take their scale from the data. Values are
missing at random, more often where the outcome is high, so the complete rows alone are not calibrated.

    python tests/imputation_calibration.py --replications 300
"""

import warnings

import numpy as np
import pandas as pd
from calibration import run_command
from scipy import special, stats

import ogive

DRAW_COUNT, THIN = 320, 5
CASES = {
    "interaction": ("y ~ 0 + Intercept + x * z + f", "gaussian"),
    "counts": ("y ~ 0 + Intercept + log(size) * b + grade", "poisson"),
    "groups": ("y ~ 0 + Intercept + x + w + b + (1 | g)", "bernoulli"),
}
COEFFICIENT_PRIOR = "normal(0, 0.7)", stats.norm(0, 0.7)
SCALE_PRIORS = {"gaussian": "sigma", "bernoulli": "sd(Intercept | g)"}


def simulate_replication(case, seed, row_count=120):
    """Return a table with missing values, the priors and the true parameters."""
    rng, family = np.random.default_rng(seed), CASES[case][1]
    g, z = np.arange(row_count) % 20, rng.normal(size=row_count)
    if case == "interaction":
        x = rng.normal(0, 0.5) * z + rng.normal(size=row_count)
        logits = rng.normal(0, 0.5, (3, 2)) @ [z, x] + rng.gumbel(size=(3, row_count))
        table = {"x": x, "f": np.array(["a", "b", "c"])[logits.argmax(axis=0)]}
        columns = {"x": x, "z": z, "x:z": x * z} | {f"f[T.{k}]": table["f"] == k for k in "bc"}
    elif case == "counts":
        b = 1.0 * (rng.random(row_count) < 0.5)
        x = 0.7 * rng.normal(size=row_count) + rng.normal(0, 0.3) * b
        grade = np.digitize(rng.normal(0, 0.7) * x + rng.logistic(size=row_count), [-1, 0, 1]) / 2
        table = {"b": b, "size": np.exp(x), "grade": grade}
        columns = {"log(size)": x, "b": b, "log(size):b": x * b, "grade": grade}
    else:
        w = rng.normal(size=20)[g]
        x = rng.normal(0, 0.5) * w + rng.normal(size=20)[g] + rng.normal(size=row_count)
        b = 1.0 * (rng.normal(0, 0.5) * x + rng.logistic(size=row_count) > 0)
        table = columns = {"x": x, "w": w, "b": b}
    distributions = dict.fromkeys(["Intercept", *columns], COEFFICIENT_PRIOR)
    if scale_name := SCALE_PRIORS.get(family):
        distributions[scale_name] = "gamma(4, 5)", stats.gamma(4, scale=1 / 5)
    truth = {name: prior.rvs(random_state=rng) for name, (_, prior) in distributions.items()}
    eta = truth["Intercept"] + sum(truth[name] * column for name, column in columns.items())
    if family == "gaussian":
        y = rng.normal(eta, truth["sigma"])
    elif family == "poisson":
        y = rng.poisson(np.exp(eta))
    else:
        y = 1.0 * (eta + truth[scale_name] * rng.normal(size=20)[g] + rng.logistic(size=row_count) > 0)
    frame, score = pd.DataFrame(table), stats.zscore(stats.rankdata(y))
    for name in table:
        is_missing = g < 4 if name == "w" else rng.random(row_count) < special.expit(score - 1.2)
        frame[name] = frame[name].mask(is_missing)
    return frame.assign(y=y, z=z, g=g), {name: text for name, (text, _) in distributions.items()}, truth


def compute_ranks(case, replications, impute=True):
    """Return, by replication and parameter, the fraction of the draws below the truth, made continuous."""
    ranks, rng = [], np.random.default_rng(0)
    for seed in range(replications):
        table, priors, truth = simulate_replication(case, seed)
        formula, family = CASES[case]
        with warnings.catch_warnings(action="ignore", category=ogive.OgiveWarning):
            fit = ogive.fit(formula, table, family, priors=priors, impute=impute, draws=DRAW_COUNT, seed=seed)
        counts = {name: (fit.draws[name].ravel()[::THIN] < value).sum() for name, value in truth.items()}
        ranks.append({name: (x + rng.random()) / (DRAW_COUNT / THIN + 1) for name, x in counts.items()})
    return pd.DataFrame(ranks)


if __name__ == "__main__":
    run_command(__doc__, CASES, compute_ranks, 300)
