"""A joint move of the coefficients whose scales are large."""

import math
from typing import Any

from ogive.numerics import Array, Integers
from ogive.numerics.jit import compile_routine
from ogive.numerics.vectors import dot
from ogive.samplers.horseshoe.state import (
    BLOCK_STEP,
    MAX_BLOCK_SIZE,
    Chain,
    Regression,
    Workspace,
    accept_trial,
    adapt_step,
    add_scaled,
    compute_gain,
    compute_variance,
    copy_matrix,
    select_columns,
)

MIN_BLOCK_SCALE = 3.0  # times `threshold`: slopes with smaller scales mix as well singly
MAX_LEAPFROG_STEPS = 12  # bounds the cost while an inaccurate mass matrix keeps the steps small


@compile_routine
def _factorise_mass(
    regression: Regression,
    work: Workspace,
    members: Integers,
    ratio: float,
    diagonal: Array,
    precision: Array,
) -> None:
    """Set `work.root` to the lower Cholesky factor of the typical posterior precision of `members`."""
    root, weighted = work.root, work.weighted_column
    for a, j in enumerate(members):
        column, curvature = regression.columns[j], regression.row_curvature[regression.predictors[j]]
        for i in range(len(column)):
            weighted[i] = ratio * curvature[i] * column[i]
        for b in range(a + 1):
            same_predictor = regression.predictors[j] == regression.predictors[members[b]]
            entry = dot(weighted, regression.columns[members[b]]) if same_predictor else 0.0
            entry += precision[a, b] if a < len(precision) else 0.0
            pivot = entry - dot(root[a, :b], root[b, :b])
            # Any positive pivot gives a valid mass matrix. Rounding can make a duplicate column's negative.
            root[a, b] = pivot / root[b, b] if b < a else math.sqrt(max(pivot, 1e-14 * entry) + diagonal[a])


@compile_routine
def move_block(
    regression: Regression,
    chain: Chain,
    work: Workspace,
    rng: Any,
    precision: Array,
    shift: Array,
    threshold: float,
    ratio: float,
    rate: float,
) -> None:
    """Update the coefficients with large scales by Hamiltonian Monte Carlo, given those scales."""
    first, min_scale = regression.first_shrunk, MIN_BLOCK_SCALE * threshold
    size = select_columns(chain.local, min_scale, math.inf, work.members)
    while size > first + MAX_BLOCK_SIZE:
        min_scale *= 1.3
        size = select_columns(chain.local, min_scale, math.inf, work.members)
    members = work.members[:size]
    if size == 0:
        return
    position, diagonal, root = work.buffers[0], work.buffers[1], work.root
    momentum, vector = work.buffers[2, :size], work.buffers[3, :size]
    for k, j in enumerate(members):
        position[k], momentum[k] = chain.coefficients[j], rng.standard_normal()
        diagonal[k] = 1 / compute_variance(chain.local[j], chain.scales[1]) if k >= first else 0.0
    _factorise_mass(regression, work, members, ratio, diagonal, precision)
    # About a quarter period makes a normal draw independent of the previous one.
    step_count = int(min(math.ceil(1.5 / chain.steps[BLOCK_STEP]), MAX_LEAPFROG_STEPS))
    step = min(chain.steps[BLOCK_STEP], 1.5 / step_count) * (0.7 + 0.5 * rng.random())
    log_ratio, log_gain = dot(momentum, momentum) / 2, 0.0
    copy_matrix(chain.eta, work.trial)
    for index in range(step_count + 1):
        gradient, log_prior = work.trial_gradient if index else work.gradient, 0.0
        for k, j in enumerate(members):
            centre = shift[k] if k < first else 0.0
            penalty = dot(precision[k], position[:first]) if k < first else diagonal[k] * position[k]
            log_prior += position[k] * (centre - penalty / 2)
            force = dot(regression.columns[j], gradient[regression.predictors[j]]) + centre - penalty
            vector[k] = (force - dot(root[k, :k], vector[:k])) / root[k, k]
        add_scaled(momentum, step if 0 < index < step_count else step / 2, vector)
        if index == step_count:
            log_ratio += log_gain + log_prior - dot(momentum, momentum) / 2
            break
        if index == 0:
            log_ratio -= log_prior
        for k in range(size):
            vector[k] = step * momentum[k]
        for k in range(size - 1, -1, -1):
            move = vector[k] / root[k, k]
            add_scaled(vector[:k], -move, root[k, :k])
            position[k] += move
            add_scaled(work.trial[regression.predictors[members[k]]], move, regression.columns[members[k]])
        log_gain = compute_gain(regression, work)
    adapt_step(chain.steps, BLOCK_STEP, log_ratio, 0.8, rate)
    if log_ratio > -rng.standard_exponential():
        for k, j in enumerate(members):
            chain.coefficients[j] = position[k]
        accept_trial(chain, work)
