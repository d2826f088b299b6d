"""Routines shared by all sweeps: updating the chains' precisions and gradient, and recording draws."""

from ogive.numerics import Array
from ogive.numerics.jit import compile_kernel, compile_routine
from ogive.numerics.simd import Lanes, broadcast_scalar, exp, load_lanes, log, select_if_positive, store_lanes
from ogive.samplers.collapsed.algebra import (
    WHITEN,
    factorise_block,
    multiply_sparse,
    project_gradient,
    shift_point,
)
from ogive.samplers.collapsed.state import (
    Blocks,
    ChainState,
    Directions,
    Evaluation,
    Priors,
    Trace,
    Workspace,
)


@compile_routine
def _invert_covariance(scales: Array, width: int, root: Array, precision: Array, stride: int) -> Lanes:
    """Fill in the precision, whose rows are `stride` apart, and return half its log determinant.

    The scales are the log sds, then the inverse tanh of any partial correlations, row by row.
    """
    determinant, pair = broadcast_scalar(1.0), width
    for a in range(width):
        remainder = exp(load_lanes(scales, a))
        for b in range(a):
            store_lanes(root, a * width + b, 0.0)
            if pair < len(scales):
                exponential = exp(load_lanes(scales, pair))
                secant = 2 / (exponential + 1 / exponential)
                store_lanes(root, a * width + b, remainder * secant * 0.5 * (exponential - 1 / exponential))
                remainder *= secant
                pair += 1
        # Overwrite this row of the Cholesky factor with that of its inverse.
        for b in range(a):
            total = broadcast_scalar(0.0)
            for c in range(b, a):
                total -= load_lanes(root, a * width + c) * load_lanes(root, c * width + b)
            store_lanes(root, a * width + b, total / remainder)
        store_lanes(root, a * width + a, 1 / remainder)
        determinant /= remainder
    for a in range(width):
        for b in range(a + 1):
            total = broadcast_scalar(0.0)
            for c in range(a, width):
                total += load_lanes(root, c * width + a) * load_lanes(root, c * width + b)
            store_lanes(precision, a * stride + b, total)
            store_lanes(precision, b * stride + a, total)
    return log(determinant)


@compile_routine
def set_precision(
    blocks: Blocks, priors: Priors, scales: Array, root: Array, block: int, out: Array
) -> Lanes:
    """Write the prior precision of `block` to `out`. Return the log prior density of its effects at zero."""
    width, parts, total = blocks.width[block], blocks.covariances, broadcast_scalar(0.0)
    for a in range(width):
        for b in range(width):
            store_lanes(out, a * width + b, priors.precision[a, b] if block == len(blocks.width) - 1 else 0.0)
    for k in range(len(parts)):
        if parts[k, 0] == block:
            corner = out[parts[k, 1] * (width + 1) :]
            total += _invert_covariance(scales[parts[k, 3] : parts[k, 4]], parts[k, 2], root, corner, width)
    return blocks.group_count[block] * total


@compile_kernel
def set_precisions(blocks: Blocks, priors: Priors, scales: Array, root: Array, precisions: Array) -> None:
    for block in range(len(blocks.width)):
        set_precision(blocks, priors, scales, root, block, precisions[blocks.first_precision[block] :])


@compile_routine
def prepare_block(
    blocks: Blocks, priors: Priors, directions: Directions, chains: ChainState, work: Workspace, block: int
) -> None:
    multiply_sparse(directions.curvatures, block, chains.precisions, False, work.curvature)
    project_gradient(blocks, priors, directions, block, chains.point, chains.gradient, chains, work)


@compile_routine
def standardise_block(
    blocks: Blocks, priors: Priors, directions: Directions, chains: ChainState, work: Workspace, block: int
) -> tuple[Lanes, Lanes, Lanes]:
    """Prepare and factorise the block, and write the `work.noise` that would draw its current effects."""
    precision, one = chains.precisions[blocks.first_precision[block] :], broadcast_scalar(1.0)
    prepare_block(blocks, priors, directions, chains, work, block)
    sums = factorise_block(blocks, block, chains.point, precision, one, one, WHITEN, work)
    for i in range(blocks.first[block + 1] - blocks.first[block]):
        store_lanes(work.noise, i, -1 * load_lanes(work.newton, i))
    return sums


@compile_routine
def apply_move(blocks: Blocks, directions: Directions, chains: ChainState, block: int, move: Array) -> None:
    shift_point(blocks, directions, block, move, chains.point, chains.point)
    multiply_sparse(directions.gradient_maps, block, move, True, chains.gradient)


@compile_routine
def copy_lanes(array: Array, backup: Array, offset: int) -> int:
    """Copy `array` to `backup` from row `offset`, and return the next free row."""
    for i in range(len(array)):
        store_lanes(backup, offset + i, load_lanes(array, i))
    return offset + len(array)


@compile_routine
def restore_lanes(margin: Lanes, array: Array, backup: Array, offset: int) -> int:
    """Undo `copy_lanes` in the lanes where `margin` is not positive."""
    for i in range(len(array)):
        store_lanes(
            array, i, select_if_positive(margin, load_lanes(array, i), load_lanes(backup, offset + i))
        )
    return offset + len(array)


@compile_routine
def save_state(chains: ChainState, exact: Evaluation) -> None:
    offset = 0
    for field in (
        chains.point,
        chains.gradient,
        chains.scales,
        chains.precisions,
        exact.gradient,
        exact.values,
    ):
        offset = copy_lanes(field, exact.backup, offset)


@compile_routine
def restore_state(margin: Lanes, chains: ChainState, exact: Evaluation) -> None:
    """Undo any change since `save_state`, in the lanes where `margin` is not positive."""
    offset = 0
    for field in (
        chains.point,
        chains.gradient,
        chains.scales,
        chains.precisions,
        exact.gradient,
        exact.values,
    ):
        offset = restore_lanes(margin, field, exact.backup, offset)


@compile_routine
def count_sweeps(trace: Trace, draw: int) -> int:
    return int((draw + 1) * trace.thin) - int(draw * trace.thin)


@compile_routine
def record_draw(chains: ChainState, trace: Trace, draw: int) -> None:
    monitored, row, effects = trace.monitored, trace.draws[draw], trace.effects
    for i in range(len(monitored)):
        store_lanes(row, i, load_lanes(chains.point, monitored[i]))
    copy_lanes(chains.scales, row, len(monitored))
    if draw % trace.stride == 0:
        for i in range(len(effects)):
            store_lanes(effects[i, trace.batch_index], draw // trace.stride, load_lanes(chains.point, i))
