"""Default priors against maximum likelihood, on designs with more rows or groups than `random_models` has.

Each kind of design is a function of a random generator and a family. It returns an error in units of its
tolerance, so above 1 is a failure; or None if its data are inconclusive. No expected value comes from ogive.

    python tests/awkward.py --designs 40
"""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
from reference import AUXILIARY_VALUES, compute_reference_log_density, simulate_reference
from scipy import optimize, special, stats

import ogive

LINKS = {"gaussian": "identity", "student_t": "identity", "gamma": "log", "poisson": "log"}
LINKS |= {"negative_binomial": "log", "bernoulli": "logit", "binomial": "probit", "ordinal": "logit"}
BOUNDED = ["bernoulli", "binomial", "ordinal"]
TRIALS = 12


def fit_model(family, terms, table):
    formula = f"{'y | trials(n)' if family == 'binomial' else 'y'} ~ {terms}"
    fit = ogive.fit(formula, table | {"n": TRIALS}, family, LINKS[family], seed=1)
    assert not any("converge" in note for note in fit.notes), fit.notes
    return fit


def simulate_outcome(rng, family, eta):
    return simulate_reference(rng, family, LINKS[family], eta, trials=TRIALS)


def compute_log_density(family, y, eta, unconstrained):
    """`unconstrained` holds the cut points, or the logs of the family's other parameters."""
    if family == "bernoulli":  # SciPy's binomial spends most of its time on constants
        return special.log_expit((2 * y - 1) * eta)
    if family == "binomial":
        return y * special.log_ndtr(eta) + (TRIALS - y) * special.log_ndtr(-eta)
    auxiliary = (
        unconstrained
        if family == "ordinal"
        else np.exp(unconstrained) + ([0, 1] if family == "student_t" else 0)
    )
    return np.fmax(compute_reference_log_density(family, LINKS[family], y, eta, auxiliary, TRIALS), -700)


def get_true_parameters(family):
    auxiliary = np.array(AUXILIARY_VALUES.get(family, []))
    return auxiliary if family == "ordinal" else np.log(auxiliary - ([0, 1] if family == "student_t" else 0))


def find_maximum(log_likelihood, start):
    """The maximum, its location, and the first coordinate's standard error from the profile."""
    best = optimize.minimize(lambda x: -log_likelihood(x), start)
    step = max(np.sqrt(best.hess_inv[0, 0]) / 3, 1e-4)
    sides = [
        optimize.minimize(lambda rest, x=x: -log_likelihood(np.append(x, rest)), best.x[1:]).fun
        for x in best.x[0] + np.array([-step, step])
    ]
    return -best.fun, best.x, step / np.sqrt(sum(sides) - 2 * best.fun)


def compare_with_estimate(rng, family, x, intercept, slope, contaminate=lambda y: y):
    """The distance of the slope of x from its maximum likelihood estimate, in standard errors."""
    others = rng.normal(size=(rng.choice([0, 0, 3, 8]), len(x)))
    y = contaminate(simulate_outcome(rng, family, intercept + slope * x))
    if len(set(y)) < (3 if family == "ordinal" else 2):
        return None
    design = np.vstack([x, others] if family == "ordinal" else [x, others, np.ones(len(x))])
    start = np.r_[slope, np.zeros(len(others))]
    start = (
        np.r_[start, get_true_parameters(family) - intercept]
        if family == "ordinal"
        else np.r_[start, intercept, get_true_parameters(family)]
    )

    def log_likelihood(point):
        return compute_log_density(family, y, point[: len(design)] @ design, point[len(design) :]).sum()

    (maximum, point, error), (null_maximum, *_) = (
        find_maximum(log_likelihood, s) for s in (start, np.r_[0, start[1:]])
    )
    if not abs(point[0]) > 4 * error or null_maximum > maximum + 1e-3:
        return None
    fit = fit_model(
        family,
        "x" + "".join(f" + z{k}" for k in range(len(others))),
        {"x": x, "y": y} | {f"z{k}": z for k, z in enumerate(others)},
    )
    return abs(np.median(fit.draws["x"]) - point[0]) / error


def measure_skewed_predictor(rng, family):
    x = np.exp(rng.uniform(1, 2.5) * rng.normal(size=rng.integers(300, 900)))
    if family in ("poisson", "negative_binomial"):  # the counts decay along the tail
        return compare_with_estimate(rng, family, x, 2, -rng.uniform(0.5, 2))
    return compare_with_estimate(
        rng, family, np.minimum(x, 15) if family == "gamma" else x, -2, rng.uniform(0.5, 2)
    )


def measure_geometric_doses(rng, family):
    dose = np.repeat(np.append(0, 0.1 * rng.uniform(2, 4) ** np.arange(rng.integers(6, 10))), 40)
    return compare_with_estimate(rng, family, dose, *((-2, 1.5) if family in BOUNDED else (2, -1)))


