"""Hamiltonian Monte Carlo that reflects at the limits, alternating with Metropolis updates of any scales.

Given the scales, every limit is linear in theta and the effects, so trajectories use those coordinates.
"""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, null_space

from ogive import progress
from ogive.inference.bounded.interior import build_polytope
from ogive.model.layout import Parameters
from ogive.model.likelihood import Likelihood, compute_row_derivatives
from ogive.model.model import Model
from ogive.numerics import Array, Integers
from ogive.numerics.newton import compute_inverse_root
from ogive.samplers.adaptation import StepSize
from ogive.samplers.base import CHAIN_COUNT, RunStatistics, Sampler
from ogive.samplers.hamiltonian import PARALLEL_CHAIN_COUNT
from ogive.terms import GaussianTerm

STAGE_LENGTH = 10  # transitions between fits of the metric
STAGE_COUNT, STAGE_COUNT_WITH_TERMS = 6, 12
FIXED_SCALE_STAGES = 2  # the effects start at zero, where an update would collapse their sd
TRAJECTORY_TIME = 1.8  # before jitter; a quarter period of a standard normal is 1.57
MAX_STEP_COUNT = 40  # bounds the cost of a transition under a poor metric
# The gradient grows without bound toward a limit at which the density vanishes, and only short steps leave.
SHORT_STEP_PROBABILITY, SHORT_STEP_FACTOR = 0.05, 0.15
MAX_REFLECTING_DISTANCE = 8.0  # sds. A trajectory that ends beyond a more distant limit is rejected
SCORE_FRACTION = 0.1  # of a row's squared gradient, added to its curvature, which can be zero
SCALE_SPACING = 0.5  # between the unconstrained scales that have a metric, so an sd is within 30%
MAX_CACHED_ELEMENTS = 50_000_000  # in those metrics: 400 MB
JUMP_WIDTH = 3.0  # standard errors. If the likelihood is much further away, only one mode has mass
SCALE_UPDATE_COUNT = 2  # of each kind, for each scale in a transition


class _Metric(NamedTuple):
    mass: Array
    root: Array  # of `covariance`
    covariance: Array  # the inverse of `mass`, within the directions that no constant prior fixes


class Jump(NamedTuple):
    """The coefficient `row @ position`, whose heavy-tailed prior can add a mode at its `centre`."""

    row: Array
    direction: Array  # raises the coefficient by 1, and the others by their regression on it
    centre: float
    widths: Array  # of the prior, and of a proposal that covers the likelihood


