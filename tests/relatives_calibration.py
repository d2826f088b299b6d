"""Simulation-based calibration of gr(cov=) and car().

python tests/relatives_calibration.py --replications 200
"""

import warnings
import zlib

import numpy as np
import pandas as pd
from calibration import DRAW_COUNT, rank_true_values, run_command
from relatives import build_matrix
from scipy.special import expit

import ogive

CASES = [
    "pedigree-gaussian",
    "pedigree-bernoulli-slopes",
    "tree-gaussian",
    "tree-poisson",
    "genomic-gaussian",
    "map-poisson",
    "map-gaussian-sigma",
]


def simulate_replication(case, rng, row_count=60):
    """Return the arguments of `fit`, and the true parameters. The effects come from a dense covariance."""
    kind, family, *options = case.split("-")
    value, covariance = build_matrix(kind, 44 if kind == "genomic" else 20)
    codes, x = np.arange(row_count) % (len(covariance) - 2), np.linspace(-1, 1, row_count)
    prefix, rho = "sigma_" * ("sigma" in options), rng.random() if kind == "map" else 1
    truth, sds = {"Intercept": rng.normal(0, 0.5), "x": rng.normal(0, 0.5)}, rng.gamma(3, 1 / 6, 2)
    root = np.linalg.cholesky(rho * covariance + (1 - rho) * np.eye(len(covariance)))
    intercepts, slopes = (root @ rng.normal(size=(len(root), 2)) * sds)[codes].T
    priors = {"Intercept": "normal(0, 0.5)", "x": "normal(0, 0.5)", "sd": "gamma(3, 6)"}
    if kind == "map":
        term = "car(A, gr=g)"
        truth |= {f"sd({prefix}car(g))": sds[0], f"rho({prefix}car(g))": rho}
    else:
        term = "(1 + x || gr(g, cov=A))" if options else "(1 | gr(g, cov=A))"
        truth |= {"sd(Intercept | g)": sds[0]} | ({"sd(x | g)": sds[1]} if options else {})
    eta = truth["Intercept"] + (truth["x"] + slopes * ("slopes" in options)) * x + intercepts * (not prefix)
    if prefix:
        truth["sigma_Intercept"], priors["sigma_Intercept"] = rng.normal(0, 0.5), "normal(0, 0.5)"
        y = rng.normal(eta, np.exp(truth["sigma_Intercept"] + intercepts))
    elif family == "gaussian":
        truth["sigma"], priors["sigma"] = rng.gamma(3, 1 / 6), "gamma(3, 6)"
        y = rng.normal(eta, truth["sigma"])
    else:
        y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.binomial(1, expit(eta))
    table = pd.DataFrame({"g": covariance.index[codes], "x": x, "y": y})
    arguments = {"formula": f"y ~ x{'; sigma ~' if prefix else ' +'} {term}", "data": table, "family": family}
    return arguments | {"priors": priors, "matrices": {"A": value}}, truth


def compute_ranks(case, replications):
    ranks = []
    for seed in range(first := zlib.crc32(case.encode()), first + replications):
        arguments, truth = simulate_replication(case, rng := np.random.default_rng(seed))
        with warnings.catch_warnings(action="ignore", category=ogive.OgiveWarning):
            draws = ogive.fit(**arguments, draws=DRAW_COUNT, seed=seed).draws
        ranks.append(rank_true_values(draws, truth, rng))
    return pd.DataFrame(ranks)


if __name__ == "__main__":
    run_command(__doc__, CASES, compute_ranks, 500)
