"""The horseshoe's sampler for a long table, whose likelihood is nearly quadratic.

The sweeps run on a least-squares problem with one row per coefficient. They are reversible for that
surrogate's posterior, so one pass over the table accepts or rejects several exactly: the surrogate
transition method of Liu (2001), "Monte Carlo Strategies in Scientific Computing".
"""

from itertools import product

import numpy as np
from scipy.linalg import solve_triangular

from ogive.inference.horseshoe.mode_jumps import ModeJumps
from ogive.inference.horseshoe.sampler import WARMUP_WINDOWS, HorseshoeSampler, build_starts, compute_max_thin
from ogive.inference.horseshoe.sparse_fits import ColumnSubset
from ogive.model.layout import Parameters
from ogive.model.model import Model
from ogive.model.rows import Rows
from ogive.numerics import Array, Integers, compute_squared_norms
from ogive.numerics.newton import QuadraticExpansion
from ogive.numerics.threads import DEFAULT_TASK_COUNT, split_range
from ogive.samplers.horseshoe.state import LEAST_SQUARES_ADDRESS, Lattice
from ogive.samplers.horseshoe.sweep import COSTLY_INTERVAL, build_schedule, run_sweeps
from ogive.terms.horseshoe import SLAB_SCALE, to_free_scales

MIN_ROW_COUNT, MIN_ROWS_PER_COLUMN = 500, 4  # with fewer, sweeps of the table itself are about as fast
REFITTED_WINDOWS = WARMUP_WINDOWS[3::3]  # an expansion costs rows times columns squared, so it is rare
MAX_EXPANSION_DRAWS = 40  # an average over the posterior absorbs much of the cubic term
RIDGE = 1e-9  # relative to the diagonal, so that collinear columns have a Cholesky factor
MAX_LOG_WEIGHT_SD = 0.7  # at which about two draws in three are accepted
MAX_WEIGHED_DRAWS = 200  # estimate that sd within about 10%
# Chains would seldom visit a tail that the surrogate lacks, as that of a rare indicator's slope. At this
# many sds, where the quadratic has fallen by 8, the log density may exceed it by at most this much.
TAIL_DISTANCE, MAX_TAIL_LOG_WEIGHT = 4.0, 3.0

_NO_LATTICE = Lattice(0, 1.0, np.empty((1, 0, 1)), np.zeros(1), np.ones(1))


def build_surrogate_sampler(
    model: Model, rows: Rows, pairs: Integers, start: Array, fits: list[Parameters], rng: np.random.Generator
) -> SurrogateSampler | None:
    """Return the tuned sampler, or None if the table is too short or the surrogate is inaccurate."""
    if len(rows.weight) < max(MIN_ROW_COUNT, MIN_ROWS_PER_COLUMN * (len(start) + len(rows.effect_value))):
        return None
    try:
        sampler = SurrogateSampler(model, rows, pairs, start, fits, rng)
    except np.linalg.LinAlgError:  # the log density is not concave there
        return None
    return sampler if sampler.is_accurate else None


