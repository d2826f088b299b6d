"""Frequentist coverage of the default 95% intervals.

A case simulates one data set from fixed parameters, and returns a table of one estimate with its true value.

    python tests/interval_coverage.py --replications 400
"""

import argparse
import warnings
from functools import partial

import numpy as np
from scipy import special

import ogive

MIN_COVERAGE = 0.92
DRAW_COUNT = 1000  # their Monte Carlo error lowers the coverage by about 0.2 percentage points


def fit_model(formula, table, rng, family=None):
    return ogive.fit(formula, table, family, draws=DRAW_COUNT, seed=int(rng.integers(2**32)))


def fit_dropout(rng, subject_count=200):
    """Five visits, with a mean of 20 at each. A subject is more likely to leave after a high outcome."""
    y = 20 + rng.normal(0, 3, (subject_count, 1)) + np.outer(rng.normal(0, 2, subject_count), range(5))
    y += rng.normal(0, 2, y.shape)
    for visit in range(1, 5):
        stays = rng.random(subject_count) > special.expit((y[:, visit - 1] - 24) / 2)
        y[~stays, visit] = np.nan
    table = {"y": y.ravel(), "t": np.tile(range(5), subject_count), "id": np.repeat(range(subject_count), 5)}
    return fit_model("y ~ t + (1 + t | id)", table, rng)


def simulate_dropout_slope(rng):
    return fit_dropout(rng).effects("t"), 0.0


def simulate_dropout_final_mean(rng):
    return fit_dropout(rng).means(at={"t": 4}), 20.0


def simulate_random_slopes(rng, group_count, family="gaussian"):
    """The effect of a binary x. Intercepts are N(0, 0.7²) and slopes are N(0.5, 0.7²)."""
    group, x = np.repeat(np.arange(group_count), 40), np.tile([0, 1], 20 * group_count)
    intercepts, slopes = rng.normal([[0], [0.5]], 0.7, (2, group_count))
    simulate, inverse_link = {
        "gaussian": (rng.normal, np.positive),
        "bernoulli": (partial(rng.binomial, 1), special.expit),
        "poisson": (rng.poisson, np.exp),
    }[family]
    y = simulate(inverse_link(intercepts[group] + slopes[group] * x))
    nodes, weights = special.roots_hermitenorm(60)
    truth = np.average(
        inverse_link(0.5 + np.sqrt(2) * 0.7 * nodes) - inverse_link(0.7 * nodes), weights=weights
    )
    return fit_model("y ~ x + (1 + x | g)", {"y": y, "x": x, "g": group}, rng, family).effects("x"), truth


def simulate_two_studies(rng, between_sd=0.0):
    errors = rng.uniform(0.15, 0.4, 2)
    table = {"y": rng.normal(0.3, np.hypot(errors, between_sd)), "s": errors, "study": ["a", "b"]}
    return fit_model("y | se(s) ~ 1" + " + (1 | study)" * (between_sd > 0), table, rng).pooled(), 0.3


def simulate_heavy_censoring(rng, family):
    """About 25 events in 2,000 rows. The estimate is the slope of a binary x on the log time."""
    x = np.arange(2000) % 2
    noise = rng.normal(size=2000) if family == "lognormal" else np.log(rng.exponential(size=2000))
    times = np.exp(0.7 * x + 2 * noise)
    limit = np.exp(-4.2 if family == "lognormal" else -8.5)
    table = {"t": np.minimum(times, limit), "event": times < limit, "x": x}
    return fit_model("Surv(t, event) ~ x", table, rng, family).summary().loc[["x"]], 0.7


CASES = {
    "two studies, common effect": simulate_two_studies,
    "two studies, random effects": partial(simulate_two_studies, between_sd=0.2),
    "heavy censoring, lognormal": partial(simulate_heavy_censoring, family="lognormal"),
    "heavy censoring, weibull": partial(simulate_heavy_censoring, family="weibull"),
    "dropout, slope": simulate_dropout_slope,
    "dropout, final mean": simulate_dropout_final_mean,
    "random slopes, 5 groups": partial(simulate_random_slopes, group_count=5),
    "random slopes, 20 groups": partial(simulate_random_slopes, group_count=20),
    "random slopes, 10 groups, bernoulli": partial(
        simulate_random_slopes, group_count=10, family="bernoulli"
    ),
    "random slopes, 10 groups, poisson": partial(simulate_random_slopes, group_count=10, family="poisson"),
}


def count_covering_intervals(case, replications):
    count = 0
    with warnings.catch_warnings(action="ignore", category=ogive.OgiveWarning):
        for seed in range(replications):
            table, truth = case(np.random.default_rng(seed))
            count += bool(table["lower"].iloc[0] <= truth <= table["upper"].iloc[0])
    return count


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--replications", type=int, default=400)
    parser.add_argument("--only", default="", help="a part of the names of the cases to run")
    options = parser.parse_args()
    print("| Case | Coverage of 95% intervals | Standard error |\n| --- | ---: | ---: |")
    for name, case in CASES.items():
        if options.only in name:
            coverage = count_covering_intervals(case, options.replications) / options.replications
            error = np.sqrt(coverage * (1 - coverage) / options.replications)
            print(f"| {name} | {coverage:.3f} | {error:.3f} |", flush=True)


if __name__ == "__main__":
    main()
