"""The base class of the horseshoe's samplers: chains of slopes, their warm-up, and jumps between modes."""

from abc import abstractmethod
from collections.abc import Callable
from copy import deepcopy
from functools import partial

import numpy as np

from ogive import progress
from ogive.families.kernels import get_tile_address
from ogive.inference.budget import COLUMN_COST
from ogive.inference.horseshoe.mode_jumps import MIN_MODE_DISTANCE, ModeJumps
from ogive.inference.validation import identifiability
from ogive.model.layout import Parameters
from ogive.model.likelihood import compute_row_derivatives
from ogive.model.model import Model
from ogive.model.rows import Rows
from ogive.numerics import Array, Integers
from ogive.numerics.newton import FINITE_DIFFERENCE_STEP, QuadraticExpansion, build_difference_points
from ogive.numerics.threads import DEFAULT_TASK_COUNT, map_parallel, split_range
from ogive.samplers.base import CHAIN_COUNT, Sampler
from ogive.samplers.horseshoe.state import AUXILIARY_STEP, Chain, FollowerPrior, Regression, Workspace
from ogive.samplers.horseshoe.sweep import COSTLY_INTERVAL
from ogive.terms.horseshoe import SLAB_DF, SLAB_SCALE

WARMUP_WINDOWS = (5, 5, 10, 20, 40, 80, 140)  # sweeps between refits of the curvature: short while it is poor
MAX_CALL_DRAWS = 50  # draws, so that they come from many lattices
MAX_TUNING_DRAWS = 5  # fewer while tuning, as a chain may be far from the mode and cannot leave its lattice
# A sweep's cost is its columns times its rows. A column's other work equals this many more rows.
COLUMN_OVERHEAD = 250
MAX_CALL_COST = 200_000_000  # a tenth of a second or so, as Ctrl-C waits for a call to end
MIN_PARALLEL_COST = 1_600_000  # of all the chains: less takes no longer than dispatching it to threads
MIN_FORKING_COST = 250_000  # of a sweep: a cheaper fit takes about a second on four threads
FORK_BURN_IN = 8  # draws, after which the copies of a chain have nearly independent slopes
MAX_DRAW_COST = 50_000_000  # a minute or two in all
SWEEP_EVALUATIONS = 40  # about how often a sweep evaluates the likelihood
# Sweeps between jumps, before and after a run fails to converge. Usually one mode has all the mass.
JUMP_INTERVAL, SHORT_JUMP_INTERVAL = 20, 2
SCORED_BATCH_COUNT = 12  # per tuning window: the error in the mean score is then negligible
MAX_PRIORITY_COLUMNS = 64  # or a tenth of the columns if fewer: the largest scores, updated most often


