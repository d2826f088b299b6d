"""The choice of sampler: the first of `STRATEGIES` that applies.

A strategy returns a plan, or the reason why it is not used. If its run fails, the choice continues
from the next one. A requested `method` skips the tests that only compare costs.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ogive import progress
from ogive.errors import OgiveError
from ogive.inference import collapsed_layout, latent_probit
from ogive.inference.bounded.interior import can_leave_domain
from ogive.inference.bounded.planning import plan_bounded
from ogive.inference.conjugate import build_direct_sampler, is_conjugate
from ogive.inference.horseshoe.planning import plan_horseshoe
from ogive.inference.planning import Plan, Problem
from ogive.inference.reparameterisation import (
    MAX_DENSE_DIMENSION,
    MAX_GENERAL_EFFECT_COUNT,
    MAX_STEPS_PER_DRAW,
    prepare_trajectories,
    tune_hamiltonian,
    tune_mixture,
)
from ogive.samplers.collapsed.corrected import CorrectedSampler
from ogive.samplers.collapsed.latent import LatentProbitSampler
from ogive.samplers.collapsed.linear import LinearSampler
from ogive.samplers.collapsed.sampler import STEPS_PER_SWEEP
from ogive.samplers.empty import EmptySampler
from ogive.samplers.hamiltonian import MIN_STEP_SIZE
from ogive.samplers.independence import IndependenceSampler
from ogive.samplers.nuts import NoUTurnSampler
from ogive.samplers.pilot import MAX_REFIT_DIMENSION
lazy from ogive.inference.diagonalised import diagonalise_problem
lazy from ogive.inference.imputation.sampler import plan_imputation
lazy from ogive.inference.laplace.blocked import tune_blocked
lazy from ogive.inference.laplace.marginal import plan_marginal

MAX_NEAR_NORMAL_STEPS = 1.5  # per draw; up to it, a posterior is too close to its proposal to miss a tail
MIN_ROWS_PER_COEFFICIENT = 20  # with fewer, an auxiliary formula makes funnels that a pilot can miss
MIN_ROWS_PER_EFFECT = 10  # with fewer, the effects are far from normal where their sd is large
MAX_REQUESTED_STEPS = 60  # per draw, of independence Metropolis that the user asked for
MAX_CHEAP_DIMENSION = 30  # up to it, Python's overhead outweighs the gradients of four times as many chains
MAX_CHEAP_ROW_COUNT = 100  # likewise, for twice as many chains around a mixture
MAX_CURVED_ROW_COUNT = 10_000  # with more, one Gaussian is tried first, as it takes under half the gradients
MAX_SMALL_MODEL_SWEEPS = 20  # an autocorrelation time beyond which the general samplers are cheaper...
MAX_SMALL_MODEL_SIZE = 3000  # ...for a model with no more effects times scales than this
MAX_BLOCKED_SCALE_COUNT = 8  # with more, few independent proposals of them all are accepted
MAX_MARGINAL_EFFECT_COUNT = 5000  # with more, storing every draw of them costs more than a warm-up
MAX_FALLBACK_EFFECT_COUNT = 10_000  # with more, trajectories in all coordinates take minutes and gigabytes


def _plan_imputation(problem: Problem) -> Plan | str:
    return "" if problem.incomplete_cases is None else plan_imputation(problem, problem.incomplete_cases)


def _plan_bounded(problem: Problem) -> Plan | str:
    return plan_bounded(problem) if can_leave_domain(problem.model, problem.blocks) else ""


def _plan_empty(problem: Problem) -> Plan | str:
    return "" if problem.model.names.all else Plan(problem.model, EmptySampler())


def _plan_horseshoe(problem: Problem) -> Plan | str:
    if not problem.model.horseshoe:
        return ""
    if not problem.is_automatic:
        raise OgiveError("The horseshoe has a sampler of its own. Leave the method out.")
    return plan_horseshoe(problem)


def _plan_direct(problem: Problem) -> Plan | str:
    if not is_conjugate(problem.model):
        return "it needs a linear model with normal priors, and no limits, mo(), group terms or smooths"
    options = problem.tuning.sampler_options
    sampler = build_direct_sampler(
        problem.model, problem.summary, problem.initial_point, problem.rng, **options
    )
    return Plan(problem.model, sampler)


def _plan_albert_chib(problem: Problem) -> Plan | str:
    if problem.is_automatic:
        return ""
    latent_probit.validate_model(problem.model)
    if problem.model.terms:
        return _plan_collapsed(problem, has_latents=True)
    return Plan(problem.search.model, latent_probit.build_albert_chib(problem.search.modes[0], problem.rng))


def _plan_few_large_groups(problem: Problem) -> Plan | str:
    """Independence Metropolis reads the rows a fifth as often as collapsed sweeps do.

    Each effect departs from normality by about its fraction of the rows, and those errors add up.
    """
    model = problem.model
    if (
        not problem.is_automatic
        or collapsed_layout.explain_unsupported(model)
        or model.family.is_least_squares
    ):
        return ""
    weight = problem.search.likelihood.collect_rows().weight
    is_near_normal = model.layout.effect_count**2 <= 3 * weight.sum() and len(model.names.groups) <= 3
    return _plan_independence(problem) if is_near_normal and len(weight) >= 500 else ""


def _plan_collapsed(problem: Problem, has_latents: bool = False) -> Plan | str:
    if reason := collapsed_layout.explain_unsupported(problem.model):
        return reason
    search, effect_count = problem.search, problem.model.layout.effect_count
    if len(search.significant_modes) > 1:
        return "it cannot cross between this posterior's modes"
    if (step_factors := search.approximate_step_priors()) is None:
        return "a monotonic effect may be near zero"
    if problem.is_automatic and search.build_reparameterisation(search.modes[0]):
        return "a heavy-tailed prior shapes the posterior"
    progress.set_stage("Tuning the sampler")
    model, rows = search.model, search.likelihood.collect_rows()
    can_fall_back = problem.is_automatic and effect_count <= MAX_GENERAL_EFFECT_COUNT
    is_small = can_fall_back and effect_count * (1 + len(model.names.groups)) <= MAX_SMALL_MODEL_SIZE
    layout = collapsed_layout.CollapsedLayout(model, rows, search.modes[0].centre, step_factors)
    collapsed = layout.build_problem(latent_probit.repeat_by_weight(rows) if has_latents else rows)
    sampler_class = (
        LatentProbitSampler if has_latents else LinearSampler if collapsed.is_linear else CorrectedSampler
    )
    try:
        sampler = sampler_class(
            collapsed, *layout.build_start(), problem.rng, **problem.tuning.sampler_options
        )
        points, has_converged = collapsed_layout.run_warmup(
            sampler, MAX_SMALL_MODEL_SWEEPS if is_small else 3 * sampler.max_thin / STEPS_PER_SWEEP
        )
    except np.linalg.LinAlgError:  # the noise has vanished, or a coefficient has diverged
        points, has_converged = np.array([np.nan]), False
    if not np.isfinite(points).all():
        return "its pilot left the range of floating point"
    if can_fall_back and not has_converged:
        return "its pilot mixed slowly"
    if can_fall_back and collapsed_layout.is_out_of_range(model, layout.to_parameters(points)):
        return "a standard deviation may be too near zero for it"
    return Plan(
        model,
        sampler,
        layout.to_parameters,
        lambda length: layout.convert_effects(sampler.pop_effects(length)),
        mode=search.modes[0],
        can_fall_back=can_fall_back,
    )


def _plan_correlated_effects(problem: Problem) -> Plan | str:
    """Correlated residuals alone have no effects to factorise, and independent proposals cost less."""
    return _plan_blocked(problem) if problem.model.layout.effect_count else ""


def _plan_blocked(problem: Problem) -> Plan | str:
    model = problem.model
    if not model.terms:
        return "" if problem.is_automatic else "it needs group terms, smooths or correlated residuals"
    if problem.is_automatic and all(term.is_exchangeable for term in model.terms):
        return ""
    search, can_fall_back = problem.search, model.layout.effect_count <= MAX_FALLBACK_EFFECT_COUNT
    if len(search.significant_modes) > 1:
        return "it cannot cross between this posterior's modes"
    if (
        problem.is_automatic
        and can_fall_back
        and search.modes[0].target.hyper_count > MAX_BLOCKED_SCALE_COUNT
    ):
        return f"it suits at most {MAX_BLOCKED_SCALE_COUNT} standard deviations and other such parameters"
    if problem.is_automatic and can_fall_back and search.build_reparameterisation(search.modes[0]):
        return "a heavy-tailed prior shapes the posterior"
    progress.set_stage("Tuning the sampler")
    target, sampler = tune_blocked(search.modes[0], problem.rng, **problem.tuning.sampler_options)
    return Plan(
        search.model,
        sampler,
        target.to_parameters,
        sampler.get_effects,
        mode=search.modes[0],
        can_fall_back=can_fall_back,
    )


def _plan_few_scales(problem: Problem) -> Plan | str:
    """Where independence Metropolis suits these terms, it is 2 to 10 times as fast as blocked sweeps."""
    model = problem.model
    if all(term.is_exchangeable for term in model.terms):
        return ""
    if model.is_linear_gaussian:
        return plan_marginal(problem) if model.layout.effect_count <= MAX_MARGINAL_EFFECT_COUNT else ""
    return "" if model.group_terms or not model.smooths else _plan_independence(problem)


def _plan_independence(problem: Problem) -> Plan | str:
    if problem.is_automatic and problem.model.smooths and problem.model.family.has_flat_predictor:
        return "its proposals could miss a region where the likelihood is flat"
    search, pilot = problem.search, problem.pilot
    model, steps = search.model, pilot.steps_per_draw
    # Proposals are worth more thinning where they need no pass of their own over the data.
    is_batched = not search.likelihood.is_in_memory or (
        not search.is_hierarchical and bool(search.modes[0].target.expansion)
    )
    max_steps = MAX_STEPS_PER_DRAW * (4 if is_batched else 1) if problem.is_automatic else MAX_REQUESTED_STEPS
    is_low_dimensional = pilot.trial.geometry.dimension <= MAX_REFIT_DIMENSION
    if steps > (max_steps if is_low_dimensional else max_steps / 3):
        return (
            "its pilot's weights were too uneven"
            if steps == np.inf
            else f"it would need {steps:.0f} proposals for each draw"
        )
    if model.group_terms and not is_low_dimensional and steps > MAX_NEAR_NORMAL_STEPS:
        rows_per_effect = search.likelihood.collect_rows().weight.sum() / model.layout.effect_count
        if rows_per_effect < MIN_ROWS_PER_EFFECT:
            return "its proposals could miss the upper tail of a group standard deviation"
    # Only a scale parameter or a limit can make a tail depart from a proposal that fits the centre.
    has_tail = (model.family.auxiliary or model.terms or len(model.prior.bounded_rows)) and is_low_dimensional
    if has_tail and not is_batched and steps > MAX_NEAR_NORMAL_STEPS:
        has_few_rows = search.likelihood.row_count < MIN_ROWS_PER_COEFFICIENT * model.prior.size
        if (model.family.predicted_parameters and has_few_rows) or pilot.has_missed_tail(problem.rng):
            return "its proposals could miss a tail"
    sampler = IndependenceSampler(pilot, problem.rng, max_thin=max_steps)
    return Plan(model, sampler, pilot.target.to_parameters, mode=search.modes[0], can_fall_back=True)


def _plan_curved(problem: Problem) -> Plan | str:
    """Scales, limits and several predictors curve a posterior, unless very many rows determine it."""
    search = problem.search
    may_be_curved = search.is_hierarchical or not search.model.family.is_basic_glm
    is_preferred = may_be_curved and search.likelihood.row_count <= MAX_CURVED_ROW_COUNT
    return _plan_mixture(problem) if is_preferred else ""


def _plan_mixture(problem: Problem) -> Plan | str:
    search, mode = problem.search, problem.unimodal_mode
    if len(mode.affine.centre) > MAX_DENSE_DIMENSION:
        return (
            "" if problem.is_automatic else f"it takes at most {MAX_DENSE_DIMENSION} parameters and effects"
        )
    progress.set_stage("Tuning the sampler")
    sampler = tune_mixture(
        mode, 128 if search.likelihood.row_count <= MAX_CHEAP_ROW_COUNT else 64, problem.rng
    )
    return Plan(search.model, sampler, sampler.target.to_parameters, mode=search.modes[0], can_fall_back=True)


def _plan_hamiltonian(problem: Problem) -> Plan | str:
    search, mode = problem.search, problem.unimodal_mode
    progress.set_stage("Tuning the sampler")
    sampler = tune_hamiltonian(mode, problem.rng)
    # In many dimensions, a capped number of inner steps is still ten times as fast as dynamic trajectories.
    may_yield = len(mode.affine.centre) <= MAX_CHEAP_DIMENSION or sampler.outer.size < MIN_STEP_SIZE
    if problem.is_automatic and may_yield and sampler.is_too_steep:
        return "the posterior is too far from normal for trajectories of a fixed length"
    return Plan(search.model, sampler, sampler.target.to_parameters, mode=search.modes[0], can_fall_back=True)


def _plan_no_u_turn(problem: Problem) -> Plan:
    search, mode = problem.search, problem.unimodal_mode
    progress.set_stage("Tuning the sampler")
    target, affine = prepare_trajectories(mode)
    options = {"chain_count": 128 if len(mode.affine.centre) <= MAX_CHEAP_DIMENSION else 32}
    sampler = NoUTurnSampler(target, affine, problem.rng, **{**options, **problem.tuning.sampler_options})
    return Plan(search.model, sampler, target.to_parameters, mode=search.modes[0])


class Strategy(NamedTuple):
    method: str  # the name by which a user asks for it; empty if it applies whatever the method
    build_plan: Callable[[Problem], Plan | str]  # an empty reason is not worth recording


STRATEGIES = (
    Strategy("", _plan_imputation),  # predictors with missing values
    Strategy("", _plan_bounded),  # a link under which a probability can leave [0, 1]
    Strategy("", _plan_empty),  # no parameters
    Strategy("", _plan_horseshoe),  # slopes with the horseshoe, beside any other terms and priors
    Strategy("gibbs", _plan_albert_chib),  # a probit model, only on request
    Strategy("direct", _plan_direct),  # a linear model with normal priors
    Strategy("independence", _plan_few_large_groups),  # group terms whose posterior is near normal
    Strategy("collapsed", _plan_collapsed),  # group terms and one mode
    Strategy("independence", _plan_few_scales),  # other terms in a linear model, or te() and gp() in any
    Strategy("blocked", _plan_correlated_effects),  # other terms with few scales, and one mode
    Strategy("independence", _plan_independence),  # any posterior that is near normal
    Strategy("blocked", _plan_blocked),  # correlated residuals with few scales
    Strategy("mixture", _plan_curved),  # a posterior with funnels, ridges or flat regions
    Strategy("hamiltonian", _plan_hamiltonian),  # a skewed posterior, or one of many dimensions
    Strategy("mixture", _plan_mixture),  # any posterior of few dimensions
    Strategy("nuts", _plan_no_u_turn),  # any posterior
)
METHODS = ("auto", *dict.fromkeys(strategy.method for strategy in STRATEGIES if strategy.method))


def choose_plan(problem: Problem, reasons: dict[str, str] | None = None) -> Plan:
    """`reasons` maps each method that is already excluded to the reason."""
    reasons, problem = (
        dict(reasons or {}),
        diagonalise_problem(problem) if problem.model.design.matrices else problem,
    )
    for method, build_plan in STRATEGIES:
        if method in reasons or not (problem.is_automatic or method in ("", problem.method)):
            continue
        if isinstance(plan := build_plan(problem), Plan):
            break
        reasons |= {method: plan} if plan else {}
    else:
        raise OgiveError(
            f"method={problem.method!r} does not suit this model: {reasons[problem.method]}. "
            "Leave the method out."
        )
    plan = replace(plan, notes=list(problem.notes), reasons=reasons)
    if plan.can_fall_back and problem.is_automatic:
        plan.fallback = lambda: choose_plan(problem, reasons | {method: "its run did not converge"})
    return plan
