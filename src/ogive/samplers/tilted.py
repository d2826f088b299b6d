"""Independence Metropolis for a costly density of few coordinates.

A polynomial fitted to the pilot's log densities thins the proposals before any is evaluated, so that those
that remain are nearly from the target. The Metropolis step corrects for the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from ogive import progress
from ogive.numerics import Array, compute_squared_norms
from ogive.numerics.threads import split_range
from ogive.samplers.base import CHAIN_COUNT, Sampler
from ogive.samplers.independence import BURN_IN, MAX_BATCH_ELEMENTS
from ogive.samplers.metropolis import count_accepted, select_states
from ogive.samplers.pilot import Pilot, estimate_steps
from ogive.samplers.proposal import Proposal

MAX_TILTED_DIMENSION = 5  # with more, the polynomial has too many coefficients for a pilot, and is omitted
DEGREE = 4  # enough for skewness and a curved ridge; in four dimensions it has 70 coefficients
# The range of the tilt. The lower end keeps the tails of the proposal, and the upper end limits the waste.
MIN_LOG_TILT, MAX_LOG_TILT = -1.5, 1.2
MAX_FITTED_RADIUS = 3.5  # in sds: the pilot has too few points beyond it to justify thinning the proposals
MIN_FIT_WEIGHT = 1e-3  # relative to the mean importance weight: a point with less is left out of the fit


def _build_monomials(z: Array) -> Array:
    monomials: dict[tuple[int, ...], Array] = {(): np.ones(len(z))}
    for degree in range(1, DEGREE + 1):
        for indices in combinations_with_replacement(range(z.shape[1]), degree):
            monomials[indices] = monomials[indices[:-1]] * z[:, indices[-1]]
    return np.array(list(monomials.values()))


@dataclass(frozen=True)
class TiltedProposal:
    """`base`, times a bounded estimate of its importance weight."""

    base: Proposal
    coefficients: Array

    @classmethod
    def from_pilot(cls, pilot: Pilot) -> TiltedProposal:
        if pilot.trial.affine.dense_count > MAX_TILTED_DIMENSION:
            return cls(pilot.trial, np.empty(0))
        weights = pilot.weights * len(pilot.weights)
        pairs, weights = (
            pilot.pairs.select_proposals(used := np.flatnonzero(weights > MIN_FIT_WEIGHT)),
            weights[used],
        )
        weighted = (monomials := _build_monomials(pairs.standardised)) * np.minimum(weights, 1)
        normal_equations = weighted @ monomials.T, weighted @ (np.log(weights) + pairs.log_proposal)
        return cls(pilot.trial, np.linalg.lstsq(*normal_equations)[0])

    def compute_log_tilt(self, z: Array, log_base: Array) -> Array:
        if not len(self.coefficients):
            return np.full(len(z), MAX_LOG_TILT)
        lower = np.where(compute_squared_norms(z) > MAX_FITTED_RADIUS**2, 0, MIN_LOG_TILT)
        return np.clip(self.coefficients @ _build_monomials(z) - log_base, lower, MAX_LOG_TILT)

    def estimate_steps(self, pilot: Pilot) -> float:
        """Return the autocorrelation time, from the pilot's points resampled in proportion to their tilts."""
        totals = np.exp(log_tilt := self.compute_log_tilt(*pilot.pairs[:2])).cumsum()
        indices = totals.searchsorted(totals[-1] * (np.arange(len(totals)) + 0.5) / len(totals))
        weights = (pilot.weights / np.exp(log_tilt))[indices]
        return estimate_steps(weights / weights.sum(), np.ones(len(weights)))

    def draw_points(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        """Return points and their unnormalised log densities, by rejection sampling."""
        parts = np.empty((0, self.base.affine.dense_count + 1))
        while (remaining := count - len(parts)) > 0:
            z = self.base.draw_points(
                rng, int(remaining * np.exp(MAX_LOG_TILT * bool(len(self.coefficients)))) + 100
            )
            log_tilt = self.compute_log_tilt(z, log_base := self.base.compute_log_density(z))
            is_kept = rng.standard_exponential(len(z)) > MAX_LOG_TILT - log_tilt
            parts = np.vstack([parts, np.column_stack([z, log_base + log_tilt])[is_kept]])
        return self.base.affine.to_points(parts[:count, :-1]), parts[:count, -1]


class TiltedSampler(Sampler):
    """`evaluate` maps points to their log densities and to the `size` values that a draw records."""

    name = "independence Metropolis"
    evaluation_cost = 1.0

    def __init__(
        self,
        proposal: TiltedProposal,
        evaluate: Callable[[Array], tuple[Array, Array]],
        rng: np.random.Generator,
        max_thin: int,
    ) -> None:
        self.proposal, self.evaluate, self.rng, self.max_thin = proposal, evaluate, rng, max_thin
        self.log_weight, self.values = (each[:, 0] for each in self._draw_proposals(1))
        self._run_steps(BURN_IN)

    def _draw_proposals(self, count: int) -> tuple[Array, Array]:
        points, log_proposal = self.proposal.draw_points(self.rng, CHAIN_COUNT * count)
        log_density, values = self.evaluate(points)
        log_weight = np.fmax(log_density - log_proposal, -np.inf)
        return log_weight.reshape(CHAIN_COUNT, count), values.reshape(CHAIN_COUNT, count, -1)

    def _run_steps(self, count: int) -> Array:
        pairs = zip((self.log_weight, self.values), self._draw_proposals(count), strict=True)
        log_weight, values = (np.concatenate([current[:, None], new], axis=1) for current, new in pairs)
        states, chains = (
            select_states(self.rng, log_weight, np.zeros(log_weight.shape)),
            np.arange(CHAIN_COUNT),
        )
        self.accepted_count += count_accepted(states)
        self.proposed_count += states.size
        self.log_weight, self.values = log_weight[chains, states[:, -1]], values[chains, states[:, -1]]
        return values[chains[:, None], states]

    def run_chains(self, length: int, thin: int) -> Array:
        batches = split_range(length, max(MAX_BATCH_ELEMENTS // (thin * self.values.size), 1))
        counts = (thin * (batch.stop - batch.start) for batch in progress.track_steps(batches))
        return np.concatenate([self._run_steps(count)[:, thin - 1 :: thin] for count in counts], axis=1)
