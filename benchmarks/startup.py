"""The overheads of a fit: starting the command, the first fit after installing, and reading a file.

    python -m benchmarks.startup

Leave Python's bytecode cache on (no PYTHONDONTWRITEBYTECODE), as it is for users.
"""

import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from .data import build_simulated_formula, load_dataset, simulate_table
from .harness import (
    OGIVE_EXECUTABLE,
    Row,
    measure_median_seconds,
    parse_shrink_option,
    report_results,
    run_isolated,
    run_program,
    time_call,
)

FORMULA = build_simulated_formula(3)
MULTILEVEL_FORMULA = "Reaction ~ Days + (1 + Days | Subject)"
READ_REPEAT_COUNT = 15  # single times vary by a quarter
BAMBI_SCRIPT = (
    "import bambi, pandas, sys; bambi.Model(sys.argv[2], pandas.read_csv(sys.argv[1]), 'bernoulli').fit()"
)


def time_warm_process(arguments: list[object]) -> Row:
    return {"Seconds": measure_median_seconds(partial(run_program, *arguments), repeat=5)}


def time_cold_process(arguments: list[object]) -> Row:
    with TemporaryDirectory() as cache_directory:
        caches = {
            "NUMBA_CACHE_DIR": f"{cache_directory}/numba",
            "PYTENSOR_FLAGS": f"base_compiledir={cache_directory}/pytensor",
        }
        return {"Seconds": time_call(partial(run_program, *arguments, env=os.environ | caches))[0]}


def time_reading(path: Path, columns: list[str], clean_path: Path) -> Row:
    """Return the median seconds of both readers. They alternate, so that both see the same load."""
    from pyarrow import csv

    import ogive

    readers = [lambda: ogive.read(path).read(columns), partial(csv.read_csv, clean_path)]
    rounds = [[time_call(reader)[0] for reader in readers] for _ in range(READ_REPEAT_COUNT)]
    return dict(
        zip(["ours", "theirs"], ({"Seconds": median(x)} for x in zip(*rounds, strict=True)), strict=True)
    )


def build_row(task: str, ogive_result: Row, baseline: str, baseline_result: Row) -> Row:
    row = {
        "Work": task,
        **ogive_result,
        "Baseline": baseline,
        "Baseline, s": baseline_result.get("Seconds", baseline_result.get("error")),
    }
    if "Seconds" in ogive_result and "Seconds" in baseline_result:
        row["Ours / baseline"] = ogive_result["Seconds"] / baseline_result["Seconds"]
    return row


def run_measurements(directory: Path, row_count: int) -> Iterator[Row]:
    from pyarrow import Table, csv

    small_path, large_path = directory / "small.csv", directory / "large.csv"
    simulate_table(200, 3).to_csv(small_path, index=False)
    fit = [OGIVE_EXECUTABLE, "fit", small_path, FORMULA, "--family", "bernoulli", "--seed", 1]
    imports = [sys.executable, "-c", "import pandas, formulaic, numba"]
    bambi = [sys.executable, "-c", BAMBI_SCRIPT, small_path, FORMULA]

    multilevel_path = directory / "sleepstudy.csv"
    load_dataset("lme4/sleepstudy").to_csv(multilevel_path, index=False)
    multilevel_fit = [OGIVE_EXECUTABLE, "fit", multilevel_path, MULTILEVEL_FORMULA, "--seed", 1]
    import_result = run_isolated(time_warm_process, imports)
    for task, time_process, arguments in [
        ("`ogive fit`, 200 rows", time_warm_process, fit),
        ("200 rows, nothing compiled", time_cold_process, fit),
        ("`ogive fit`, multilevel", time_warm_process, multilevel_fit),
        ("Multilevel, nothing compiled", time_cold_process, multilevel_fit),
    ]:
        ogive_result = run_isolated(time_process, arguments)
        yield build_row(task, ogive_result, "importing pandas, formulaic and numba", import_result)
    ogive_result, baseline_result = (
        run_isolated(time_warm_process, [OGIVE_EXECUTABLE, "--help"]),
        run_isolated(time_warm_process, [sys.executable, "-c", ""]),
    )
    yield build_row("`ogive --help`", ogive_result, "starting Python", baseline_result)
    # Caches bytecode.
    run_program(sys.executable, "-c", "try: import bambi, nutpie\nexcept ImportError: pass")
    ogive_result, baseline_result = (
        run_isolated(time_cold_process, fit),
        run_isolated(time_cold_process, bambi),
    )
    yield build_row("The first fit, nothing compiled", ogive_result, "Bambi's first fit", baseline_result)

    table = simulate_table(row_count, 8, levels=20).round(6)
    csv.write_csv(Table.from_pandas(table), large_path, csv.WriteOptions(quoting_style="none"))
    ogive_result, baseline_result = run_isolated(
        time_reading, large_path, list(table.columns), large_path
    ).values()
    yield build_row(
        f"Reading a CSV file, {row_count:,} × {table.shape[1]}",
        ogive_result,
        "pyarrow's `read_csv`",
        baseline_result,
    )

    total = ",".join("Total" if name == "g" else f"{column.sum():.6f}" for name, column in table.items())
    annotated_path = directory / "dressed.csv"
    annotated_path.write_bytes(
        b"Simulated data\n\n" + large_path.read_bytes() + f"{total}\nSource: ogive\n".encode()
    )
    ogive_result, baseline_result = run_isolated(
        time_reading, annotated_path, list(table.columns), large_path
    ).values()
    yield build_row(
        "The same with a title and a total", ogive_result, "pyarrow, without them", baseline_result
    )


def main() -> None:
    scale_size = parse_shrink_option(__doc__)
    with TemporaryDirectory() as directory:
        report_results(
            "startup", "Starting and reading", run_measurements(Path(directory), scale_size(1_000_000))
        )


if __name__ == "__main__":
    main()
