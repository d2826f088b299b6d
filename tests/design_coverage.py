"""The coverage of design-based 95% intervals, in repeated samples from a known finite population.

    python tests/design_coverage.py [--replications 2000] [--models linear cox] [--clusters 15 500]

The population has three strata of clusters of unequal size. `z` and `treated` are constant within a cluster,
`x` varies mostly within it, and its rows share a random effect and a random slope that the models omit. A
sample takes equally many clusters from each stratum, and then rows with a probability that depends on the
outcome, so an unweighted fit is biased. The true values are those of a fit to the whole population.
"""

import argparse
import sys
import warnings
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import binom

import ogive

POPULATION_CLUSTER_COUNT, STRATUM_FRACTIONS = 6000, (0.25, 0.35, 0.4)
TARGET_RANGE = 0.93, 0.97
MODELS = {
    "linear": ("y ~ x + z + treated", "gaussian", {}),
    "logistic": ("case ~ x + z + treated", "bernoulli", {}),
    "count": ("count ~ x + z + treated", "poisson", {}),
    "cox": ("Surv(time, event) ~ x + z + treated", "cox", {"survival_at": 1.0}),
    "smooth": ("curved ~ s(x) + z + treated", "gaussian", {}),
}
OUTCOMES = {"linear": "y", "logistic": "case", "count": "count", "cox": "event", "smooth": "y"}


@cache
def create_population():
    rng, count = np.random.default_rng(0), POPULATION_CLUSTER_COUNT
    cluster = np.repeat(np.arange(count), np.ceil(rng.lognormal(3.6, 0.35, count)).astype(int))
    stratum = rng.choice(3, count, p=STRATUM_FRACTIONS)[cluster]
    z, effect, slope, centre = rng.normal(size=(4, count))[:, cluster]
    treated, size = rng.integers(2, size=count)[cluster], len(cluster)
    x = 0.4 * centre + rng.normal(size=size)
    eta = (0.5 + 0.15 * slope) * x + 0.3 * z + 0.4 * treated + 0.2 * (stratum - 1) + 0.4 * effect
    times, ends = rng.weibull(1.3, size) * np.exp(-eta / 1.3) * 1.5, rng.uniform(0.5, 3, size)
    y = eta + rng.normal(size=size)
    columns = {"cluster": cluster, "stratum": stratum, "x": x, "z": z, "treated": treated, "y": y}
    columns |= {"case": 1 * (rng.random(size) < expit(1.5 * eta - 0.5)), "curved": y + np.sin(1.5 * x)}
    columns |= {"count": rng.poisson(np.exp(0.5 + 0.6 * eta)), "time": np.minimum(times, ends)}
    return pd.DataFrame(columns | {"event": 1 * (times < ends), "group": np.where(x > 0.5, "high", "low")})


@cache
def list_cluster_rows():
    """By stratum, the row indices of each of its clusters."""
    indices = create_population().groupby(["stratum", "cluster"]).indices
    return [[rows for (key, _), rows in indices.items() if key == stratum] for stratum in range(3)]


@cache
def compute_row_probabilities(model):
    outcome = create_population()[OUTCOMES[model]].to_numpy()
    return np.where(outcome > outcome.mean(), 0.8, 0.4)


def draw_sample(model, cluster_count, rng):
    """Draw the clusters with replacement, as the variance assumes. Their labels repeat across strata."""
    parts = []
    for stratum, clusters in enumerate(list_cluster_rows()):
        count = (cluster_count + stratum) // 3
        drawn = [clusters[k] for k in rng.integers(len(clusters), size=count)]
        labels = np.repeat(np.arange(count), list(map(len, drawn)))
        parts.append([np.concatenate(drawn), labels, np.full(len(labels), len(clusters) / count)])
    rows, labels, weights = map(np.concatenate, zip(*parts, strict=True))
    probabilities = compute_row_probabilities(model)[rows] * (1 if cluster_count < 100 else 0.15)
    sample = create_population().iloc[rows].assign(cluster=labels, weight=weights / probabilities)
    return sample[rng.random(len(rows)) < probabilities]


def collect_estimates(model, data, **options):
    formula, family, quantity = MODELS[model]
    fit = ogive.fit(formula, data, family, **options)
    summary = fit.summary()
    tables = {name: summary.loc[[name]] for name in ["x"] * (model != "smooth") + ["z", "treated"]}
    tables |= {"mean": fit.means(**quantity), "subgroup mean": fit.means(by="group", **quantity).iloc[:1]}
    effects = fit.effects(["x", "treated"], **quantity)
    tables |= {"effect of x": effects.iloc[:1], "effect of treated": effects.iloc[1:]}
    if model == "smooth":
        curve = fit.means("x", at={"x": [-1.0, 0.0, 1.5]})
        tables |= {f"curve at {x}": curve.loc[[x]] for x in curve.index}
    return pd.DataFrame({name: x[["mean", "lower", "upper"]].iloc[0] for name, x in tables.items()})


def measure_coverage(model, cluster_count, replication_count, truth):
    rng = np.random.default_rng([cluster_count, list(MODELS).index(model)])
    options = {"sampling_weights": "weight", "clusters": "cluster", "strata": "stratum", "draws": 1000}
    covered = []
    for seed in range(replication_count):
        estimates = collect_estimates(model, draw_sample(model, cluster_count, rng), seed=seed, **options)
        covered.append((estimates.loc["lower"] < truth) & (truth < estimates.loc["upper"]))
    return pd.DataFrame(covered).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replications", type=int, default=2000)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--clusters", nargs="+", type=int, default=[15, 500])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ogive.OgiveWarning)
    count, has_failed = arguments.replications, False
    # A figure fails only if Monte Carlo error cannot explain its distance from the range.
    low, high = binom.ppf([0.005, 0.995], count, TARGET_RANGE) / count
    for model in arguments.models:
        truth = collect_estimates(model, create_population(), seed=0, draws=400).loc["mean"]
        for cluster_count in arguments.clusters:
            coverage = measure_coverage(model, cluster_count, count, truth)
            figures = ", ".join(f"{name} {value:.1%}" for name, value in coverage.items())
            print(f"{model}, {cluster_count} clusters, {count} samples: {figures}", flush=True)
            # A sample has other knots than the population, so a point of its curve has a different target.
            has_failed |= not coverage[~coverage.index.str.startswith("curve")].between(low, high).all()
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
