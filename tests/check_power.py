"""Measure the power and the false alarm rate of `check`, for the tables in docs/checking.md.

Run `python tests/check_power.py TABLE`, where TABLE is `power`, `series` or `false-alarms`.
"""

import argparse
import warnings
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from reference import EXTENDED_FAMILY_LINK_PAIRS, FAMILY_LINK_PAIRS, simulate_reference
from scipy import stats
from scipy.signal import lfilter
from scipy.special import expit

import ogive

DRAW_COUNT = 400  # for speed; the default gives finer p-values


class Model(NamedTuple):
    formula: str
    family: str
    link: str | None = None

    def fit_and_check(self, table, seed):
        with warnings.catch_warnings(action="ignore", category=ogive.OgiveWarning):
            return ogive.fit(self.formula, table, self.family, self.link, draws=DRAW_COUNT, seed=seed).check()


class Scenario(NamedTuple):
    """`simulate_outcome(rng, table, size)` has the fault if `size` is 1, and follows `model` if it is 0."""

    row: str  # of the table that `check` returns
    description: str
    row_count: int
    model: Model
    simulate_outcome: Callable
    advice: str  # what the verdict must contain
    remedy: Model | None = None  # the model that the advice leads to

    def simulate_table(self, seed, size):
        rng = np.random.default_rng([zlib.crc32(self.description.encode()), seed, size])
        rows = np.arange(self.row_count)
        table = {
            "x": rng.normal(size=len(rows)),
            "arm": rows % 2,
            "g": rows // 10,
            "pair": rows // 4,
            "n": 10,
        }
        outcome = self.simulate_outcome(rng, argparse.Namespace(**table, size=len(rows)), size)
        return table | (outcome if isinstance(outcome, dict) else {"y": outcome})

    def is_detected(self, check):
        has_wrong_advice = self.row.startswith("curve") and " ar(" in check.verdict
        return not check.table.loc[self.row, "ok"] and self.advice in check.verdict and not has_wrong_advice


def censor_times(times, limit):
    return {"y": np.minimum(times, limit), "event": times < limit}


def draw_noise(rng, table, size, faulty_distribution):
    return faulty_distribution.rvs(table.size, random_state=rng) if size else rng.normal(size=table.size)


def draw_negative_binomial(rng, mean, shape):
    return rng.poisson(rng.gamma(shape, mean / shape))


def draw_category(rng, *log_odds):
    eta = np.column_stack(np.broadcast_arrays(0, *log_odds))
    return (eta + rng.gumbel(size=eta.shape)).argmax(axis=1)


def draw_group_effects(rng, groups, sd):
    return sd * rng.normal(size=groups.max() + 1)[groups]


def replace_first(values, value, size):
    return np.append(value, values[1:]) if size else values


