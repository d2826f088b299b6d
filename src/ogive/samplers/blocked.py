"""Metropolis within Gibbs on two blocks: a few hyperparameters, and many standardised variables z.

Given the hyperparameters, z is nearly standard normal, so the blocks are nearly independent. A move of the
hyperparameters with z fixed carries the effects along, as in Knorr-Held and Rue (2002), "On block updating in
Markov random field models for disease mapping". Only that move needs a factorisation. Trajectories in z have
the order of Casas, Sanz-Serna and Shaw (2022), "Split Hamiltonian Monte Carlo revisited".
"""

import math
from abc import ABC, abstractmethod
from dataclasses import astuple, dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from ogive import progress
from ogive.numerics import Array
from ogive.numerics.newton import expand_by_finite_differences, maximize_by_newton
from ogive.numerics.simd import LANE_COUNT
from ogive.numerics.threads import map_parallel, split_range
from ogive.numerics.vectors import add_scaled_rows
from ogive.samplers.adaptation import StepSize
from ogive.samplers.base import CHAIN_COUNT, AffineTransform, RunStatistics, Sampler, compute_thinned_indices
from ogive.samplers.collapsed.sampler import MAX_EFFECT_ELEMENTS, compute_effect_stride
from ogive.samplers.gaussian_mixture import GaussianMixture

STEPS_PER_MOVE = 4  # the unit of `thin`, so that a draw can take a fractional number of moves
MAX_THINNED_TIME = 3.2  # of kept draws. The ESS target allows 4, for the least of many noisy estimates
MAX_CENTRING_COUNT = 12  # rounds of refitting; 100,000 rows take about three
MAX_REFIT_CHAIN_COUNT = 16  # of a batch. The noise of 32 draws adds 3% to the approximation's error
WINDOW_LENGTHS = (
    8,
    12,
    20,
    32,
    64,
)  # transitions between refits of the proposal, until the last is long enough:
MIN_WINDOW_TIMES = 3.0  # this many autocorrelation times
MIN_WINDOW_POINT_COUNT = 300  # of that window, so that few chains do not fit the proposal to their drift
MAX_COMPONENT_COUNT, POINTS_PER_COORDINATE = 6, 100  # of each component of the proposal
JUMP_DF = 8.0  # so that the tails of the components cover the gaps between them
DEFENSIVE_FRACTION, DEFENSIVE_SCALE = 0.15, 3.5  # of the stretched components; enough for an exponential tail
MIN_SKEWED_SD, MIN_BREADTH = 0.3, 0.2  # below that sd the components are fewer, by at most this factor
MIN_VARIANCE = 1e-6  # relative to Laplace's approximation, so that no component is singular
MIN_LOCAL_FRACTION, MAX_LOCAL_FRACTION = 0.08, 0.5  # of the hyperparameters' moves, which are a random walk
LOCAL_SCALES = 0.15, 2.5  # in sds over the root of the dimension. Given z, a tail can be much narrower
TARGET_ACCEPTANCE_RATE = 0.8  # of trajectories
STEP_FACTORS = np.array((1,) * 14 + (1 / 2, 1 / 5))  # the small ones enter stiff regions
MAX_STEP_COUNT = 64  # bounds the time of a fit that cannot converge
DIVERGENCE_THRESHOLD, MAX_DIVERGENCE_RATE = 1000.0, 0.0025  # despite the smallest factor; as for the mixture


class Values(NamedTuple):
    """What each chain's z represents."""

    log_density: Array
    parameters: Array  # all but the effects
    effects: Array


class Conditional(ABC):
    """The joint log density as a function of z, at each chain's hyperparameters."""

    @abstractmethod
    def compute_values(self, z: Array) -> Values: ...

    @abstractmethod
    def compute_gradient(self, z: Array) -> Array: ...

    @abstractmethod
    def copy_chains(self, source: Self, mask: np.ndarray) -> None:
        """Take the hyperparameters of `source` for the chains in `mask`."""


