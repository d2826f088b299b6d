"""Difficult data. Each function changes a `Scenario` of ordinary data, before the outcome is simulated.

The ranges reach from mild cases to those in which the posterior has several modes or contradicts a default
prior. Row counts are mostly in the tens because the reference's time is proportional to them.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from random_models.specification import GroupTerm, RightSide

COUNTS = ["poisson", "negative_binomial"]
WITH_ZEROS = [f"{kind}_{base}" for kind in ("zero_inflated", "hurdle") for base in COUNTS]
WITH_ZEROS += ["hurdle_gamma", "hurdle_lognormal"]
CONTINUOUS = ["gaussian", "student_t", "gamma", "lognormal", "weibull"]
SEPARABLE = ["bernoulli", "binomial", "ordinal", "categorical"]
WITH_TRIALS = ["binomial", "beta_binomial"]
FAMILIES = [*CONTINUOUS, *COUNTS, *WITH_ZEROS, *SEPARABLE, "beta", "beta_binomial"]


@dataclass
class Scenario:
    """The linear predictor is `intercept + slope * x + z_slope * z + residual_effect`, before miscoding."""

    family: str
    table: pd.DataFrame
    intercept: float
    slope: float
    noise: float  # about the sd of one observation on the link scale, in families that have a dispersion
    z_slope: float = 0.0
    residual_effect: np.ndarray | float = 0.0
    main: RightSide = field(default_factory=lambda: RightSide(["x"]))
    dispersion: RightSide | None = None
    recorded_x: np.ndarray | None = None
    censored_fraction: float = 0.0
    trial_count: int = 10
    horseshoe_probability: float = 0.15

    @property
    def row_count(self):
        return len(self.table)

    @property
    def is_separable(self):
        return self.family in SEPARABLE


def add_rows(scenario, rng):
    """Triple the rows if the likelihood is cheap. With fewer, modes overlap and any sampler crosses them."""
    if scenario.family in ("gaussian", "lognormal"):
        table = scenario.table = pd.concat([scenario.table] * 3, ignore_index=True)
        table[["x", "z", "v"]] = rng.normal(size=(len(table), 3))


def keep_ordinary(scenario, rng):
    pass


def add_v_shape(scenario, rng):
    """The mean can follow either arm, with the other arm explained as noise."""
    add_rows(scenario, rng)
    x = scenario.table["x"] = rng.uniform(-1, 1, scenario.row_count)
    scenario.slope, scenario.noise = 0.0, rng.uniform(0.03, 0.15)
    scenario.residual_effect = rng.uniform(1, 2) * np.abs(x)
    if scenario.family != "student_t" or rng.random() < 0.5:
        scenario.dispersion = RightSide(["x"])


def add_disagreeing_laboratories(scenario, rng):
    """A common mean can follow any one laboratory, with the others' offsets explained as noise."""
    add_rows(scenario, rng)
    codes = pd.factorize(scenario.table["f"], sort=True)[0]
    scenario.slope, scenario.noise = 0.0, rng.uniform(0.03, 0.3)
    scenario.residual_effect = rng.permutation([-1.0, 0.0, 1.0])[codes]
    scenario.main, scenario.dispersion = RightSide(), RightSide(["f"])


def miscode_rows(scenario, rng, values):
    """Replace x by `values` in up to 15% of the rows, after the outcome has been simulated."""
    miscoded = np.arange(scenario.row_count) < max(1, rng.uniform(0.02, 0.15) * scenario.row_count)
    scenario.recorded_x = np.where(miscoded, values, scenario.table["x"])
    scenario.slope, scenario.noise = rng.uniform(1, 2), rng.uniform(0.15, 0.6)


def add_leverage_outliers(scenario, rng):
    miscode_rows(scenario, rng, 10 ** rng.uniform(0.6, 1.5) + 0.5 * rng.normal(size=scenario.row_count))


def add_missing_value_codes(scenario, rng):
    miscode_rows(scenario, rng, rng.choice([-99, 99, 999]))


def add_separation(scenario, rng):
    """Complete separation by x, or one level of f without events."""
    if scenario.is_separable and rng.random() < 0.6:
        scenario.slope = 100.0
    else:
        scenario.main.variables.append("f")
        scenario.residual_effect = np.where(scenario.table["f"] == "b", -20.0, 0.0)


