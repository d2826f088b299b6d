"""Choose a sampler for a posterior on a polytope: independence Metropolis if its faces are far, or else
reflection. The likelihood is log-concave, and the default priors are never widened."""

from dataclasses import replace

import numpy as np

from ogive import progress
from ogive.design.design import Block
from ogive.errors import OgiveError
from ogive.inference.bounded.interior import approach_mode
from ogive.inference.bounded.sampler import ReflectiveSampler
from ogive.inference.laplace.conditional_gaussian import ConditionalGaussian, Sparsity
from ogive.inference.laplace.hierarchical import HierarchicalPosterior
from ogive.inference.modes.mode import Mode
from ogive.inference.modes.optimisation import compute_initial_point
from ogive.inference.modes.search import fit_pooled
from ogive.inference.planning import Plan, Problem, Tuning
from ogive.inference.posterior import Posterior
from ogive.inference.reparameterisation import MAX_STEPS_PER_DRAW, run_first_pilot
from ogive.inference.runner import PosteriorSample, run_plan
from ogive.model.likelihood import Likelihood
from ogive.model.model import Model
from ogive.model.prior_draws import require_proper_priors
from ogive.model.rows import Rows
from ogive.numerics import Array
from ogive.numerics.partitions import Partitions
from ogive.samplers.base import AffineTransform
from ogive.samplers.empty import EmptySampler
from ogive.samplers.independence import IndependenceSampler

MIN_MODE_SLACK = 1.5  # sds. Nearer a limit, the curvature at the mode says little about the spread
MAX_EFFECT_COUNT = 1000  # the metric is a dense matrix
NEGLIGIBLE_WEIGHT = 1e-100  # not zero, which would turn the -inf of an invalid row into NaN
APPROXIMATION_LENGTH = 250  # draws in each chain, to estimate a mean and covariance
MAX_JUMP_WIDTH_RATIO = 100.0  # importance sampling could miss a mode that is narrower by more
LOGIT_ADVICE = "Use link='logit'. Then effects() gives risk differences, or with scale='ratio' risk ratios."


def plan_bounded(problem: Problem) -> Plan:
    model, rng = problem.model, problem.rng
    _check_supported(model)
    if not problem.is_automatic:
        raise OgiveError(
            f"The {model.family.link_name} link for a probability has samplers of its own. "
            "Leave the method out."
        )
    progress.set_stage("Finding the mode")
    likelihood = _build_likelihood(model, problem.blocks)
    barrier, start = approach_mode(model, likelihood, problem.initial_point)
    if not model.names.all:
        return Plan(model, EmptySampler())
    pooled = fit_pooled(model, barrier, problem.summary, start, expand=False)
    problem.notes += pooled.maximum.notes

    def plan_reflection() -> Plan:
        return replace(_plan_reflection(model, likelihood, start, rng), notes=list(problem.notes))

    if model.terms or any(each.has_heavy_tail for each in model.prior.non_normal_priors):
        return plan_reflection()
    if pooled.mode is None or _is_near_limit(model, likelihood, pooled.mode.affine):
        return plan_reflection()
    progress.set_stage("Running a pilot")
    pilot = run_first_pilot(Posterior(likelihood, model.prior), pooled.mode.affine, rng).tune_proposal(rng)
    if pilot.steps_per_draw > MAX_STEPS_PER_DRAW or pilot.has_missed_tail(rng):
        return plan_reflection()
    sampler = IndependenceSampler(pilot, rng, max_thin=MAX_STEPS_PER_DRAW)
    return Plan(model, sampler, pilot.target.to_parameters, fallback=plan_reflection)


def sample_bounded_prior(
    model: Model, blocks: Partitions[Block], draws: int, rng: np.random.Generator
) -> tuple[PosteriorSample, list[str]]:
    """Return draws from the priors where every row's probability is valid, and notes on their convergence."""
    _check_supported(model)
    require_proper_priors(model)
    likelihood = remove_data(_build_likelihood(model, blocks))
    start = approach_mode(model, likelihood, compute_initial_point(model, model.summary))[1]
    plan = _plan_reflection(model, likelihood, start, rng) if model.names.all else Plan(model, EmptySampler())
    return run_plan(plan, draws, Tuning())[1:]


