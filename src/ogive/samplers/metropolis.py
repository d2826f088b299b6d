"""The accept-or-reject step (Hastings, 1970)."""

from collections.abc import Callable

import numpy as np

from ogive.numerics import Array, Integers
from ogive.numerics.jit import compile_kernel


def draw_rejections(
    rng: np.random.Generator, losses: Array, error_bound: Array, compute_exact: Callable[[np.ndarray], Array]
) -> np.ndarray:
    """Return a rejection mask. `losses` are negative log acceptance ratios, accurate to `error_bound`.

    Where the bound leaves a move undecided, `compute_exact` returns the exact losses for a mask.
    """
    thresholds = rng.standard_exponential(losses.shape)
    if (undecided := (np.abs(losses - thresholds) < error_bound)).any():
        losses[undecided] = compute_exact(undecided)
    return ~(losses <= thresholds)


def select_states(
    rng: np.random.Generator,
    log_weight: Array,
    error_bound: Array,
    refine: Callable[[np.ndarray], None] | None = None,
) -> Integers:
    """Return the index of the independent proposal that is each chain's state after each step.

    Arrays are (chain, step), with the current state at step 0. `log_weight` is accurate to `error_bound`.
    Where that leaves a step undecided, `refine` updates both in place for a mask of proposals, until they
    are exact. So every decision is the same as with exact weights.
    """
    thresholds = -rng.standard_exponential(log_weight.shape)
    states = np.empty(log_weight.shape, np.int64)
    while True:
        undecided = np.zeros(log_weight.shape, bool)
        _decide_steps(log_weight, error_bound, thresholds, states, undecided)
        if refine is None or not undecided.any():
            return states[:, 1:]
        refine(undecided)


def count_accepted(states: Integers) -> int:
    """Return the number of accepted proposals in a result of `select_states`."""
    return int(np.count_nonzero(states == np.arange(1, states.shape[1] + 1)))


@compile_kernel
def _decide_steps(
    log_weight: Array, error_bound: Array, thresholds: Array, states: Integers, undecided: np.ndarray
) -> None:
    for chain in range(len(states)):
        current = 0
        for step in range(1, states.shape[1]):
            margin = log_weight[chain, step] - log_weight[chain, current] - thresholds[chain, step]
            if not abs(margin) > error_bound[chain, step] + error_bound[chain, current]:
                undecided[chain, step] = error_bound[chain, step] > 0
                undecided[chain, current] = error_bound[chain, current] > 0
            if margin > 0:
                current = step
            states[chain, step] = current
