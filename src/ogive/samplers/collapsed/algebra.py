"""A block's Gaussian conditional along its directions: gradients, curvatures and Cholesky factors."""

import math

import numpy as np

from ogive.numerics import Array
from ogive.numerics.jit import compile_routine, compile_scalar
from ogive.numerics.simd import (
    Lanes,
    add_to_lanes,
    broadcast_scalar,
    get_exponent,
    get_mantissa,
    load_lanes,
    log,
    select_if_positive,
    sqrt,
    store_lanes,
)
from ogive.samplers.collapsed.priors import compute_log_prior
from ogive.samplers.collapsed.state import Blocks, ChainState, Directions, Priors, SparseStack, Workspace

SUM, WHITEN, DRAW = range(3)  # the stages of `factorise_block`


@compile_routine
def multiply_sparse(
    matrices: SparseStack, block: int, vector: Array, is_subtracted: bool, out: Array
) -> None:
    """Write the block's matrix times `vector` to `out`, or subtract it if `is_subtracted`."""
    starts, columns, values, first = (
        matrices.starts,
        matrices.columns,
        matrices.values,
        matrices.first_row[block],
    )
    for i in range(matrices.first_row[block + 1] - first):
        total = broadcast_scalar(0.0)
        for entry in range(starts[np.uintp(first + i)], starts[np.uintp(first + i + 1)]):
            total += values[entry] * load_lanes(vector, columns[entry])
        store_lanes(out, i, load_lanes(out, i) - total if is_subtracted else total)


@compile_routine
def shift_point(
    blocks: Blocks, directions: Directions, block: int, move: Array, point: Array, out: Array
) -> None:
    """Write `point` after the block's `move` to `out`, which may be `point` itself."""
    width, first, start = blocks.width[block], blocks.first[block], directions.first_loading[block]
    parents, loadings = directions.parents[block], directions.loadings
    for i in range(first):
        value, parent = load_lanes(point, i), parents[np.uintp(i)]
        if parent >= 0:
            for a in range(width):
                value += loadings[np.uintp(start + i * width + a)] * load_lanes(move, parent * width + a)
        store_lanes(out, i, value)
    for i in range(first, blocks.first[block + 1]):
        store_lanes(out, i, load_lanes(point, i) + load_lanes(move, i - first))
    for i in range(blocks.first[block + 1], len(point)):
        store_lanes(out, i, load_lanes(point, i))


@compile_routine
def project_gradient(
    blocks: Blocks,
    priors: Priors,
    directions: Directions,
    block: int,
    point: Array,
    by_unknown: Array,
    chains: ChainState,
    work: Workspace,
) -> None:
    """Compute the gradient along the block's directions and the log priors, excluding its own penalty.

    `by_unknown` is the likelihood's gradient. The log priors of each group's followers go to
    `work.log_priors`.
    """
    precisions, gradient, scale = chains.precisions, work.gradient, load_lanes(chains.precisions, 0)
    width, first, start = blocks.width[block], blocks.first[block], directions.first_loading[block]
    parents, loadings = directions.parents[block], directions.loadings
    for i in range(blocks.first[block + 1] - first):
        store_lanes(gradient, i, scale * load_lanes(by_unknown, first + i))
    for group in range(blocks.group_count[block]):
        store_lanes(work.log_priors, group, 0.0)
    for term in range(block):
        size, matrix = blocks.width[term], blocks.first_precision[term]
        for offset in range(blocks.first[term], blocks.first[term + 1], size):
            parent = parents[np.uintp(offset)]
            if parent < 0:
                continue
            for i in range(offset, offset + size):
                score = broadcast_scalar(0.0)
                for b in range(size):
                    score -= load_lanes(precisions, matrix + (i - offset) * size + b) * load_lanes(
                        point, offset + b
                    )
                add_to_lanes(work.log_priors, parent, 0.5 * score * load_lanes(point, i))
                score += scale * load_lanes(by_unknown, i)
                for a in range(width):
                    add_to_lanes(
                        gradient, parent * width + a, loadings[np.uintp(start + i * width + a)] * score
                    )
    if block == len(blocks.group_count) - 1:
        for a in range(width):
            add_to_lanes(gradient, a, priors.precision_mean[a])
            add_to_lanes(work.log_priors, 0, priors.precision_mean[a] * load_lanes(point, first + a))


