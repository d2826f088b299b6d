"""The pilot sample that evaluates and refits the independence sampler's proposal."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ogive.numerics import Array, compute_squared_norms
from ogive.numerics.pareto import MAX_RELIABLE_PARETO_K, compute_tail_length, smooth_tails
from ogive.samplers.base import AffineTransform, Target
from ogive.samplers.proposal import Proposal, ProposalBatch

# The costs below are in evaluations per effective draw, on ten real data sets.
MAX_REFIT_DIMENSION = 15  # above this, refits converge slowly and efficiency is overestimated
MIN_SKEW_GAIN = 1.25  # skewing doubles the evaluations, which are only a part of a fit's time
MIN_CHEAP_SKEW_GAIN = 1.1  # with cheap evaluations, selection within pairs still takes a tenth of the time
MAX_REFITS = 4  # with one, the worst case costs 4.6 times as much
TARGET_STEPS_PER_DRAW = 1.2  # stopping at 1.5 costs 9% more
MIN_REFIT_GAIN = 1.3  # a refit that gains less is the last; continuing costs 4% more
MIN_ESS = 20  # below this, the weights are too noisy to evaluate or refit a proposal
MAX_EMPHASIS = 4.0  # of a distant point; without emphasis, the worst case costs 3.5 times as much
PROBE_COUNT, PROBE_WIDTHS = 900, (1.5, 2.5, 4.0)  # draws, and their widths relative to the proposal's
# A run of 10,000 steps proposes so much mass, at such a weight, less than once. It would shift a 97.5% point.
MAX_MISSED_MASS, MAX_RELATIVE_WEIGHT = 0.003, 50.0
MIN_VARIANCE = 0.25  # relative to the previous transform, so that noise cannot make a refit singular


@dataclass(frozen=True)
class Pilot:
    """A batch of antithetic pairs from the `trial` proposal, with statistics of their importance weights."""

    target: Target
    trial: Proposal
    pairs: ProposalBatch

    @classmethod
    def from_proposal(cls, target: Target, proposal: Proposal, rng: np.random.Generator) -> Pilot:
        # Half as many cost 7% more, and twice as many 11%
        count = min(250 + 10 * proposal.affine.dense_count, 600)
        return cls(
            target,
            proposal,
            proposal.compute_weights(target, proposal.draw_points(rng, count), mirrored=True),
        )

    @classmethod
    def from_affine(cls, target: Target, affine: AffineTransform, rng: np.random.Generator) -> Pilot:
        proposal = Proposal(affine, _compute_max_df(affine.dense_count), target.describe_geometry(affine))
        return cls.from_proposal(target, proposal, rng)

    def tune_proposal(self, rng: np.random.Generator, acceptable_steps: float = 0) -> Pilot:
        """Refit the proposal until it stops improving, or needs under `acceptable_steps` per draw."""
        pilot, affine = self, self.trial.affine
        for _ in range(MAX_REFITS if self.trial.geometry.dimension <= MAX_REFIT_DIMENSION else 1):
            if (
                pilot.ess < MIN_ESS / 2 + affine.dense_count / 4
                or pilot.steps_per_draw < TARGET_STEPS_PER_DRAW
            ):
                break
            previous, pilot = pilot, self.from_proposal(self.target, pilot.refit_proposal(), rng)
            if pilot.steps_per_draw < acceptable_steps:
                break
            if previous.steps_per_draw < MIN_REFIT_GAIN * pilot.steps_per_draw and pilot.steps_per_draw < 3:
                break
        return pilot

    @cached_property
    def weights(self) -> Array:
        weights = np.exp(self.pairs.log_weight - self.pairs.log_weight.max())
        return weights / weights.sum()

    @property
    def ess(self) -> float:
        ess = float(1 / (self.weights @ self.weights))
        return 0.0 if math.isnan(ess) else ess

    @cached_property
    def _autocorrelation_times(self) -> tuple[float, float]:
        # Distant points get more weight: repeated rejections there reduce the tail ESS.
        radii = (
            compute_squared_norms(self.pairs.standardised[:, : self.trial.affine.dense_count])
            / self.trial.affine.dense_count
        )
        emphasis, pair_weights = np.minimum(radii, MAX_EMPHASIS) ** 2, self.weights.reshape(2, -1).sum(axis=0)
        return estimate_steps(self.weights, emphasis), estimate_steps(
            pair_weights, emphasis[: len(pair_weights)]
        )

    @cached_property
    def proposal(self) -> Proposal:
        gain = MIN_CHEAP_SKEW_GAIN if self.trial.geometry.is_cheap else MIN_SKEW_GAIN
        return replace(
            self.trial, is_skewed=self._autocorrelation_times[0] > gain * self._autocorrelation_times[1]
        )

    @property
    def steps_per_draw(self) -> float:
        """Infinite if the weights are unreliable."""
        return self._autocorrelation_times[self.proposal.is_skewed]

    def has_missed_tail(self, rng: np.random.Generator) -> bool:
        """Whether wider draws find mass that the proposal reaches too seldom for a run to show it."""
        trial, size = self.trial, self.trial.affine.dense_count
        z = trial.draw_points(rng, PROBE_COUNT // 2)
        z[:, :size] *= np.resize(PROBE_WIDTHS, (len(z), 1))
        probes = trial.compute_weights(self.target, z, mirrored=True)
        leading, widths = probes.standardised[:, :size], np.array(PROBE_WIDTHS)[:, None]
        log_probe = np.logaddexp.reduce(trial.compute_t_log_density(leading, trial.df, widths)) - np.log(
            len(widths)
        )
        log_mean_weight = np.logaddexp.reduce(self.pairs.log_weight) - np.log(len(self.weights))
        log_weights = probes.log_weight - log_mean_weight
        log_masses = log_weights + trial.compute_t_log_density(leading, trial.df) - log_probe
        missed = np.exp(log_masses[log_weights > np.log(MAX_RELATIVE_WEIGHT)]).sum() / PROBE_COUNT
        return bool(missed > MAX_MISSED_MASS)

    def refit_proposal(self) -> Proposal:
        """Return the proposal moved toward the weighted moments, with shrinkage for their noise."""
        affine, count = self.trial.affine, len(self.weights) // 2
        z, (first, second) = self.pairs.standardised[:count], self.weights.reshape(2, -1)
        leading = z[:, : affine.dense_count]
        shift = _shrink_estimate((first - second) @ z, (first - second) ** 2 @ compute_squared_norms(z))
        # Subtracting the unweighted moments, whose expectation is known, removes most of the noise.
        excess = first + second - 1 / count
        change = (leading.T * excess) @ leading - np.outer(
            shift[: affine.dense_count], shift[: affine.dense_count]
        )
        variances = _shrink_estimate(
            change.diagonal().copy(), excess**2 @ compute_squared_norms(leading**2 - 1)
        )
        np.fill_diagonal(change, 0)
        change = _shrink_estimate(
            change, excess**2 @ (compute_squared_norms(leading) ** 2 - compute_squared_norms(leading**2))
        )
        values, vectors = np.linalg.eigh(self.trial.covariance + change + np.diag(variances))
        root = (vectors * np.sqrt(np.maximum(values, MIN_VARIANCE))).T
        z = (self.pairs.standardised - shift)[:, : affine.dense_count] @ np.linalg.inv(root)
        log_old = self.trial.compute_log_density(self.pairs.standardised[:, : affine.dense_count])

        refitted = replace(self.trial, affine=affine.compose_with(shift, root))
        # The heavier its tails, the more of a t's variance lies in them, so it is widened, which saves 7%.
        dfs = 3 * (_compute_max_df(affine.dense_count) / 3) ** np.array([[0], [0.25], [0.5], [0.75], [1]])
        widths = 1 + np.array([[1], [0.8], [0.5], [0.3], [0.1]]) / (3 + affine.dense_count)
        log_new = refitted.compute_t_log_density(z, dfs, widths)
        best = (np.exp(log_old - log_new) @ self.weights**2).argmin()  # minimises the variance of the weights
        return replace(
            refitted, affine=affine.compose_with(shift, root * widths[best]), df=float(dfs[best, 0])
        )


def estimate_steps(weights: Array, emphasis: Array) -> float:
    """Return the autocorrelation time implied by each point's acceptance rate. `weights` sum to one."""
    order, count = weights.argsort(), len(weights)
    ordered = weights[order]
    if not weights @ weights < 1 / MIN_ESS:
        return math.inf
    # Weights within 12 times their mean cannot cause long runs of rejections, whatever their tail.
    if (
        ordered[-1] * count > 12
        and smooth_tails(ordered[None, -compute_tail_length(count) - 1 :].copy())[0] > MAX_RELIABLE_PARETO_K
    ):
        return math.inf
    acceptance = (ordered.cumsum() / np.maximum(ordered, 1e-300) + np.arange(count - 1, -1, -1)) / count
    times, emphasised = 2 / np.maximum(acceptance, 1 / count) - 1, ordered * emphasis[order]
    return float(max(ordered @ times, emphasised @ times / emphasised.sum()))


def _compute_max_df(dimension: int) -> float:
    """Return degrees of freedom that are efficient for a Gaussian target, but give heavier tails.

    A fixed 10 costs 27% more, and four times as many 11% more.
    """
    return 5.0 * dimension + 10


def _shrink_estimate(estimate: Array, noise: Array) -> Array:
    """Apply James-Stein shrinkage. `noise` is the sum of the variances of the entries of `estimate`."""
    return estimate * np.maximum(1 - noise / ((estimate**2).sum() + 1e-300), 0)