LINEAR, POISSON = Model("y ~ x + arm", "gaussian"), Model("y ~ x + arm", "poisson")
SURVIVAL, TRIALS = "Surv(y, event) ~ x + arm", "y | trials(n) ~ x + arm"
NEGATIVE_BINOMIAL = Model("y ~ x + arm", "negative_binomial")
SCENARIOS = [
    Scenario(
        "spread",
        "Gaussian: sigma doubles in one arm",
        150,
        LINEAR,
        lambda r, t, size: t.x + r.normal(size=t.size) * (1 + size * t.arm),
        "; sigma ~ arm",
        Model("y ~ x + arm; sigma ~ arm", "gaussian"),
    ),
    Scenario(
        "spread",
        "Gaussian: sigma rises by 35% per sd of x",
        200,
        LINEAR,
        lambda r, t, size: t.x + r.normal(size=t.size) * 1.35 ** (size * t.x),
        "; sigma ~ x",
        Model("y ~ x + arm; sigma ~ x", "gaussian"),
    ),
    Scenario(
        "spread",
        "Weibull: crossing hazards, shapes 0.8 and 1.3, 22% censored",
        400,
        Model(SURVIVAL, "weibull"),
        lambda r, t, size: censor_times(r.weibull(0.8 + 0.5 * size * t.arm), 1.5),
        "not proportional: add '; shape ~ arm",
        Model(SURVIVAL + "; shape ~ arm", "weibull"),
    ),
    Scenario(
        "spread",
        "Weibull: shape rises by 35% per sd of x, 90% censored",
        3000,
        Model(SURVIVAL, "weibull"),
        lambda r, t, size: censor_times(r.weibull(1.35 ** (size * t.x)), 0.1),
        "not proportional: add '; shape ~ x",
        Model(SURVIVAL + "; shape ~ x", "weibull"),
    ),
    Scenario(
        "spread",
        "Lognormal: sigma 1 and 1.7, 37% censored",
        400,
        Model(SURVIVAL, "lognormal"),
        lambda r, t, size: censor_times(r.lognormal(0.3 * t.x, 1 + 0.7 * size * t.arm), 1.6),
        "not proportional: add '; sigma ~ arm",
        Model(SURVIVAL + "; sigma ~ arm", "lognormal"),
    ),
    Scenario(
        "spread",
        "Ordinal: log odds ratios of 0, 0.6 and 1.2 at three cut points",
        800,
        Model("y ~ x + arm", "ordinal"),
        lambda r, t, size: (
            0.5 * t.x + r.logistic(size=t.size)
            > np.array([[-1.5], [0], [1.5]]) - np.outer([0.6 - 0.6 * size, 0.6, 0.6 + 0.6 * size], t.arm)
        ).sum(axis=0),
        "changes with arm, so slopes differ between cut points",
        Model("y ~ x + arm", "categorical"),
    ),
    Scenario(
        "spread",
        "Negative binomial: shapes 1 and 4",
        400,
        NEGATIVE_BINOMIAL,
        lambda r, t, size: draw_negative_binomial(r, np.exp(2 + 0.3 * t.x), 1 + 3 * size * t.arm),
        "; shape ~ arm",
        Model("y ~ x + arm; shape ~ arm", "negative_binomial"),
    ),
    Scenario(
        "zero probability",
        "Zero-inflated Poisson: 15% and 40% extra zeros",
        400,
        Model("y ~ x + arm", "zero_inflated_poisson"),
        lambda r, t, size: (
            r.poisson(np.exp(1.3 + 0.3 * t.x)) * (r.random(t.size) > 0.15 + 0.25 * size * t.arm)
        ),
        "; zi ~ arm",
        Model("y ~ x + arm; zi ~ arm", "zero_inflated_poisson"),
    ),
    Scenario(
        "survival curve",
        "Weibull: 30% never have the event",
        400,
        Model(SURVIVAL, "weibull"),
        lambda r, t, size: censor_times(
            r.weibull(1.5, t.size) + 99 * size * (r.random(t.size) < 0.3), r.uniform(1, 4, t.size)
        ),
        "Kaplan-Meier",
    ),
    Scenario(
        "survival curve",
        "Weibull: the times are lognormal, 27% censored",
        800,
        Model(SURVIVAL, "weibull"),
        lambda r, t, size: censor_times(
            r.lognormal(size=t.size) if size else 1.5 * r.weibull(1.2, t.size), r.uniform(1, 3, t.size)
        ),
        "another family",
        Model(SURVIVAL, "lognormal"),
    ),
    Scenario(
        "calibration",
        "Logistic: the probability levels off at 0.15 and 0.85",
        1000,
        Model("y ~ x + arm", "bernoulli"),
        lambda r, t, size: (
            r.random(t.size) < 0.15 * size + (1 - 0.3 * size) * expit((1.5 + 3.5 * size) * t.x)
        ),
        "add a curve",
        Model("y ~ s(x) + arm", "bernoulli"),
    ),
    Scenario(
        "curve in x",
        "Gaussian: an omitted 0.3 x², with sigma 1",
        200,
        LINEAR,
        lambda r, t, size: t.x + 0.3 * size * t.x**2 + r.normal(size=t.size),
        "poly(x, 2)",
        Model("y ~ poly(x, 2) + arm", "gaussian"),
    ),
    Scenario(
        "curve in x",
        "Logistic: an omitted 0.4 x²",
        600,
        Model("y ~ x + arm", "bernoulli"),
        lambda r, t, size: r.random(t.size) < expit(0.5 * t.x + 0.4 * size * t.x**2 - 0.5),
        "s(x)",
        Model("y ~ s(x) + arm", "bernoulli"),
    ),
    Scenario(
        "curve in x",
        "Categorical: an omitted 0.4 x² in one of three levels",
        600,
        Model("y ~ x + arm", "categorical"),
        lambda r, t, size: draw_category(r, 0.5 * t.x, 0.4 * size * t.x**2),
        "poly(x, 2)",
        Model("y ~ poly(x, 2) + arm", "categorical"),
    ),
    Scenario(
        "slope of x by g",
        "Gaussian: slopes with sd 0.5 in 30 groups, with sigma 1",
        300,
        Model("y ~ x + (1 | g)", "gaussian"),
        lambda r, t, size: (
            draw_group_effects(r, t.g, 1)
            + draw_group_effects(r, t.g, 0.5 * size) * t.x
            + r.normal(size=t.size)
        ),
        "(1 + x | g)",
        Model("y ~ x + (1 + x | g)", "gaussian"),
    ),
    Scenario(
        "slope of x by g",
        "Poisson: slopes with sd 0.3 in 30 groups",
        300,
        Model("y ~ x + (1 | g)", "poisson"),
        lambda r, t, size: r.poisson(
            np.exp(1 + draw_group_effects(r, t.g, 0.5) + draw_group_effects(r, t.g, 0.3 * size) * t.x)
        ),
        "(1 + x | g)",
        Model("y ~ x + (1 + x | g)", "poisson"),
    ),
    Scenario(
        "overdispersion",
        "Poisson: negative binomial counts with shape 5 and a mean of 3",
        200,
        POISSON,
        lambda r, t, size: draw_negative_binomial(r, np.exp(1 + 0.3 * t.x), 5 if size else 1e9),
        "negative_binomial",
        NEGATIVE_BINOMIAL,
    ),
    Scenario(
        "overdispersion",
        "Binomial: 10 trials with a correlation of 0.07",
        200,
        Model(TRIALS, "binomial"),
        lambda r, t, size: simulate_reference(
            r, "beta_binomial" if size else "binomial", "logit", 0.5 * t.x, [13], 10
        ),
        "beta_binomial",
        Model(TRIALS, "beta_binomial"),
    ),
    Scenario(
        "underdispersion",
        "Poisson: successes in 10 trials, with a probability of 0.4",
        200,
        POISSON,
        lambda r, t, size: r.binomial(10, 0.4, t.size) if size else r.poisson(4, t.size),
        "binomial",
        Model(TRIALS, "binomial"),
    ),
    Scenario(
        "excess zeros",
        "Poisson: 15% extra zeros, with a mean of 3",
        200,
        POISSON,
        lambda r, t, size: r.poisson(np.exp(1 + 0.3 * t.x)) * (r.random(t.size) > 0.15 * size),
        "zero_inflated_poisson",
        Model("y ~ x + arm", "zero_inflated_poisson"),
    ),
    Scenario(
        "excess zeros",
        "Negative binomial: 20% extra zeros, with shape 3 and a mean of 5",
        400,
        NEGATIVE_BINOMIAL,
        lambda r, t, size: (
            draw_negative_binomial(r, np.exp(1.6 + 0.3 * t.x), 3) * (r.random(t.size) > 0.2 * size)
        ),
        "zero_inflated_negative_binomial",
        Model("y ~ x + arm", "zero_inflated_negative_binomial"),
    ),
    Scenario(
        "too few zeros",
        "Poisson: zeros go unrecorded, with a mean of 2",
        100,
        POISSON,
        lambda r, t, size: stats.poisson.ppf(r.uniform(size * np.exp(-2), 1, t.size), 2),
        "trunc(lower=1)",
        Model("y | trunc(lower=1) ~ x + arm", "poisson"),
    ),
    Scenario(
        "heavy tails",
        "Gaussian: Student-t errors with 4 degrees of freedom",
        400,
        LINEAR,
        lambda r, t, size: t.x + draw_noise(r, t, size, stats.t(4)),
        "student_t",
        Model("y ~ x + arm", "student_t"),
    ),
    Scenario(
        "skew",
        "Gaussian: gamma outcomes with shape 6",
        300,
        LINEAR,
        lambda r, t, size: draw_noise(r, t, size, stats.gamma(6)),
        "gamma",
        Model("y ~ x + arm", "gamma"),
    ),
    Scenario(
        "maximum",
        "Poisson: one count of 20, with a mean of 3",
        200,
        POISSON,
        lambda r, t, size: replace_first(r.poisson(3, t.size), 20, size),
        "errors in the data",
    ),
    Scenario(
        "minimum",
        "Gaussian: a floor that holds 15% of the outcomes",
        1000,
        LINEAR,
        lambda r, t, size: np.maximum(t.x + r.normal(size=t.size), -1.45 if size else -np.inf),
        "a bound on the outcome",
        Model("y | cens(-(y <= -1.45)) ~ x + arm", "gaussian"),
    ),
]


