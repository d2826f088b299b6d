"""Imputation and tail probabilities of censored and truncated outcomes, for model checks."""

import numpy as np

from ogive.design.design import Block
from ogive.families import Distribution, Response
from ogive.numerics import Array
from ogive.numerics.partitions import Partitions

LOG_TAIL_AT_BOUND = -14.0  # log tail probability (about 5 sds) of an outcome rounded to its truncation bound


def count_censored_rows(blocks: Partitions[Block]) -> dict[str, int]:
    def count_block(block: Block) -> Array:
        left, right = block.response.interval_lower == -np.inf, block.response.interval_upper == np.inf
        return np.array([left, right, block.response.censored & ~left & ~right]) @ block.counts

    kinds = "on the left", "on the right", "to an interval"
    return dict(zip(kinds, map(int, blocks.sum_results(count_block)), strict=True))


def count_causes(blocks: Partitions[Block], causes: tuple[str, ...]) -> dict[str, int]:
    def count_block(block: Block) -> Array:
        return np.bincount(
            block.response.cause.astype(int), block.counts * ~block.response.censored, len(causes)
        )

    return dict(zip(causes, map(round, blocks.sum_results(count_block)), strict=True)) if causes else {}


def get_outcome_range(response: Response) -> tuple[Array, Array]:
    """Return the lower and upper bounds of each outcome, given its censoring and truncation."""
    if not len(response.interval_lower):
        return response.value, response.value
    if not len(response.lower_bound):
        return response.interval_lower, response.interval_upper
    return np.maximum(response.interval_lower, response.lower_bound), np.minimum(
        response.interval_upper, response.upper_bound
    )


def impute_censored_outcomes(distribution: Distribution, rng: np.random.Generator) -> Array:
    """Return the outcomes with censored ones imputed: (row, draw), or (row, 1) if there is no censoring.

    Gelman and others (2005), "Multiple imputation for model checking: completed-data plots with missing and
    latent data".
    """
    response = distribution.response
    if not len(response.interval_lower):
        return response.value[:, None]
    values = np.repeat(response.value[:, None], distribution.eta.shape[1], axis=1)
    if response.censored.any():
        censored_distribution = distribution.select_rows(response.censored)
        values[response.censored] = censored_distribution.simulate_between(
            rng,
            *censored_distribution.to_half_open_interval(*get_outcome_range(censored_distribution.response)),
        )
    return values


def compute_range_tails(distribution: Distribution) -> Array:
    """Return the (end, tail, row, draw) log tails at the ends of each outcome's range, under truncation."""
    response = distribution.response
    tails = np.array(
        [
            distribution.with_outcome(end).compute_log_tails()
            for end in distribution.to_half_open_interval(*get_outcome_range(response))
        ]
    )
    if not len(response.lower_bound):
        return tails
    bounds = distribution.to_half_open_interval(response.lower_bound, response.upper_bound)
    lower, upper = (np.array(distribution.with_outcome(bound).compute_log_tails()) for bound in bounds)
    parts = np.array(
        [
            [_compute_log_interval_probability(lower, end), _compute_log_interval_probability(end, upper)]
            for end in tails
        ]
    )
    parts -= np.logaddexp(parts[:, :1], parts[:, 1:])
    return np.where((parts == -np.inf).all(axis=0), LOG_TAIL_AT_BOUND, parts)


def _compute_log_interval_probability(start: Array, end: Array) -> Array:
    """Return the log probability between two points, from whichever tail has the higher precision."""
    larger, smaller = np.where(end[0] < start[1], [end[0], start[0]], [start[1], end[1]])
    return np.where(smaller < larger - 1e-12, larger + np.log(-np.expm1(smaller - larger)), -np.inf)
