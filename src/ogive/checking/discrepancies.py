"""Test statistics of the observed and replicated data, accumulated in one pass over the rows.

Gelman, Meng and Stern (1996), "Posterior predictive assessment of model fitness via realized discrepancies".
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ogive.checking.censoring import impute_censored_outcomes
from ogive.checking.omitted_terms import thin_for_checks
from ogive.design.design import Block
from ogive.families import Distribution
from ogive.numerics import Array
from ogive.numerics.threads import split_range, sum_parallel, sum_parts
from ogive.results.predictor import TILE_SIZE, Predictor
from ogive.results.result import Result

MAX_REPLICATED_ROWS = 1_000_000
ROW_DRAW_BUDGET, MIN_DRAWS, MAX_DRAWS = 20_000_000, 250, 1000  # 250 draws resolve a p-value of 0.004
MIN_SCREENED_ROWS = 5000  # with fewer, `MAX_DRAWS` replicates take under half a second
CLIP_SDS = 4.0  # residuals are clipped here for the skewness, so that one outlier cannot dominate it


@dataclass(frozen=True)
class Extremes:
    """The maxima of y and of -y. Addition takes the maximum, so they can be reduced with the sums."""

    values: Array

    def __add__(self, other: Extremes) -> Extremes:
        return Extremes(np.maximum(self.values, other.values))


@dataclass(frozen=True)
class Discrepancies:
    """Arrays are (source, draw): index 0 is the observed data, and index 1 the replicate."""

    zeros: Array  # index 1 is the expected count, since a fitted shape absorbs much of any excess
    zero_variance: float  # of that count, at known parameters
    dispersion: Array
    kurtosis: Array
    skew: Array
    maximum: Array
    minimum: Array


def list_draw_counts(row_count: int) -> list[int]:
    """Return the number of replicates, after a smaller one to try first if that saves much time."""
    count = int(np.clip(ROW_DRAW_BUDGET // row_count, MIN_DRAWS, MAX_DRAWS))
    return [MIN_DRAWS, count] if count >= 2 * MIN_DRAWS and row_count >= MIN_SCREENED_ROWS else [count]


def compute_discrepancies(result: Result, draw_count: int) -> Discrepancies:
    row_count, predictor = result.record.rows, thin_for_checks(result, draw_count)
    max_copies = (
        np.inf if row_count <= MAX_REPLICATED_ROWS else max(MAX_REPLICATED_ROWS // result.data.row_count, 1)
    )
    replicator = _Replicator(predictor, max_copies, result.derive_seed())
    totals, zero_moments, extremes = result.build_blocks().sum_results(replicator.sum_block)
    squares, fourth_powers, first, second, third = totals[1:] / row_count
    # Central moments, as the variation of the residuals' mean between draws would mask the skew.
    skew = (third - 3 * first * second + 2 * first**3) / (second - first**2) ** 1.5
    return Discrepancies(
        np.array([totals[0, 0], zero_moments[0]]),
        float(zero_moments[1].mean()),
        squares,
        fourth_powers / squares**2,
        skew,
        extremes.values[0],
        -extremes.values[1],
    )


@dataclass(frozen=True)
class _Replicator:
    """Simulates a replicate for each draw, and keeps only its sums."""

    predictor: Predictor
    max_copies: float  # per row; a row with a larger weight has weighted replicates, which is conservative
    seed: int

    def sum_block(self, block: Block) -> tuple[Array, Array, Extremes]:
        # `salt` depends on the block, so that partitions draw different replicates.
        salt = int(np.abs(self.predictor.compute_eta(block, slice(100))[:, 0]).sum().view(np.uint64))
        return sum_parallel(lambda rows: self._sum_tile(block, rows, salt), self.predictor.split_tiles(block))

    def _sum_tile(self, block: Block, rows: slice, salt: int) -> tuple[Array, Array, Extremes]:
        distribution, weight = self.predictor.build_distribution(block, rows), block.weight[rows]
        mean = distribution.mean
        sd = np.broadcast_to(np.sqrt(distribution.family.compute_robust_variance(distribution)), mean.shape)
        copy_counts = np.minimum(weight, self.max_copies).astype(int)
        source_rows = np.repeat(np.arange(len(mean)), copy_counts)
        rng = np.random.default_rng([self.seed, salt, rows.start])

        def sum_copies(span: slice, draw: Callable[..., Array]) -> tuple[Array, Extremes]:
            copied = source_rows[span] if len(source_rows) > len(mean) else span
            y = draw(distribution.select_rows(copied), rng)
            return _sum_powers(y, mean[copied], sd[copied], (weight / copy_counts)[copied])

        spans = split_range(len(source_rows), TILE_SIZE // self.predictor.draw_count)
        replicated, replicated_extremes = sum_parts(
            [sum_copies(span, Distribution.simulate_truncated) for span in spans]
        )
        if distribution.family.limits.censored:  # each copy of a row is imputed independently
            observed, observed_extremes = sum_parts(
                [sum_copies(span, impute_censored_outcomes) for span in spans]
            )
        else:
            observed, observed_extremes = _sum_powers(distribution.response.value[:, None], mean, sd, weight)
        extremes = np.stack(np.broadcast_arrays(observed_extremes.values, replicated_extremes.values), axis=1)
        return (
            np.stack([observed, replicated], axis=1),
            _sum_zero_moments(distribution, weight),
            Extremes(extremes),
        )


def _sum_zero_moments(distribution: Distribution, weight: Array) -> Array:
    """Return the mean and variance of the number of zeros, in each draw."""
    if "excess zeros" not in distribution.family.kind.check_messages:
        return np.zeros((2, distribution.eta.shape[1]))
    response = distribution.response
    value, end = np.zeros(len(response.value)), np.zeros(len(response.interval_lower))
    at_zero = replace(
        distribution, response=response._replace(value=value, interval_lower=end, interval_upper=end)
    )
    probability = np.exp(at_zero.compute_log_likelihood())
    if len(response.lower_bound):
        probability[response.lower_bound > 0] = 0
    return np.array([weight @ probability, weight @ (probability * (1 - probability))])


def _sum_powers(y: Array, mean: Array, sd: Array, weight: Array) -> tuple[Array, Extremes]:
    residuals = (y - mean) / sd
    squares, clipped = residuals * residuals, np.clip(residuals, -CLIP_SDS, CLIP_SDS)
    zeros, clipped_squares = np.broadcast_to(weight @ (y == 0), mean.shape[1]), clipped * clipped
    powers = squares, squares * squares, clipped, clipped_squares, clipped_squares * clipped
    extremes = np.array([y.max(axis=0, initial=-np.inf), -y.min(axis=0, initial=np.inf)])
    return np.array([zeros, *(weight @ power for power in powers)]), Extremes(extremes)