def draw_series(rng, row_count, length, *coefficients):
    """Return consecutive stationary autoregressions of `length` times, each with unit innovations."""
    noise = rng.normal(size=(row_count // length, length + 50))
    return lfilter([1], [1, *-np.array(coefficients)], noise)[:, 50:].ravel()


def define_series_scenario(description, shape, model, simulate_effects, advice, added_terms, row=None):
    """`simulate_effects(rng, table, size)` is the linear predictor, plus the noise of a Gaussian outcome."""
    count, length = shape

    def simulate_outcome(rng, table, size):
        table.id, table.time = np.divmod(np.arange(table.size), length)
        eta = 0.3 * table.x + simulate_effects(rng, table, size)
        y = (
            eta
            if model.family == "gaussian"
            else simulate_reference(rng, model.family, LINKS[model.family], eta)
        )
        return {"y": y, "id": table.id, "time": table.time}

    row = row or "correlation in time" + " by id" * (count > 1)
    remedy = model._replace(formula=added_terms if "~" in added_terms else f"{model.formula} + {added_terms}")
    return Scenario(row, description, count * length, model, simulate_outcome, advice, remedy)


def define_autoregression(description, shape, terms, correlation, family="gaussian", sds=(0, 0), trend=None):
    """`sds` are those of the intercepts and slopes of the series."""

    def simulate_effects(rng, table, size):
        scale = {"gaussian": 1, "poisson": 0.3 * size, "bernoulli": size}[family]
        position = table.time / shape[1] - 0.5
        effects = (
            draw_group_effects(rng, table.id, sds[0]) + draw_group_effects(rng, table.id, sds[1]) * position
        )
        effects += trend(position) if trend else 0.5 * position + (family == "poisson")
        return effects + scale * draw_series(rng, table.size, shape[1], correlation * size)

    term = "ar(time, gr=id)" if shape[0] > 1 else "ar(time)"
    return define_series_scenario(
        description, shape, Model(f"y ~ x + {terms}", family), simulate_effects, term, term
    )


LINKS = {"poisson": "log", "bernoulli": "logit"}
TREND, AUTOREGRESSION = Model("y ~ x + time", "gaussian"), Model("y ~ x + time + ar(time)", "gaussian")
SERIES_SCENARIOS = [
    define_autoregression("Gaussian: autocorrelation 0.45 about a trend", (1, 100), "time", 0.45),
    define_autoregression("Gaussian: 0.8 in a short series", (1, 30), "time", 0.8),
    define_autoregression(
        "Gaussian: 0.5 about a smooth", (1, 150), "s(time)", 0.5, trend=lambda t: 2 * np.sin(8 * t)
    ),
    define_autoregression(
        "Gaussian: 0.5 in series of 4, with intercepts", (100, 4), "time + (1 | id)", 0.5, sds=(1, 0)
    ),
    define_autoregression(
        "Gaussian: 0.5 in series of 8, with slopes", (50, 8), "time + (1 + time | id)", 0.5, sds=(1, 2)
    ),
    define_autoregression("Poisson: a latent 0.8, with sd 0.5", (1, 150), "time", 0.8, "poisson"),
    define_autoregression(
        "Poisson: the same in series of 10", (100, 10), "time + (1 | id)", 0.8, "poisson", (0.5, 0)
    ),
    define_autoregression("Logistic: a latent 0.8, with sd 1.7", (1, 300), "time", 0.8, "bernoulli"),
    define_autoregression(
        "Logistic: the same in series of 20", (40, 20), "time + (1 | id)", 0.8, "bernoulli", (1, 0)
    ),
    define_series_scenario(
        "Gaussian: no group term for series of 5, with an sd of 0.7",
        (40, 5),
        TREND,
        lambda r, t, size: draw_group_effects(r, t.id, 0.7 * size) + r.normal(size=t.size),
        "add (1 | id).",
        "(1 | id)",
    ),
    define_series_scenario(
        "Gaussian: 10 rows share each time, whose effects have 0.8",
        (10, 40),
        TREND,
        lambda r, t, size: 0.3 * size * draw_series(r, 40, 40, 0.8)[t.time] + r.normal(size=t.size),
        "ar(time, latent=True)",
        "ar(time, latent=True)",
        "correlation in time",
    ),
    define_series_scenario(
        "Gaussian: an omitted season of 12 times",
        (1, 120),
        TREND,
        lambda r, t, size: 1.5 * size * np.sin(np.pi * t.time / 6) + r.normal(size=t.size),
        "add C(time % 12).",
        "C(time % 12)",
    ),
    define_series_scenario(
        "Gaussian: a parabola in time",
        (1, 100),
        TREND,
        lambda r, t, size: size * (t.time / 30 - 1.65) ** 2 + r.normal(size=t.size),
        "curve in time: try s(time) or poly(time, 2).",
        "I(time ** 2)",
        "curve in time",
    ),
    define_series_scenario(
        "Gaussian with `ar`: 0.4 at lag 2, as well as 0.4 at lag 1",
        (1, 200),
        AUTOREGRESSION,
        lambda r, t, size: draw_series(r, t.size, t.size, 0.8 - 0.4 * size, 0.4 * size),
        "ar(time, p=2)",
        "y ~ x + time + ar(time, p=2)",
    ),
    define_series_scenario(
        "Gaussian with `ar`: no group term for series of 8",
        (60, 8),
        Model("y ~ x + time + ar(time, gr=id)", "gaussian"),
        lambda r, t, size: (
            draw_group_effects(r, t.id, 1.2 * size) + draw_series(r, t.size, 8, 0.6 - 0.4 * size)
        ),
        "add (1 | id)",
        "(1 | id)",
    ),
]


class Rates(NamedTuple):
    power: float  # the row is a fault, and the verdict has the advice
    row_false_alarms: float  # the row is a fault, although the data follow the model
    false_alarms: float  # any row is a fault, although the data follow the model
    remedy_passes: float


def measure_scenario(scenario, replications):
    """The remedy is fitted to the first third of the faulty tables, as it is the slowest model."""
    outcomes, remedied = [], []
    for seed in range(replications):
        faulty = scenario.simulate_table(seed, 1)
        correct = scenario.model.fit_and_check(scenario.simulate_table(seed, 0), seed)
        detected = scenario.is_detected(scenario.model.fit_and_check(faulty, seed))
        outcomes.append([detected, not correct.table["ok"].get(scenario.row, True), not correct.ok])
        if seed < replications / 3:
            remedied.append(scenario.remedy.fit_and_check(faulty, seed).ok if scenario.remedy else np.nan)
    return Rates(*np.mean(outcomes, axis=0), np.mean(remedied))


# Maps a design to its row count, its group size, and whether the outcome is censored.
DESIGNS = {
    "20 rows": (20, 0, False),
    "200 rows": (200, 0, False),
    "200 rows, half censored": (200, 0, True),
    "50 groups of 3 rows": (150, 3, False),
    "6 groups of 25 rows": (150, 25, False),
}
CENSORABLE = ("gaussian", "student_t", "gamma", "lognormal", "weibull", "poisson", "negative_binomial")


def check_correct_model(design, seed):
    """Return the check of a model that generated its data. The family and link cycle with `seed`."""
    row_count, group_size, censored = DESIGNS[design]
    pairs = [
        pair
        for pair in FAMILY_LINK_PAIRS + EXTENDED_FAMILY_LINK_PAIRS
        if not censored or pair[0] in CENSORABLE
    ]
    if group_size:  # these take a minute to fit
        pairs = [pair for pair in pairs if not pair[0].startswith("zero_inflated")]
    (family, link), rng = pairs[seed % len(pairs)], np.random.default_rng([row_count, group_size, seed])
    table = {"x": rng.normal(size=row_count), "z": rng.exponential(size=row_count), "n": 6}
    table |= {"f": np.resize(list("abc"), row_count), "g": np.arange(row_count) // max(group_size, 1)}
    eta = 0.3 + 0.6 * table["x"] - 0.2 * table["z"] - 0.5 * (table["f"] == "b")
    table["y"] = simulate_reference(
        rng, family, link, eta + draw_group_effects(rng, table["g"], 0.7 * bool(group_size)), trials=6
    )
    outcome = "y | trials(n)" if family in ("binomial", "beta_binomial") else "y"
    if censored:
        limit = rng.permutation(table["y"])
        table |= {"y": np.minimum(table["y"], limit), "beyond": (table["y"] >= limit) * 1}
        outcome = "y | cens(beyond)"
    return Model(f"{outcome} ~ x + z + f" + " + (1 | g)" * bool(group_size), family, link).fit_and_check(
        table, seed
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["power", "series", "false-alarms"])
    parser.add_argument("--replications", type=int, default=45)
    parser.add_argument("--match", default="", help="run only the lines that contain this text")
    arguments = parser.parse_args()
    if arguments.table != "false-alarms":
        for scenario in SERIES_SCENARIOS if arguments.table == "series" else SCENARIOS:
            if arguments.match in (
                label := f"`{scenario.row}` | {scenario.description} | {scenario.row_count:,}"
            ):
                rates = measure_scenario(scenario, arguments.replications)
                cells = ("" if np.isnan(rate) else f"{rate:.0%}" for rate in rates)
                print(f"| {label} | {' | '.join(cells)} |", flush=True)
        return
    for design in (name for name in DESIGNS if arguments.match in name):
        checks = [check_correct_model(design, seed) for seed in range(arguments.replications)]
        print(f"| {design} | {np.mean([not check.ok for check in checks]):.1%} |", flush=True)


if __name__ == "__main__":
    main()
