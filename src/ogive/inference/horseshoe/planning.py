"""Find starts for the horseshoe's chains, and the mode of the rest of the model, and choose a sampler."""

from dataclasses import replace

import numpy as np

from ogive import progress
from ogive.errors import OgiveError
from ogive.inference.horseshoe.alternating import AlternatingSampler
from ogive.inference.horseshoe.joint import JointSampler
from ogive.inference.horseshoe.sparse_fits import find_correlated_columns, find_sparse_fits
from ogive.inference.horseshoe.surrogate import build_surrogate_sampler
from ogive.inference.laplace.approximation import optimise_hierarchical
from ogive.inference.laplace.conditional_gaussian import Sparsity
from ogive.inference.modes.mode import Mode
from ogive.inference.modes.search import ModeSearch, find_modes, fit_pooled
from ogive.inference.planning import Plan, Problem
from ogive.model.layout import Parameters
from ogive.model.likelihood import Likelihood
from ogive.model.model import Model
from ogive.model.rows import Rows
from ogive.model.summary import OVERFLOW_MESSAGE, DataSummary
from ogive.numerics import Array
from ogive.numerics.partitions import InMemoryPartition

MAX_NOTED_LOG_ODDS = 5.0  # against a mode, beyond which it could not move a 95% interval noticeably
SEVERAL_MODES_NOTE = (
    "The posterior has several modes in the parameters that lack the horseshoe, and its sampler may have "
    "visited only the largest, so this may not be the exact posterior. A fit with normal priors in place of "
    "the horseshoe weighs all the modes."
)


def plan_horseshoe(problem: Problem) -> Plan:
    progress.set_stage("Finding the mode")
    model, (rows, shrunk_rows) = problem.model, _build_rows(problem)
    # Without the slopes, whose part of the predictor could hide a defect of the data, or imitate one.
    likelihood, others = Likelihood.from_rows(model.family, rows), replace(model, horseshoe=None)
    problem.notes += fit_pooled(
        others, likelihood, problem.summary, problem.initial_point, False
    ).maximum.notes
    pairs = find_correlated_columns(shrunk_rows)
    fits = find_sparse_fits(model, shrunk_rows, problem.initial_point, pairs)
    search = _search_given_slopes(problem, rows, shrunk_rows, fits)
    if model.terms:  # the first fits treated their effects as noise
        centre = search.modes[0].centre
        offsets = rows.offsets + rows.compute_eta(np.zeros((1, model.prior.size)), centre.effects)[0]
        fits = find_sparse_fits(model, shrunk_rows._replace(offsets=offsets), centre.population[0], pairs)
        search = _search_given_slopes(problem, rows, shrunk_rows, fits)
    model, modes = search.model, search.significant_modes
    problem.notes += search.notes
    progress.set_stage("Tuning the sampler")
    # The joint sampler moves one auxiliary parameter at a time, but a baseline's are many and correlated.
    if not (model.terms or model.family.has_baseline_hazard) and model.prior.is_conditionally_normal:
        if len(modes) > 1:  # a chain starts in each, and jumps then weigh them
            fits = [fit._replace(population=x.centre.population) for x in modes for fit in fits[:1]] + fits[
                1:
            ]
        arguments = model, shrunk_rows, pairs, problem.initial_point, fits, problem.rng
        surrogate = build_surrogate_sampler(*arguments) if len(fits) == 1 else None
        sampler = surrogate or JointSampler(*arguments)
        return Plan(model, sampler, sampler.to_parameters)
    if len(modes) > 1 and modes[1].log_mass > modes[0].log_mass - MAX_NOTED_LOG_ODDS:
        problem.notes.append(SEVERAL_MODES_NOTE)
    alternating = AlternatingSampler(
        model, rows, shrunk_rows, pairs, _to_hierarchical(search), fits, problem.rng
    )
    return Plan(model, alternating, alternating.to_parameters, mode=search.modes[0])


def _build_rows(problem: Problem) -> tuple[Rows, Rows]:
    """Return the same rows twice: with the other terms' columns, and with the shrunk ones in their place."""
    model, [block] = problem.model, problem.blocks.collect(lambda block: block)
    assert model.horseshoe
    block, size, count = (
        model.horseshoe.move_columns_last(block),
        model.prior.size,
        model.horseshoe.group_count,
    )
    if model.family.is_least_squares and not model.group_terms and len(block.weight) > len(block.matrix) + 3:
        rows = Rows.from_moments(
            model, DataSummary.from_blocks(InMemoryPartition(block), model.family, 0).moments
        )
    else:
        rows = Rows.from_block(block, model)
    return (
        rows._replace(effect_value=rows.effect_value[:-count], predictors=rows.predictors[:-count]),
        rows._replace(
            effect_index=rows.effect_index[:0],
            effect_value=rows.effect_value[-count:],
            predictors=np.append(rows.predictors[:size], rows.predictors[-count:]),
        ),
    )


def _search_given_slopes(
    problem: Problem, rows: Rows, shrunk_rows: Rows, fits: list[Parameters]
) -> ModeSearch:
    """Search as for a model without the shrunk columns, whose offset is their part of the best fit."""
    model = problem.model
    start: Array = problem.initial_point
    if fits:
        rows = rows._replace(
            offsets=rows.offsets
            + shrunk_rows.compute_eta(0 * start[None, : model.prior.size], fits[0].effects)[0]
        )
        start = model.prior.unconstrain_theta(fits[0].population)[0]
    likelihood, others = Likelihood.from_rows(model.family, rows), replace(model, horseshoe=None)
    pooled = fit_pooled(others, likelihood, problem.summary, start, expand=False)
    search = find_modes(others, likelihood, pooled, start, expand=False, may_widen=problem.may_widen)
    return replace(search, model=replace(search.model, horseshoe=model.horseshoe))


def _to_hierarchical(search: ModeSearch) -> Mode:
    if search.is_hierarchical:
        return search.modes[0]
    model: Model = replace(search.model, horseshoe=None)
    sparsity = Sparsity.from_rows(model, search.likelihood.collect_rows())
    if (mode := optimise_hierarchical(search.likelihood, sparsity, model, search.modes[0].centre)) is None:
        raise OgiveError(OVERFLOW_MESSAGE)
    return mode
