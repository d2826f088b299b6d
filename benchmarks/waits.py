"""The time and memory of the ordinary models that are hardest to fit, and of what follows the fit.

    python -m benchmarks.waits                     about twenty minutes
    python -m benchmarks.waits --parts fit --only categorical_groups

Calls are warm. A unit is the time to import pandas, formulaic and Numba, measured in the same run.
"""

import os
import statistics
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import expit

from .data import load_dataset
from .harness import (
    Row,
    compute_min_ess,
    create_parser,
    measure_call,
    measure_median_seconds,
    report_results,
    run_isolated,
    run_program,
    set_timeout,
    time_call,
)

SEEDS = (11, 12, 13)
TIMEOUT_SECONDS = 75
THREAD_COUNT = 16  # the most that a sampler uses


class Case(NamedTuple):
    formula: str
    build_table: Callable[[np.random.Generator, int], Any]  # from a generator and a multiple of the rows
    options: dict[str, Any]


def simulate_visits(
    row_count: int, rows_per_site: int, rng: np.random.Generator, multiple: int
) -> pd.DataFrame:
    """Return outcomes of several kinds. Sites vary in the rate, in the excess zeros and in two choices."""
    row_count *= multiple
    table = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["a", "b"])
    table["site"] = rng.integers(site_count := max(row_count // rows_per_site, 1), size=row_count)
    rate_effects, zero_effects = rng.normal(0, 0.5, (site_count, 2))[table["site"]].T
    eta = (0.4 * table["a"] + 0.3 * table["b"] + rate_effects).to_numpy()
    is_active = rng.random(row_count) < expit(1 - zero_effects)
    table["visits"] = is_active * rng.negative_binomial(3, 3 / (3 + np.exp(1 + eta)))
    log_odds = np.column_stack([np.zeros(row_count), eta, zero_effects + 0.5 * table["b"], -0.4 * table["a"]])
    table["mode"] = np.take(
        ["bus", "car", "foot", "rail"], (log_odds + rng.gumbel(size=log_odds.shape)).argmax(1)
    )
    times, ends = np.exp(eta) * rng.weibull(1.5, row_count), rng.exponential(2, row_count)
    return table.assign(time=np.minimum(times, ends), censored=times > ends, level=rng.normal(eta))


def simulate_screen(
    row_count: int, column_count: int, rng: np.random.Generator, multiple: int
) -> pd.DataFrame:
    """Return a binary outcome of five of the columns."""
    x = rng.normal(size=(row_count * multiple, column_count))
    events = rng.random(len(x)) < expit(x[:, :5] @ [0.9, -1.1, 0.4, 0.6, -0.3])
    return pd.DataFrame(x).add_prefix("m").assign(y=events)


def resample_dataset(source: str, rng: np.random.Generator, multiple: int) -> pd.DataFrame:
    table = load_dataset(source)
    return table if multiple == 1 else table.sample(frac=multiple, replace=True, random_state=rng)


def simulate_separation(rng: np.random.Generator, multiple: int) -> dict[str, Any]:
    dose = rng.normal(size=30 * multiple)
    return {
        "dose": dose,
        "n": np.full(len(dose), 12),
        "y": np.where(dose > 0, 12, 0),
        "g": np.arange(len(dose)) // 5,
    }


ZERO_INFLATED, HORSESHOE = (
    {"family": "zero_inflated_negative_binomial"},
    {"priors": {"slopes": "horseshoe()"}},
)
SITES = partial(simulate_visits, 20_000, 40)
CASES = {
    "zero_inflated_smooths": Case(
        "articles ~ s(mentor) + s(prestige); zi ~ s(mentor)",
        partial(resample_dataset, "AER/PhDPublications"),
        ZERO_INFLATED,
    ),
    "zero_inflated_smooths_simulated": Case(
        "visits ~ s(a) + s(b); zi ~ s(a)", partial(simulate_visits, 2000, 10**6), ZERO_INFLATED
    ),
    "zero_inflated_groups": Case("visits ~ a + b + (1 | site); zi ~ a + (1 | site)", SITES, ZERO_INFLATED),
    "categorical_groups": Case("mode ~ a + b + (1 | site)", SITES, {"family": "categorical"}),
    "censored_groups": Case("time | cens(censored) ~ a + b + (1 | site)", SITES, {"family": "weibull"}),
    "smooth_groups": Case("level ~ s(a) + s(b) + (1 | site)", SITES, {}),
    "horseshoe_long": Case("y ~ .", partial(simulate_screen, 5000, 200), HORSESHOE),
    "horseshoe_wide": Case("y ~ .", partial(simulate_screen, 500, 2000), HORSESHOE),
    "truncated_normal": Case(
        "y | trunc(lower=0) ~ 1", lambda rng, multiple: {"y": rng.exponential(size=100 * multiple)}, {}
    ),
    "separated_cauchy": Case(
        "y | trials(n) ~ 0 + dose + (1 | g)",
        simulate_separation,
        {"link": "probit", "priors": {"dose": "cauchy(0, 2.5)"}},
    ),
    "uniform_group_sd": Case(
        "y ~ service + (1 | s) + (1 | d)",
        partial(resample_dataset, "lme4/InstEval"),
        {"priors": {"sd": "uniform(0, 10)"}},
    ),
}


def prepare_fit(name: str, seed: int, multiple: int = 1) -> Callable[..., Any]:
    import ogive

    formula, build_table, options = CASES[name]
    set_timeout(TIMEOUT_SECONDS)
    return partial(
        ogive.fit, formula, build_table(np.random.default_rng(seed), multiple), seed=seed, **options
    )


def time_methods(fit: Any, methods: list[str]) -> Row:
    import ogive

    seconds = dict.fromkeys(methods, 0.0)
    with TemporaryDirectory() as directory:
        for method in methods:
            arguments = [Path(directory, "report.html")] * (method == "report")
            with suppress(ogive.OgiveError):  # a model without predictors has no effects
                seconds[method] = time_call(partial(getattr(fit, method), *arguments))[0]
    return seconds


def measure_fit(name: str) -> Row:
    """Return the medians over the seeds, each with its own data, and the longest fit with its effects."""
    methods, runs = ["effects", "explain", "check", "report"], []
    time_methods(prepare_fit(name, 0)(), methods)
    for seed in SEEDS:
        seconds, fit = time_call(prepare_fit(name, seed))
        runs.append({"fit": seconds, **time_methods(fit, methods), "ess": compute_min_ess(fit)})
    medians = {f"{key}, s": statistics.median(run[key] for run in runs) for key in ["fit", *methods]}
    longest = max(run["fit"] + run["effects"] for run in runs)
    return medians | {"Smallest ESS": min(run["ess"] for run in runs), "longest": longest}


def measure_growth(name: str) -> Row:
    prepare_fit(name, 0)()
    small, large = (measure_call(prepare_fit(name, SEEDS[0], multiple))[0] for multiple in (1, 10))
    return {
        f"{key} at {size}": each[key]
        for key in ("Seconds", "Added, MB")
        for size, each in [("1×", small), ("10×", large)]
    }


def measure_cores(name: str) -> Row:
    """Time one thread and two, and find how many tasks each part of the one thread's time was split into."""
    from ogive.numerics.threads import map_parallel

    fit, sections, depth = prepare_fit(name, SEEDS[0]), list[tuple[int, float]](), 0

    def map_serially(function: Callable[[Any], Any], tasks: Sequence[Any]) -> list[Any]:
        nonlocal depth
        is_split = len(tasks) > 1
        depth += is_split
        seconds, results = time_call(lambda: list(map(function, tasks)))
        depth -= is_split
        if is_split and not depth:
            sections.append((min(len(tasks), THREAD_COUNT), seconds))
        return results

    fit()
    with patch.dict(os.environ, NUMBA_NUM_THREADS="2"):
        two_seconds = time_call(fit)[0]
    for module in list(sys.modules.values()):  # this process ends with the measurement
        if vars(module).get("map_parallel") is map_parallel:
            module.map_parallel = map_serially
    one_seconds = time_call(fit)[0]
    serial_seconds = one_seconds - sum(seconds for _, seconds in sections)
    return {
        "One core, s": one_seconds,
        "Two cores, s": two_seconds,
        "Serial, %": 100 * serial_seconds / one_seconds,
        f"Greatest speed-up on {THREAD_COUNT}": one_seconds
        / (serial_seconds + sum(s / count for count, s in sections)),
    }


PARTS = {
    "fit": (measure_fit, "The fit and what follows it"),
    "cores": (measure_cores, "One core against two"),
    "tenfold": (measure_growth, "Ten times the rows"),
}


def main() -> None:
    options = create_parser(__doc__)
    options.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), metavar="NAME")
    options.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    args = options.parse_args()
    unit = measure_median_seconds(
        partial(run_program, sys.executable, "-c", "import pandas, formulaic, numba"), 5
    )

    def run_case(measure: Callable[[str], Row], name: str) -> Row:
        row = {"Case": name} | run_isolated(measure, name)
        if "longest" in row:
            row["Longest fit and effects, units"] = row.pop("longest") / unit
        return row

    for measure, title in map(PARTS.__getitem__, args.parts):
        report_results("waits", title, (run_case(measure, name) for name in args.only))
    print(f"\nOne unit is {unit:.2f} s.")


if __name__ == "__main__":
    main()