def _select_coefficients(draws: Array, max_count: int) -> Array:
    """Return the (draw, column) coefficients of at most `max_count` evenly spaced `draws`."""
    coefficients = draws.reshape(-1, draws.shape[2])[:, 2:]
    return coefficients[:: -(-len(coefficients) // max_count)]


class SurrogateSampler(HorseshoeSampler):
    """The coefficients are theta, the auxiliary parameters and the slopes. `outer` is empty.

    The surrogate includes every prior but the horseshoe. Tuning windows sample it without correction.
    """

    _forked_chain_count = DEFAULT_TASK_COUNT  # the chains share each pass over the table

    def __init__(
        self,
        model: Model,
        rows: Rows,
        pairs: Integers,
        start: Array,
        fits: list[Parameters],
        rng: np.random.Generator,
    ) -> None:
        starts = np.hstack(build_starts(start, fits, len(rows.effect_value)))
        size, leading_count = starts.shape[1], len(start)
        self.exact = ColumnSubset.from_rows(model.family, model.prior, rows, np.arange(size - leading_count))
        # The index in the coefficients of each coordinate of `exact`.
        self.order = np.insert(np.arange(leading_count), model.prior.size, np.arange(leading_count, size))
        surrogate_rows = Rows.from_arrays(np.empty((size, size)), np.zeros(size), np.ones(size))
        super().__init__(model, surrogate_rows, pairs, np.zeros((size, size)), list(starts), rng)
        self.regression = self.regression._replace(tile_address=LEAST_SQUARES_ADDRESS)
        self.max_thin = compute_max_thin(self.sweep_cost + size * len(rows.weight) // DEFAULT_TASK_COUNT)
        self.outer = np.empty((len(starts), 0))
        self._fit_surrogate(starts[-1:])
        coefficients = _select_coefficients(self._run_warmup(), MAX_WEIGHED_DRAWS)
        self.is_accurate = self._check_accuracy(coefficients)
        if self.is_accurate:
            self._fork_chains()

    def to_parameters(self, points: Array) -> Parameters:
        _, scales, population, slopes = self._split_points(points)
        return Parameters(population, to_free_scales(scales), slopes)

    def expand_subset(self, indices: Integers, point: Array) -> QuadraticExpansion:
        columns = self.regression.columns[self._prepend_leading(indices)]
        residuals = self.rows.y - point @ columns
        return QuadraticExpansion(-float(residuals @ residuals) / 2, columns @ residuals, columns @ columns.T)

    def _prepend_leading(self, indices: Integers) -> Integers:
        """Return the indices of the coefficients without the horseshoe, then of the slopes at `indices`."""
        return np.append(np.arange(first := self.regression.first_shrunk), first + indices)

    def _jump_chain(self, jumps: ModeJumps, k: int) -> None:
        def evaluate(points: Array, fixed: Array) -> Array:
            coefficients = np.tile(fixed, (len(points), 1))
            coefficients[:, self._prepend_leading(jumps.indices)] = points
            return self.exact.compute_log_density(coefficients[:, self.order])

        jumps.update_chain(self.chains[k], self.outer[k], evaluate, self.rng)

    def _refit_proposals(self, window: int) -> None:
        if window in REFITTED_WINDOWS:
            self._fit_surrogate(_select_coefficients(self.tuning_draws, MAX_EXPANSION_DRAWS))

    def _fit_surrogate(self, coefficients: Array) -> None:
        inverse, centre = np.argsort(self.order), coefficients.mean(axis=0)
        _, gradient, precision = self.exact.expand_quadratic(
            coefficients[:, self.order], np.zeros(self.term.group_count)
        )
        precision = precision[np.ix_(inverse, inverse)]
        root = np.linalg.cholesky(precision + np.diag(RIDGE * (1 + precision.diagonal())))
        self.regression.columns[:] = root
        self.rows.y[:] = centre @ root + solve_triangular(
            root, gradient[inverse], lower=True, check_finite=False
        )
        self._set_curvature(np.ones((1, len(root))))

    def _compute_log_weights(self, coefficients: Array) -> Array:
        """Return the exact log density minus the surrogate's, for each row of `coefficients`."""
        residuals = self.rows.y - coefficients @ self.regression.columns
        return (
            self.exact.compute_log_density(coefficients[:, self.order]) + compute_squared_norms(residuals) / 2
        )

    def _check_accuracy(self, coefficients: Array) -> bool:
        """Test the surrogate at its own (draw, column) `coefficients`, and in the tails of each marginal."""
        log_weights = self._compute_log_weights(coefficients)
        if not log_weights.std() < MAX_LOG_WEIGHT_SD:
            return False
        root = self.regression.columns
        is_shrunk = np.arange(len(root)) >= self.regression.first_shrunk
        covariance = np.linalg.inv(root @ root.T + np.diag(is_shrunk / SLAB_SCALE**2))
        steps = TAIL_DISTANCE * covariance / np.sqrt(covariance.diagonal())[:, None]
        tails = coefficients.mean(axis=0) + np.vstack([steps, -steps])
        return bool((self._compute_log_weights(tails) < log_weights.mean() + MAX_TAIL_LOG_WEIGHT).all())

    def _sweep_surrogate(self, draws: Array, thin: int, rate: float) -> None:
        first = self.regression.first_shrunk
        settings = _NO_LATTICE, 0, np.zeros((first, first)), np.zeros(first), build_schedule(thin), rate

        def sweep_chain(k: int) -> None:
            run_sweeps(self.regression, self.chains[k], self.rngs[k], self.workspaces[k], *settings, draws[k])

        self._sweep_chains(sweep_chain, thin * draws.shape[1])

    def _advance_chains(self, draws: Array, thin: int, rate: float) -> None:
        if rate:
            self._sweep_surrogate(draws, thin, rate)
            return
        log_weights = self._compute_log_weights(self._coefficients)
        for index, sweeps in product(range(draws.shape[1]), split_range(thin, COSTLY_INTERVAL)):
            saved = [(x.scales.copy(), x.coefficients.copy(), x.local.copy()) for x in self.chains]
            self._sweep_surrogate(draws[:, index : index + 1], sweeps.stop - sweeps.start, rate)
            proposed = self._compute_log_weights(draws[:, index, 2:])
            is_accepted = proposed - log_weights > -self.rng.standard_exponential(len(proposed))
            log_weights = np.where(is_accepted, proposed, log_weights)
            for k in np.flatnonzero(~is_accepted):
                chain = self.chains[k]
                chain.scales[:], chain.coefficients[:], chain.local[:] = saved[k]
                draws[k, index] = np.append(chain.scales, chain.coefficients)