@compile_routine
def sum_non_normal_priors(blocks: Blocks, priors: Priors, point: Array, work: Workspace) -> Lanes:
    """Return the log prior of the coefficients whose priors are not normal."""
    contrasts, first, total = priors.contrasts, blocks.first[-2], broadcast_scalar(0.0)
    for row in range(len(contrasts)):
        value = broadcast_scalar(0.0)
        for a in range(contrasts.shape[1]):
            value += contrasts[row, a] * load_lanes(point, first + a)
        total += compute_log_prior(priors.non_normal, row, value, work.variates)
    return total


@compile_scalar
def _factorise_groups(
    width: int,
    group_count: int,
    effects: Array,
    precision: Array,
    ratio: Lanes,
    damping: Lanes,
    stage: int,
    work: Workspace,
) -> tuple[Lanes, Lanes, Lanes]:
    factor, newton, move, curvature = work.factor, work.newton, work.move, work.curvature
    gain = penalty = exponent = broadcast_scalar(0.0)
    product, entry = broadcast_scalar(1.0), 0
    # `factor` has a unit triangle below its diagonal, the inverse pivots on it, and above it the transposed
    # triangle times the pivots. That form needs no square root.
    for group in range(group_count):
        offset, squares = group * width, broadcast_scalar(0.0)
        scratch = 0 if stage == SUM else offset  # the sums alone need not write a long array
        for a in range(width):
            score = broadcast_scalar(0.0)
            for b in range(width):
                score += load_lanes(precision, a * width + b) * load_lanes(effects, offset + b)
            squares += score * load_lanes(effects, offset + a)
            score = ratio * load_lanes(work.gradient, offset + a) - score
            pivot = ratio * load_lanes(curvature, entry + a) + load_lanes(precision, a * width + a)
            for b in range(a):
                value = ratio * load_lanes(curvature, entry + b) + load_lanes(precision, a * width + b)
                for c in range(b):
                    value -= load_lanes(factor, c * width + a) * load_lanes(factor, b * width + c)
                multiplier = value * load_lanes(factor, b * width + b)
                store_lanes(factor, b * width + a, value)
                store_lanes(factor, a * width + b, multiplier)
                pivot -= value * multiplier
                score -= multiplier * load_lanes(newton, scratch + b)
            entry += a + 1
            inverse = 1 / select_if_positive(pivot, pivot, math.nan)
            store_lanes(factor, a * width + a, inverse)
            store_lanes(newton, scratch + a, score)
            gain += score * inverse * score
            product *= pivot
            product, exponent = get_mantissa(product), exponent + get_exponent(product)
        penalty += squares
        if stage == SUM:
            continue
        store_lanes(work.penalties, group, 0.5 * squares)
        for a in range(width - 1, -1, -1):
            root = sqrt(load_lanes(factor, a * width + a))
            value = root * load_lanes(newton, offset + a)
            store_lanes(newton, offset + a, value)
            if stage == DRAW:
                value = root * (damping * value + load_lanes(work.noise, offset + a))
                for b in range(a + 1, width):
                    value -= load_lanes(factor, b * width + a) * load_lanes(move, offset + b)
                store_lanes(move, offset + a, value)
    return 0.5 * gain, 0.5 * penalty, 0.5 * (log(product) + math.log(2) * exponent) + 0 * gain


@compile_routine
def factorise_block(
    blocks: Blocks,
    block: int,
    point: Array,
    precision: Array,
    ratio: Lanes,
    damping: Lanes,
    stage: int,
    work: Workspace,
) -> tuple[Lanes, Lanes, Lanes]:
    """Factor each group's precision as L L', given the block's prior precision.

    `work.gradient` and `work.curvature` are scaled by `ratio`. Return three sums: the Newton gain in log
    density, the penalty, and log det L. From the `stage` WHITEN, the Newton step is L⁻ᵀ `work.newton`, and
    each group's penalty is in `work.penalties`. At DRAW, `work.move` is L⁻ᵀ (`damping` * `work.newton` +
    `work.noise`).
    """
    width, count, effects = blocks.width[block], blocks.group_count[block], point[blocks.first[block] :]
    # A constant width unrolls the loops, which makes them about three times as fast.
    if width == 1:
        return _factorise_groups(1, count, effects, precision, ratio, damping, stage, work)
    if width == 2:
        return _factorise_groups(2, count, effects, precision, ratio, damping, stage, work)
    return _factorise_groups(width, count, effects, precision, ratio, damping, stage, work)