class HorseshoeSampler(Sampler):
    """A point is the `outer` coordinates, the global scale, the slab's, and the `regression` coefficients."""

    name = "Metropolis within Gibbs"
    thin = 2
    outer: Array  # (chain, coordinate), for the parameters that the kernel does not keep
    tuning_draws: Array  # of the last tuning window
    score_draws: list[Array]  # (chain, column), from the current tuning window
    sweeps_per_update = 0  # between the updates that run in Python; 0 if there are none

    def __init__(
        self,
        model: Model,
        rows: Rows,
        pairs: Integers,
        columns: Array,
        starts: list[Array],
        rng: np.random.Generator,
    ) -> None:
        """The (column, row) `columns` end in the shrunk ones, and each chain's start has their coefficients.

        `pairs` lists the correlated shrunk columns.
        """
        assert model.horseshoe
        self.model, self.term, self.rows = model, model.horseshoe, rows
        self.rng, self.rngs = rng, rng.spawn(len(starts))
        self.jumps: ModeJumps | None = None
        self.jump_interval, self.sweeps_since_jump = JUMP_INTERVAL, 0
        first, shape = len(columns) - self.term.group_count, (len(rows.offsets), columns.shape[1])
        self.regression = Regression(
            columns,
            first,
            rows.predictors[-len(columns) :].copy(),
            rows.offsets,
            rows.response,
            rows.weight,
            FollowerPrior(*np.empty((2, 0), int), *np.empty((2, 0))),
            np.empty(shape),
            np.empty(len(columns)),
            np.zeros(len(columns)),
            np.zeros(len(columns)),
            pairs + np.array([first, first, 0]),
            np.arange(0),
            self.term.global_scale,
            SLAB_DF,
            SLAB_SCALE,
            get_tile_address(model.family.row_kernel, 1),
        )
        self.sweep_cost = columns.size + COLUMN_OVERHEAD * len(columns)
        self.max_thin = compute_max_thin(self.sweep_cost)
        steps = np.append(
            np.full(AUXILIARY_STEP, 0.4), np.full(len(model.prior.auxiliary), 2 / np.sqrt(rows.weight.sum()))
        )
        self.chains, self.eta = [], np.zeros((len(starts), *shape))
        # The chains start at global scales far apart, so that R-hat can detect a failure to mix.
        for k, global_scale in enumerate(self.term.global_scale * np.geomspace(0.1, 10, len(starts))):
            slopes = starts[k][first:]
            self.eta[k] = self._multiply_columns(starts[k])
            local = np.maximum(global_scale * np.abs(rng.standard_cauchy(len(slopes))), 2 * np.abs(slopes))
            scales = np.array([global_scale, _estimate_slab(slopes)])
            self.chains.append(
                Chain(starts[k], np.append(np.full(first, np.inf), local), scales, self.eta[k], steps.copy())
            )
        self.workspaces = [self._build_workspace() for _ in starts]

    @abstractmethod
    def to_parameters(self, points: Array) -> Parameters: ...

    @abstractmethod
    def expand_subset(self, indices: Integers, point: Array) -> QuadraticExpansion:
        """Expand the log density without the horseshoe, where only the slopes at `indices` are not zero."""

    @abstractmethod
    def _jump_chain(self, jumps: ModeJumps, k: int) -> None: ...

    @abstractmethod
    def _refit_proposals(self, window: int) -> None:
        """Fit the proposals to the chains, before a tuning window of this many sweeps."""

    @abstractmethod
    def _advance_chains(self, draws: Array, thin: int, rate: float) -> None:
        """Fill the (chain, draw, coordinate) `draws`. Step sizes adapt at the `rate`."""

    @property
    def evaluation_cost(self) -> float:
        return SWEEP_EVALUATIONS + COLUMN_COST * len(self.regression.columns)

    def run_chains(self, length: int, thin: int) -> Array:
        draws = self._run_sweeps(-(-length * CHAIN_COUNT // len(self.chains)), thin, 0.0)
        return draws.reshape(CHAIN_COUNT, -1, draws.shape[2])[:, :length]

    def retune_proposals(self, draws: Array) -> bool:
        if 2 * self.thin > self.max_thin:
            return False
        self.thin, self.jump_interval = 2 * self.thin, SHORT_JUMP_INTERVAL
        self.jumps = self.jumps or self._build_jumps(draws)
        self._tune_window(WARMUP_WINDOWS[-1])
        return True

    def _run_warmup(self) -> Array:
        """Return the draws of the last window."""
        history = [self._tune_window(window) for window in WARMUP_WINDOWS]
        self.jumps = self._build_jumps(draws := history[-1])
        # A chain may have left a mode that still has mass. A short window shows one only if it is far away.
        for earlier in history[-2:-5:-1]:
            self.jumps = self.jumps or self._build_jumps(earlier, 2 * MIN_MODE_DISTANCE)
        for window in WARMUP_WINDOWS if self.jumps else ():  # the chains may now move to another mode
            draws = self._tune_window(window)
        return draws

    def _fork_chains(self) -> None:
        """Copy the tuned chains, so that more threads can share the draws without more warm-up.

        A chain's copies are adjacent and are reported as one chain, so R-hat still compares the starts.
        """
        if (copy_count := self._forked_chain_count // len(self.chains)) < 2:
            return
        self.outer, self.eta = self.outer.repeat(copy_count, axis=0), self.eta.repeat(copy_count, axis=0)
        self.chains = [
            deepcopy(self.chains[k // copy_count])._replace(eta=eta) for k, eta in enumerate(self.eta)
        ]
        self.rngs, self.workspaces = (
            self.rng.spawn(len(self.chains)),
            [self._build_workspace() for _ in self.chains],
        )
        self._run_sweeps(FORK_BURN_IN, self.thin, 0.0)

    @property
    def _forked_chain_count(self) -> int:
        return DEFAULT_TASK_COUNT if self.sweep_cost >= MIN_FORKING_COST else CHAIN_COUNT

    def _build_workspace(self) -> Workspace:
        constants = self.model.family.row_constants(np.zeros((1, len(self.model.prior.auxiliary))))
        return Workspace.from_regression(self.regression, len(constants))

    def _run_sweeps(self, length: int, thin: int, rate: float) -> Array:
        draws = np.empty((len(self.chains), length, self.outer.shape[1] + 2 + len(self.regression.columns)))
        batch_size, call_count = (
            min(MAX_CALL_COST // (thin * self.sweep_cost), MAX_TUNING_DRAWS if rate else MAX_CALL_DRAWS),
            1,
        )
        if self.sweeps_per_update or (self.jumps and self.jump_interval <= thin):
            batch_size, call_count = 1, max(thin // max(self.sweeps_per_update, 1), 1)
        elif self.jumps:
            batch_size = min(batch_size, self.jump_interval // thin)
        batches = split_range(length, batch_size)
        scored_batches = batches[:: -max(len(batches) // SCORED_BATCH_COUNT, 1)] if rate else []
        for batch in batches:
            for _ in range(call_count):
                self._advance_chains(draws[:, batch], thin // call_count, rate)
                self.sweeps_since_jump += thin // call_count * (batch.stop - batch.start)
                if self.jumps and self.sweeps_since_jump >= self.jump_interval:
                    self.sweeps_since_jump = 0
                    for k in range(len(self.chains)):
                        self._jump_chain(self.jumps, k)
            if batch in scored_batches:
                self.score_draws.append(self._compute_scores())
            progress.set_fraction(batch.stop / length)
        identifiability.check_noise_collapse(self.model, self.to_parameters(draws[:, -1]))
        return draws

    def _sweep_chains(self, sweep: Callable[[int], None], sweep_count: int) -> None:
        if self.sweep_cost * sweep_count * len(self.chains) > MIN_PARALLEL_COST:
            map_parallel(sweep, range(len(self.chains)))
        else:
            for k in range(len(self.chains)):
                sweep(k)

    def _split_points(self, points: Array) -> list[Array]:
        """Return the `outer` coordinates, the two scales, any coefficients before the slopes, and those."""
        return np.split(points, np.cumsum([self.outer.shape[1], 2, self.regression.first_shrunk]), axis=-1)

    def _build_jumps(self, draws: Array, min_distance: float = MIN_MODE_DISTANCE) -> ModeJumps | None:
        outer, scales, theta, slopes = self._split_points(draws)
        population = np.concatenate([theta, outer[..., : self._jumping_count]], axis=-1)
        return ModeJumps.from_draws(
            self.regression, population, scales, slopes, self.expand_subset, min_distance
        )

    @property
    def _jumping_count(self) -> int:
        """The number of `outer` coordinates that a jump moves."""
        return self.outer.shape[1]

    def _tune_window(self, window: int) -> Array:
        self._refit_proposals(window)
        thin = self.sweeps_per_update or COSTLY_INTERVAL
        self.score_draws = []
        self.tuning_draws = draws = self._run_sweeps(-(-window // thin), thin, min(10 / window, 2.0))
        self._fit_scores(np.nan_to_num(np.concatenate(self.score_draws)))
        return draws

    def _compute_scores(self) -> Array:
        """Return the (chain, column) gradient in each coefficient, extrapolated to where that is zero."""
        regression, gradients = self.regression, np.array([work.gradient for work in self.workspaces])
        scores = regression.curvature * self._coefficients
        for k in np.unique(regression.predictors):
            scores += (gradients[:, k] @ regression.columns.T) * (regression.predictors == k)
        return scores

    def _fit_scores(self, scores: Array) -> None:
        regression, first = self.regression, self.regression.first_shrunk
        max_z = np.abs(scores).max(axis=0) / np.sqrt(regression.curvature + SLAB_SCALE**-2)
        largest = np.argsort(-max_z[first:])[: min(MAX_PRIORITY_COLUMNS, self.term.group_count // 10)]
        self.regression = regression._replace(
            scores=scores.mean(axis=0), score_variances=scores.var(axis=0), priority_columns=first + largest
        )

    @property
    def _coefficients(self) -> Array:
        return np.array([chain.coefficients for chain in self.chains])

    def _multiply_columns(self, coefficients: Array) -> Array:
        """Return the (predictor, row) product of the regression's columns with the `coefficients`."""
        return (
            coefficients * (self.regression.predictors == np.arange(len(self.rows.offsets))[:, None])
        ) @ self.regression.columns

    def _estimate_row_curvature(self, eta: Array, auxiliary: Array) -> Array:
        """Return the (predictor, row) mean over the chains, and record how it grows with `auxiliary`."""
        differentiate = partial(compute_row_derivatives, self.model.family, self.rows)
        self.typical_auxiliary = auxiliary.mean(axis=0)
        free, points = (
            np.tile(self.typical_auxiliary, (len(eta), 1)),
            build_difference_points(self.typical_auxiliary),
        )
        sizes = np.abs(differentiate(np.tile(eta[0], (len(points), 1, 1)), points).curvature).sum(axis=1)
        self.curvature_growth = np.nan_to_num(np.log(sizes[1:] / sizes[0]) / FINITE_DIFFERENCE_STEP)
        _, _, gradient, curvature = differentiate(eta.copy(), free)
        if self.model.family.is_conditional:  # a shift of every row changes nothing
            return curvature.mean(axis=0)[None]
        changes = [
            (gradient - differentiate(eta + FINITE_DIFFERENCE_STEP * unit[:, None], free).gradient)[
                :, k
            ].mean(axis=0)
            for k, unit in enumerate(np.eye(eta.shape[1]))
        ]
        return np.fmax(np.array(changes) / FINITE_DIFFERENCE_STEP, 0)

    def _set_curvature(self, row_curvature: Array) -> None:
        regression = self.regression
        regression.row_curvature[:] = row_curvature
        for k, curvature in enumerate(row_curvature):
            totals = np.einsum("ji,ji,i->j", regression.columns, regression.columns, curvature)
            np.copyto(regression.curvature, totals, where=regression.predictors == k)


def compute_max_thin(sweep_cost: int) -> int:
    return int(np.clip(MAX_DRAW_COST // sweep_cost, 4, 100))


def build_starts(start: Array, fits: list[Parameters], slope_count: int) -> tuple[Array, Array]:
    """Return each chain's population and slopes: the sparse `fits` last, and `start` with zeros before."""
    starts = [(fit.population, fit.effects) for fit in fits[: CHAIN_COUNT - 1]]
    starts = [(start[None], np.zeros((1, slope_count)))] * (CHAIN_COUNT - len(starts)) + starts
    population, slopes = map(np.concatenate, zip(*starts, strict=True))
    return population, slopes


def _estimate_slab(slopes: Array) -> float:
    """Return the approximate mode of the slab's scale, given the standardised slopes."""
    large = slopes[np.abs(slopes) > SLAB_SCALE]
    return float(np.sqrt((SLAB_DF * SLAB_SCALE**2 + large @ large) / (SLAB_DF + len(large))))
