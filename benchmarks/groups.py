"""How the time and memory of a grouped fit grow.

    python -m benchmarks.groups

Calls are warm, and each runs once. Memory is the peak of the whole process.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from .data import OUTCOME_SAMPLERS
from .harness import Row, compute_min_ess, create_parser, measure_call, report_results, run_isolated

LINKS = {"gaussian": "identity", "bernoulli": "logit"}
TERMS = {"one": "(1 | g)", "nested": "(1 | g) + (1 | parent)", "crossed": "(1 | g) + (1 | other)"}


def simulate_grouped_table(family: str, structure: str, row_count: int, slope_count: int) -> pd.DataFrame:
    """A group for every ten rows; a parent, or a crossed group, for every hundred. No slope varies."""
    rng = np.random.default_rng(0)
    x, g, other = (
        rng.normal(size=(slope_count, row_count)),
        rng.integers(row_count // 10, size=row_count),
        rng.integers(row_count // 100, size=row_count),
    )
    eta = 0.5 * x[0] + rng.normal(0, 0.7, row_count // 10)[g]
    if structure != "one":
        eta += rng.normal(0, 0.5, row_count // 100)[g // 10 if structure == "nested" else other]
    columns = {f"x{k}": values for k, values in enumerate(x)}
    return pd.DataFrame(
        columns | {"g": g, "parent": g // 10, "other": other, "y": OUTCOME_SAMPLERS[LINKS[family]](rng, eta)}
    )


def measure_ogive(family: str, structure: str, row_count: int, varying_slope_count: int = 0) -> Row:
    import ogive

    slopes = " + ".join(f"x{k}" for k in range(varying_slope_count or 3))
    terms = f"(1 + {slopes} | other)" if varying_slope_count else TERMS[structure]
    ogive.fit("y ~ x0 + (1 | g)", simulate_grouped_table(family, structure, 2000, 1), family, seed=1)
    data = simulate_grouped_table(family, structure, row_count, varying_slope_count or 3)
    measurement, fit = measure_call(partial(ogive.fit, f"y ~ {slopes} + {terms}", data, family, seed=1))
    return {
        "Seconds": measurement["Seconds"],
        "Peak, MB": measurement["Peak, MB"],
        "Smallest ESS": compute_min_ess(fit),
    }


def measure_row_scaling(row_count: int = 20_000) -> Iterator[Row]:
    for family in LINKS:
        for structure in "nested", "crossed":
            small_seconds, large_seconds = (
                run_isolated(measure_ogive, family, structure, size)["Seconds"]
                for size in (row_count, 10 * row_count)
            )
            times = {
                f"{row_count:,} rows, s": small_seconds,
                f"{10 * row_count:,} rows, s": large_seconds,
                "Times as long": large_seconds / small_seconds,
            }
            yield {"Family": family, "Groups": structure} | times


def measure_varying_slopes() -> Iterator[Row]:
    for family in LINKS:
        for varying_slope_count in 5, 10:
            yield {"Family": family, "Slopes": varying_slope_count} | run_isolated(
                measure_ogive, family, "crossed", 1500, varying_slope_count
            )


def measure_memory() -> Iterator[Row]:
    for family in LINKS:
        yield {"Family": family} | run_isolated(measure_ogive, family, "one", 2_000_000)


PARTS = {
    "tenfold": (measure_row_scaling, "Ten times the rows and groups"),
    "slopes": (measure_varying_slopes, "Varying slopes whose true sds are zero, on 1,500 rows in 15 groups"),
    "memory": (measure_memory, "200,000 groups on 2 million rows"),
}


def main() -> None:
    options = create_parser(__doc__)
    options.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    for run_part, title in map(PARTS.__getitem__, options.parse_args().only):
        report_results("groups", title, run_part())


if __name__ == "__main__":
    main()
