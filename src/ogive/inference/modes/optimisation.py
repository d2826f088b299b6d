"""Find the posterior's mode by Newton's method, in few passes over the rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from ogive.design.design import Block
from ogive.errors import OgiveError, emit_warning
from ogive.inference.modes.mode import Mode
from ogive.inference.posterior import Posterior
from ogive.inference.surrogates.taylor_expansion import TaylorExpansion, should_expand
from ogive.inference.validation import identifiability
from ogive.inference.validation.separation import refine_optimum
from ogive.model.layout import Parameters
from ogive.model.likelihood import Likelihood
from ogive.model.model import Model
from ogive.model.rows import Rows
from ogive.model.summary import OVERFLOW_MESSAGE, DataSummary
from ogive.numerics import Array
from ogive.numerics.newton import NewtonStep, maximize_by_newton
from ogive.numerics.partitions import InMemoryPartition, Partitions
from ogive.samplers.base import AffineTransform

NEWTON_TOLERANCE = 0.01  # the gain at which Newton's method stops


def compute_residual_df(model: Model, summary: DataSummary) -> float:
    """Return the row count minus the rank of the main predictor's design."""
    axes = model.predictors[0].axes
    return summary.scaling_moments.free_count - np.count_nonzero(axes.lengths) - (axes.constant is not None)


def compute_initial_point(model: Model, summary: DataSummary) -> Array:
    """Least squares under the identity link, and otherwise the baseline for every row."""
    family, moments, main = model.family, summary.scaling_moments, model.predictors[0]
    if not family.location_scale or family.has_log_location:
        return model.build_population(
            main.fit_constant(summary.baseline), family.get_initial_values(model.scale)
        )
    compressed = main.coordinates.compress_design(moments)
    design = compressed[:, :-1]
    theta, residual_df = (
        np.linalg.lstsq(design, compressed[:, -1], 1e-12)[0],
        compute_residual_df(model, summary),
    )
    if residual_df <= 0:
        return model.build_population(theta, family.get_initial_values(model.scale))
    residual_sd = np.linalg.norm(compressed[:, -1] - design @ theta) / np.sqrt(residual_df)
    coefficients = main.coordinates.basis @ theta
    rounding = 1e-14 * np.abs(coefficients) @ (np.abs(moments.mean) + moments.sd)[: len(coefficients)]
    # A censored row records only its limit, and a prior's bound can rule out the exact fit.
    padded = np.pad(theta, (0, model.prior.size - len(theta)))
    if residual_sd <= rounding and (family.limits.censored or model.prior.may_exclude(padded)):
        residual_sd = model.scale
    elif residual_sd <= rounding:
        identifiability.reject_exact_fit(model)
    return model.build_population(theta, family.get_initial_values(max(residual_sd, 1e-14 * model.scale)))


def build_likelihood(
    model: Model, blocks: Partitions[Block], summary: DataSummary, start: Array
) -> tuple[Likelihood, Array]:
    """Return the likelihood, and `start` after an optimisation on a sample of the rows."""
    family = model.family
    if family.is_least_squares and not (model.group_terms or model.residuals):
        return Likelihood.from_rows(family, Rows.from_moments(model, summary.moments)), start
    if summary.subsample:
        sampled = Likelihood.from_rows(
            family, Rows.from_parts([Rows.from_block(block, model) for block in summary.subsample])
        )
        if summary.stride == 1:
            return sampled, start
        # A ridge penalty keeps the coefficient of a level that the sample lacks from diverging.
        penalised = model.prior.add_ridge_penalty(model.metric, model.to_links(start)[: model.prior.size])
        if optimum := maximize_by_newton(Posterior(sampled, penalised).expand_quadratic, start):
            start = optimum.target
    rows = blocks.map(partial(Rows.from_block, model=model))
    if isinstance(rows, InMemoryPartition):
        return Likelihood.from_rows(family, rows.partition), start
    likelihood = Likelihood(family, rows, model.prior.size, summary.row_count)
    if model.terms:
        terms = "group terms" if model.group_terms else "smooths" if model.smooths else "correlated residuals"
        emit_warning(
            [f"With {terms} the design must be in one process's memory, so it is being gathered there."]
        )
        return Likelihood.from_rows(family, likelihood.collect_rows()), start
    return likelihood, start


def find_mode(
    model: Model, likelihood: Likelihood, start: Array, expand: bool
) -> tuple[Posterior, NewtonStep]:
    """With `expand` and tall data, finish on a Taylor expansion, which the returned posterior includes."""
    posterior = Posterior(likelihood, model.prior)
    # The error after a Newton step is about its gain over the square root of the rows.
    coarse_tolerance = np.sqrt(likelihood.row_count) if likelihood.row_count > 50_000 else 0.1
    for tolerance in (coarse_tolerance, NEWTON_TOLERANCE) if expand and should_expand(likelihood) else ():
        optimum = _maximize_posterior(posterior, start, tolerance)
        affine = posterior.to_likelihood_affine(
            AffineTransform(start := optimum.target, optimum.covariance_root)
        )
        if (expansion := TaylorExpansion.from_likelihood(likelihood, affine)) is None:
            break
        expanded = replace(posterior, expansion=expansion)
        optimum = _maximize_posterior(expanded, start, NEWTON_TOLERANCE)
        if np.linalg.norm(affine.to_standard(model.prior.constrain_theta(optimum.target[None]))) < 2:
            return expanded, refine_optimum(model, expanded, optimum)
        start = optimum.target
    return posterior, refine_optimum(
        model, posterior, _maximize_posterior(posterior, start, NEWTON_TOLERANCE)
    )


def optimise_ungrouped(likelihood: Likelihood, expand: bool, model: Model, start: Parameters) -> Mode | None:
    try:
        posterior, optimum = find_mode(model, likelihood, start.population[0], expand)
    except OgiveError:  # the likelihood overflows at this start
        return None
    return build_mode(posterior, optimum)


def build_mode(posterior: Posterior, optimum: NewtonStep) -> Mode:
    affine = AffineTransform(optimum.target, optimum.covariance_root)
    return Mode(replace(posterior, surrogate_affine=affine), affine)


def _maximize_posterior(posterior: Posterior, start: Array, tolerance: float) -> NewtonStep:
    if (optimum := maximize_by_newton(posterior.expand_quadratic, start, tolerance)) is None:
        raise OgiveError(OVERFLOW_MESSAGE)
    return optimum
