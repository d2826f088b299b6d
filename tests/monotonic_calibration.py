"""Simulation-based calibration of monotonic effects, as in calibration.py.

python tests/monotonic_calibration.py --replications 500
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from calibration import compute_simulated_ranks, run_command
from scipy import special

STEP_SD = 0.4  # so that the sign of the average step is clear in about half of the replications


class Case(NamedTuple):
    family: str
    level_count: int
    row_count: int
    feature: str = ""  # groups, interaction, sigma or positive

    def __str__(self):
        return "-".join(filter(None, map(str, self)))


CASES = [
    Case("gaussian", 4, 40),
    Case("gaussian", 9, 400),
    Case("gaussian", 4, 60, "groups"),
    Case("gaussian", 4, 400, "groups"),  # where most directions are clear enough for the collapsed sampler
    Case("gaussian", 4, 80, "sigma"),
    Case("gaussian", 4, 60, "positive"),
    Case("bernoulli", 5, 200),
    Case("poisson", 4, 80, "interaction"),
    Case("poisson", 4, 60, "groups"),
]


def simulate_replication(case, rng):
    """Return a formula, a table, priors and the true parameters."""
    rows, truth, group_count = np.arange(case.row_count), {}, case.row_count // 8
    # Every level occurs, and the higher ones are rarer.
    x = np.where(rows < case.level_count, rows, (case.level_count * rng.random(len(rows)) ** 2).astype(int))
    table = {
        "x": x,
        "z": rng.normal(size=len(rows)) + x / case.level_count,
        "g": rows % group_count,
        "h": rows // 8 % 2,
    }
    priors = {"Intercept": "normal(0, 0.5)", "z": "normal(0, 0.5)", "mo(x)": f"normal(0, {STEP_SD})"}

    def draw_curve(name):
        """`name` has a field for the level's suffix."""
        step = rng.normal(0, STEP_SD)
        truth[name.format("")] = step = abs(step) if case.feature == "positive" else step
        levels = (case.level_count - 1) * step * rng.dirichlet(np.ones(case.level_count - 1)).cumsum()
        truth.update({name.format(f"[T.{k}]"): value for k, value in enumerate(levels[:-1], 1)})
        return np.append(0, levels)[x]

    formula, truth["z"] = "y ~ z + mo(x)", rng.normal(0, 0.5)
    if case.feature == "interaction":
        formula += ":C(h)"
        eta = np.choose(table["h"], [draw_curve(f"mo(x){{}}:C(h)[{level}]") for level in (0, 1)])
    else:
        eta = draw_curve("mo(x){}")
    eta = eta + truth["z"] * table["z"]
    truth["Intercept"] = rng.normal(0, 0.5) - eta.mean()  # its prior is for the predictors at their means
    eta += truth["Intercept"]
    if case.feature == "positive":
        priors["mo(x)"] = f"normal(0, {STEP_SD}, lower=0)"
    if case.feature == "groups":
        formula, priors["sd(Intercept | g)"] = formula + " + (1 | g)", "exponential(2)"
        truth["sd(Intercept | g)"] = sd = rng.exponential(0.5)
        eta += rng.normal(0, sd, group_count)[table["g"]]
    if case.feature == "sigma":
        formula += "; sigma ~ mo(x)"
        priors |= {"sigma_Intercept": "normal(0, 0.5)", "sigma_mo(x)": priors["mo(x)"]}
        log_sigma = draw_curve("sigma_mo(x){}")
        table["y"] = rng.normal(eta, np.exp(log_sigma - log_sigma.mean() + rng.normal(0, 0.5)))
    elif case.family == "gaussian":
        priors["sigma"], truth["sigma"] = "lognormal(0, 0.5)", rng.lognormal(0, 0.5)
        table["y"] = rng.normal(eta, truth["sigma"])
    else:
        is_binary = case.family == "bernoulli"
        table["y"] = rng.binomial(1, special.expit(eta)) if is_binary else rng.poisson(np.exp(eta))
    return formula, table, priors, truth


compute_ranks = partial(compute_simulated_ranks, simulate_replication)

if __name__ == "__main__":
    run_command(__doc__, CASES, compute_ranks, 500)
