"""How the time and memory of a fit grow with rows.

    python -m benchmarks.scale

Calls are warm. Times are medians of three. "Added" memory is the peak beyond what the process and its table
held before; "peak" is the whole process.
"""

from collections.abc import Iterator
from functools import partial

from .data import build_simulated_formula, simulate_table
from .harness import (
    Row,
    compare_times,
    compute_min_ess,
    measure_call,
    parse_shrink_option,
    report_results,
    run_isolated,
)

COLUMN_COUNT = 20
FAMILIES = {"logit": "bernoulli", "probit": "bernoulli", "log": "poisson"}


def measure_ogive(link: str, row_count: int) -> Row:
    import ogive

    fit = partial(ogive.fit, build_simulated_formula(COLUMN_COUNT), family=FAMILIES[link], link=link, seed=1)
    fit(simulate_table(min(row_count, 100_000), COLUMN_COUNT, link))
    table = simulate_table(row_count, COLUMN_COUNT, link)
    measurement, fitted = measure_call(partial(fit, table), repeat=3)
    return measurement | {"Smallest ESS": compute_min_ess(fitted)}


def measure_statsmodels(link: str, row_count: int) -> Row:
    import statsmodels.formula.api as smf

    model = {"logit": smf.logit, "probit": smf.probit, "log": smf.poisson}[link]
    table = simulate_table(row_count, COLUMN_COUNT, link)
    return measure_call(
        lambda: model(build_simulated_formula(COLUMN_COUNT), table).fit(disp=False), repeat=3
    )[0]


def compare_with_statsmodels(row_count: int) -> Iterator[Row]:
    for link in ("logit", "probit", "log"):
        ogive_result, peer_result = (
            run_isolated(measure_ogive, link, row_count),
            run_isolated(measure_statsmodels, link, row_count),
        )
        row = {"Model": f"{FAMILIES[link]}, {link}", "Rows": row_count, **ogive_result}
        yield row | compare_times("statsmodels", ogive_result, peer_result)


def compare_row_counts(row_counts: list[int]) -> Iterator[Row]:
    for row_count in row_counts:
        row = {"Rows": row_count, **run_isolated(measure_ogive, "logit", row_count)}
        design_mb = row_count * (COLUMN_COUNT + 1) * 8 / 1e6
        yield row | {
            "Design, MB": design_mb,
            "Added / design": row.get("Added, MB", float("nan")) / design_mb,
        }


def main() -> None:
    scale_size = parse_shrink_option(__doc__)
    title = f"The posterior against a point estimate, {COLUMN_COUNT} columns"
    report_results("scale", title, compare_with_statsmodels(scale_size(1_000_000)))
    title = f"Logistic regression by rows, {COLUMN_COUNT} columns"
    report_results(
        "scale", title, compare_row_counts([scale_size(50_000), scale_size(500_000), scale_size(5_000_000)])
    )


if __name__ == "__main__":
    main()
