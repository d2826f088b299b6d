"""Independence Metropolis (Tierney, 1994). No proposal depends on the chain, so they come in batches."""

import math

import numpy as np

from ogive import progress
from ogive.numerics import MAX_NARROW_COLUMN_COUNT, Array
from ogive.samplers.base import CHAIN_COUNT, Sampler
from ogive.samplers.metropolis import count_accepted, select_states
from ogive.samplers.pilot import Pilot
from ogive.samplers.proposal import take_points

MAX_BATCH_ELEMENTS = 2_000_000  # bounds the memory of a batch
BURN_IN = 10  # the chains start from resampled pilot draws, which are only nearly from the posterior
TARGET_AUTOCORRELATION_TIME = 1.7  # of kept draws; the documented limit is 4, and 1 costs 50% more


class IndependenceSampler(Sampler):
    name = "independence Metropolis"
    evaluation_cost = 1.0

    def __init__(self, pilot: Pilot, rng: np.random.Generator, max_thin: int) -> None:
        self.target, self.proposal, self.rng, self.max_thin = pilot.target, pilot.proposal, rng, max_thin
        self.thin = math.ceil(pilot.steps_per_draw / TARGET_AUTOCORRELATION_TIME)
        pool = self.proposal.select_from_pairs(pilot.pairs, rng) if self.proposal.is_skewed else pilot.pairs
        totals = np.exp(pool.log_weight - pool.log_weight.max()).cumsum()
        self.state, self.burn_in = (
            pool.select_proposals(totals.searchsorted(totals[-1] * rng.random(CHAIN_COUNT))),
            BURN_IN,
        )

    def run_chains(self, length: int, thin: int) -> Array:
        size = len(self.proposal.affine.centre)
        if size <= MAX_NARROW_COLUMN_COUNT:  # column-major, as the proposals are
            draws = np.empty((size, CHAIN_COUNT, length)).transpose(1, 2, 0)
        else:
            draws = np.empty((CHAIN_COUNT, length, size))
        batch_size = max(MAX_BATCH_ELEMENTS // (CHAIN_COUNT * thin * draws.shape[2]), 1)
        for start in progress.track_steps(range(0, length, batch_size)):
            self._fill_draws(draws[:, start : start + batch_size], thin)
        return draws

    def _fill_draws(self, draws: Array, thin: int) -> None:
        step_count, to_points = (
            1 + self.burn_in + draws.shape[1] * thin,
            self.proposal.affine.to_points_by_column,
        )
        batch = self.proposal.draw_batch(self.target, self.rng, CHAIN_COUNT * step_count)
        for field, current in zip(batch, self.state, strict=True):
            field[::step_count] = current
        is_refined = np.zeros(CHAIN_COUNT * step_count, bool)

        def refine_weights(mask: np.ndarray) -> None:
            """Evaluate a proposal exactly only if its refined estimate still leaves it undecided."""
            indices = np.flatnonzero(mask.ravel() & ~is_refined)
            if len(indices):
                values, error_bound = self.target.estimate_log_density(
                    to_points(batch.standardised[indices]), is_refinement=True
                )
            else:
                indices = np.flatnonzero(mask)
                values, error_bound = (
                    self.target.compute_log_density(to_points(batch.standardised[indices])),
                    np.zeros(1),
                )
            batch.log_weight[indices] = np.fmax(values - batch.log_proposal[indices], -np.inf)
            batch.error_bound[indices], is_refined[indices] = error_bound, True

        states = select_states(
            self.rng,
            batch.log_weight.reshape(CHAIN_COUNT, step_count),
            batch.error_bound.reshape(CHAIN_COUNT, step_count),
            refine_weights,
        )
        self.accepted_count, self.proposed_count = (
            self.accepted_count + count_accepted(states),
            self.proposed_count + states.size,
        )
        states = states[:, self.burn_in + thin - 1 :: thin] + step_count * np.arange(CHAIN_COUNT)[:, None]
        draws[:] = to_points(take_points(batch.standardised, states.ravel())).reshape(draws.shape)
        self.state, self.burn_in = batch.select_proposals(states[:, -1]), 0