class BlockedTarget(ABC):
    """Arrays have a row for each chain, and a multiple of `LANE_COUNT` rows."""

    @property
    @abstractmethod
    def is_normal(self) -> bool:
        """Whether z is standard normal, whatever the hyperparameters. It then needs no trajectories."""

    @abstractmethod
    def condition_on(self, hypers: Array) -> Conditional: ...

    @abstractmethod
    def refit_approximation(self, values: Values) -> Self:
        """Return a target whose z is nearer to standard normal, given these posterior draws."""

    @abstractmethod
    def standardise_values(self, values: Values) -> Array:
        """Return the z of `values`."""

    @abstractmethod
    def select_monitored(self, effects: Array) -> Array: ...

    @abstractmethod
    def report_effects(self, values: Values) -> list[Array]:
        """Return the effects to store, as arrays whose last axis indexes the chains."""


@dataclass
class _Counts:
    moves: int = 0  # of the hyperparameters
    accepted_moves: int = 0
    trajectories: int = 0
    accepted_trajectories: int = 0
    steps: int = 0
    divergences: int = 0


@dataclass
class _Batch:
    """Chains that one thread advances together. `position` is their standardised hyperparameters."""

    rng: np.random.Generator
    position: Array
    z: Array
    conditional: Conditional
    values: Values
    counts: _Counts = field(default_factory=_Counts)
    is_trajectory_due: bool = False

    def accept_moves(self, z: Array, values: Values, losses: Array) -> np.ndarray:
        """`losses` are negative log acceptance ratios. Return a mask of the accepted moves."""
        accepted = (losses < self.rng.standard_exponential(len(losses))) & np.isfinite(values.log_density)
        for old, new in zip((self.z, *self.values), (z, *values), strict=True):
            if new is not old:
                new[~accepted] = old[~accepted]
        self.z, self.values = z, values
        return accepted


