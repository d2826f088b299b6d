"""Simulation-based calibration of surfaces and Gaussian processes, as in calibration.py.

A Gaussian process is simulated from its exact covariance, and ranked at a point beyond the data too.

    python tests/surface_calibration.py --replications 500
"""

import warnings
import zlib
from typing import NamedTuple

import numpy as np
import pandas as pd
from calibration import DRAW_COUNT, rank_true_values, run_command
from scipy import special
from scipy.spatial.distance import cdist

import ogive

NEW_POINTS = np.array([[0.45, 0.5], [1.15, 0.5]])


class Case(NamedTuple):
    term: str
    family: str
    row_count: int = 60
    feature: str = ""  # groups

    def __str__(self):
        return "-".join(filter(None, map(str, self)))


CASES = [
    Case("gp(a)", "gaussian"),
    Case("gp(a)", "gaussian", feature="groups"),
    Case("gp(a)", "poisson"),
    Case("gp(a)", "bernoulli", 150),
    Case("gp(a, b)", "gaussian"),
    Case("s(a, b, k=12)", "gaussian"),
    Case("s(a, b, k=12)", "poisson"),
    Case("te(a, b, k=4)", "gaussian"),
    Case("te(a, b, k=4)", "bernoulli", 150),
]


def simulate_smooth(case, table, rng):
    """Return the smooth at the rows and then at `NEW_POINTS`, and its parameters."""
    points = np.vstack([table[["a", "b"]], NEW_POINTS])
    if case.term.startswith("gp"):
        sd, length = rng.lognormal(-0.5, 0.4), rng.lognormal(-1.2, 0.4)
        sites = points[:, : 1 + case.term.count(",")] / length
        covariance = sd**2 * np.exp(-0.5 * cdist(sites, sites, "sqeuclidean"))
        values = rng.multivariate_normal(np.zeros(len(points)), covariance, method="eigh")
        return values, {f"sd({case.term})": sd, f"length({case.term})": length}
    result = ogive.prior_predictive(f"y ~ {case.term}", table.assign(y=table.a), draws=40)._result
    [smooth], state = result.design.smooths, result.design.states[case.term]
    sds = rng.lognormal(-0.5, 0.4, len(smooth.sd_names))
    columns = np.array(list(smooth.factor.apply_transform(points.T, result.design.states).values()))
    precisions = sds**-2 @ np.array(state.get("roughness", [[1]]))
    values = rng.normal(0, precisions**-0.5, len(columns)) @ columns
    return values, dict(zip(smooth.sd_names, sds, strict=True))


def compute_ranks(case, replications):
    """Return, by replication and parameter, the fraction of the draws below the truth, made continuous."""
    rng, ranks = np.random.default_rng(zlib.crc32(str(case).encode())), []
    priors = {"Intercept": "normal(0, 0.5)", "smooths": "lognormal(-0.5, 0.4)"}
    priors |= {"length": "lognormal(-1.2, 0.4)"} if "gp" in case.term else {"slopes": "constant(0)"}
    priors |= {"sigma": "lognormal(-1, 0.3)"} if case.family == "gaussian" else {}
    priors |= {"sd": "exponential(2)"} if case.feature else {}
    formula = f"y ~ {case.term}" + " + (1 | g)" * bool(case.feature)
    new_rows = pd.DataFrame(NEW_POINTS, columns=["a", "b"])
    for seed in range(replications):
        table = pd.DataFrame(rng.random((case.row_count, 2)), columns=["a", "b"])
        table["g"] = table.index % 6
        with warnings.catch_warnings(action="ignore", category=ogive.OgiveWarning):
            values, truth = simulate_smooth(case, table, rng)
            truth["Intercept"] = rng.normal(0, 0.5)
            eta, (truth["inside"], truth["outside"]) = np.split(values + truth["Intercept"], [len(table)])
            if case.feature:
                truth["sd(Intercept | g)"] = sd = rng.exponential(0.5)
                eta += rng.normal(0, sd, 6)[table.g]
            if case.family == "gaussian":
                truth["sigma"] = rng.lognormal(-1, 0.3)
                table["y"] = rng.normal(eta, truth["sigma"])
            else:
                is_binary = case.family == "bernoulli"
                table["y"] = rng.binomial(1, special.expit(eta)) if is_binary else rng.poisson(np.exp(eta))
            fit = ogive.fit(formula, table, case.family, priors=priors, draws=DRAW_COUNT, seed=seed)
            inside, outside = fit.predict_draws(new_rows, "link", groups=False).T
        draws = {**fit.draws, "inside": inside, "outside": outside}
        ranks.append(rank_true_values(draws, truth, rng))
    return pd.DataFrame(ranks)


if __name__ == "__main__":
    run_command(__doc__, CASES, compute_ranks, 500)
