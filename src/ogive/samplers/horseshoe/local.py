"""Moves of the slopes with their own scales."""

import math
from typing import Any

from ogive.numerics import Integers
from ogive.numerics.jit import compile_routine
from ogive.numerics.vectors import dot
from ogive.samplers.horseshoe.state import (
    Chain,
    Regression,
    Workspace,
    accept_trial,
    add_columns,
    add_scaled,
    choose_direction,
    compute_gain,
    compute_variance,
    copy_matrix,
)

SMALL_SCALE = 0.5  # the threshold for a small local scale, in standard errors of a slope
MIN_SCORE_VARIANCE = 0.03  # relative to the curvature: it allows for the cross-products within a batch
RESIZE_COUNT, RESIZE_STEP = 3, 1.5  # steps in a log scale, of about twice its sd given the slope


@compile_routine
def _integrate_slope(variance: float, curvature: float, score: float) -> float:
    """Return log E[exp(score x - curvature x² / 2)], for x normal with mean 0 and this `variance`."""
    inflation = 1 + curvature * variance
    return 0.5 * (score**2 * variance / inflation - math.log(inflation))


@compile_routine
def _compute_weight(local: float, tau: float, threshold: float) -> float:
    """Omits a factor 2 / pi. A scale above `threshold` is proposed as threshold / uniform²."""
    return tau / (tau**2 + local**2) * 2 * local * math.sqrt(local / threshold)


@compile_routine
def update_columns(
    regression: Regression,
    chain: Chain,
    work: Workspace,
    rng: Any,
    indices: Integers,
    threshold: float,
    ratio: float,
) -> None:
    """Update each column's scale and slope, screening with a quadratic before the rows are read.

    Christen and Fox (2005), "Markov chain Monte Carlo using an approximation".
    """
    tau, slab, columns, gradient = chain.scales[0], chain.scales[1], regression.columns, work.gradient
    angle = math.atan(threshold / tau)
    max_log_odds = math.log(tau / (threshold * angle))  # bounds the odds from small to large
    for k in choose_direction(len(indices), rng):
        j = indices[k]
        local, slope, predictor = chain.local[j], chain.coefficients[j], regression.predictors[j]
        curvature, log_uniform = ratio * regression.curvature[j], -rng.standard_exponential()
        score = dot(columns[j], gradient[predictor]) + curvature * slope
        if local < threshold:
            # Most columns stop here, where no proposal could pass the screen.
            if score**2 < curvature * (2 * (log_uniform - max_log_odds) - curvature * local**2):
                continue
            new = threshold / (1 - rng.random()) ** 2
            odds = _compute_weight(new, tau, threshold) / (2 * angle)
        elif rng.random() < 0.5:
            new = tau * math.tan(angle * rng.random())
            odds = 2 * angle / _compute_weight(local, tau, threshold)
        else:
            new = threshold / (1 - rng.random()) ** 2
            odds = _compute_weight(new, tau, threshold) / _compute_weight(local, tau, threshold)
        old_var, new_var, log_odds = (
            compute_variance(local, slab),
            compute_variance(new, slab),
            math.log(odds),
        )
        forward = log_odds + _integrate_slope(new_var, curvature, score)
        screen = min(forward - _integrate_slope(old_var, curvature, score), 0.0)
        if not screen > log_uniform:
            continue
        variance = new_var / (1 + curvature * new_var)
        new_slope = score * variance + math.sqrt(variance) * rng.standard_normal()
        copy_matrix(chain.eta, work.trial)
        add_scaled(work.trial[predictor], new_slope - slope, columns[j])
        log_gain = compute_gain(regression, work)
        score_back = dot(columns[j], work.trial_gradient[predictor]) + curvature * new_slope
        backward = _integrate_slope(old_var, curvature, score_back)
        screen_back = min(backward - log_odds - _integrate_slope(new_var, curvature, score_back), 0.0)
        misfit = log_gain - score * new_slope + score_back * slope + curvature * (new_slope**2 - slope**2) / 2
        if forward - backward + misfit + screen_back - screen > -rng.standard_exponential():
            chain.local[j], chain.coefficients[j] = new, new_slope
            accept_trial(chain, work)


@compile_routine
def _compute_log_density(local: float, slope: float, tau: float, slab: float) -> float:
    """Return the log density of log(`local`), given its `slope`."""
    variance = compute_variance(local, slab)
    return math.log(local / (tau**2 + local**2) / math.sqrt(variance)) - slope**2 / (2 * variance)


