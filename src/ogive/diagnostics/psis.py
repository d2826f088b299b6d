"""Pareto smoothed importance weights for many sets of draws at once."""

import numpy as np

from ogive.numerics import Array
from ogive.numerics.pareto import compute_tail_length, smooth_tails


def compute_smoothed_weights(log_ratios: Array) -> tuple[Array, float]:
    """Return the normalised, Pareto smoothed weights for one set of draws, and their Pareto k."""
    weights = np.exp(log_ratios - log_ratios.max())
    tail_indices = np.argsort(weights)[-compute_tail_length(len(weights)) - 1 :]
    tail = weights[None, tail_indices]
    pareto_k = smooth_tails(tail)[0]
    weights[tail_indices] = tail[0]
    return weights / weights.sum(), float(pareto_k)


def log_sum_exp(logs: Array) -> Array:
    """Reduce axis 1. SciPy's logsumexp takes several times as long."""
    largest = np.maximum(logs.max(axis=1, keepdims=True), -1e300)
    return largest[:, 0] + np.log(np.exp(logs - largest).sum(axis=1))


def compute_truncated_log_weights(log_likelihood: Array) -> Array:
    """Return normalised log weights for the posterior without each row of (row, draw) `log_likelihood`.

    Ionides (2008), "Truncated importance sampling", which needs no sorting.
    """
    log_weights = np.subtract(log_likelihood.min(axis=1, keepdims=True), log_likelihood)
    weights = np.exp(log_weights)
    max_weight = weights.sum(axis=1, keepdims=True) / np.sqrt(weights.shape[1])
    np.minimum(log_weights, np.log(max_weight), out=log_weights)
    log_weights -= np.log(np.minimum(weights, max_weight, out=weights).sum(axis=1, keepdims=True))
    return log_weights


def compute_psis_loo(log_likelihood: Array) -> tuple[Array, Array, Array]:
    """Return each row's leave-one-out and in-sample log predictive densities, and its Pareto k.

    Vehtari, Gelman and Gabry (2017), "Practical Bayesian model evaluation using leave-one-out
    cross-validation and WAIC". `log_likelihood` is (row, draw), and is overwritten.
    """
    draw_count = log_likelihood.shape[1]
    body_size = draw_count - compute_tail_length(draw_count) - 1
    maximum, minimum = log_likelihood.max(axis=1), log_likelihood.min(axis=1)
    in_sample = maximum + np.log(np.exp(log_likelihood - maximum[:, None]).mean(axis=1))
    weights = np.exp(np.subtract(minimum[:, None], log_likelihood, out=log_likelihood), out=log_likelihood)
    weights.partition(body_size, axis=1)
    raw_tails = np.sort(weights[:, body_size:], axis=1)
    tails = raw_tails.copy()
    pareto_k = smooth_tails(tails)
    # A raw weight times its likelihood is the same for every draw, so only the tail needs the product.
    products = body_size + np.where(tails == raw_tails, 1, tails / np.maximum(raw_tails, 1e-300)).sum(axis=1)
    return (
        minimum + np.log(products / (weights[:, :body_size].sum(axis=1) + tails.sum(axis=1))),
        in_sample,
        pareto_k,
    )
