"""Data structures shared by the moves, and the evaluation of a trial linear predictor."""

import math
from typing import Any, NamedTuple

import numpy as np

from ogive.numerics import Array, Integers
from ogive.numerics.jit import compile_kernel, compile_routine
from ogive.numerics.tiles import call_tile
from ogive.numerics.vectors import dot

# For each global move, the size up to which local scales change with it, in units of `threshold`. The last
# rescales all slopes, which is the slow direction when a few columns nearly separate a binary outcome.
THRESHOLD_FACTORS = (1.5, 3.0, math.inf)
BLOCK_STEP, GLOBAL_STEP, AUXILIARY_STEP = 0, 1, 1 + len(THRESHOLD_FACTORS)  # indices in `Chain.steps`
MAX_BLOCK_SIZE = 120  # of shrunk slopes in the joint move, whose cost is cubic
LEAST_SQUARES_ADDRESS = 0  # in place of a tile kernel: one predictor, and normal rows with variance 1


class FollowerPrior(NamedTuple):
    """The normal prior of unknowns that move with the slopes. Their shifts are appended to each column."""

    first_indices: Integers  # of each entry in their precision matrix
    second_indices: Integers
    entries: Array
    gradient: Array  # at zero shift


class Regression(NamedTuple):
    """The columns with a normal prior come first, and then those with the horseshoe."""

    columns: Array  # (column, row)
    first_shrunk: int  # the index of the first column with the horseshoe
    predictors: Integers  # the linear predictor of each column
    offsets: Array
    response: Array
    weight: Array
    followers: FollowerPrior
    row_curvature: Array  # (predictor, row), at a typical point: it affects only proposals
    curvature: Array  # per column, at the same point
    scores: Array  # per column: the typical gradient in its coefficient, where that is zero
    score_variances: Array  # over the posterior
    correlated_pairs: Integers  # pairs of correlated columns, and the sign of their correlation
    priority_columns: Integers  # the columns that are visited most often
    global_scale: float
    slab_df: float
    slab_scale: float
    tile_address: int  # the address of the tile kernel that sums log-likelihoods and stores their gradients


class Chain(NamedTuple):
    """The state that a sweep updates in place."""

    coefficients: Array
    local: Array  # by column; infinite where the prior is normal
    scales: Array  # the global scale and the slab scale
    eta: Array  # (predictor, row), without the offsets
    steps: Array


class Lattice(NamedTuple):
    """Evenly spaced values of one auxiliary parameter, to which a chain is restricted for several sweeps.

    So the kernels need to know neither its prior nor its constraint.
    """

    axis: int
    spacing: float
    constants: Array  # (index, constant, 1), for the family's row function
    log_prior: Array
    curvature_ratio: Array  # the curvature relative to its typical value


class Workspace(NamedTuple):
    """The log-likelihood and its gradient in eta, at the chain's point and at a trial.

    The moves allocate no arrays, because reference counting took half of a sweep's time.
    """

    constants: Array
    constant_gradient: Array
    value: Array
    gradient: Array
    trial: Array
    trial_value: Array
    trial_gradient: Array
    members: Integers  # (column,)
    batch_bounds: Integers  # indices in `members`
    buffers: Array  # (4, column)
    root: Array  # for the block's mass matrix
    weighted_column: Array  # a column times the row curvature
    row_gradient: Array  # `trial_gradient` without the followers

    @classmethod
    def from_regression(cls, regression: Regression, constant_count: int) -> Workspace:
        shape, column_count, block_size = (
            regression.row_curvature.shape,
            len(regression.columns),
            regression.first_shrunk + MAX_BLOCK_SIZE,
        )
        trial_gradient = np.empty(shape)
        return cls(
            constants=np.zeros((constant_count, 1)),
            constant_gradient=np.zeros((constant_count, 1)),
            value=np.zeros(1),
            gradient=np.empty(shape),
            trial=np.empty(shape),
            trial_value=np.zeros(1),
            trial_gradient=trial_gradient,
            members=np.empty(column_count, int),
            batch_bounds=np.empty(column_count + 1, int),
            buffers=np.empty((4, column_count)),
            root=np.empty((block_size, block_size)),
            weighted_column=np.empty(shape[1]),
            row_gradient=trial_gradient
            if shape == regression.offsets.shape
            else np.empty(regression.offsets.shape),
        )


