"""Separation: the likelihood increases monotonically in some direction, where Newton's method diverges."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ogive.errors import OgiveError
from ogive.inference.posterior import Posterior
from ogive.inference.validation.separation_notes import describe_ridge, describe_separation
from ogive.model.layout import Parameters
from ogive.model.likelihood import Likelihood
from ogive.model.model import Model
from ogive.numerics import Array
from ogive.numerics.newton import NewtonStep, generate_newton_steps, maximize_by_newton

# A step that moves the rows' predictors less than this, in norm, has converged. Under separation, a step on
# the likelihood alone moves them by more than twice as much, even for a probit.
STEP_TOLERANCE = 0.08
MIN_NEWTON_GAIN = 1e-14  # of a step that still has a mode ahead, under a prior with an sd of up to a million
ZERO_GAIN_STEPS = 3  # consecutive ones indicate separation. Each multiplies that variance by about e
MAX_VARIANCE_RATIO = 0.5  # over those steps, in a direction of separation; it is 1 in any other
MIN_UNINFORMED_SD = 1e5  # in theta: a tenth of the nearly flat prior's
STEEPNESS_FACTOR = 1000.0  # times the predictor: enough to make any row that is on the right side certain
MIN_RIDGE_SPREAD_CHANGE = 1.0  # in the log of sigma or shape, along a ridge
MAX_RIDGE_GAIN = 0.5  # of a step along a ridge. It is curved, so the step limit comes before zero gain


def refine_optimum(model: Model, posterior: Posterior, optimum: NewtonStep) -> NewtonStep:
    """Continue Newton's method: near a steep drop, gains vanish long before the mode, which is far wider.

    If there is no mode, return `optimum`, where `maximize_likelihood` can still detect the increase.
    """
    steps, last = (
        generate_newton_steps(posterior.expand_quadratic, optimum.target, max_evaluations=80),
        optimum,
    )
    while _may_separate(model) and _compute_predictor_norm(model, last.displacement) > STEP_TOLERANCE:
        if (step := next(steps, None)) is None:
            break
        if step.squared_decrement < MIN_NEWTON_GAIN and not _has_proper_priors(model):
            return optimum
        last = step
    return last


class LikelihoodMaximum(NamedTuple):
    """What an optimisation without the coefficients' priors finds."""

    point: Array | None  # where it ended; None if it was not needed, as those priors have no effect
    unbounded_directions: list[list[float]]  # changes in the coefficients that span those of separation
    has_unbounded_auxiliary: bool  # whether the auxiliary parameters change along those too
    notes: list[str]


PRIOR_HAS_NO_EFFECT = LikelihoodMaximum(None, [], False, [])


def maximize_likelihood(model: Model, posterior: Posterior, optimum: NewtonStep) -> LikelihoodMaximum:
    """Under separation, there is a note if the prior bounds the estimates, and an error if nothing does."""
    prior, start = posterior.prior, posterior.prior.constrain_theta(optimum.target[None])[0]
    theta = start[: prior.size]
    proper = _has_proper_priors(model)
    if not _may_separate(model) or (proper and not prior.bounds and _is_prior_negligible(model, optimum)):
        return PRIOR_HAS_NO_EFFECT
    in_auxiliary = not model.family.has_intercept or _may_have_ridge(model)
    flat = (unrestricted := replace(prior, steps=None)).to_nearly_flat(theta, in_auxiliary)
    steps, is_unbounded = _run_newton_steps(model, Posterior(posterior.likelihood, flat), start)
    if (
        is_unbounded
        and prior.steps
        and not prior.steps.is_monotonic(steps[-1].displacement[: prior.size], theta)
    ):
        flat = prior.to_nearly_flat(theta, in_auxiliary)  # the order of the levels blocks that direction
        steps, is_unbounded = _run_newton_steps(model, Posterior(posterior.likelihood, flat), start)
    if not is_unbounded:
        return LikelihoodMaximum(
            prior.unconstrain_theta(steps[-1].target[None])[0] if steps else None, [], False, []
        )
    end, (move, auxiliary_move) = (
        prior.unconstrain_theta(steps[-1].origin[None])[0],
        np.split(steps[-1].displacement, [prior.size]),
    )
    spread_change = (
        model.compute_typical_auxiliary(end)[:1] - model.compute_typical_auxiliary(optimum.target)[:1]
    )
    is_ridge = _may_have_ridge(model) and abs(spread_change[0]) > MIN_RIDGE_SPREAD_CHANGE

    def describe_cause(step: NewtonStep) -> str:
        return (
            describe_ridge(model) if is_ridge else describe_separation(model, step.displacement[: prior.size])
        )

    if not proper:
        actual = replace(unrestricted, has_jacobian=model.family.has_intercept).add_ridge_penalty(
            flat.normal_rows, theta
        )
        first = actual.unconstrain_theta(start[None])[0] if prior.steps else optimum.target
        path, is_improper = _run_newton_steps(model, Posterior(posterior.likelihood, actual), first)
        if is_improper:
            advice = "With a flat prior the posterior is improper: use a proper one."
            raise OgiveError(f"{describe_cause(path[-1])} {advice}")
    consequence = "The data set no limit on one side, so the size of the estimate rests on the prior."
    directions = _find_unbounded_directions(steps[0], steps[-1], prior.size)
    changes = (directions if len(directions) and not is_ridge else move[None]) @ model.coordinates.basis.T
    # Cut points also shift a little with the mean of a separated column, which does not count.
    cut_move = 0 if model.family.has_intercept else np.abs(auxiliary_move).max(initial=0)
    moves_auxiliary = bool(is_ridge or cut_move > np.linalg.norm(model.metric @ move) / 2)
    notes = [f"{describe_cause(steps[-1])} {consequence}"]
    return LikelihoodMaximum(end, changes.tolist(), moves_auxiliary, notes)


