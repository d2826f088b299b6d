"""Refit a model with its priors unchanged: without a fold, or a row for which importance sampling fails."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ogive.design.design import Block
from ogive.diagnostics.psis import log_sum_exp
from ogive.errors import OgiveError
from ogive.families import Distribution
from ogive.inference.bounded.planning import NEGLIGIBLE_WEIGHT
from ogive.inference.budget import DEFAULT_WORK_LIMIT, Budget
from ogive.inference.planning import Problem
from ogive.inference.runner import PosteriorSample, run_plan
from ogive.inference.strategies import choose_plan
from ogive.model.model import Model
from ogive.model.predictors import LinearPredictor
from ogive.model.specification import summarise_blocks
from ogive.numerics import Array
from ogive.numerics.bridge_sampling import estimate_bridge_log_ratio
from ogive.numerics.partitions import InMemoryPartition
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.tables.incomplete import CompletedCases
lazy from ogive.model.panel import Panel
lazy from ogive.results.absorbed import add_absorbed_effects

MIN_BRIDGE_OVERLAP = 0.04  # between two fits' draws, for an error of about 0.1 in the log ratio
MAX_FIT_COUNT = 16
# Draws are slower in a model with terms, and a quarter as many only double the error.
REFIT_DRAWS, REFIT_DRAWS_WITH_TERMS = 4000, 1000
DRAW_MULTIPLE = 40  # the chain count times any stride of the stored effects


class Refit(NamedTuple):
    sampled: PosteriorSample
    convergence_notes: list[str]
    undetermined_names: list[str]  # the coefficients that only the rows left out determined
    unbounded_directions: list[list[float]]


def refit_model(
    model: Model,
    block: Block,
    weight: Array,
    max_draws: int,
    rng: np.random.Generator,
    budget: Budget | None = None,
) -> Refit:
    """Sample `model`, with its scaled and widened priors unchanged, given a new `weight` for each row."""
    if model.family.link.is_bounded:  # the limits of every row of a fitted group are part of the prior
        pairs = zip(block.groups, model.design.groupings, strict=True)
        is_fitted = np.all([labels.codes < len(grouping.levels) for (labels, _), grouping in pairs], axis=0)
        weight = np.maximum(weight, NEGLIGIBLE_WEIGHT * is_fitted)
    rows = InMemoryPartition(replace(block, weight=weight).select_rows(np.flatnonzero(weight)))
    if is_imputed := isinstance(block.cases, CompletedCases):  # the missing values are sampled again
        cases = replace(block.cases.to_incomplete(), weight=weight).select_rows(np.flatnonzero(weight))
        rows = InMemoryPartition(replace(rows.partition, cases=cases))
    if panel := model.design.absorbed and Panel.from_blocks(model.design, model.family, rows):
        model, rows = panel.adapt_model(model), rows.map(panel.transform_block)
    summary = summarise_blocks(rows, model.family, model.design.omitted_columns)
    predictors = LinearPredictor.build_all(model.design, model.family, summary)
    is_undetermined = (
        np.concatenate([each.axes.collinear_mask for each in predictors]) & ~model.collinear_mask
    )
    if is_undetermined.any():  # this raises if a flat prior leaves the posterior improper
        Model.from_design(model.design, model.family, summary, model.choices.user_priors)
    draws = min(max_draws, REFIT_DRAWS_WITH_TERMS if model.all_terms or is_imputed else REFIT_DRAWS)
    problem = Problem(model, rows, summary, rng, may_widen=False)
    try:
        _, sampled, notes = run_plan(
            choose_plan(problem), draws + -draws % DRAW_MULTIPLE, problem.tuning, budget
        )
    except np.linalg.LinAlgError as error:
        raise OgiveError("The remaining rows do not determine the parameters.") from error
    sampled = add_absorbed_effects(sampled, panel, rng) if panel else sampled
    return Refit(sampled, notes, model.select_names(is_undetermined), problem.unbounded_directions)


@dataclass(frozen=True)
class Refitter:
    """Leaves out one row at a time."""

    result: Result
    block: Block
    model: Model
    budget: Budget

    @classmethod
    def from_result(cls, result: Result, block: Block, limited: bool) -> Refitter:
        model = result.rebuild_model(InMemoryPartition(block))[0]
        return cls(
            result, block, model, Budget(len(block.weight), 2 * DEFAULT_WORK_LIMIT if limited else np.inf)
        )

    def leave_out(self, row: int) -> tuple[float, Distribution, Array] | None:
        """Return the row's left-out log density, and its distribution with normalised log weights.

        The density is the ratio of the evidence with the row to that without. Averaging its likelihood over
        the refit fails for an outlier, so the two fits are bridged, through fits that give the row a fraction
        of its weight wherever their overlap is small. None if a refit fails or the budget is spent.
        """
        rng = np.random.default_rng([self.result.derive_seed(), row])
        fits, fraction = {1.0: self._predict_row(self.result, row)}, 0.0
        while len(fits) <= MAX_FIT_COUNT and self.budget.remaining > 0:
            if (refit := self._refit_with_weight(row, fraction, rng)) is None:
                return None
            fits[fraction] = self._predict_row(refit, row)
            fits = dict(sorted(fits.items()))
            logs = {key: fit.compute_log_likelihood()[0] for key, fit in fits.items()}
            bridges = {
                (a, b): estimate_bridge_log_ratio((b - a) * logs[a], (b - a) * logs[b])
                for a, b in pairwise(fits)
            }
            low, high = min(bridges, key=lambda pair: bridges[pair][1])
            if bridges[low, high][1] >= MIN_BRIDGE_OVERLAP:
                log_evidences = np.cumsum([0, *(log_ratio for log_ratio, _ in bridges.values())])
                return log_evidences[-1], *_pool_fits(fits, log_evidences)
            fraction = np.sqrt(low * high) if low else high / 6  # a fit changes fastest near a weight of 0
        return None

    def _predict_row(self, result: Result, row: int) -> Distribution:
        predictor = Predictor.from_result(result).given_series(result, block=self.block)
        return predictor.build_distribution(self.block, slice(row, row + 1))

    def _refit_with_weight(self, row: int, fraction: float, rng: np.random.Generator) -> Result | None:
        if fraction and self.model.residuals:  # a row of a series has no factor of its own to temper
            return None
        weight = self.block.weight.copy()
        weight[row] += fraction - 1
        try:
            refit = refit_model(self.model, self.block, weight, self.result.draw_count, rng, self.budget)
        except OgiveError:
            return None
        return None if refit.convergence_notes else replace(self.result, sampled=refit.sampled)


def _pool_fits(fits: dict[float, Distribution], log_evidences: Array) -> tuple[Distribution, Array]:
    """Return the draws of all `fits`, with log weights for the fit in which the row's fraction is 0.

    The other fits cover the tail in which an outlier lies. The weights are the balance heuristic of Veach and
    Guibas (1995), "Optimally combining sampling techniques for Monte Carlo rendering".
    """
    parameters = zip(*((fit.eta, *fit.auxiliary) for fit in fits.values()), strict=True)
    eta, *auxiliary = (np.concatenate(each, axis=-1) for each in parameters)
    pooled = replace(fits[0.0], eta=eta, auxiliary=tuple(auxiliary))
    log_counts = np.log([fit.eta.shape[1] for fit in fits.values()])
    tempered = np.outer(np.fmax(pooled.compute_log_likelihood(), -1e200), list(fits))
    log_weights = -log_sum_exp(tempered + log_counts - log_evidences)[None]
    return pooled, log_weights - log_sum_exp(log_weights)