class BlockedSampler(Sampler):
    """A draw holds the parameters, and then the monitored effects. The constructor runs the warm-up.

    `affine` approximates the hyperparameters. Each of `starts` is a batch's hyperparameters and z.
    """

    name = "blocked Metropolis within Gibbs"
    max_thin = 128 * STEPS_PER_MOVE

    def __init__(
        self,
        target: BlockedTarget,
        affine: AffineTransform,
        starts: list[tuple[Array, Array]],
        rng: np.random.Generator,
        max_effect_numbers: int = MAX_EFFECT_ELEMENTS,
    ) -> None:
        self.target, self.rng, self.max_effect_numbers = target, rng, max_effect_numbers
        sds = np.linalg.norm(affine.covariance_root, axis=0)
        self.affine = AffineTransform(affine.centre, np.diag(sds))  # a tail follows one hyperparameter's axis
        self.step_size, self.local_fraction = StepSize(0.6, TARGET_ACCEPTANCE_RATE), MAX_LOCAL_FRACTION
        self.batches = [
            self._build_batch(stream, self.affine.to_standard(hypers), z)
            for stream, (hypers, z) in zip(rng.spawn(len(starts)), starts, strict=True)
        ]
        self.chain_count, size = sum(len(z) for _, z in starts), affine.dense_count
        root = np.linalg.qr(affine.covariance_root / sds, mode="r").T
        self.mixture = GaussianMixture(
            np.ones(1), np.zeros((1, size)), (root * np.sign(root.diagonal()))[None]
        )
        self.is_retuned = False
        self._run_warmup()

    @property
    def statistics(self) -> RunStatistics:
        counts = self._sum_counts()
        dynamics = (self.step_size.size, counts.divergences) if counts.trajectories else (None, None)
        return RunStatistics(counts.accepted_moves / counts.moves, *dynamics)

    @property
    def harmful_divergences(self) -> int:
        counts = self._sum_counts()
        return counts.divergences * (counts.divergences > MAX_DIVERGENCE_RATE * counts.trajectories)

    @property
    def evaluation_cost(self) -> float:
        counts = self._sum_counts()
        return (1 + 2 * counts.steps / (counts.moves + counts.trajectories)) / STEPS_PER_MOVE

    def run_chains(self, length: int, thin: int) -> Array:
        values, draw_count = self.batches[0].values, length * CHAIN_COUNT
        self.stride = compute_effect_stride(draw_count, values.effects.shape[1], self.max_effect_numbers)
        slots = math.ceil(draw_count / (self.chain_count * self.stride))
        self.draws = np.empty((self.chain_count, slots * self.stride, self._build_draws(values).shape[1]))
        self.effects: list[Array] = []  # which frees those of any earlier run first
        for effects in self.target.report_effects(values):
            self.effects.append(np.empty((*effects.shape[:-1], self.chain_count, slots)))
        return self._fill_draws(0, length, thin)

    def extend_run(self, draws: Array, thin: int, new_thin: int) -> Array:
        slots = compute_thinned_indices(slot_count := self.draws.shape[1] // self.stride, thin, new_thin)
        gaps = np.diff(slots, append=slot_count)
        indices = (self.stride * slots[:, None] + np.outer(gaps, range(self.stride))).ravel()
        self.draws[:, : len(indices)] = self.draws[:, indices]
        for effects in self.effects:
            for chunk in split_range(len(effects), 30_000 // max(effects[0].size, 1)):  # it fits in the cache
                effects[chunk, ..., : len(slots)] = effects[chunk][..., slots]
        return self._fill_draws(len(indices), draws.shape[1], new_thin)

    def get_effects(self, length: int) -> list[Array]:
        """Return the target's reported effects for every `stride`th draw of the last run."""
        count, results = length // self.stride, []
        for effects in self.effects:
            *shape, _, slots = effects.shape
            by_chain = effects.reshape(*shape, CHAIN_COUNT, self.chain_count // CHAIN_COUNT * slots)
            results.append(by_chain[..., :count].reshape(*shape, CHAIN_COUNT * count))
        return results

    def retune_proposals(self, draws: Array) -> bool:
        """Chains stick where z is far from normal, which needs shorter steps and more local moves."""
        if self.is_retuned:
            return False
        self.is_retuned = True
        self.step_size.reduce_step_size()
        self._run_windows(WINDOW_LENGTHS[-2:])
        self.local_fraction = MAX_LOCAL_FRACTION
        return True

    def _sum_counts(self) -> _Counts:
        return _Counts(*map(sum, zip(*(astuple(batch.counts) for batch in self.batches), strict=True)))

    def _build_batch(self, rng: np.random.Generator, position: Array, z: Array) -> _Batch:
        conditional = self.target.condition_on(self.affine.to_points(position))
        values = conditional.compute_values(z)
        np.fmax(values.log_density, -np.inf, out=values.log_density)
        return _Batch(rng, position, z, conditional, values)

    def _build_draws(self, values: Values) -> Array:
        return np.hstack([values.parameters, self.target.select_monitored(values.effects)])

    def _fill_draws(self, first: int, length: int, thin: int) -> Array:
        def fill_part(part: slice, index: int) -> None:
            batch = self.batches[index]
            chains = slice(index * len(batch.z), (index + 1) * len(batch.z))
            for draw in range(first + part.start, first + part.stop):
                for _ in range((draw + 1) * thin // STEPS_PER_MOVE - draw * thin // STEPS_PER_MOVE):
                    self._run_next_move(batch)
                self.draws[chains, draw] = self._build_draws(batch.values)
                if not draw % self.stride:
                    for out, new in zip(self.effects, self.target.report_effects(batch.values), strict=True):
                        out[..., chains, draw // self.stride] = new

        for part in progress.track_steps(
            split_range(self.draws.shape[1] - first, 4 * STEPS_PER_MOVE // thin)
        ):
            map_parallel(partial(fill_part, part), range(len(self.batches)))
        return self.draws.reshape(CHAIN_COUNT, -1, self.draws.shape[2])[:, :length]

    def _run_warmup(self) -> None:
        for count in range(0 if self.target.is_normal else MAX_CENTRING_COUNT):
            if not self._centre_chains() and count:
                break
        self._run_windows(WINDOW_LENGTHS)

    def _centre_chains(self) -> bool:
        """Refit the target, and shift the hyperparameters to the maximum of their mean log density given z.

        Laplace's approximation can be biased by many sds, which random moves would be slow to cover.
        Return whether the chains moved significantly.
        """

        def draw_values(batch: _Batch) -> Values:
            # Far from equilibrium, energy errors grow with the dimension.
            self._run_trajectory(batch, math.sqrt(batch.z.shape[1]))
            return Values(*(each[:MAX_REFIT_CHAIN_COUNT] for each in batch.values))

        draws = [values for _ in range(2) for values in map_parallel(draw_values, self.batches)]
        self.target = target = self.target.refit_approximation(
            Values(*map(np.concatenate, zip(*draws, strict=True)))
        )
        all_z = map_parallel(lambda batch: target.standardise_values(batch.values), self.batches)
        position, z, size = (
            self.batches[0].position[:LANE_COUNT],
            all_z[0][:LANE_COUNT],
            self.affine.dense_count,
        )

        def evaluate_shift(shift: Array) -> float:
            return (
                target.condition_on(self.affine.to_points(position + shift))
                .compute_values(z)
                .log_density.mean()
            )

        expand = partial(
            expand_by_finite_differences,
            lambda shifts: np.array(map_parallel(evaluate_shift, list(shifts))),
            steps=np.full(size, 0.3),
        )
        peak = maximize_by_newton(expand, np.zeros(size), tolerance=4.0 * size)
        has_moved = bool(peak and (peak.origin.any() or peak.squared_decrement > size))
        shift = peak.target if peak and has_moved else np.zeros(size)
        self.batches = [
            self._build_batch(batch.rng, batch.position + shift, z)
            for batch, z in zip(self.batches, all_z, strict=True)
        ]
        self.mixture = replace(self.mixture, means=self.mixture.means + shift)
        return has_moved

    def _run_windows(self, lengths: tuple[int, ...]) -> None:
        """Adapt the step size. After each window, fit the proposal to the last two, and set `thin`."""
        windows: list[Array] = []
        for length in progress.track_steps(lengths):
            positions, step_sizes = [], []
            for _ in range(length):
                self.step_size.adapt_size(np.concatenate(map_parallel(self._run_transition, self.batches)))
                positions.append(np.concatenate([batch.position for batch in self.batches]))
                step_sizes.append(self.step_size.size)
            # The size oscillates where one step fewer would cover a trajectory.
            self.step_size.size = float(np.median(step_sizes[length // 3 :]))
            windows.append(window := np.array(positions))
            self._fit_proposal(np.concatenate(windows[-2:]).reshape(-1, window.shape[2]))
            counts = self._sum_counts()
            for batch in self.batches:
                batch.counts = _Counts()
            rate = counts.accepted_moves / counts.moves
            self.local_fraction = max(MAX_LOCAL_FRACTION - rate, MIN_LOCAL_FRACTION)
            time: float = np.mean(length * window.mean(axis=0).var(axis=0) / window.var(axis=(0, 1)))
            if (
                length * self.chain_count >= MIN_WINDOW_POINT_COUNT
                and len(windows) > 1
                and MIN_WINDOW_TIMES * time < length
            ):
                break
        # A run that is too short is extended at no loss, so the estimate is lowered by its standard error.
        time = np.fmax(time * (1 - math.sqrt(2 / self.chain_count)), 2 / max(rate, 1 / length) - 1)
        if counts.trajectories:  # each transition is two moves
            time = 2 * max(time, 2 * counts.trajectories / max(counts.accepted_trajectories, 1) - 1)
        self.thin = math.ceil(STEPS_PER_MOVE * np.clip(time / MAX_THINNED_TIME, 1, length))

    def _fit_proposal(self, points: Array) -> None:
        """Add two components that are stretched along each coordinate, for tails that the warm-up seldom saw.

        The other coordinates follow it in one, as on a ridge, and not in the other, as for an sd near zero.
        """
        size, centre = points.shape[1], points.mean(axis=0)
        covariance = (points - centre).T @ (points - centre) / len(points) + MIN_VARIANCE * np.eye(size)
        sds = np.sqrt(covariance.diagonal())
        # The narrower a posterior is in its logs and logits, the nearer it is to normal.
        breadth = np.clip((sds @ self.affine.covariance_root).max() / MIN_SKEWED_SD, MIN_BREADTH, 1)
        count = min(int(breadth * len(points) / (POINTS_PER_COORDINATE * size)) + 1, MAX_COMPONENT_COUNT)
        fitted, fraction = GaussianMixture.from_sample(points, count, self.rng), breadth * DEFENSIVE_FRACTION
        axes = DEFENSIVE_SCALE * np.vstack([np.diag(sds), covariance / sds[:, None]])
        self.mixture = GaussianMixture(
            np.append((1 - fraction) * fitted.weights, np.full(len(axes), fraction / len(axes))),
            np.vstack([fitted.means, np.tile(centre, (len(axes), 1))]),
            np.vstack([fitted.roots, np.linalg.cholesky(covariance + axes[:, :, None] * axes[:, None])]),
        )

    def _run_transition(self, batch: _Batch) -> Array:
        """Move both blocks. Return the energy errors of any trajectories with full steps."""
        self._move_hypers(batch)
        return np.empty(0) if self.target.is_normal else self._run_trajectory(batch)

    def _run_next_move(self, batch: _Batch) -> None:
        (self._run_trajectory if batch.is_trajectory_due else self._move_hypers)(batch)
        batch.is_trajectory_due = not (batch.is_trajectory_due or self.target.is_normal)

    def _propose_hypers(self, position: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return jumps, or steps shaped by a nearby component; and minus their log Hastings ratios."""
        mixture, (count, size) = self.mixture, position.shape
        proposals, is_local = (
            mixture.draw_t_points(count, JUMP_DF, rng),
            rng.random(count) < self.local_fraction,
        )
        labels = mixture.draw_labels(position, rng)
        noise = rng.standard_normal(position.shape) * np.exp(
            rng.uniform(*np.log(LOCAL_SCALES), size=(count, 1))
        )
        proposals[is_local] = (position + np.matvec(mixture.roots[labels], noise) / math.sqrt(size))[is_local]
        both = np.vstack([proposals, position])
        after, before = mixture.compute_t_log_density(both, JUMP_DF).reshape(2, count)
        reverse, forward = (
            mixture.compute_responsibilities(both).reshape(-1, 2, count)[labels, :, range(count)].T
        )
        return proposals, np.where(is_local, np.log(forward / reverse), after - before)

    def _move_hypers(self, batch: _Batch) -> None:
        rng, old_z = batch.rng, batch.z
        position, losses = self._propose_hypers(batch.position, rng)
        losses, z, count = losses + batch.values.log_density, old_z, len(old_z)
        if self.target.is_normal:
            z = rng.standard_normal(z.shape)
            losses += (np.vecdot(old_z, old_z) - np.vecdot(z, z)) / 2
        conditional = self.target.condition_on(self.affine.to_points(position))
        values = conditional.compute_values(z)
        accepted = batch.accept_moves(z, values, losses - values.log_density)
        batch.position = np.where(accepted[:, None], position, batch.position)
        batch.counts.moves += count
        batch.counts.accepted_moves += int(accepted.sum())
        if not self.target.is_normal:
            batch.conditional.copy_chains(conditional, accepted)

    def _run_trajectory(self, batch: _Batch, tolerance: float = 0.0) -> Array:
        """Alternate rotations, each of three shears, with impulses from the rest of the log density."""
        rng, z = batch.rng, batch.z.copy()
        # A quarter period makes a Gaussian's draws independent, and jitter avoids resonance.
        time, factors = math.pi / 2 * rng.uniform(0.8, 1.2), rng.choice(STEP_FACTORS, len(z))
        step_count = min(math.ceil(time / self.step_size.size), MAX_STEP_COUNT)
        step = factors * min(time / step_count, self.step_size.size)
        momentum, shear = rng.standard_normal(z.shape), np.zeros(len(z))
        energy = np.vecdot(momentum, momentum) / 2 - batch.values.log_density
        for index in range(step_count + 1):
            angle = step / 2 if index in (0, step_count) else step
            if index:
                add_scaled_rows(momentum, step, batch.conditional.compute_gradient(z))
            add_scaled_rows(momentum, step * bool(index) - shear - (shear := np.tan(angle / 2)), z)
            add_scaled_rows(z, np.sin(angle), momentum)
        add_scaled_rows(momentum, -shear, z)
        values = batch.conditional.compute_values(z)
        error = np.vecdot(momentum, momentum) / 2 - values.log_density - energy
        accepted, counts = batch.accept_moves(z, values, error - tolerance), batch.counts
        has_diverged = ~(error < DIVERGENCE_THRESHOLD) & (factors == STEP_FACTORS[-1])
        counts.trajectories, counts.steps = counts.trajectories + len(z), counts.steps + len(z) * step_count
        counts.accepted_trajectories += int(accepted.sum())
        counts.divergences += int(has_diverged.sum())
        return error[factors == 1]