def measure_strong_slope(rng, family):
    return compare_with_estimate(rng, family, rng.normal(size=rng.integers(300, 800)), 0, rng.uniform(4, 12))


def measure_leverage_outliers(rng, family):
    """A cluster of outliers at extreme values of x."""
    x = rng.normal(size=rng.integers(60, 400))
    is_outlier = np.arange(len(x)) < rng.uniform(0.01, 0.12) * len(x)
    x[is_outlier] = 10 ** rng.uniform(0.8, 3) + rng.normal(size=is_outlier.sum())
    return compare_with_estimate(
        rng, family, x, 1, 4, lambda y: np.where(is_outlier, rng.normal(size=len(x)), y)
    )


def measure_opposite_slopes(rng, family):
    """Compare with the higher of the two maxima of the marginal likelihood, if it is much higher."""
    groups, size = rng.integers(15, 40), rng.integers(6, 30 if family in BOUNDED else 12)
    between_sd = rng.uniform(1.5, 3) if LINKS[family] == "log" else rng.uniform(3, 8)
    between, within = between_sd * rng.normal(size=(groups, 1)), rng.normal(size=(groups, size))
    between_slope, within_slope = 1 / between_sd if family != "gaussian" else 1, -rng.uniform(0.2, 1.5)
    x, y = (
        between + within,
        simulate_outcome(rng, family, 1 + between_slope * between + within_slope * within),
    )
    u = np.linspace(-7, 7, 57)

    def log_likelihood(point):
        slope, intercept, sd, unconstrained = point[0], point[1], np.exp(point[2]), point[3:]
        unconstrained = (
            np.r_[AUXILIARY_VALUES[family][0], unconstrained] if family == "ordinal" else unconstrained
        )
        # Each group's level lies near its true value, or else near the regression line: a grid spans each.
        line = intercept + slope * between
        levels = np.sort(
            np.hstack([1 + between_slope * between + 2 / np.sqrt(size) * u, line + sd * u]), axis=1
        )
        terms = compute_log_density(
            family, y[:, None], levels[..., None] + slope * within[:, None], unconstrained
        ).sum(axis=2)
        terms += np.log(np.gradient(levels, axis=1)) + stats.norm.logpdf(levels, line, sd)
        return special.logsumexp(terms, axis=1).sum()

    unconstrained = get_true_parameters(family)[family == "ordinal" :]
    starts = (
        np.r_[within_slope, 1, np.log((between_slope - within_slope) * between_sd), unconstrained],
        np.r_[between_slope, 1, -1, unconstrained],
    )
    maxima = sorted(
        (optimize.minimize(lambda p: -log_likelihood(p), s, options={"gtol": 0.05}) for s in starts),
        key=lambda p: p.fun,
    )
    fit = fit_model(
        family, "x + (1 | g)", {"x": x.ravel(), "y": y.ravel(), "g": np.repeat(np.arange(groups), size)}
    )
    if abs(maxima[0].x[0] - maxima[1].x[0]) > 0.05 and maxima[1].fun < maxima[0].fun + 10:
        return None
    draws = fit.draws["x"]
    return abs(np.median(draws) - maxima[0].x[0]) / stats.iqr(draws, scale="normal")


DESIGN_KINDS = [
    *((measure_skewed_predictor, family) for family in LINKS),
    *((measure_geometric_doses, family) for family in [*BOUNDED, "poisson", "negative_binomial"]),
    *((measure_strong_slope, family) for family in BOUNDED),
    (measure_leverage_outliers, "student_t"),
    *((measure_opposite_slopes, family) for family in LINKS),
]


def format_name(kind):
    return f"{kind[0].__name__.removeprefix('measure_')}-{kind[1]}"


def measure_errors(kind, designs):
    """Return errors by seed, for the first conclusive designs. An exception or non-convergence gives inf."""
    errors = {}
    for seed in range(10 * designs):
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            try:
                error = kind[0](np.random.default_rng(seed), kind[1])
            except AssertionError, ogive.OgiveError:
                error = np.inf
        if error is not None:
            errors[seed] = error
        if len(errors) == designs:
            break
    return pd.Series(errors, dtype=float)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--designs", type=int, default=40, help="of each kind")
    parser.add_argument("--only", default="", help="a part of the names of the kinds to run")
    options = parser.parse_args()
    kinds = [kind for kind in DESIGN_KINDS if options.only in format_name(kind)]
    print("| Kind | Designs | Largest miss | Seeds that were wrong |\n| --- | ---: | ---: | --- |")
    with ProcessPoolExecutor() as pool:
        for kind, errors in zip(
            kinds, pool.map(partial(measure_errors, designs=options.designs), kinds), strict=True
        ):
            failed_seeds = ", ".join(map(str, errors.index[~(errors <= 1)]))
            print(
                f"| {format_name(kind)} | {len(errors)} | {errors.max():.2f} | {failed_seeds} |", flush=True
            )


if __name__ == "__main__":
    main()