def is_separated_at_mode(model: Model, likelihood: Likelihood, mode: Parameters) -> bool:
    """Whether the smooths at the `mode`, made steep, give the outcomes more than half the probability."""
    if not (model.smooths and model.family.levels) or model.family.auxiliary or model.group_terms:
        return False
    return bool(
        likelihood.evaluate_points(
            STEEPNESS_FACTOR * mode.population, 0, STEEPNESS_FACTOR * mode.effects
        ).value[0]
        > -np.log(2)
    )


def is_separable_by_smooths(model: Model, likelihood: Likelihood, start: Parameters) -> bool:
    """Whether without their penalties the smooths can give the outcomes more than half the probability."""
    if not (model.smooths and model.family.levels):
        return False
    size, rows = model.prior.size, likelihood.collect_rows()
    indices = np.arange(start.effects.shape[1] - rows.smooth_size, start.effects.shape[1])
    rows, order = rows.move_effects_to_design(start.effects[0], indices).sort_columns()
    coefficients = np.append(start.population[0, :size], start.effects[0, indices])[order]
    dense, point = (
        Likelihood.from_rows(model.family, rows),
        np.append(coefficients, start.population[0, size:]),
    )
    optimum = maximize_by_newton(lambda point: dense.expand_quadratic(point[None]), point)
    return optimum is not None and optimum.value > -np.log(2)


def _find_unbounded_directions(earlier: NewtonStep, later: NewtonStep, size: int) -> Array:
    """Return those in theta whose variance still grows from step to step, or is the nearly flat prior's."""
    _, sds, axes = np.linalg.svd(later.covariance_root[:, :size], full_matrices=False)
    is_flat = sds > MIN_UNINFORMED_SD
    root = axes[~is_flat] / sds[~is_flat, None]
    ratios, combinations = np.linalg.eigh(
        root @ earlier.covariance_root[:, :size].T @ earlier.covariance_root[:, :size] @ root.T
    )
    growing = combinations[:, ratios < MAX_VARIANCE_RATIO].T @ (axes[~is_flat] * sds[~is_flat, None])
    return np.vstack([axes[is_flat], growing])


def _may_have_ridge(model: Model) -> bool:
    """Whether the outcome is truncated, so that its likelihood can keep increasing toward a far tail."""
    family = model.family
    has_shape = any(each.constraint.support != "unit" for each in family.auxiliary)
    return has_shape and (family.limits.truncated or family.zero_truncated)


def _has_proper_priors(model: Model) -> bool:
    return all(prior.is_proper for prior in model.choices.assigned.values())


def _may_separate(model: Model) -> bool:
    family = model.family
    return model.prior.size > 0 and (
        not family.location_scale or family.has_log_location or any(family.limits)
    )


def _is_prior_negligible(model: Model, optimum: NewtonStep) -> bool:
    """Whether the mode would be unchanged without the prior. On large tables this saves a pass."""
    size, prior = model.prior.size, model.prior.expand_quadratic(optimum.target[None])
    covariance = optimum.covariance_root.T @ optimum.covariance_root[:, :size]
    prior_fraction = np.vdot(covariance[:size], prior.precision[:size, :size])
    shift = _compute_predictor_norm(model, covariance @ prior.gradient[:size])
    return bool(
        prior_fraction < 0.01
        and shift + _compute_predictor_norm(model, optimum.displacement) < 2 * STEP_TOLERANCE
    )


def _compute_predictor_norm(model: Model, point: Array) -> float:
    """Return the Euclidean norm, over the rows, of the predictor at `point`."""
    predictor = model.metric @ point[: model.prior.size]
    return math.sqrt(model.summary.moments.count * (predictor @ predictor))


def _run_newton_steps(model: Model, posterior: Posterior, start: Array) -> tuple[list[NewtonStep], bool]:
    """Return the last Newton steps, and whether they keep moving the predictor though they gain nothing."""
    steps: list[NewtonStep] = []
    for step in generate_newton_steps(posterior.expand_quadratic, start, max_evaluations=80):
        steps = [*steps[1 - ZERO_GAIN_STEPS :], step]
        if _compute_predictor_norm(model, step.displacement) < STEP_TOLERANCE:
            return steps, False
        if sum(each.squared_decrement < 1e-4 for each in steps) == ZERO_GAIN_STEPS:
            return steps, True
    return steps, _may_have_ridge(model) and len(steps) > 1 and steps[-1].squared_decrement < MAX_RIDGE_GAIN
