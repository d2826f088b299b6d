"""Simulated matched sets, and their conditional likelihood by methods that share no code with ogive."""

import itertools
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax


def compute_log_symmetric_polynomial(eta, degree):
    """Return the log of the sum of exp(sum of eta) over all subsets of `degree` rows, by recursion."""
    logs = np.full((degree + 1, *np.shape(eta)[1:]), -np.inf)
    logs[0] = 0
    for row in eta:
        logs[1:] = np.logaddexp(logs[1:], logs[:-1] + row)
    return logs[degree]


@cache
def list_subsets(row_count, case_count):
    """Return the (subset, row) indicators of all the ways to choose the cases."""
    subsets = itertools.combinations(range(row_count), case_count)
    return np.array([np.isin(range(row_count), subset) for subset in subsets], float)


def enumerate_set(eta, y):
    """Return the log-likelihood of `y`, and the mean and covariance of the outcomes, given their sum."""
    subsets = list_subsets(len(y), int(y.sum()))
    probabilities = softmax(subsets @ eta)
    mean = probabilities @ subsets
    return y @ eta - logsumexp(subsets @ eta), mean, ((subsets - mean).T * probabilities) @ (subsets - mean)


def compute_set_log_likelihoods(table, eta):
    """Return the (set, point) values for (row, point) `eta`, in the order of the sets' first rows."""
    y = table.y.to_numpy()
    return np.array(
        [
            y[rows] @ eta[rows] - compute_log_symmetric_polynomial(eta[rows], y[rows].sum())
            for rows in (np.flatnonzero(table.set == label) for label in table.set.unique())
        ]
    )


def simulate_design(rng, set_count, set_size):
    """`age` and `g` are constant within each set, and `x` differs more between sets than within them."""
    sets = np.arange(set_count).repeat(set_size)
    columns = {"set": sets, "g": sets % 6, "age": rng.normal(50, 8, set_count).round()[sets]}
    columns["x"] = rng.normal(size=len(sets)) + 3 * rng.normal(size=set_count)[sets]
    columns |= {"z": rng.normal(size=len(sets)), "f": rng.choice(["a", "b", "c"], len(sets))}
    return pd.DataFrame(columns | {"item": rng.integers(5, size=len(sets))})


def simulate_cases(rng, eta, set_size, case_count):
    """Choose each set's cases from all its subsets, by the Gumbel-max trick."""
    subsets = list_subsets(set_size, case_count)
    totals = np.reshape(eta, (-1, set_size)) @ subsets.T
    return subsets[(totals + rng.gumbel(size=totals.shape)).argmax(axis=1)].ravel().astype(int)


def simulate_sets(set_count=40, set_size=5, case_count=2, seed=0, predictor="0.8 * x"):
    """Return a table whose rows are in a random order."""
    rng = np.random.default_rng(seed)
    table = simulate_design(rng, set_count, set_size)
    table["y"] = simulate_cases(rng, table.eval(predictor).to_numpy(float), set_size, case_count)
    return table.iloc[rng.permutation(len(table))]
