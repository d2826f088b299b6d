"""Rank-normalised R-hat, effective sample sizes and Monte Carlo error.

Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), "Rank-normalization, folding, and localization".
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numba import uintp
from scipy.special import ndtri

from ogive.numerics import Array, Integers
from ogive.numerics.jit import compile_kernel
from ogive.numerics.threads import map_parallel, split_range


class Convergence(NamedTuple):
    """Each field has one value per parameter."""

    mcse: Array
    ess_bulk: Array
    ess_tail: Array
    r_hat: Array

    @property
    def ess(self) -> Array:
        return np.minimum(self.ess_bulk, self.ess_tail)


def diagnose_convergence(draws: Array) -> Convergence:
    """Return the diagnostics of `draws`, whose shape is (parameter, chain, draw)."""
    parameter_count, chain_count, draw_count = draws.shape
    half = draw_count // 2
    split = (
        np.concatenate([draws[:, :, :half], draws[:, :, draw_count - half :]], axis=2)
        if draw_count % 2
        else draws
    )
    flat = np.ascontiguousarray(split.reshape(parameter_count, -1))
    scores, out = _compute_normal_scores(flat.shape[1]), np.empty((parameter_count, 4))

    def diagnose_batch(batch: slice) -> None:
        work, ranks = np.empty((3, flat.shape[1] + 2)), np.empty((2, flat.shape[1]), np.int64)
        if not _compute_diagnostics(
            flat[batch], _argsort_approximately(flat[batch]), 2 * chain_count, scores, work, ranks, out[batch]
        ):
            _compute_diagnostics(
                flat[batch], np.argsort(flat[batch]), 2 * chain_count, scores, work, ranks, out[batch]
            )

    map_parallel(diagnose_batch, split_range(parameter_count, min(max(-(-parameter_count // 2), 4), 8)))
    return Convergence(*out.T)


def _argsort_approximately(draws: Array) -> Integers:
    """An `argsort` that is three times faster, but may misorder draws that differ only in their low bits."""
    bits, last_bits = draws.view(np.int64), 2 ** draws.shape[1].bit_length() - 1
    keys = bits >> 63
    keys &= 2**63 - 1
    keys ^= bits  # the integer keys now sort in the same order as the floats
    keys &= ~last_bits
    keys |= np.arange(draws.shape[1])
    keys.sort()
    keys &= last_bits
    return keys


@lru_cache(maxsize=2)
def _compute_normal_scores(size: int) -> Array:
    """Return Blom's normal score for each integer and half-integer rank from 1 to `size`."""
    return ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))


@compile_kernel
def _centre_chains(x: Array, chain_count: int) -> tuple[float, float]:
    """Centre each chain of `x` in place. Return the within-chain and the pooled variance."""
    length, first = len(x) // chain_count, x[0]
    within = total = squares = 0.0
    for chain in range(chain_count):
        part, mean = x[chain * length : (chain + 1) * length], 0.0
        for i in range(length):
            mean += part[i]
        mean /= length
        for i in range(length):
            part[i] -= mean
            within += part[i] * part[i]
        total, squares = total + (mean - first), squares + (mean - first) * (mean - first)
    between = (squares - total * total / chain_count) / (chain_count - 1)
    return within / (len(x) - chain_count), within / len(x) + between


@compile_kernel
def _compute_autocorrelation(x: Array, chain_count: int, lag: int, within: float, pooled: float) -> float:
    length, total = len(x) // chain_count, 0.0
    for chain in range(chain_count):
        for i in range(uintp(chain * length), uintp((chain + 1) * length - lag)):
            total += x[i] * x[i + uintp(lag)]
    return 1 - (within - total / len(x)) / pooled