@compile_routine
def resize_large(regression: Regression, chain: Chain, rng: Any, threshold: float) -> None:
    """Update large scales given their slopes. `update_columns` seldom proposes one far above `threshold`."""
    tau, slab = chain.scales[0], chain.scales[1]
    for j in range(regression.first_shrunk, len(chain.local)):
        for _ in range(RESIZE_COUNT * (chain.local[j] > threshold)):
            local, slope = chain.local[j], chain.coefficients[j]
            new = local * math.exp(RESIZE_STEP * rng.standard_normal())
            log_ratio = _compute_log_density(new, slope, tau, slab) - _compute_log_density(
                local, slope, tau, slab
            )
            if new > threshold and log_ratio > -rng.standard_exponential():
                chain.local[j] = new


@compile_routine
def refresh_columns(
    regression: Regression,
    chain: Chain,
    work: Workspace,
    rng: Any,
    low: float,
    high: float,
    ratio: float,
    max_variance: float,
) -> None:
    """Propose scales from the prior below `high`, skipping any whose old and new values are below `low`.

    A fixed quadratic in each slope screens the scale and proposes the slope, without reading its column.
    The exact likelihood then corrects batches whose log ratio has a variance of about `max_variance`.
    A batch's bounds are symmetric in the old and new values, so its move is reversible.
    """
    tau, slab, members, bounds = chain.scales[0], chain.scales[1], work.members, work.batch_bounds
    scales, slopes, changes, predicted_gains = (
        work.buffers[0],
        work.buffers[1],
        work.buffers[2],
        work.buffers[3],
    )
    low_angle, high_angle = math.atan(low / tau), math.atan(high / tau)
    hazard = math.log(high_angle / low_angle)  # that a scale below `low` is proposed above it
    gap, count, batch_count, batch_variance = rng.standard_exponential() / hazard, 0, 0, math.inf
    for j in range(regression.first_shrunk, len(chain.local)):
        local, min_angle = chain.local[j], 0.0
        if local < low:
            gap -= 1
            if gap > 0:
                continue
            gap, min_angle = rng.standard_exponential() / hazard, low_angle
        elif local >= high:
            continue
        new = tau * math.tan(min_angle + (high_angle - min_angle) * rng.random())
        curvature, score = ratio * regression.curvature[j], ratio * regression.scores[j]
        old_var, new_var = compute_variance(local, slab), compute_variance(new, slab)
        margin = rng.standard_exponential()
        # Most tiny scales pass a lower bound of the screen, which needs no logs.
        if not (
            2 * margin > curvature * new_var + score**2 * old_var
            or margin
            > _integrate_slope(old_var, curvature, score) - _integrate_slope(new_var, curvature, score)
        ):
            continue
        variance, slope = new_var / (1 + curvature * new_var), chain.coefficients[j]
        slopes[count] = score * variance + math.sqrt(variance) * rng.standard_normal()
        change = slopes[count] - slope
        members[count], scales[count], changes[count] = j, new, change
        predicted_gains[count] = change * (score - curvature * (slope + change / 2))
        error_variance = change**2 * (ratio * regression.score_variances[j] + MIN_SCORE_VARIANCE * curvature)
        batch_variance += error_variance
        if not batch_variance <= max_variance:
            bounds[batch_count], batch_variance = count, error_variance
            batch_count += 1
        count += 1
    bounds[batch_count] = count
    for batch in choose_direction(batch_count, rng):
        start, stop = bounds[batch], bounds[batch + 1]
        copy_matrix(chain.eta, work.trial)
        add_columns(regression, members[start:stop], changes[start:stop], work.trial)
        log_ratio = compute_gain(regression, work)
        for k in range(start, stop):
            log_ratio -= predicted_gains[k]
        if log_ratio > -rng.standard_exponential():
            for k in range(start, stop):
                chain.local[members[k]], chain.coefficients[members[k]] = scales[k], slopes[k]
            accept_trial(chain, work)


@compile_routine
def swap_correlated(
    regression: Regression, chain: Chain, work: Workspace, rng: Any, threshold: float
) -> None:
    """Either of two correlated columns may have the effect, and other moves seldom cross between modes."""
    local, slopes = chain.local, chain.coefficients
    for pair in choose_direction(len(regression.correlated_pairs), rng):
        a, b, sign = (
            regression.correlated_pairs[pair, 0],
            regression.correlated_pairs[pair, 1],
            regression.correlated_pairs[pair, 2],
        )
        if max(local[a], local[b]) < 2 * threshold or rng.random() < 0.5:
            continue
        copy_matrix(chain.eta, work.trial)
        add_scaled(work.trial[regression.predictors[a]], sign * slopes[b] - slopes[a], regression.columns[a])
        add_scaled(work.trial[regression.predictors[b]], sign * slopes[a] - slopes[b], regression.columns[b])
        if compute_gain(regression, work) > -rng.standard_exponential():
            local[a], local[b] = local[b], local[a]
            slopes[a], slopes[b] = sign * slopes[b], sign * slopes[a]
            accept_trial(chain, work)
