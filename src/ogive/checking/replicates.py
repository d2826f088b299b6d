"""Posterior predictive replicates, stored in full, for a sample of the observations."""

from dataclasses import dataclass, replace

import numpy as np

from ogive.checking.censoring import impute_censored_outcomes
from ogive.design.design import Block
from ogive.families import Distribution, Family
from ogive.model.summary import SUBSAMPLE_ROW_COUNT
from ogive.numerics import Array, Integers
from ogive.numerics.partitions import InMemoryPartition
from ogive.results.predictor import Predictor
from ogive.results.result import Result

MAX_SAMPLE_ROWS = 10_000  # an array of a few hundred replicates then takes tens of megabytes


def load_all_rows(result: Result) -> Block | None:
    """Return the fitted rows as one block, unless they are partitioned and may not fit in memory."""
    if isinstance(blocks := result.build_blocks(), InMemoryPartition):
        return blocks.partition
    # Fitting group terms already required all the rows in memory.
    fits_in_memory = result.design.groupings or result.data.row_count <= SUBSAMPLE_ROW_COUNT
    return result.sample_block(result.data.row_count) if fits_in_memory else None


def sample_observations(block: Block, family: Family, rng: np.random.Generator) -> Integers:
    """Return a row index for each observation, or for a random sample of many. A weighted row repeats."""
    weight = block.weight * (block.response.trials > 0)
    if family.is_conditional and weight.sum() > 2 * MAX_SAMPLE_ROWS:  # sample whole sets, or part of one
        order, totals = rng.permutation(len(block.sets.sizes)), block.sets.sum_rows(weight)
        sample = order[: np.searchsorted(np.cumsum(totals[order]), MAX_SAMPLE_ROWS) + 1]
        weight = weight * np.isin(block.sets.codes, sample)
    if (weight % 1).any():  # rows are kept in proportion to their sampling weights, and few are repeated
        weight = np.floor(weight / np.quantile(weight[weight > 0], 0.95) + rng.random(len(weight)))
    if weight.sum() <= 2 * MAX_SAMPLE_ROWS:
        return np.repeat(np.arange(len(weight)), weight.astype(int))
    # Observations are drawn without replacement, as repeating one would exaggerate the data's noise.
    sample = rng.choice(int(weight.sum()), MAX_SAMPLE_ROWS, replace=False)
    return np.searchsorted(
        np.cumsum(weight), np.sort(sample) if family.is_conditional else sample, side="right"
    )


def select_observations(block: Block, indices: Integers) -> Block:
    assert block.cases is not None
    return replace(
        block.select_rows(indices), cases=block.cases.select_rows(indices), weight=np.ones(len(indices))
    )


@dataclass(frozen=True)
class Replicates:
    """Arrays are (row, replicate)."""

    block: Block
    distribution: Distribution
    imputed: Array  # the observed outcomes, with each censored one drawn from its interval
    simulated: Array
    is_subsample: bool

    @classmethod
    def from_result(cls, result: Result, replicate_count: int) -> Replicates:
        rng = np.random.default_rng(result.derive_seed())
        row_count = result.data.row_count if result.family.is_conditional else MAX_SAMPLE_ROWS
        excerpt = result.sample_block(row_count)
        block = select_observations(excerpt, sample_observations(excerpt, result.family, rng))
        is_subsample = excerpt.weight.sum() > 2 * MAX_SAMPLE_ROWS or row_count < result.data.row_count
        predictor = Predictor.from_result(result).thin_draws(replicate_count)
        distribution = predictor.build_distribution(block)
        to_simulate = (
            predictor.simulate_residuals(block, rng).build_distribution(block)
            if predictor.residuals
            else distribution
        )
        return cls(
            block,
            distribution,
            impute_censored_outcomes(distribution, rng),
            to_simulate.simulate_truncated(rng),
            bool(is_subsample),
        )

    @property
    def observed(self) -> Array:
        return self.imputed[:, 0]

    def compute_histograms(self, edges: Array) -> tuple[Array, Array]:
        """Return histograms with `edges`: the observed (bin,) counts and the (bin, replicate) counts."""
        counts = np.array([np.histogram(y, edges)[0] for y in (self.observed, *self.simulated.T)], float)
        return counts[0], counts[1:].T
