"""A proportional hazards model written from the manual, by quadrature, and its simulation-based calibration.

The knots are fixed here, as the calibration needs a prior that does not depend on the data.

    python tests/hazard_reference.py --replications 500
"""

import itertools
import warnings
import zlib
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
from calibration import DRAW_COUNT, rank_true_values, run_command
from scipy.integrate import cumulative_trapezoid

import ogive
from ogive.design.design import BASELINE_KEY
from ogive.families.baseline_hazard import BaselineHazard, StratumKnots

KNOTS, SHIFT, LOG_RATE, END = (0.0, 0.7, 2.0, 5.0), 0.2, -1.0, 6.0
GRID = np.linspace(0, 1, 4001) ** 2 * END
CASES = ["plain", "strata-entry", "ties", "intervals-entry", "causes", "causes-ties", "frailty"]
PRIORS = {"Intercept": "normal(0, 0.5)", "slopes": "normal(0, 0.7)", "baseline": "logistic(0, 0.5)"}


def build_baseline(stratum_count, cause_count, resolution=0.0):
    knots = StratumKnots(0.0, SHIFT, KNOTS, (resolution,) * (len(KNOTS) + 1), (LOG_RATE,) * cause_count)
    return BaselineHazard((knots,) * stratum_count, END)


def compute_log_hazard(steps, times):
    """The log hazard is linear in log(time + SHIFT) between the knots, and its mean at them is LOG_RATE."""
    values = np.cumsum([0, *steps])
    return LOG_RATE + np.interp(np.log(times + SHIFT), np.log(np.add(KNOTS, SHIFT)), values - values.mean())


def compute_cumulative_hazard(steps):
    """Return it at each time of GRID."""
    return cumulative_trapezoid(np.exp(compute_log_hazard(steps, GRID)), GRID, initial=0)


def simulate_times(row_count, seed=0):
    rng = np.random.default_rng(seed)
    x, arm = rng.normal(size=row_count), rng.integers(0, 2, row_count)
    table = pd.DataFrame({"x": x, "arm": arm, "site": rng.choice(list("abc"), row_count)})
    time = rng.exponential(size=row_count) / np.exp(0.8 * x + 0.7 * arm)
    table = table.assign(exact=time, time=np.minimum(time, 2), event=time < 2)
    return table.assign(cause=np.where(table.event, rng.choice(["death", "relapse"], row_count), "none"))


def simulate_replication(case, rng, row_count=60):
    """Return a formula, a table, priors and the true parameters."""
    x, row = rng.normal(size=row_count), np.arange(row_count)
    x -= x.mean()  # so that the intercept and its prior are on one scale
    strata = ["0, ", "1, "] if "strata" in case else [""]
    stratum, entry = row % len(strata), np.maximum(rng.uniform(-1, 1.5, row_count), 0) * ("entry" in case)
    priors, truth, latent_times, frailty = dict(PRIORS), {}, [], 0
    if case == "frailty":
        priors["sd"], truth["sd(Intercept | g)"] = "exponential(2)", rng.exponential(0.5)
        frailty = truth["sd(Intercept | g)"] * rng.normal(size=10)[row % 10]
    for prefix in ["a_", "b_"] if "causes" in case else [""]:
        truth |= {f"{prefix}Intercept": rng.normal(0, 0.5), f"{prefix}x": rng.normal(0, 0.7)}
        eta, times = truth[f"{prefix}Intercept"] + truth[f"{prefix}x"] * x + frailty, np.empty(row_count)
        if strata[1:]:
            priors["strata"], truth["stratum[1]"] = "normal(0, 0.5)", rng.normal(0, 0.5)
            eta += truth["stratum[1]"] * stratum
        for code, name in enumerate(strata):
            steps = rng.logistic(0, 0.5, len(KNOTS) - 1)
            truth |= {f"{prefix}baseline[{name}{k}]": step for k, step in enumerate(steps, 1)}
            cumulative = compute_cumulative_hazard(steps)
            reached = np.interp(entry, GRID, cumulative) + rng.exponential(size=row_count) / np.exp(eta)
            times[stratum == code] = np.interp(reached, cumulative, GRID, right=np.inf)[stratum == code]
        latent_times.append(times)
    time, end = np.min(latent_times, axis=0), rng.integers(2, END + 1, row_count)
    is_event = time <= end
    table = {"x": x, "g": row % 10, "s": stratum, "entry": entry, "event": is_event}
    table["cause"] = np.where(is_event, np.array(["a", "b"])[np.argmin(latent_times, axis=0)], "none")
    table["time"] = np.minimum(np.ceil(2 * time) / 2 if "ties" in case else time, end)
    left = "Surv(entry, time, event)" if "entry" in case else "Surv(time, event)"
    left = "Surv(time, cause, censored='none')" if "causes" in case else left
    if "intervals" in case:  # visits at each whole time
        table |= {"time": np.maximum(np.floor(table["time"]), entry), "upper": np.ceil(table["time"])}
        table["kind"], left = (
            np.where(is_event, "interval", "right"),
            "time | cens(kind, upper) + trunc(lower=entry)",
        )
    formula = f"{left} ~ x" + " + strata(s)" * ("strata" in case) + " + (1 | g)" * (case == "frailty")
    return formula, pd.DataFrame(table), priors, truth


def fit_with_fixed_knots(case, formula, table, **options):
    baseline = build_baseline(1 + ("strata" in case), 1 + ("causes" in case), 0.5 * ("ties" in case))

    def add_baseline(design, *_):
        return replace(design, states=design.states | {BASELINE_KEY: baseline.to_state()})

    with mock.patch("ogive.fitting.learn_baseline", add_baseline):
        return ogive.fit(formula, table, "cox", **options)


def compute_ranks(case, replications):
    seeds, ranks = itertools.count(zlib.crc32(case.encode())), []
    while len(ranks) < replications:
        rng = np.random.default_rng(seed := next(seeds))
        formula, table, priors, truth = simulate_replication(case, rng)
        if table["cause"].nunique() < 2 + ("causes" in case):
            continue  # a filter that depends only on the data leaves the ranks uniform
        with warnings.catch_warnings(action="ignore", category=ogive.OgiveWarning):
            draws = fit_with_fixed_knots(
                case, formula, table, priors=priors, draws=DRAW_COUNT, seed=seed
            ).draws
        ranks.append(rank_true_values(draws, truth, rng))
    return pd.DataFrame(ranks)


if __name__ == "__main__":
    run_command(__doc__, CASES, compute_ranks, 500)
