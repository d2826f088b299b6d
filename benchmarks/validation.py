"""The time of ten-fold cross-validation, against that of one fit.

    python -m benchmarks.validation

Calls are warm. Each time is the least wall time of three calls, and includes the elpd and its standard error.
"""

from collections.abc import Callable, Iterator
from functools import partial

from .groups import simulate_grouped_table
from .harness import Row, create_parser, report_results, time_call

REPEAT_COUNT = 3
# The family, right side of the formula, row count and grouping column to leave out.
CASES = [
    ("gaussian", "x0 + x1 + x2", 100, None),
    ("gaussian", "scale(x0) + poly(x1, 2)", 100, None),
    ("gaussian", "x0 + x1 + x2", 3000, None),
    ("gaussian", "x0 + x1 + x2", 100_000, None),
    ("gaussian", "x0 + x1 + x2", 1_000_000, None),
    ("bernoulli", "x0 + x1 + x2", 100, None),
    ("bernoulli", "x0 + x1 + x2", 3000, None),
    ("bernoulli", "x0 + x1 + x2", 100_000, None),
    ("bernoulli", "x0 + x1 + x2", 1_000_000, None),
    ("gaussian", "s(x0)", 500, None),
    ("gaussian", "x0 + (1 | g)", 300, None),
    ("gaussian", "x0 + (1 | g)", 300, "g"),
    ("gaussian", "x0 + (1 | g)", 3000, None),
    ("gaussian", "x0 + (1 | g)", 3000, "g"),
    ("bernoulli", "x0 + (1 | g)", 1000, "g"),
]


def measure_seconds(function: Callable[[], object]) -> float:
    return min(time_call(function)[0] for _ in range(REPEAT_COUNT))


def measure_cases() -> Iterator[Row]:
    import ogive

    def validate_fit(fit: ogive.Fit, by: str | None) -> str:
        return repr(fit.cross_validate(by=by))

    for family, terms, row_count, by in CASES:
        table = simulate_grouped_table(family, "one", row_count, 3)
        fit_model = partial(ogive.fit, f"y ~ {terms}", table, family, seed=1)
        fit_seconds = measure_seconds(fit_model)
        fold_seconds = measure_seconds(partial(validate_fit, fit_model(), by))
        yield {"Family": family, "Terms": terms, "Rows": row_count, "By": by or "row"} | {
            "Fit, s": fit_seconds,
            "Ten folds, s": fold_seconds,
            "Times as long": fold_seconds / fit_seconds,
        }


def main() -> None:
    create_parser(__doc__).parse_args()
    report_results("validation", "Ten folds against one fit", measure_cases())


if __name__ == "__main__":
    main()
