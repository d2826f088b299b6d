"""What follows a fit: `predict` and `effects` against Bambi's, `loo` against ArviZ's, and every call alone.

    python -m benchmarks.after_fit

The model is logistic, with 4,000 draws. Each time is one warm call on a new fit, so no result is cached.
"Peak" memory is the whole process; "added" is the part that the call needed.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import ogive

from .data import build_simulated_formula, simulate_table
from .harness import (
    Row,
    compare_times,
    measure_call,
    measure_median_seconds,
    parse_shrink_option,
    report_results,
    run_isolated,
    time_call,
)

COLUMN_COUNT = 5
FORMULA = build_simulated_formula(COLUMN_COUNT)
WARM_UP_ROWS = 400

CALLS: dict[str, Callable[[Any, pd.DataFrame], object]] = {
    "predict": lambda fit, table: fit.predict(table),
    "effects": lambda fit, table: fit.effects("x1"),
    "loo": lambda fit, table: fit.loo(),
    "effects, all": lambda fit, table: fit.effects(),
    "effects, ratio": lambda fit, table: fit.effects("x1", values=[0, 1], scale="ratio"),
    "means": lambda fit, table: fit.means("x1"),
    "means, 100 values": lambda fit, table: fit.means("x1", at={"x1": np.linspace(-2, 2, 100)}),
    "means, other rows": lambda fit, table: fit.means(data=table),
    "estimate": lambda fit, table: fit.estimate("exp(x1 + x2)"),
    "r2": lambda fit, table: fit.r2(),
    "residuals": lambda fit, table: fit.residuals(),
    "loo, with scores": lambda fit, table: fit.loo().scores,
    "table": lambda fit, table: str(ogive.table(fit, ratios=True)),
    "plot_curve": lambda fit, table: fit.plot_curve("x1"),
    "plot_residuals": lambda fit, table: fit.plot_residuals(),
    "plot_prior": lambda fit, table: fit.plot_prior(),
    "plot_check, stat": lambda fit, table: fit.plot_check(stat=np.mean),
    "check": lambda fit, table: fit.check(),
    "evidence": lambda fit, table: fit.evidence(),
}


def fit_ogive(row_count: int) -> tuple[Any, pd.DataFrame]:
    table = simulate_table(row_count, COLUMN_COUNT)
    return ogive.fit(FORMULA, table, family="bernoulli", seed=1), table


def fit_bambi(row_count: int) -> tuple[Any, Any, pd.DataFrame]:
    import bambi

    table = simulate_table(row_count, COLUMN_COUNT)
    model = bambi.Model(FORMULA, table, family="bernoulli")
    return model, model.fit(chains=4, draws=1000, random_seed=1, progressbar=False), table


def run_bambi_predict(model: Any, trace: Any, table: pd.DataFrame) -> object:
    """Draws of the mean and the outcome, reduced to the columns that `predict` gives."""
    predictions = model.predict(trace, kind="response", data=table, inplace=False)
    arrays = [group[name] for group in predictions.children.values() for name in ("p", "y") if name in group]
    draws = [array.to_numpy() for array in arrays if "draw" in array.dims]
    return [(d.mean((0, 1)), d.std((0, 1)), np.quantile(d, [0.025, 0.975], axis=(0, 1))) for d in draws]


def run_bambi_effects(model: Any, trace: Any, table: pd.DataFrame) -> object:
    import bambi

    return bambi.interpret.slopes(model, trace, wrt="x1", average_by="all")


def run_arviz_loo(fit: Any, table: pd.DataFrame) -> object:
    """Run ArviZ's `loo` on ogive's draws, with the log-likelihood computed in NumPy."""
    import arviz

    names = list(table.columns.drop("y"))
    beta = np.stack([fit.draws[name] for name in names], axis=-1)
    eta = fit.draws["Intercept"][..., None] + beta @ table[names].to_numpy().T
    log_likelihood = -np.logaddexp(0, (1 - 2 * table.y.to_numpy()) * eta)
    tree = arviz.from_dict({"posterior": {"beta": beta}, "log_likelihood": {"y": log_likelihood}})
    return arviz.loo(tree, pointwise=True)


PEERS = {
    "predict": ("Bambi", fit_bambi, run_bambi_predict),
    "effects": ("Bambi", fit_bambi, run_bambi_effects),
    "loo": ("ArviZ", fit_ogive, run_arviz_loo),
}


def measure_after_fit(fit: Callable[[int], tuple], call: Callable[..., object], row_count: int) -> Row:
    call(*fit(WARM_UP_ROWS))
    arguments = fit(row_count)

    def measure_cpu_seconds() -> float:
        start = time.process_time()
        call(*arguments)
        return time.process_time() - start

    row, seconds = measure_call(measure_cpu_seconds)
    return row | {"CPU, s": seconds}


def repeat_fit(fit: Any, table: pd.DataFrame) -> object:
    return ogive.fit(FORMULA, table, family="bernoulli", seed=1)


def measure_ogive(name: str, row_count: int) -> Row:
    return measure_after_fit(fit_ogive, repeat_fit if name == "fit" else CALLS[name], row_count)


def measure_single_row(row_count: int) -> Row:
    fit, table = fit_ogive(row_count)
    return {"Milliseconds": 1000 * measure_median_seconds(partial(fit.predict, table.head(1)), repeat=101)}


def measure_many_levels(row_count: int, family: str) -> Row:
    """Time the contrasts of a factor with 500 levels, and the ICC of a model with them as groups."""
    table = simulate_table(row_count, COLUMN_COUNT).assign(
        f=[f"level {row % 500}" for row in range(row_count)]
    )
    if family == "gaussian":
        table["y"] += table["x2"]
    result: Row = {"Family": family, "Rows": row_count}
    for name, formula, call in [
        ("effects", "y ~ x1 + f", lambda fit: fit.effects("f")),
        ("icc", "y ~ x1 + (1 | f)", lambda fit: fit.icc()),
    ]:
        seconds, fit = time_call(partial(ogive.fit, formula, table, family, seed=1))
        result |= {f"Fit for {name}, s": seconds, f"{name}, s": measure_median_seconds(partial(call, fit))}
    return result


def compare_sizes(small_row_count: int, large_row_count: int) -> Iterator[Row]:
    for name in ["fit", *CALLS]:
        small, large = (
            run_isolated(measure_ogive, name, row_count) for row_count in (small_row_count, large_row_count)
        )
        times = {
            f"{small_row_count:,} rows, s": small["Seconds"],
            "CPU, s": small["CPU, s"],
            f"{large_row_count:,} rows, s": large["Seconds"],
        }
        yield {"Call": name, **times, "Peak, MB": large["Peak, MB"]}


def compare_with_peers(row_count: int) -> Iterator[Row]:
    for name, (peer, fit, call) in PEERS.items():
        ogive_result, peer_result = (
            run_isolated(measure_ogive, name, row_count),
            run_isolated(measure_after_fit, fit, call, row_count),
        )
        row = {
            "Call": name,
            "Rows": row_count,
            **ogive_result,
            "Peer": peer,
            "Peer's added MB": peer_result.get("Added, MB"),
        }
        yield row | compare_times("Peer", ogive_result, peer_result)


def main() -> None:
    scale_size = parse_shrink_option(__doc__)
    large_row_count, small_row_count = (
        scale_size(200_000),
        scale_size(10_000),
    )  # at 10,000 rows each of Bambi's arrays is 320 MB
    report_results("after_fit", "Each call", compare_sizes(small_row_count, large_row_count))
    report_results(
        "after_fit",
        "500 levels",
        (run_isolated(measure_many_levels, small_row_count, name) for name in ("gaussian", "bernoulli")),
    )
    report_results("after_fit", "Predicting one row", [run_isolated(measure_single_row, small_row_count)])
    report_results("after_fit", "Against the peers", compare_with_peers(small_row_count))


if __name__ == "__main__":
    main()