def add_rare_events(scenario, rng):
    """Between none and about ten events in all."""
    scenario.trial_count = int(10 ** rng.uniform(1, 5)) if scenario.family in WITH_TRIALS else 1
    scenario.intercept = np.log(rng.uniform(0.5, 8) / (scenario.row_count * scenario.trial_count))
    scenario.main = RightSide(["x"] * rng.integers(2))


def add_heavy_censoring(scenario, rng):
    scenario.censored_fraction, scenario.noise = rng.uniform(0.7, 0.95), rng.uniform(0.5, 2)


def add_near_collinearity(scenario, rng):
    """The outcome depends on what x and z share, or on their small difference."""
    add_rows(scenario, rng)
    distance = 10 ** rng.uniform(-2, -0.7)
    scenario.table["z"] = scenario.table["x"] + distance * scenario.table["z"]
    scenario.main, scenario.horseshoe_probability = RightSide(["x", "z"]), 0.5
    if rng.random() < 0.5:
        scenario.slope, scenario.z_slope, scenario.noise = -1 / distance, 1 / distance, rng.uniform(0.2, 0.6)


def add_opposite_slopes(scenario, rng):
    """The slope of x is negative within groups and positive between them."""
    codes = scenario.table["g"].to_numpy()
    spread = rng.uniform(3, 10)
    between, within = rng.normal(size=codes.max() + 1)[codes], rng.normal(size=scenario.row_count)
    scenario.table["x"] = spread * between + within
    scenario.slope = -rng.uniform(0.2, 1)
    scenario.residual_effect = (1 - scenario.slope * spread) * between
    scenario.main.group_terms = [GroupTerm("g")]


def add_few_studies(scenario, rng):
    """A meta-analysis of 2 to 10 studies, whose estimates may agree far better than their errors imply."""
    count = rng.choice([2, 2, 3, 4, 6, 10])
    table = scenario.table = scenario.table.head(count).assign(g=np.arange(count))
    table["s"] = rng.uniform(0.1, 0.5, count)
    scenario.noise = rng.choice([0.05, 1, 1, 3])  # multiplies s
    scenario.main = RightSide(
        ["x"] * int(count > 3 and rng.random() < 0.6), [GroupTerm("g")] * (rng.random() < 0.7)
    )
    scenario.slope *= len(scenario.main.variables)


def add_skewed_predictor(scenario, rng):
    """A few large values inflate sd(x), which narrows the default prior of the slope."""
    scenario.table["x"] = np.exp(rng.uniform(1.5, 2.5) * scenario.table["x"])
    scenario.intercept, scenario.slope = 2.0, -rng.uniform(0.7, 2)


def add_strong_slope(scenario, rng):
    scenario.slope = rng.uniform(4, 12)


# Each pattern, with the families in which it is difficult. A repeated entry is drawn more often.
PATTERNS = [
    *[(keep_ordinary, FAMILIES)] * 4,
    (add_v_shape, [*CONTINUOUS, "gaussian", "beta", "hurdle_lognormal"]),
    (add_disagreeing_laboratories, [*CONTINUOUS, "gaussian", "beta", "negative_binomial", "beta_binomial"]),
    (add_leverage_outliers, [*FAMILIES, *["student_t"] * len(FAMILIES)]),
    (add_missing_value_codes, [*FAMILIES, *["student_t"] * len(FAMILIES)]),
    (add_separation, [*SEPARABLE, *SEPARABLE, *COUNTS, "beta_binomial", "zero_inflated_poisson"]),
    (add_rare_events, ["bernoulli", "binomial", "binomial", "beta_binomial", *COUNTS]),
    (add_heavy_censoring, [*CONTINUOUS, "lognormal", "poisson"]),
    (add_near_collinearity, [*FAMILIES, *["gaussian"] * 5]),
    (add_opposite_slopes, [*FAMILIES, *["gaussian"] * 5]),
    (add_few_studies, ["gaussian"]),
    (add_skewed_predictor, [*SEPARABLE, *COUNTS, "zero_inflated_poisson", "beta_binomial"]),
    (add_strong_slope, [*SEPARABLE, "ordinal", "gamma", "weibull"]),
]