@compile_kernel
def _compute_ess_and_r_hat(x: Array, chain_count: int) -> tuple[float, float]:
    """Use Geyer's initial monotone sequence. Lags are summed directly, as well-mixed chains need few."""
    within, pooled = _centre_chains(x, chain_count)
    if not pooled > 0:
        return float(len(x)), math.nan
    length, lag = len(x) // chain_count, 0
    even, odd = 1.0, _compute_autocorrelation(x, chain_count, lag + 1, within, pooled)
    tau, pair_bound = -1.0, math.inf
    while lag < length - 4 and even + odd > 0:
        pair_bound = even + odd if even + odd < pair_bound else pair_bound
        tau += 2 * pair_bound
        lag += 2
        even, odd = (
            _compute_autocorrelation(x, chain_count, lag, within, pooled),
            _compute_autocorrelation(x, chain_count, lag + 1, within, pooled),
        )
    tau += even if even > 0 or even + odd >= 0 else 0.0
    min_tau = 1 / math.log10(len(x))
    return len(x) / (tau if tau > min_tau else min_tau), math.sqrt(pooled / within)


@compile_kernel
def _rank_normalise(
    sorted_values: Array, order: Integers, scores: Array, tie_starts: Integers, out: Array
) -> None:
    """Write the normal scores of `sorted_values` to `out`, in unsorted order. Ties get their mean rank."""
    size, start, stop = len(out), 0, len(out) - 1
    for i in range(size):
        start = max(start, i * (sorted_values[uintp(i)] != sorted_values[uintp(max(i - 1, 0))]))
        tie_starts[i] = start
    for i in range(size - 1, -1, -1):
        stop = min(stop, i + size * (sorted_values[uintp(i)] == sorted_values[uintp(i + 1)]))
        out[uintp(order[uintp(i)])] = scores[uintp(tie_starts[uintp(i)] + stop)]


@compile_kernel
def _compute_diagnostics(
    draws: Array, orders: Integers, chain_count: int, scores: Array, work: Array, ranks: Integers, out: Array
) -> bool:
    """Write each parameter's diagnostics to `out`. Return False if `orders` does not sort `draws`."""
    size, is_sorted = draws.shape[1], True
    padded, folded, x, folded_order = work[0], work[1], work[2, :size], ranks[1]
    ordered, padded[0], padded[size + 1], folded[size] = padded[1:], -math.inf, math.inf, math.inf
    for p in range(len(draws)):
        values, order = draws[p], orders[p]
        for i in range(size):
            ordered[i] = values[uintp(order[i])]
        for i in range(size):
            is_sorted &= not ordered[i] > ordered[i + 1]
        _rank_normalise(ordered, order, scores, ranks[0], x)
        out[p, 1], r_hat = _compute_ess_and_r_hat(x, chain_count)

        out[p, 2] = math.inf
        for probability in (0.05, 0.95):
            quantile = ordered[int(probability * (size - 1))]
            for i in range(size):
                x[i] = values[i] <= quantile
            ess = _compute_ess_and_r_hat(x, chain_count)[0]
            out[p, 2] = ess if ess < out[p, 2] else out[p, 2]

        median, total, squares = (ordered[size // 2 - 1] + ordered[size // 2]) / 2, 0.0, 0.0
        for i in range(size):
            x[i] = values[i] - median
            total, squares = total + x[i], squares + x[i] * x[i]
        out[p, 0] = math.sqrt(
            (squares - total * total / size) / (size - 1) / _compute_ess_and_r_hat(x, chain_count)[0]
        )

        # Sort the distances from the median by a branchless merge outward from it.
        low = size // 2
        for i in range(size):
            below, above = median - padded[uintp(low)], padded[uintp(low + i + 1)] - median
            take_lower = ((below < above) | (low + i == size)) & (low > 0)
            folded[i], folded_order[i] = min(below, above), order[uintp(low + i - take_lower * (i + 1))]
            low -= take_lower
        _rank_normalise(folded, folded_order, scores, ranks[0], x)
        within, pooled = _centre_chains(x, chain_count)
        folded_r_hat = math.sqrt(pooled / within)
        out[p, 3] = folded_r_hat if folded_r_hat > r_hat else r_hat
    return is_sorted
