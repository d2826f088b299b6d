"""A seed fixes the draws: at any thread count, from several threads, and in forked processes."""

import hashlib
import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import Z_TOLERANCE, compute_ess, fit_simulated, simulate_dataset
from threadpoolctl import threadpool_info

import ogive

FIT_CASES = [
    ("gaussian", "identity", {"rows": 60_000}),
    ("bernoulli", "logit", {"rows": 40_000}),
    ("gamma", "log", {"rows": 3000}),
    ("bernoulli", "probit", {"rows": 500, "method": "gibbs"}),
    ("poisson", "log", {"rows": 2000, "group_sd": 0.5}),
]


def compute_digest(index, **overrides):
    family, link, options = FIT_CASES[index]
    fit, _ = fit_simulated(family, link, draws=1000, **options | overrides)
    return hashlib.sha256(np.array(list(fit.draws.values())).tobytes()).hexdigest()


@cache
def compute_all_digests():
    digests = [compute_digest(index) for index in range(len(FIT_CASES))]
    return [*digests, compute_digest(2, method="hamiltonian"), compute_digest(4, method="hamiltonian")]


@pytest.mark.parametrize("threads", ["1", "5"])
def test_any_thread_count(threads):
    code = "import test_reproducibility as t; print(*t.compute_all_digests())"
    python_path = os.pathsep.join(map(str, Path(__file__).parents[:2]))
    environment = os.environ | {
        "NUMBA_NUM_THREADS": threads,
        "OPENBLAS_NUM_THREADS": threads,
        "PYTHONPATH": python_path,
    }
    expected = compute_all_digests()
    assert (
        subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).split() == expected
    )


def test_concurrent_fits_restore_the_blas_thread_count():
    indices, before = list(range(len(FIT_CASES))), [pool["num_threads"] for pool in threadpool_info()]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(compute_digest, indices * 2)) == list(map(compute_digest, indices)) * 2
    assert [pool["num_threads"] for pool in threadpool_info()][: len(before)] == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_fits_as_its_parent_does():
    expected, context = compute_digest(1), multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(compute_digest(1)), daemon=True)
    child.start()
    assert results.get(timeout=120) == expected
    child.join()


def test_an_unseeded_fit_prints_the_seed_that_repeats_it():
    table = {"x": np.arange(9.0), "y": np.arange(9.0) % 4}
    first = ogive.fit("y ~ x", table)
    seed = int(str(first).partition("(seed ")[2].partition(")")[0])
    assert np.array_equal(ogive.fit("y ~ x", table, seed=seed).draws["x"], first.draws["x"])
    assert not np.array_equal(ogive.fit("y ~ x", table).draws["x"], first.draws["x"])


@pytest.mark.parametrize("path", ["table.csv", "*.csv"])
def test_a_fit_from_files_pickles_with_its_rows(tmp_path, path):
    formula, table = simulate_dataset("bernoulli", "logit")
    table.to_csv(tmp_path / "table.csv")
    fit = ogive.fit(formula, tmp_path / path, family="binomial", draws=400, seed=1)
    assert fit.family == "bernoulli" and pickle.loads(pickle.dumps(fit)).loo().elpd == fit.loo().elpd


@pytest.mark.parametrize(
    ("formula", "other_formula", "changes"),
    [
        ("y | trials(n) ~ 1", None, {"y": [3, 5, 4, 7]}),
        ("y | trials(n) ~ 1", None, {"n": 21}),
        ("y | se(n) ~ 1", None, {"n": 21}),
        ("y | trials(n) ~ (1 | g)", None, {"g": [0, 1, 0, 1]}),
        ("y | trials(n) ~ x", "y | trials(n) ~ g", {}),
    ],
)
def test_different_fits_with_one_seed_are_independent(formula, other_formula, changes):
    table = pd.DataFrame({"y": [3, 5, 4, 6], "n": 20, "x": [0, 1, 0, 1], "g": [0, 0, 1, 1]})
    first = ogive.fit(formula, table, seed=1).draws["Intercept"]
    second = ogive.fit(other_formula or formula, table.assign(**changes), seed=1).draws["Intercept"]
    assert abs(stats.spearmanr(first.ravel(), second.ravel()).statistic) < Z_TOLERANCE / np.sqrt(
        compute_ess(first)
    )
