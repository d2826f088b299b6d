"""The horseshoe's sampler for a model with any other terms and priors.

It alternates a sweep of the slopes with a Hamiltonian transition of all else. During a sweep, theta and the
effects follow the slopes as their conditional means would. So a column that varies only between groups is
not constrained by their current effects.
"""

import numpy as np
from scipy import sparse
lazy from scipy.sparse.linalg import splu

from ogive.inference.conditional import MAX_CHAIN_COUNT
from ogive.inference.horseshoe.given_slopes import OffsetSampler
from ogive.inference.horseshoe.mode_jumps import ModeJumps
from ogive.inference.horseshoe.sampler import WARMUP_WINDOWS, HorseshoeSampler
from ogive.inference.modes.mode import Mode
from ogive.model.layout import Parameters
from ogive.model.model import Model
from ogive.model.rows import Rows
from ogive.numerics import Array, Integers
from ogive.numerics.conjugate_gradients import solve_conjugate_gradients
from ogive.numerics.newton import QuadraticExpansion
from ogive.numerics.simd import LANE_COUNT
from ogive.numerics.threads import DEFAULT_TASK_COUNT
from ogive.samplers.base import RunStatistics
from ogive.samplers.horseshoe.state import FollowerPrior, Lattice
from ogive.samplers.horseshoe.sweep import build_schedule, evaluate_trial, run_sweeps
from ogive.terms.horseshoe import to_free_scales

# More chains share Python's overhead, but each needs a warm-up. The size of the columns sets the
# number that are tuned, and copies of them then make up the rest.
MAX_TOTAL_SIZE = 400_000
START_SD = 0.5  # in sds of the Laplace approximation: wider starts can be in a steep tail
LAST_REFITTED_WINDOW = WARMUP_WINDOWS[-3]  # the later ones adapt only the Hamiltonian affine transform
MAX_FACTORISED_GROUPS = 500  # outside the largest term: crossed terms make their part of the factor dense
MAX_FOLLOWING_COEFFICIENTS = 100  # their prior is dense, and a sweep evaluates it for every trial