class ReflectiveSampler(Sampler):
    """A point is the unconstrained theta, the scales and the effects."""

    name = "reflective Hamiltonian Monte Carlo"
    max_thin = 40

    def __init__(self, model: Model, likelihood: Likelihood, start: Array, rng: np.random.Generator) -> None:
        """`start` is a valid unconstrained theta."""
        self.model, self.rng, self.size = model, rng, model.prior.size
        self.rows = likelihood.collect_rows()
        self.likelihood = Likelihood.from_rows(model.family, self.rows)
        self.polytope = build_polytope(model, self.rows)
        theta, self.scales, effects = (
            np.repeat(each, PARALLEL_CHAIN_COUNT, axis=0) for each in model.build_initial_values(start)
        )
        self.positions = np.hstack([model.prior.constrain_theta(theta), effects])
        # Its columns span the moves that leave the coefficients with constant priors unchanged.
        fixed_rows = model.prior.non_normal_rows[model.prior.coefficients.constant_mask]
        self.free_basis = (
            block_diag(null_space(fixed_rows), np.eye(effects.shape[1])) if len(fixed_rows) else None
        )
        self.step = StepSize(0.3, 0.75)
        self.scale_steps = np.full((self.scales.shape[1], 2), 0.5)  # for fixed and for rescaled effects
        self.near_indices: Integers = np.empty(0, int)
        self.impulses, self.elapsed_time = np.empty(0), 1.0
        self.thin = 2 if model.terms else 1
        stage_count = STAGE_COUNT_WITH_TERMS if model.terms else STAGE_COUNT
        for stage in progress.track_steps(range(stage_count)):
            if stage < stage_count - 1:  # the last one only adapts the steps
                self._fit_metric()
            for _ in range(STAGE_LENGTH):
                self.step.adapt_size(self._move_positions())
                self._jump_between_modes()
                if stage >= FIXED_SCALE_STAGES:
                    self._move_scales(is_tuning=True)
        self.accepted_count = self.proposed_count = 0

    @property
    def statistics(self) -> RunStatistics:
        return super().statistics._replace(step_size=self.step.size)

    @property
    def evaluation_cost(self) -> float:
        return 2 * self._step_count + SCALE_UPDATE_COUNT * self.scales.shape[1]

    def to_parameters(self, points: Array) -> Parameters:
        return Parameters(*np.hsplit(points, [self.size, self.size + self.scales.shape[1]]))

    def run_chains(self, length: int, thin: int) -> Array:
        draws = []
        for _ in progress.track_steps(range(-(-length * CHAIN_COUNT // PARALLEL_CHAIN_COUNT))):
            for _ in range(thin):
                self._move_positions()
                self._jump_between_modes()
                self._move_scales(is_tuning=False)
            theta, effects = np.hsplit(self.positions, [self.size])
            draws.append(np.hstack([self.model.prior.unconstrain_theta(theta), self.scales, effects]))
        return np.stack(draws, axis=1).reshape(CHAIN_COUNT, -1, draws[0].shape[1])[:, :length]

    @property
    def _step_count(self) -> int:
        return min(round(TRAJECTORY_TIME / self.step.size), MAX_STEP_COUNT)

    def _fit_metric(self) -> None:
        """Sum the curvatures of the rows and priors, and a stand-in for each limit.

        A limit's impulse per unit time is the density of its slack at zero. Divided by the mean slack, that
        is the precision of an exponential distribution. Limits that nearly coincide share the impulse.
        """
        prior, rows, centre = self.model.prior, self.rows, self.positions.mean(axis=0)
        eta = rows.compute_eta(centre[None, : self.size], centre[None, self.size :])
        derivatives = compute_row_derivatives(self.model.family, rows, eta, np.empty((1, 0)))
        slacks = self.polytope.compute_slacks(centre)
        weights = np.zeros(len(slacks))
        scores = derivatives.gradient[0, 0] ** 2 / rows.weight
        weights[: len(rows.y)] = derivatives.curvature[0] + SCORE_FRACTION * scores
        weights[self.near_indices] += self.impulses / self.elapsed_time / slacks[self.near_indices]
        matrix = self.polytope.matrix
        precision = (matrix.T @ (matrix * np.nan_to_num(weights)[:, None])).toarray()
        pairs = zip(prior.non_normal_priors, prior.non_normal_rows @ centre[: self.size], strict=True)
        precisions = np.array([each.estimate_precision(np.array([x]))[0] for each, x in pairs])
        precision[: self.size, : self.size] += prior.compute_canonical_form(precisions)[0]
        # A partial function has no reference to the sampler, which can then be freed at once.
        self._get_metric = lru_cache(MAX_CACHED_ELEMENTS // (3 * precision.size))(
            partial(_compute_metric, self.model, precision, self.free_basis)
        )
        root = self._get_metric(tuple(self.scales.max(axis=0))).root
        self.jumps = list(self._generate_jumps(root, precisions))
        sds = np.sqrt(np.mean((matrix @ (self.rng.standard_normal((8, len(root))) @ root).T) ** 2, axis=1))
        self.near_indices = np.flatnonzero(slacks < MAX_REFLECTING_DISTANCE * sds)
        self.near = self.polytope.select_constraints(self.near_indices)
        self.impulses, self.elapsed_time = np.zeros(len(self.near_indices)), 0.0

    def _generate_jumps(self, root: Array, prior_precisions: Array) -> Iterator[Jump]:
        """A prior that is wider than its coefficient's standard error leaves the posterior log-concave."""
        prior = self.model.prior
        rows = np.pad(prior.non_normal_rows, ((0, 0), (0, self.model.layout.effect_count)))
        for each, row, precision in zip(prior.non_normal_priors, rows, prior_precisions, strict=True):
            if each.has_heavy_tail:
                loading = root @ row
                variance = loading @ loading
                if each.width < (error := (1 / variance - precision) ** -0.5) < np.inf:
                    widths = np.array([each.width, JUMP_WIDTH * error])
                    yield Jump(row, loading @ root / variance, each.centre, widths)

    def _jump_between_modes(self) -> None:
        """Propose each such coefficient from an equal mixture of two Cauchy distributions."""
        rng, count = self.rng, PARALLEL_CHAIN_COUNT
        for row, direction, centre, widths in self.jumps:
            weights, before = self._compute_precision_weights(), self.positions @ row - centre
            after = rng.choice(widths, count) * rng.standard_cauchy(count)
            proposals = self.positions + np.outer(after - before, direction)
            current, proposed = (
                self._compute_gradient(positions, weights)[0]
                - np.log((widths / (widths**2 + distances[:, None] ** 2)).sum(axis=1))
                for positions, distances in ((self.positions, before), (proposals, after))
            )
            self._accept_proposals(proposals, current - proposed)

    def _compute_precision_weights(self) -> list[Array]:
        return [x.compute_precision_weights(self.scales[:, x.scale_slice])[0] for x in self.model.terms]

    def _group_by_metric(self) -> list[tuple[Integers, _Metric]]:
        """Return the chains that share each metric, which depends on their rounded scales."""
        chains_by_scales: dict[tuple[float, ...], list[int]] = {}
        for chain, scales in enumerate((np.round(self.scales / SCALE_SPACING) * SCALE_SPACING).tolist()):
            chains_by_scales.setdefault(tuple(scales), []).append(chain)
        return [(np.array(chains), self._get_metric(key)) for key, chains in chains_by_scales.items()]

    def _move_positions(self) -> Array:
        """Run one trajectory for each chain, and return the errors in energy."""
        rng, groups, count = self.rng, self._group_by_metric(), PARALLEL_CHAIN_COUNT
        weights = self._compute_precision_weights()
        is_short = rng.random(count) < SHORT_STEP_PROBABILITY
        steps = self.step.size * np.where(is_short, SHORT_STEP_FACTOR, rng.uniform(0.6, 1.2, count))
        positions, velocities = self.positions.copy(), np.empty(self.positions.shape)
        errors, gradients = self._compute_gradient(positions, weights)
        for chains, metric in groups:
            noise = rng.standard_normal((len(chains), len(metric.root)))
            velocities[chains] = noise @ metric.root
            errors[chains] -= 0.5 * np.vecdot(noise, noise)
        for index in range(self._step_count):
            kicks = (1 if index else 0.5) * steps[:, None] * gradients
            for chains, metric in groups:
                self.near.advance_points(
                    chains, positions, velocities, kicks, steps, metric.covariance, self.impulses
                )
            log_density, gradients = self._compute_gradient(positions, weights)
        errors -= log_density
        for chains, metric in groups:
            final = velocities[chains] + 0.5 * steps[chains, None] * gradients[chains] @ metric.covariance
            errors[chains] += 0.5 * np.vecdot(final, final @ metric.mass)
        self.accepted_count += self._accept_proposals(positions, errors)
        self.proposed_count += count
        self.elapsed_time += self._step_count * steps.sum()
        return errors

    def _accept_proposals(self, positions: Array, losses: Array) -> int:
        """`losses` are negative log acceptance ratios, without the priors' limits. Count the accepted."""
        values, first = positions[:, : self.size] @ self.model.prior.bounded_rows.T, len(self.rows.y)
        is_within = (self.polytope.lower[first:] < values) & (values < self.polytope.upper[first:])
        is_accepted = is_within.all(axis=1) & (losses < self.rng.standard_exponential(len(losses)))
        self.positions[is_accepted] = positions[is_accepted]
        return int(is_accepted.sum())

    def _compute_gradient(self, positions: Array, weights: list[Array]) -> tuple[Array, Array]:
        """Return the log density given the terms' precision `weights`, and its gradient."""
        prior, theta = self.model.prior, positions[:, : self.size]
        effects = positions[:, self.size :].copy()
        data = self.likelihood.evaluate_points(theta, 1, effects)
        residuals = prior.normal_means - theta @ prior.normal_rows.T
        values, derivatives = prior.coefficients.evaluate_priors(theta @ prior.non_normal_rows.T)
        values += data.value - 0.5 * np.vecdot(residuals, residuals)
        by_theta = data.theta + residuals @ prior.normal_rows + derivatives @ prior.non_normal_rows
        for term, precision in zip(self.model.terms, weights, strict=True):
            own = effects[:, term.effect_slice]
            product = term.multiply_precision(precision, _split_groups(term, own)).reshape(own.shape)
            values -= 0.5 * np.vecdot(own, product)
            data.effects[:, term.effect_slice] -= product
        return values, np.hstack([by_theta, data.effects])

    def _move_scales(self, is_tuning: bool) -> None:
        """Update each scale with the effects fixed, and then with their standardised values fixed.

        One suits large groups and the other small ones: Yu and Meng (2011), "To center or not to center".
        """
        theta, effects = np.hsplit(self.positions, [self.size])
        for term in self.model.terms:
            free, own = self.scales[:, term.scale_slice], _split_groups(term, effects[:, term.effect_slice])
            forms = term.compute_quadratic_forms(own)
            self._run_metropolis(term, 0, partial(_evaluate_given_effects, term, forms), is_tuning)
            standardised = own @ np.linalg.inv(term.compute_root(free)).mT

            def rescale_effects(free: Array, term: GaussianTerm = term, z: Array = standardised) -> Array:
                rescaled = effects.copy()
                rescaled[:, term.effect_slice] = (z @ term.compute_root(free).mT).reshape(len(free), -1)
                return rescaled

            def evaluate_rescaled(free: Array, term: GaussianTerm = term) -> Array:
                rescaled = rescale_effects(free)
                forms = term.compute_quadratic_forms(_split_groups(term, rescaled[:, term.effect_slice]))
                log_jacobian = term.group_count * np.log(term.compute_root(free).diagonal(0, 1, 2)).sum(
                    axis=1
                )
                data = self.likelihood.evaluate_points(theta, 0, rescaled)
                return data.value + _evaluate_given_effects(term, forms, free) + log_jacobian

            self._run_metropolis(term, 1, evaluate_rescaled, is_tuning)
            effects[:] = rescale_effects(free)

    def _run_metropolis(
        self, term: GaussianTerm, kind: int, evaluate: Callable[[Array], Array], is_tuning: bool
    ) -> None:
        """Update the term's scales in place by random walks. `kind` is a column of `scale_steps`."""
        rng, free = self.rng, self.scales[:, term.scale_slice]
        current, steps = evaluate(free), self.scale_steps[term.scale_slice, kind]
        for k in [*range(len(steps))] * SCALE_UPDATE_COUNT:
            proposal = free.copy()
            # The best step depends on the scale itself, so the proposal has heavy tails.
            proposal[:, k] += steps[k] * rng.standard_t(4, len(free))
            proposed = evaluate(proposal)
            is_accepted = current - proposed < rng.standard_exponential(len(free))
            free[is_accepted], current[is_accepted] = proposal[is_accepted], proposed[is_accepted]
            if is_tuning:
                steps[k] *= math.exp((is_accepted.mean() - 0.4) / 2)  # 0.4 is near the best rate on a line


def _split_groups(term: GaussianTerm, effects: Array) -> Array:
    return effects.reshape(len(effects), term.group_count, term.width)


def _evaluate_given_effects(term: GaussianTerm, forms: Array, free: Array) -> Array:
    weights, log_determinant = term.compute_precision_weights(free)
    return term.compute_log_prior(free) + log_determinant - 0.5 * np.vecdot(weights, forms)


def _compute_metric(
    model: Model, precision: Array, free_basis: Array | None, scales: tuple[float, ...]
) -> _Metric:
    """Add the effects' prior precision at the unconstrained `scales` to `precision`, and invert the sum."""
    mass = precision.copy()
    for term in model.terms:
        weights = term.compute_precision_weights(np.array([scales[term.scale_slice]]))[0][0]
        span = slice(model.prior.size + term.effect_slice.start, model.prior.size + term.effect_slice.stop)
        mass[span, span] += term.precision.to_dense(weights)
    if free_basis is None:
        root = compute_inverse_root(mass)
    else:
        root = compute_inverse_root(free_basis.T @ mass @ free_basis) @ free_basis.T
    return _Metric(mass, root, root.T @ root)
