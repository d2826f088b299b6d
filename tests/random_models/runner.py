"""Check many random models in worker processes, and print those that are wrong.

    PYTHONPATH=tests python -m random_models --count 500

To examine one, use `generate_model(seed).fit_model(seed)`, from `random_models.generator`.
"""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from queue import SimpleQueue

from random_models.generator import generate_model
from random_models.verdict import CATEGORIES, FAULTS, check_seed
from random_models.worker import Worker

TIMEOUT_SECONDS = 10  # of CPU time for a fit, which is about 100 times the median
CACHE_DIRECTORY = Path(__file__).parents[2] / "build" / "reference_cache"


def check_seeds(seeds, process_count, timeout, cache_directory):
    """Yield each seed with its findings, as they are completed."""
    workers, idle = [Worker() for _ in range(process_count)], SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def check(seed):
        worker = idle.get()
        try:
            return seed, worker.call(check_seed, seed, cache_directory, timeout)
        except TimeoutError:
            return seed, {"timeout": f"the fit or its summaries took more than {timeout:g} CPU seconds"}
        except ChildProcessError as error:
            return seed, {"exception": str(error)}
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(process_count)
    try:
        for future in as_completed([threads.submit(check, seed) for seed in seeds]):
            yield future.result()
    finally:
        threads.shutdown(cancel_futures=True)
        for worker in workers:
            worker.stop()


def parse_arguments(arguments):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=500, help="the number of models")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, nargs="+", help="in place of --count and --first-seed")
    parser.add_argument("--processes", type=int, default=os.process_cpu_count())
    parser.add_argument("--timeout", type=float, default=TIMEOUT_SECONDS, help="CPU seconds for a fit, or 0")
    parser.add_argument(
        "--cache-directory", type=Path, default=CACHE_DIRECTORY, help="for the reference's runs"
    )
    parser.add_argument("--verbose", action="store_true", help="also print the models that are correct")
    return parser.parse_args(arguments)


def main(arguments=None):
    """Return the exit status, which is 1 if any model has a fault."""
    options = parse_arguments(arguments)
    seeds = options.seeds or range(options.first_seed, options.first_seed + options.count)
    # The workers inherit these. They fill the cores between them.
    os.environ.update(dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"], "1"))
    seeds_by_category = {category: [] for category in CATEGORIES}
    for seed, findings in check_seeds(seeds, options.processes, options.timeout, options.cache_directory):
        for category in findings or ["correct"]:
            seeds_by_category[category].append(seed)
        if findings or options.verbose:
            text = " ".join(f"[{category}] {evidence}" for category, evidence in findings.items())
            print(f"{seed}: {text or '[correct]'} ({generate_model(seed)})", flush=True)

    print(f"\n| Of {len(seeds)} models | Count | Seeds |\n| --- | ---: | --- |")
    for category, members in seeds_by_category.items():
        listed = "" if category == "correct" else " ".join(map(str, sorted(members)))
        print(f"| {category} | {len(members)} | {listed} |")
    return int(any(seeds_by_category[category] for category in FAULTS))