def approximate_bounded(model: Model, likelihood: Likelihood, start: Array, rng: np.random.Generator) -> Mode:
    """Return the posterior of a model without terms, with the mean and covariance of a short run."""
    sampler = ReflectiveSampler(model, likelihood, approach_mode(model, likelihood, start)[1], rng)
    if any(jump.widths[1] > MAX_JUMP_WIDTH_RATIO * jump.widths[0] for jump in sampler.jumps):
        raise OgiveError(
            f"Under the {model.family.link_name} link for a probability, the marginal likelihood cannot be "
            "estimated well with so narrow a heavy-tailed prior. Use a normal prior, or compare with loo."
        )
    points = sampler.run_chains(APPROXIMATION_LENGTH, 1).reshape(-1, model.prior.size)
    covariance = np.atleast_2d(np.cov(points.T))
    if (constants := model.prior.coefficients.constant_mask).any() and model.prior.limit_bijector:
        # The unconstrained coordinate of a constant is an independent normal variable.
        directions = (model.prior.limit_bijector.directions * model.prior.clip_widths[:, None])[constants]
        covariance += directions.T @ directions
    affine = AffineTransform(points.mean(axis=0), np.linalg.cholesky(covariance).T)
    return Mode(Posterior(likelihood, model.prior), affine)


def remove_data(likelihood: Likelihood) -> Likelihood:
    """Return a likelihood that is 1 where every probability is valid, and otherwise 0."""
    rows = likelihood.rows.map(lambda rows: rows._replace(weight=np.full(len(rows.y), NEGLIGIBLE_WEIGHT)))
    return replace(likelihood, rows=rows)


def _check_supported(model: Model) -> None:
    subject = f"The {model.family.link_name} link for a probability"
    if model.horseshoe:
        raise OgiveError(f"{subject} does not go with the horseshoe. {LOGIT_ADVICE}")
    if model.prior.steps:
        raise OgiveError(
            f"{subject} does not go with mo(), whose steps its sampler cannot restrict. {LOGIT_ADVICE}"
        )
    if (count := model.layout.effect_count) > MAX_EFFECT_COUNT:
        raise OgiveError(
            f"{subject} takes at most {MAX_EFFECT_COUNT:,} effects of groups and smooths, and this model has "
            f"{count:,}. {LOGIT_ADVICE}"
        )


def _build_likelihood(model: Model, blocks: Partitions[Block]) -> Likelihood:
    rows = blocks.map(lambda block: Rows.from_block(block, model))
    return Likelihood(model.family, rows, model.prior.size, int(rows.sum_results(lambda rows: len(rows.y))))


def _is_near_limit(model: Model, likelihood: Likelihood, affine: AffineTransform) -> bool:
    theta, (low, high) = model.prior.constrain_theta(affine.centre[None])[0], model.family.link.domain
    root = affine.covariance_root @ model.prior.compute_jacobian(affine.centre)

    def has_near_row(rows: Rows) -> bool:
        eta, sds = rows.design @ theta + rows.offset, np.linalg.norm(rows.design @ root.T, axis=1)
        return bool((np.minimum(eta - low, high - eta) < MIN_MODE_SLACK * sds).any())

    return any(likelihood.rows.collect(has_near_row))


def _plan_reflection(model: Model, likelihood: Likelihood, start: Array, rng: np.random.Generator) -> Plan:
    progress.set_stage("Tuning the sampler")
    sampler = ReflectiveSampler(model, likelihood, start, rng)
    return Plan(
        model, sampler, sampler.to_parameters, mode=_approximate_smooths(sampler) if model.smooths else None
    )


def _approximate_smooths(sampler: ReflectiveSampler) -> Mode:
    """Return the Gaussian approximation at the chains' mean, which gives the smooths' degrees of freedom."""
    model, rows = sampler.model, sampler.rows
    theta, effects = np.hsplit(sampler.positions.mean(axis=0)[None], [sampler.size])
    conditional = ConditionalGaussian.from_points(
        model,
        Sparsity.from_rows(model, rows),
        rows,
        model.prior.unconstrain_theta(theta),
        effects,
        np.empty(0),
    )
    target = HierarchicalPosterior.from_conditional(model, sampler.likelihood, conditional)
    hypers = target.pack_hypers(np.empty(0), sampler.scales.mean(axis=0))
    return Mode(
        target, AffineTransform(target.build_centres(hypers[None])[0], np.eye(len(hypers) + sampler.size))
    )
