"""The Gibbs sampler that alternates between the missing values and the parameters, and its plan."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ogive import progress
from ogive.errors import OgiveError
from ogive.inference.conditional import MAX_CHAIN_COUNT
from ogive.inference.imputation.imputer import Imputer
from ogive.inference.imputation.information import estimate_missing_information
from ogive.inference.imputation.intercepts import FreeIntercepts
from ogive.inference.imputation.parameters import ParameterSampler
from ogive.inference.modes.mode import Mode
from ogive.inference.planning import Plan, Problem
from ogive.model.layout import Parameters
from ogive.model.model import Model
from ogive.model.specification import summarise_blocks
from ogive.numerics import Array
from ogive.numerics.partitions import InMemoryPartition
from ogive.samplers.base import CHAIN_COUNT, RunStatistics, Sampler
from ogive.tables.cases import Cases
from ogive.tables.incomplete import POOLING_ADVICE

MAX_START_ROUNDS, SWEEPS_PER_START_ROUND = 8, 2  # of stochastic EM, which finds a start near the posterior
START_SD = 0.5  # in sds of the Laplace approximation: wider starts can be in a steep tail
WARMUP_WINDOWS, REFITTED_WINDOW_COUNT = (4, 6, 10, 14), 2  # in sweeps; later ones adapt the affine transform
WARMUP_AUTOCORRELATION_TIMES, MAX_WARMUP_LENGTH = 10, 1000  # the warm-up lasts at least the first, in sweeps
TARGET_AUTOCORRELATION_TIME = 2.5  # of kept draws; the documented limit is 4, and its estimate is noisy
# The rounds, and the transitions in each, that estimate the missing information to within about 0.03.
INFORMATION_ROUNDS, INFORMATION_LENGTH = 4, 13
MAX_NOTED_LOG_ODDS = 5.0  # against a mode, beyond which it could not move a 95% interval noticeably
SEVERAL_MODES_NOTE = (
    "The posterior has several modes, and the sampler for missing values may have visited only the largest, "
    "so this may not be the exact posterior. A fit to a list of imputed tables weighs all the modes."
)


class ImputationSampler(Sampler):
    """A point is the three fields of `Parameters`."""

    name = "Metropolis within Gibbs, with Hamiltonian Monte Carlo"
    max_thin = 40

    def __init__(self, model: Model, mode: Mode, imputer: Imputer, rng: np.random.Generator) -> None:
        self.model, self.imputer = model, imputer
        self.conditional = ParameterSampler(model, mode, imputer.complete_block, imputer.incomplete, rng)
        self.values = _draw_starts(mode, rng)
        self.conditional.refit_approximation(self.values, imputer.incomplete.values)
        self._run_warmup()

    @property
    def statistics(self) -> RunStatistics:
        return self.conditional.sampler.statistics

    @property
    def evaluation_cost(self) -> float:
        """A column's regression and cells cost about as much as the outcome's parameters."""
        return self.conditional.sampler.evaluation_cost * (1 + len(self.imputer.columns))

    def to_parameters(self, points: Array) -> Parameters:
        return Parameters(*np.hsplit(points, np.cumsum([field.shape[1] for field in self.values[:2]])))

    def run_chains(self, length: int, thin: int) -> Array:
        draw_count = -(-length * CHAIN_COUNT // MAX_CHAIN_COUNT)
        draws = np.empty((MAX_CHAIN_COUNT, draw_count, np.hstack(self.values).shape[1]))
        for index in progress.track_steps(range(draw_count)):
            for _ in range(thin):
                self._run_sweep(is_tuning=False)
            draws[:, index] = np.hstack(self.values)
        return draws.reshape(CHAIN_COUNT, -1, draws.shape[2])[:, :length]

    def retune_proposals(self, draws: Array) -> bool:
        if not self.conditional.sampler.divergences:
            return False
        self.conditional.sampler.outer.reduce_step_size()
        self._run_window(WARMUP_WINDOWS[-1])
        self.conditional.sampler.reset_statistics()
        return True

    def estimate_missing_information(self) -> Array:
        """Return each coefficient's fraction, from further transitions with the imputations held fixed."""
        progress.set_stage("Measuring the missing information")
        rounds, count = [], len(self.model.names.coefficients)
        for _ in range(INFORMATION_ROUNDS):
            for _ in range(2 * self.thin):
                self._run_sweep(is_tuning=False)
            draws = []
            for _ in range(INFORMATION_LENGTH):
                draws.append(self.model.report_draws(self.values)[0][:count])
                self._update_parameters(is_tuning=False)
            rounds.append(np.stack(draws, axis=2))
        return estimate_missing_information(np.hstack(rounds))

    def _update_parameters(self, is_tuning: bool) -> None:
        self.values = self.conditional.advance_chains(self.values, self.imputer.incomplete.values, is_tuning)

    def _run_sweep(self, is_tuning: bool) -> None:
        self.values = self.values._replace(effects=self.values.effects.copy())  # the next step may move them
        free = [FreeIntercepts.from_values(term, self.values) for term in self.conditional.absorbing_terms]
        _update_imputations(self.imputer, self.model, self.values, is_tuning, free)
        self._update_parameters(is_tuning)

    def _run_window(self, length: int) -> float:
        """Make `length` tuning sweeps. Return the largest autocorrelation time, as if it were first-order."""
        draws = np.empty((length, *self.values.top_level.shape))
        for index in range(length):
            self._run_sweep(is_tuning=True)
            draws[index] = self.values.top_level
        # A drift of all the chains adds to the variance, and so lengthens the warm-up.
        jumps, variances = (np.diff(draws, axis=0) ** 2).mean(axis=(0, 1)), draws.var(axis=(0, 1))
        return float(np.nanmax(4 * variances / jumps, initial=2)) - 1

    def _run_warmup(self) -> None:
        for index, length in enumerate(WARMUP_WINDOWS):
            if index > REFITTED_WINDOW_COUNT:
                self.conditional.adapt_affine()
            elif index:
                self.imputer.refit_proposals()
                self.conditional.refit_approximation(self.values, self.imputer.incomplete.values)
            time = self._run_window(length)
        total = sum(WARMUP_WINDOWS)
        while total < min(WARMUP_AUTOCORRELATION_TIMES * time, MAX_WARMUP_LENGTH):
            self.imputer.refit_proposals()
            self.conditional.adapt_affine()
            time, total = self._run_window(total // 2), total + total // 2
        self.thin = math.ceil(min(time / TARGET_AUTOCORRELATION_TIME, self.max_thin))
        self.conditional.states = []
        self.conditional.sampler.reset_statistics()


def _draw_starts(mode: Mode, rng: np.random.Generator) -> Parameters:
    return mode.to_parameters(START_SD * rng.standard_normal((MAX_CHAIN_COUNT, len(mode.affine.centre))))


def _update_imputations(
    imputer: Imputer, model: Model, values: Parameters, is_tuning: bool, free: Sequence[FreeIntercepts] = ()
) -> None:
    imputer.update_regressions(is_tuning)
    draws = imputer.incomplete.read_draws(*model.report_draws(values))
    imputer.update_values(draws._replace(free_intercepts=free), is_tuning)


def plan_imputation(problem: Problem, cases: Cases) -> Plan:
    model, rng = problem.model, problem.rng
    _check_supported(problem)
    progress.set_stage("Modelling the missing values")
    # A likelihood of reported draws has no predictor for a categorical outcome's first level.
    family = replace(model.family, has_reference_predictor=False, restricted_bijector=None)
    imputer = Imputer(model.design, family, cases, MAX_CHAIN_COUNT, rng)

    def complete_problem(may_widen: bool) -> Problem:
        """Return the problem for the first chain's imputations."""
        block = model.design.build_observed_block(imputer.copy_tables().build_table(0), family)
        summary = summarise_blocks(blocks := InMemoryPartition(block), family, ())
        return Problem(model, blocks, summary, rng, may_widen=may_widen)

    previous = None
    for _ in range(MAX_START_ROUNDS):
        search = complete_problem(may_widen=False).search
        mode = search.modes[0]
        # Two modes of a stationary chain differ by about an sd in each coordinate, or less.
        if previous and mode.compute_distance(previous) ** 2 < 4 + len(model.names.all):
            break
        for _ in range(SWEEPS_PER_START_ROUND):
            _update_imputations(imputer, search.model, _draw_starts(mode, rng), is_tuning=True)
        imputer.refit_proposals()
        previous = mode
    completed = complete_problem(problem.may_widen)
    search, modes = completed.search, completed.search.significant_modes
    problem.notes += completed.notes
    if len(modes) > 1 and modes[1].log_mass > modes[0].log_mass - MAX_NOTED_LOG_ODDS:
        problem.notes.append(SEVERAL_MODES_NOTE)
    progress.set_stage("Tuning the sampler")
    sampler = ImputationSampler(search.model, modes[0], imputer, rng)
    return Plan(search.model, sampler, sampler.to_parameters, mode=modes[0])


def _check_supported(problem: Problem) -> None:
    family = problem.model.family
    if not problem.is_automatic:
        raise OgiveError("impute= has a sampler of its own. Leave the method out.")
    if problem.model.horseshoe:
        reason = "the horseshoe, whose sampler needs columns that stay fixed"
    elif family.is_conditional:
        reason = "matched sets, whose conditional likelihood is no model for one row's outcome"
    elif family.link.is_bounded:
        reason = (
            f"the {family.link_name} link for a probability, which an imputed value could take beyond 0 or 1 "
            "(with link='logit', effects() gives risk differences and ratios)"
        )
    else:
        return
    raise OgiveError(f"impute= does not go with {reason}. {POOLING_ADVICE}")