class AlternatingSampler(HorseshoeSampler):
    """The `outer` coordinates are the unknowns (theta and the effects), and then the hyperparameters."""

    name = "Metropolis within Gibbs, with Hamiltonian Monte Carlo"
    _jumping_count = 0

    def __init__(
        self,
        model: Model,
        rows: Rows,
        shrunk_rows: Rows,
        pairs: Integers,
        mode: Mode,
        fits: list[Parameters],
        rng: np.random.Generator,
    ) -> None:
        """`mode` is of a `HierarchicalPosterior` of the `rows`, given the slopes of `fits[0]`."""
        self.unknown_count = model.prior.size + model.layout.effect_count
        columns = np.pad(shrunk_rows.effect_value, ((0, 0), (0, self.unknown_count)))
        self.batch_size = mode.target.batch_size  # the number of chains whose arrays fit the cache
        count = min(MAX_TOTAL_SIZE // columns.size, MAX_CHAIN_COUNT, self.batch_size)
        count = max(count // LANE_COUNT, 1) * LANE_COUNT
        starts = [*(fit.effects[0] for fit in fits[: LANE_COUNT - 1]), np.zeros(len(columns))]
        starts = [starts[k % len(starts)].copy() for k in range(count)]
        super().__init__(model, shrunk_rows, pairs, columns, starts, rng)
        # Small sweeps cost less than a Hamiltonian transition, and the slopes mix more slowly than the rest.
        self.thin = self.sweeps_per_update = 3 if count == MAX_CHAIN_COUNT else 2
        self.conditional_sampler = OffsetSampler(rows, mode, rng)
        values = mode.to_parameters(START_SD * rng.standard_normal((count, len(mode.affine.centre))))
        self.outer = self._to_outer(values)
        self._run_warmup()
        self._fork_chains()
        self.conditional_sampler.sampler.reset_statistics()

    @property
    def statistics(self) -> RunStatistics:
        return self.conditional_sampler.sampler.statistics

    @property
    def evaluation_cost(self) -> float:
        return super().evaluation_cost + self.conditional_sampler.sampler.evaluation_cost

    def to_parameters(self, points: Array) -> Parameters:
        outer, scales, _, slopes = self._split_points(points)
        population, other_scales, effects = self._from_outer(outer)
        return Parameters(
            population, np.hstack([other_scales, to_free_scales(scales)]), np.hstack([effects, slopes])
        )

    def retune_proposals(self, draws: Array) -> bool:
        if self.conditional_sampler.sampler.divergences:
            self.conditional_sampler.sampler.outer.reduce_step_size()
        elif not super().retune_proposals(draws):
            return False
        self.conditional_sampler.sampler.reset_statistics()
        return True

    def expand_subset(self, indices: Integers, point: Array) -> QuadraticExpansion:
        columns, owners = self.regression.columns[indices], self.regression.predictors[indices]
        slopes, work = np.zeros(self.term.group_count), self.workspaces[0]
        slopes[indices] = point
        work.trial[:] = self._multiply_columns(slopes)
        value = evaluate_trial(self.regressions[0], work)
        precision = (
            (columns * self.regression.row_curvature[owners]) @ columns.T * (owners == owners[:, None])
        )
        return QuadraticExpansion(value, np.vecdot(columns, work.trial_gradient[owners]), precision)

    def _jump_chain(self, jumps: ModeJumps, k: int) -> None:
        regression, work, chain = (self.regressions[k], self.workspaces[k], self.chains[k])

        def evaluate(points: Array, fixed: Array) -> Array:
            masks = regression.predictors[jumps.indices] == np.arange(len(regression.offsets))[:, None]
            trials = (
                self._multiply_columns(fixed) + (points[:, None] * masks) @ regression.columns[jumps.indices]
            )
            return np.array([evaluate_trial(regression, work._replace(trial=trial)) for trial in trials])

        before = chain.coefficients.copy()
        jumps.update_chain(chain, np.empty(0), evaluate, self.rng)
        self.outer[k, : self.unknown_count] += (chain.coefficients - before) @ self._follower_loadings

    @property
    def _forked_chain_count(self) -> int:
        return MAX_CHAIN_COUNT if self.batch_size >= MAX_CHAIN_COUNT else DEFAULT_TASK_COUNT

    @property
    def _follower_loadings(self) -> Array:
        """(slope, unknown): how far each unknown moves as a slope rises by 1."""
        return self.regression.columns[:, len(self.rows.weight) :]

    @property
    def _auxiliary(self) -> Array:
        return self.outer[:, self.unknown_count :][:, : len(self.model.prior.auxiliary)]

    def _to_outer(self, values: Parameters) -> Array:
        theta, auxiliary = np.hsplit(values.population, [self.model.prior.size])
        return np.hstack([theta, values.effects, auxiliary, values.scales])

    def _from_outer(self, outer: Array) -> Parameters:
        size, last = self.model.prior.size, self.unknown_count + len(self.model.prior.auxiliary)
        population = np.hstack([outer[:, :size], outer[:, self.unknown_count : last]])
        return Parameters(population, outer[:, last:], outer[:, size : self.unknown_count])

    def _compute_offsets(self) -> Array:
        return self.rows.compute_eta(np.zeros((len(self.chains), self.model.prior.size)), self._coefficients)

    def _refit_proposals(self, window: int) -> None:
        if window > LAST_REFITTED_WINDOW:
            self.conditional_sampler.adapt_affine()
            return
        values, offsets = self._from_outer(self.outer), self._compute_offsets()
        self.conditional_sampler.refit_approximation(values, offsets)
        curvature = self._estimate_row_curvature(
            offsets + self.conditional_sampler.compute_eta(values), self._auxiliary
        )
        first, second, entries, _ = self._expand_follower_prior(values)
        precision = sparse.csc_array((np.median(entries, axis=0), (first, second)), (self.unknown_count,) * 2)
        self._fit_followers(curvature, precision)
        self._set_curvature(np.hstack([curvature, np.tile(precision.diagonal(), (len(curvature), 1))]))

    def _fit_followers(self, row_curvature: Array, precision: sparse.csc_array) -> None:
        """Replace each column by its residual from a penalised regression on its predictor's others."""
        regression, count = self.regression, len(self.rows.weight)
        regression.columns[:, :count], regression.columns[:, count:] = self.rows.effect_value, 0
        for k in np.unique(regression.predictors):
            design, indices = (
                self.conditional_sampler.matrix[k * count : (k + 1) * count],
                np.flatnonzero(regression.predictors == k),
            )
            unknowns = np.flatnonzero((abs(design).sum(axis=0) > 0) & (precision.diagonal() > 0))
            if len(unknowns):
                design = design[:, unknowns]
                weighted = design.T * row_curvature[k]
                system = weighted @ design + precision[unknowns][:, unknowns]
                loadings = self._solve_system(system, weighted @ self.rows.effect_value[indices].T)
                regression.columns[indices, :count] -= (design @ loadings).T
                regression.columns[np.ix_(indices, count + unknowns)] = -loadings.T

    def _solve_system(self, system: sparse.sparray, right_sides: Array) -> Array:
        """Any result leaves the sampler exact."""
        if sum(sorted(term.group_count for term in self.model.group_terms)[:-1]) <= MAX_FACTORISED_GROUPS:
            return splu(sparse.csc_array(system), "MMD_AT_PLUS_A", 0.0).solve(right_sides)
        solution = solve_conjugate_gradients(sparse.csr_array(system), right_sides)
        return 0 * right_sides if solution is None else solution

    def _expand_follower_prior(self, values: Parameters) -> tuple[Integers, Integers, Array, Array]:
        """Return the rows, columns and (chain, entry) values of the prior's precision, and its gradient."""
        prior, size = self.model.prior, self.model.prior.size
        theta_follows = not prior.non_normal_priors and size <= MAX_FOLLOWING_COEFFICIENTS
        precision = prior.normal_rows.T @ prior.normal_rows if theta_follows else np.zeros((0, 0))
        first, second = np.nonzero(precision)
        parts: list[tuple] = [(first, second, np.tile(precision[first, second], (len(self.chains), 1)))]
        gradients = [
            (prior.normal_means - values.population[:, :size] @ prior.normal_rows.T) @ prior.normal_rows
        ]
        for term, scales, effects in self.model.split_by_term(values):
            weights, matrix = term.compute_precision_weights(scales)[0], term.precision
            a, b = size + term.first_effect + matrix.rows, size + term.first_effect + matrix.columns
            entries = weights[:, matrix.weight_indices] * matrix.values
            parts += [(a, b, entries), (b[a != b], a[a != b], entries[:, a != b])]
            gradients.append(-term.multiply_precision(weights, effects).reshape(len(effects), -1))
        first, second, entries = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
        return first, second, np.ascontiguousarray(entries), np.hstack(gradients)

    def _advance_chains(self, draws: Array, thin: int, rate: float) -> None:
        values = self.conditional_sampler.advance_chains(
            self._from_outer(self.outer), self._compute_offsets(), rate > 0
        )
        self.outer = self._to_outer(values)
        # The sweep conditions on the values that the unknowns would have at slopes of zero.
        self.outer[:, : self.unknown_count] -= self._coefficients @ self._follower_loadings
        values = self._from_outer(self.outer)
        offsets = self.rows.offsets + self.conditional_sampler.compute_eta(values)
        first, second, entries, gradients = self._expand_follower_prior(values)
        self.regressions = [
            self.regression._replace(
                offsets=offsets[k], followers=FollowerPrior(first, second, entries[k], gradients[k])
            )
            for k in range(len(self.chains))
        ]
        constants = self.model.family.row_constants(self._auxiliary).T.copy()[:, None, :, None].copy()
        growth, no_prior = (
            np.exp((self._auxiliary - self.typical_auxiliary) @ self.curvature_growth),
            (np.empty((0, 0)), np.empty(0)),
        )

        def sweep(k: int) -> None:
            state = self.regressions[k], self.chains[k], self.rngs[k], self.workspaces[k]
            lattice = Lattice(0, 1.0, constants[k], np.zeros(1), growth[k : k + 1])
            run_sweeps(*state, lattice, 0, *no_prior, build_schedule(thin), rate, draws[k])

        self._sweep_chains(sweep, thin)
        self.outer[:, : self.unknown_count] += self._coefficients @ self._follower_loadings
        draws[:, 0, : self.outer.shape[1]] = self.outer