@compile_kernel
def add_scaled(out: Array, factor: float, column: Array) -> None:
    for i in range(len(out)):
        out[i] += factor * column[i]


@compile_kernel
def add_columns(regression: Regression, indices: Integers, factors: Array, eta: Array) -> None:
    """Add `factors` times the columns at `indices` to `eta`, four at a time to save loads and stores."""
    columns, predictors, k = regression.columns, regression.predictors, 0
    while k < len(indices):
        predictor = predictors[indices[k]]
        if (
            k + 3 < len(indices)
            and predictor
            == predictors[indices[k + 1]]
            == predictors[indices[k + 2]]
            == predictors[indices[k + 3]]
        ):
            a, b, c, d = indices[k], indices[k + 1], indices[k + 2], indices[k + 3]
            w, x, y, z = factors[k], factors[k + 1], factors[k + 2], factors[k + 3]
            for i in range(eta.shape[1]):
                eta[predictor, i] += (
                    w * columns[a, i] + x * columns[b, i] + y * columns[c, i] + z * columns[d, i]
                )
            k += 4
        else:
            add_scaled(eta[predictor], factors[k], columns[indices[k]])
            k += 1


@compile_routine
def choose_direction(count: int, rng: Any) -> range:
    """Return range(`count`) or its reverse at random, which makes a series of reversible moves reversible."""
    return range(0, count, 1) if rng.random() < 0.5 else range(count - 1, -1, -1)


@compile_routine
def copy_matrix(source: Array, out: Array) -> None:
    for k in range(len(out)):
        for i in range(out.shape[1]):
            out[k, i] = source[k, i]


@compile_routine
def _add_follower_prior(prior: FollowerPrior, work: Workspace) -> None:
    trial, gradient, count = work.trial, work.trial_gradient, work.row_gradient.shape[1]
    for k in range(len(trial)):
        for i in range(count):
            gradient[k, i] = work.row_gradient[k, i]
        for j in range(len(prior.gradient)):
            gradient[k, count + j] = prior.gradient[j]
    for entry in range(len(prior.entries)):
        move = 0.0
        for k in range(len(trial)):
            move += trial[k, count + prior.second_indices[entry]]
        for k in range(len(trial)):
            gradient[k, count + prior.first_indices[entry]] -= prior.entries[entry] * move
    total = 0.0
    for k in range(len(trial)):
        for j in range(len(prior.gradient)):
            total += trial[k, count + j] * (prior.gradient[j] + gradient[k, count + j]) / 2
    work.trial_value[0] += total


@compile_routine
def compute_gain(regression: Regression, work: Workspace) -> float:
    """Evaluate `work.trial`, and return its log-likelihood minus the chain's."""
    gradient = work.row_gradient
    if regression.tile_address == LEAST_SQUARES_ADDRESS:
        for i in range(gradient.shape[1]):
            gradient[0, i] = regression.response[0, i] - work.trial[0, i]
        work.trial_value[0] = -dot(gradient[0], gradient[0]) / 2
        return work.trial_value[0] - work.value[0]
    copy_matrix(work.trial, gradient)
    work.trial_value[0] = 0
    rows = regression.offsets, regression.response, regression.weight, 0
    call_tile(
        regression.tile_address,
        (gradient, *rows, work.constants, work.trial_value, work.constant_gradient, gradient),
    )
    if len(regression.followers.gradient):
        _add_follower_prior(regression.followers, work)
    return work.trial_value[0] - work.value[0]


@compile_routine
def accept_trial(chain: Chain, work: Workspace) -> None:
    copy_matrix(work.trial, chain.eta)
    copy_matrix(work.trial_gradient, work.gradient)
    work.value[0] = work.trial_value[0]


@compile_routine
def select_columns(local: Array, low: float, high: float, members: Integers) -> int:
    """Fill `members` with the columns whose scales are in [`low`, `high`], and return their count."""
    count = 0
    for j in range(len(local)):
        if low <= local[j] <= high:
            members[count] = j
            count += 1
    return count


@compile_routine
def compute_variance(local: float, slab: float) -> float:
    return (local * slab) ** 2 / (local**2 + slab**2)


@compile_routine
def adapt_step(steps: Array, k: int, log_ratio: float, target_rate: float, rate: float) -> None:
    if rate > 0:
        probability = math.exp(min(log_ratio, 0.0)) if log_ratio == log_ratio else 0.0
        steps[k] = min(steps[k] * math.exp(rate * (probability - target_rate)), 2.0)
