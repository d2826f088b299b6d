"""Race the horseshoe against NumPyro and nutpie, and its predictions against the cross-validated lasso's.

    python -m benchmarks.horseshoe --only linear-100x80      the peers are slow on the widest cases

Five slopes are 1 and the rest 0. The rate is the smallest bulk or tail ESS of the slopes per second: for the
whole of a warm `ogive.fit`, and for a peer's warm-up and sampling alone. The peers get the same model,
non-centred as in brms. A peer that is stopped is credited with 4,000 effective draws, so a ratio that rests
on it (≥) is a lower bound, and one marked * did not converge and gives no ratio.

The test error is what is expected of new outcomes: the root mean square error, or for a yes/no outcome the
log loss of the predicted probability. Beside it is the root mean square error of the linear predictor.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, logsumexp

from .harness import (
    Row,
    append_result,
    create_parser,
    format_cell,
    print_table,
    run_isolated,
    set_timeout,
    time_call,
)
from .peers import Sampler
from .standings import DISPLAY_NAMES, compute_rate, format_rate

CASES = {
    f"{kind}-{rows}x{columns}": (rows, columns, kind == "logistic")
    for kind in ("linear", "logistic")
    for rows, columns in ((100, 80), (400, 200), (200, 2000))
}
SLAB_VARIANCE_PRIOR = (4.0, 4.0)  # its inverse gamma's shape and scale
DATASET_COUNT = 10  # for the comparison with the lasso, as one data set's errors are too noisy
ERROR_COLUMNS = ["Test error", "Predictor's error"]


class Problem(NamedTuple):
    x: np.ndarray  # standardised
    y: np.ndarray
    x_test: np.ndarray  # rows to predict
    logistic: bool


def simulate_problem(row_count: int, column_count: int, logistic: bool, seed: int = 0) -> Problem:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, column_count))
    x = (x - x.mean(axis=0)) / x.std(axis=0, ddof=1)
    eta = x[:, :5].sum(axis=1)
    y = rng.binomial(1, expit(eta)) if logistic else rng.normal(eta)
    return Problem(x, y, rng.normal(size=(1000, column_count)), logistic)


def compute_errors(problem: Problem, eta: np.ndarray) -> Row:
    """`eta` holds the linear predictor of `problem.x_test`, with shape (draw, row)."""
    true_eta = problem.x_test[:, :5].sum(axis=1)
    mean_squared_error = np.mean((eta.mean(axis=0) - true_eta) ** 2)
    if problem.logistic:
        log_p_one, log_p_zero = (
            logsumexp(log_expit(sign * eta), axis=0) - np.log(len(eta)) for sign in (1, -1)
        )
        test_error = -np.mean(expit(true_eta) * log_p_one + expit(-true_eta) * log_p_zero)
    else:
        test_error = np.sqrt(mean_squared_error + 1)
    return dict(zip(ERROR_COLUMNS, [float(test_error), float(np.sqrt(mean_squared_error))], strict=True))


def score_draws(seconds: float, intercept: np.ndarray, slopes: np.ndarray, problem: Problem) -> Row:
    """`slopes` has shape (chain, draw, column)."""
    from ogive.diagnostics.convergence import diagnose_convergence

    diagnostics = diagnose_convergence(np.ascontiguousarray(np.moveaxis(slopes, 2, 0)))
    speed = {
        "seconds": seconds,
        "rate": float(diagnostics.ess.min() / seconds),
        "r_hat": float(diagnostics.r_hat.max()),
    }
    return speed | compute_errors(
        problem, intercept.reshape(-1, 1) + np.concatenate(slopes) @ problem.x_test.T
    )


def run_ogive(problem: Problem) -> Row:
    import ogive

    table, priors = pd.DataFrame(problem.x).add_prefix("x").assign(y=problem.y), {"slopes": "horseshoe()"}
    ogive.fit("y ~ x0 + x1", table, priors=priors, draws=40)
    seconds, fit = time_call(lambda: ogive.fit("y ~ .", table, priors=priors, seed=1))
    slopes = np.dstack([fit.draws[name] for name in table.columns[:-1]])
    return score_draws(seconds, fit.draws["Intercept"], slopes, problem)


def run_peer(sample: Sampler, problem: Problem, timeout: float) -> Row:
    set_timeout(timeout)
    seconds, draws = sample(1)
    set_timeout(None)
    return score_draws(seconds, draws["intercept"], draws["slopes"], problem)


def compute_slopes(z: Any, local: Any, slab_squared: Any) -> Any:
    return z * (1 / local**2 + 1 / slab_squared) ** -0.5


def compute_prior_scales(problem: Problem) -> tuple[float, float, float]:
    """Return the centre and scale of ogive's default priors, and the horseshoe's global scale."""
    x, y, _, logistic = problem
    centre, scale = (0.0, 1.0) if logistic else (y.mean(), y.std(ddof=1))
    return centre, scale, 5 / (x.shape[1] - 5) * (2 if logistic else 1) / np.sqrt(len(x))


def run_numpyro(problem: Problem, timeout: float) -> Row:
    import jax
    import numpyro
    import numpyro.distributions as dist
    from numpyro import sample

    from .peers.numpyro import compiled_sampler

    x, y, _, logistic = problem
    column_count, (centre, scale, global_scale) = x.shape[1], compute_prior_scales(problem)

    def model() -> None:
        local = (
            global_scale
            * sample("overall", dist.HalfCauchy())
            * sample("local", dist.HalfCauchy(np.ones(column_count)))
        )
        z, slab = (
            sample("z", dist.Normal(np.zeros(column_count))),
            sample("slab", dist.InverseGamma(*SLAB_VARIANCE_PRIOR)),
        )
        slopes = numpyro.deterministic("slopes", scale * compute_slopes(z, local, slab))
        eta = sample("intercept", dist.Normal(centre, 2.5 * scale)) + jax.numpy.dot(x, slopes)
        sigma = None if logistic else sample("sigma", dist.Exponential(1 / scale))
        sample("y", dist.BernoulliLogits(eta) if logistic else dist.Normal(eta, sigma), obs=y)

    return run_peer(compiled_sampler(model), problem, timeout)


def run_nutpie(problem: Problem, timeout: float) -> Row:
    import pymc as pm

    from .peers.nutpie import compiled_sampler

    x, y, _, logistic = problem
    column_count, (centre, scale, global_scale) = x.shape[1], compute_prior_scales(problem)
    with pm.Model() as model:
        local = global_scale * pm.HalfCauchy("overall", 1) * pm.HalfCauchy("local", 1, shape=column_count)
        z, slab = pm.Normal("z", shape=column_count), pm.InverseGamma("slab", *SLAB_VARIANCE_PRIOR)
        slopes = pm.Deterministic("slopes", scale * compute_slopes(z, local, slab))
        eta = pm.Normal("intercept", centre, 2.5 * scale) + pm.math.dot(x, slopes)
        if logistic:
            pm.Potential("y", -pm.math.log1pexp((1.0 - 2 * y) * eta).sum())
        else:
            pm.Normal("y", eta, pm.Exponential("sigma", scale=scale), observed=y)
    return run_peer(compiled_sampler(model), problem, timeout)


def run_lasso(problem: Problem) -> Row:
    from sklearn.linear_model import LassoCV, LogisticRegressionCV

    x, y, new, logistic = problem
    if not logistic:
        return compute_errors(problem, LassoCV().fit(x, y).predict(new)[None])
    lasso = LogisticRegressionCV(
        Cs=np.geomspace(0.01, 10, 25), l1_ratios=[1], solver="liblinear", scoring="neg_log_loss"
    )
    return compute_errors(problem, lasso.fit(x, y).decision_function(new)[None])


PEERS = {"numpyro": run_numpyro, "nutpie": run_nutpie}


def run_case(case: str, peers: list[str], timeout: float) -> list[Row]:
    problem = simulate_problem(*CASES[case])
    runs = {"ogive": run_isolated(run_ogive, problem)}
    runs |= {name: run_isolated(PEERS[name], problem, timeout) for name in peers}
    rows = [
        {"Case": case, "By": DISPLAY_NAMES[name], "Seconds": run.get("seconds"), "Rate": format_rate(run)}
        | {"R-hat": f"{run['r_hat']:.3f}" if "r_hat" in run else None}
        | {key: run.get(key) for key in ERROR_COLUMNS}
        for name, run in runs.items()
    ]
    ogive_result, *peer_results = runs.values()
    fastest = max(peer_results, key=lambda run: compute_rate(run) or 0, default={})
    if (ogive_rate := compute_rate(ogive_result)) and (peer_rate := compute_rate(fastest)):
        rows[0]["Times the faster peer"] = "≥ " * ("stopped_after" in fastest) + format_cell(
            ogive_rate / peer_rate
        )
    return rows


def compare_with_lasso(case: str) -> Row:
    problems = [simulate_problem(*CASES[case], seed) for seed in range(DATASET_COUNT)]
    ogive_errors, lasso_errors = (pd.DataFrame(map(run, problems)) for run in (run_ogive, run_lasso))
    row: Row = {"Case": case}
    for key in ERROR_COLUMNS:
        row |= {key: f"{ogive_errors[key].mean():.3f}", f"{key}, lasso": f"{lasso_errors[key].mean():.3f}"}
    return row | {
        "Lower test error": (
            f"{(ogive_errors[ERROR_COLUMNS[0]] < lasso_errors[ERROR_COLUMNS[0]]).sum()} of {DATASET_COUNT}"
        )
    }


def main() -> None:
    options = create_parser(__doc__)
    options.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), metavar="NAME")
    options.add_argument("--with", dest="by", nargs="*", choices=[*PEERS, "lasso"], default=[*PEERS, "lasso"])
    options.add_argument("--time-limit", type=float, default=100, help="a peer's seconds of sampling (100)")
    args = options.parse_args()
    peers = [name for name in args.by if name in PEERS]
    rows = [
        append_result("horseshoe", row)
        for case in args.only
        for row in run_case(case, peers, args.time_limit)
    ]
    print_table("The horseshoe's speed", rows)
    if "lasso" in args.by:
        rows = [append_result("horseshoe", run_isolated(compare_with_lasso, case)) for case in args.only]
        print_table(f"The horseshoe's mean errors on {DATASET_COUNT} data sets", rows)


if __name__ == "__main__":
    main()
