"""Logistic regression on a directory of Parquet files, against one plain pass, and on one and two workers.

    python -m benchmarks.partitioned [--rows N]

The files go in a temporary directory (set TMPDIR to move it): 3.3 GB at the default size. They are read once
before any timing, so every run finds them in the page cache if memory allows.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from .data import build_simulated_formula, simulate_table
from .harness import (
    Row,
    compute_min_ess,
    create_parser,
    log_message,
    measure_call,
    report_results,
    run_isolated,
)

COLUMN_COUNT = 10
ROWS_PER_FILE = 1_000_000


def write_partitions(directory: Path, row_count: int) -> Path:
    directory.mkdir()
    # Two workers need several even when the table is small.
    file_count = max(4, -(-row_count // ROWS_PER_FILE))
    for index, size in enumerate(np.diff(np.linspace(0, row_count, file_count + 1).round())):
        simulate_table(int(size), COLUMN_COUNT, seed=index).to_parquet(directory / f"part{index:04}.parquet")
    return directory


def measure_read_pass(directory: Path) -> Row:
    import dask.dataframe as dd

    def read_and_sum() -> object:
        return dd.read_parquet(directory).sum().compute()

    read_and_sum()
    return measure_call(read_and_sum)[0]


def measure_local_fit(directory: Path, warm_up_directory: Path) -> Row:
    import ogive

    fit = partial(ogive.fit, build_simulated_formula(COLUMN_COUNT), family="bernoulli", seed=1)
    fit(warm_up_directory)
    measurement, fitted = measure_call(partial(fit, directory))
    return measurement | {"Smallest ESS": compute_min_ess(fitted)}


def measure_cluster_fit(directory: Path, warm_up_directory: Path, worker_count: int) -> Row:
    from dask.distributed import Client, LocalCluster

    cluster = LocalCluster(
        n_workers=worker_count, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster):
        # The memory measured is the client's, not the workers'.
        return {
            key: value
            for key, value in measure_local_fit(directory, warm_up_directory).items()
            if "MB" not in key
        }


def compare_runs(runs: dict[str, partial[Row]]) -> Iterator[Row]:
    """Yield each run's result, with its time relative to the first run's."""
    baseline_seconds = None
    for name, run in runs.items():
        row = {"Work": name, **run_isolated(run)}
        seconds = row.get("Seconds", np.nan)
        baseline_seconds = baseline_seconds or seconds
        yield row | {"Relative time": seconds / baseline_seconds}


def main() -> None:
    options = create_parser(__doc__)
    options.add_argument("--rows", type=int, default=40_000_000)
    row_count = options.parse_args().rows
    with TemporaryDirectory() as temporary_directory:
        log_message(f"Writing {row_count:,} rows ...")
        directory = write_partitions(Path(temporary_directory, "table"), row_count)
        directories = (
            directory,
            write_partitions(Path(temporary_directory, "warm_up"), min(row_count, 400_000)),
        )
        runs = {
            "Read and sum": partial(measure_read_pass, directory),
            "Fit": partial(measure_local_fit, *directories),
        }
        report_results(
            "partitioned",
            f"{row_count:,} rows by {COLUMN_COUNT} columns, local scheduler",
            compare_runs(runs),
        )
        runs = {
            "Two workers": partial(measure_cluster_fit, *directories, 2),
            "One worker": partial(measure_cluster_fit, *directories, 1),
        }
        report_results("partitioned", "The same fit on one-thread workers", compare_runs(runs))


if __name__ == "__main__":
    main()
